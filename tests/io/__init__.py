"""Tests of geoweighted.io."""
