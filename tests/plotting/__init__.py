"""Tests of geoweighted.plotting."""
