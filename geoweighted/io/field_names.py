"""Converts column names to field names that are unique in any letter case, and short enough."""

import re

# Patterns and replacements that shorten the names of result columns, applied in order.
_ABBREVIATIONS = [
    (r"C\(\w+\)\[(?:T\.)?(.*)\]", r"\1"),
    (r"np\.", ""),
    (r"(pc\d+)_load_", r"\1_"),
    (r"_cum_pct$", "_cum"),
    (r"Intercept", "const"),
    (r"(^|_)coef_", r"\1b_"),
    (r"(corr|rho)_(.{1,2}).*?__(.{1,3}).*", r"\1_\2_\3"),
    (r"^corr_", "cor_"),
    (r"^median_", "med_"),
    (r"_cutoff$", "_cut"),
]


def make_field_names(names: list[str], max_bytes: int | None = None) -> list[str]:
    """Return a field name for each of ``names``, unique under case folding.

    A name that is already valid is kept, the earliest first. The others are abbreviated to
    ``max_bytes`` bytes of UTF-8, if that is given, and get ``_2``, ``_3``, ... where they collide.
    """
    used_names: set[str] = set()
    field_names: dict[int, str] = {}
    for index, name in enumerate(names):
        is_valid = bool(name) and _truncate_name(name.strip(), max_bytes) == name
        if is_valid and name.casefold() not in used_names:
            field_names[index] = name
            used_names.add(name.casefold())
    for index, name in enumerate(names):
        if index not in field_names:
            stem = name.strip() if max_bytes is None else _abbreviate_name(name)
            field_names[index] = _make_unique_name(stem or "field", used_names, max_bytes)
            used_names.add(field_names[index].casefold())
    return [field_names[index] for index in range(len(names))]


def _truncate_name(name: str, max_bytes: int | None) -> str:
    """Return at most ``max_bytes`` bytes of ``name``, without splitting a UTF-8 character."""
    return name if max_bytes is None else name.encode()[:max_bytes].decode(errors="ignore")


def _abbreviate_name(name: str) -> str:
    """Apply the abbreviations, and replace punctuation and spaces with underscores."""
    for pattern, replacement in _ABBREVIATIONS:
        name = re.sub(pattern, replacement, name)
    return re.sub(r"\W+", "_", name).strip("_")


def _make_unique_name(stem: str, used_names: set[str], max_bytes: int | None) -> str:
    """Return ``stem``, truncated, and numbered if it is among the case-folded ``used_names``."""
    name = _truncate_name(stem, max_bytes)
    number = 1
    while name.casefold() in used_names:
        number += 1
        suffix = f"_{number}"
        max_stem_bytes = None if max_bytes is None else max_bytes - len(suffix)
        name = _truncate_name(stem, max_stem_bytes) + suffix
    return name
