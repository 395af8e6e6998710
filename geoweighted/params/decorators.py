"""Applies `ParameterSpec`s to functions and docstrings."""

import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from functools import wraps

from .spec import HelpGroup, ParameterSpec, get_parameter_specs, validate_parameters

_PLACEHOLDER = re.compile(r"^\$(\w+)$", re.MULTILINE)
_DOCSTRING_WIDTH = 88


def format_docstring_entry(spec: ParameterSpec) -> str:
    """Return the numpydoc entry of an option."""
    default = "optional" if spec.default is None else f"default {spec.default!r}"
    text = textwrap.fill(
        spec.help, _DOCSTRING_WIDTH, initial_indent="    ", subsequent_indent="    "
    )
    return f"{spec.name} : {spec.type.description}, {default}\n{text}"


def expand_docstring(docstring: str | None, entries: Mapping[str, str]) -> str | None:
    """Replace each line ``$name`` by ``entries[name]``. Under ``python -OO`` there is no text."""
    return docstring and _PLACEHOLDER.sub(lambda match: entries[match[1]], docstring)


def format_constructor_entries(owner: type) -> str:
    """Return the numpydoc entries of a class's options: positional ones first, then by group."""
    arguments = inspect.signature(owner, annotation_format=Format.FORWARDREF).parameters
    specs = sorted(
        get_parameter_specs(owner).values(),
        key=lambda spec: (arguments[spec.name].kind, list(HelpGroup).index(spec.group)),
    )
    return "\n".join(map(format_docstring_entry, specs))


def with_parameters[**Arguments, Returned](
    *parameter_sets: type, entries: Mapping[str, str] = frozendict()
) -> Callable[[Callable[Arguments, Returned]], Callable[Arguments, Returned]]:
    """Validate a function's arguments on each call, and expand its docstring's ``$name`` lines.

    Parameters
    ----------
    *parameter_sets : subclasses of ParameterSet
        They declare the arguments of the same names. Other arguments are checked if they are
        annotated as ``bool``, as a ``Literal`` or with a `ValueType`.
    entries : mapping, optional
        Docstring entries for arguments that no parameter set declares.
    """
    declared = _merge_specs(parameter_sets)
    all_entries = {name: format_docstring_entry(spec) for name, spec in declared.items()}
    all_entries |= entries

    def decorate(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
        positional_names = function.__code__.co_varnames[: function.__code__.co_argcount]

        @wraps(function)
        def validate_and_call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
            values = dict(zip(positional_names, args, strict=False)) | kwargs
            validate_parameters({**get_parameter_specs(function), **declared}, values)
            return function(*args, **kwargs)

        validate_and_call.__doc__ = expand_docstring(function.__doc__, all_entries)
        return validate_and_call

    return decorate


def _merge_specs(parameter_sets: Iterable[type]) -> dict[str, ParameterSpec]:
    return {
        name: spec
        for parameter_set in parameter_sets
        for name, spec in get_parameter_specs(parameter_set).items()
    }
