"""Model choice: cross-validation, the comparison of models, and the selection of terms."""
