"""What a regression estimates from its residuals: the random fields and the average effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...engine import Array
from ...engine.index.spatial_index import QueryPoints
from ...engine.neighborhoods.windows import Windows
from ...spatial.weighting import KernelWeighting, Weighting
from .average_effects import AverageEffects, AverageOperator, estimate_average_effects
from .cells import Cells
from .coefficient_model import CoefficientModel
from .covariance import CovarianceEstimator, FitResiduals, SpatialCovariance, estimate_site_errors
from .estimates import LocalEstimates
from .field_errors import FieldErrors, fit_field_spectra
from .field_spectra import FieldSpectra
from .response_operator import AnchoredFit


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """The inference of a fitted coefficient model that goes beyond one window.

    Attributes
    ----------
    model : CoefficientModel
        Under local scoring, that of the working response.
    is_held : boolean array of shape (terms,)
        The terms that are global by the user's choice, and so have no random field.
    time_scale : float
        The selected one, in the unit of the coordinates.
    average_effects : AverageEffects or None
        None before `fit_residuals` or `restore_constants`.
    spectra : FieldSpectra or None
        For ``cov_type="spatial"``.
    field_errors : FieldErrors or None
        What ``spectra`` imply. A loaded model computes them at each evaluation.
    """

    model: CoefficientModel
    is_held: Array
    time_scale: float
    average_effects: AverageEffects | None = None
    spectra: FieldSpectra | None = None
    field_errors: FieldErrors | None = None

    @classmethod
    def from_options(
        cls,
        model: CoefficientModel,
        weighting: Weighting,
        requested_bandwidth: object,
        time_scale: float | None,
    ) -> Self:
        """Return the unfitted error model. ``time_scale`` is in the unit of any given distances."""
        if time_scale and isinstance(weighting, KernelWeighting):
            time_scale *= weighting.spatial_index.natural_time_scale / weighting.natural_time_scale
        return cls(model, model.find_held_terms(weighting, requested_bandwidth), time_scale or 0.0)

    def fit_residuals(self, estimates: LocalEstimates, residuals: FitResiduals) -> Self:
        """Estimate any spectra and the average effects, from the fit at the sample's rows."""
        assert estimates.operator is not None
        coefficients = estimates.coefficients
        if np.isnan(estimates.linear_predictor).all():
            missing = np.full(len(coefficients), np.nan)
            return replace(self, average_effects=AverageEffects(missing, missing, missing))
        fit = self._build_anchored_fit(residuals.windows, estimates.linear_predictor)
        residuals = residuals.with_working_weights(fit.weights)
        average = AverageOperator.from_anchors(fit, coefficients, estimates.operator.ridge_bias)
        estimator = self.model.problem.options.covariance_estimator
        spectra = None
        fields = None
        if isinstance(estimator, SpatialCovariance):
            errors = estimate_site_errors(residuals)
            if spectra := fit_field_spectra(fit, residuals.residuals, errors):
                fields = FieldErrors.from_spectra(fit, spectra, errors)
                estimator = SpatialCovariance(
                    fields.compute_average_variances(fit, spectra, average, residuals.residuals)
                )
        effects = estimate_average_effects(coefficients, average, estimator, residuals)
        return replace(self, average_effects=effects, spectra=spectra, field_errors=fields)

    def build_covariance_estimator(
        self,
        residuals: FitResiduals,
        sample_linear: Array,
        query_points: QueryPoints,
        predictors: Array | None = None,
    ) -> CovarianceEstimator:
        """Return the estimator for ``query_points``.

        ``residuals`` and ``sample_linear`` are the fitted rows'. With random fields, the linear
        predictor gets a variance only if ``predictors`` (slopes, query points) are given.
        """
        if self.spectra is None:
            return self.model.problem.options.covariance_estimator
        fields = self.field_errors
        if fields is None:
            fit = self._build_anchored_fit(residuals.windows, sample_linear)
            errors = estimate_site_errors(residuals.with_working_weights(fit.weights))
            fields = FieldErrors.from_spectra(fit, self.spectra, errors)
        return SpatialCovariance(fields.interpolate_variances(query_points, predictors))

    def export_constants(self) -> dict[str, Any]:
        """Return what `fit_residuals` estimated, as constants of a `ModelState`."""
        estimates = {"average_effects": self.average_effects, "field_spectra": self.spectra}
        return {
            key: {name: np.asarray(values).tolist() for name, values in entry._asdict().items()}
            for key, entry in estimates.items()
            if entry
        }

    def restore_constants(self, constants: Mapping[str, Any]) -> Self:
        """Return the error model that `export_constants` described."""

        def read_arrays(key: str) -> dict[str, Any]:
            return {name: np.array(values) for name, values in constants[key].items()}

        effects = AverageEffects(**read_arrays("average_effects"))
        if "field_spectra" not in constants:
            return replace(self, average_effects=effects)
        spectra = FieldSpectra(**read_arrays("field_spectra"))
        return replace(self, average_effects=effects, spectra=spectra)

    def _build_anchored_fit(self, windows: Windows, linear: Array) -> AnchoredFit:
        """Linearise the model at the fitted rows' predictor ``linear``."""
        model = self.model
        has_fit = ~np.isnan(linear)
        data = model.data
        if not data.spec.family.is_linear:
            linear = np.where(has_fit, linear, model.problem.global_fit.linear_predictor)
            data = data.build_working_data(linear, model.problem.options.dispersion)
        cells = Cells.from_windows(windows, self.time_scale, has_fit)
        basis = model.build_term_basis()
        operator = model.build_response_operator(windows, cells.anchor_rows, data.case_weights)
        design = basis.build_design(data.predictors)
        return AnchoredFit(
            windows, cells, basis, design, data.response, data.case_weights, operator, self.is_held
        )
