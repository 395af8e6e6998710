"""The lookups and the small multiples that GWPCA's plots share."""

from collections.abc import Hashable, Sequence

import numpy as np

from ..engine import Array
from ..models.pca.local_pca import LocalPCA
from ..results.fields import ResultColumn
from .base import find_name_index
from .heatmaps import select_largest_indices
from .mapping import MapPlots
from .style import MAX_PANELS
from .view import MapView


class BasePCAPlots(MapPlots[LocalPCA]):
    """The base class of the parts of `PCAPlots`."""

    def _find_component_index(self, component: str | int) -> int:
        """Return the zero-based index of a retained component, from its name or its number."""
        name = component if isinstance(component, str) else f"pc{component}"
        return find_name_index(name, self._method.retained_names, "component")

    def _find_variable_index(self, variable: Hashable) -> int:
        return find_name_index(variable, self._fit.sample.names, "variable")

    def _draw_variable_maps(
        self,
        view: MapView,
        block: ResultColumn,
        variables: Sequence[Hashable] | None,
        global_values: Array,
        unit: str,
        *,
        mute: bool,
    ) -> Array:
        """Draw a map for each of ``variables``, with its entry of ``global_values`` in the title.

        ``block`` indexes all label axes of a field but the last, which holds the variables. With
        ``variables=None``, those with the largest sums of squares are drawn.
        """
        if variables is None:
            indices = select_largest_indices(np.nansum(block.values**2, axis=1), MAX_PANELS)
        else:
            indices = list(map(self._find_variable_index, variables))
        columns = [ResultColumn(block.field, (*block.label_indices, index)) for index in indices]
        number_format = "+z.2f" if block.field.diverges else ".2f"
        titles = [
            f"{view.labels(self._fit.sample.names[index])} "
            f"(global {global_values[index]:{number_format}})"
            for index in indices
        ]
        muted = view.find_muted_rows(columns[0]) if mute else None
        return view.draw_small_multiples(columns, titles, unit, muted=muted, max_columns=4)
