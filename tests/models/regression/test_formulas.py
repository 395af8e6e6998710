"""Formula parsing, and the interpretation of columns as numbers or categories."""

import os
import random
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import geoweighted as gw

from ...support import layers

ROW_COUNT = 120
LAYER = layers.make_layer(rows=ROW_COUNT).assign(
    code=np.resize(["01", "02", "10"], ROW_COUNT),
    zone=np.resize(["1", "1", "2", "7", "2"], ROW_COUNT),
    k=np.arange(ROW_COUNT) % 7 % 3,
    wall=np.resize(["brick", "wood"], ROW_COUNT),
)


def fit_global(formula, layer=LAYER):
    return gw.GWR(formula, bandwidth=np.inf).fit(layer)


def assert_equals_statsmodels(formula):
    model = fit_global(formula)
    peer = smf.ols(formula, pd.DataFrame(LAYER)).fit()
    assert_allclose(model.fitted_, peer.fittedvalues, atol=1e-7)
    assert_allclose(model.predict(LAYER[::-7]), peer.fittedvalues[::-7], atol=1e-7)


@pytest.mark.parametrize(
    "terms",
    [
        "code",
        "x0 + C(code == '01')",
        "x0 + C(zone == '1')",
        "I(x0 * (zone != '7'))",
        "C(zone.isin(['1', '7']))",
        "C(code.str[0])",
        "C(Q('k')) + I(x0 * (k == 1))",
    ],
)
def test_formula_evaluates_columns_without_converting_their_labels(terms):
    assert_equals_statsmodels(f"y ~ {terms}")


def test_numbers_stored_as_text_are_numbers():
    assert_allclose(
        fit_global("y ~ np.log(zone)").coef_,
        fit_global("y ~ np.log(zone)", LAYER.astype({"zone": int})).coef_,
    )
    assert_allclose(fit_global("y ~ exp10(x0)").coef_, fit_global("y ~ I(10 ** x0)").coef_)


def test_constant_categorical_term_raises():
    with pytest.raises(ValueError, match="same in every row"):
        fit_global("y ~ x0 + C(code == '1')")


@pytest.mark.parametrize(
    "values",
    [
        ["6 €", "7 €", "12 €"],
        ["$6", "$7", "-$1,200"],
        ["<0.5", "<1", "3", "5"],
        ["> 10", "≤ 2", "4"],
        ["6 EUR", "7 EUR"],
        ["1.5 kg", "2 kg"],
        [f"{area} m²" for area in range(50, 70)],
    ],
)
def test_quantities_are_not_categories(values):
    layer = LAYER.assign(a=np.resize(values, ROW_COUNT))
    with pytest.raises(ValueError, match=r"'a' must be numeric.*C\(\)"):
        fit_global("y ~ a", layer)
    assert fit_global("y ~ C(a)", layer).coef_.shape[1] == len(values)


@pytest.mark.parametrize(
    "values", [["<18", "18-64", ">64"], ["1 bed", "2 bed"], ["R1", "R2"], ["1A", "2B"]]
)
def test_labels_with_digits_are_categories(values):
    assert fit_global("y ~ a", LAYER.assign(a=np.resize(values, ROW_COUNT))).coef_.shape[1] == len(
        values
    )


@pytest.mark.parametrize("code", [-9999, -999, -99.9, 99999, -32768, np.finfo("f4").min])
@pytest.mark.parametrize(
    "fit",
    [
        lambda layer, **options: gw.GWSummary("a", bandwidth=50, **options).fit(layer),
        lambda layer, **options: gw.GWPCA(["a", "x0"], bandwidth=50, **options).fit(layer),
        lambda layer, **options: gw.GWR("a ~ x0", bandwidth=50, **options).fit(layer),
        lambda layer, **options: gw.MGWR("y ~ np.abs(a)", bandwidth="global", **options).fit(layer),
        lambda layer, **options: gw.LWLR(**options).fit(layer[["x0"]], layer.a),
    ],
)
def test_missing_data_code_raises_unless_keep_codes_is_set(fit, code):
    layer = LAYER.assign(a=(20 + LAYER.x1).mask(LAYER.index < 3, float(code)))
    with pytest.raises(
        ValueError, match=r"'a' has .* in 3 of .*replace it with NaN.*keep_codes=True"
    ):
        fit(layer)
    assert f"{ROW_COUNT} of {ROW_COUNT}" in fit(layer, keep_codes=True).summary()


