"""The GWSummary estimator."""

from ..models.gwsummary import LocalSummaryStatistics
from ..models.method import ModelState
from ..params.estimators import GWSummaryParameters
from ..spatial.fit_input import FitInput
from ..spatial.sample import read_variables
from .attributes import expose_frame
from .stationarity import StationarityTestMixin
from .variables import MIN_ROWS, MultivariateModel
lazy from ..plotting.summary import SummaryPlots


class GWSummary(
    GWSummaryParameters,
    MultivariateModel[LocalSummaryStatistics],
    StationarityTestMixin[LocalSummaryStatistics],
):
    """Local means, standard deviations, skewness and correlations.

    The bandwidth search optimises the correlations, or the mean if there is one variable.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    means_, std_ : DataFrame
        One column for each variable, in its units.
    skewness_, variation_ : DataFrame
        The skewness and the coefficient of variation.
    correlations_, rank_correlations_ : DataFrame
        Pearson's and Spearman's, with a column for each pair. Ranks are over the whole layer.
    medians_, iqr_ : DataFrame or None
        With ``quantiles=True``, the median and the interquartile range.
    $attributes

    Examples
    --------
    >>> import geoweighted as gw
    >>> tracts = gw.datasets.load("boston")
    >>> local = gw.GWSummary(["home_value", "rooms"], bandwidth=100).fit(tracts)
    >>> local.correlations_["home_value", "rooms"].agg(["min", "max"]).round(2).tolist()
    [0.01, 0.93]
    """

    means_ = expose_frame("mean")
    std_ = expose_frame("std")
    skewness_ = expose_frame("skew")
    variation_ = expose_frame("cv")
    medians_ = expose_frame("median")
    iqr_ = expose_frame("iqr")
    correlations_ = expose_frame("corr", ["a", "b"])
    rank_correlations_ = expose_frame("rho", ["a", "b"])

    def _build_method(
        self, source: FitInput, state: ModelState | None = None
    ) -> LocalSummaryStatistics:
        return LocalSummaryStatistics(
            read_variables(source, self.variables, MIN_ROWS), self.quantiles
        )

    @property
    def plot(self) -> SummaryPlots:
        """The model's maps and charts."""
        return SummaryPlots(self._fitted_model, self._locate)
