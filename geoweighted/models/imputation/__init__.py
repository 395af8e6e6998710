"""Imputation of missing and censored cells by expectation-maximisation in local windows."""
