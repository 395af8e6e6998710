"""The Monte Carlo test of whether local results vary more than in stationary layers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ..engine import Array
from ..engine.runtime import execution, stages
from ..exceptions import ignore_warning
from ..params.estimators import Seed
from ..results.fields import LocalResults
from .scan import ScanStatistic

type NullHypothesis = Literal["spatial", "shuffle"]
NULL_DESCRIPTIONS = {"spatial": "stationary layers", "shuffle": "shuffled layers"}

_ROUNDING_TOLERANCE = 1e-12  # relative to a result, up to which a deviation is rounding error
# A simulated statistic this close to the observed one is a tie, so rounding cannot decide p.
_TIE_RELATIVE_TOLERANCE = 1e-9
_TIE_ABSOLUTE_TOLERANCE = 1e-13
# The median is only a reference value, so a subsample replaces a sort of all places in each draw.
_MEDIAN_SAMPLE_SIZE = 2000
_MIN_RELATIVE_STD = 1e-4  # scan statistics have single precision, whose rounding is no evidence


class StationarityStatistic(NamedTuple):
    """The test statistics of one layer.

    Attributes
    ----------
    global_values : array (tested results,)
        The variation of each result over the layer.
    local_values : array (tested results, places)
        Each place's deviation from the typical result. NaN where the place has no result.
    """

    global_values: Array
    local_values: Array


class NullStatistic(NamedTuple):
    """What the test keeps of a null layer. The tested results are on the last axis."""

    global_values: Array
    local_maxima: Array


@dataclass(frozen=True, repr=False, eq=False)
class StationarityTest:
    """The result of ``stationarity_test``: a Monte Carlo test of spatial variation.

    The null hypothesis is that a result is the same everywhere. A small p-value is evidence that
    it varies.

    Attributes
    ----------
    observed : pandas.Series
        The variation of each tested result over the layer. Under ``null="spatial"`` it is the
        largest standardised score of a scan over several scales. Under ``null="shuffle"`` it is the
        standard deviation of an eigenvalue, a coefficient or a correlation's Fisher z, and for
        loadings the root mean squared sine of the angle from their mean direction, weighted by the
        eigenvalue gap.
    simulated : pandas.DataFrame
        The same statistic, with a row for each null layer and a column for each tested result.
    local_p_values : pandas.DataFrame
        A row for each input row and a column for each tested result. Each place's deviation is
        compared with the largest deviation in each null layer, which controls the family-wise
        error rate over all places. NaN where a place has no result.
    null : {"spatial", "shuffle"}
        How the null layers were drawn.
    nonlinear_p_values : pandas.Series
        For each slope of a regression under ``null="spatial"``, the p-value of a curve in its
        effect that is the same everywhere. NaN for a term with only two values. Otherwise empty.
    untested_reasons : dict
        For each term of a regression whose p-value is NaN, the reason.

    Examples
    --------
    >>> import geoweighted as gw
    >>> model = gw.GWPCA(["crime", "rooms", "tax"]).fit(gw.datasets.load("boston"))
    >>> test = model.stationarity_test(99, random_state=0)
    >>> is_varying = test.p_values <= 0.05
    """

    observed: pd.Series
    simulated: pd.DataFrame
    local_p_values: pd.DataFrame
    null: NullHypothesis
    nonlinear_p_values: pd.Series = field(default_factory=lambda: pd.Series(dtype=float, name="p"))
    untested_reasons: Mapping[str, str] = field(default_factory=dict)

    @property
    def p_values(self) -> pd.Series:
        """The global p-value of each tested result.

        Returns
        -------
        pandas.Series
            (1 + null layers that vary at least as much) / (1 + null layers). NaN for a result
            that no place has.
        """
        p_values = [
            float(compute_p_values(observed, simulated))
            for observed, simulated in zip(self.observed, self.simulated.to_numpy().T, strict=True)
        ]
        return pd.Series(p_values, self.observed.index, name="p")

    def to_frame(self) -> pd.DataFrame:
        """Summarise the test, with a row for each tested result.

        Returns
        -------
        pandas.DataFrame
            ``spread`` is the observed statistic, ``95% by chance`` the 95th percentile of the
            simulated ones, ``p`` the global p-value, and ``places`` the number of places whose
            local p-value is at most 0.05. ``p nonlinear`` holds any `nonlinear_p_values`.
        """
        table = pd.DataFrame(
            {
                "spread": self.observed,
                "95% by chance": self.simulated.quantile(0.95),
                "p": self.p_values,
                "places": (self.local_p_values <= 0.05).sum(),
            }
        )
        if len(self.nonlinear_p_values):
            table["p nonlinear"] = self.nonlinear_p_values
        return table

    def __repr__(self) -> str:
        return "\n".join([repr(self.to_frame()), *list_untested_notes(self)])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in list_untested_notes(self))
        return f"{self.to_frame().to_html(border=0)}{notes}"


def list_untested_notes(test: StationarityTest) -> list[str]:
    """Return a sentence for each term that ``test`` could not test."""
    return [
        f"{name} was not tested, because {reason}."
        for name, reason in test.untested_reasons.items()
    ]


class TestedResult(NamedTuple):
    """One row of a `StationarityTest`. ``local_p_values`` are in the order of the sample."""

    observed: float
    simulated: Array
    local_p_values: Array
    nonlinear_p_value: float | None = None
    untested_reason: str | None = None


@dataclass(frozen=True, eq=False)
class LayerScan:
    """A scan of a layer's values, which needs no bandwidth.

    Attributes
    ----------
    measure : callable
        Takes the values (variables, rows) of the data or of a null layer.
    cell_of_row : int array (rows,)
        The cell whose local statistic each row gets.
    """

    measure: Callable[[Array], ScanStatistic]
    cell_of_row: Array

    def run_test(
        self,
        values: Array,
        simulate_values: Callable[[np.random.Generator], Array],
        draw_count: int,
        random_state: Seed,
    ) -> list[TestedResult]:
        """Compare the scan of ``values`` with those of ``draw_count`` stationary layers."""

        def simulate_draw(rng: np.random.Generator) -> NullStatistic:
            return reduce_to_maxima(self.measure(simulate_values(rng)))

        null_layers = simulate_null_layers(simulate_draw, draw_count, random_state)
        return compare_scan_statistics(self.measure(values), null_layers, self.cell_of_row)


def simulate_null_layers(
    simulate_draw: Callable[[np.random.Generator], NullStatistic],
    draw_count: int,
    random_state: Seed,
) -> list[NullStatistic]:
    """Call ``simulate_draw`` from several threads, each time with its own seed."""
    seeds = np.random.default_rng(random_state).integers(2**63, size=draw_count).tolist()
    with (
        ignore_warning("Degrees of freedom <= 0|All-NaN|Mean of empty", RuntimeWarning),
        execution.enter_stage(stages.TESTING),
    ):
        return execution.parallel_map(
            lambda seed: simulate_draw(np.random.default_rng(seed)), seeds, reports_progress=True
        )


def reduce_to_maxima(statistic: StationarityStatistic | ScanStatistic) -> NullStatistic:
    """Keep of the local values only their maxima over the places."""
    return NullStatistic(statistic.global_values, np.fmax.reduce(statistic.local_values, axis=-1))


def compare_window_statistics(
    observed: StationarityStatistic, null_layers: list[NullStatistic]
) -> list[TestedResult]:
    """Compare each result's variation at the fit's bandwidth with that of the null layers."""
    null_globals, null_maxima = np.transpose(null_layers, (1, 2, 0))  # each (results, draws)
    return list(map(_compare_result, *observed, null_globals, null_maxima, strict=True))


def compare_scan_statistics(
    observed: ScanStatistic, null_layers: list[NullStatistic], cell_of_row: Array
) -> list[TestedResult]:
    """Standardise each candidate over the data and the null layers, and compare the largest.

    The data and the null layers are treated alike, so the search over the candidates needs no
    further correction.
    """
    global_values, local_maxima = map(
        np.array, zip(reduce_to_maxima(observed), *null_layers, strict=True)
    )
    global_scores = _compute_max_z_scores(global_values, global_values)  # (layers, results)
    max_scores = _compute_max_z_scores(local_maxima, local_maxima)
    cell_scores = _compute_max_z_scores(np.moveaxis(observed.local_values, -1, 0), local_maxima)
    results = map(
        _compare_result,
        global_scores[0],
        cell_scores.T,
        global_scores[1:].T,
        max_scores[1:].T,
        strict=True,
    )
    return [
        result._replace(local_p_values=result.local_p_values[cell_of_row]) for result in results
    ]


def _compute_max_z_scores(values: Array, reference: Array) -> Array:
    """Standardise ``values`` by ``reference``, and take the largest.

    Both are (any, candidates, results). The result is (any, results), and NaN where no candidate
    has a positive value. Logarithms would favour the narrow scales, whose upper tails they keep.
    """
    means = reference.mean(axis=0, dtype=float)
    stds = np.maximum(reference.std(axis=0, dtype=float), _MIN_RELATIVE_STD * means)
    return np.fmax.reduce((values - means) / np.where(means > 0, stds, np.nan), axis=1)


def _compare_result(
    global_value: float, local_values: Array, null_globals: Array, null_maxima: Array
) -> TestedResult:
    return TestedResult(global_value, null_globals, compute_p_values(local_values, null_maxima))


def build_stationarity_test(
    tested: Mapping[str, TestedResult], results: LocalResults, null: NullHypothesis
) -> StationarityTest:
    """Label the ``tested`` results. The fit's ``results`` give the index and order of the rows."""
    names = list(tested)
    local_p_values = np.array([result.local_p_values for result in tested.values()])
    nonlinear_p_values = {
        name: result.nonlinear_p_value
        for name, result in tested.items()
        if result.nonlinear_p_value is not None
    }
    return StationarityTest(
        observed=pd.Series([result.observed for result in tested.values()], names),
        simulated=pd.DataFrame({name: result.simulated for name, result in tested.items()}),
        local_p_values=results.build_frame(local_p_values, names),
        null=null,
        nonlinear_p_values=pd.Series(nonlinear_p_values, dtype=float, name="p"),
        untested_reasons={
            name: result.untested_reason
            for name, result in tested.items()
            if result.untested_reason
        },
    )


