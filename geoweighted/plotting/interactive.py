"""An interactive map of one column, through GeoPandas and folium."""

from typing import Any

import geopandas as gpd
import pandas as pd

from ..exceptions import import_extra
from ..models.fitted_model import FittedModel
from ..results.fields import LocalResults
from ..results.symbology import MISSING_COLOR, ColorScale
from ..spatial.datetimes import TimeLike
from ..spatial.sample import Sample
from ..spatial.validation import to_float_array
from .periods import Period, find_nearest_period

_MAX_ROWS = 200_000  # empirical: the page embeds every shape, and a larger one stalls a browser
# folium puts names into HTML, JavaScript and templates unescaped, so the special characters of
# those are replaced by their full-width forms.
_FULL_WIDTH_TRANSLATION = str.maketrans("<>&\"'`{}\\$", "＜＞＆＂＇｀｛｝＼＄")  # noqa: RUF001


def build_interactive_map(
    fit: FittedModel, column: str, time: TimeLike | None, **options: Any
) -> Any:
    """Return a folium map of one column. ``options`` go to ``GeoDataFrame.explore``.

    A dated model is drawn for the period of ``time``, by default the latest.
    """
    for module in ("folium", "mapclassify"):
        import_extra(module, "explore")
    results = fit.results
    row_count = len(results.places.table)
    if row_count > _MAX_ROWS:
        raise ValueError(
            f"A browser cannot draw {row_count:,} shapes; the limit is {_MAX_ROWS:,}. Use "
            "plot.map(column), or to_raster."
        )
    values = results.get_column(column).reset_index(drop=True)
    defaults: dict[str, Any] = {"missing_kwds": {"color": MISSING_COLOR}}
    if values.dtype.kind in "fiu":
        defaults |= _build_color_options(results, column, values, "scheme" in options)
    else:
        values = values.map(_sanitize_text, na_action="ignore")
    period = _select_period(fit.sample, time)
    suffix = f", {period.label}" if period else ""
    name = _sanitize_text(column) + suffix
    layer = _build_layer(results, column, name, values)
    if period:
        layer = layer[period.row_mask]
    layer = layer[~(layer.geometry.isna() | layer.is_empty)]
    caption = _sanitize_text(results.get_column_title(column)) + suffix
    options["legend_kwds"] = {"caption": caption, **options.get("legend_kwds", {})}
    return layer.explore(name, **{**defaults, **options})


def _build_color_options(
    results: LocalResults, column: str, values: pd.Series, has_scheme: bool
) -> dict[str, object]:
    """Return the colormap of a numeric column, and its range unless a scheme classifies it."""
    result_column = results.find_result_column(column)
    scale = result_column.color_scale if result_column else ColorScale()
    numbers = to_float_array(values)
    colormap = scale.select_colormap(numbers)
    if has_scheme:
        return {"cmap": colormap}
    low, high = scale.compute_range(numbers)
    return {"cmap": colormap, "vmin": low, "vmax": high}


def _select_period(sample: Sample, time: TimeLike | None) -> Period | None:
    """Return the period of ``time``, the latest one without it, or None for an undated model."""
    if time is not None:
        return find_nearest_period(sample, sample.parse_time(time))
    if sample.source.time_axis:
        return find_nearest_period(sample, sample.spatial_index.times_or_zeros.max())
    return None


def _build_layer(
    results: LocalResults, column: str, name: str, values: pd.Series
) -> gpd.GeoDataFrame:
    """Return the tooltip's columns: the row label, ``values`` as ``name``, and any mask."""
    label_column = "row " if name == "row" else "row"
    columns = {label_column: results.places.table.index.map(_sanitize_text), name: values}
    result_column = results.find_result_column(column)
    if result_column and result_column.field.mask:
        is_uncertain = results.find_uncertain_rows(result_column)
        if is_uncertain is not None:
            columns[_sanitize_text(result_column.field.mask.reason)] = is_uncertain
    return gpd.GeoDataFrame(columns, geometry=results.places.to_layer().geometry.array)


def _sanitize_text(text: object) -> str:
    return str(text).translate(_FULL_WIDTH_TRANSLATION)
