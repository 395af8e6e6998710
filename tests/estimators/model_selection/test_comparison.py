"""compare_models against a loop over the estimators' public methods."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import expit, xlogy
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, StratifiedKFold

import geoweighted as gw
from geoweighted.estimators.model_selection.training import TrainingTask

from ...support import layers

ROW_COUNT = 120
RNG = np.random.default_rng(0)
LAYER = layers.make_spatiotemporal_layer(rows=ROW_COUNT, dates=3)
LAYER["people"] = RNG.integers(5, 30, ROW_COUNT)
LAYER["weight"] = RNG.uniform(0.5, 2, ROW_COUNT)
LAYER["successes"] = RNG.binomial(LAYER.people, expit(LAYER.x2))
LAYER["cases"] = RNG.negative_binomial(3, 3 / (3 + LAYER.people * np.exp(0.3 * LAYER.x2)))
LAYER["answer"] = np.where(LAYER.yes, "yes", "no")
LAYER["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(LAYER.t, "D")
LAYER.index = [f"row {index}" for index in range(ROW_COUNT)]
DISTANCES = cdist(*[LAYER.get_coordinates()] * 2, "cityblock")
FOLDS = list(KFold(2).split(LAYER))
VARIABLES = ["x0", "x1", "x2"]


def compute_poisson_deviance(counts, means):
    return 2 * (xlogy(counts, counts / means) - counts + means)


def compute_losses(model, test, **arguments):
    """Return the loss of each row of ``test``, from the public results of a fitted ``model``."""
    if isinstance(model, gw.GWDA):
        probabilities = model.predict_proba(test, **arguments).to_numpy()
        return -np.log(probabilities[test.answer.to_numpy()[:, None] == model.classes_])
    if isinstance(model, gw.GWSummary):
        means = model.to_geodataframe(at=test, **arguments)[["mean_x0", "mean_x1", "mean_x2"]]
        errors = (test[VARIABLES] - means.to_numpy()) / model.training_data_[VARIABLES].std()
        return (errors**2).mean(axis=1)
    if isinstance(model, gw.GWPCA):
        scores = model.transform(test, **arguments)
        centers = model.inverse_transform(0 * scores, geometry=test, time=test.date, **arguments)
        deviations = ((test[VARIABLES] - centers) ** 2).sum(axis=1)
        return 1 - (scores**2).sum(axis=1) / deviations
    predicted = model.predict(test, **arguments)
    if model.family == "gaussian":
        return (test.y - predicted) ** 2
    if model.family != "binomial":
        return compute_poisson_deviance(test.cases, predicted)
    trials = test.people if model.trials else 1
    successes = test.successes if model.trials else test.yes
    failures = compute_poisson_deviance(trials - successes, trials * (1 - predicted))
    return failures + compute_poisson_deviance(successes, trials * predicted)


def cross_validate(model, layer=LAYER, weights=None, distances=None):
    losses = []
    for training, test in FOLDS:
        fitted = clone(model)
        arguments = {}
        if distances is not None:
            fitted.distances = distances[np.ix_(training, training)]
            arguments["distances"] = distances[np.ix_(test, training)]
        fitted.fit(layer.iloc[training], sample_weight=weights)
        losses.extend(compute_losses(fitted, layer.iloc[test], **arguments))
    return np.array(losses)


def compare_one(model, layer=LAYER, **arguments):
    return gw.compare_models({"model": model}, layer, **{"cv": FOLDS} | arguments).iloc[0]


DATED = {"time": "date", "time_scale": 3000, "bandwidth": 50}
MODELS = {
    "searched": gw.GWR("y ~ x0 + center(x1):x2"),
    "mixed": gw.GWR("y ~ x0 + x2", global_terms=["x2"], bandwidth=40),
    "dated": gw.GWR("y ~ x0", **DATED),
    "poisson": gw.GWR("cases ~ x2", family="poisson", offset="people", bandwidth=50),
    "negative binomial": gw.GWR("cases ~ x2", family="negative_binomial", offset="people", **DATED),
    "trials": gw.GWR("successes ~ x2", family="binomial", trials="people", bandwidth=50),
    "labels": gw.GWR("answer ~ x2", family="binomial", bandwidth=55),
    "mgwr": gw.MGWR("y ~ x0", **DATED),
    "mgwr of counts": gw.MGWR("cases ~ x2", family="poisson", offset="people", bandwidth=60),
    "gwda": gw.GWDA(VARIABLES, "answer", **DATED),
    "gwpca": gw.GWPCA(VARIABLES, standardize=False, **DATED),
}


@pytest.mark.parametrize(
    ("name", "has_weights_and_distances"),
    [("searched", False), ("dated", False), *((name, True) for name in list(MODELS)[1:])],
)
def test_a_row_equals_a_loop_over_the_folds(name, has_weights_and_distances):
    weights = "weight" if has_weights_and_distances else None
    distances = DISTANCES if has_weights_and_distances else None
    model = clone(MODELS[name]).set_params(distances=distances)
    row = compare_one(model, sample_weight=weights)
    losses = cross_validate(model, weights=weights, distances=distances)
    assert_allclose(row.cv_loss, np.average(losses, weights=weights and LAYER[weights]))
    assert (row.cv_loss_se, row.n_unpredicted) == (0, 0)
    assert not hasattr(model, "bandwidth_")
    model.fit(LAYER, sample_weight=weights)
    columns = ["aicc", "effective_parameters", "morans_i"]
    assert_allclose(row[columns], [getattr(model, f"{name}_", np.nan) for name in columns])


@pytest.mark.parametrize("model", [gw.GWSummary(VARIABLES, bandwidth=30), MODELS["gwpca"]])
def test_score_is_one_less_the_loss(model):
    losses = cross_validate(model)
    assert_allclose(compare_one(model).cv_loss, losses.mean())
    training, test = FOLDS[0]
    fitted = clone(model).fit(LAYER.iloc[training])
    expected = 1 - np.average(losses[test], weights=LAYER.weight.iloc[test])
    assert_allclose(fitted.score(LAYER.iloc[test], sample_weight="weight"), expected)


def test_lwlr_is_compared_with_a_regression_and_needs_no_geometry():
    models = {"lwlr": gw.LWLR(), "gwr": gw.GWR(bandwidth=40)}
    table = gw.compare_models(models, LAYER[["x0", "y", "geometry"]], "y", cv=FOLDS)
    predictors = LAYER[["x0"]]
    errors = [
        LAYER.y.iloc[test]
        - gw.LWLR().fit(predictors.iloc[rows], LAYER.y.iloc[rows]).predict(predictors.iloc[test])
        for rows, test in FOLDS
    ]
    expected = [np.mean(np.square(errors)), cross_validate(gw.GWR("y ~ x0", bandwidth=40)).mean()]
    assert_allclose(table.cv_loss, expected)
    curves = {"lwlr": gw.LWLR(bandwidth=1)}
    forward = gw.compare_models(curves, predictors.to_numpy(), LAYER.y.to_numpy())
    assert_allclose(gw.compare_models(curves, predictors[::-1], LAYER.y), forward)
    blocks = gw.SpatialKFold(2, random_state=0)
    assert_allclose(
        gw.compare_models(curves, LAYER[["x0", "geometry"]], LAYER.y, cv=blocks),
        gw.compare_models(curves, predictors, LAYER.y, cv=blocks.split(LAYER)),
    )


def test_a_raster_is_compared_as_its_cells():
    cells = gw.GWSummary("x0", bandwidth=20).fit(LAYER).to_xarray(12_000).fillna(1)
    table = cells.to_dataframe().reset_index()
    layer = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table.x, table.y), crs=LAYER.crs)
    model = gw.GWR("mean_x0 ~ std_x0", bandwidth=20)
    blocks = gw.SpatialKFold(2, random_state=0)
    assert_allclose(compare_one(model, cells, cv=blocks), compare_one(model, layer, cv=blocks))


def test_arrays_and_labelled_options_follow_their_rows():
    named = gw.GWR("cases ~ x2", family="poisson", offset="people", distances=DISTANCES, **DATED)
    expected = compare_one(named, sample_weight="weight")
    labelled = pd.DataFrame(DISTANCES, LAYER.index, LAYER.index).iloc[::-1, ::-1]
    for distances in (labelled, csr_array(DISTANCES)):
        model = clone(named).set_params(
            formula=None, offset=LAYER.people.to_numpy(), time=LAYER.date[::-1], distances=distances
        )
        arguments = {"geometry": LAYER.geometry, "sample_weight": LAYER.weight.to_numpy()}
        assert_allclose(compare_one(model, LAYER[["x2"]], y=LAYER.cases, **arguments), expected)


@pytest.mark.parametrize("name", ["gwr", "mgwr", "gwda", "lwlr", "selection"])
def test_no_held_out_response_reaches_a_search(name, monkeypatch):
    layer = LAYER[["x0", "x2", "answer" if name == "gwda" else "y", "geometry"]]
    response = layer.columns[2]
    models = {"gwr": gw.GWR(), "mgwr": gw.MGWR(), "gwda": gw.GWDA(), "lwlr": gw.LWLR()}
    model = models.get(name) or gw.select_terms(gw.GWR(bandwidth=[30, 50]), layer, response)
    training, test = FOLDS[0]
    searches = []
    train = TrainingTask.train_model

    def record_search(task):
        trained = train(task)
        if len(task.method.sample) < ROW_COUNT:
            assert sorted(task.method.sample.places.rows) == list(training)
            searches.append([item.exact_scores for item in trained.selection.searches.values()])
        return trained

    monkeypatch.setattr(TrainingTask, "train_model", record_search)
    original = compare_one(model, layer, y=response, cv=FOLDS[:1])
    original_searches = searches.copy()
    searches.clear()
    changed = layer.copy()
    changed.iloc[test, 2] = layer[response].to_numpy()[test[::-1]]
    assert compare_one(model, changed, y=response, cv=FOLDS[:1]).cv_loss != original.cv_loss
    assert searches == original_searches
    assert all(searches)
    assert len(searches) > 3 if name == "selection" else len(searches) == 1


def test_a_formula_gives_three_rows_whatever_the_row_order():
    layer = layers.make_layer("lonlat", 100)
    table = gw.compare_models("y ~ x1", layer, cv=2, bandwidth=40)
    assert list(table.index) == ["OLS", "GWR", "MGWR"]
    assert table.effective_parameters["OLS"] == pytest.approx(2)
    assert table.attrs["loss"] == "squared error"
    assert_allclose(gw.compare_models(("y", ["x1"]), layer[::-1], cv=2, bandwidth=40), table)


def test_default_folds_hold_out_whole_sites():
    repeated = pd.concat([LAYER] * 3)
    table = gw.compare_models({"narrow": gw.GWR("y ~ 1", bandwidth=4)}, repeated)
    assert table.cv_loss["narrow"] > LAYER.y.var()  # a copy in the training rows would give 0


def test_the_standard_error_is_of_the_paired_difference_and_clustered():
    models = {"local": gw.GWR("y ~ x0", bandwidth=40), "level": gw.GWR("y ~ 1", bandwidth=40)}
    differences = pd.Series(cross_validate(models["level"]) - cross_validate(models["local"]))
    assert_allclose(gw.compare_models(models, LAYER, cv=FOLDS).cv_loss_se, [0, differences.sem()])
    groups = np.arange(ROW_COUNT) // 10
    clustered = gw.compare_models(models, LAYER, cv=FOLDS, groups=groups)
    assert_allclose(clustered.cv_loss_se, [0, differences.groupby(groups).mean().sem()])


@pytest.mark.parametrize(
    ("splitter", "groups"),
    [
        (gw.SpatialKFold(3, buffer=3000, random_state=0), None),
        (StratifiedKFold(3), None),
        (RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), None),
        (GroupKFold(3), LAYER.people),
    ],
)
def test_any_splitter_is_accepted(splitter, groups):
    model = gw.GWDA(VARIABLES, "answer", bandwidth=40)
    folds = list(splitter.split(LAYER, LAYER.answer, groups))
    assert_allclose(compare_one(model, cv=splitter, groups=groups), compare_one(model, cv=folds))


def test_all_models_use_the_rows_that_all_can():
    layer = LAYER.assign(x1=LAYER.x1.mask(np.arange(ROW_COUNT) % 10 == 0))
    models = {"small": gw.GWR("y ~ x0", bandwidth=40), "large": gw.GWR("y ~ x1", bandwidth=40)}
    with pytest.warns(gw.MissingDataWarning, match="12 of 120 rows"):
        table = gw.compare_models(models, layer, cv=FOLDS)
    assert_allclose(table, gw.compare_models(models, layer.dropna(), cv=KFold(2)))


@pytest.mark.parametrize("common_levels", [["a"], ["a", "b"]])
def test_a_category_of_one_fold_is_scored_for_no_model(common_levels):
    layer = LAYER.assign(kind=["rare"] * 2 + common_levels * (118 // len(common_levels)))
    models = {
        "with": gw.GWR("y ~ x0 + kind", bandwidth="global"),
        "without": gw.GWR("y ~ x0", bandwidth="global"),
    }
    table = gw.compare_models(models, layer, cv=FOLDS)
    assert list(table.n_unpredicted) == [2, 0]
    assert_allclose(table.cv_loss["without"], cross_validate(models["without"])[2:].mean())


def test_a_date_of_one_fold_is_unpredicted_if_each_date_has_its_own_fit():
    layer = LAYER.assign(t=np.where(np.arange(ROW_COUNT) < 20, 99, LAYER.t))
    model = gw.GWR("y ~ 1", bandwidth=10, time="t", time_scale=np.inf)
    assert compare_one(model, layer).n_unpredicted == 20


def test_a_fold_that_cannot_be_fitted_gives_a_warning():
    folds = [FOLDS[0], (np.arange(30), np.arange(30, 40))]
    with pytest.warns(gw.GeoweightedWarning, match="fails in 1 of 2 folds.*up to the 30 rows"):
        assert compare_one(gw.GWR("y ~ x0", bandwidth=50), cv=folds).n_unpredicted == 10


def test_aicc_of_counts_shares_the_dispersion_of_the_largest_model():
    options = {"family": "poisson", "offset": "people"}
    local = gw.GWR("cases ~ x2", bandwidth=50, **options)
    models = {"global": gw.GWR("cases ~ x2", bandwidth="global", **options), "local": local}
    table = gw.compare_models(models, LAYER, cv=FOLDS)
    assert_allclose(table.aicc, clone(local).fit(LAYER).summary().tables["Fit"].loc["AICc"])
    models["global"].family = "negative_binomial"
    table = gw.compare_models(models, LAYER, cv=FOLDS)
    assert table.aicc.isna().all()
    assert table.cv_loss.notna().all()


GWR = gw.GWR("y ~ x0", bandwidth=40)


@pytest.mark.parametrize(
    ("models", "arguments", "message"),
    [
        ({}, {}, "must be a formula, or a mapping"),
        ([GWR], {}, "must be a formula, or a mapping"),
        ({"a": "y ~ x0"}, {}, "must be an estimator"),
        ({"a": GWR}, {"kernel": "tricube"}, "only if models is a formula"),
        ("y ~ x0", {"global_terms": ["x0"]}, "that GWR and MGWR share"),
        ("y ~ x9", {}, "no column 'x9'"),
        ({"a": GWR, "b": gw.GWR("I(2 * y) ~ x0")}, {}, "responses differ"),
        ({"a": GWR, "b": gw.GWPCA(VARIABLES)}, {}, "squared error and the unexplained share"),
        ({"a": gw.GWPCA(["x0", "x1"]), "b": gw.GWPCA(VARIABLES)}, {}, "different variables"),
        ({"a": gw.GWR("y ~ x0", graph=object())}, {}, "has a graph"),
        ({"a": gw.GWR("y ~ x0", bandwidth=110)}, {}, "fails in every fold: bandwidth=110"),
        ({"a": gw.GWR("y ~ x0", bandwidth=1, fixed=True)}, {}, "No held-out row"),
        ({"a": GWR}, {"cv": 1}, "cv=1 must be an integer, 2 or more"),
        ({"a": GWR}, {"cv": 121}, "more than the 120 sites"),
        ({"a": GWR}, {"cv": "blocks"}, "must be a number of folds"),
        ({"a": GWR}, {"cv": [(np.arange(90), np.arange(80, 99))]}, "among its training rows"),
    ],
)
def test_invalid_input_is_refused(models, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gw.compare_models(models, LAYER, **arguments)
