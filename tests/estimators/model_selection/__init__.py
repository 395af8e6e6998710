"""Tests of model choice."""
