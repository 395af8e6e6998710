"""Geographically weighted discriminant analysis: local normal class densities and priors."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax, xlogy

from ..bandwidth.criteria import Criterion, mean_loss
from ..engine import Array
from ..engine.neighborhoods.jobs import Results
from ..engine.neighborhoods.windows import Windows
from ..engine.solvers.eigen import normal_log_density
from ..engine.summation.features import MomentFeatures
from ..engine.summation.moments import Moments
from ..results.fields import Field, LocalResults, StyleSpec
from ..results.summary import Section
from ..spatial.locations import Places
from .method import Method

_MIN_PROBABILITY = 1e-15  # bounds the log loss of a class that is absent from a window
# This multiple of the total covariance is added to the pooled one. It is just above rounding error,
# so that a variable that is constant within each class, but differs between them, decides.
_POOLED_COVARIANCE_RIDGE = 1e-11


@dataclass(frozen=True, eq=False)
class HeldOutAccuracy:
    """How well the rows are classified from their windows without their own sites.

    Attributes
    ----------
    accuracy, standard_error : float
        The weighted fraction of the rows that get their actual class.
    majority_accuracy : float
        The accuracy of always predicting the most frequent class.
    log_loss : float
    confusion_matrix : ndarray of shape (class_count, class_count)
        Row counts, by actual and by predicted class.
    """

    accuracy: float
    standard_error: float
    majority_accuracy: float
    log_loss: float
    confusion_matrix: Array


@dataclass(frozen=True, eq=False)
class LocalDiscriminantAnalysis(Method):
    """Linear or quadratic discriminant analysis in each window.

    Attributes
    ----------
    classes : Index
    class_codes : ndarray of shape (row_count,)
        Each row's index into ``classes``.
    is_quadratic : bool
        Whether each class has its own covariance matrix.
    """

    title = "Geographically weighted discriminant analysis"

    classes: pd.Index
    class_codes: Array
    is_quadratic: bool

    @property
    def needed(self) -> int:
        return len(self.sample.names) + len(self.classes)

    def fields(self) -> dict[str, Field]:
        classes = list(map(str, self.classes))
        return {
            "prior": Field("prior_{}", [classes], title="Local share of {}", style=StyleSpec()),
            "prob": Field("prob_{}", [classes], title="Probability of {}", style=StyleSpec()),
            "predicted": Field(
                "predicted",
                categories=classes,
                title="Predicted class",
                style=StyleSpec(is_default=True),
            ),
            "entropy": Field("entropy", diverges=False, title="Entropy", unit="nats"),
        }

    def _standardize(self, values: Array) -> Array:
        """Standardise an array of shape (variable_count, n) by the sample's global moments."""
        center = self.sample.values.mean(axis=1, keepdims=True)
        return (values - center) / self.sample.values.std(axis=1, keepdims=True)

    def build_classifier(self) -> partial[Results]:
        """Bind `_compute_class_results`, except its ``windows``, ``points`` and ``leave_out``."""
        values = self._standardize(self.sample.values)
        weights = self.sample.case_weights
        class_features = [
            MomentFeatures(values, weights * (self.class_codes == code), second=self.is_quadratic)
            for code in range(len(self.classes))
        ]
        total_features = MomentFeatures(values, self.sample.weights)
        return partial(_compute_class_results, self.needed, class_features, total_features)

    def predict_held_out(self, classify: partial[Results], windows: Windows) -> Array:
        """Return each row's class probabilities, from its window without its site.

        The shape is (class_count, query_count), with NaN where the window has too few rows.
        """
        return classify(windows, windows.own(self._standardize(self.sample.values)), True)["prob"]

    def criterion(self) -> Criterion:
        """Return the mean leave-one-site-out log loss."""
        classify = self.build_classifier()

        def compute_losses(windows: Windows) -> Array:
            probabilities = self.predict_held_out(classify, windows)
            return compute_log_losses(probabilities, windows.own(self.class_codes))

        return mean_loss(compute_losses, self.sample.weights, self.needed)

    def solve(self, windows: Windows, places: Places, fitted: LocalResults | None) -> Results:
        """Return the priors, and at places with values also the posterior results."""
        values = self.sample.values_at(places)
        classify = self.build_classifier()
        if values is None:
            placeholder_points = np.zeros((len(self.sample.names), len(places.rows)))
            return {"prior": classify(windows, placeholder_points, False)["prior"]}
        results = classify(windows, self._standardize(values), False)
        probabilities = results["prob"]
        entropy = -xlogy(probabilities, probabilities).sum(axis=0)
        predicted = np.where(np.isnan(entropy), -1, probabilities.argmax(axis=0))
        return {**results, "entropy": entropy, "predicted": predicted}

    def describe_settings(self) -> dict[str, object]:
        kind = "quadratic" if self.is_quadratic else "linear"
        return {
            **super().describe_settings(),
            "Classes": ", ".join(map(str, self.classes)),
            "Analysis": kind,
        }

    def compute_diagnostics(self, windows: Windows) -> HeldOutAccuracy | None:
        """Classify each row without its site. None if no row with weight can be classified."""
        probabilities = self.predict_held_out(self.build_classifier(), windows)
        has_fit = ~np.isnan(probabilities[0])
        weights = self.sample.case_weights[has_fit]
        if not weights.any():
            return None
        weights = weights / weights.sum()
        probabilities = probabilities[:, has_fit]
        actual = self.class_codes[has_fit]
        predicted = probabilities.argmax(axis=0)
        is_correct = predicted == actual
        accuracy = weights @ is_correct
        class_count = len(self.classes)
        counts = np.bincount(actual * class_count + predicted, minlength=class_count**2)
        return HeldOutAccuracy(
            accuracy=accuracy,
            standard_error=float(np.linalg.norm(weights * (is_correct - accuracy))),
            majority_accuracy=np.bincount(actual, weights).max(),
            log_loss=weights @ compute_log_losses(probabilities, actual),
            confusion_matrix=counts.reshape(class_count, class_count),
        )

    def build_summary_tables(
        self, results: LocalResults, diagnostics: HeldOutAccuracy | None
    ) -> dict[str, Section]:
        if diagnostics is None:
            return {}
        names = list(map(str, self.classes))
        confusion_matrix = pd.DataFrame(diagnostics.confusion_matrix, names, names, copy=True)
        return {
            "Fit": {
                "Accuracy, each site held out": diagnostics.accuracy,
                "Log loss, each site held out": diagnostics.log_loss,
            },
            "Rows by class, each site held out": confusion_matrix.add_prefix("as "),
        }


