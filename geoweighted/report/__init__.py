"""The report: what a fit found, in words, tables and figures, and how it was done."""
