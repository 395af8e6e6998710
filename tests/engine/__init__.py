"""Tests of geoweighted.engine."""
