"""What every estimator shares: fitting, the fitted state, the summary, the report and saving."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..bandwidth.selection import BandwidthSelection
from ..engine import Array
from ..exceptions import emit_warning
from ..inference.stationarity import StationarityTest
from ..models.fitted_model import EstimatorParams, FittedModel
from ..models.method import Method, ModelState
from ..params.decorators import expand_docstring, format_constructor_entries
from ..params.estimators import KernelParameters
from ..params.files import OutputParameters, ReportParameters
from ..results.fields import Field, LocalResults
from ..results.labels import LabelMapping, Labels
from ..results.post_estimation import PostEstimationResults
from ..results.summary import Summary
from ..results.term_selection import SELECTION_KEY, add_selection_sections
from ..spatial.fit_input import FitInput
from ..spatial.sample import Sample
from ..spatial.validation import align_to_index, require_columns
from ..spatial.weighting import KernelWeighting, Weighting
from .attributes import FittedAttribute
from .operation import operation
from .prepared import PreparedFit
lazy from ..io.qgis_styles import build_result_styles
lazy from ..io.saved_models.format2 import write_model
lazy from ..io.write import write_layer
lazy from ..plotting.base import Plots, list_report_figures
lazy from ..report.page import ReportOptions, write_report

_COMMON_ATTRIBUTES = """\
search_ : Series or None
    The criterion's score on all rows, by bandwidth. None if there was no search.
search_estimates_ : DataFrame or None
    The ``score`` and ``std_error`` of the candidates that a subsample ruled out.
warnings_ : list of warnings
    Those that the fit issued.
findings_ : PostEstimationResults
    The latest post-estimation results, which reports, files and saved models include.
n_features_in_ : int
feature_names_in_ : array of str
    The number and the names of the variables or predictors that the model uses.
input_columns_ : list
    The columns that new rows need, to get every result. Any column of times is the last.
