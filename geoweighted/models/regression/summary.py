"""The settings, tables, notes and warnings that all geographic regressions share."""

import numpy as np
import pandas as pd

from ...exceptions import GeoweightedWarning, MissingDataWarning, UnidentifiedWarning, format_count
from ...messages import Message, Option
from ...results.fields import LocalResults
from ...results.summary import build_quantile_table
from .effect_scale import EffectScale
from .fit_statistics import FitStatistics
from .inference import CORRECTION_DESCRIPTIONS
from .problem import RegressionProblem

# Two predictors with this centred condition number have a variance inflation of about 25.
_HIGH_CONDITION_NUMBER = 10.0


def describe_problem(
    problem: RegressionProblem, model_settings: dict[str, object]
) -> dict[str, object]:
    """Return the summary's settings, including the coefficient model's ``model_settings``."""
    sample = problem.sample
    options = problem.options
    settings: dict[str, object] = {
        "Formula": problem.terms.predictor_encoder.formula_text,
        "Standard errors": options.covariance_estimator.describe_for_summary(sample.spatial_index),
        "Multiple testing": CORRECTION_DESCRIPTIONS[options.correction].summary,
    }
    if sample.source.weight_name is not None:
        settings["Case weights"] = str(sample.source.weight_name)
    settings["Family"] = problem.family.name + problem.terms.family_description
    settings |= model_settings
    if options.max_condition:
        settings["Ridge"] = f"where cond_centered passes {options.max_condition:g}"
    return settings


def build_fit_table(
    problem: RegressionProblem, statistics: FitStatistics, global_aicc: float, morans_i: list[float]
) -> pd.DataFrame:
    """Return the statistics of the global fit beside the local ``statistics``."""
    family = problem.family
    global_label = "global (OLS)" if family.is_linear else "global"
    global_statistics = problem.global_fit_statistics.to_summary_dict(family)
    table = pd.DataFrame(
        {
            global_label: global_statistics | {"AICc": global_aicc},
            "local": statistics.to_summary_dict(family),
        }
    )
    table.loc["Moran's I of residuals"] = morans_i
    return table


def build_coefficient_table(
    results: LocalResults, global_table: pd.DataFrame, row_count: int
) -> pd.DataFrame:
    """Return each term's global estimate, local quantiles and fraction of significant rows."""
    names = list(global_table.index)
    table = build_quantile_table(results["coef"], names, global_table["coef"].to_numpy())
    table.insert(1, "(se)", global_table["se"])
    fractions = results["sig"].sum(axis=1) / max(row_count, 1)
    table["significant"] = [f"{fraction:.0%}" for fraction in fractions]
    return table


def build_effect_tables(
    results: LocalResults,
    average_effects: pd.DataFrame,
    slope_names: list[str],
    scale: EffectScale | None,
) -> dict[str, pd.DataFrame]:
    """Return the slopes' average effects, and the quantiles of any ratios or percent changes."""
    averages = average_effects.loc[slope_names]
    headings = {"std_error": "(se)", "p_value": "p"}
    tables = {"Average effects": averages.rename(columns=headings)}
    if scale is not None and slope_names:
        table = build_quantile_table(results[scale.name], slope_names)
        table.insert(0, "of the mean", scale.convert_coefficients(averages["mean"].to_numpy()))
        tables[f"{scale.label} per unit"] = table
    return tables


def build_collinearity_notes(results: LocalResults) -> list[str]:
    """Return a note if any window's ``cond_centered`` exceeds `_HIGH_CONDITION_NUMBER`."""
    count = int((results["cond_centered"] > _HIGH_CONDITION_NUMBER).sum())
    if not count:
        return []
    return [
        f"The predictors are strongly collinear at {format_count(count, 'location')} "
        f"(cond_centered above {_HIGH_CONDITION_NUMBER:g}). There their coefficients trade off: "
        "see vif_."
    ]


def collect_identification_warnings(
    results: LocalResults, term_names: list[str]
) -> list[GeoweightedWarning]:
    """Warn about the coefficients that are missing at rows that have a fitted value."""
    has_fit = ~np.isnan(results["linear_predictor"])
    counts = np.isnan(results["coef"][:, has_fit]).sum(axis=1)
    if not counts.any():
        return []
    listed = ", ".join(
        f"{name}: {count:,}" for name, count in zip(term_names, counts, strict=True) if count
    )
    message = Message(
        t"Some windows cannot identify some coefficients ({listed}), because a predictor is "
        t"constant or a category is absent there. Those coefficients are missing; the fitted "
        t"values stand. A wider {Option('bandwidth')} identifies more."
    )
    return [UnidentifiedWarning(message)]


def collect_prediction_warnings(results: LocalResults) -> list[GeoweightedWarning]:
    """Warn about the new rows that get no prediction, if predictions were computed at all."""
    if "fitted" not in results:
        return []
    warnings: list[GeoweightedWarning] = []
    incomplete_count = len(results.places.table) - int((~results["is_incomplete"]).sum())
    if incomplete_count:
        message = (
            f"No prediction for {format_count(incomplete_count, 'row')} with missing values, or "
            "outside the range of a bs() term."
        )
        warnings.append(MissingDataWarning(message))
    unidentified_count = int(results["is_unidentified"].sum())
    if unidentified_count:
        message = Message(
            t"No prediction for {format_count(unidentified_count, 'row')} whose window cannot "
            t"identify it, as when its category is absent there. A wider {Option('bandwidth')} "
            t"identifies more."
        )
        warnings.append(UnidentifiedWarning(message))
    return warnings
