"""What users see of the package: its docstrings, its completions and its type annotations."""

import ast
import inspect
import re
import subprocess
import sys
from annotationlib import Format

import pytest
from sklearn.base import BaseEstimator

import geoweighted as gw
from geoweighted import extend
from geoweighted.params.commands import COMMANDS
from geoweighted.plotting import classes, curves, pca, regression, summary

from ..conftest import ROOT

ESTIMATORS = [getattr(gw, command.estimator) for command in COMMANDS]
PLOT_CLASSES = [
    pca.PCAPlots,
    summary.SummaryPlots,
    regression.RegressionPlots,
    regression.MultiscalePlots,
    classes.ClassPlots,
    curves.CurvePlots,
]
FUNCTIONS = [
    gw.load,
    gw.grid,
    gw.compare_models,
    gw.select_terms,
    gw.SpatialKFold.split,
    gw.SpatialKFold.assign_blocks,
    gw.on_cluster,
    gw.datasets.load,
    gw.datasets.path,
    gw.weights.knn,
    gw.weights.distance_band,
    extend.cross_validation,
    extend.mean_loss,
    extend.normal_log_density,
]


def list_public_methods(owner):
    return [
        member
        for name, member in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_") and member.__module__.startswith("geoweighted")
    ]


def list_entry_names(docstring, section):
    """Return the names that a numpydoc section describes."""
    match = re.search(rf"^{section}\n-+\n(.*?)(?=\n\n\w+\n-{{3}}|\Z)", docstring, re.M | re.S)
    headings = re.findall(r"^(\S.*?)(?: :.*)?$", match[1] if match else "", re.M)
    return {name.lstrip("*") for heading in headings for name in heading.split(", ")}


CALLABLES = list(
    dict.fromkeys(
        [*FUNCTIONS, *(*list_public_methods(owner) for owner in [*ESTIMATORS, *PLOT_CLASSES])]
    )
)


@pytest.mark.parametrize("function", CALLABLES, ids=lambda function: function.__qualname__)
def test_a_public_function_documents_its_parameters_and_its_result(function):
    docstring = inspect.getdoc(function)
    signature = inspect.signature(function, annotation_format=Format.STRING)
    named = {
        name
        for name, argument in signature.parameters.items()
        if name != "self" and argument.kind is not argument.VAR_KEYWORD
    }
    assert named <= list_entry_names(docstring, "Parameters")
    assert "\n$" not in docstring
    if signature.return_annotation not in ("None", "Iterator[None]"):
        assert list_entry_names(docstring, "Returns")


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_estimator_documents_every_option_and_attribute(estimator):
    assert list_entry_names(estimator.__doc__, "Parameters") == set(estimator().get_params())
    attributes = {name for name in dir(estimator) if re.fullmatch(r"[a-z]\w*_", name)}
    assert list_entry_names(estimator.__doc__, "Attributes") == attributes - set(dir(BaseEstimator))


def test_no_message_spells_an_option_for_python_alone():
    """The command line can respell only an `Option`, not ``fixed=True`` inside a string."""
    names = {spec.name for command in COMMANDS for spec in command.list_options()}
    pattern = re.compile(rf"(?<![\w(`.-])(?<!, )({'|'.join(names)})=")
    offenders = [
        f"{path.name}:{node.lineno}"
        for path in (ROOT / "geoweighted").rglob("*.py")
        if path.parent.name != "plotting"
        for statement in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(statement, ast.Raise)
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant) and pattern.search(str(node.value))
    ]
    assert offenders == []


def test_the_documented_calls_pass_mypy(tmp_path):
    pytest.importorskip("mypy")
    pages = [ROOT / "README.md", ROOT / "docs/gallery.md", *(ROOT / "docs/guide").glob("*.md")]
    for page in pages:
        blocks = re.findall(
            r"```(?:python|\{code-cell\} ipython3)\n(.*?)```", page.read_text("utf-8"), re.S
        )
        (tmp_path / f"{page.stem}_page.py").write_text("\n".join(blocks), "utf-8")
    (tmp_path / "mistake.py").write_text("import geoweighted as gw\ngw.GWR(fixed='yes')\n")
    scripts = [str(path) for path in tmp_path.glob("*.py")]
    # Without site packages mypy checks only this package's annotations, which is much faster.
    options = ["--no-site-packages", "--follow-imports=silent", "--allow-redefinition"]
    output = subprocess.run(
        [sys.executable, "-m", "mypy", *options, f"--cache-dir={tmp_path / 'cache'}", *scripts],
        cwd=ROOT,
        capture_output=True,
        text=True,
    ).stdout
    errors = [line for line in output.splitlines() if ": error:" in line]
    assert [line for line in errors if "mistake.py" not in line] == []
    assert 'Argument "fixed" to "GWR" has incompatible type' in output
