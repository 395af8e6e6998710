"""The maps of GWPCA's rotated components."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Unpack

import numpy as np

from ..engine import Array
from ..models.pca.fields import CONGRUENCE_MASK
from .base import FigureBuilders, find_name_index
from .maps import MutedRows
from .options import MapOptions, plot_method
from .pca_base import BasePCAPlots
from .style import MAX_PANELS, AxesLike, AxesOrArray

_MAX_REPORTED_COMPONENTS = 6  # each has a figure of up to 24 maps


class RotationPlots(BasePCAPlots):
    """The part of `PCAPlots` that draws the results of ``rotation``."""

    def _get_rotation_target(self) -> Array:
        if self._method.rotation_target is None:
            raise ValueError("This plot is for a model that was fitted with rotation='varimax'.")
        return self._method.rotation_target

    def _find_rotated_index(self, component: str | int) -> int:
        """Return the zero-based index of a rotated component, from its name or its number."""
        self._get_rotation_target()  # raises without a rotation
        name = component if isinstance(component, str) else f"rc{component}"
        return find_name_index(name, self._method.rotated_names, "rotated component")

    def _list_rotation_figures(self) -> FigureBuilders:
        """Return the report's figures of the rotated components, if there are any."""
        if not self._method.rotated_names:
            return {}
        caption = (
            "How closely each place's rotated components match the global themes. Below a "
            f"congruence of {CONGRUENCE_MASK.threshold}, a place lacks the theme."
        )
        figures: FigureBuilders = {caption: self.congruence}
        for name in self._method.rotated_names[:_MAX_REPORTED_COMPONENTS]:
            caption = (
                f"Loadings on the rotated component {name}. They grow with a variable's local "
                "standard deviation, so they can exceed 1."
            )
            figures[caption] = partial(self.rotated_loadings, name)
        return figures

    @plot_method
    def rotated_loadings(
        self,
        component: str | int = "rc1",
        *,
        variables: Sequence[Hashable] | None = None,
        mute: bool = True,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> Array:
        """Map the loadings of several variables on a rotated component, on one colour scale.

        Parameters
        ----------
        $rotated_component
        variables : sequence, optional
            By default all, or the 24 with the largest sums of squared loadings.
        $mute_theme
        $map_options

        Returns
        -------
        ndarray of Axes
            A map for each variable.
        """
        index = self._find_rotated_index(component)
        with self._open_view(ax, options, max_periods=1) as view:
            return self._draw_variable_maps(
                view,
                view.results.select_column("rotated_load", index),
                variables,
                self._get_rotation_target()[index],
                f"loading on {self._method.rotated_names[index]}",
                mute=mute,
            )

    @plot_method
    def rotated_scores(
        self,
        component: str | int = "rc1",
        *,
        mute: bool = True,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> AxesOrArray:
        """Map the rows' local scores on a rotated component.

        Parameters
        ----------
        $rotated_component
        $mute_theme
        $map_options

        Returns
        -------
        $map_axes
        """
        index = self._find_rotated_index(component)
        with self._open_view(ax, options, needs_row_data=True) as view:
            column = view.results.select_column("rotated_score", index)
            return view.draw_column(column, muted=view.find_muted_rows(column) if mute else None)

    @plot_method
    def congruence(
        self, *, mute: bool = True, ax: AxesLike = None, **options: Unpack[MapOptions]
    ) -> Array:
        """Map the cosine between each local rotated component and the global one.

        Parameters
        ----------
        $mute_theme
        $map_options

        Returns
        -------
        ndarray of Axes
            A map for each rotated component. Its title has the percent of the mapped places that
            have the theme.
        """
        names = self._method.rotated_names[: min(len(self._get_rotation_target()), MAX_PANELS)]
        with self._open_view(ax, {"vmax": 1, **options}, max_periods=1) as view:
            columns = [
                view.results.select_column("congruence", index) for index in range(len(names))
            ]
            values = np.array(list(map(view.get_values, columns)))
            lacks_theme = CONGRUENCE_MASK.find_uncertain(values)
            is_mapped = ~np.isnan(values) & view.canvases[0].is_visible
            fractions = (is_mapped & ~lacks_theme).sum(axis=1) / np.maximum(
                is_mapped.sum(axis=1), 1
            )
            titles = [
                f"{name}: found at {fraction:.0%} of places"
                for name, fraction in zip(names, fractions, strict=True)
            ]
            muted = MutedRows(lacks_theme, CONGRUENCE_MASK.reason) if mute else None
            return view.draw_small_multiples(columns, titles, "congruence", muted=muted)
