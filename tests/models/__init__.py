"""Tests of geoweighted.models."""
