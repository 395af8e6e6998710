"""Gaussian random fields at arbitrary points, as sums of white noise interpolated from lattices."""

import numpy as np

from .. import Array
from ..index.coincidence import HASH_MULTIPLIER
from ..runtime.compiler import jit_cached, jit_inline

# The lattice nodes draw their values from a table of at most this size, which must be a power of
# two. Empirical: a larger table has fewer hash collisions, and takes longer to generate.
_MAX_NOISE_TABLE_SIZE = 16_384
# Each lattice is shifted by up to this many whole cells, which randomises its nodes' hashes.
_MAX_CELL_SHIFT = 2**20


def compute_lattice_correlation(lags: Array, spacing: Array) -> Array:
    """Compute the correlation of one lattice's field at ``lags`` (dimensions, pairs).

    It is the product over the axes of Bohman's function, which is zero from twice the lattice's
    ``spacing`` (dimensions,).
    """
    scaled_lags = np.minimum(np.abs(lags) / (2 * spacing[:, None]), 1)
    angles = np.pi * scaled_lags
    return ((1 - scaled_lags) * np.cos(angles) + np.sin(angles) / np.pi).prod(axis=0)


def simulate_lattice_fields(
    points: Array, spacings: Array, standard_deviations: Array, rng: np.random.Generator
) -> Array:
    """Simulate independent stationary Gaussian fields, each a sum over several lattices.

    Parameters
    ----------
    points : (dimensions, points) array
    spacings : (lattices, dimensions) array
        The distance between nodes, in the units of ``points``.
    standard_deviations : (lattices, fields) array
        Of each lattice's term in each field.
    rng : numpy.random.Generator

    Returns
    -------
    (fields, points) array
    """
    dimension_count, point_count = points.shape
    lattice_count, field_count = standard_deviations.shape
    table_size = min(_MAX_NOISE_TABLE_SIZE, 2 << point_count.bit_length())
    noise = rng.standard_normal((table_size, field_count))
    # A uniformly random offset within a cell makes the fields stationary.
    offsets = rng.random((lattice_count, dimension_count))
    offsets += rng.integers(1, _MAX_CELL_SHIFT, (lattice_count, 1))
    fields = np.zeros((point_count, field_count))
    origin = points.min(axis=1)
    _add_lattice_fields(points, origin, 1 / spacings, offsets, standard_deviations, noise, fields)
    return fields.T


@jit_cached
def _add_lattice_fields(
    points: Array,
    origin: Array,
    inverse_spacings: Array,
    offsets: Array,
    standard_deviations: Array,
    noise: Array,
    out: Array,
) -> None:
    """Add to ``out`` (points, fields) the interpolated noise of each point's cell corners.

    A hash of a node's position selects its row of ``noise``, so no lattice is stored.
    """
    dimension_count = len(points)
    index_mask = np.uint64(len(noise) - 1)
    hashes = np.empty(1 << dimension_count, np.uint64)
    weights = np.empty(1 << dimension_count)
    for lattice in range(len(inverse_spacings)):
        scales = standard_deviations[lattice]
        inverse_spacing = inverse_spacings[lattice]
        for row in range(points.shape[1]):
            hashes[0] = lattice
            weights[0] = 1.0
            for axis in range(dimension_count):
                coordinate = points[axis, row] - origin[axis]
                position = coordinate * inverse_spacing[axis] + offsets[lattice, axis]
                cell = np.uint64(position)
                fraction = position - cell
                # A cubic approximation of sin(π fraction / 2). The squares of the two weights sum
                # to 1, so the variance is constant within the cell.
                upper_weight = fraction * (1.5 - 0.5 * fraction * fraction)
                lower_weight = np.sqrt(abs(1 - upper_weight * upper_weight))
                corner_count = 1 << axis
                for corner in range(corner_count):
                    corner_hash = hashes[corner]
                    hashes[corner] = _mix_bits(corner_hash + cell)
                    hashes[corner_count + corner] = _mix_bits(corner_hash + cell + np.uint64(1))
                    weights[corner_count + corner] = weights[corner] * upper_weight
                    weights[corner] *= lower_weight
            for corner in range(len(hashes)):
                values = noise[hashes[corner] & index_mask]
                weight = weights[corner]
                for field in range(len(scales)):
                    out[row, field] += weight * scales[field] * values[field]


@jit_inline
def _mix_bits(key: np.uint64) -> np.uint64:
    """Hash an integer with two xorshift-multiply rounds."""
    key = (key ^ (key >> np.uint64(30))) * HASH_MULTIPLIER
    key = (key ^ (key >> np.uint64(32))) * HASH_MULTIPLIER
    return key ^ (key >> np.uint64(32))
