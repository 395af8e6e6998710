"""Kernel weights, and the weighted sums and neighbour lists that are built from them."""
