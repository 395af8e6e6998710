"""Readers and writers of tables, vector layers, rasters and saved models."""
