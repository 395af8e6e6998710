"""Models as a release saved them, with the results that it gave. Never write these files again."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
FILES = sorted(SAVED_DIRECTORY.glob("*/*.parquet"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name} {path.stem}")
def test_a_released_file_gives_its_results(path):
    model = gw.load(path)
    expected = pd.read_csv(path.with_suffix(".csv"), index_col=0)
    results = model._fitted_model.results
    for name, column in expected.items():
        actual = results.get_column(name).iloc[column.index]
        if column.dtype.kind == "f":
            # MGWR's inference iterates in single precision.
            is_single_precision = path.stem.startswith("mgwr") and not name.startswith(
                ("coef", "fitted")
            )
            assert_allclose(
                actual, column, 1e-4 if is_single_precision else 1e-6, 1e-9, err_msg=name
            )
        else:
            assert list(actual) == list(column), name


def test_each_model_has_a_file():
    models = {name for name in gw.__all__ if hasattr(getattr(gw, name), "fit")}
    assert {path.stem.split("_")[0] for path in FILES} == {name.lower() for name in models}
