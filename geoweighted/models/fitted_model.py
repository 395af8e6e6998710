"""A fitted model: the frozen value from which all results, maps and files come."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from ..bandwidth.selection import BandwidthSelection
from ..engine import Array
from ..engine.neighborhoods.jobs import Results
from ..engine.neighborhoods.windows import Windows
from ..engine.runtime import execution, stages
from ..engine.runtime.memory import require_memory
from ..exceptions import GeoweightedWarning, SparseWindowWarning, emit_warning, format_count
from ..messages import Message, Option, render_message
from ..results.fields import LocalResults
from ..results.labels import Labels
from ..results.summary import Summary
from ..spatial.locations import Places
from ..spatial.sample import Sample
from ..spatial.weighting import KernelWeighting, Weighting
from .fit_description import build_search_notes, describe_weights
from .method import Method

_BYTES_PER_RESULT = 16.0  # a float64 in the engine's order, and its copy in the table's


@dataclass(frozen=True)
class EstimatorParams:
    """The estimator's class name and options, as they were at the fit."""

    estimator_name: str
    options: Mapping[str, Any]

    def parallel_context(self) -> AbstractContextManager[None]:
        """Return the context with the threads and the progress bar that the options ask for."""
        return execution.parallel_context(self.options["n_jobs"], self.options["progress"])


@dataclass(frozen=True, eq=False)
class FittedModel[MethodType: Method]:
    """A method with its chosen bandwidths and its results.

    Attributes
    ----------
    params : EstimatorParams
    method : Method
        As ``solve_sample`` returned it.
    weighting : Weighting
        At the chosen time scale.
    selection : BandwidthSelection
    windows : Windows
        Those of the sample's rows, at the smallest of the chosen bandwidths.
    results : LocalResults
    warnings : sequence of warnings
    """

    params: EstimatorParams
    method: MethodType
    weighting: Weighting
    selection: BandwidthSelection
    windows: Windows
    results: LocalResults
    warnings: Sequence[GeoweightedWarning]

    @classmethod
    def fit_method(
        cls,
        params: EstimatorParams,
        method: Method,
        weighting: Weighting,
        known_selection: BandwidthSelection | None = None,
    ) -> Self:
        """Select the bandwidths unless they are known, and solve at the sample's rows.

        The warnings are returned in the fit, and not issued.
        """
        places = method.sample.places
        _require_result_memory(method, places)
        bandwidth = params.options["bandwidth"]
        search_stage = _get_search_stage(method, weighting, bandwidth, known_selection)
        with params.parallel_context(), execution.enter_stage(method.progress_profile.fit_stage):
            with execution.enter_stage(search_stage):
                method, selection = method.select_parameters(weighting, bandwidth, known_selection)
            execution.set_progress_label("Fitting")
            weighting = weighting.with_time_scale(selection.time_scale)
            windows = selection.build_windows(weighting)
            method, arrays = method.solve_sample(windows)
            results, warnings = _label_results(method, weighting, windows, places, arrays)
        warnings = [*method.sample.warnings, *warnings]
        return cls(
            params, cast(MethodType, method), weighting, selection, windows, results, warnings
        )

    @property
    def sample(self) -> Sample:
        """The rows that were fitted."""
        return self.method.sample

    @property
    def is_geographic(self) -> bool:
        """Whether the rows have locations. LWLR's have only predictors."""
        return "geometry" in self.sample.source.arguments

    @property
    def kernel_weighting(self) -> KernelWeighting:
        """The weighting, for callers that need a bandwidth. It is an error with a graph."""
        if not isinstance(self.weighting, KernelWeighting):
            raise ValueError(
                Message(
                    t"This operation requires a model with a {Option('bandwidth')}, and this one "
                    t"was fitted with {Option('graph')}."
                )
            )
        return self.weighting

    @cached_property
    def diagnostics(self) -> Any:
        """What the method's ``compute_diagnostics`` returns."""
        with self.params.parallel_context():
            return self.method.compute_diagnostics(self.windows)

    def evaluate_at(self, places: Places, **method_changes: object) -> LocalResults:
        """Solve at ``places`` with the fitted bandwidths, and issue any warnings.

        ``method_changes`` replace attributes of the method, such as ``output_level``, for this call
        only.
        """
        method = replace(self.method, **method_changes)  # type: ignore[arg-type]
        _require_result_memory(method, places)
        with self.params.parallel_context():
            bandwidth = self.selection.min_bandwidth
            windows = self.weighting.build_windows(bandwidth, places.query_points)
            arrays = method.solve(windows, places, self.results)
            results, warnings = _label_results(method, self.weighting, windows, places, arrays)
        for warning in warnings:
            emit_warning(warning)
        return results

    def evaluate_at_time(self, time: float) -> LocalResults:
        """Solve at every fitted row's location at ``time``, a number on the sample's time axis.

        Results that need a row's own values are omitted.
        """
        row_count = len(self.sample)
        results = self.evaluate_rows_at_times(np.arange(row_count), np.full(row_count, time))
        places = replace(
            self.sample.places,
            rows=self.sample.places.rows[results.places.rows],
            query_points=results.places.query_points,
        )
        return replace(results, places=places)

    def evaluate_rows_at_times(self, rows: Array, times: Array) -> LocalResults:
        """Solve at the locations of the sample's ``rows``, each at its element of ``times``."""
        points = self.sample.spatial_index.tree.points[:, rows]
        places = Places.from_coordinates(pd.DataFrame(index=range(len(rows))), points, times)
        if (distance_matrix := self.kernel_weighting.distance_matrix) is not None:
            distances = distance_matrix[rows[places.rows]]
            places = replace(places, query_points=replace(places.query_points, distances=distances))
        return self.evaluate_at(places)

    def build_summary(self, labels: Labels) -> Summary:
        """Return the settings, the fit statistics, the method's tables and the notes."""
        tables = self.method.build_summary_tables(self.results, self.diagnostics)
        messages = [
            *build_search_notes(self.weighting, self.selection),
            *self.method.build_notes(self.results),
            *self.warnings,
        ]
        sections = {
            "Settings": self._describe_settings(labels),
            "Fit": self._collect_statistics(),
            **tables,
            "Notes": [render_message(message) for message in messages],
        }
        return Summary.from_sections(self.method.title, sections, labels)

    def build_metadata(self) -> dict[str, object]:
        """Return the settings and the fit statistics that an output file stores."""
        return {
            "Model": self.params.estimator_name,
            **self._describe_settings(Labels()),
            **self._collect_statistics(),
        }

    def _describe_settings(self, labels: Labels) -> dict[str, object]:
        sample = self.sample
        settings = {
            **self.method.describe_settings(),
            "Rows": f"{len(sample):,} of {len(sample.places.table):,}",
            **describe_weights(self.weighting, self.selection, labels),
        }
        if self.is_geographic:
            has_matrix = getattr(self.weighting, "distance_matrix", None) is not None
            settings["Distance"] = "as given" if has_matrix else sample.metric.description
        return settings

    def _collect_statistics(self) -> dict[str, object]:
        search = self.selection.search
        best_score = {f"Best {search.criterion_name}": search.exact_series.min()} if search else {}
        return best_score | self.method.summarize_fit(self.results)


