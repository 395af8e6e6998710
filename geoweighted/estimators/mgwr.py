"""The MGWR estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy from libpysal.graph import Graph

from ..messages import Message, Option
from ..models.fitted_model import EstimatorParams, FittedModel
from ..models.method import ModelState
from ..models.regression.base import SpatialRegression
from ..models.regression.mgwr import MGWRModel
from ..params.estimators import MGWRParameters
from ..params.validation import check_choice
from ..spatial.fit_input import FitInput
from ..spatial.graphs import windows_to_graph
from .attributes import FittedAttribute, expose_frame
from .operation import operation
from .regression import RegressionModel
lazy from ..plotting.regression import MultiscalePlots


def _tabulate_bandwidths(fit: FittedModel[Any]) -> pd.Series:
    return pd.Series(fit.selection.bandwidths, dtype=float, name="bandwidth")


def _tabulate_searches(fit: FittedModel[Any]) -> pd.Series | None:
    scores = {term: search.exact_series for term, search in fit.selection.searches.items()}
    return pd.concat(scores, names=["term"]) if scores else None


def _tabulate_term_parameters(fit: FittedModel[Any]) -> pd.Series:
    return pd.Series(fit.results["term_leverage"].sum(axis=1), fit.method.terms.names)


class MGWR(MGWRParameters, RegressionModel):
    """Multiscale GWR: each term varies over space at a scale of its own.

    The predictors are centred, so ``Intercept`` is the response at the layer's means. The formula
    must have a constant term.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    bandwidth_ : Series
        By term. Infinity means global.
    bandwidth_intervals_ : DataFrame
        For each searched term, the ``lower`` and ``upper`` bandwidths within 4 AICc of the best.
    standardized_coef_ : DataFrame
        The coefficients for standardised predictors, and a standardised response if it is Gaussian.
    center_, term_parameters_ : Series
        The predictors' means, and each term's effective number of parameters.
    converged_ : bool
        Whether the bandwidths and the backfitting converged.
    n_iter_ : int
        The number of search rounds. ``search_`` holds the last one, by term and bandwidth.
    $attributes

    Examples
    --------
    >>> import geoweighted as gw
    >>> tracts = gw.datasets.load("boston")
    >>> mgwr = gw.MGWR("home_value ~ rooms + crime", bandwidth={"crime": "global"}).fit(tracts)
    >>> mgwr.bandwidth_.idxmin(), mgwr.coef_["crime"].round(2).unique().tolist()
    ('Intercept', [-0.13])
    """

    bandwidth_ = FittedAttribute(_tabulate_bandwidths)
    bandwidth_intervals_ = FittedAttribute[pd.DataFrame](
        lambda fit: fit.method.coefficient_model.compute_bandwidth_intervals()
    )
    search_ = FittedAttribute(_tabulate_searches)
    standardized_coef_ = expose_frame("standardized")
    center_ = FittedAttribute[pd.Series](lambda fit: fit.method.coefficient_model.predictor_means)
    term_parameters_ = FittedAttribute(_tabulate_term_parameters)
    converged_ = FittedAttribute[bool](lambda fit: fit.method.has_converged(fit.results))
    n_iter_ = FittedAttribute(lambda fit: fit.selection.iteration_count)

    def _build_method(self, source: FitInput, state: ModelState | None = None) -> SpatialRegression:
        problem = self._build_problem(source, state)
        if not problem.data.spec.has_intercept:
            raise ValueError(
                Message(
                    t"MGWR centres its predictors, so {Option('formula')} must keep its "
                    t"constant term."
                )
            )
        seed = self.random_state
        if not isinstance(seed, int):  # drawn once, so that it can be saved
            seed = int(np.random.default_rng(seed).integers(2**63))
        return SpatialRegression.from_model(MGWRModel(problem, self.inference, self.max_iter, seed))

    def _record_settings(self, method: Any) -> EstimatorParams:
        """Record the seed that was drawn, so that a loaded model draws the same sketch."""
        settings = super()._record_settings(method)
        return replace(
            settings, options={**settings.options, "random_state": method.coefficient_model.seed}
        )

    @operation()
    def to_graph(self, term: str = "Intercept") -> Graph:
        """Return the kernel weights of one term.

        Parameters
        ----------
        term : str, default 'Intercept'
            A column of ``coef_``.

        Returns
        -------
        libpysal.graph.Graph
            Labelled by the layer's index, with self-weights.
        """
        fit = self._fitted_model
        check_choice("term", term, fit.selection.bandwidths)
        windows = fit.weighting.build_windows(fit.selection.bandwidths[term])
        return windows_to_graph(windows, fit.sample.places)

    @property
    def plot(self) -> MultiscalePlots:
        """The model's maps and charts."""
        return MultiscalePlots(self._fitted_model, self._locate)
