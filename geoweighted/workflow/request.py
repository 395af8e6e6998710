"""What a workflow is asked to do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..params.commands import CommandSpec
from ..params.post_estimation import PostEstimationSpec
from ..params.spec import ParameterSet, get_parameter_specs

type Log = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    """An input file, and the values of the options that were given, by their Python names."""

    path: Path
    options: Mapping[str, Any]

    def select_values(self, owner: type) -> dict[str, Any]:
        """Return the given values of the options that the class ``owner`` declares."""
        specs = get_parameter_specs(owner)
        return {name: value for name, value in self.options.items() if name in specs}

    def select[Parameters: ParameterSet](self, owner: type[Parameters]) -> Parameters:
        """Return the options that ``owner`` declares, validated, with defaults for the omitted."""
        return owner(**self.select_values(owner))


@dataclass(frozen=True)
class FitRequest(Request):
    """Fit the model of ``command``, run the ``post_estimation`` steps, and write the outputs."""

    command: CommandSpec
    post_estimation: tuple[PostEstimationSpec, ...] = ()


@dataclass(frozen=True)
class ComparisonRequest(FitRequest):
    """Compare the regressions of one formula, and write the table."""


@dataclass(frozen=True)
class PredictionRequest(Request):
    """Evaluate the model saved at ``model_path`` on the rows of the input, and write them."""

    model_path: Path
