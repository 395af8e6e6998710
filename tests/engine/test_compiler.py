"""The engine's loops, interpreted and compiled."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

from numpy.testing import assert_allclose

import geoweighted as gw

from ..support import layers


def fit_small_models():
    layer = layers.make_layer("uniform", 40)
    layer["is_high"] = (layer.y > layer.y.median()).astype(int)
    names = layers.make_variable_names(3)
    models = [
        gw.GWPCA(names, bandwidth=20),
        gw.GWPCA(names, bandwidth=30, robust=True),
        gw.GWSummary(names, bandwidth=20, kernel="gaussian"),
        gw.GWR(layers.make_formula(2)),
        gw.GWR("is_high ~ x0", family="binomial", bandwidth=35),
    ]
    return [model.fit(layer).to_geodataframe().select_dtypes("number") for model in models]


def test_results_are_equal_without_jit():
    code = (
        "import pickle, sys; from tests.engine.test_compiler import fit_small_models;"
        "pickle.dump(fit_small_models(), sys.stdout.buffer)"
    )
    output = subprocess.check_output(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", code],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        cwd=Path(__file__).parents[2],
    )
    for actual, expected in zip(pickle.loads(output), fit_small_models(), strict=True):
        assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)
