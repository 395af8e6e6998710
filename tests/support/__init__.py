"""Simulated layers and reference implementations that the tests share."""
