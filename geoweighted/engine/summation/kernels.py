"""The eight kernels, and the compiled loops that turn distances into their weights."""

import math
from typing import NamedTuple

import numpy as np

from .. import Array
from ..index.kd_tree import fill_spatiotemporal_distances, fill_squared_distances
from ..runtime.compiler import jit_inline, jit_no_refcount

_TRIANGULAR, _PARABOLIC, _BISQUARE, _TRICUBE, _COSINE, _BOXCAR, _GAUSSIAN, _EXPONENTIAL = range(8)

# A weight below exp(-42) of the largest is lost in rounding, even a hundred times over.
MAX_TRUNCATION_EXPONENT = 42.0
# Extended tails end at the square of that weight, so that they are as accurate for a coefficient
# that rests on rows at the usual cutoff as the usual tails are for any other.
_EXTENDED_TRUNCATION_EXPONENT = 2 * MAX_TRUNCATION_EXPONENT

NO_ROW = -1  # in `QueryBatch.excluded_rows`
EXCLUDE_NOTHING = -1.0  # as `QueryBatch.min_squared_distance`
EXCLUDE_SITE = 0.0  # the same, for omitting all rows at the query point's location
# Replaces an infinite upper limit, because an infinite distance or size means "never include".
MAX_FINITE_VALUE = 1e300
# Widens a squared search radius, so that rounding in the tree's bounds cannot lose a row.
SEARCH_RADIUS_FACTOR = 1 + 1e-14


class Kernel(NamedTuple):
    """The properties of a kernel that the engine uses. Lengths are in bandwidths.

    Attributes
    ----------
    code : int
        Selects the formula in `apply_kernel`.
    support_radius : float
        Where the weights end: 1 for a compact kernel, and the truncation point for the others.
    polynomial_degree : int, optional
        The degree in the coordinates, if the kernel is a polynomial within its support.
    has_cusp : bool
        Whether the kernel is not smooth at distance zero.
    max_exact_node_size : float
        The largest half-width of a tree node that order 16 interpolates to rounding error.
    max_approximate_node_size : float
        The largest half-width that ``approximate_order`` interpolates to about 0.3%, even across
        the edge of the support. 0 if the kernel has no approximation.
    approximate_order : int
        Interpolation points along each axis, in approximate windows.
    """

    code: int
    support_radius: float = 1.0
    polynomial_degree: int | None = None
    has_cusp: bool = False
    max_exact_node_size: float = np.inf
    max_approximate_node_size: float = 0.16
    approximate_order: int = 3

    def truncate_at(self, exponent: float) -> Kernel:
        """Return the kernel with its tails ending at the weight exp(-exponent).

        It is unchanged if it is compact or has extended tails, or if ``exponent`` is 42 or more.
        """
        if self.is_compact or exponent >= MAX_TRUNCATION_EXPONENT or self == self.extend_tails():
            return self
        return self._with_cutoff_exponent(exponent)

    def extend_tails(self) -> Kernel:
        """Return the kernel with its tails, if it has any, ending at the weight exp(-84)."""
        if self.is_compact:
            return self
        return self._with_cutoff_exponent(_EXTENDED_TRUNCATION_EXPONENT)

    def _with_cutoff_exponent(self, exponent: float) -> Kernel:
        support_radius = math.sqrt(2 * exponent) if self.is_gaussian else exponent
        return self._replace(support_radius=support_radius)

    @property
    def cutoff_weight(self) -> float:
        """The largest weight that is truncated to zero."""
        if self.is_compact:
            return 0.0
        return math.exp(-(self.support_radius**2) / 2 if self.is_gaussian else -self.support_radius)

    @property
    def is_compact(self) -> bool:
        return self.support_radius == 1

    @property
    def is_gaussian(self) -> bool:
        return self.code == _GAUSSIAN

    @property
    def includes_edge(self) -> bool:
        """Whether a row at exactly `support_radius` has a positive weight."""
        return self.code == _BOXCAR or not self.is_compact

    def compute_cutoff_distance(self, radii: Array, nearest_distances: Array) -> Array:
        """Return where each window's weights end, if ``nearest_distances`` have the weight 1."""
        if self.is_gaussian:
            return np.hypot(nearest_distances, self.support_radius * radii)
        return nearest_distances + self.support_radius * radii


