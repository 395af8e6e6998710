"""GWPCA's post-estimation methods."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import geopandas as gpd
import pandas as pd

from ..models.pca.composite import compute_composite_index, declare_composite_fields, resolve_themes
from ..models.pca.intervals import compute_intervals, declare_interval_fields
from ..models.pca.local_pca import LocalPCA
from ..models.pca.outliers import declare_outlier_fields, detect_outliers
from ..models.pca.ranks import RankGroups
from ..models.pca.region_profiles import RegionProfiles
from ..models.pca.regions import REGION_FIELDS, compute_regions
from ..params.estimators import Seed
from ..params.files import OutputParameters, ReportParameters
from ..params.post_estimation import (
    CompositeIndexParameters,
    IntervalParameters,
    OutlierParameters,
    RegionParameters,
)
from ..results.fields import Field, LocalResults
from ..results.labels import LabelMapping, Labels
from ..results.post_estimation import PostEstimationResults
from ..results.summary import Summary
from .geographic import GeographicModel
from .operation import operation
lazy from ..report.pca_summaries import build_index_summary, build_region_summary

_FINDING_FIELDS: Mapping[str, Callable[[LocalPCA], Mapping[str, Field]]] = {
    "outliers": lambda pca: declare_outlier_fields(pca.sample.names),
    "intervals": declare_interval_fields,
    "regions": lambda _: REGION_FIELDS,
}


class PCAFindingsMixin(GeographicModel[LocalPCA]):
    """Adds outliers, intervals, the composite index and regions to GWPCA."""

    def _declare_findings(
        self, method: LocalPCA, name: str, options: Mapping[str, Any]
    ) -> Mapping[str, Field]:
        if name == "composite_index":
            # The command line calls this before the fit, so an invalid option fails early.
            RankGroups.from_column(method.sample, options.get("by"))
            themes = resolve_themes(options.get("themes"), method.sample.names)
            return declare_composite_fields(method.sample.names, themes)
        if name in _FINDING_FIELDS:
            return _FINDING_FIELDS[name](method)
        return super()._declare_findings(method, name, options)

    def _list_finding_inputs(self) -> list[Hashable]:
        by = self.findings_.options.get("composite_index", {}).get("by")
        return [] if by is None else [by]

    def _require_finding(self, name: str) -> PostEstimationResults:
        """Return the post-estimation results, which must include those of the method ``name``."""
        if name not in self.findings_.options:
            raise ValueError(f"This fit has no result of {name}(). Call that method first.")
        return self.findings_

    def _add_finding(
        self, name: str, results: LocalResults, prefix: str, attach: bool, **options: object
    ) -> gpd.GeoDataFrame:
        """Store a post-estimation result with its options, and return its columns."""
        self._findings = self.findings_.with_results(name, results, **options)
        if attach:
            return results.join_to_table(prefix)
        return pd.concat(map(results.get_column, results.get_column_fields()), axis=1).add_prefix(
            prefix
        )

    @operation(OutlierParameters, OutputParameters)
    def outliers(
        self, alpha: float = OutlierParameters.alpha, prefix: str = "", *, attach: bool = True
    ) -> gpd.GeoDataFrame:
        """Measure how far each row lies from the PCA of its neighbours, fitted without it.

        Parameters
        ----------
        $alpha
        $prefix
        $attach

        Returns
        -------
        GeoDataFrame
            The layer with ``score_dist`` (along the components, in standard deviations),
            ``orth_dist`` (away from them, in analysed units), their cut-offs, the flag
            ``outlier``, and ``outlier_var``, the variable that contributes most.
        """
        results = detect_outliers(self._fitted_model, alpha)
        return self._add_finding("outliers", results, prefix, attach, alpha=alpha)

    @operation(IntervalParameters, OutputParameters)
    def intervals(
        self,
        level: float = IntervalParameters.level,
        draws: int = IntervalParameters.draws,
        random_state: Seed = None,
        *,
        prefix: str = "",
        attach: bool = True,
    ) -> gpd.GeoDataFrame:
        """Bootstrap intervals that allow for autocorrelation and for the bias of smoothing.

        Parameters
        ----------
        $level
        $draws
        $random_state
        $prefix
        $attach

        Returns
        -------
        GeoDataFrame
            The layer with, for each component, the loadings' bounds ``pc1_lo_<variable>`` and
            ``pc1_hi_<variable>``, ``pc1_pct_lo`` and ``pc1_pct_hi`` (percent), ``pc1_angle`` (the
            cone, in degrees, that holds ``level`` of the draws) and ``pc1_lead_prob`` (the
            fraction of the draws with the same leading variable). With ``rotation``, also
            ``rc1_lo_<variable>`` and ``rc1_hi_<variable>``.
        """
        options: dict[str, Any] = {"level": level, "draws": draws, "random_state": random_state}
        results = compute_intervals(self._fitted_model, **options)
        return self._add_finding("intervals", results, prefix, attach, **options)

    @operation(CompositeIndexParameters, OutputParameters)
    def composite_index(
        self,
        polarity: Mapping[Any, int] | None = None,
        level: float = CompositeIndexParameters.level,
        draws: int = CompositeIndexParameters.draws,
        random_state: Seed = None,
        *,
        themes: Mapping[str, Iterable[Any]] | None = None,
        by: Hashable = None,
        prefix: str = "",
        attach: bool = True,
    ) -> gpd.GeoDataFrame:
        """Compute an index for ranking, which does not depend on the components' signs.

        Parameters
        ----------
        $polarity
        $level
        $draws
        $random_state
        $themes
        $by
        $prefix
        $attach

        Returns
        -------
        GeoDataFrame
            The layer with ``composite`` (a weighted mean of z-scores), ``rank`` (1 is the
            highest), its interval ``rank_lo`` to ``rank_hi``, ``rank_global`` (under the global
            PCA's weights), ``rank_percentile`` (the percent of the rows that rank higher),
            ``rank_decile`` (1 holds rank 1) and ``weight_<variable>``. Each theme adds
            ``theme_<name>`` and ``rank_<name>``.
        """
        options: dict[str, Any] = {
            "polarity": polarity and dict(polarity),
            "themes": resolve_themes(themes, self._fitted_model.sample.names),
            "by": by,
            "level": level,
            "draws": draws,
            "random_state": random_state,
        }
        index = compute_composite_index(self._fitted_model, CompositeIndexParameters(**options))
        options["resolved_polarity"] = index.polarity
        return self._add_finding("composite_index", index.results, prefix, attach, **options)

    @operation(ReportParameters)
    def summarize_index(
        self, *, labels: LabelMapping = None, row_names: Hashable = None
    ) -> Summary:
        """Summarise the latest `composite_index`: its highest rows, by group, and its polarities.

        Parameters
        ----------
        $labels
        $row_names

        Returns
        -------
        Summary
            A string that a notebook displays as tables.
        """
        findings = self._require_finding("composite_index")
        return build_index_summary(
            self._fitted_model, findings, Labels.from_mapping(labels), row_names
        )

    @operation(RegionParameters, OutputParameters)
    def regions(
        self,
        n: int | None = None,
        contiguous: bool = True,
        *,
        prefix: str = "",
        attach: bool = True,
    ) -> gpd.GeoDataFrame:
        """Group the locations whose retained components span similar subspaces.

        Parameters
        ----------
        $n
        $contiguous
        $prefix
        $attach

        Returns
        -------
        GeoDataFrame
            The layer with ``region``, numbered from 1 by decreasing size.
        """
        regions = compute_regions(self._fitted_model, n, contiguous)
        options = {"n": n, "contiguous": contiguous, "silhouette": regions.silhouette}
        return self._add_finding("regions", regions.results, prefix, attach, **options)

    def describe_regions(self) -> pd.DataFrame:
        """Tabulate the regions of the latest call of `regions`.

        Returns
        -------
        DataFrame
            A row for each region, with ``size`` (its row count), ``mean_<variable>`` (in the
            column's unit, with any sample weights), and for each component ``pc1_pct`` (the mean
            local percent of variance) and ``pc1_load_<variable>`` (the principal axis of the local
            loadings).
        """
        regions = self._require_finding("regions").results["region"]
        fit = self._fitted_model
        return RegionProfiles.from_regions(fit, regions).to_frame(fit.method)

    @operation(ReportParameters)
    def summarize_regions(self, *, labels: LabelMapping = None) -> Summary:
        """Describe the latest `regions` in words, with the table of `describe_regions`.

        Parameters
        ----------
        $labels

        Returns
        -------
        Summary
            A string that a notebook displays as tables.
        """
        findings = self._require_finding("regions")
        return build_region_summary(self._fitted_model, findings, Labels.from_mapping(labels))
