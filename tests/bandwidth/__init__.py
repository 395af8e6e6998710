"""Tests of geoweighted.bandwidth."""
