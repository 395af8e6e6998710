"""Converts the text columns of a table to numbers.

A requested column is converted whenever all its cells are numbers. Any other column is only copied
to the output, so it is converted only if the numbers print as the same text.
"""

import pandas as pd
import pyarrow as pa

from ..exceptions import format_names
from ..messages import Message, Option
from ..spatial.censoring import CENSORING_PREFIX_PATTERN
from .read_options import ReadOptions

STRING_DTYPE = pd.StringDtype("pyarrow")
_MISSING_TOKENS = ["na", "n/a", "#n/a", "#div/0!", "#value!", "nan", "null", "none", "<null>"]
# Spaces and apostrophes, which separate thousands under either decimal mark.
_GROUP_SEPARATORS = " '\u00a0\u202f\u2019"
# In these templates, D stands for the decimal mark, and G for the other of "." and ",".
_NUMBER_TEMPLATE = (
    rf"[-+]?((\d+|[1-9]\d{{0,2}}([G{_GROUP_SEPARATORS}]\d{{3}})+)(D\d*)?|D\d+)([eE][-+]?\d+)?"
)
_NUMBER_PATTERNS = {
    ".": _NUMBER_TEMPLATE.replace("D", "[.]").replace("G", ","),
    ",": _NUMBER_TEMPLATE.replace("D", "[,]").replace("G", "."),
}
_BOOLEAN_PATTERN = "(?i:true|false)"
# Numbers as programs print them, without padding or grouping. Any 18 digits fit in an int64.
_CANONICAL_INTEGER_PATTERN = r"0|-?[1-9]\d{0,17}"
_CANONICAL_NUMBER_TEMPLATE = (
    _CANONICAL_INTEGER_PATTERN + r"|-?(0|[1-9]\d*)[D](\d*[1-9]|0)|-?[1-9]([D]\d*[1-9])?[eE][-+]\d\d"
)
_CONVENTIONAL_MARK_BY_SEPARATOR = {";": {","}, ",": {"."}}
# A float64 preserves any decimal number with this many significant digits.
_FLOAT64_DIGITS = 15
# Empirical, and affects speed only: most columns that fail a pattern do so in their first cells.
_PRECHECK_CELL_COUNT = 50


def infer_column_types(table: pd.DataFrame, separator: str, options: ReadOptions) -> pd.DataFrame:
    """Return ``table`` with its text converted to numbers or Booleans where that is safe.

    ``separator`` is that of a text file. It is empty for a workbook, whose cells have types, so
    that only the text cells of requested columns are parsed. The codes in ``options.na_values``
    are kept. Raise ValueError if the decimal mark of a requested column is ambiguous.
    """
    requested_names = options.match_requested_columns(table.columns)
    texts = {name: _extract_text_cells(table[name]) for name in table}
    for name in requested_names:
        texts[name] = _clean_requested_cells(texts[name], options.na_values)
    # As numbers, the labels 1.1 and 1.10 would be equal.
    label_names = [
        name
        for name in requested_names
        if options.is_categorical(name) and not _match_all(texts[name], _CANONICAL_INTEGER_PATTERN)
    ]
    # The limit in a censored cell, such as <0,5, is parsed like the column's other numbers.
    censoring_masks = {}
    for name in requested_names:
        is_censored = texts[name].str.contains(CENSORING_PREFIX_PATTERN)
        if is_censored.any() and name not in label_names:
            censoring_masks[name] = is_censored
            texts[name] = texts[name].str.replace(CENSORING_PREFIX_PATTERN, "", regex=True)
    candidate_marks = {
        name: [] if name in label_names else _list_valid_marks(cells, options.decimal)
        for name, cells in texts.items()
    }
    decimal_marks = _resolve_decimal_marks(texts, candidate_marks, requested_names, separator)

    typed_table = table.copy(deep=False)
    for name, cells in texts.items():
        mark = decimal_marks[name]
        if name in requested_names:
            if name in label_names and _are_numbers_or_booleans(cells):
                values = cells
            elif name in censoring_masks:
                values = _format_censored_cells(cells, mark, censoring_masks[name])
            else:
                values = _parse_requested_cells(cells, mark)
            typed_table[name] = _merge_parsed_values(table[name], values, options.na_values)
        elif separator and mark and _are_canonical_numbers(cells, mark):
            values = _parse_numbers(cells, mark)
            if _is_lossless(cells, values, mark):
                typed_table[name] = values
    return typed_table


