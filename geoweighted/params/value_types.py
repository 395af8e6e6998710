"""The types of option values: how each is described, validated and parsed from text."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path

from . import parsing, validation


class ColumnReference(Enum):
    """The part of a value that names input columns, which a workflow matches in any case."""

    ITEMS = auto()  # the string, or each item of the list
    KEYS = auto()
    VALUES = auto()
    VALUE_LISTS = auto()  # each item of each value
    TERMS = auto()  # the items or keys name regression terms, which may be columns


@dataclass(frozen=True)
class ValueType:
    """The type of an option.

    Attributes
    ----------
    description : str
        The type as a numpydoc entry shows it.
    check : callable, optional
        Called with the option's name and value. None if the check needs the data, so that the code
        that reads the value makes it.
    parse : callable
        Converts command-line text.
    metavar : str
        Stands for the value in ``--help``.
    choices : tuple
        The allowed values, if they can be listed.
    columns : ColumnReference, optional
    must_exist : bool
        Whether the value is the path of an input file.
    """

    description: str
    check: Callable[[str, object], None] | None = None
    parse: Callable[[str], object] = str
    metavar: str = "TEXT"
    choices: tuple[object, ...] = ()
    columns: ColumnReference | None = None
    must_exist: bool = False


def make_choice_type(*choices: object) -> ValueType:
    """Return the type of an option that takes one of ``choices``."""
    description = "{" + ", ".join(map(repr, choices)) + "}"
    check = partial(validation.check_choice, choices=choices)
    return ValueType(description, check, choices=choices)


def make_count_type(minimum: int, keyword: str | None = None) -> ValueType:
    """Return the type of an integer of at least ``minimum``, or the string ``keyword``."""
    check = partial(validation.check_count, minimum=minimum, keyword=keyword)
    description = f"int or {keyword!r}" if keyword else "int"
    return ValueType(description, check, parsing.parse_number_or_keyword, "N")


def make_interval_type(low: float, high: float, keyword: str | None = None) -> ValueType:
    """Return the type of a number strictly between two bounds, or the string ``keyword``."""
    check = partial(validation.check_between, low=low, high=high, keyword=keyword)
    description = f"float or {keyword!r}" if keyword else "float"
    return ValueType(description, check, parsing.parse_number_or_keyword, "X")


def make_mapping_type(
    example: Mapping[str, object],
    columns: ColumnReference,
    parse: Callable[[str], object] = parsing.parse_mapping,
) -> ValueType:
    """Return the type of a mapping. ``example`` appears in errors and in ``--help``."""
    metavar = ",".join(f"{key}={value}" for key, value in example.items())
    check = partial(validation.check_mapping, example=example)
    return ValueType("mapping", check, parse, metavar, columns=columns)


BOOLEAN = ValueType(
    "bool", partial(validation.check_choice, choices=(True, False)), choices=(True, False)
)
TEXT = ValueType("str", validation.check_text)
NAME = ValueType("str", validation.check_text, metavar="NAME")
NAMES = ValueType("list of str", parse=parsing.parse_names, metavar="A,B")
PROPORTION = make_interval_type(0, 1)
POSITIVE_NUMBER = make_interval_type(0, math.inf)
POSITIVE_INT = make_count_type(1)
NON_NEGATIVE_INT = make_count_type(0)
THREAD_COUNT = ValueType("int or None", validation.check_thread_count, parsing.parse_number, "N")
SEED = ValueType("int, Generator or None", validation.check_seed, parsing.parse_number, "N")

COLUMN = ValueType("column name or array-like", metavar="COLUMN", columns=ColumnReference.ITEMS)
COLUMNS = ValueType(
    "list of column names",
    parse=parsing.parse_names,
    metavar="A,B,C",
    columns=ColumnReference.ITEMS,
)
TERMS = ValueType(
    "list of str", parse=parsing.parse_names, metavar="A,B", columns=ColumnReference.TERMS
)
OUTPUT_PATH = ValueType("str or Path", parse=Path, metavar="PATH")


def make_input_file_type(description: str) -> ValueType:
    """Return the type of a Python object that the command line reads from a file."""
    return ValueType(description, parse=Path, metavar="PATH", must_exist=True)
