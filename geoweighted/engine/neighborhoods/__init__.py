"""Windows: the rows and weights around each query point."""
