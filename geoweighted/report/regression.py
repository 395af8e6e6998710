"""Report text for GWR, MGWR and LWLR."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from ..exceptions import format_count
from ..models.regression.base import SpatialRegression
from ..models.regression.inference import CORRECTION_DESCRIPTIONS
from ..models.regression.loess import LocalPolynomialRegression
from ..models.regression.mgwr import MGWRModel
from ..models.regression.mixed import MixedGWRModel
from .interpretation import Interpretation
from .phrases import format_number, join_names
from .verdicts import RegressionVerdicts


class RegressionInterpretation(Interpretation[SpatialRegression]):
    """Describes the gain over the global model, and each slope."""

    method_type = SpatialRegression

    def describe_model(self) -> Iterator[str]:
        method = self.method
        terms = method.terms
        model = method.coefficient_model
        kind = "geographically weighted regression (Brunsdon et al. 1996)"
        if isinstance(model, MGWRModel):
            kind = "multiscale geographically weighted regression (Fotheringham et al. 2017)"
        yield (
            f"We fitted a {kind} of {self.labels(terms.response_name)} on "
            f"{self.describe_variables(terms.slope_names)}."
        )
        if isinstance(model, MixedGWRModel):
            global_terms = join_names(map(self.labels, compress(terms.names, model.is_global)))
            yield f"The coefficients of {global_terms} were held constant (Brunsdon et al. 1999)."
        if not method.family.is_linear:
            yield from self._describe_family()
        if method.options.max_condition:
            yield (
                "A local ridge (Wheeler 2007) held the predictors' condition number to "
                f"{method.options.max_condition:g}."
            )
        correction = CORRECTION_DESCRIPTIONS[method.options.correction].report
        yield (
            f"Standard errors were {self._describe_covariance()}. Significance was judged at "
            f"{method.options.alpha:g}, {correction}. An average effect is the mean of a term's "
            "local coefficients."
        )

    def _describe_family(self) -> Iterator[str]:
        method = self.method
        algorithm = "local likelihood"
        if method.uses_local_scoring:
            algorithm = "local scoring (Hastie and Tibshirani 1986)"
        name = method.family.name.replace("_", " ").replace("poisson", "Poisson")
        yield (
            f"The response was {name}{method.terms.family_description}, and the fit was by "
            f"{algorithm}."
        )
        if method.options.dispersion is None:
            yield "The dispersion was estimated from the Pearson residuals."

    def _describe_covariance(self) -> str:
        estimator = self.method.options.covariance_estimator
        description = estimator.describe_for_report(self.fit.sample.spatial_index)
        model = self.method.coefficient_model
        if isinstance(model, MGWRModel):
            inference = "exact" if model.is_exact else "randomised"
            description += f", from the {inference} hat matrices (Yu et al. 2020)"
        return description

    def describe_spatial_test(self, draw_count: int) -> Iterator[str]:
        yield (
            "Spatial variation was tested by a score test at several scales, independently of the "
            "bandwidth. Its null model allowed for a curved effect and, given evidence, for "
            "interactions and variation of the other slopes. Its errors were whitened by "
            "nearest-neighbour kriging. The p-values, and those of curvature, came from "
            f"{draw_count:,} draws of a wild cluster bootstrap."
        )

    def list_verdicts(self) -> list[str]:
        return RegressionVerdicts(self.fit, self.findings.test, self.labels).list_paragraphs()

    def describe_results(self) -> Iterator[str]:
        yield from self.list_verdicts()


class LoessInterpretation(Interpretation[LocalPolynomialRegression]):
    """Describes how well the curve fits."""

    method_type = LocalPolynomialRegression

    def describe_model(self) -> Iterator[str]:
        method = self.method
        yield (
            "We fitted a locally weighted regression (Cleveland 1979) of degree "
            f"{method.polynomial.degree} to {self.labels(method.response_name)} on "
            f"{self.describe_variables()}, with "
            f"{format_count(method.robust_iterations, 'robust iteration')}."
        )

    def describe_results(self) -> Iterator[str]:
        statistics = self.method.compute_fit_statistics(self.results)
        yield (
            f"The curve explains {statistics.r2:.0%} of the variance of "
            f"{self.labels(self.method.response_name)} with {statistics.effective_parameters:.1f} "
            f"effective parameters. A row typically lies "
            f"{format_number(np.sqrt(statistics.sigma2))} from it."
        )