def _list_valid_marks(cells: pd.Series, decimal: str | None) -> list[str]:
    """Return the decimal marks under which all ``cells`` are numbers, or only try ``decimal``."""
    return [mark for mark in decimal or ".," if _match_all(cells, _NUMBER_PATTERNS[mark])]


def _resolve_decimal_marks(
    texts: dict[str, pd.Series],
    candidate_marks: dict[str, list[str]],
    requested_names: list[str],
    separator: str,
) -> dict[str, str | None]:
    """Return each column's decimal mark, or None for a column that stays text.

    A column such as 1,234 is valid under both marks. It is resolved by the unambiguous requested
    columns, or else by the separator and the other columns. Its mark counts as a thousands
    separator only if the requested columns and the separator both imply that.
    """
    requested_marks = {
        candidate_marks[name][0] for name in requested_names if len(candidate_marks[name]) == 1
    }
    if separator not in requested_marks:
        # In a comma-separated file, "1,2" in an unrequested column is more likely a list.
        candidate_marks = {
            name: [] if name not in requested_names and marks == [separator] else marks
            for name, marks in candidate_marks.items()
        }
    conventional_marks = _CONVENTIONAL_MARK_BY_SEPARATOR.get(separator, set())
    unambiguous_marks = {marks[0] for marks in candidate_marks.values() if len(marks) == 1}
    likely_marks = requested_marks or (conventional_marks | unambiguous_marks) or {"."}
    is_confirmed = bool(conventional_marks) and requested_marks == conventional_marks

    decimal_marks: dict[str, str | None] = {}
    for name, marks in candidate_marks.items():
        decimal_marks[name] = marks[0] if marks else None
        if len(marks) < 2:
            continue
        ambiguous_cells = texts[name][texts[name].str.contains("[.,]")]
        if ambiguous_cells.empty:
            continue
        observed_mark = "," if "," in ambiguous_cells.iloc[0] else "."
        if is_confirmed or likely_marks == {observed_mark}:
            (decimal_marks[name],) = likely_marks
        elif name in requested_names:
            raise _make_ambiguous_mark_error(name, ambiguous_cells)
        else:
            decimal_marks[name] = None
    return decimal_marks


def _make_ambiguous_mark_error(name: str, cells: pd.Series) -> ValueError:
    return ValueError(
        Message(
            t"Column {name!r} has numbers such as {format_names(cells[:2])}, whose mark could be "
            t"a decimal or a thousands separator. Name the decimal mark: {Option('decimal', ',')} "
            t"or {Option('decimal', '.')}"
        )
    )


def _match_all(cells: pd.Series, pattern: str) -> bool:
    """Return True if every cell matches the regular expression ``pattern`` in full."""
    subsets = (cells.iloc[:_PRECHECK_CELL_COUNT], cells)
    return all(subset.str.fullmatch(f"(?:{pattern})").all() for subset in subsets)


def _extract_text_cells(column: pd.Series) -> pd.Series:
    """Return the cells that hold text, stripped, with their index labels."""
    if column.dtype == object:
        column = column[[isinstance(cell, str) for cell in column]].astype(STRING_DTYPE)
    return column.dropna().str.strip()


def _clean_requested_cells(cells: pd.Series, na_values: list[str]) -> pd.Series:
    """Drop the cells that denote a missing value, and replace Unicode minus signs."""
    is_missing = cells.str.lower().isin(_MISSING_TOKENS) | cells.isin(na_values)
    return cells[~is_missing].str.replace("\u2212", "-", regex=False)


def _are_numbers_or_booleans(cells: pd.Series) -> bool:
    patterns = (*_NUMBER_PATTERNS.values(), _BOOLEAN_PATTERN)
    return any(_match_all(cells, pattern) for pattern in patterns)


