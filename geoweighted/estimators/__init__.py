"""The scikit-learn estimators: options in, and labelled results out."""
