"""Tests of geoweighted.report."""
