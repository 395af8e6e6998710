import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy, multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

import geoweighted as gw

from ..cli.test_cli import run_cli
from ..support import layers, oracle

NAMES = layers.make_variable_names(2)
CLASSES = ["<b>oak", "fir", "pine"]


def make_class_layer(rows=400, seed=0):
    layer = layers.make_spatiotemporal_layer(rows=rows, variables=2, seed=seed)
    return layer.assign(kind=pd.qcut(layer.y, 3, CLASSES).astype(str))


LAYER = make_class_layer()
NEW = make_class_layer(40, 1)


def compute_posterior(layer, weights, points, quadratic):
    values = layer[NAMES].to_numpy()
    members = pd.get_dummies(layer.kind).to_numpy().T
    posterior = np.zeros((len(weights), len(members)))
    for row, window_weights, point in zip(posterior, weights, points, strict=True):
        present = [
            (code, window_weights * member)
            for code, member in enumerate(members)
            if window_weights @ member > 0
        ]
        covariances = {
            code: np.cov(values.T, aweights=class_weights, ddof=0)
            for code, class_weights in present
        }
        pooled = (
            sum(covariances[code] * class_weights.sum() for code, class_weights in present)
            / window_weights.sum()
        )
        for code, class_weights in present:
            covariance = (
                covariances[code] if quadratic and np.count_nonzero(class_weights) > 3 else pooled
            )
            row[code] = class_weights.sum() * multivariate_normal(
                class_weights @ values / class_weights.sum(), covariance
            ).pdf(point)
    return posterior / posterior.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("quadratic", [False, True])
def test_equals_brute_force(quadratic):
    is_west = LAYER.geometry.x < LAYER.geometry.x.median()
    layer = LAYER.assign(kind=LAYER.kind.mask(is_west & (LAYER.kind == "fir"), "pine"))
    model = gw.GWDA(NAMES, "kind", quadratic=quadratic, bandwidth=[70]).fit(layer)
    weights = oracle.compute_weights(layer, 70)
    expected = compute_posterior(layer, weights, layer[NAMES].values, quadratic)
    table = model.to_geodataframe()
    assert_allclose(table.filter(like="prob_"), expected, atol=1e-8)
    assert (table.prob_fir == 0).sum() > 50
    assert_allclose(model.entropy_, entropy(expected, axis=1), atol=1e-7)
    expected_priors = weights @ pd.get_dummies(layer.kind) / weights.sum(axis=1, keepdims=True)
    assert_allclose(model.priors_, expected_priors, atol=1e-10)
    assert_array_equal(table.predicted, np.take(CLASSES, expected.argmax(axis=1)))
    assert_allclose(table.entropy, -(expected * np.log(expected + 1e-300)).sum(axis=1), atol=1e-7)
    assert_allclose(
        model.predict_proba(NEW),
        compute_posterior(
            layer, oracle.compute_weights(layer, 70, NEW), NEW[NAMES].values, quadratic
        ),
        atol=1e-8,
    )
    held_out = compute_posterior(
        layer, oracle.exclude_self(weights), layer[NAMES].values, quadratic
    )
    assert_allclose(
        model.search_, -np.log(held_out[pd.get_dummies(layer.kind)].clip(1e-15)).mean(), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("quadratic", "reference", "tolerance"),
    [
        (False, LinearDiscriminantAnalysis(solver="lsqr"), 1e-8),
        (True, QuadraticDiscriminantAnalysis(), 5e-3),
    ],
)
def test_equal_weights_give_scikit_learns(quadratic, reference, tolerance):
    model = gw.GWDA(NAMES, "kind", quadratic=quadratic, bandwidth=np.inf).fit(LAYER)
    assert_allclose(
        model.predict_proba(NEW),
        reference.fit(LAYER[NAMES], LAYER.kind).predict_proba(NEW[NAMES]),
        atol=tolerance,
    )
    assert_array_equal(model.classes_, reference.classes_)


def make_rotating_boundary_layer(rows, seed):
    """Two normal classes, the line between which turns from west to east."""
    layer = layers.make_layer(rows=rows, variables=2, seed=seed)
    rng = np.random.default_rng([seed, 1])
    kind = rng.integers(2, size=rows)
    angle = 3e-5 * layer.geometry.x
    x0, x1 = rng.normal(size=(2, rows)) + 2 * kind * np.array([np.cos(angle), np.sin(angle)])
    return layer.assign(kind=kind, x0=x0, x1=x1)


def test_selected_bandwidth_outperforms_global_fit_and_is_calibrated():
    layer = make_rotating_boundary_layer(1500, 2)
    new = make_rotating_boundary_layer(3000, 3)
    local = gw.GWDA(NAMES, "kind").fit(layer)
    global_model = gw.GWDA(NAMES, "kind", bandwidth=np.inf).fit(layer)
    assert local.score(new) > global_model.score(new) + 0.02
    assert local.predict_proba(new).max(axis=1).mean() == pytest.approx(local.score(new), abs=0.025)


def test_labels_keep_their_type_and_missing_labels_are_excluded():
    layer = LAYER.assign(kind=(10 * LAYER.yes).astype("Int64").mask(LAYER.index == 3))
    with pytest.warns(gw.MissingDataWarning, match="kind: 1"):
        model = gw.GWDA(NAMES, "kind", bandwidth=80).fit(layer)
    assert set(model.predict(NEW)) == {0, 10}
    assert model.predicted_.isna().sum() == 1
    assert (
        cross_val_score(gw.GWDA(bandwidth=80), LAYER[[*NAMES, "geometry"]], LAYER.kind).mean()
        > 0.45
    )
    with pytest.raises(ValueError, match="For a quantity, use GWR"):
        gw.GWDA(NAMES, "y").fit(LAYER)


def test_time_grids_files_and_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LAYER.to_file("in.gpkg")
    NEW.drop(columns="kind").to_file("new.gpkg")
    output = run_cli(
        "gwda in.gpkg --vars x0,x1 --response kind --time t --save m -o out.csv --report r.html"
    )
    model = gw.GWDA(NAMES, "kind", time="t").fit(LAYER)
    assert "each site held out" in output
    assert "<b>oak" not in (tmp_path / "r.html").read_text("utf-8")
    assert_allclose(pd.read_csv("out.csv").prob_fir, model.probabilities_.fir)
    run_cli("predict m new.gpkg -o new.csv")
    assert_array_equal(pd.read_csv("new.csv").predicted, model.predict(NEW))
    priors = model.to_xarray(9000, time=5).to_dataarray()
    assert np.nanmax(np.abs(priors.sum("variable", skipna=False) - 1)) < 1e-12
