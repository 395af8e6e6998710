"""The result fields of the regression models."""

from ...results.fields import Field, StyleSpec, UncertaintyMask
from .effect_scale import EffectScale

# A normal residual lies within 3 standard deviations with probability 0.997.
_STANDARDIZED_RESIDUAL_LIMIT = 3

_SIGNIFICANCE_MASK = UncertaintyMask("sig", "not significant")
_FITTED_FIELDS = {
    "fitted": Field("fitted", title="Fitted value"),
    "residual": Field("residual", diverges=True, title="Residual"),
}


def declare_regression_fields(
    term_names: list[str], slope_names: list[str], has_ridge: bool, effect_scale: EffectScale | None
) -> dict[str, Field]:
    """Return the fields that GWR and MGWR share."""
    slopes_first = sorted(term_names, key=lambda term: term not in slope_names)
    fields = {
        "coef": Field(
            "coef_{}",
            [term_names],
            diverges=slope_names,  # the sign of an intercept far from zero has no meaning
            title="Coefficient of {}",
            mask=_SIGNIFICANCE_MASK,
            style=StyleSpec(
                is_default=True, labels=slopes_first, name_suffix=", where significant"
            ),
        ),
        "se": Field("se_{}", [term_names], title="Standard error of {}"),
        "t": Field("t_{}", [term_names], diverges=True, title="t value of {}"),
        "p": Field("p_{}", [term_names], title="p-value of {}"),
        "sig": Field("sig_{}", [term_names], title="Significance of {}"),
        **_FITTED_FIELDS,
        "std_resid": Field(
            "std_resid",
            diverges=True,
            title="Standardised residual",
            color_limit=_STANDARDIZED_RESIDUAL_LIMIT,
            style=StyleSpec(),
        ),
        "local_r2": Field("local_r2", diverges=False, title="Local R²", style=StyleSpec()),
        "cooks_d": Field("cooks_d", title="Cook's distance"),
        "cond_num": Field("cond_num", title="Condition number"),
        "cond_centered": Field("cond_centered", title="Condition number of centred predictors"),
    }
    if has_ridge:
        fields["ridge"] = Field("ridge", title="Ridge penalty")
    fields["vif"] = Field("vif_{}", [slope_names], title="Variance inflation factor of {}")
    if effect_scale:
        fields[effect_scale.name] = Field(
            effect_scale.name + "_{}",
            [slope_names],
            diverges=effect_scale.is_percent,
            title=effect_scale.label + " per unit of {}",
            mask=_SIGNIFICANCE_MASK,
        )
    return fields


def declare_separation_field(is_exported: bool) -> dict[str, Field]:
    """Return the flag of windows whose likelihood has no maximum."""
    column = "separated" if is_exported else None
    return {"separated": Field(column, title="Likelihood without a maximum")}


def declare_loess_fields(term_names: list[str]) -> dict[str, Field]:
    """Return the fields of LWLR."""
    return {**_FITTED_FIELDS, "coef": Field("coef_{}", [term_names], title="Coefficient of {}")}