def compute_log_losses(probabilities: Array, class_codes: Array) -> Array:
    """Return the negative log probability of each row's actual class."""
    actual_probabilities = np.take_along_axis(probabilities, class_codes[None], 0)[0]
    return -np.log(np.maximum(actual_probabilities, _MIN_PROBABILITY))


def _compute_class_results(
    min_rows: int,
    class_features: list[MomentFeatures],
    total_features: MomentFeatures,
    windows: Windows,
    points: Array,
    leave_out: bool,
) -> Results:
    """Return ``prior`` and ``prob`` for ``points``, the standardised values of each window."""
    class_results = [
        windows.solve_sums(_summarize_class, features, points, leave_out=leave_out)
        for features in class_features
    ]
    class_arrays = (
        np.array([results[name] for results in class_results])
        for name in ("weight", "mean", "log_density")
    )
    solve = partial(_compute_posterior, min_rows)
    return windows.solve_sums(solve, total_features, points, *class_arrays, leave_out=leave_out)


def _summarize_class(moments: Moments, points: Array) -> Results:
    """Return one class's total weight, its mean, and the log density of ``points``.

    The density is NaN in a linear analysis, and where the class's covariance is singular.
    """
    log_density = np.full(len(moments.count), np.nan)
    if moments.covariance.size:
        deviations = (points - moments.mean)[None]
        log_densities, is_full_rank = normal_log_density(moments.covariance, deviations)
        has_enough_rows = moments.count > len(points) + 1
        log_density = np.where(is_full_rank & has_enough_rows, log_densities[0], np.nan)
    weight = np.maximum(moments.weight_sum, 0)
    return {"weight": weight, "mean": moments.mean, "log_density": log_density}


def _compute_posterior(
    min_rows: int,
    moments: Moments,
    points: Array,
    class_weights: Array,
    class_means: Array,
    class_log_densities: Array,
) -> Results:
    """Apply Bayes' rule. A class with a NaN density takes the pooled within-class covariance."""
    moments.blank(moments.count < min_rows)
    priors = np.where(np.isnan(moments.mean[0]), np.nan, class_weights / class_weights.sum(axis=0))
    offsets = np.nan_to_num(class_means - moments.mean)
    # The within-class covariance is the total one minus that between the classes.
    pooled = moments.covariance - np.einsum("cm,cim,cjm->ijm", priors, offsets, offsets)
    pooled += _POOLED_COVARIANCE_RIDGE * moments.covariance
    pooled_densities, _ = normal_log_density(pooled, points - moments.mean - offsets)
    log_densities = np.where(np.isnan(class_log_densities), pooled_densities, class_log_densities)
    return {"prior": priors, "prob": softmax(log_densities + np.log(priors), axis=0)}
