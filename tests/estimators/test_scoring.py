"""``score`` and the predictions, as scikit-learn's model selection uses them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import KFold, cross_val_score

import geoweighted as gw

from ..support import layers

LAYER = layers.make_layer(rows=240)
LAYER["trials"] = np.random.default_rng(0).integers(20, 60, len(LAYER))
LAYER["successes"] = np.random.default_rng(1).binomial(LAYER.trials, expit(LAYER.x0))
LAYER["answer"] = np.where(LAYER.yes, "Yes", "no")
LAYER["level"] = pd.qcut(LAYER.x0 + 0.5 * LAYER.x3, 3, ["low", "mid", "high"])
FOLDS = KFold(3)


def iterate_folds(model, response):
    for train, test in FOLDS.split(LAYER):
        yield clone(model).fit(LAYER.iloc[train], response.iloc[train]), LAYER.iloc[test]


@pytest.mark.parametrize("estimator", [gw.GWR, gw.MGWR])
def test_counts_are_scored_as_proportions_of_their_trials(estimator):
    model = estimator("successes ~ x0", family="binomial", trials="trials", bandwidth=120)
    expected = [
        r2_score(test.successes / test.trials, fitted.predict(test))
        for fitted, test in iterate_folds(model, LAYER.successes)
    ]
    assert min(expected) > 0.85
    assert_allclose(cross_val_score(model, LAYER, LAYER.successes, cv=FOLDS), expected)
    model.fit(LAYER)
    assert model.score(LAYER, LAYER.successes / LAYER.trials) == pytest.approx(model.score(LAYER))
    with pytest.raises(ValueError, match="lacks their trials"):
        model.score(LAYER.drop(columns="trials"), LAYER.successes)


def test_a_text_outcome_is_scored_as_zeros_and_ones():
    model = gw.GWR("answer ~ x0", family="binomial", bandwidth=150)
    numeric = gw.GWR("yes ~ x0", family="binomial", bandwidth=150)
    assert_allclose(
        cross_val_score(model, LAYER, LAYER.answer, cv=FOLDS),
        cross_val_score(numeric, LAYER, LAYER.yes, cv=FOLDS),
    )


@pytest.mark.parametrize(
    ("model", "response", "metric"),
    [
        (gw.GWR("y ~ x0", bandwidth=60), "y", r2_score),
        (gw.MGWR("y ~ x0", bandwidth=60), "y", r2_score),
        (gw.GWDA(["x0", "x1"], "answer", bandwidth=60), "answer", accuracy_score),
    ],
)
def test_score_takes_weights(model, response, metric):
    model = clone(model).fit(LAYER)
    expected = metric(LAYER[response], model.predict(LAYER), sample_weight=LAYER.trials)
    assert model.score(LAYER, LAYER[response], LAYER.trials) == pytest.approx(expected)
    assert model.score(LAYER, sample_weight="trials") == pytest.approx(expected)


@pytest.mark.parametrize("response", ["level", "answer"])
def test_gwda_gives_the_right_log_loss_and_auc(response):
    model = gw.GWDA(["x0", "x1"], bandwidth=120)
    log_likelihoods = []
    areas = []
    for fitted, test in iterate_folds(model, LAYER[response]):
        probabilities = fitted.predict_proba(test)
        is_true_class = test[response].to_numpy(object)[:, None] == fitted.classes_
        log_likelihoods.append(np.log(probabilities.to_numpy()[is_true_class]).mean())
        areas.append(roc_auc_score(is_true_class, probabilities.to_numpy()))
    for scoring, expected in {
        "neg_log_loss": log_likelihoods,
        "roc_auc" if response == "answer" else "roc_auc_ovr": areas,
    }.items():
        scores = cross_val_score(model, LAYER, LAYER[response], cv=FOLDS, scoring=scoring)
        assert_allclose(scores, expected)


@pytest.mark.parametrize("response", ["level", "answer"])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("ensemble", [True, False])
def test_gwda_can_be_calibrated(response, method, ensemble):
    model = gw.GWDA(["x0", "x1"], bandwidth=120)
    calibrated = CalibratedClassifierCV(model, method=method, cv=3, ensemble=ensemble)
    probabilities = calibrated.fit(LAYER, LAYER[response]).predict_proba(LAYER)
    uncalibrated = model.fit(LAYER, LAYER[response]).predict_proba(LAYER)
    assert_array_equal(calibrated.classes_, uncalibrated.columns)
    assert np.corrcoef(probabilities[:, 0], uncalibrated.iloc[:, 0])[0, 1] > 0.8


@pytest.mark.parametrize("estimator", [gw.GWPCA, gw.GWSummary, gw.GWR, gw.MGWR, gw.GWDA])
def test_the_features_are_counted(estimator):
    predictors = LAYER[["x0", "x1", "x2"]]
    model = estimator(bandwidth=100).fit(predictors, LAYER.yes, geometry=LAYER.geometry)
    assert model.n_features_in_ == 3
    assert list(model.feature_names_in_) == ["x0", "x1", "x2"]


@pytest.mark.parametrize("estimator", [gw.GWR, gw.MGWR])
def test_rows_without_trials_have_no_residual(estimator):
    is_empty = (LAYER.geometry.x < 5.15e5).to_numpy()
    layer = LAYER.assign(trials=LAYER.trials * ~is_empty, successes=LAYER.successes * ~is_empty)
    model = estimator("successes ~ x0", family="binomial", trials="trials", bandwidth=150)
    results = model.fit(layer).to_geodataframe()
    for name in ("residual", "std_resid", "cooks_d"):
        assert_array_equal(results[name].isna(), is_empty)
    assert results.fitted.notna().all()
    assert model.morans_i_ == pytest.approx(clone(model).fit(layer[~is_empty]).morans_i_, abs=0.03)


def test_lwlr_treats_masked_values_as_missing():
    predictors = np.ma.masked_array(LAYER[["x0"]], np.arange(len(LAYER)) == 0)
    response = np.ma.masked_array(LAYER.y, np.arange(len(LAYER)) == 1)
    weights = np.ma.masked_array(LAYER.trials, np.arange(len(LAYER)) == 2)
    with pytest.warns(gw.MissingDataWarning, match="3 of 240"):
        model = gw.LWLR(bandwidth=1).fit(predictors, response, weights)
    assert list(np.flatnonzero(model.fitted_.isna())) == [0, 1, 2]


def test_lwlr_scores_its_complete_rows():
    model = gw.LWLR(bandwidth=1).fit(LAYER[["x0"]], LAYER.y)
    predictors = LAYER[["x0"]].mask(LAYER[["x0"]] > 2)
    rows = predictors.dropna().index
    expected = r2_score(LAYER.y[rows], model.fitted_[rows], sample_weight=LAYER.trials[rows])
    assert model.score(predictors, LAYER.y, LAYER.trials) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:No prediction for 2 rows")
@pytest.mark.parametrize("levels", [["rare", "a", "b"], [9, 1, 2]])
def test_score_leaves_out_the_categories_that_the_fit_lacks(levels):
    layer = LAYER.assign(kind=levels[:1] * 2 + levels[1:] * 119)
    model = gw.GWR("y ~ x0 + C(kind)", bandwidth=100).fit(layer[2:])
    with pytest.warns(gw.MissingDataWarning, match="did not see.*2 rows"):
        assert model.score(layer) == pytest.approx(model.score(layer[2:]))
