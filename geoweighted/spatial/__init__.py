"""Conversion of layers to validated arrays and back, distance metrics, and spatial weights."""
