"""Tests of geoweighted.models.regression."""
