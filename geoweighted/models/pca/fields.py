"""The result fields of GWPCA."""

from collections.abc import Hashable
from functools import partial

from ...results.fields import Field, StyleSpec, UncertaintyMask

# The gap is in units of the eigenvalue's sampling error. Below 1, the two adjacent eigenvectors
# cannot be told apart (North et al. 1982).
_EIGENVALUE_GAP_MASK = UncertaintyMask(
    "gap", "direction uncertain", threshold=1.0, includes_previous=True
)


# The one-sided 5% point of the normal distribution.
LEADER_MASK = UncertaintyMask("lead_z", "leader uncertain", threshold=1.645)
# Below 0.85, two sets of loadings are not similar (Lorenzo-Seva and ten Berge 2006).
CONGRUENCE_MASK = UncertaintyMask("congruence", "theme not found", threshold=0.85)


def declare_pca_fields(
    component_names: list[str], retained_names: list[str], variable_names: list[Hashable]
) -> dict[str, Field]:
    """Return the fields of a GWPCA fit."""
    component_field = partial(Field, labels=[retained_names])
    return {
        "pct": component_field(
            "{}_pct", title="Percent variance of {}", unit="percent", style=StyleSpec()
        ),
        "cum_pct": component_field(
            "{}_cum_pct",
            title="Percent variance up to {}",
            unit="percent",
            style=StyleSpec(is_default=True, labels=retained_names[-1:]),
        ),
        "eig": component_field("{}_eig", title="Eigenvalue of {}", diverges=False),
        "score": component_field("{}_score", title="Local score on {}", diverges=True),
        "index": component_field("{}_index", title="Locally weighted index on {}", diverges=True),
        "global": component_field("{}_global", title="Global score on {}", diverges=True),
        "lead": component_field(
            "{}_lead",
            categories=list(map(str, variable_names)),
            title="Leading variable of {}",
            mask=LEADER_MASK,
            style=StyleSpec(),
        ),
        "lead_z": component_field(
            "{}_lead_z",
            title="Margin of the leading variable of {}",
            unit="standard errors",
            diverges=False,
        ),
        "gap": component_field("{}_gap", title="Eigenvalue gap after {}", unit="sampling errors"),
        "turn": component_field("{}_turn", title="Turn of {} from the global one", unit="degrees"),
        "load": Field(
            "{}_load_{}",
            [retained_names, variable_names],
            diverges=True,
            title="Loading on {} of {}",
            unit="loading",
            color_limit=1,
            mask=_EIGENVALUE_GAP_MASK,
            style=StyleSpec(),
        ),
        "communality": Field(
            "communality_{}",
            [variable_names],
            title="Communality of {}",
            unit="share of variance",
            diverges=False,
            style=StyleSpec(),
        ),
        "n_eff": Field("n_eff", title="Effective sample size", unit="rows"),
        "cond_num": Field("cond_num", title="Condition number"),
        "eigenvalues": Field(None, [component_names]),
        "means": Field(None, [variable_names]),
    }


def declare_rotation_fields(
    rotated_names: list[str], variable_names: list[Hashable]
) -> dict[str, Field]:
    """Return the fields that a rotation adds."""
    theme_field = partial(Field, labels=[rotated_names], style=StyleSpec())
    return {
        "rotated_pct": theme_field("{}_pct", title="Percent variance of {}", unit="percent"),
        "rotated_score": theme_field(
            "{}_score", title="Local score on {}", diverges=True, mask=CONGRUENCE_MASK
        ),
        "congruence": theme_field(
            "{}_congruence",
            title="Congruence of {} with the global theme",
            unit="cosine",
            diverges=False,
        ),
        "rotated_load": Field(
            "{}_load_{}",
            [rotated_names, variable_names],
            diverges=True,
            title="Loading on {} of {}",
            unit="loading",
            mask=CONGRUENCE_MASK,
            style=StyleSpec(),
        ),
    }


def declare_imputation_fields() -> dict[str, Field]:
    """Return the field that ``missing="impute"`` adds."""
    return {
        "n_imputed": Field(
            "n_imputed",
            is_integer=True,
            diverges=False,
            title="Number of imputed values",
            unit="variables",
            style=StyleSpec(),
        )
    }
