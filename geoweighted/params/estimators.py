"""The constructor arguments of each estimator."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

lazy import numpy as np
lazy import pandas as pd

from . import parsing, validation
from .spec import EstimatorParameters, HelpGroup, parameter
from .value_types import (
    COLUMN,
    COLUMNS,
    NON_NEGATIVE_INT,
    POSITIVE_INT,
    SEED,
    TERMS,
    THREAD_COUNT,
    ColumnReference,
    ValueType,
    make_choice_type,
    make_input_file_type,
    make_interval_type,
    make_mapping_type,
)

type Candidates = float | Sequence[float] | None
type Bandwidth = float | Literal["global"] | Sequence[float | Literal["global"]] | None
type BandwidthByName = Bandwidth | Mapping[Any, Bandwidth | str] | pd.Series
type ColumnOrValues = str | Sequence[Any] | pd.Series | np.ndarray | None
type ComponentRule = int | float | Literal["auto", "kaiser"]
type Seed = int | np.random.Generator | None

KERNEL = make_choice_type(
    "bisquare", "gaussian", "exponential", "tricube", "triangular", "parabolic", "cosine", "boxcar"
)
_CANDIDATES = ValueType("float or list of float", parse=parsing.parse_candidates, metavar="N")
_BANDWIDTH = replace(_CANDIDATES, description="float, 'global' or list")
_BANDWIDTH_BY_NAME = replace(
    _CANDIDATES, description="float, 'global', list or mapping", columns=ColumnReference.TERMS
)
_KERNEL_HELP = "The shape of the weights as a function of distance over the bandwidth."


class KernelParameters(EstimatorParameters):
    """The options of every model."""

    bandwidth: Bandwidth = parameter(
        default=None,
        type=_BANDWIDTH,
        group=HelpGroup.WINDOW,
        help="A number of neighbours, the focal row included, or with ``fixed`` a distance in the "
        "CRS's unit (metres for longitude and latitude). A list holds candidates to choose from, "
        "and 'global' or infinity gives equal weights. By default it is searched.",
    )
    fixed: bool = parameter(
        default=False,
        flag="--fixed/--adaptive",
        group=HelpGroup.WINDOW,
        help="Whether the bandwidth is a distance, and not a number of neighbours.",
    )
    kernel: str = parameter(
        default="bisquare", type=KERNEL, group=HelpGroup.WINDOW, help=_KERNEL_HELP
    )
    min_neighbors: int = parameter(
        default=0,
        type=NON_NEGATIVE_INT,
        group=HelpGroup.WINDOW,
        help="With ``fixed``, widen the bandwidth to reach this neighbour where data are sparse.",
    )
    keep_codes: bool = parameter(
        default=False,
        group=HelpGroup.INPUT,
        help="Accept customary no-data codes, such as -9999, as real values.",
    )
    n_jobs: int | None = parameter(
        default=-1,
        type=THREAD_COUNT,
        group=HelpGroup.EXECUTION,
        help="The number of threads: -1 for all cores, -2 for all but one.",
    )
    progress: Literal["auto", True, False] = parameter(
        default="auto",
        flag="--progress/--no-progress",
        group=HelpGroup.EXECUTION,
        help="Show a progress bar on long work. 'auto' shows it in a terminal or notebook.",
    )


class GeographicParameters(KernelParameters):
    """The options of every model whose windows lie on a map."""

    time: ColumnOrValues = parameter(
        default=None,
        type=COLUMN,
        group=HelpGroup.TIME,
        help="Dates, which are counted in days, or numbers. Time then counts toward distance.",
    )
    time_scale: Candidates = parameter(
        default=None,
        type=_CANDIDATES,
        group=HelpGroup.TIME,
        help="The distance that one day, or one unit of ``time``, is worth. A list holds "
        "candidates, and infinity fits each date by itself. By default it is searched.",
    )
    past_only: bool = parameter(
        default=False, group=HelpGroup.TIME, help="Give rows with a later ``time`` no weight."
    )
    distances: object = parameter(
        default=None,
        type=make_input_file_type("array, DataFrame, sparse matrix or Graph"),
        group=HelpGroup.TIME,
        help="Distances between the rows, such as travel times, in place of straight lines: a "
        "square matrix or a list of links. Row i holds the distances from row i.",
    )


class SingleScaleParameters(GeographicParameters):
    """The options of models with one window for each location, which a graph can supply."""

    graph: object = parameter(
        default=None,
        type=make_input_file_type("libpysal Graph or W"),
        group=HelpGroup.WINDOW,
        help="Finished spatial weights, in place of a kernel and a bandwidth.",
    )


class VariablesParameters(SingleScaleParameters):
    """The options of models of several numeric columns."""

    variables: Sequence[Hashable] | None = parameter(
        default=None,
        kw_only=False,
        type=COLUMNS,
        flag=None,
        help="The numeric columns to analyse. By default, all columns that have no other role.",
    )


class GWSummaryParameters(VariablesParameters):
    """The options of GWSummary."""

    quantiles: bool = parameter(default=False, help="Add the local median and interquartile range.")


class GWPCAParameters(VariablesParameters):
    """The options of GWPCA."""

    n_components: ComponentRule = parameter(
        default=2,
        type=ValueType(
            "int, float, 'auto' or 'kaiser'",
            validation.check_component_rule,
            parsing.parse_number_or_keyword,
            "N",
        ),
        flag="--components",
        help="The number of components to retain, or a rule on the global ones. A fraction such "
        "as 0.8 is the share of the variance to reach, 'kaiser' retains the eigenvalues above "
        "their mean, and 'auto' those that exceed Horn's parallel analysis. At least one is kept.",
    )
    rotation: Literal["varimax"] | None = parameter(
        default=None,
        type=make_choice_type("varimax"),
        help="Also give rotated components: the global ones by varimax, and each window's as "
        "close to those as they can be rotated.",
    )
    standardize: Literal["auto", True, False, "local"] = parameter(
        default="auto",
        help="Divide each variable by its standard deviation over the whole layer, or with "
        "'local' in each window. 'auto' is true except for centred log-ratios.",
    )
    preprocess: str | Mapping[Any, str | None] | None = parameter(
        default=None,
        type=ValueType(
            "{'log', 'log1p', 'normal_scores', 'clr'} or mapping",
            parse=parsing.parse_preprocess,
            metavar="STEP|A=log,B=clr",
            columns=ColumnReference.KEYS,
        ),
        help="First transform all variables, or each named one: 'log', 'log1p' (which accepts "
        "zeros), 'normal_scores' (for heavy skew) or 'clr' (centred log-ratios of the parts of a "
        "whole).",
    )
    missing: Literal["drop", "impute"] = parameter(
        default="drop",
        type=make_choice_type("drop", "impute"),
        help="'drop' leaves out a row that lacks any variable. 'impute' estimates missing cells, "
        "and censored ones such as '<2', from the row's other variables and its neighbours. A row "
        "needs half of the variables.",
    )
    orient: Mapping[str, Hashable] | None = parameter(
        default=None,
        type=make_mapping_type({"pc1": "income"}, ColumnReference.VALUES),
        help="For each named component, the variable whose global loading is to be positive. By "
        "default it is the largest loading.",
    )
    robust: bool = parameter(
        default=False,
        help="Use each window's minimum covariance determinant estimate, which resists outliers.",
    )


class GWDAParameters(VariablesParameters):
    """The options of GWDA."""

    response: ColumnOrValues = parameter(
        default=None,
        kw_only=False,
        type=COLUMN,
        flag=None,
        help="The class of each row. Without it, use ``fit(X, y)``.",
    )
    quadratic: bool = parameter(
        default=False,
        help="Give each class its own covariance, where a window has enough of its rows for one.",
    )


class RegressionParameters(GeographicParameters):
    """The options that GWR and MGWR share."""

    formula: str | tuple[Hashable, Sequence[Hashable]] | None = parameter(
        default=None,
        kw_only=False,
        type=ValueType("str or (response, predictors)"),
        flag=None,
        help="Such as ``'price ~ np.log(area) + C(wall)'``. It is evaluated as Python, so pass "
        "untrusted column names as the pair ``(response, [predictors])``. Without it, use "
        "``fit(X, y)``.",
    )
    family: Literal["gaussian", "poisson", "negative_binomial", "binomial"] = parameter(
        default="gaussian", help="The distribution of the response."
    )
    offset: ColumnOrValues = parameter(
        default=None,
        type=COLUMN,
        help="For counts, the exposure, such as a population or an expected count. As in mgwr, it "
        "is not the logarithm.",
    )
    trials: ColumnOrValues = parameter(
        default=None,
        type=COLUMN,
        help="For the binomial family, the number of trials behind each count. Fitted values are "
        "proportions.",
    )
    criterion: Literal["auto", "aicc", "cv"] = parameter(
        default="auto",
        group=HelpGroup.WINDOW,
        help="What the bandwidth search minimises. 'auto' is AICc, or cross-validation where a "
        "tenth of the rows or more share their location, or where the rows with the largest "
        "weights are noisier than those weights imply.",
    )
    cov_type: Literal["spatial", "robust", "classic"] = parameter(
        default="spatial",
        group=HelpGroup.INFERENCE,
        help="'spatial' standard errors are those about the true coefficient at each location: "
        "they include autocorrelated errors and the bias of smoothing. 'robust' ones allow only "
        "for heteroskedasticity and repeated sites. 'classic' ones are mgwr's.",
    )
    dispersion: float | Literal["estimate"] = parameter(
        default="estimate",
        type=make_interval_type(0, math.inf, "estimate"),
        group=HelpGroup.INFERENCE,
        help="The variance of counts over that of the Poisson or binomial distribution. It enters "
        "the standard errors and the search.",
    )
    alpha: float = parameter(
        default=0.05,
        type=make_interval_type(0, 1),
        group=HelpGroup.INFERENCE,
        help="The significance level, before the correction for multiple testing.",
    )
    correction: Literal["fdr", "effective_tests", "none"] = parameter(
        default="fdr",
        group=HelpGroup.INFERENCE,
        help="How significance allows for testing every location. 'fdr' limits each term's false "
        "discovery rate to ``alpha``. 'effective_tests' divides ``alpha`` by the term's effective "
        "number of parameters, as mgwr does.",
    )


class GWRParameters(SingleScaleParameters, RegressionParameters):
    """The options of GWR."""

    global_terms: Sequence[str] | None = parameter(
        default=None,
        type=TERMS,
        help="Terms whose coefficient is the same everywhere (mixed GWR). The name of a "
        "categorical predictor stands for all its levels.",
    )
    max_condition: float | None = parameter(
        default=None,
        type=make_interval_type(1, math.inf),
        help="Where the condition number cond_centered exceeds this, add the ridge penalty that "
        "reduces it to this value.",
    )


class MGWRParameters(RegressionParameters):
    """The options of MGWR."""

    bandwidth: BandwidthByName = parameter(  # type: ignore[assignment]
        default=None,
        type=_BANDWIDTH_BY_NAME,
        group=HelpGroup.WINDOW,
        help="A number of neighbours, or with ``fixed`` a distance in the CRS's unit (metres for "
        "longitude and latitude); a list of candidates; or 'global' for equal weights. Give it for "
        "all terms, or by term. Terms without one are searched. A list with as many numbers as "
        "there are terms is ambiguous, and refused.",
    )
    inference: Literal["auto", "exact", "randomized"] = parameter(
        default="auto",
        group=HelpGroup.INFERENCE,
        help="How the hat matrices are found. 'auto' is exact up to 2,500 rows. Exact inference "
        "takes time quadratic in the rows, or more, and stores every window's weights.",
    )
    max_iter: int = parameter(
        default=50,
        type=POSITIVE_INT,
        group=HelpGroup.WINDOW,
        help="The maximum number of search rounds. Each fit may take ten times as many sweeps.",
    )
    random_state: Seed = parameter(
        default=0, type=SEED, group=HelpGroup.EXECUTION, help="The seed of randomised inference."
    )


class LWLRParameters(KernelParameters):
    """The options of LWLR."""

    degree: Literal[0, 1, 2] = parameter(default=1, help="The degree of the local polynomial.")
    robust_iterations: int = parameter(
        default=0,
        type=NON_NEGATIVE_INT,
        help="The number of Cleveland's reweighting steps, which discount large residuals.",
    )
    standardize: bool = parameter(
        default=True,
        help="With several predictors and a searched or adaptive bandwidth, measure distance in "
        "standard deviations of each. A given distance is always in the data's units.",
    )
    bandwidth: BandwidthByName = parameter(  # type: ignore[assignment]
        default=None,
        type=_BANDWIDTH_BY_NAME,
        group=HelpGroup.WINDOW,
        help="A distance in the predictors' units, for all of them or by predictor, or unless "
        "``fixed`` a number of neighbours. A list holds candidates. By default it is searched by "
        "leave-one-out cross-validation.",
    )
    fixed: bool = parameter(
        default=True,
        flag="--fixed/--adaptive",
        group=HelpGroup.WINDOW,
        help="Whether the bandwidth is a distance, and not a number of neighbours.",
    )
    kernel: str = parameter(
        default="gaussian", type=KERNEL, group=HelpGroup.WINDOW, help=_KERNEL_HELP
    )
