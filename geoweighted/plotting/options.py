"""The options that plot methods share, and the decorator of those methods."""

from collections.abc import Callable
from functools import wraps
from typing import TypedDict

from matplotlib.colors import Colormap

from ..params.decorators import with_parameters
from ..results.labels import LabelMapping, Labels
from ..spatial.datetimes import TimeLike
from .style import use_plot_style


class MapOptions(TypedDict, total=False):
    """The keyword arguments that every map takes."""

    cmap: str | Colormap | None
    scheme: str | None
    k: int
    vmin: float | None
    vmax: float | None
    at: object
    time: TimeLike | None
    labels: LabelMapping


_AX_ENTRY = """\
ax : Axes, array of Axes or Figure, optional
    The Axes to draw on, one Axes to divide into panels, or a Figure to fill. By default a
    new figure."""
_LABELS_ENTRY = """\
labels : mapping, optional
    Display names for variables and classes."""
_MAP_ENTRIES = """\
cmap : str or Colormap, optional
    A Matplotlib colormap.
scheme : str, optional
    A mapclassify scheme, such as ``"quantiles"``. It needs the ``explore`` extra.
k : int, default 5
    The number of classes of ``scheme``.
vmin, vmax : float, optional
    The ends of the colour scale, in the units of the mapped values.
at : layer or raster, optional
    Draw the results at these places, such as a `geoweighted.grid`.
time : number, str or datetime, optional
    The date to draw, for a model that was fitted with ``time``."""
_DOCSTRING_ENTRIES = {
    "chart_options": f"{_AX_ENTRY}\n{_LABELS_ENTRY}",
    "map_options": f"{_AX_ENTRY}\n{_LABELS_ENTRY}\n{_MAP_ENTRIES}",
    "component": 'component : str or int, default "pc1"\n    A retained component, or its number.',
    "mute": "mute : bool, default True\n    Mark the places where the result is uncertain.",
    "rotated_component": (
        'component : str or int, default "rc1"\n    A rotated component, or its number.'
    ),
    "mute_theme": (
        "mute : bool, default True\n"
        "    Mark the places that lack the theme: their congruence is below 0.85."
    ),
    "place": "place : hashable\n    The index label of a row that has results.",
    "predictor": (
        "predictor : str, optional\n"
        "    The predictor on the x axis, by default the first. Others are held at their medians."
    ),
    "chart_axes": "Axes\n    The chart.",
    "map_axes": "Axes or ndarray of Axes\n    The map, or one for each period of a dated model.",
}


def plot_method[**Arguments, Returned](
    method: Callable[Arguments, Returned],
) -> Callable[Arguments, Returned]:
    """Validate a plot's arguments, apply the package's style, and expand its docstring."""
    validated_method = with_parameters(entries=_DOCSTRING_ENTRIES)(method)

    @wraps(validated_method)
    def draw_with_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        Labels.from_mapping(kwargs.get("labels"))  # type: ignore[arg-type]
        with use_plot_style():
            return validated_method(*args, **kwargs)

    return draw_with_style


def check_map_options(options: MapOptions) -> None:
    """Raise TypeError for a keyword argument that maps do not take."""
    for name in options:
        if name not in MapOptions.__optional_keys__:
            known_names = ", ".join(MapOptions.__annotations__)
            raise TypeError(
                f"The map got an unexpected keyword argument {name!r}. Maps take {known_names}."
            )
