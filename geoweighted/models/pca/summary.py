"""The tables of a GWPCA summary."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.summation.moments import Moments
from ...inference.surrogates import draw_site_permutation
from ...results.fields import LocalResults
from ...results.summary import Section, build_quantile_table
from .decomposition import LocalCovariance, PCASolver, compute_communalities
from .fields import CONGRUENCE_MASK

if TYPE_CHECKING:
    from .local_pca import LocalPCA

_LOADINGS_TABLE_TITLE = "Global loadings, and the places where each variable leads"

# The permutations behind the percent of variance by chance. Empirical: these trade the noise of a
# median against the time of `summary`. In a large layer the sampled windows overlap little, so one
# permutation is enough.
_MAX_NULL_WINDOWS = 2000
_NULL_DRAW_COUNT = 10
_SINGLE_DRAW_MIN_PLACES = 50_000

_EXTRA_EIGENVALUE_COUNT = 10  # shows the scree's elbow without a row for each of 200 variables


@dataclass(frozen=True, eq=False)
class PCADiagnostics:
    """The figures of a GWPCA summary that the results do not hold.

    Attributes
    ----------
    null_percent : array (components + 1,)
        See `estimate_null_percent`.
    """

    null_percent: Array


def build_pca_tables(
    pca: LocalPCA, results: LocalResults, diagnostics: PCADiagnostics
) -> dict[str, Section]:
    """Return all the tables, by title."""
    global_percent = pca.solver.compute_percent_variance(pca.global_eigenvalues)
    percent_table = _build_percent_table(results, global_percent, pca.retained_names)
    percent_table.insert(1, "by chance", diagnostics.null_percent)
    loadings_table = _build_loadings_table(
        results, pca.global_loadings, pca.retained_names, pca.sample.names
    )
    tables: dict[str, Section] = {
        "Eigenvalues": _build_eigenvalue_table(
            results, pca.global_eigenvalues, pca.component_names, pca.component_count
        ),
        "Percent of variance": percent_table,
        _LOADINGS_TABLE_TITLE: loadings_table,
        **_build_loading_quartile_tables(
            results["load"], pca.global_loadings, pca.retained_names, pca.sample.names
        ),
        "Communalities": _build_communality_table(
            results, pca.global_eigenvalues, pca.global_eigenvectors, pca.sample.names
        ),
    }
    if (target := pca.rotation_target) is not None:
        tables["Rotated components"] = _build_theme_table(
            results, target, pca.global_eigenvalues.sum(), pca.rotated_names
        )
        tables |= _build_loading_quartile_tables(
            results["rotated_load"], target, pca.rotated_names, pca.sample.names
        )
    return tables


def _build_eigenvalue_table(
    results: LocalResults, global_eigenvalues: Array, names: list[str], retained_count: int
) -> pd.DataFrame:
    """Tabulate the global and local eigenvalues, of the retained components and a few more."""
    shown = slice(retained_count + _EXTRA_EIGENVALUE_COUNT)
    return build_quantile_table(
        results["eigenvalues"][shown], names[shown], global_eigenvalues[shown]
    )


def _build_loading_quartile_tables(
    loadings: Array,
    global_loadings: Array,
    component_names: list[str],
    variable_names: list[Hashable],
) -> dict[str, pd.DataFrame]:
    """Tabulate the local ``loadings`` of each component beside the global ones, by title."""
    components = zip(component_names, loadings, global_loadings, strict=True)
    return {
        f"Loadings on {name}": build_quantile_table(local_values, variable_names, global_values)
        for name, local_values, global_values in components
    }


def _build_communality_table(
    results: LocalResults,
    global_eigenvalues: Array,
    global_eigenvectors: Array,
    names: list[Hashable],
) -> pd.DataFrame:
    """Tabulate each variable's global and local communality."""
    global_communalities = compute_communalities(
        global_eigenvalues[:, None],
        global_eigenvectors[: len(results["load"]), :, None],
        (global_eigenvalues @ global_eigenvectors**2)[:, None],
    )
    return build_quantile_table(results["communality"], names, global_communalities[:, 0])


def _build_theme_table(
    results: LocalResults, target: Array, total_variance: float, names: list[str]
) -> pd.DataFrame:
    """Tabulate each rotated component's percent of variance, and how widely it is found."""
    congruence = pd.DataFrame(results["congruence"].T, columns=names).dropna(how="all")
    is_found = ~CONGRUENCE_MASK.find_uncertain(congruence)
    return pd.DataFrame(
        {
            "global percent": 100 * (target**2).sum(axis=1) / total_variance,
            "median percent": pd.DataFrame(results["rotated_pct"].T, columns=names).median(),
            "median congruence": congruence.median(),
            "percent of places with it": 100 * (is_found & congruence.notna()).mean(),
        }
    )


def _build_percent_table(
    results: LocalResults, global_percent: Array, component_names: list[str]
) -> pd.DataFrame:
    """Tabulate the global and local percent of variance of each component, and of their sum."""
    local_percent = np.vstack([results["pct"], results["cum_pct"][-1]])
    global_percent = np.append(global_percent, global_percent.sum())
    return build_quantile_table(local_percent, [*component_names, "together"], global_percent)


def _build_loadings_table(
    results: LocalResults,
    global_loadings: Array,
    component_names: list[str],
    variable_names: list[Hashable],
) -> pd.DataFrame:
    """Tabulate each variable's global loadings, and count the places where it leads."""
    table = pd.DataFrame(global_loadings.T, variable_names, component_names).add_prefix("global ")
    for name, codes in zip(component_names, results["lead"], strict=True):
        table[f"leads {name}"] = np.bincount(codes[codes >= 0], minlength=len(variable_names))
    return table


def estimate_null_percent(
    covariance: LocalCovariance, solver: PCASolver, windows: Windows
) -> Array:
    """Estimate the median local percent of variance when the sites are permuted.

    The result is (components + 1,), and its last element is for the components' sum.
    """
    rng = np.random.default_rng(0)
    query_points = windows.query_points
    indices = query_points.sample_indices(_MAX_NULL_WINDOWS)
    sampled_windows = windows.with_query_points(query_points.select(indices))
    solve = partial(_solve_percent, solver)

    def simulate_percent() -> Array:
        order = draw_site_permutation(windows.spatial_index, rng)
        return covariance.solve_permuted(order, sampled_windows, solve)["pct"]

    draw_count = _NULL_DRAW_COUNT if len(query_points) < _SINGLE_DRAW_MIN_PLACES else 1
    percent = np.hstack([simulate_percent() for _ in range(draw_count)])
    return pd.DataFrame(np.vstack([percent, percent.sum(axis=0)])).median(axis=1).to_numpy()


def _solve_percent(solver: PCASolver, moments: Moments) -> Results:
    eigenvalues = solver(moments, needs_eigenvectors=False).eigenvalues
    return {"pct": solver.compute_percent_variance(eigenvalues)}