# The node sizes and orders are empirical, for the accuracies that `Kernel` states.
KERNELS = {
    "triangular": Kernel(_TRIANGULAR, has_cusp=True),
    "parabolic": Kernel(_PARABOLIC, polynomial_degree=2),
    "bisquare": Kernel(_BISQUARE, polynomial_degree=4),
    "tricube": Kernel(_TRICUBE, has_cusp=True),
    "cosine": Kernel(_COSINE),
    "boxcar": Kernel(_BOXCAR, polynomial_degree=0, max_approximate_node_size=0),
    "gaussian": Kernel(
        _GAUSSIAN,
        math.sqrt(2 * MAX_TRUNCATION_EXPONENT),
        max_exact_node_size=0.5,
        max_approximate_node_size=0.55,
        approximate_order=4,
    ),
    "exponential": Kernel(
        _EXPONENTIAL,
        MAX_TRUNCATION_EXPONENT,
        has_cusp=True,
        max_approximate_node_size=0.8,
        approximate_order=4,
    ),
}


class QueryBatch(NamedTuple):
    """A batch of query points, with all that determines their weights.

    Attributes
    ----------
    points : ndarray of shape (coordinates, queries)
    tile_offsets : ndarray of int of shape (tiles + 1,)
        Where each tile starts, and where the last one stops.
    excluded_rows : ndarray of int of shape (queries,)
        The row that each window omits, or `NO_ROW`.
    max_squared_distance : ndarray of shape (queries,)
        The squared straight-line distance past which the weight is zero.
    inverse_radii : ndarray of shape (queries,)
        The reciprocal of each bandwidth, as a distance.
    nearest_distances : ndarray of shape (queries,)
        The distance that has the weight 1.
    kernel_code : int
        `Kernel.code`.
    sphere_radius : float
        0 in flat space.
    min_squared_distance : float
        What a row's squared distance must exceed: `EXCLUDE_NOTHING` or `EXCLUDE_SITE`.
    has_time_mask : bool
        Whether the last coordinate is time, which ``min_squared_distance`` then ignores.
    max_time_offset : float
        With a time mask, how much later than the query point a row may be.
    """

    points: Array
    tile_offsets: Array
    excluded_rows: Array
    max_squared_distance: Array
    inverse_radii: Array
    nearest_distances: Array
    kernel_code: int
    sphere_radius: float
    min_squared_distance: float
    has_time_mask: bool = False
    max_time_offset: float = np.inf

    @property
    def query_count(self) -> int:
        return self.points.shape[1]

    def select(self, indices: Array, tile_offsets: Array | None = None) -> QueryBatch:
        """Return the query points at ascending ``indices``, by default in their present tiles."""
        if tile_offsets is None:
            tile_offsets = np.unique(np.searchsorted(indices, self.tile_offsets))
        return self._replace(
            points=np.take(self.points, indices, axis=1),
            tile_offsets=tile_offsets,
            excluded_rows=self.excluded_rows[indices],
            max_squared_distance=self.max_squared_distance[indices],
            inverse_radii=self.inverse_radii[indices],
            nearest_distances=self.nearest_distances[indices],
        )


# Taylor series of exp(x), cos(π √x / 2) and arcsin(√x)² / x, with 12 terms each. A polynomial
# vectorises, which a call to the maths library does not.
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12))
_COSINE_SERIES = tuple((-((math.pi / 2) ** 2)) ** n / math.factorial(2 * n) for n in range(12))
_ARCSINE_SERIES = tuple(4.0**n / (2 * n * n * math.comb(2 * n, n)) for n in range(1, 13))
# Up to this argument, the first omitted term of the arcsine series is below 1e-16.
_MAX_SQUARED_SINE = 0.06


@jit_inline
def _evaluate_series(terms: tuple[float, ...], x: float) -> float:
    """Evaluate a polynomial with the 12 coefficients ``terms``, by Estrin's scheme."""
    x2 = x * x
    x4 = x2 * x2
    low = terms[0] + terms[1] * x + (terms[2] + terms[3] * x) * x2
    middle = terms[4] + terms[5] * x + (terms[6] + terms[7] * x) * x2
    high = terms[8] + terms[9] * x + (terms[10] + terms[11] * x) * x2
    return low + (middle + high * x4) * x4


@jit_inline
def compute_clamped_exp(x: float) -> float:
    """Return exp(x) to about 13 digits, with ``x`` clamped to [-42, 42]."""
    return _compute_exp_above(x, -MAX_TRUNCATION_EXPONENT)


@jit_inline
def _compute_exp_above(x: float, minimum: float) -> float:
    """Return exp(x), with ``x`` clamped to [minimum, 42]. It has about 8 digits at -84."""
    x = x if x > minimum else minimum
    x = x if x < MAX_TRUNCATION_EXPONENT else MAX_TRUNCATION_EXPONENT
    # Scaling and squaring: exp(x) = exp(x / 128) ** (2 * 4 * 4 * 4).
    y = _evaluate_series(_EXP_SERIES, x * (1 / 128))
    y = y * y
    y = (y * y) * (y * y)
    y = (y * y) * (y * y)
    return (y * y) * (y * y)


