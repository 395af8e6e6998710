"""Fitted models as single Parquet files. docs/files.md describes the formats."""
