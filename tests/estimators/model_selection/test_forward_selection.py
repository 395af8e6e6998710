"""select_terms against a loop of full fits."""

import doctest

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import geoweighted as gw
from geoweighted.estimators.model_selection.screening import Screen
from geoweighted.models.regression.added_columns import score_added_columns

from ...support import layers

ROW_COUNT = 150
RNG = np.random.default_rng(0)
NAMES = ["a", "b", "c"]
LAYER = layers.build_point_layer(
    RNG.random((ROW_COUNT, 2)), pd.DataFrame(RNG.normal(size=(ROW_COUNT, 4)), columns=[*NAMES, "e"])
)
LAYER["y"] = 4 * (LAYER.geometry.x / 1e5 - 5) * LAYER.b + LAYER.c + 0.5 * LAYER.e
LAYER["people"] = RNG.integers(5, 30, ROW_COUNT)
LAYER["cases"] = RNG.poisson(LAYER.people * np.exp(0.2 * LAYER.y))
LAYER["kind"] = RNG.choice(list("pqr"), ROW_COUNT)


def select_by_full_fits(model, read_score):
    """Return the terms and the scores of a forward selection on a score in units of AICc."""
    terms = []

    def compute_score(names):
        return read_score(clone(model).set_params(formula=("y", names)).fit(LAYER))

    scores = [compute_score([])]
    while remaining := [name for name in NAMES if name not in terms]:
        score, name = min((compute_score([*terms, name]), name) for name in remaining)
        if scores[-1] - score < 2:
            break
        terms.append(name)
        scores.append(score)
    return terms, np.array(scores)


@pytest.mark.parametrize(
    ("model", "read_score"),
    [
        (gw.GWR(), lambda fit: fit.aicc_),
        (
            gw.GWR(criterion="cv", bandwidth=[30, 60]),
            lambda fit: ROW_COUNT * np.log(fit.search_.min()),
        ),
        (gw.GWR(graph=gw.weights.knn(LAYER, 50)), lambda fit: fit.aicc_),
        (gw.MGWR(bandwidth=60), lambda fit: fit.aicc_),
    ],
    ids=["aicc", "cv", "graph", "mgwr"],
)
def test_the_path_equals_a_loop_of_full_fits(model, read_score):
    terms, scores = select_by_full_fits(model, read_score)
    estimator = clone(model).set_params(formula="y ~ a + b + c")
    selection = gw.select_terms(estimator, LAYER)
    assert selection.terms == terms == ["b", "c"]
    assert list(selection.path.term) == ["Intercept", "b", "c"]
    assert_allclose(selection.path.gain[1:], -np.diff(scores))
    assert_allclose(read_score(selection.model), scores[-1])
    assert selection.formula == selection.model.formula == "y ~ b + c"
    assert list(selection.gains.loc[3].dropna().index) == ["a"]
    assert not hasattr(estimator, "coef_")


@pytest.mark.filterwarnings("ignore::geoweighted.UnidentifiedWarning")
@pytest.mark.parametrize("criterion", ["aicc", "cv"])
def test_shared_passes_score_each_added_column_as_its_own_search_does(criterion):
    layer = LAYER.assign(east=1.0 * (LAYER.geometry.x > 5.5e5))  # constant in most windows
    options = {"bandwidth": [20, 60, np.inf], "criterion": criterion}
    fit = gw.GWR("y ~ b", **options).fit(layer, sample_weight="people")._fitted_model
    columns = fit.sample.places.to_query_order(layer[["c", "east"]].to_numpy().T)
    windows = list(map(fit.weighting.build_windows, options["bandwidth"]))
    expected = [
        gw.GWR(f"y ~ b + {name}", **options).fit(layer, sample_weight="people").search_
        for name in ("c", "east")
    ]
    assert_allclose(score_added_columns(fit.method, columns, windows), expected)


def test_screening_changes_no_step(monkeypatch):
    estimator = gw.GWR("y ~ kind + a + b * c")
    screened = gw.select_terms(estimator, LAYER)
    monkeypatch.setattr(Screen, "from_fit", lambda *_: None)
    exhaustive = gw.select_terms(estimator, LAYER)
    pd.testing.assert_frame_equal(screened.path, exhaustive.path)
    assert not screened.gains.equals(exhaustive.gains)
    assert_allclose(screened.gains, exhaustive.gains, atol=4)


def select_terms(formula, layer=LAYER, **options):
    return gw.select_terms(gw.GWR(formula, **{"bandwidth": 70} | options), layer)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_are_compared_at_the_dispersion_of_the_larger_model(family):
    options = {"family": family, "offset": "people", "bandwidth": 70}
    selection = select_terms("cases ~ a + b", **options)
    assert selection.terms == ["b"]
    assert_allclose(selection.path.score[1], selection.model.aicc_)
    if family == "poisson":
        smaller = gw.GWR("cases ~ 1", dispersion=selection.model.dispersion_, **options).fit(LAYER)
        assert_allclose(selection.path.gain[1], smaller.aicc_ - selection.model.aicc_)


