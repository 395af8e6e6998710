"""``GWPCA.composite_index``."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import geoweighted as gw

from ...support import oracle
from .helpers import compute_local_correlations

NAMES = ["home_value", "crime", "rooms", "tax"]
POLARITY = {"home_value": -1, "crime": 1}


def compute_variable_weights(correlations):
    """Return the normalised communalities of the two leading components."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    return eigenvectors[:, -2:] ** 2 @ eigenvalues[-2:] / eigenvalues[-2:].sum()


def test_composite_index_equals_its_definition(boston):
    model = gw.GWPCA(NAMES, bandwidth=25).fit(boston)
    actual = model.composite_index(POLARITY, draws=20, random_state=0)
    z_scores = oracle.standardize(boston[NAMES])
    global_weights = compute_variable_weights(np.corrcoef(z_scores.T))
    expected_weights = np.tile(global_weights, (len(boston), 1))
    for row, kernel_weights in enumerate(oracle.compute_weights(boston.centroid, 25)):
        is_varying = np.ptp(z_scores[kernel_weights > 0], axis=0) > 0
        correlations, _ = compute_local_correlations(z_scores[:, is_varying], [kernel_weights])
        local_weights = compute_variable_weights(correlations[0])
        expected_weights[row, is_varying] = local_weights * global_weights[is_varying].sum()
    assert (expected_weights[:, 3] == global_weights[3]).any()
    assert_allclose(actual.filter(like="weight_"), expected_weights, atol=1e-9)

    signed_scores = z_scores * [-1, 1, -1, 1]
    assert_allclose(actual.composite, (signed_scores * expected_weights).sum(axis=1), atol=1e-9)
    assert_array_equal(actual["rank"], actual.composite.rank(ascending=False))
    global_index = pd.Series(signed_scores @ global_weights)
    assert_array_equal(actual.rank_global, global_index.rank(ascending=False))
    assert actual["rank"].between(actual.rank_lo, actual.rank_hi).all()
    assert (actual.rank_hi > actual.rank_lo).mean() > 0.9


def test_composite_index_ignores_standardize_and_orient(boston):
    expected = gw.GWPCA(NAMES, bandwidth=25).fit(boston).composite_index(POLARITY, draws=2)
    model = gw.GWPCA(NAMES, bandwidth=25, standardize=False, orient={"pc1": "rooms"}).fit(boston)
    assert_allclose(model.composite_index(POLARITY, draws=2).composite, expected.composite)


@pytest.mark.parametrize(
    ("polarity", "message"),
    [
        ({"home_value": 1, "crime": 1}, "cannot determine"),
        ({"rooms": 2}, "1 or -1"),
        ({"x": 1}, "'x'"),
    ],
)
def test_invalid_or_ambiguous_polarity_is_rejected(boston, polarity, message):
    model = gw.GWPCA(NAMES, bandwidth=25).fit(boston)
    with pytest.raises(ValueError, match=message):
        model.composite_index(polarity)


def test_themes_percentiles_and_deciles_equal_their_definitions(boston):
    model = gw.GWPCA(NAMES, bandwidth=60).fit(boston)
    themes = {"housing": ["rooms", "home_value"], "safety": "crime", "all": NAMES}
    actual = model.composite_index(POLARITY, draws=2, themes=themes)
    signed_scores = oracle.standardize(boston[NAMES]) * [-1, 1, -1, 1]
    weights = actual[["weight_home_value", "weight_rooms"]]
    expected = np.average(signed_scores[:, [0, 2]], axis=1, weights=weights)
    assert_allclose(actual.theme_housing, expected, atol=1e-9)
    assert_allclose(actual.theme_safety, signed_scores[:, 1], atol=1e-9)
    assert_allclose(actual.theme_all, actual.composite, atol=1e-9)
    assert_array_equal(actual.rank_housing, actual.theme_housing.rank(ascending=False))
    expected_percentiles = [100 * (actual.composite > value).mean() for value in actual.composite]
    assert_allclose(actual.rank_percentile, expected_percentiles)
    deciles = actual.sort_values("rank").rank_decile
    assert deciles.is_monotonic_increasing
    assert list(deciles.unique()) == list(range(1, 11))
    assert set(deciles.value_counts()) == {50, 51}

    model.composite_index(POLARITY, draws=2)
    assert "theme_housing" not in model.to_geodataframe(findings=True)


@pytest.mark.parametrize(
    "values",
    [
        [2001, 2011, 2021],
        ["a", 2, "c"],
        pd.date_range("2020", periods=3),
        pd.Categorical([3, 1, 2]),
    ],
    ids=["integer", "mixed", "datetime", "categorical"],
)
def test_ranks_are_computed_within_groups_also_after_loading(boston, values, tmp_path):
    boston["group"] = pd.Series(values).iloc[np.minimum(np.arange(506) // 3 % 100, 2)].array
    options = {"draws": 9, "random_state": 0, "themes": {"a": NAMES[:2]}, "attach": False}
    model = gw.GWPCA(NAMES, bandwidth=60).fit(boston)
    pooled = model.composite_index(POLARITY, **options)
    actual = model.composite_index(POLARITY, by="group", **options)
    assert_array_equal(actual.composite, pooled.composite)
    for rows in boston.groupby("group").indices.values():
        group = actual.iloc[rows]
        for name in ("rank", "rank_global", "rank_a"):
            assert_array_equal(group[name], pooled[name].iloc[rows].rank(method="min"))
        assert group["rank"].between(group.rank_lo, group.rank_hi).all()
        assert group.rank_hi.max() == len(rows)
        assert_allclose(group.rank_percentile, 100 * (group["rank"].astype(int) - 1) / len(rows))

    model.save(tmp_path / "model.parquet")
    loaded = gw.load(tmp_path / "model.parquet")
    assert loaded.summarize_index() == model.summarize_index()
    pd.testing.assert_frame_equal(loaded.to_geodataframe(findings=True)[list(actual)], actual)
    pd.testing.assert_frame_equal(loaded.composite_index(POLARITY, by="group", **options), actual)


def test_a_row_with_a_missing_group_has_an_index_and_no_rank(boston):
    boston["group"] = np.resize([1, 2, np.nan], len(boston))
    model = gw.GWPCA(NAMES, bandwidth=60).fit(boston)
    with pytest.warns(gw.MissingDataWarning, match="168 rows where by='group' is missing"):
        actual = model.composite_index(draws=2, by="group", attach=False)
    assert actual.composite.notna().all()
    assert actual.filter(like="rank").isna().eq(boston.group.isna(), axis=0).all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"themes": ["crime"]}, "must be a mapping"),
        ({"themes": {"a": ["nox"]}}, "themes names 'nox'"),
        ({"themes": {"a": []}}, "one or more distinct"),
        ({"themes": {"a": ["tax", "tax"]}}, "one or more distinct"),
        ({"themes": {"global": ["tax"]}}, "rank_<name>"),
        ({"by": "yaer"}, "no column 'yaer'"),
        ({"by": ["tax"]}, "name of one column; got a list"),
        ({"by": "geometry"}, "geometry column"),
        ({"by": "row_id"}, "no value that two fitted rows share"),
    ],
)
def test_invalid_themes_or_groups_are_rejected(boston, options, message):
    model = gw.GWPCA(NAMES, bandwidth=25).fit(boston.assign(row_id=np.arange(len(boston))))
    with pytest.raises(ValueError, match=message):
        model.composite_index(**options)
