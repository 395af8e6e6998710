"""Tests of geoweighted.models.pca."""
