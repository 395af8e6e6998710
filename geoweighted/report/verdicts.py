"""What a regression shows, in one paragraph for its fit and one for each term."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..engine import Array
from ..inference.stationarity import StationarityTest
from ..models.fitted_model import FittedModel
from ..models.regression.base import SpatialRegression
from ..models.regression.expressions import restore_source_text
from ..models.regression.level_fit import compute_level_aicc
from ..results.labels import Labels
from .phrases import describe_direction, describe_range, format_number, format_p_value

_CLEAR_AICC_GAIN = 4  # the usual bound below which two models have similar support
_MOST_OF_THE_GAIN = 0.9  # a convention: from this fraction on, the slopes' part is immaterial
_RELATIVE_STEP = 0.1  # by which a logged predictor is raised, to state its effect
_NOT_TESTED = "Whether each slope varies or is curved was not tested (stationarity_test, --test)."


@dataclass(frozen=True, eq=False)
class RegressionVerdicts:
    """Joins the average effects, the local t tests and any ``test``, at the model's ``alpha``."""

    fit: FittedModel[SpatialRegression]
    test: StationarityTest | None
    labels: Labels

    @property
    def method(self) -> SpatialRegression:
        """The fitted method."""
        return self.fit.method

    @cached_property
    def _average_effects(self) -> pd.DataFrame:
        return self.method.build_average_effects()

    def list_paragraphs(self) -> list[str]:
        """Return the verdicts on the fit, the level and each slope, or none without results."""
        if np.isnan(self.fit.results["linear_predictor"]).all():
            return []
        terms = self.method.terms
        paragraphs = [" ".join(self._describe_fit())]
        if self.test is not None and self.method.data.spec.has_intercept:
            paragraphs.append(self._describe_level(self.test, terms.names[0]))
        paragraphs += (" ".join(self._describe_slope(term)) for term in terms.slope_names)
        if self.test is None and terms.slope_names:
            paragraphs.append(_NOT_TESTED)
        return paragraphs

    def _is_significant(self, p_value: float) -> bool:
        return bool(p_value <= self.method.options.alpha)

    def _describe_fit(self) -> Iterator[str]:
        """Yield the sentences on R², on the gain in AICc, and on the level's part in that."""
        method = self.method
        statistics = method.compute_fit_statistics(self.fit.results)
        measure = "variance" if method.family.is_linear else "deviance"
        explained = (
            f"{statistics.r2:.0%} of the {measure} of {self.labels(method.terms.response_name)}"
        )
        if self.fit.windows.is_global:
            yield f"The model explains {explained}."
            return
        yield (
            f"The local model explains {explained}, against {method.global_fit_statistics.r2:.0%} "
            "for the global one."
        )
        global_aicc = method.compute_global_aicc(statistics)
        gain = global_aicc - statistics.aicc
        if not gain > _CLEAR_AICC_GAIN:
            yield "Its AICc is not clearly lower, so the global model may do."
            return
        yield f"Its AICc is lower by {gain:,.1f}."
        if not (method.data.spec.has_intercept and method.terms.slope_names):
            return
        dispersion = None if method.family.is_linear else statistics.sigma2
        level_gain = global_aicc - compute_level_aicc(self.fit, dispersion)
        if level_gain >= min(_MOST_OF_THE_GAIN * gain, gain - _CLEAR_AICC_GAIN):
            extent = "alone" if level_gain >= gain - _CLEAR_AICC_GAIN else "almost alone"
            yield (
                f"That gain comes from the level {extent}: constant slopes with a local level "
                f"gain {level_gain:,.1f}."
            )
        elif level_gain > _CLEAR_AICC_GAIN:
            yield f"Constant slopes with a local level would gain {level_gain:,.1f} of that."
        else:
            yield "Constant slopes with a local level would gain nothing."

    def _describe_level(self, test: StationarityTest, term: str) -> str:
        subject = f"{self.labels(term)}: the level"
        if term in test.untested_reasons:
            return f"{subject} was not tested, because {test.untested_reasons[term]}."
        p_value = format_p_value(test.p_values[term])
        if not self._is_significant(test.p_values[term]):
            return f"{subject} shows no spatial structure beyond chance ({p_value})."
        return (
            f"{subject} has spatial structure ({p_value}). That cannot be told from autocorrelated "
            "errors, as from a missing predictor, and says nothing about the slopes."
        )

    def _describe_slope(self, term: str) -> Iterator[str]:
        """Yield whether ``term`` matters on average, varies, is curved, and is significant."""
        mean, standard_error, p_value = self._average_effects.loc[term]
        if np.isnan(mean):
            yield f"{self.labels(term)} has no coefficient in any window."
            return
        evidence = (
            f"coefficient {format_number(mean)}, standard error {format_number(standard_error)}, "
            f"{format_p_value(p_value)}"
        )
        if self._is_significant(p_value):
            effect = self._describe_scaled_effect(term, mean)
            yield f"{self.labels(term)} matters on average ({evidence}){effect}."
        else:
            yield f"{self.labels(term)} has no clear effect on average ({evidence})."
        is_global = self.method.is_global_term(term, self.fit.selection)
        yield from self._describe_variation(term, is_global)
        if self.test is not None:
            yield from self._describe_curvature(self.test.nonlinear_p_values.get(term, np.nan))
        if not is_global:
            yield self._describe_significant_places(term)

    def _describe_scaled_effect(self, term: str, coefficient: float) -> str:
        """Return a clause with the effect as a ratio or in percent, if the model has that scale."""
        scale = self.method.effect_scale
        if scale is None:
            return ""
        step, cause = self._choose_step(term)
        effect = float(scale.convert_coefficients(np.array(coefficient * step)))
        if np.isnan(effect):
            return ""
        if scale.is_percent:
            direction = "rise" if effect > 0 else "fall"
            return f": {cause} goes with a {direction} of {format_number(abs(effect))}%"
        article = "an" if scale.label[0] in "AEIOU" else "a"
        return f": {cause} has {article} {scale.label.lower()} of {_format_ratio(effect)}"

    def _choose_step(self, term: str) -> tuple[float, str]:
        """Return the increase of ``term`` whose effect to state, and the words for it."""
        terms = self.method.terms
        for expression in terms.predictor_encoder.expressions:
            if expression.log_base and restore_source_text(expression.factor.expr) == term:
                step = math.log(1 + _RELATIVE_STEP, expression.log_base)
                return step, f"{_RELATIVE_STEP:.0%} more"
        values = self.fit.sample.values[terms.slope_names.index(term)]
        if np.isin(values, (0, 1)).all():
            return 1.0, "its presence"
        # A whole unit of a proportion would lie outside the data.
        step = min(10.0 ** math.floor(math.log10(np.ptp(values) or 1)), 1.0)
        return step, "one more unit" if step == 1 else f"{step:g} more"

    def _describe_variation(self, term: str, is_global: bool) -> Iterator[str]:
        test = self.test
        extent = f"The local coefficient {describe_range(self._get_result('coef', term))}."
        if is_global:
            extent = "The model holds it constant."
        if test is None or np.isnan(test.p_values[term]):
            yield extent
            if test is not None and term in test.untested_reasons:
                yield f"Its variation was not tested, because {test.untested_reasons[term]}."
            return
        p_value = format_p_value(test.p_values[term])
        if not self._is_significant(test.p_values[term]):
            advice = "" if is_global else ", so read the average rather than the map"
            yield f"There is no evidence that it varies ({p_value}){advice}."
            return
        if test.null == "shuffle":
            yield (
                f"It varies more than in shuffled layers ({p_value}), which autocorrelation "
                "alone can cause."
            )
        else:
            domain = "space" if self.fit.sample.spatial_index.times is None else "space or time"
            yield f"It varies over {domain} ({p_value})."
        yield "The model holds it constant, and so misses that." if is_global else extent

    def _describe_curvature(self, p_value: float) -> Iterator[str]:
        if self._is_significant(p_value):
            yield (
                f"Its effect is curved ({format_p_value(p_value)}), which a map of slopes can "
                "mimic. Try a transform or bs()."
            )
        elif not np.isnan(p_value):
            yield f"There is no evidence of a curve ({format_p_value(p_value)})."

    def _describe_significant_places(self, term: str) -> str:
        coefficients = self._get_result("coef", term)
        is_significant = self._get_result("sig", term)
        place_count = np.count_nonzero(~np.isnan(self.fit.results["linear_predictor"]))
        parts = []
        for sign, has_sign in (("positive", coefficients > 0), ("negative", coefficients < 0)):
            if (is_marked := is_significant & has_sign).any():
                fraction = _format_fraction(is_marked.sum() / place_count)
                direction = describe_direction(self.fit.sample.spatial_index, is_marked)
                suffix = f" (mostly in the {direction})" if direction else ""
                parts.append(f"{sign} in {fraction} of places{suffix}")
        if not parts:
            return "No single window shows it to be significant."
        return f"It is significantly {' and '.join(parts)}."

    def _get_result(self, name: str, term: str) -> Array:
        return self.fit.results[name][self.method.terms.names.index(term)]


def _format_ratio(ratio: float) -> str:
    """Format a ratio with three significant digits, and at least two of its distance from 1."""
    if not 0 < abs(ratio - 1) < 0.1:
        return format_number(ratio)
    return f"{ratio:.{1 - math.floor(math.log10(abs(ratio - 1)))}f}"


def _format_fraction(fraction: float) -> str:
    return "under 1%" if fraction < 0.005 else f"{fraction:.0%}"
