"""Copies of layers with missing or censored cells."""

import numpy as np


def delete_cells(layer, names, fraction, seed=0):
    """Delete each cell of the columns ``names`` with the probability ``fraction``."""
    is_deleted = np.random.default_rng([seed, 1]).random((len(layer), len(names))) < fraction
    layer = layer.copy()
    layer[names] = layer[names].mask(is_deleted)
    return layer


def delete_district(layer, name, fraction):
    """Delete the column ``name`` in the northernmost ``fraction`` of the rows."""
    northing = layer.geometry.y
    return layer.assign(**{name: layer[name].mask(northing > northing.quantile(1 - fraction))})


def censor_cells(layer, names, fraction):
    """Replace the lowest ``fraction`` of each named column by text such as ``<2.0``."""
    layer = layer.copy()
    for name in names:
        limit = layer[name].quantile(fraction)
        layer[name] = layer[name].astype(object).mask(layer[name] < limit, f"<{limit}")
    return layer
