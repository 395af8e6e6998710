"""The base classes of the estimators that analyse several numeric columns."""

from typing import Any

import numpy as np

from ..io.raster_input import RasterLike
from ..models.fitted_model import FittedModel
from ..models.method import Method, ModelState
from ..params.estimators import VariablesParameters
from ..spatial.fit_input import FitInput
from ..spatial.locations import GeometryLike
from ..spatial.sample import Sample, TimeValues, read_variables
from ..spatial.validation import RowValues, drop_index_for_array_input, require_columns
from .attributes import FittedAttribute
from .geographic import GeographicModel
from .operation import operation
from .scoring import read_score_weights
lazy from ..models.held_out import build_loss

MIN_ROWS = 3  # one to hold out, and two for a variance

_BANDWIDTH_ATTRIBUTES = """\
bandwidth_ : float or None
    The bandwidth in use. It is infinite for equal weights, and None with ``graph``.
bandwidth_interval_ : tuple or None
    After a search, the range of the bandwidths within two standard errors of the best score.
variables_ : list
    The columns that were analysed."""


def _get_bandwidth_interval(fit: FittedModel[Any]) -> tuple[float, float] | None:
    return fit.selection.search.interval if fit.selection.search else None


class MultivariateModel[MethodType: Method](VariablesParameters, GeographicModel[MethodType]):
    """A geographic model of the columns ``variables``, with one bandwidth."""

    bandwidth_ = FittedAttribute[Any](lambda fit: fit.selection.min_bandwidth)
    bandwidth_interval_ = FittedAttribute(_get_bandwidth_interval)
    variables_ = FittedAttribute(lambda fit: list(fit.sample.names))

    @classmethod
    def _describe_shared_attributes(cls) -> str:
        return f"{_BANDWIDTH_ATTRIBUTES}\n{super()._describe_shared_attributes()}"

    @operation()
    def score(
        self,
        X: RasterLike,
        y: RowValues = None,
        sample_weight: RowValues = None,
        *,
        geometry: GeometryLike = None,
        time: TimeValues = None,
        distances: object = None,
    ) -> float:
        """Return the share of the rows' variation that the model explains, over the complete rows.

        For GWPCA, it is the mean fraction of a row's squared deviation from its local mean that
        lies in the retained components. For other models it is one less the mean squared error of
        the local means, with each variable in standard deviations of the fitted rows.

        Parameters
        ----------
        $X
        y : ignored
            Present for scikit-learn's interface.
        $score_weight
        $geometry
        $time
        $distances

        Returns
        -------
        float
            At most 1.
        """
        fit = self._fitted_model
        places = self._locate(X, geometry, time, distances)
        require_columns(places.table.columns, fit.sample.names)
        windows = fit.weighting.build_windows(fit.selection.min_bandwidth, places.query_points)
        losses = places.to_table_order(build_loss(fit.method).compute_losses(windows, places, {}))
        is_scored = ~np.isnan(losses)
        row_weights = drop_index_for_array_input(X, sample_weight)
        weights = read_score_weights(places.table, row_weights, is_scored)
        return float(1 - np.average(losses[is_scored], weights=weights))


class VariablesModel[MethodType: Method](MultivariateModel[MethodType]):
    """The base class of a user's own model of several numeric columns.

    A subclass implements `method`. Its annotated attributes become options of its constructor.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $attributes
    """

    def method(self, sample: Sample) -> MethodType:
        """Build the computation for one fit.

        Parameters
        ----------
        sample : Sample
            The complete rows of the input.

        Returns
        -------
        Method
        """
        raise NotImplementedError

    def _build_method(self, source: FitInput, state: ModelState | None = None) -> MethodType:
        return self.method(read_variables(source, self.variables, MIN_ROWS))
