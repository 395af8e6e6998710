"""The maps of a GWDA."""

from collections.abc import Hashable
from typing import Unpack

import numpy as np

from ..engine import Array
from ..models.gwda import LocalDiscriminantAnalysis
from .base import FigureBuilders, find_name_index
from .mapping import MapPlots
from .options import MapOptions, plot_method
from .style import MAX_PANELS, AxesLike, AxesOrArray


class ClassPlots(MapPlots[LocalDiscriminantAnalysis]):
    """The plots of `geoweighted.GWDA`."""

    def _get_figure_builders(self) -> FigureBuilders:
        return {
            "The most probable class of each row.": self.predicted,
            "How unsure that is. At 0 one class is certain.": self.entropy,
            "Each class's share of the rows around a place.": self.priors,
        }

    @plot_method
    def predicted(self, *, ax: AxesLike = None, **options: Unpack[MapOptions]) -> AxesOrArray:
        """Map the most probable class, or at places without values the one with the largest prior.

        Parameters
        ----------
        $map_options

        Returns
        -------
        $map_axes
        """
        with self._open_view(ax, options, needs_row_data=True) as view:
            if "predicted" in view.results:
                return view.draw_column(view.results.select_column("predicted"))
            priors = view.results.get_in_table_order("prior")
            codes = np.where(np.isnan(priors[0]), -1, priors.argmax(axis=0))
            return view.draw_classes(codes, list(self._method.classes), "Commonest class")

    @plot_method
    def probability(
        self, label: Hashable, *, ax: AxesLike = None, **options: Unpack[MapOptions]
    ) -> AxesOrArray:
        """Map the posterior probability of one class.

        Parameters
        ----------
        label : hashable
            One of ``classes_``.
        $map_options

        Returns
        -------
        $map_axes
        """
        class_index = find_name_index(label, list(self._method.classes), "class")
        with self._open_view(ax, options, needs_row_data=True) as view:
            return view.draw_column(view.results.select_column("prob", class_index))

    @plot_method
    def entropy(self, *, ax: AxesLike = None, **options: Unpack[MapOptions]) -> AxesOrArray:
        """Map the entropy of the posterior probabilities, in nats. At 0 one class is certain.

        Parameters
        ----------
        $map_options

        Returns
        -------
        $map_axes
        """
        with self._open_view(ax, options, needs_row_data=True) as view:
            return view.draw_column(view.results.select_column("entropy"))

    @plot_method
    def priors(self, *, ax: AxesLike = None, **options: Unpack[MapOptions]) -> Array:
        """Map each class's share of the window's weight, on one colour scale.

        Parameters
        ----------
        $map_options

        Returns
        -------
        ndarray of Axes
            A map for each of the first 24 classes.
        """
        classes = self._method.classes[:MAX_PANELS]
        with self._open_view(ax, options, max_periods=1) as view:
            columns = [view.results.select_column("prior", index) for index in range(len(classes))]
            titles = list(map(view.labels, classes))
            return view.draw_small_multiples(columns, titles, "local share")
