"""Saved models back as estimators."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engine.runtime import execution
from ..exceptions import ConvergenceWarning, emit_warning
from ..io.saved_models.format1 import Format1Model, read_format1_model
from ..io.saved_models.format2 import SavedModel, read_model
from ..io.saved_models.header import read_header, report_damage
from ..models.fitted_model import FittedModel
from ..models.method import ModelState
from ..results.fields import Field
from ..results.post_estimation import PostEstimationResults
from .base import LocalModel
from .gwda import GWDA
from .gwpca import GWPCA
from .gwr import GWR
from .gwsummary import GWSummary
from .lwlr import LWLR
from .mgwr import MGWR

_BUILT_IN_ESTIMATORS: Mapping[str, type[LocalModel[Any]]] = {
    estimator.__name__: estimator for estimator in (GWDA, GWPCA, GWR, GWSummary, LWLR, MGWR)
}


def load(path: str | Path) -> Any:
    """Load a model that ``save`` wrote. No code from the file is run.

    The results and the post-estimation results are the stored numbers, exactly. A file from
    geoweighted 0.2.0 holds no results, so it is refitted at its stored bandwidths, with a warning
    that names any checked value that has changed.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    estimator
        Fitted, and of the class that was saved.
    """
    file = Path(path).expanduser().absolute()
    with report_damage(file):
        header = read_header(file)
        estimator_class = _find_estimator_class(header["model"], file)
        read = read_format1_model if header["format"] == 1 else read_model
        saved = read(file, header)
    estimator = estimator_class().set_params(**saved.input.options)
    with execution.parallel_context(estimator.n_jobs, estimator.progress):
        if isinstance(saved, Format1Model):
            _refit_model(estimator, saved, file)
        else:
            _restore_model(estimator, saved)
    for warning in estimator.warnings_:
        if isinstance(warning, ConvergenceWarning):
            emit_warning(warning)
    return estimator


def _restore_model(estimator: LocalModel[Any], saved: SavedModel) -> None:
    """Store in ``estimator`` the fit and post-estimation results of ``saved``, without solving."""
    method = estimator._build_method(saved.input.source, ModelState(saved.state_constants))
    places = method.sample.places
    params = estimator._record_settings(method)
    weighting = estimator._build_weighting(method.sample)
    method = method.restore_state(
        saved.read_state(places), weighting, estimator.bandwidth, saved.selection
    )
    results = saved.read_results(places, method.fields())
    finding_fields: dict[str, Field] = {}
    for name, options in saved.finding_options.items():
        finding_fields |= estimator._declare_findings(method, name, options)
    weighting = weighting.with_time_scale(saved.selection.time_scale)
    windows = saved.selection.build_windows(weighting)
    fit = FittedModel(params, method, weighting, saved.selection, windows, results, saved.warnings)
    estimator._store_fit(fit, saved.read_findings(results, finding_fields))


def _refit_model(estimator: LocalModel[Any], saved: Format1Model, path: Path) -> None:
    """Refit ``estimator`` at the bandwidths of ``saved``. Warn if a stored check value differs."""
    method = estimator._build_method(saved.input.source)
    weighting = estimator._build_weighting(method.sample)
    fit: FittedModel[Any] = FittedModel.fit_method(
        estimator._record_settings(method), method, weighting, saved.selection
    )
    if warning := saved.compare_results(fit, path):
        emit_warning(warning)
        fit = replace(fit, warnings=[*fit.warnings, warning])
    estimator._store_fit(fit, PostEstimationResults(fit.results))


def _find_estimator_class(name: str, path: Path) -> type[LocalModel[Any]]:
    """Return the built-in estimator ``name``, or else the user's latest class of that name."""
    if name in _BUILT_IN_ESTIMATORS:
        return _BUILT_IN_ESTIMATORS[name]
    matches = [subclass for subclass in _walk_subclasses(LocalModel) if subclass.__name__ == name]
    if not matches:
        raise ValueError(f"{path} holds a model of the class {name}. Import that class first.")
    return matches[-1]


def _walk_subclasses(base: type[LocalModel[Any]]) -> Iterator[type[LocalModel[Any]]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _walk_subclasses(subclass)
