"""The maps of a GWSummary."""

from functools import partial
from typing import Unpack

from ..engine import Array
from ..inference.stationarity import StationarityTest
from ..models.gwsummary import LocalSummaryStatistics
from ..params.validation import check_choice
from .base import FigureBuilders
from .mapping import MapPlots
from .options import MapOptions, plot_method
from .style import MAX_PANELS, AxesLike
from .view import find_insignificant_rows


class SummaryPlots(MapPlots[LocalSummaryStatistics]):
    """The plots of `geoweighted.GWSummary`."""

    def _get_figure_builders(self) -> FigureBuilders:
        return {
            f"Local {self._describe_statistic(name)}.": partial(self.statistic, name)
            for name in ("mean", "std", "corr")
            if len(self._fit.results[name])
        }

    def _describe_statistic(self, name: str) -> str:
        """Return a field's title without its variable: ``"std"`` is ``"standard deviation"``."""
        return str(self._fit.results.fields[name].title).removesuffix(" of {}").lower()

    @plot_method
    def statistic(
        self,
        name: str = "mean",
        *,
        test: StationarityTest | None = None,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> Array:
        """Map one statistic of each variable or pair of variables.

        Parameters
        ----------
        name : str, default "mean"
            The prefix of the result columns: ``"mean"``, ``"std"``, ``"skew"``, ``"cv"``,
            ``"corr"``, ``"rho"``, or with quantiles ``"median"`` or ``"iqr"``.
        test : StationarityTest, optional
            Mark the correlations whose local p-value is above 0.05.
        $map_options

        Returns
        -------
        ndarray of Axes
            A map for each of the first 24 variables or pairs, each on its own colour scale.
        """
        fields = self._fit.results.fields
        check_choice("name", name, [key for key in fields if fields[key].values_per_location])
        with self._open_view(ax, options, max_periods=1) as view:
            axes = view.create_axes(min(fields[name].values_per_location, MAX_PANELS))
            for index in range(len(axes)):
                column = view.results.select_column(name, index)
                view.draw_column(
                    column,
                    title=view.labels(column.labels[0]),
                    unit=self._describe_statistic(name),
                    muted=find_insignificant_rows(test, column.name) if name == "corr" else None,
                    axes=axes[[index]],
                )
            return axes
