"""The GWPCA estimator."""

from numbers import Integral
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from ..engine import Array
from ..io.raster_input import RasterLike, read_if_raster
from ..messages import Message, Option
from ..models.fitted_model import FittedModel
from ..models.imputation.imputation import Imputation
from ..models.method import ModelState
from ..models.pca.decomposition import compute_variance_fractions
from ..models.pca.local_pca import LocalPCA
from ..models.pca.retention import count_components_needed
from ..models.scaling import VariableScaler
from ..params.estimators import GWPCAParameters
from ..spatial.fit_input import FitInput
from ..spatial.locations import GeometryLike, LocatedFrame, TableLike, resolve_layer
from ..spatial.sample import TimeValues, read_variables
from ..spatial.validation import RowValues, read_numeric_columns, require_columns, require_rows
from .attributes import FittedAttribute, expose_frame, expose_series
from .operation import operation
from .pca_findings import PCAFindingsMixin
from .stationarity import StationarityTestMixin
from .variables import MultivariateModel
lazy from ..plotting.pca import PCAPlots

# A key of DataFrame.attrs. It marks scores whose windows are not those of the fitted rows.
_NEW_LOCATIONS_KEY = "geoweighted_new_places"
_SAME_MEAN_TOLERANCE = 1e-9  # in analysed units


def _locate_fitted_scores(fit: FittedModel[LocalPCA]) -> pd.DataFrame:
    return LocatedFrame.from_frame(
        fit.results.get_field_frame("score"), fit.sample.source.get_column("geometry")
    )


def _tabulate_means(fit: FittedModel[LocalPCA]) -> pd.DataFrame:
    scaling = fit.method.scaling
    return fit.results.get_field_frame("means") + (
        0 if scaling.standardize else np.ravel(scaling.center)
    )


def _tabulate_global_components(fit: FittedModel[LocalPCA]) -> pd.DataFrame:
    return pd.DataFrame(
        fit.method.global_loadings, fit.method.retained_names, fit.sample.names, copy=True
    )


def _tabulate_rotation_target(fit: FittedModel[LocalPCA]) -> pd.DataFrame | None:
    pca = fit.method
    if pca.rotation_target is None:
        return None
    return pd.DataFrame(pca.rotation_target, pca.rotated_names, fit.sample.names, copy=True)


def _tabulate_imputed_values(fit: FittedModel[LocalPCA]) -> pd.DataFrame | None:
    if (imputation := fit.method.imputation) is None:
        return None
    return fit.results.build_frame(imputation.compute_data_values(), fit.sample.names)


def _tabulate_global_ratios(fit: FittedModel[LocalPCA]) -> pd.Series:
    return pd.Series(
        compute_variance_fractions(fit.method.global_eigenvalues), fit.method.component_names
    )