def test_missing_data_code_is_accepted_near_the_other_values():
    prices = np.append(np.linspace(300, 900, ROW_COUNT - 1), 999)
    assert_allclose(
        gw.GWSummary("a", bandwidth=np.inf).fit(LAYER.assign(a=prices)).means_, prices.mean()
    )
    with pytest.raises(ValueError, match="-9999"):
        fit_global("y ~ x0").predict(LAYER.assign(x0=LAYER.x0.mask(LAYER.index == 0, -9999)))


@pytest.mark.parametrize(
    "terms", ["C(a) * C(b)", "a:b", "C(x0 * 2)", "bs(x0, df=50):bs(x1, df=50)"]
)
def test_too_many_terms_are_refused_before_they_are_built(terms):
    layer = layers.make_layer(rows=30_000)
    layer["a"] = pd.Series(layer.index % 120).map("n{}".format)
    layer["b"] = pd.Series(layer.index // 120 % 120).map("n{}".format)
    tracemalloc.start()
    with pytest.raises(ValueError, match="limit is 200"):
        fit_global(f"y ~ {terms}", layer)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8


FACTORS = [
    *("x0", "x1", "code", "wall", "C(k)", "np.exp(x2)", "center(x3)", "I(x2 ** 2)", "Q('x3')"),
    *("C(zone)", "C(zone == '2')", "C(wall, Sum)", "I(1 * (x0 > 0))"),
]
TOKENS = [*FACTORS, *"~+-*:/|^()[]{}`'\".,%0 1=", "**", "y", "geometry", "np.", "C(", "lambda", "é"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEEDS", 25))))
def test_random_formulas_equal_statsmodels(seed):
    rng = random.Random(seed)
    terms = [
        rng.choice(":*").join(rng.sample(FACTORS, rng.randint(1, 2)))
        for _ in range(rng.randint(1, 2))
    ]
    formula = f"y ~ {' + '.join(terms)}{rng.choice(['', '', ' - 1'])}"
    design = smf.ols(formula, pd.DataFrame(LAYER)).exog
    if np.linalg.matrix_rank(design) == design.shape[1]:
        assert_equals_statsmodels(formula)
    else:
        with pytest.raises(ValueError, match="aliased"):
            fit_global(formula)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEEDS", 25))))
def test_mutated_formulas_fit_or_raise_a_descriptive_error(seed):
    rng = random.Random(seed)
    for _ in range(20):
        parts = ["y", "~", rng.choice(FACTORS), "+", rng.choice(FACTORS)]
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(6)
            parts[index : index + rng.randrange(2)] = [rng.choice(TOKENS)]
        try:
            fitted = fit_global("".join(parts)).fitted_
        except ValueError as error:
            message = str(error)
        else:
            assert np.isfinite(fitted).all()
            continue
        assert re.search("ormula|olumn|term|response|evaluate", message), "".join(parts)


@pytest.mark.parametrize("name", ["area_m²", "class", "None", "µg", "½", "a b", "1st", "a-b (c)"])
@pytest.mark.parametrize(
    "terms", ["log({0})", "{0} + I({0} * {0}):wall", "I(center({0}) * scale({0}))", "{{{0} + 1}}"]
)
def test_any_name_works_in_backticks(name, terms):
    layer = LAYER.assign(area=np.exp(LAYER.x0))
    expected = fit_global("y ~ " + terms.format("area"), layer)
    layer = layer.rename(columns={"area": name})
    model = fit_global("y ~ " + terms.format(f"`{name}`"), layer)
    assert list(model.coef_) == [
        name if term == "area" else term.replace("area", f"`{name}`") for term in expected.coef_
    ]
    assert_allclose(model.predict(layer[:5]), expected.fitted_[:5])


def test_code_that_formulaic_would_rewrite_is_refused():
    with pytest.raises(ValueError, match="Cannot read the formula"):
        fit_global(r"y ~ I(x0 * (wall != '\\') * (wall != '`a`'))")


def test_backticks_inside_a_string_are_text():
    layer = LAYER.assign(wall=np.resize(["`a b`", "wood"], ROW_COUNT))
    model = fit_global("y ~ I(x0 * (wall == '`a b`'))", layer)
    assert_allclose(model.coef_, fit_global("y ~ I(x0 * (wall == 'brick'))").coef_)


@pytest.mark.parametrize(
    "term",
    [
        "I(center(x0) * center(x0))",
        "I(scale(center(x0)) * scale(center(x0)) * center(x0))",
        "I(Q('x0') * Q('x0'))",
    ],
)
def test_a_repeated_transform_keeps_its_state(term, tmp_path):
    model = fit_global(f"y ~ {term}")
    assert list(model.coef_) == ["Intercept", term]
    model.save(tmp_path / "model.parquet")
    assert_allclose(gw.load(tmp_path / "model.parquet").predict(LAYER[:5]), model.fitted_[:5])


@pytest.mark.parametrize(
    "term", ["I(`class`.abs())", "I(`class`.values)", "I(`class` + len(`class`))"]
)
def test_backticks_do_not_hide_code_from_the_check_before_saving(term, tmp_path):
    model = fit_global(f"y ~ {term}", LAYER.assign(**{"class": LAYER.x0}))
    with pytest.raises(ValueError, match=r"cannot use '(`class`\.|len)"):
        model.save(tmp_path / "model.parquet")


@pytest.mark.parametrize("options", ["df=4", "df=2, degree=0", "df=4, extrapolation='na'"])
def test_only_rows_outside_the_spline_range_are_missing(options):
    model = fit_global(f"y ~ bs(x0, {options}) + bs(x1, df=3)")
    rows = LAYER[:6].copy()
    rows.loc[1, "x0"] = 99
    rows.loc[4, "x1"] = -20
    with pytest.warns(gw.MissingDataWarning, match="No prediction for 2 rows"):
        predicted = model.predict(rows)
    assert_allclose(predicted, model.fitted_[:6].mask(rows.index.isin([1, 4])))
    with pytest.warns(gw.MissingDataWarning, match="No prediction for 1 row"):
        assert model.predict(rows[1:2]).isna().all()


def test_a_spline_extrapolates_on_request():
    model = fit_global("y ~ bs(x0, df=4, extrapolation='clip')")
    expected = model.predict(LAYER[:2].assign(x0=LAYER.x0.max()))
    assert_allclose(model.predict(LAYER[:2].assign(x0=99)), expected)


@pytest.mark.parametrize("term", ["C(k + 1)", "k.map({0: 'a', 1: 'b', 2: 'b', 7: 'new'})"])
def test_a_new_category_of_an_expression_is_refused(term):
    with pytest.raises(ValueError, match=r"categories '(8\.0|new)', which are not among"):
        fit_global(f"y ~ {term}").predict(LAYER.assign(k=7))


def test_a_category_outside_the_given_levels_is_refused():
    with pytest.raises(ValueError, match="categories '7', which are not among"):
        fit_global("y ~ C(zone, levels=['1', '2'])")


def test_an_offset_term_names_the_parameter():
    with pytest.raises(ValueError, match=r"offset\(log\(pop\)\).*offset='pop'"):
        fit_global("k ~ x0 + offset(log(pop))", LAYER.assign(pop=10))
