"""`Method`, the computation that the author of a model writes."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from ..bandwidth.criteria import Criterion
from ..bandwidth.selection import BandwidthSelection, select_bandwidth
from ..engine import Array
from ..engine.neighborhoods.jobs import Results
from ..engine.neighborhoods.windows import Windows
from ..engine.runtime import stages
from ..exceptions import GeoweightedWarning
from ..results.fields import Field, LocalResults
from ..results.summary import NameList, Section, build_quantile_table
from ..spatial.locations import Places
from ..spatial.sample import Sample
from ..spatial.weighting import Weighting


@dataclass(frozen=True, eq=False)
class ModelState:
    """What a method has estimated besides its results, so that a saved model needs no refit.

    The keys are part of the file format, which docs/files.md lists.

    Attributes
    ----------
    constants : mapping
        Numbers, strings, booleans, None and nested lists of those, which are stored as JSON.
    row_arrays : mapping
        Arrays whose last axis runs over the sample's rows, which are stored as columns.
    """

    constants: Mapping[str, Any] = field(default_factory=dict)
    row_arrays: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """A sample, and what to compute from each window over it.

    A subclass supplies `title`, `needed`, `fields`, `criterion` and `solve`. The other methods
    have defaults. Every array has the rows or the query points on its last axis.

    Attributes
    ----------
    title : str
        The heading of the summary and the report.
    sample : Sample
        The complete rows of the input.
    """

    title: ClassVar[str]
    progress_profile: ClassVar[stages.FitProfile] = stages.SINGLE_PASS_PROFILE

    sample: Sample

    @property
    @abstractmethod
    def needed(self) -> int:
        """The minimum number of rows in a window."""

    @property
    def input_columns(self) -> list[Hashable]:
        """The columns that new rows need, to get every result."""
        return self.sample.names

    @property
    def feature_names(self) -> list[Hashable]:
        """The columns that scikit-learn counts as the model's features."""
        return self.sample.names

    @property
    def primary_field_name(self) -> str:
        """The name of the first field, which is NaN exactly where a location has no result."""
        return next(iter(self.fields()))

    @abstractmethod
    def fields(self) -> Mapping[str, Field]:
        """Declare the results of `solve`.

        Returns
        -------
        mapping from str to Field
            The first is numeric, and NaN where a window has no fit.
        """

    @abstractmethod
    def criterion(self) -> Criterion:
        """Build the score that a bandwidth search minimises.

        Returns
        -------
        Criterion
        """

    @abstractmethod
    def solve(self, windows: Windows, places: Places, fitted: LocalResults | None) -> Results:
        """Compute the fields in every window.

        Parameters
        ----------
        windows : Windows
            One for each of the query points of ``places``.
        places : Places
            The sample's own rows, or new locations.
        fitted : LocalResults or None
            None at the sample's own rows, and their results at new locations.

        Returns
        -------
        mapping from str to array
            By field name. Leave out the fields that need columns which ``places`` lack.
        """

    def solve_sample(self, windows: Windows) -> tuple[Self, Results]:
        """Compute the fields at the sample's own rows.

        Returns
        -------
        Method
            This one, or a copy that holds what it estimated from those results.
        mapping from str to array
            As from `solve`.
        """
        return self, self.solve(windows, self.sample.places, None)

    def select_parameters(
        self,
        weighting: Weighting,
        requested_bandwidth: object,
        known_selection: BandwidthSelection | None,
    ) -> tuple[Self, BandwidthSelection]:
        """Select the bandwidth unless it is known, and estimate what depends on it.

        Returns
        -------
        Method
            This one, or a copy that holds the estimates which `solve` needs.
        BandwidthSelection
        """
        if known_selection is not None:
            return self, known_selection
        return self, select_bandwidth(weighting, self.criterion, requested_bandwidth)

    def export_state(self) -> ModelState:
        """Return what `restore_state` needs to evaluate this fitted method at new locations."""
        return ModelState()

    def restore_state(
        self,
        state: ModelState,
        weighting: Weighting,
        requested_bandwidth: object,
        selection: BandwidthSelection,
    ) -> Self:
        """Return this method as `select_parameters` left it.

        A method that estimates anything there overrides this, to read it from ``state``.
        """
        return self.select_parameters(weighting, requested_bandwidth, selection)[0]

    def find_sparse_windows(self, windows: Windows, results: Results) -> Array:
        """Return the indices of the windows that lack a result because they have too few rows."""
        values = results[self.primary_field_name]
        missing_indices = np.flatnonzero(np.isnan(values).all(axis=tuple(range(values.ndim - 1))))
        if not len(missing_indices):
            return missing_indices
        missing_windows = windows.with_query_points(windows.query_points.select(missing_indices))
        return missing_indices[missing_windows.count_neighbors(self.sample.weights) < self.needed]

    def collect_warnings(self, results: LocalResults) -> list[GeoweightedWarning]:
        """Return the warnings about anything but missing rows and sparse windows."""
        return []

    def describe_settings(self) -> dict[str, object]:
        """Return the method's rows of the summary's settings, by label."""
        return {"Variables": NameList(self.sample.names)}

    def summarize_fit(self, results: LocalResults) -> dict[str, object]:
        """Return scalar statistics by label, for the summary and the metadata of output files."""
        return {}

    def compute_diagnostics(self, windows: Windows) -> object:
        """Return figures that need another pass over ``windows``, for the summary and the report.

        They are computed on first use, and kept as ``FittedModel.diagnostics``.
        """
        return None

    def build_summary_tables(self, results: LocalResults, diagnostics: Any) -> dict[str, Section]:
        """Return the summary's tables by title. One called ``"Fit"`` replaces the statistics."""
        numeric_columns = {
            name: field.values
            for name, field in results.get_column_fields().items()
            if field.categories is None
        }
        values = np.array(list(numeric_columns.values()), float)
        return {"Results": build_quantile_table(values, list(numeric_columns))}

    def build_notes(self, results: LocalResults) -> list[str]:
        """Return sentences for the end of the summary."""
        return []
