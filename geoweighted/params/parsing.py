"""Parsers from the text of a command-line option to its Python value. Each raises ValueError."""

import csv

_POLARITIES = {"1": 1, "+1": 1, "+": 1, "-1": -1, "-": -1}


def parse_names(text: str) -> list[str]:
    """Split a comma-separated list, in which a name that holds a comma is in double quotes."""
    cells = next(csv.reader([text], skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]


def parse_mapping(text: str) -> dict[str, str]:
    """Parse ``A=x,B=y``."""
    items = parse_names(text)
    if not all("=" in item for item in items):
        raise ValueError(f"write each item as NAME=VALUE, not {text!r}")
    return dict(item.rpartition("=")[::2] for item in items)


def parse_number(text: str) -> float:
    """Parse a number, as an ``int`` if it has no fraction. ``global`` is infinity."""
    try:
        value = float("inf" if text.lower() == "global" else text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None
    return int(value) if value.is_integer() else value


def parse_number_or_keyword(text: str) -> float | str:
    """Parse a number, or return a keyword such as ``auto`` in lower case."""
    return text.lower() if text.isalpha() else parse_number(text)


def parse_candidates(text: str) -> float | list[float] | dict[str, float] | None:
    """Parse one number, a list of candidates, or ``TERM=N`` pairs."""
    if "=" in text:
        return {term: parse_number(value) for term, value in parse_mapping(text).items()}
    items = parse_names(text)
    if any(len(item) > 1 and item[0] == "0" and item.isdigit() for item in items[1:]):
        raise ValueError("commas separate candidates: write 5000, not 5,000")
    numbers = [parse_number(item) for item in items]
    return numbers[0] if len(numbers) == 1 else numbers or None


def parse_preprocess(text: str) -> str | dict[str, str]:
    """Parse one transformation for all variables, or ``A=log,B=clr``."""
    return parse_mapping(text) if "=" in text else text


def parse_number_or_auto(text: str) -> float | None:
    """Parse a number, or ``auto`` as None."""
    return None if text.lower() == "auto" else parse_number(text)


def parse_themes(text: str) -> dict[str, list[str]]:
    """Parse ``X=A,B,Y=C,D``, in which each ``NAME=`` starts a theme's list of variables."""
    themes: dict[str, list[str]] = {}
    for item in parse_names(text):
        if "=" in item:
            theme, _, item = map(str.strip, item.partition("="))
            if theme in themes:
                raise ValueError(f"the theme {theme!r} occurs twice")
            themes[theme] = []
        elif not themes:
            raise ValueError(f"start with a theme's name, as in housing={item}")
        themes[theme].append(item)
    return themes


def parse_polarity(text: str) -> dict[str, int]:
    """Parse ``A=1,B=-1``."""
    signs = parse_mapping(text)
    if not set(signs.values()) <= set(_POLARITIES):
        raise ValueError("each polarity must be 1 or -1")
    return {name: _POLARITIES[sign] for name, sign in signs.items()}
