"""The options for reading a table or layer, and the matching of names in them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from ..exceptions import format_names
from ..messages import Message, Option

_MAX_LISTED_LAYERS = 50


def normalize_name(name: object) -> str:
    """Return the key by which names are matched: case-folded, with whitespace collapsed."""
    return " ".join(str(name).split()).casefold()


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table or layer.

    Attributes
    ----------
    requested_columns : list of str
        The columns that the model uses. They locate the header row, and are parsed as numbers
        wherever possible. Names that the file lacks are ignored.
    layer : str, optional
        The layer, sheet or archive member to read. It is required if there are several.
    encoding : str, optional
        The text encoding. The default is the one that the file declares, or UTF-8.
    decimal : {".", ","}, optional
        The decimal mark. By default it is inferred, and ambiguous numbers are an error.
    na_values : list of str
        Codes for missing values in the requested columns.
    has_header : bool
        If False, the columns of a text table or sheet are named ``column1``, ``column2``, ...
    layer_option : Option
        The option that sets ``layer``, for error messages.
    categorical_columns : list of str
        The requested columns that hold category labels.
    """

    requested_columns: list[str] = field(default_factory=list)
    layer: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    na_values: list[str] = field(default_factory=list)
    has_header: bool = True
    layer_option: Option = field(default=Option("input_layer"))
    categorical_columns: list[str] = field(default_factory=list)

    def match_requested_columns(self, names: Collection[str]) -> list[str]:
        """Return those of ``names`` that are requested: exactly, or else after normalization."""
        unmatched_keys = {
            normalize_name(name) for name in self.requested_columns if name not in names
        }
        return [
            name
            for name in names
            if name in self.requested_columns or normalize_name(name) in unmatched_keys
        ]

    def is_categorical(self, name: str) -> bool:
        """Return True if the column ``name`` is among ``categorical_columns``."""
        return normalize_name(name) in map(normalize_name, self.categorical_columns)

    def select_layer(self, names: list[str]) -> str:
        """Return the one of ``names`` that matches ``layer``, or the only one if that is None."""
        if not names:
            raise ValueError("It is empty, or holds no layer or table.")
        if self.layer is None:
            matches = names
            problem = f"{len(names)} layers"
        else:
            matches = [name for name in names if normalize_name(name) == normalize_name(self.layer)]
            problem = f"{len(matches) or 'no'} layers named {self.layer!r}"
        if len(matches) != 1:
            choices = format_names(names, _MAX_LISTED_LAYERS)
            raise ValueError(
                Message(t"It has {problem}. Choose with {self.layer_option}: {choices}.")
            )
        return matches[0]
