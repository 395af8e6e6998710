"""The GWR estimator."""

from typing import Any

from ..models.method import ModelState
from ..models.regression.base import SpatialRegression
from ..models.regression.gwr import GWRModel
from ..models.regression.mixed import MixedGWRModel
from ..params.estimators import GWRParameters
from ..spatial.fit_input import FitInput
from .attributes import FittedAttribute, expose_series
from .regression import RegressionModel
lazy from ..plotting.regression import RegressionPlots


class GWR(GWRParameters, RegressionModel):
    """Geographically weighted regression: one weighted fit at each location.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    bandwidth_ : float or None
        The bandwidth in use. It is infinite for equal weights, and None with ``graph``.
    separated_ : Series
        True where a window's likelihood has no maximum, so that its results are missing.
    $attributes

    Examples
    --------
    >>> import geoweighted as gw
    >>> tracts = gw.datasets.load("boston")
    >>> gwr = gw.GWR("home_value ~ rooms", bandwidth=100).fit(tracts)
    >>> gwr.coef_["rooms"].agg(["min", "max"]).round(1).tolist()
    [0.1, 12.8]
    >>> gwr.predict(tracts.head(2)).round(1).tolist()
    [24.5, 26.2]
    """

    bandwidth_ = FittedAttribute[Any](lambda fit: fit.selection.min_bandwidth)
    separated_ = expose_series("separated")

    def _build_method(self, source: FitInput, state: ModelState | None = None) -> SpatialRegression:
        problem = self._build_problem(source, state, self.max_condition)
        if self.global_terms is not None:
            is_global = problem.terms.build_term_mask(self.global_terms)
            if any(is_global):
                return SpatialRegression.from_model(MixedGWRModel(problem, is_global))
        return SpatialRegression.from_model(GWRModel(problem))

    @property
    def plot(self) -> RegressionPlots:
        """The model's maps and charts."""
        return RegressionPlots(self._fitted_model, self._locate)
