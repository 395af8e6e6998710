"""The test of spatial variation, for any method that supports it."""

from abc import abstractmethod
from typing import Self

import numpy as np

from ..bandwidth.selection import select_bandwidth
from ..engine import Array
from ..engine.neighborhoods.windows import Windows
from ..inference.stationarity import (
    NullHypothesis,
    NullStatistic,
    StationarityStatistic,
    StationarityTest,
    TestedResult,
    build_stationarity_test,
    compare_window_statistics,
    reduce_to_maxima,
    simulate_null_layers,
)
from ..inference.surrogates import draw_site_permutation
from ..messages import Message, Option
from ..params.estimators import Seed
from .fitted_model import FittedModel
from .method import Method


class SupportsStationarityTest(Method):
    """A method that `run_stationarity_test` can test."""

    @abstractmethod
    def list_test_rows(self, null: NullHypothesis) -> list[str]:
        """Return the names of the results of a test against ``null``."""

    @abstractmethod
    def run_spatial_test(self, draw_count: int, random_state: Seed) -> list[TestedResult]:
        """Test each result under ``null="spatial"``, which needs no bandwidth."""

    @abstractmethod
    def compute_test_statistic(self, windows: Windows) -> StationarityStatistic:
        """Measure the variation of each result over ``windows``, for ``null="shuffle"``."""

    @abstractmethod
    def permute_rows(self, order: Array) -> Self:
        """Return a copy in which row ``i`` keeps its location and has row ``order[i]``'s values."""

    def compute_null_statistic(
        self, fit: FittedModel[SupportsStationarityTest], search: bool
    ) -> StationarityStatistic:
        """Measure this null layer at the bandwidth of ``fit``, or repeat its ``search`` first."""
        if not search:
            return self.compute_test_statistic(fit.windows)
        selection = select_bandwidth(fit.weighting, self.criterion, fit.params.options["bandwidth"])
        return self.compute_test_statistic(selection.build_windows(fit.weighting))


def run_stationarity_test(
    fit: FittedModel[SupportsStationarityTest],
    draw_count: int,
    random_state: Seed,
    null: NullHypothesis,
    search: bool,
) -> StationarityTest:
    """Test the results of ``fit`` against ``draw_count`` null layers.

    With ``search``, each shuffled layer gets its own bandwidth search.
    """
    names = fit.method.list_test_rows(null)
    if not names:
        raise ValueError("The test is of correlations, so it needs two variables or more.")
    if null == "spatial":
        results = fit.method.run_spatial_test(draw_count, random_state)
    else:
        results = _run_shuffle_test(fit, draw_count, random_state, search)
    return build_stationarity_test(dict(zip(names, results, strict=True)), fit.results, null)


def _run_shuffle_test(
    fit: FittedModel[SupportsStationarityTest], draw_count: int, random_state: Seed, search: bool
) -> list[TestedResult]:
    """Compare the results' variation with that of layers whose sites are shuffled."""
    if search and not (fit.selection.searches or fit.selection.time_scale_trials):
        raise ValueError(
            Message(
                t"{Option('search', True)} needs a model whose bandwidth came from a search. "
                t"Omit it, or fit without a single given {Option('bandwidth')}."
            )
        )
    method = fit.method

    def simulate_draw(rng: np.random.Generator) -> NullStatistic:
        shuffled = method.permute_rows(draw_site_permutation(method.sample.spatial_index, rng))
        return reduce_to_maxima(shuffled.compute_null_statistic(fit, search))

    null_layers = simulate_null_layers(simulate_draw, draw_count, random_state)
    return compare_window_statistics(method.compute_test_statistic(fit.windows), null_layers)
