"""The options of cross-validation and of term selection."""

import math
from dataclasses import replace
from pathlib import Path

from . import validation
from .estimators import Seed
from .spec import HelpGroup, ParameterSet, parameter
from .value_types import OUTPUT_PATH, POSITIVE_NUMBER, SEED, make_count_type

MIN_FOLD_COUNT = 2
_DISTANCE = replace(POSITIVE_NUMBER, metavar="DISTANCE")


def _check_buffer(name: str, value: object) -> None:
    if not (isinstance(value, int | float) and value == 0):
        validation.check_between(name, value, 0, math.inf)


class FoldParameters(ParameterSet):
    """The options of `SpatialKFold`."""

    n_splits: int = parameter(
        default=5,
        type=make_count_type(MIN_FOLD_COUNT),
        flag="--folds",
        group=HelpGroup.VALIDATION,
        help="The number of folds.",
    )
    block_size: float | None = parameter(
        default=None,
        type=_DISTANCE,
        group=HelpGroup.VALIDATION,
        help="The side of the square blocks that are held out, in the CRS's unit (metres for "
        "longitude and latitude). By default each fold has five blocks of equally many sites.",
    )
    buffer: float = parameter(
        default=0,
        type=replace(_DISTANCE, check=_check_buffer),
        group=HelpGroup.VALIDATION,
        help="Drop the training rows within this distance of a held-out block's rows, in the unit "
        "of ``block_size``.",
    )
    random_state: Seed = parameter(
        default=None, type=SEED, group=HelpGroup.EXECUTION, help="The seed of the folds."
    )


class ComparisonParameters(ParameterSet):
    """The options that only the command ``compare`` has."""

    blocks: bool = parameter(
        default=False,
        group=HelpGroup.VALIDATION,
        help="Hold out spatial blocks, and not sites at random. ``block_size`` and ``buffer`` "
        "imply it.",
    )
    output: Path | None = parameter(
        default=None,
        type=OUTPUT_PATH,
        flag="-o --output",
        group=HelpGroup.OUTPUT,
        help="Write the table: .csv, .parquet or .gpkg.",
    )


class SelectionParameters(ParameterSet):
    """Whether a regression's command selects its terms."""

    select: bool = parameter(
        default=False,
        help="Treat ``variables`` as candidates, and choose among them by forward selection.",
    )