def _get_search_stage(
    method: Method,
    weighting: Weighting,
    bandwidth: object,
    known_selection: BandwidthSelection | None,
) -> stages.Stage:
    """Return the progress stage of `Method.select_parameters`, sized by what it will search."""
    profile = method.progress_profile
    if known_selection or not isinstance(weighting, KernelWeighting):
        return profile.get_search_stage(searches_bandwidth=False, searches_time_scale=False)
    return profile.get_search_stage(
        searches_bandwidth=not isinstance(bandwidth, Real),
        searches_time_scale=weighting.time_scale_candidates is None,
    )


def _label_results(
    method: Method, weighting: Weighting, windows: Windows, places: Places, arrays: Results
) -> tuple[LocalResults, list[GeoweightedWarning]]:
    """Return the ``arrays`` of a solve as labelled results, with the warnings about them."""
    results = LocalResults.from_arrays(places, method.fields(), arrays)
    warnings = method.collect_warnings(results)
    sparse_indices = method.find_sparse_windows(windows, arrays)
    if len(sparse_indices):
        sparse_points = windows.query_points.select(np.asarray(sparse_indices))
        hint = weighting.format_bandwidth_hint(sparse_points, method.needed)
        message = Message(
            t"Results are missing at {format_count(len(sparse_indices), 'location')} with too few "
            t"neighbours: a window needs {format_count(method.needed, 'row')}. {hint}"
        )
        warnings.insert(0, SparseWindowWarning(message))
    return results, warnings


def _require_result_memory(method: Method, places: Places) -> None:
    """Raise MemoryError if the method's results at ``places`` would not fit in memory."""
    value_count = sum(field.values_per_location for field in method.fields().values())
    row_count = len(places.table)
    require_memory(
        _BYTES_PER_RESULT * value_count * row_count,
        f"Holding {value_count:,} results for each of {row_count:,} rows",
        "Use fewer variables or fewer rows.",
    )
