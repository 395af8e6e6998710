"""Which estimator each command runs, and which options it offers."""

from dataclasses import dataclass

from . import estimators, files, model_selection, post_estimation
from .post_estimation import PostEstimationSpec
from .spec import EstimatorParameters, HelpGroup, ParameterSpec, get_parameter_specs

_FILE_PARAMETERS = (files.InputParameters, files.OutputParameters)


@dataclass(frozen=True)
class CommandSpec:
    """A command that fits one model.

    Attributes
    ----------
    name, help : str
    estimator : str
        The name of the class in the package ``geoweighted``.
    parameters : type
        Its constructor's options.
    post_estimation : tuple of PostEstimationSpec
        In the order in which they run.
    has_response : bool
    """

    name: str
    help: str
    estimator: str
    parameters: type[EstimatorParameters]
    post_estimation: tuple[PostEstimationSpec, ...] = ()
    has_response: bool = False

    @property
    def is_geographic(self) -> bool:
        """Whether the rows need locations."""
        return issubclass(self.parameters, estimators.GeographicParameters)

    @property
    def has_formula(self) -> bool:
        """Whether the estimator takes its response and predictors as ``formula``."""
        return issubclass(self.parameters, estimators.RegressionParameters)

    def list_options(self) -> list[ParameterSpec]:
        """Return the specs of the command's options. Steps that share a name share its value."""
        owners: list[type] = [files.ColumnParameters, self.parameters]
        owners += [step.parameters for step in self.post_estimation]
        owners += [*_FILE_PARAMETERS, files.ReportParameters]
        if self.has_formula:
            owners.append(model_selection.SelectionParameters)
        if self.is_geographic:
            owners += [files.LocationParameters, files.GridParameters]
        if issubclass(self.parameters, estimators.SingleScaleParameters):
            owners.append(files.ClusterParameters)
        is_offered = {
            "response": self.has_response,
            "categorical": self.has_formula,
            "row_names": self.is_geographic,
        }
        return [spec for spec in _collect_options(owners) if is_offered.get(spec.name, True)]


class _ComparisonSpec(CommandSpec):
    """The command that compares regressions, and so has no inference and no layer to write."""

    def list_options(self) -> list[ParameterSpec]:
        owners: list[type] = [
            files.ColumnParameters,
            self.parameters,
            model_selection.ComparisonParameters,
            model_selection.FoldParameters,
            files.InputParameters,
            files.LocationParameters,
        ]
        options = [
            spec
            for spec in _collect_options(owners)
            if spec.name != "at_time"
            and (spec.group is not HelpGroup.INFERENCE or spec.name == "dispersion")
        ]
        return [*options, get_parameter_specs(files.OutputParameters)["overwrite"]]


def list_predict_options() -> list[ParameterSpec]:
    """Return the specs of the options of the command ``predict``."""
    estimator_specs = get_parameter_specs(estimators.GeographicParameters)
    shared = [estimator_specs[name] for name in ("distances", "n_jobs", "progress")]
    return [*_collect_options([*_FILE_PARAMETERS, files.LocationParameters]), *shared]


def _collect_options(owners: list[type]) -> list[ParameterSpec]:
    """Return the specs that have a flag. Of several with one name, the first counts."""
    specs: dict[str, ParameterSpec] = {}
    for owner in owners:
        for spec in get_parameter_specs(owner).values():
            if spec.flag:
                specs.setdefault(spec.name, spec)
    return list(specs.values())


COMPARE_COMMAND = _ComparisonSpec(
    "compare",
    "Compare OLS, GWR and MGWR by AICc and held-out loss.",
    "GWR",
    estimators.RegressionParameters,
    has_response=True,
)
_TEST_ONLY = (post_estimation.STATIONARITY_TEST,)
COMMANDS = (
    CommandSpec(
        "pca",
        "Geographically weighted principal components.",
        "GWPCA",
        estimators.GWPCAParameters,
        (
            post_estimation.STATIONARITY_TEST,
            post_estimation.OUTLIERS,
            post_estimation.INTERVALS,
            post_estimation.COMPOSITE_INDEX,
            post_estimation.REGIONS,
        ),
    ),
    CommandSpec(
        "summary",
        "Local means, standard deviations and correlations.",
        "GWSummary",
        estimators.GWSummaryParameters,
        _TEST_ONLY,
    ),
    CommandSpec(
        "gwr",
        "Geographically weighted regression.",
        "GWR",
        estimators.GWRParameters,
        _TEST_ONLY,
        has_response=True,
    ),
    CommandSpec(
        "mgwr",
        "Multiscale GWR. --bandwidth also takes TERM=N,TERM=global.",
        "MGWR",
        estimators.MGWRParameters,
        _TEST_ONLY,
        has_response=True,
    ),
    CommandSpec(
        "gwda",
        "Geographically weighted discriminant analysis.",
        "GWDA",
        estimators.GWDAParameters,
        has_response=True,
    ),
    CommandSpec(
        "lwlr",
        "Locally weighted regression over the predictors.",
        "LWLR",
        estimators.LWLRParameters,
        has_response=True,
    ),
)
