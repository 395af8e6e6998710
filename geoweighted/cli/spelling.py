"""Spells the option references of a `Message` as the command line takes them."""

from collections.abc import Mapping

from ..messages import Hint, Reference
from ..params.spec import ParameterSpec


def get_flag(spec: ParameterSpec) -> str:
    """Return the long flag of an option, without any negation."""
    return (spec.flag or spec.name).split()[-1].partition("/")[0]


def format_reference(specs: Mapping[str, ParameterSpec], reference: Reference) -> str:
    """Return ``--fixed`` for ``fixed=True``, or Python's spelling if ``specs`` lack the option."""
    if isinstance(reference, Hint):
        return reference.command_line
    if reference.name not in specs:
        return str(reference)
    spec = specs[reference.name]
    flag = get_flag(spec)
    if reference.value is ... or reference.value is True:
        return flag
    if reference.value is False:
        return (spec.flag or "").partition("/")[2] or f"--no-{flag.removeprefix('--')}"
    return f"{flag} {_format_value(reference.value)}"


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={item}" for key, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
