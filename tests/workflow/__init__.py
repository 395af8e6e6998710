"""Tests of the workflows, without the command line."""
