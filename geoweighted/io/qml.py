"""QML, the XML format of QGIS styles, for a rule-based renderer."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from ..results.symbology import MISSING_COLOR

# The symbol type and the symbol layer class, for points, lines and polygons.
_SYMBOL_TYPES = (("marker", "SimpleMarker"), ("line", "SimpleLine"), ("fill", "SimpleFill"))
_OUTLINE_OPTIONS = {"outline_color": "90,90,90,110", "outline_width": "0.1"}


class StyleRule(NamedTuple):
    """One legend entry.

    Attributes
    ----------
    condition : str
        The QGIS expression that selects the rows.
    label : str
    color : str or None
        As ``#rrggbb``. With None, points are hollow, lines dotted and polygons hatched.
    """

    condition: str
    label: str
    color: str | None


def quote_column(name: str) -> str:
    """Return a column reference for a QGIS expression."""
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    """Return a string literal for a QGIS expression."""
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def render_qml(rules: Sequence[StyleRule], dimension: int) -> str:
    """Return a style for points (``dimension`` 0), lines (1) or polygons (2)."""
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="RuleRenderer")
    rule_elements = SubElement(renderer, "rules", key="rules")
    symbol_elements = SubElement(renderer, "symbols")
    for index, rule in enumerate(rules):
        key = str(index)
        SubElement(
            rule_elements, "rule", key=key, symbol=key, filter=rule.condition, label=rule.label
        )
        _add_symbol(symbol_elements, key, dimension, rule.color)
    # XML cannot hold control characters, even escaped.
    return tostring(root, "unicode").translate(dict.fromkeys(range(32), " "))


def _add_symbol(parent: Element, name: str, dimension: int, color: str | None) -> None:
    """Append a symbol with one symbol layer to ``parent``."""
    symbol_type, layer_class = _SYMBOL_TYPES[dimension]
    symbol = SubElement(parent, "symbol", name=name, type=symbol_type, alpha="1")
    layer = SubElement(symbol, "layer", {"class": layer_class, "enabled": "1"})
    options = SubElement(layer, "Option", type="Map")
    for key, value in _build_symbol_options(dimension, color).items():
        SubElement(options, "Option", name=key, value=value, type="QString")


def _build_symbol_options(dimension: int, color: str | None) -> dict[str, str]:
    """Return the properties of a symbol layer. Sizes are in millimetres."""
    rgb = ",".join(map(str, bytes.fromhex((color or MISSING_COLOR).removeprefix("#"))))
    if dimension == 0:
        return {
            "name": "circle",
            "size": "1.8" if color else "1.2",
            "color": f"{rgb},{255 if color else 0}",
            **_OUTLINE_OPTIONS,
        }
    if dimension == 1:
        line_style = "solid" if color else "dot"
        return {"line_color": f"{rgb},255", "line_width": "0.6", "line_style": line_style}
    return {"color": f"{rgb},255", "style": "solid" if color else "b_diagonal", **_OUTLINE_OPTIONS}
