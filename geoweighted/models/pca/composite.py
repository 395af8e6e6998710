"""A composite index that ranks places, with local PCA weights and the user's polarities."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.solvers.eigen import compute_batched_eigh
from ...engine.summation.moments import Moments
from ...exceptions import MissingDataWarning, emit_warning, format_count, format_names
from ...inference.bootstrap import (
    SpatialBootstrap,
    accumulate_draws,
    accumulate_squared_deviations,
    compute_confidence_bounds,
)
from ...messages import Message, Option
from ...params.post_estimation import CompositeIndexParameters
from ...results.fields import Field, LocalResults, StyleSpec
from ...results.symbology import DECILE_PALETTE
from ..fitted_model import FittedModel
from ..scaling import compute_center_and_scale
from .decomposition import (
    SQUARED_ROUNDING_TOLERANCE,
    LocalCovariance,
    PCASolver,
    compute_explained_variances,
)
from .local_pca import LocalPCA
from .ranks import SIGNIFICANT_DECIMALS, RankGroups
from .resampling import sample_replicate_windows

type Polarity = Mapping[Hashable, int] | None
type Themes = Mapping[str, Iterable[Hashable]] | None

_MIN_VARIANCE = 1e-300  # avoids 0 / 0 where a robust variance is 0
_RESERVED_THEME_NAMES = ("lo", "hi", "global", "percentile", "decile")  # rank_<name> exists


@dataclass(frozen=True, eq=False)
class CompositeIndex:
    """The index's ``results``, and the ``polarity`` of every variable, given or inferred."""

    results: LocalResults
    polarity: Mapping[Hashable, int]


def declare_composite_fields(
    variable_names: list[Hashable], theme_names: Iterable[str] = ()
) -> dict[str, Field]:
    """Return the fields of the composite index. Without themes, theirs have no columns."""
    theme_labels = [list(theme_names)]
    return {
        "composite": Field("composite", diverges=True, title="Composite index", style=StyleSpec()),
        "rank": Field("rank", is_integer=True, title="Rank"),
        "rank_lo": Field("rank_lo", is_integer=True, title="Lower bound of the rank"),
        "rank_hi": Field("rank_hi", is_integer=True, title="Upper bound of the rank"),
        "rank_global": Field("rank_global", is_integer=True, title="Rank with global weights"),
        "rank_percentile": Field(
            "rank_percentile", title="Percentile of the rank", unit="percent ranked higher"
        ),
        "rank_decile": Field(
            "rank_decile",
            is_integer=True,
            title="Decile of the composite index (1 is the highest)",
            style=StyleSpec(integer_colors=DECILE_PALETTE),
        ),
        "weight": Field("weight_{}", [variable_names], title="Weight of {}"),
        "theme": Field(
            "theme_{}", theme_labels, diverges=True, title="Theme: {}", style=StyleSpec()
        ),
        "theme_rank": Field("rank_{}", theme_labels, is_integer=True, title="Rank in {}"),
    }


def resolve_themes(themes: Themes, names: list[Hashable]) -> dict[str, list[Hashable]]:
    """Validate ``themes``, and return each one's variables as a list."""
    option = Option("themes")
    resolved = {}
    for theme, members in (themes or {}).items():
        if not isinstance(theme, str) or not theme or theme in _RESERVED_THEME_NAMES:
            raise ValueError(
                Message(
                    t"{option} has the name {theme!r}. A theme's name must be a non-empty string "
                    t"other than {format_names(_RESERVED_THEME_NAMES)}, since it becomes the "
                    t"column rank_<name>."
                )
            )
        variables: list[Any] = list(members) if is_list_like(members) else [members]
        _require_variables("themes", variables, names)
        if not variables or len(set(variables)) < len(variables):
            raise ValueError(
                Message(
                    t"{option} must list one or more distinct variables for {theme!r}; got "
                    t"{variables!r}."
                )
            )
        resolved[theme] = variables
    return resolved


