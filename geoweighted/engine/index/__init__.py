"""The k-d tree over the observations, and the searches for distances to their neighbours."""