class GWPCA(
    TransformerMixin,
    GWPCAParameters,
    MultivariateModel[LocalPCA],
    PCAFindingsMixin,
    StationarityTestMixin[LocalPCA],
):
    """Geographically weighted principal component analysis.

    At each location, the eigenvectors of the kernel-weighted covariance of the variables.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    n_components_ : int
        The number of retained components.
    components_ : DataFrame
        The local loadings, of unit length, with columns (component, variable).
    explained_variance_, explained_variance_ratio_ : DataFrame
        Each retained component's local eigenvalue, and its fraction of the local variance.
    scores_ : DataFrame
        Each row's deviation from its local mean, on its local components.
    eigenvalues_ : DataFrame
        All local eigenvalues.
    means_ : DataFrame
        The local means of the values as analysed: preprocessed and, if requested, standardised.
    communalities_ : DataFrame
        The fraction of each variable's local variance that the retained components hold.
    rotated_loadings_, global_rotated_loadings_ : DataFrame or None
        With ``rotation``, shaped as ``components_`` and ``global_components_``. They are scaled by
        the components' standard deviations, and so are not of unit length.
    gaps_ : DataFrame
        Each eigenvalue's distance from the next, in units of its sampling error.
    effective_size_ : Series
        The effective number of rows in each window, (Σw)² / Σw².
    imputed_ : DataFrame or None
        With ``missing="impute"``, all values in the data's units. A row that was left out is NaN.
    global_components_ : DataFrame
    global_explained_variance_ratio_ : Series
        The ordinary PCA of the whole layer.
    $attributes

    Examples
    --------
    >>> import geoweighted as gw
    >>> tracts = gw.datasets.load("boston")
    >>> pca = gw.GWPCA(["home_value", "crime", "nox", "rooms"], bandwidth=100).fit(tracts)
    >>> pca.components_["pc1"].loc[0].round(2).tolist()
    [0.64, -0.05, -0.36, 0.68]
    >>> pca.to_geodataframe()["pc1_lead"].mode().item()
    'rooms'
    """

    n_components_ = FittedAttribute[int](lambda fit: fit.method.component_count)
    components_ = expose_frame("load", ["component", "variable"])
    eigenvalues_ = expose_frame("eigenvalues")
    explained_variance_ = expose_frame("eig")
    explained_variance_ratio_ = FittedAttribute(
        lambda fit: fit.results.get_field_frame("pct") / 100
    )
    gaps_ = expose_frame("gap")
    communalities_ = expose_frame("communality")
    rotated_loadings_ = expose_frame("rotated_load", ["component", "variable"])
    global_rotated_loadings_ = FittedAttribute[Any](_tabulate_rotation_target)
    scores_ = FittedAttribute(_locate_fitted_scores)
    means_ = FittedAttribute(_tabulate_means)
    effective_size_ = expose_series("n_eff")
    imputed_ = FittedAttribute[Any](_tabulate_imputed_values)
    global_components_ = FittedAttribute(_tabulate_global_components)
    global_explained_variance_ratio_ = FittedAttribute(_tabulate_global_ratios)

    def _build_method(self, source: FitInput, state: ModelState | None = None) -> LocalPCA:
        if self.robust and self.missing == "impute":
            raise ValueError(
                Message(
                    t"{Option('missing', 'impute')} cannot be combined with "
                    t"{Option('robust', True)}: outliers would distort the imputed values. To "
                    t"limit their influence, use {Option('preprocess', 'normal_scores')}."
                )
            )
        min_component_count = (
            int(self.n_components) if isinstance(self.n_components, Integral) else 1
        )
        # A window needs one row more than it has components, and one row is held out.
        sample = read_variables(
            source, self.variables, min_component_count + 2, missing=self.missing
        )
        scaling = VariableScaler.from_options(sample, self.preprocess, self.standardize)  # type: ignore[arg-type]
        if state is not None:
            return LocalPCA.from_state(sample, scaling, self.n_components, state)
        if self.robust:  # half of the rows must still span all variables
            require_rows(len(sample), len(source.table), 2 * len(sample.names) + 2)
        imputation = None
        if self.missing == "impute":
            imputation = Imputation.from_sample(sample, scaling, self._build_weighting(sample))
        pca = LocalPCA.from_sample(sample, scaling, self.n_components, self.robust, imputation)
        pca = pca.orient_components(self.orient or {})
        return pca.add_rotation() if self.rotation else pca

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return the names of the retained components.

        Parameters
        ----------
        input_features : ignored
            Present for scikit-learn's interface.

        Returns
        -------
        array of str
        """
        return np.array(self._fitted_model.method.retained_names, object)

    @operation()
    def transform(
        self,
        X: RasterLike,
        *,
        geometry: GeometryLike = None,
        time: TimeValues = None,
        distances: object = None,
    ) -> pd.DataFrame:
        """Project each row's deviation from its local mean on its local components.

        Parameters
        ----------
        $X
        $geometry
        $time
        $distances

        Returns
        -------
        DataFrame
            The scores, with one column for each retained component.
        """
        fit = self._fitted_model
        layer, locations = resolve_layer(*read_if_raster(X, geometry), fit.sample.metric)
        require_columns(layer.columns, fit.sample.names)
        results = self._evaluate(layer, locations, time, distances)
        scores = LocatedFrame.from_frame(results.get_field_frame("score"), locations)
        means = results.get_in_table_order("means")
        fitted_means = fit.results.get_in_table_order("means")
        if (
            means.shape != fitted_means.shape
            or (np.abs(means - fitted_means) > _SAME_MEAN_TOLERANCE).any()
        ):
            scores.attrs[_NEW_LOCATIONS_KEY] = True
        return scores

    @operation()
    def fit_transform(
        self,
        X: RasterLike,
        y: RowValues = None,
        *,
        geometry: GeometryLike = None,
        sample_weight: RowValues = None,
    ) -> pd.DataFrame:
        """Fit, and return the scores of the fitted rows.

        Parameters
        ----------
        $X
        y : ignored
            Present for scikit-learn's interface.
        $geometry
        $sample_weight

        Returns
        -------
        DataFrame
            The scores, with one column for each retained component.
        """
        self.fit(X, geometry=geometry, sample_weight=sample_weight)
        return _locate_fitted_scores(self._fitted_model)

    @operation()
    def inverse_transform(
        self,
        scores: TableLike,
        *,
        geometry: GeometryLike = None,
        time: TimeValues = None,
        distances: object = None,
    ) -> pd.DataFrame:
        """Reconstruct the variables from scores.

        Parameters
        ----------
        scores : DataFrame or array
            One column for each retained component.
        geometry : GeoSeries or GeoDataFrame, optional
            The locations of the scores. Without it, they must be those of the fitted rows.
        $time
        $distances

        Returns
        -------
        DataFrame
            In the data's units. Variables under ``"clr"`` are fractions that sum to 1.
        """
        pca = self._fitted_model.method
        results = self._fitted_model.results
        fitted_index = results.places.table.index
        if not isinstance(scores, pd.DataFrame):
            index = fitted_index if geometry is None else getattr(geometry, "index", None)
            has_labels = isinstance(index, pd.Index) and len(index) == len(scores)
            scores = pd.DataFrame(scores, index if has_labels else None, pca.retained_names)
        if geometry is not None or isinstance(scores, gpd.GeoDataFrame):
            results = self._evaluate(scores, geometry, time, distances)
        elif scores.attrs.get(_NEW_LOCATIONS_KEY) or not scores.index.equals(fitted_index):
            raise ValueError(
                "These scores are not those of the fitted rows, and the components depend on the "
                "location. Pass their locations: inverse_transform(scores, geometry=layer)."
            )
        score_values = results.places.to_query_order(
            read_numeric_columns(scores, pca.retained_names)
        )
        contributions = results["load"] * score_values[:, None]
        has_variance = results["eig"][:, None] != 0
        deviations = contributions.sum(axis=0, where=has_variance) * results["scales"]
        values = pca.scaling.inverse_transform(results["means"] + deviations)
        return results.build_frame(values, pca.sample.names)

    def components_needed(self, percent: float = 80) -> pd.Series:
        """Count the components that each location needs to explain a part of its variance.

        Parameters
        ----------
        percent : float, default 80
            Above 0 and at most 100.

        Returns
        -------
        Series of int
        """
        return count_components_needed(self._fitted_model.results, percent)

    @property
    def plot(self) -> PCAPlots:
        """The model's maps and charts."""
        return PCAPlots(self._fitted_model, self._locate)