def compute_composite_index(
    fit: FittedModel[LocalPCA], options: CompositeIndexParameters
) -> CompositeIndex:
    """Compute each place's weighted sum of signed z-scores, its rank, and bounds on the rank.

    The weights come from each window's correlation matrix, whatever ``standardize`` is. The
    bounds have coverage ``level``, and come from ``draws`` bootstrap replicates of the weights,
    and of any imputed values.
    """
    pca = fit.method
    sample = fit.sample
    themes = resolve_themes(options.themes, sample.names)
    groups = RankGroups.from_column(sample, options.by)
    if ungrouped_count := np.count_nonzero(groups.codes < 0):
        rows = format_count(int(ungrouped_count), "row")
        message = Message(
            t"Ranks are missing in {rows} where {Option('by', options.by)} is missing."
        )
        emit_warning(MissingDataWarning(message))
    covariance, center, stds = _build_z_score_covariance(pca)
    z_scores = covariance.values
    eigenvalues, eigenvectors = _decompose_global_correlation(covariance)
    global_weights = _compute_variable_weights(eigenvalues, eigenvectors[: pca.component_count])
    first_component = eigenvectors[0, :, 0]
    if first_component @ pca.global_loadings[0] < 0:
        first_component = -first_component
    signs = _resolve_polarity(options.polarity, sample.names, first_component)
    signed_scores = z_scores * signs[:, None]

    solver = PCASolver(pca.component_count, uses_correlation=True)
    solve = partial(_solve_weights, solver, global_weights)
    results = covariance.solve_windows(fit.windows, solve)
    weights = results["weight"]
    results["composite"] = (weights * signed_scores).sum(axis=0)
    ranks = groups.rank_descending(results["composite"])
    bootstrap = SpatialBootstrap.from_windows(
        fit.windows, z_scores, sample.weights, np.nan_to_num(eigenvectors[..., 0])
    )

    window_sample = sample_replicate_windows(fit)
    sampled_weights = window_sample.select_values(weights)

    def accumulate_draw(rng: np.random.Generator, totals: Results) -> None:
        resampled = replace(covariance, weights=bootstrap.draw_weights(rng))
        if imputation := pca.active_imputation:
            drawn_values = (imputation.draw_preprocessed(rng) - center) / stds
            resampled = replace(resampled, values=drawn_values, imputed_covariances=None)
        drawn_weights = resampled.solve_windows(window_sample.windows, solve)["weight"]
        drawn_weights = weights + window_sample.expand_values(drawn_weights - sampled_weights)
        composite = signs @ (drawn_weights * resampled.values)
        accumulate_squared_deviations(totals, groups.rank_descending(composite) - ranks)

    totals = accumulate_draws(accumulate_draw, options.draws, options.random_state)
    lower, upper = compute_confidence_bounds(ranks, totals, options.draws, options.level)
    group_sizes = groups.count_ranked_rows(ranks)
    results["rank"] = ranks
    results["rank_global"] = groups.rank_descending(global_weights[:, 0] @ signed_scores)
    results["rank_lo"] = np.maximum(np.round(lower), 1)
    results["rank_hi"] = np.minimum(np.round(upper), group_sizes)
    results["rank_percentile"] = 100 * (ranks - 1) / group_sizes
    results["rank_decile"] = 1 + np.floor(results["rank_percentile"] / 10)
    membership = np.array([[name in theme for name in sample.names] for theme in themes.values()])
    results |= _compute_themes(membership, weights, signed_scores, groups)
    fields = declare_composite_fields(sample.names, themes)
    polarity = dict(zip(sample.names, map(int, signs), strict=True))
    return CompositeIndex(LocalResults.from_arrays(sample.places, fields, results), polarity)


def _compute_themes(
    membership: Array, weights: Array, signed_scores: Array, groups: RankGroups
) -> Results:
    """Compute each theme's weighted mean of ``signed_scores`` (variables, rows), and its ranks.

    ``membership`` is Boolean (themes, variables). A theme whose weights sum to 0 is NaN.
    """
    membership = membership.reshape(-1, len(weights))
    weight_sums = membership @ weights
    scores = membership @ (weights * signed_scores) / np.where(weight_sums > 0, weight_sums, np.nan)
    ranks = np.reshape(list(map(groups.rank_descending, scores)), scores.shape)
    return {"theme": scores, "theme_rank": ranks}