@jit_no_refcount
def fill_kernel_weights(
    queries: QueryBatch, query: int, points: Array, rows: Array, row_counts: Array, out: Array
) -> float:
    """Set ``out`` to the weights of the first ``len(out)`` candidates in one query point's window.

    Candidate ``i`` lies at ``points[:, i]``, is the observation ``rows[i]``, and represents
    ``row_counts[i]`` rows. Returns the sum of ``row_counts`` over the candidates in the window.
    """
    min_squared_distance = queries.min_squared_distance
    if queries.has_time_mask:
        fill_spatiotemporal_distances(
            points, queries.points, query, min_squared_distance, queries.max_time_offset, out
        )
    else:
        fill_squared_distances(points, queries.points, query, out)
    excluded_row = queries.excluded_rows[query]
    max_squared_distance = queries.max_squared_distance[query]
    total_count = 0.0
    for i in range(len(out)):
        row_count = row_counts[i]
        squared_distance = out[i]
        is_included = (
            (squared_distance > min_squared_distance)
            & (squared_distance <= max_squared_distance)
            & (rows[i] != excluded_row)
            & (row_count > 0)
        )
        total_count += row_count * is_included
        out[i] = squared_distance if is_included else -1.0
    if queries.sphere_radius:
        _convert_chords_to_arcs(out, queries.sphere_radius, max_squared_distance)
    inverse_radius = queries.inverse_radii[query]
    apply_kernel(queries.kernel_code, inverse_radius, queries.nearest_distances[query], out)
    return total_count


@jit_no_refcount
def _convert_chords_to_arcs(squares: Array, sphere_radius: float, max_squared_chord: float) -> None:
    """Convert squared chords to squared arcs in place. Negative values stay negative.

    The angle is halved until the arcsine series is exact for ``max_squared_chord``.
    """
    to_squared_sine = 1 / (4 * sphere_radius * sphere_radius)
    max_squared_sine = min(max_squared_chord * to_squared_sine, 1.0)
    scale = 1.0
    while max_squared_sine > _MAX_SQUARED_SINE:
        for i in range(len(squares)):
            squares[i] /= 2 + 2 * np.sqrt(max(1 - squares[i] * to_squared_sine, 0.0))
        max_squared_sine /= 2 + 2 * np.sqrt(1 - max_squared_sine)
        scale *= 4
    for i in range(len(squares)):
        squares[i] *= scale * _evaluate_series(_ARCSINE_SERIES, squares[i] * to_squared_sine)


@jit_no_refcount
def apply_kernel(
    kernel_code: int, inverse_radius: float, nearest_distance: float, out: Array
) -> None:
    """Convert the squared distances in ``out``, all within the support, to weights in place.

    A negative value marks an excluded row, and becomes 0. The Gaussian and exponential kernels are
    scaled to have the weight 1 at ``nearest_distance``.
    """
    inverse_square = inverse_radius * inverse_radius
    if kernel_code == _BISQUARE:
        for i in range(len(out)):
            base = 1 - out[i] * inverse_square
            out[i] = base * base if out[i] >= 0 else 0.0
    elif kernel_code in (_PARABOLIC, _BOXCAR):
        slope = inverse_square if kernel_code == _PARABOLIC else 0.0
        for i in range(len(out)):
            out[i] = 1 - out[i] * slope if out[i] >= 0 else 0.0
    elif kernel_code == _TRIANGULAR:
        for i in range(len(out)):
            out[i] = 1 - np.sqrt(abs(out[i])) * inverse_radius if out[i] >= 0 else 0.0
    elif kernel_code == _TRICUBE:
        for i in range(len(out)):
            base = 1 - np.sqrt(abs(out[i])) * out[i] * (inverse_radius * inverse_square)
            out[i] = base * base * base if out[i] >= 0 else 0.0
    elif kernel_code == _COSINE:
        for i in range(len(out)):
            weight = _evaluate_series(_COSINE_SERIES, out[i] * inverse_square)
            out[i] = weight if out[i] >= 0 else 0.0
    elif kernel_code == _GAUSSIAN:
        for i in range(len(out)):
            exponent = (nearest_distance * nearest_distance - out[i]) * (inverse_square / 2)
            weight = _compute_exp_above(exponent, -_EXTENDED_TRUNCATION_EXPONENT)
            out[i] = weight if out[i] >= 0 else 0.0
    else:
        for i in range(len(out)):
            exponent = (nearest_distance - np.sqrt(abs(out[i]))) * inverse_radius
            weight = _compute_exp_above(exponent, -_EXTENDED_TRUNCATION_EXPONENT)
            out[i] = weight if out[i] >= 0 else 0.0
