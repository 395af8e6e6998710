"""Error and warning text that carries the names of parameters as data.

The same message reads ``fixed=True`` in Python and ``--fixed`` on the command line::

    raise ValueError(Message(t"{count} is too many. For a distance, add {Option('fixed', True)}."))
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Self


@dataclass(frozen=True)
class Option:
    """A reference to the parameter ``name``. Without a ``value``, it prints as the bare name."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


@dataclass(frozen=True)
class Hint:
    """Advice whose wording differs between the Python API and the command line."""

    python: str
    command_line: str

    def __str__(self) -> str:
        return self.python


type Reference = Option | Hint
type ReferenceFormatter = Callable[[Reference], str]

_formatter: ContextVar[ReferenceFormatter] = ContextVar("reference_formatter", default=str)


class Message(str):
    """A string in Python's spelling, which keeps its `Option` and `Hint` references in ``parts``.

    The template may also interpolate another `Message`, or an exception that holds one. Ordinary
    string operations return a plain ``str``, so join messages with a template, not with ``+``.
    """

    parts: tuple[str | Reference, ...]

    def __new__(cls, template: Template | str) -> Self:
        items = [template] if isinstance(template, str) else template
        parts = tuple(part for item in items for part in _split_into_parts(item))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


def _split_into_parts(item: object) -> tuple[str | Reference, ...]:
    """Flatten a template's item to strings, and the `Option` and `Hint` references within it."""
    match item:
        case Interpolation(value, _, None, ""):
            return _split_into_parts(value)
        case Interpolation(value, _, conversion, format_spec):
            return (format(convert(value, conversion), format_spec),)
        case Option() | Hint():
            return (item,)
        case Message(parts=parts) | BaseException(args=[Message(parts=parts)]):
            return parts
    return (str(item),)


def render_message(message: object) -> str:
    """Return the text of a string, exception or warning in the active interface's spelling."""
    format_reference = _formatter.get()
    return "".join(
        part if isinstance(part, str) else format_reference(part)
        for part in _split_into_parts(message)
    )


@contextmanager
def use_reference_formatter(formatter: ReferenceFormatter) -> Iterator[None]:
    """Make `render_message` format references with ``formatter`` inside the block."""
    with _formatter.set(formatter):
        yield