def _build_z_score_covariance(pca: LocalPCA) -> tuple[LocalCovariance, Array, Array]:
    """Return the local covariance of the preprocessed values' z-scores, their centre and scale."""
    weights = pca.sample.weights
    is_robust = pca.robust_scales is not None
    imputation = pca.active_imputation
    if imputation is None:
        values = pca.scaling.apply_steps(pca.sample.values)
    else:
        values = imputation.compute_preprocessed_values()
    center, stds = compute_center_and_scale(values, weights, is_robust)
    imputed_covariances = None
    if imputation is not None:
        stds = imputation.correct_stds(stds, np.eye(len(stds)))
        imputed_covariances = imputation.transform_covariances(np.diagflat(1 / stds))
    covariance = LocalCovariance(
        (values - center) / stds,
        weights,
        robust_scales=np.ones_like(stds) if is_robust else None,
        needs_effective_size=False,
        imputed_covariances=imputed_covariances,
    )
    return covariance, center, stds


def _decompose_global_correlation(covariance: LocalCovariance) -> tuple[Array, Array]:
    """Return all eigenvalues and eigenvectors of the global correlation matrix, as one window."""
    _, matrix = covariance.compute_global_moments()
    stds = np.sqrt(np.maximum(np.einsum("iim->im", matrix), _MIN_VARIANCE))
    return compute_batched_eigh(matrix / (stds[:, None] * stds), len(stds))


def _require_variables(
    option_name: str, requested_names: Iterable[Hashable], names: list[Hashable]
) -> None:
    """Raise ValueError if an option's ``requested_names`` are not all among ``names``."""
    if unknown_names := [name for name in requested_names if name not in names]:
        raise ValueError(
            Message(
                t"{Option(option_name)} names {format_names(unknown_names)}, not among the "
                t"variables {format_names(names, 20)}."
            )
        )


def _validate_polarity(polarity: Mapping[Hashable, int], names: list[Hashable]) -> None:
    """Require that ``polarity`` maps variable names to 1 or -1."""
    _require_variables("polarity", polarity, names)
    option = Option("polarity")
    for name, sign in polarity.items():
        if sign not in (1, -1):
            raise ValueError(Message(t"{option} of {name!r} must be 1 or -1; got {sign!r}."))


def _resolve_polarity(polarity: Polarity, names: list[Hashable], first_component: Array) -> Array:
    """Return each variable's sign.

    A variable that ``polarity`` omits takes its sign in ``first_component``, which is first
    oriented to agree with the majority of the given signs.
    """
    polarity = {} if polarity is None else polarity
    _validate_polarity(polarity, names)
    user_signs = np.array([polarity.get(name, 0) for name in names])
    default_signs = np.sign(first_component.round(SIGNIFICANT_DECIMALS))
    if polarity:
        default_signs *= np.sign(user_signs @ default_signs)
    signs = np.where(user_signs == 0, default_signs, user_signs)
    if ambiguous_names := list(compress(names, signs == 0)):
        raise ValueError(
            Message(
                t"The global first component cannot determine the polarity of "
                t"{format_names(ambiguous_names, 20)}: it agrees with as many of the given signs "
                t"as it opposes, or has a zero loading there. Add them to {Option('polarity')}."
            )
        )
    return signs


def _compute_variable_weights(eigenvalues: Array, eigenvectors: Array) -> Array:
    """Return the communalities (variables, windows), normalised to sum to 1 in each window."""
    retained_variance = eigenvalues[: len(eigenvectors)].sum(axis=0)
    return compute_explained_variances(eigenvalues, eigenvectors) / retained_variance


def _solve_weights(solver: PCASolver, global_weights: Array, moments: Moments) -> Results:
    """Compute each window's weights. A locally constant variable keeps its global weight."""
    components = solver(moments)
    local_weights = _compute_variable_weights(components.eigenvalues, components.eigenvectors)
    is_constant = moments.variance <= SQUARED_ROUNDING_TOLERANCE
    remaining_weight = 1 - (global_weights * is_constant).sum(axis=0)
    return {"weight": np.where(is_constant, global_weights, remaining_weight * local_weights)}
