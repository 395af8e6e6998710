"""Batched numerical solvers. Arrays have one entry for each window on their last axis."""
