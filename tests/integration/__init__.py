"""Tests that span several models or packages."""
