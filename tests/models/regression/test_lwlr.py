"""LWLR against dense algebra, statsmodels' lowess and scikit-learn's estimator checks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from statsmodels.nonparametric.smoothers_lowess import lowess

import geoweighted as gw

from ...support import oracle


def make_sine_data(row_count=200, predictor_count=1, seed=0):
    """Return uniform predictors, and a response that is the sum of their sines plus noise."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 6, (row_count, predictor_count))
    return x, np.sin(x).sum(axis=1) + 0.3 * rng.normal(size=row_count)


@pytest.mark.filterwarnings("ignore::geoweighted.MissingDataWarning")
@parametrize_with_checks(
    [gw.LWLR()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "A search leaves out one copy of a row."
    },
)
def test_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("predictor_count", [1, 2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {"bandwidth": 1.1, "fixed": True, "kernel": "gaussian"},
        {"bandwidth": 70, "fixed": False, "kernel": "cosine"},
    ],
)
def test_equals_brute_force(degree, predictor_count, options):
    x, y = make_sine_data(200, predictor_count)
    new_x, _ = make_sine_data(30, predictor_count, 1)
    model = gw.LWLR(degree=degree, standardize=False, **options).fit(x, y)
    expand_terms = PolynomialFeatures(degree).fit_transform
    operators = oracle.compute_operators(
        expand_terms(x),
        oracle.compute_kernel_weights(oracle.compute_distances(x, new_x), **options),
    )
    smoother = np.einsum("mp,mpn->mn", expand_terms(new_x), operators)
    assert_allclose(model.coefficients(new_x), operators @ y, atol=1e-7)
    assert_allclose(model.predict(new_x), smoother @ y, atol=1e-9)
    assert_allclose(model.predict(x), model.fitted_, atol=1e-9)
    intervals = model.predict_interval(new_x, kind="confidence")
    assert_allclose(
        intervals.upper - intervals.predicted,
        1.97 * np.sqrt(model.sigma2_ * (smoother**2).sum(axis=1)),
        rtol=0.02,
    )


@pytest.mark.parametrize(("row_count", "neighbors"), [(300, 30), (300, 200), (9000, 7000)])
@pytest.mark.parametrize("iterations", [0, 3])
def test_equals_lowess(row_count, neighbors, iterations):
    x, y = make_sine_data(row_count)
    y[::17] += 5
    model = gw.LWLR(
        kernel="tricube", fixed=False, bandwidth=neighbors, robust_iterations=iterations
    )
    expected = lowess(
        y, x[:, 0], frac=neighbors / row_count, it=iterations, delta=0, return_sorted=False
    )
    assert_allclose(model.fit(x, y).fitted_, expected, atol=1e-6)


def test_the_search_is_leave_one_out():
    x, y = make_sine_data()
    model = gw.LWLR().fit(x, y)
    design = np.column_stack([np.ones(200), x])
    weights = oracle.compute_kernel_weights(
        oracle.compute_distances(x, x), model.bandwidth_, "gaussian", True
    )
    fitted = (oracle.compute_operators(design, oracle.exclude_self(weights)) @ y * design).sum(
        axis=1
    )
    assert model.search_.min() == pytest.approx(((y - fitted) ** 2).sum())
    assert 0.15 < model.bandwidth_ < 0.6


def test_a_bandwidth_by_predictor_equals_a_scaler_in_a_grid_search():
    x, y = make_sine_data(predictor_count=2)
    x *= [1e-6, 1e9]
    search = GridSearchCV(
        make_pipeline(StandardScaler(), gw.LWLR()), {"lwlr__bandwidth": [0.25, 5]}
    ).fit(x, y)
    assert search.best_params_ == {"lwlr__bandwidth": 0.25}
    model = gw.LWLR(bandwidth=dict(zip(["x0", "x1"], 0.25 * x.std(axis=0), strict=True))).fit(x, y)
    assert_allclose(model.predict(x), search.predict(x), atol=1e-8)


def test_robust_iterations_preserve_an_exact_line():
    x = np.arange(50.0)
    y = np.where(x == 20, 500, x)
    model = gw.LWLR(bandwidth=15, fixed=False, kernel="tricube", robust_iterations=3)
    assert_allclose(model.fit(x[:, None], x).fitted_, x, atol=1e-9)
    assert np.isfinite(model.fit(x[:, None], y).fitted_).all()


def test_tied_predictors_give_the_local_mean():
    x, y = make_sine_data()
    x[:150] = -5
    model = gw.LWLR(bandwidth=30, fixed=False, kernel="tricube").fit(x, y)
    assert_allclose(model.fitted_[:150], y[:150].mean())
    assert model.coef_.x0[:150].isna().all()


@pytest.mark.parametrize("degree", [1, 2])
def test_far_extrapolation_returns_the_nearest_response(degree):
    x, y = make_sine_data()
    actual = gw.LWLR(bandwidth=0.1, degree=degree).fit(x, y).predict([[1e4], [-1e6], [1e11]])
    assert_allclose(actual, y[[x.argmax(), x.argmin(), x.argmax()]])


def test_quadratic_fit_is_invariant_to_a_large_translation():
    x, y = make_sine_data()
    model = gw.LWLR(bandwidth=0.2, degree=2)
    assert_allclose(model.fit(x + 1e8, y).fitted_, model.fit(x, y).fitted_, atol=1e-5)


