"""The command line's start-up time, and its overhead over the library."""

import tempfile
import time
from pathlib import Path

import pyogrio

from ..support.layers import BOSTON_VARIABLES, make_layer, make_variable_names
from .targets import make_gwpca
from .timing import measure_seconds, print_table_row, run_python

DEPENDENCY_IMPORTS = (
    "import click, geopandas, matplotlib.backends.backend_agg, matplotlib.figure, numba, "
    "pyarrow, pyogrio, scipy.spatial, sklearn.base"
)


def run_command(*arguments, **environment):
    return run_python("-m", "geoweighted", *arguments, **environment)


def benchmark_commands():
    with tempfile.TemporaryDirectory() as directory_name:
        output_directory = Path(directory_name)
        benchmark_readme_command(output_directory)
        benchmark_imports()
        benchmark_large_file(output_directory)
        benchmark_report(output_directory)


def benchmark_readme_command(output_directory):
    """Time the README's command with an empty compilation cache, and then with a full one."""
    arguments = ["pca", "data/boston.gpkg", "--vars", ",".join(BOSTON_VARIABLES), "--components", 3]
    arguments += ["-o", output_directory / "pca.gpkg", "--map", output_directory / "pca.png"]

    def run_readme_command():
        run_command(*arguments, "--overwrite", NUMBA_CACHE_DIR=str(output_directory))

    cold_seconds = measure_seconds(run_readme_command, max_runs=1)
    warm_seconds = measure_seconds(run_readme_command, max_runs=3)
    measured = f"{cold_seconds:.1f} s, {warm_seconds:.1f} s"
    print_table_row("The README's command, first and later runs", "≤ 6.5 s of compiling", measured)
    import_seconds = measure_seconds(lambda: run_python("-c", DEPENDENCY_IMPORTS), budget_seconds=6)
    measured = f"{warm_seconds / import_seconds:.2f}×"
    print_table_row("The same, over importing its libraries", "≤ 1.3×", measured)


def measure_import_seconds(statement):
    """Time an import statement in a process that has already imported GeoPandas and sklearn."""
    code = (
        "import geopandas, sklearn.base, time; start = time.perf_counter(); "
        f"{statement}; print(time.perf_counter() - start)"
    )
    return min(float(run_python("-c", code)) for _ in range(3))


def benchmark_imports():
    help_seconds = measure_seconds(lambda: run_command("--help"))
    print_table_row("`geoweighted --help`", "< 0.5 s", f"{help_seconds:.2f} s")
    package_seconds = measure_import_seconds("import geoweighted")
    estimator_seconds = measure_import_seconds("from geoweighted import GWPCA")
    measured = f"{package_seconds:.3f} s, {estimator_seconds:.2f} s"
    print_table_row("`import geoweighted`, and with GWPCA loaded", "≤ 0.3 s more", measured)


def benchmark_large_file(output_directory):
    """Compare the command with reading, fitting and writing through the library."""
    input_path = output_directory / "large.gpkg"
    make_layer(rows=10**6, variables=8).to_file(input_path)
    start = time.perf_counter()
    results = make_gwpca(bandwidth=200).fit(pyogrio.read_dataframe(input_path)).to_geodataframe()
    pyogrio.write_dataframe(results, output_directory / "library.gpkg")
    library_seconds = time.perf_counter() - start
    arguments = ["pca", input_path, "--vars", ",".join(make_variable_names(8)), "--components", 3]
    arguments += ["--bandwidth", 200, "-o", output_directory / "command.gpkg"]
    seconds = measure_seconds(lambda: run_command(*arguments), max_runs=1)
    measured = f"{seconds / library_seconds:.2f}× ({seconds:.0f} s)"
    print_table_row("Command on 1,000,000 points", "≤ 1.3× fit, read and write", measured)


def benchmark_report(output_directory):
    report_path = output_directory / "lucas.html"
    arguments = ["gwr", "data/lucas.csv", "--xy", "x,y", "--crs", "EPSG:2834"]
    arguments += ["--response", "price", "--vars", "living_area,built,lot_size,wall"]
    arguments += ["--report", report_path, "--overwrite"]
    seconds = measure_seconds(lambda: run_command(*arguments))
    measured = f"{seconds:.1f} s, {report_path.stat().st_size / 1e6:.1f} MB"
    print_table_row("Command with search and report, Lucas", "< 15 s, < 5 MB", measured)


GROUPS = {"commands": benchmark_commands}
