"""The splitter SpatialKFold."""

from collections.abc import Iterator
from typing import Any, ClassVar

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from sklearn.model_selection import BaseCrossValidator

from ...engine import Array
from ...exceptions import format_count
from ...io.raster_input import RasterLike, read_if_raster
from ...messages import Message, Option
from ...params.decorators import with_parameters
from ...params.estimators import Seed
from ...params.model_selection import FoldParameters
from ...spatial.folds import Fold, Sites, split_groups
from ...spatial.locations import GeometryLike, LocatedFrame, resolve_layer

# A convention: with one block, a fold is an extrapolation to a fifth of the map. With many, the
# blocks are too small to separate autocorrelated rows.
_BLOCKS_PER_FOLD = 5


class SpatialKFold(BaseCrossValidator):
    """A scikit-learn splitter that holds out spatial blocks.

    It measures how well a model predicts away from its data. The blocks are assigned to the folds
    at random, and the rows of a site are never separated.

    Examples
    --------
    >>> import geoweighted as gw
    >>> tracts = gw.datasets.load("boston")
    >>> folds = gw.SpatialKFold(5, buffer=1000, random_state=0)
    >>> [len(test) for _, test in folds.split(tracts)]
    [101, 100, 100, 101, 104]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    @with_parameters(FoldParameters)
    def __init__(
        self,
        n_splits: int = 5,
        block_size: float | None = None,
        buffer: float = 0,
        random_state: Seed = None,
    ) -> None:
        """Store the options, after checking them.

        Parameters
        ----------
        $n_splits
        $block_size
        $buffer
        $random_state
        """
        self.n_splits = n_splits
        self.block_size = block_size
        self.buffer = buffer
        self.random_state = random_state

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : ignored
            Present for scikit-learn's interface.

        Returns
        -------
        int
        """
        return self.n_splits

    def split(self, X: RasterLike, y: object = None, groups: GeometryLike = None) -> Iterator[Fold]:
        """Divide the rows into folds.

        A row without a geometry is in no training set, and in the first test set.

        Parameters
        ----------
        X : GeoDataFrame, DataFrame, array or raster
        y : ignored
            Present for scikit-learn's interface.
        groups : GeoSeries or array of shape (rows, 2), optional
            The locations, if ``X`` has none.

        Returns
        -------
        iterator of (array, array)
            For each fold, the positions of its training rows and of its test rows.
        """
        sites = _read_sites(X, groups)
        rng = np.random.default_rng(self.random_state)
        folds = split_groups(self._assign_blocks(sites), self.n_splits, rng)
        if self.buffer:
            folds = [sites.drop_buffered_rows(fold, self.buffer) for fold in folds]
        return iter(folds)

    def assign_blocks(self, X: RasterLike, groups: GeometryLike = None) -> Array:
        """Number the blocks, which do not depend on ``random_state``.

        Parameters
        ----------
        X, groups
            As for `split`.

        Returns
        -------
        array of int
            Each row's block, or -1 if it has no geometry.
        """
        return self._assign_blocks(_read_sites(X, groups))

    def _assign_blocks(self, sites: Sites) -> Array:
        fold_option = Option("n_splits", self.n_splits)
        if (site_count := sites.points.shape[1]) < self.n_splits:
            raise ValueError(
                Message(t"{fold_option} is more than the {format_count(site_count, 'site')}.")
            )
        if self.block_size is None:
            return sites.assign_balanced_blocks(_BLOCKS_PER_FOLD * self.n_splits)
        block_ids = sites.assign_square_blocks(self.block_size)
        if (block_count := block_ids.max() + 1) < self.n_splits:
            raise ValueError(
                Message(
                    t"{Option('block_size', self.block_size)} gives "
                    t"{format_count(block_count, 'block')}, too few for {fold_option}. Decrease it."
                )
            )
        return block_ids


def _read_sites(X: RasterLike, groups: Any) -> Sites:
    """Return the sites of the locations ``groups``, or else of the geometries of ``X``."""
    if groups is not None and np.ndim(groups) == 1 and not _has_geometries(groups):
        raise ValueError(
            "SpatialKFold takes the rows' locations as groups, and got labels. To hold out "
            "labelled groups, use scikit-learn's GroupKFold."
        )
    table, geometry = read_if_raster(X, groups)
    if geometry is None and not _has_geometries(table):
        raise ValueError(
            "SpatialKFold needs locations, and X has no geometry. Pass a GeoDataFrame, or the "
            "geometries as groups: cross_val_score(model, X, y, groups=layer.geometry, cv=...)."
        )
    return Sites.from_locations(resolve_layer(table, geometry)[1])


def _has_geometries(data: Any) -> bool:
    if isinstance(data, gpd.GeoDataFrame | gpd.GeoSeries | LocatedFrame):
        return True
    objects = pd.DataFrame(data).select_dtypes([object, "geometry"], exclude="str")
    return bool(shapely.is_geometry(objects.to_numpy(object)).any())
