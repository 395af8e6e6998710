"""Tests of geoweighted.estimators."""
