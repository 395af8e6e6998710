"""How the engine runs: compilation, threads, Dask clusters, progress and memory checks."""
