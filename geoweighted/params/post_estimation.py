"""The options of the methods that compute further results from a fitted model."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from ..messages import Message, Option
from . import parsing, validation
from .estimators import Seed
from .spec import HelpGroup, ParameterSet, parameter
from .value_types import (
    COLUMN,
    POSITIVE_INT,
    PROPORTION,
    SEED,
    ColumnReference,
    ValueType,
    make_count_type,
    make_mapping_type,
)

_GROUP = HelpGroup.POST_ESTIMATION


def _check_column_name(name: str, value: object) -> None:
    if not isinstance(value, Hashable):
        kind = type(value).__name__
        raise ValueError(Message(t"{Option(name)} must be the name of one column; got a {kind}."))


class ResamplingParameters(ParameterSet):
    """The options of every method that draws random numbers."""

    random_state: Seed = parameter(
        default=None, type=SEED, group=HelpGroup.EXECUTION, help="The seed of the random draws."
    )


class StationarityTestParameters(ResamplingParameters):
    """The options of ``stationarity_test``."""

    permutations: int = parameter(
        default=99, type=POSITIVE_INT, group=_GROUP, help="The number of null layers of the test."
    )
    null: Literal["spatial", "shuffle"] = parameter(
        default="spatial",
        group=_GROUP,
        help="The test's null layers: as autocorrelated as the data, or the data's sites shuffled "
        "over the map, as in GWmodel. Shuffling mistakes autocorrelation for variation.",
    )
    search: bool = parameter(
        default=False,
        flag="--test-search",
        group=_GROUP,
        help="Repeat the bandwidth search in each shuffled layer of the test. The spatial null "
        "needs no bandwidth.",
    )


class OutlierParameters(ParameterSet):
    """The options of ``GWPCA.outliers``."""

    alpha: float = parameter(
        default=0.01,
        type=PROPORTION,
        group=_GROUP,
        help="The fraction of clean, normally distributed rows to flag as outliers.",
    )


class IntervalParameters(ResamplingParameters):
    """The options of ``GWPCA.intervals``."""

    level: float = parameter(
        default=0.9, type=PROPORTION, group=_GROUP, help="The coverage of the intervals."
    )
    draws: int = parameter(
        default=200, type=make_count_type(2), group=_GROUP, help="The number of bootstrap draws."
    )


class CompositeIndexParameters(IntervalParameters):
    """The options of ``GWPCA.composite_index``."""

    polarity: Mapping[Any, int] | None = parameter(
        default=None,
        type=make_mapping_type(
            {"crime": 1, "income": -1}, ColumnReference.KEYS, parsing.parse_polarity
        ),
        group=_GROUP,
        help="1 for a variable that raises the composite index, and -1 for one that lowers it. The "
        "others follow the global first component, oriented to agree with most of these.",
    )
    themes: Mapping[str, Iterable[Any]] | None = parameter(
        default=None,
        type=ValueType(
            "mapping",
            partial(validation.check_mapping, example={"housing": ["rent", "rooms"]}),
            parsing.parse_themes,
            "THEME=A,B,THEME=C,D",
            columns=ColumnReference.VALUE_LISTS,
        ),
        group=_GROUP,
        help="Named lists of variables. Each gets a sub-index, with the index's weights and "
        "polarities, and a rank.",
    )
    by: Hashable = parameter(
        default=None,
        type=replace(COLUMN, description="column name", check=_check_column_name),
        flag="--rank-by",
        group=_GROUP,
        help="A column of the fitted table, such as a year. Ranks, their intervals, percentiles "
        "and deciles are computed within each of its values. By default all rows are ranked "
        "together, whatever their dates.",
    )


class RegionParameters(ParameterSet):
    """The options of ``GWPCA.regions``."""

    n: int | None = parameter(
        default=None,
        type=replace(POSITIVE_INT, parse=parsing.parse_number_or_auto, metavar="N|auto"),
        flag="--regions",
        group=_GROUP,
        help="The number of regions of similar components. None, or auto on the command line, "
        "selects the number from 2 to 9 that has the highest silhouette.",
    )
    contiguous: bool = parameter(
        default=True, group=_GROUP, help="Whether each region must be in one piece."
    )


@dataclass(frozen=True)
class PostEstimationSpec:
    """How the command line offers one post-estimation method.

    Attributes
    ----------
    method : str
        The name of the estimator's method.
    parameters : type
    flag, help : str, optional
        The switch that requests it.
    implied_by : tuple of str
        The options that request it too.
    """

    method: str
    parameters: type[ParameterSet]
    flag: str | None = None
    help: str = ""
    implied_by: tuple[str, ...] = ()


STATIONARITY_TEST = PostEstimationSpec(
    "stationarity_test",
    StationarityTestParameters,
    "--test",
    "Test whether the results vary over space.",
)
OUTLIERS = PostEstimationSpec(
    "outliers", OutlierParameters, "--outliers", "Add local outlier distances and flags."
)
INTERVALS = PostEstimationSpec(
    "intervals", IntervalParameters, "--intervals", "Add intervals for the loadings and percents."
)
COMPOSITE_INDEX = PostEstimationSpec(
    "composite_index",
    CompositeIndexParameters,
    "--composite-index",
    "Add an index for ranking, with intervals. ``polarity``, ``themes`` and ``by`` imply it.",
    implied_by=("polarity", "themes", "by"),
)
REGIONS = PostEstimationSpec("regions", RegionParameters, implied_by=("n",))