def test_results_keep_labels_and_mark_missing_rows():
    x, y = make_sine_data()
    table = pd.DataFrame({"age": x[:, 0], "y": y}, index=[f"r{i}" for i in range(200)]).astype(
        "Float64"
    )
    table.loc["r3", "age"] = pd.NA
    with pytest.warns(gw.MissingDataWarning, match="age: 1"):
        model = gw.LWLR(bandwidth=0.5).fit(table[["age"]], table.y)
    assert list(model.coef_) == ["Intercept", "age"]
    assert list(model.fitted_.index[model.fitted_.isna()]) == ["r3"]
    assert_allclose(model.predict(table[["age"]]), model.fitted_)


def test_aliased_or_empty_input_raises():
    x, y = make_sine_data()
    with pytest.raises(ValueError, match="aliased"):
        gw.LWLR().fit(x * [1, 2, 3], y)
    with pytest.raises(ValueError, match="empty"):
        gw.LWLR().fit(x[:0], y[:0])


@pytest.mark.parametrize("neighbors", [8, 20])
def test_robust_iterations_make_no_spikes_at_a_peak(neighbors):
    max_residuals = []
    peer_max_residuals = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 10, 300)
        y = 47 * np.exp(-((x - 5) ** 2)) + 0.03 * rng.normal(size=300)
        model = gw.LWLR(kernel="tricube", fixed=False, bandwidth=neighbors, robust_iterations=3)
        max_residuals.append(model.fit(x[:, None], y).residuals_.abs().max())
        peer_max_residuals.append(
            np.abs(lowess(y, x, neighbors / 300, 3, return_sorted=False) - y).max()
        )
    assert max(max_residuals) <= max(peer_max_residuals)
    assert np.mean(max_residuals) <= np.mean(peer_max_residuals)


@pytest.mark.parametrize("options", [{}, {"kernel": "tricube", "fixed": False, "bandwidth": 20}])
def test_robust_iterations_remove_gross_outliers(options):
    x, _ = make_sine_data(300)
    y = np.sin(x[:, 0]) + 0.03 * np.random.default_rng(1).normal(size=300)
    model = gw.LWLR(**{"bandwidth": 0.07, **options}, robust_iterations=3)
    assert_allclose(model.fit(x, y + 30 * (np.arange(300) % 60 == 0)).fitted_, y, atol=0.15)


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("kind", ["prediction", "confidence"])
@pytest.mark.parametrize(
    "options",
    [{}, {"bandwidth": 0.3}, {"kernel": "exponential"}, {"kernel": "tricube", "fixed": False}],
)
def test_interval_width_grows_with_the_distance_from_the_data(degree, kind, options):
    x, y = make_sine_data()
    model = gw.LWLR(degree=degree, **options).fit(x / 6, y)
    distances = np.geomspace(0.02, 1e4, 120)
    for queries in (1 + distances, -distances):
        intervals = model.predict_interval(queries[:, None], kind=kind)
        assert (np.diff(intervals.upper - intervals.lower) > -1e-9).all()
        assert intervals.predicted[distances > 10].between(y.min(), y.max()).all()
        assert intervals.upper.iloc[-1] > y.max()


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "tricube"])
def test_far_from_the_data_an_adaptive_window_gives_the_nearest_rows_mean(kernel):
    x = np.linspace(0, 1, 200)
    model = gw.LWLR(kernel=kernel, fixed=False, bandwidth=30).fit(x[:, None], 10 * x)
    left_prediction, *right_predictions = model.predict(np.array([[-50, 1.7, 2, 50]]).T)
    assert left_prediction < 2
    assert min(right_predictions) > 8


def test_integer_weights_equal_repeated_rows():
    x, y = make_sine_data()
    repeat_counts = 1 + np.arange(200) % 3
    weighted = gw.LWLR(bandwidth=0.4).fit(x, y, sample_weight=repeat_counts)
    repeated = gw.LWLR(bandwidth=0.4).fit(x.repeat(repeat_counts, axis=0), y.repeat(repeat_counts))
    assert_allclose(weighted.predict(x), repeated.predict(x))


@pytest.mark.parametrize("fixed", [True, False])
def test_a_search_does_not_depend_on_the_units_and_can_be_repeated(fixed, tmp_path):
    x, y = make_sine_data(predictor_count=2)
    rescaled_x = x * [1e-3, 1e4]
    model = gw.LWLR(fixed=fixed).fit(rescaled_x, y)
    assert_allclose(model.fitted_, gw.LWLR(fixed=fixed).fit(x, y).fitted_, atol=1e-6)
    gw.LWLR(bandwidth=model.bandwidth_, fixed=fixed).fit(rescaled_x, y).save(tmp_path / "model")
    assert_allclose(gw.load(tmp_path / "model").predict(rescaled_x), model.fitted_, atol=1e-8)
    with pytest.raises(ValueError, match="each of 'x0', 'x1'"):
        gw.LWLR(bandwidth={"x0": 1}).fit(x, y)


@pytest.mark.parametrize("power", [0, -0.5])
def test_intervals_have_nominal_coverage_whether_or_not_weights_are_precisions(power):
    coverages = []
    new_x = np.linspace(1, 9, 20)[:, None]
    for rng in map(np.random.default_rng, range(40)):
        x = rng.uniform(0, 10, (600, 1))
        weights = rng.lognormal(0, 1.2, 600)
        y = x[:, 0] + rng.normal(size=600) * weights**power
        model = gw.LWLR(bandwidth=0.5).fit(x, y, sample_weight=weights)
        table = model.predict_interval(new_x, kind="confidence")
        coverages.append(np.mean((table.lower < new_x[:, 0]) & (new_x[:, 0] < table.upper)))
    assert 0.9 < np.mean(coverages) < 0.99
