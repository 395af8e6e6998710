"""Tests of geoweighted.inference."""
