"""Isotropic random fields as sums of plane waves, whose directions are spread evenly."""

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.weight_matrix import BLOCK_COLUMN_COUNT

WAVES_PER_BLOCK = BLOCK_COLUMN_COUNT // 2  # each has a cosine and a sine

# Multiples of these irrational numbers, modulo 1, cover the unit interval evenly and independently.
_GOLDEN_FRACTION = (5**0.5 - 1) / 2
_ELEVATION_FRACTIONS = (2**0.5 - 1, 3**0.5 - 1)  # for a third and a fourth axis


def build_wave_vectors(frequencies: Array, axis_count: int, first_index: int = 0) -> Array:
    """Return a vector (waves, axes) of each length in ``frequencies`` (waves,).

    The directions follow a low-discrepancy sequence from its element ``first_index``.
    """
    indices = first_index + np.arange(len(frequencies)) + 0.5
    azimuths = np.pi * _GOLDEN_FRACTION * indices
    directions = np.array([np.cos(azimuths), np.sin(azimuths)])
    for fraction in _ELEVATION_FRACTIONS[: axis_count - 2]:
        heights = 2 * (fraction * indices % 1) - 1
        directions = np.vstack([directions * np.sqrt(1 - heights**2), heights])
    return (directions * frequencies).T


def evaluate_waves(points: Array, wave_vectors: Array) -> Array:
    """Return each wave's cosine and then each one's sine at ``points`` (axes, rows).

    The result is float32, of shape (rows, 2 × waves). The squared responses to a cosine and its
    sine sum to the variance of the response to a wave of variance 1 and random phase.
    """
    phases = (points.T @ wave_vectors.T).astype(np.float32)
    waves = np.empty((len(phases), 2, len(wave_vectors)), np.float32)
    waves[:, 0] = np.cos(phases)
    waves[:, 1] = np.sin(phases)
    return waves.reshape(len(phases), -1)


def sum_wave_pairs(values: Array) -> Array:
    """Add each cosine's value to its sine's, along the last axis, in double precision."""
    return values.reshape(*values.shape[:-1], 2, WAVES_PER_BLOCK).sum(axis=-2, dtype=float)
