"""Tests of geoweighted.results."""