def test_categories_transforms_and_odd_names_enter_whole():
    layer = LAYER.rename(columns={"b": "b (m²)"})
    layer["my y"] = np.exp(layer.y + 3 * (layer.kind == "q"))
    formula = "np.log(`my y`) ~ a + kind + `b (m²)` + poly(c, 2) + {e * 2}"
    selection = select_terms(formula, layer)
    assert set(selection.terms) == {"kind", "`b (m²)`", "poly(c, 2)", "{e * 2}"}
    expected = gw.GWR(formula.replace("a + ", ""), bandwidth=70).fit(layer)
    assert_allclose(selection.model.fitted_, expected.fitted_)


def test_an_interaction_enters_no_earlier_than_its_marginal_terms():
    layer = LAYER.assign(y=3 * LAYER.a * LAYER.b + 3 * LAYER.c + LAYER.e)
    selection = select_terms("y ~ a * b + c + a:c", layer)
    assert selection.terms[0] == "c"
    assert selection.terms.index("a:b") > max(map(selection.terms.index, "ab"))
    assert selection.gains.loc[1, ["a:b", "a:c"]].isna().all()


def test_no_term_may_enter_and_a_formula_may_lack_its_intercept():
    assert select_terms("e ~ a + b").model.formula == "e ~ 1"
    assert select_terms("y ~ 0 + a + c + b").model.formula == "y ~ 0 + b + c"


def test_options_by_term_keep_only_the_selected_terms():
    assert select_terms("y ~ a + b + c", global_terms=["a", "c"]).model.global_terms == ["c"]
    assert select_terms("y ~ a + b", global_terms=["Intercept", "a"]).terms == ["b"]
    bandwidths = {"Intercept": 99, "a": 80, "b": 50}
    selection = gw.select_terms(gw.MGWR("y ~ a + b", bandwidth=bandwidths), LAYER)
    assert selection.model.bandwidth_.to_dict() == {"Intercept": 99, "b": 50}


def test_the_candidates_of_a_panel_are_cross_validated_by_site():
    panel = pd.concat([LAYER] * 3, ignore_index=True)
    selection = gw.select_terms(gw.MGWR("y ~ a + b", bandwidth=150), panel)
    assert selection.terms == ["b"]
    assert "CV" in selection.model.summary().tables["Forward selection"]


def test_candidates_share_their_rows_and_the_model_takes_all_that_it_can():
    layer = LAYER.assign(a=LAYER.a.mask(LAYER.index < 20))
    with pytest.warns(gw.MissingDataWarning, match="used the 130 rows.*fitted to 150"):
        selection = select_terms("y ~ a + b", layer)
    pd.testing.assert_frame_equal(selection.path, select_terms("y ~ a + b", layer.dropna()).path)
    assert selection.model.fitted_.notna().all()


def test_an_aliased_candidate_is_skipped_with_a_warning():
    with pytest.warns(gw.GeoweightedWarning, match="skipped"):
        selection = select_terms("y ~ b + twice + c", LAYER.assign(twice=2 * LAYER.b))
    assert selection.terms[1:] == ["c"]


def test_the_selection_is_stated_and_saved_until_a_refit(tmp_path):
    predictors = LAYER[NAMES]
    model = gw.select_terms(gw.GWR(bandwidth=70), predictors, LAYER.y, geometry=LAYER).model
    assert list(model.coef_) == ["Intercept", "b", "c"]
    assert "optimistic" in model.summary()
    model.save(tmp_path / "model.parquet")
    assert gw.load(tmp_path / "model.parquet").summary() == model.summary()
    assert "selection" not in model.fit(LAYER).summary()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (gw.GWPCA(NAMES), "takes a GWR or an MGWR"),
        (gw.GWR("y ~ 1"), "no terms to select"),
        (gw.GWR("y ~ a + typo"), "no column 'typo'"),
        (gw.GWR("y ~ a", bandwidth=999), "bandwidth=999"),
        (gw.GWR("y ~ a", global_terms=["typo"]), "global_terms names 'typo'"),
        (gw.GWR("y ~ a", family="poisson"), "needs values of 0 or more"),
        (gw.MGWR("y ~ a + b + c", bandwidth=[40, 80]), "select_terms cannot be combined"),
    ],
)
def test_invalid_input_is_refused(estimator, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gw.select_terms(estimator, LAYER)


@pytest.mark.parametrize("example", [gw.select_terms, gw.SpatialKFold])
def test_the_docstring_example_passes(example):
    parsed = doctest.DocTestParser().get_doctest(example.__doc__, {}, example.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(parsed)
    assert attempted > 2
    assert not failed
