"""Tests of geoweighted.cli."""
