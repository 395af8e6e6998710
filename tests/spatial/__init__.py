"""Tests of geoweighted.spatial."""
