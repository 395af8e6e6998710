"""Geographically weighted principal component analysis."""
