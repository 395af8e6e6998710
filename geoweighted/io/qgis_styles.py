"""Named QGIS styles for a layer of results, in a GeoPackage's table ``layer_styles``."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import cycle, islice, pairwise
from typing import NamedTuple, Self

import numpy as np

from ..results.fields import Field, LocalResults, ResultColumn, StyleSpec, UncertaintyMask
from ..results.labels import Labels
from ..results.symbology import (
    CATEGORICAL_PALETTE,
    MISSING_COLOR,
    MISSING_LABEL,
    format_legend_number,
)
from .qml import StyleRule, quote_column, quote_text, render_qml

STYLE_TABLE_NAME = "layer_styles"
_MAX_STYLES_PER_FIELD = 100  # loadings alone could otherwise add thousands to QGIS's menu
# The GeoPackage standard allows only upper-case type names.
_STYLE_TABLE_COLUMNS = """id INTEGER primary key autoincrement not null, f_table_catalog TEXT(256),
    f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
    styleName TEXT, styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
    owner TEXT(30), ui TEXT(30),
    update_time DATETIME default (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))"""


class LayerStyle(NamedTuple):
    """A named QGIS style of one column.

    Attributes
    ----------
    name, column : str
    colors : sequence of str
        The colour of each class.
    breaks : sequence of float
        The class boundaries of a numeric column.
    categories : mapping or None
        The legend label of each value of a categorical column.
    mask : UncertaintyMask or None
    mask_column, previous_mask_column : str or None
        The columns that ``mask`` tests: that of the same label, and that of the previous label.
    """

    name: str
    column: str
    colors: Sequence[str]
    breaks: Sequence[float] = ()
    categories: Mapping[str, str] | Mapping[int, str] | None = None
    mask: UncertaintyMask | None = None
    mask_column: str | None = None
    previous_mask_column: str | None = None

    def rename_columns(self, new_names: Mapping[str, str]) -> Self:
        """Return the style for a layer whose columns were renamed."""
        return self._replace(
            column=new_names[self.column],
            mask_column=self.mask_column and new_names[self.mask_column],
            previous_mask_column=self.previous_mask_column and new_names[self.previous_mask_column],
        )


def build_result_styles(results: LocalResults, labels: Labels, prefix: str) -> list[LayerStyle]:
    """Build the styles that the fields request, for columns exported with ``prefix``.

    The first style is the layer's default. A numeric column without finite values gets none.
    """
    styles = []
    for field, spec in _select_styled_fields(results):
        for column in islice(_iter_styled_columns(field, spec), _MAX_STYLES_PER_FIELD):
            if np.isfinite(column.values).any():
                style = _classify_column(column, labels, prefix, spec)
                styles.append(_attach_mask(style, results, column, prefix))
    return styles


def _select_styled_fields(results: LocalResults) -> list[tuple[Field, StyleSpec]]:
    """Return the fields that request styles, the default first, or else all exported fields."""
    exported = [field for field in results.fields.values() if field.column is not None]
    styled = [(field, field.style) for field in exported if field.style]
    if not styled:
        return [(field, StyleSpec()) for field in exported]
    return sorted(styled, key=lambda item: not item[1].is_default)


def _iter_styled_columns(field: Field, spec: StyleSpec) -> Iterator[ResultColumn]:
    """Yield the columns of ``field`` that ``spec`` selects, in its order."""
    columns = [ResultColumn(field, indices) for _, indices in field.iter_columns()]
    if spec.labels is None:
        yield from columns
        return
    for label in spec.labels:
        yield from (column for column in columns if column.labels[0] == label)


def _classify_column(
    column: ResultColumn, labels: Labels, prefix: str, spec: StyleSpec
) -> LayerStyle:
    """Build a style with a class for each category that occurs, or for each interval of values."""
    name = column.format_title(labels) + spec.name_suffix
    if spec.integer_colors:
        numbers = range(1, int(np.nanmax(column.values)) + 1)
        classes = {number: str(number) for number in numbers}
        return LayerStyle(name, prefix + column.name, spec.integer_colors, categories=classes)
    categories = column.field.categories
    if categories is None:
        values = column.values.astype(float, copy=False)
        breaks, colors = column.color_scale.compute_classes(values)
        return LayerStyle(name, prefix + column.name, colors, breaks)
    present = [categories[code] for code in np.unique(column.values) if code >= 0]
    legend_labels = {category: labels(category) for category in present}
    return LayerStyle(name, prefix + column.name, CATEGORICAL_PALETTE, categories=legend_labels)


def _attach_mask(
    style: LayerStyle, results: LocalResults, column: ResultColumn, prefix: str
) -> LayerStyle:
    """Add the column's uncertainty mask to its style, if the mask's columns are exported."""
    mask_columns = results.get_mask_columns(column)
    names = [prefix + evidence.name for evidence in mask_columns if evidence.field.column]
    if not names:
        return style
    return style._replace(
        mask=column.field.mask,
        mask_column=names[0],
        previous_mask_column=names[1] if len(names) > 1 else None,
    )


def _build_rules(style: LayerStyle) -> list[StyleRule]:
    """Build disjoint rules: one for each class, one for uncertain and one for missing values."""
    column = quote_column(style.column)
    rules = [*_iter_category_rules(style), *_iter_interval_rules(style)]
    if style.mask:
        mask_columns = filter(None, [style.mask_column, style.previous_mask_column])
        is_uncertain = _format_mask_condition(
            list(map(quote_column, mask_columns)), style.mask.threshold
        )
        rules = [
            rule._replace(condition=f"{rule.condition} and not {is_uncertain}") for rule in rules
        ]
        rules.append(StyleRule(f"{column} is not null and {is_uncertain}", style.mask.reason, None))
    return [*rules, StyleRule(f"{column} is null", MISSING_LABEL, MISSING_COLOR)]


def _format_mask_condition(evidence_names: Sequence[str], threshold: float | None) -> str:
    """Translate `UncertaintyMask.find_uncertain` to a parenthesised QGIS expression."""
    if threshold is None:
        conditions = [f"not {name}" for name in evidence_names]
    else:
        conditions = [f"({name} is not null and {name} < {threshold})" for name in evidence_names]
    return f"({' or '.join(conditions)})"


def _iter_category_rules(style: LayerStyle) -> Iterator[StyleRule]:
    """Yield a rule for each category. Colours repeat past the end of the palette."""
    for (category, label), color in zip((style.categories or {}).items(), cycle(style.colors)):
        literal = quote_text(category) if isinstance(category, str) else category
        yield StyleRule(f"{quote_column(style.column)} = {literal}", label, color)


def _iter_interval_rules(style: LayerStyle) -> Iterator[StyleRule]:
    """Yield a rule for each interval between breaks. The first and the last are open-ended."""
    column = quote_column(style.column)
    for index, (low, high) in enumerate(pairwise(style.breaks)):
        conditions = [f"{column} is not null"]
        if index > 0:
            conditions.append(f"{column} > {low!r}")
        if index < len(style.colors) - 1:
            conditions.append(f"{column} <= {high!r}")
        label = " to ".join(dict.fromkeys(map(format_legend_number, (low, high))))
        yield StyleRule(" and ".join(conditions), label, style.colors[index])


def write_styles(
    database: sqlite3.Connection,
    layer: str,
    geometry: str,
    dimension: int,
    styles: Sequence[LayerStyle],
) -> None:
    """Replace a layer's generated styles, and commit. The user's styles and default are kept.

    Parameters
    ----------
    database : sqlite3.Connection
        An open GeoPackage.
    layer, geometry : str
        The names of the layer and of its geometry column.
    dimension : int
        0 for points, 1 for lines and 2 for polygons.
    styles : sequence of LayerStyle
        The first becomes the default, unless one of the user's styles is.
    """
    if not _has_table(database, STYLE_TABLE_NAME):
        if not styles:
            return
        _create_style_table(database)
    _delete_generated_styles(database, layer)
    query = f"select styleName, useAsDefault from {STYLE_TABLE_NAME} where f_table_name = ?"
    user_styles = database.execute(query, [layer]).fetchall()
    used_names = {name for name, _ in user_styles}
    has_default = any(is_default for _, is_default in user_styles)
    insert = f"""insert into {STYLE_TABLE_NAME} (f_table_catalog, f_table_schema, f_table_name,
        f_geometry_column, styleName, styleQML, styleSLD, useAsDefault, description, owner)
        values ('', '', ?, ?, ?, ?, '', ?, ?, ?)"""
    for style in styles:
        unique_name = style.name
        while unique_name in used_names:
            unique_name += " (new)"
        qml = render_qml(_build_rules(style), dimension)
        signature = _compute_signature(qml)
        database.execute(
            insert, [layer, geometry, unique_name, qml, not has_default, unique_name, signature]
        )
        used_names.add(unique_name)
        has_default = True
    if _has_table(database, "gpkg_ogr_contents"):  # GDAL's cache of row counts
        database.execute(
            "update gpkg_ogr_contents set feature_count = null where table_name = ?",
            [STYLE_TABLE_NAME],
        )
    database.commit()


def _has_table(database: sqlite3.Connection, name: str) -> bool:
    query = "select 1 from sqlite_master where name = ? collate nocase"
    return bool(database.execute(query, [name]).fetchall())


def _create_style_table(database: sqlite3.Connection) -> None:
    """Create the style table, and register it in the GeoPackage's contents."""
    database.execute(f"create table {STYLE_TABLE_NAME} ({_STYLE_TABLE_COLUMNS})")
    database.execute(
        "insert into gpkg_contents (table_name, data_type, identifier) values (?, 'attributes', ?)",
        [STYLE_TABLE_NAME, STYLE_TABLE_NAME],
    )


def _delete_generated_styles(database: sqlite3.Connection, layer: str) -> None:
    """Delete the layer's styles that this package wrote and that have not been edited."""
    query = f"select rowid, styleQML, owner from {STYLE_TABLE_NAME} where f_table_name = ?"
    for row_id, qml, owner in database.execute(query, [layer]).fetchall():
        if owner == _compute_signature(str(qml)):
            database.execute(f"delete from {STYLE_TABLE_NAME} where rowid = ?", [row_id])


def _compute_signature(qml: str) -> str:
    """Return the ``owner`` of a generated style, whose hash no edited style matches."""
    return f"geoweighted {sha256(qml.encode()).hexdigest()[:16]}"