training_data_ : DataFrame
    The table that was fitted. A loaded model has only the columns that it uses."""


def _get_feature_names(fit: FittedModel[Any]) -> Array:
    names = fit.method.feature_names
    if fit.sample.source.is_array_input or not all(isinstance(name, str) for name in names):
        raise AttributeError("feature_names_in_ exists only if all features have string names.")
    return np.array(names, object)


class LocalModel[MethodType: Method](BaseEstimator, KernelParameters):
    """A scikit-learn estimator that fits a small model in each row's window.

    ``prepare`` reads the input into a `FitInput`, from which `_build_method` makes a `Method`. The
    fit is then stored in one assignment, so a failed one leaves the previous fit in place.
    """

    search_ = FittedAttribute(
        lambda fit: fit.selection.search and fit.selection.search.exact_series
    )
    search_estimates_ = FittedAttribute(
        lambda fit: fit.selection.search and fit.selection.search.estimate_table
    )
    warnings_ = FittedAttribute(lambda fit: list(fit.warnings))
    n_features_in_ = FittedAttribute(lambda fit: len(fit.method.feature_names))
    feature_names_in_ = FittedAttribute(_get_feature_names)
    input_columns_ = FittedAttribute(lambda fit: list(fit.method.input_columns))
    training_data_ = FittedAttribute(lambda fit: fit.sample.source.table.copy())

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "\n$parameters\n" in (cls.__doc__ or ""):
            entries = {
                "parameters": format_constructor_entries(cls),
                "attributes": cls._describe_shared_attributes(),
            }
            cls.__doc__ = expand_docstring(cls.__doc__, entries)

    @classmethod
    def _describe_shared_attributes(cls) -> str:
        """Return the docstring entries that replace ``$attributes`` in a subclass's docstring."""
        return _COMMON_ATTRIBUTES

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached attributes, so that a copy never shares an editable table."""
        state = super().__getstate__()
        return {**state, "_attribute_cache": {}} if self.__sklearn_is_fitted__() else state

    @property
    def _fitted_model(self) -> FittedModel[MethodType]:
        check_is_fitted(self)
        return self._fit

    @property
    def findings_(self) -> PostEstimationResults:
        """The fit's results, with those of the latest post-estimation steps."""
        check_is_fitted(self)
        return self._findings

    def _build_method(self, source: FitInput, state: ModelState | None = None) -> MethodType:
        """Read the model's columns from ``source``. A saved model passes its ``state``."""
        raise NotImplementedError

    def _build_weighting(self, sample: Sample) -> Weighting:
        """Return the source of the weights that the options select. The default is a kernel."""
        return self._build_kernel_weighting(sample)

    def _build_kernel_weighting(self, sample: Sample) -> KernelWeighting:
        return KernelWeighting(
            sample.spatial_index, self.kernel, self.fixed, self.min_neighbors, sample.metric.unit
        )

    def _declare_findings(
        self, method: MethodType, name: str, options: Mapping[str, Any]
    ) -> Mapping[str, Field]:
        """Return the fields that the post-estimation method ``name`` adds with ``options``."""
        if name == SELECTION_KEY:
            return {}
        raise ValueError(f"{type(self).__name__} has no post-estimation method {name!r}.")

    def _list_finding_inputs(self) -> list[Hashable]:
        """Return the columns of the fitted table that the post-estimation results depend on."""
        return []

    def _record_settings(self, method: MethodType) -> EstimatorParams:
        """Return a copy of the options, except ``distances``, that later edits cannot change."""
        options = {
            name: copy(value) if isinstance(value, list | dict | pd.Series | np.ndarray) else value
            for name, value in self.get_params(deep=False).items()
            if name != "distances"  # the weighting holds them, and they can be large
        }
        return EstimatorParams(type(self).__name__, options)

    def _prepare_source(self, source: FitInput) -> PreparedFit[Self]:
        """Validate ``source``, and return a `PreparedFit` whose ``run`` fits, warns and stores."""
        method = self._build_method(source)
        params = self._record_settings(method)
        weighting = self._build_weighting(method.sample)
        run_fit = partial(self._run_fit, params, method, weighting)
        return PreparedFit(method, self._declare_findings, run_fit)

    def _run_fit(
        self,
        params: EstimatorParams,
        method: MethodType,
        weighting: Weighting,
        known_selection: BandwidthSelection | None = None,
    ) -> Self:
        """Search unless ``known_selection`` is given, fit, issue the warnings and store the fit."""
        fit: FittedModel[MethodType] = FittedModel.fit_method(
            params, method, weighting, known_selection
        )
        for warning in fit.warnings:
            emit_warning(warning)
        return self._store_fit(fit, PostEstimationResults(fit.results))

    def _store_fit(self, fit: FittedModel[MethodType], findings: PostEstimationResults) -> Self:
        """Replace the fit and its post-estimation results, and clear the cached attributes."""
        self._attribute_cache: dict[str, Any] = {}
        self._findings = findings
        self._fit = fit
        return self

    def _write_layer(
        self,
        results: LocalResults,
        path: str | Path,
        output: OutputParameters,
        labels: LabelMapping,
        attach_to: pd.DataFrame | None,
    ) -> None:
        """Write ``results`` joined to their table, or to ``attach_to``, with any QGIS styles."""
        if attach_to is not None:
            results = _replace_table(results, attach_to)
        make_styles = partial(
            build_result_styles, results, Labels.from_mapping(labels), output.prefix
        )
        write_layer(
            results.join_to_table(output.prefix),
            path,
            output.layer,
            output.overwrite,
            self._fitted_model.build_metadata(),
            make_styles if output.styles else list,
        )

    @operation(ReportParameters)
    def summary(self, *, labels: LabelMapping = None) -> Summary:
        """Summarise the settings, the local results beside the global ones, and the warnings.

        Parameters
        ----------
        $labels

        Returns
        -------
        Summary
            A string that a notebook displays as tables. Its ``tables`` are DataFrames, by title.
        """
        display_labels = Labels.from_mapping(labels)
        summary = self._fitted_model.build_summary(display_labels)
        return add_selection_sections(summary, self.findings_, display_labels)

    @property
    def plot(self) -> Plots[Any]:
        """The model's maps and charts."""
        raise NotImplementedError

    @operation(ReportParameters, OutputParameters)
    def to_html(
        self,
        path: str | Path | None = None,
        *,
        title: str | None = None,
        labels: LabelMapping = None,
        row_names: Hashable = None,
        test: StationarityTest | None = None,
        overwrite: bool = False,
    ) -> str:
        """Make a self-contained report, with the latest post-estimation results.

        Parameters
        ----------
        path : str or Path, optional
            Also write the report to this ``.html`` file.
        $title
        $labels
        $row_names
        test : StationarityTest, optional
            Report this test in place of the latest one.
        $overwrite

        Returns
        -------
        str
            The HTML page.
        """
        findings = self.findings_ if test is None else replace(self.findings_, test=test)
        figures = list_report_figures(self.plot, findings, labels)
        options = ReportOptions(title, Labels.from_mapping(labels), row_names)
        return write_report(self._fitted_model, findings, figures, options, path, overwrite)

    @operation(OutputParameters)
    def save(
        self, path: str | Path, *, keep_columns: Sequence[Hashable] = (), overwrite: bool = False
    ) -> None:
        """Write one Parquet file, from which `geoweighted.load` restores the fitted model.

        It holds the columns that the model uses, the results and the post-estimation results.

        Parameters
        ----------
        $path
        keep_columns : list of column names, optional
            Other columns of the fitted table to store, such as identifiers.
        $overwrite
        """
        names = [keep_columns] if isinstance(keep_columns, str) else keep_columns
        require_columns(self._fitted_model.sample.source.table.columns, names)
        stored_names = [*names, *self._list_finding_inputs()]
        write_model(self._fitted_model, self.findings_, stored_names, path, overwrite)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        return self.summary().to_html if self.__sklearn_is_fitted__() else super()._repr_html_

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}


def rename_fitted_values(results: LocalResults, name: str) -> LocalResults:
    """Return ``results`` with ``name`` as the column of a regression's fitted values, if any."""
    if "fitted" not in results:
        return results
    column = name.replace("{", "{{").replace("}", "}}")
    renamed = replace(results.fields["fitted"], column=column)
    return results | replace(results, fields={"fitted": renamed})


def _replace_table(results: LocalResults, table: pd.DataFrame) -> LocalResults:
    """Attach the results to other columns of the same rows, and keep the rows' geometries."""
    original = results.places.table
    table = align_to_index(table, original.index, "attach_to").set_axis(original.index)
    has_geometry = getattr(table, "active_geometry_name", None) is not None
    if not has_geometry and getattr(original, "active_geometry_name", None) is not None:
        table = table.set_geometry(original.geometry)
    return replace(results, places=replace(results.places, table=table))