def _are_canonical_numbers(cells: pd.Series, mark: str) -> bool:
    return not cells.empty and _match_all(cells, _CANONICAL_NUMBER_TEMPLATE.replace("D", mark))


def _parse_requested_cells(cells: pd.Series, mark: str | None) -> pd.Series | None:
    """Return numbers if there is a decimal ``mark``, or else Booleans, or None for other text.

    Digit strings with a leading zero, or too long for an int64, are identifiers and stay text.
    """
    if mark is None:
        is_boolean = _match_all(cells, _BOOLEAN_PATTERN)
        return (cells.str.lower() == "true").astype("boolean") if is_boolean else None
    are_identifiers = _match_all(cells, r"\d+") and cells.str.match(r"0\d|\d{19}").any()
    return cells if are_identifiers else _parse_numbers(cells, mark)


def _format_censored_cells(
    cells: pd.Series, mark: str | None, is_censored: pd.Series
) -> pd.Series | None:
    """Return the numbers as text with a decimal point, and with ``<`` where ``is_censored``.

    Without a decimal ``mark`` the column has other text too, and the result is None.
    """
    if mark is None:
        return None
    numbers = _normalize_number_text(cells, mark)
    return numbers.mask(is_censored, "<" + numbers)


def _merge_parsed_values(
    column: pd.Series, values: pd.Series | None, na_values: list[str]
) -> pd.Series:
    """Return ``column`` with its text replaced by ``values``, or as text if that is None.

    A workbook's typed cells and the codes in ``na_values`` are kept. Other cells become missing.
    """
    if values is None:
        return column.str.lstrip(" ") if column.dtype == STRING_DTYPE else column
    unparsed_cells = column[~column.index.isin(values.index)].dropna()
    unparsed_text = _extract_text_cells(unparsed_cells)
    typed_cells = unparsed_cells.drop(unparsed_text.index)
    codes = unparsed_text[unparsed_text.isin(na_values)].astype(object)
    codes = pd.to_numeric(codes, errors="coerce").astype(object).fillna(codes)
    if len(typed_cells) or len(codes):
        merged = pd.concat([values.astype(object), typed_cells, codes])
        is_text = values.dtype == STRING_DTYPE
        values = merged.astype(STRING_DTYPE) if is_text else merged.infer_objects()
    return values.reindex(column.index)


def _normalize_number_text(cells: pd.Series, mark: str) -> pd.Series:
    """Remove the grouping of valid numbers, and replace their decimal ``mark`` by a point."""
    thousands_mark = "." if mark == "," else ","
    ignored_pattern = rf"[{thousands_mark}{_GROUP_SEPARATORS}]|^\+"
    if cells.str.contains(ignored_pattern).any():
        cells = cells.str.replace(ignored_pattern, "", regex=True)
    return cells.str.replace(",", ".") if mark == "," else cells


def _parse_numbers(cells: pd.Series, mark: str) -> pd.Series:
    """Parse valid numbers with the decimal ``mark``, as Int64 if all fit and otherwise as float."""
    cells = _normalize_number_text(cells, mark)
    if _match_all(cells, r"-?\d{1,18}"):
        return cells.astype("int64[pyarrow]").astype("Int64")
    return cells.astype("double[pyarrow]").astype(float)


def _is_lossless(cells: pd.Series, values: pd.Series, mark: str) -> bool:
    """Return True if ``values`` print as ``cells``, apart from a ".0" on every whole number."""
    if cells.str.endswith(f"{mark}0").any() and not cells.str.contains("[.,eE]").all():
        return False  # 1 and 1.0 would become equal
    is_long = cells.str.len() > _FLOAT64_DIGITS
    printed_values = pa.array(values[is_long]).cast(pa.string())
    printed_cells = pd.Series(printed_values, cells.index[is_long], STRING_DTYPE)
    printed_digits = _extract_significant_digits(printed_cells)
    return bool((printed_digits == _extract_significant_digits(cells[is_long])).all())


def _extract_significant_digits(cells: pd.Series) -> pd.Series:
    return cells.str.replace(r"[eE].*|\D", "", regex=True).str.strip("0")