def compute_p_values(observed: Array, simulated: Array) -> Array:
    """Return upper-tail Monte Carlo p-values. A simulated NaN counts as an exceedance."""
    thresholds = observed - _TIE_RELATIVE_TOLERANCE * np.abs(observed) - _TIE_ABSOLUTE_TOLERANCE
    exceedance_counts = len(simulated) - np.searchsorted(np.sort(simulated), thresholds)
    return np.where(np.isnan(observed), np.nan, (1 + exceedance_counts) / (1 + len(simulated)))


def compute_dispersion_statistic(values: Array, precision: Array) -> StationarityStatistic:
    """Return each result's standard deviation, and each place's distance from its median.

    ``values`` is (results, places), and its NaNs are skipped. The distances are multiplied by
    ``precision``, which is proportional to the reciprocal of each place's standard error.
    """
    stride = 1 + values.shape[1] // _MEDIAN_SAMPLE_SIZE
    subsample = np.sort(values[:, ::stride])  # NaN sorts last
    median_indices = (~np.isnan(subsample)).sum(axis=1, keepdims=True) // 2
    medians = np.take_along_axis(subsample, median_indices, axis=1)
    deviations = values - medians
    deviations[np.abs(deviations) <= _ROUNDING_TOLERANCE * np.abs(medians)] = 0

    has_value = ~np.isnan(values)
    counts = has_value.sum(axis=1)
    mean = deviations.sum(axis=1, where=has_value) / counts
    mean_square = (deviations**2).sum(axis=1, where=has_value) / counts
    standard_deviations = np.sqrt(np.abs(mean_square - mean**2))
    return StationarityStatistic(standard_deviations, np.abs(deviations) * precision)
