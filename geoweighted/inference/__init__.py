"""Monte Carlo tests, the spatial bootstrap, and the random fields that both draw on."""
