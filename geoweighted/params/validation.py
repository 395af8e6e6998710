"""Checks of single option values. Each raises a ValueError that names the option and the value."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real

lazy import numpy as np

from ..messages import Message, Option


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Require ``value`` to be one of ``choices``."""
    allowed = list(choices)
    is_scalar = value is None or isinstance(value, str | Integral | np.bool_)
    if not is_scalar or value not in allowed:
        listed = ", ".join(map(repr, allowed))
        raise ValueError(Message(t"{Option(name, value)} is not one of {listed}."))


def check_count(name: str, value: object, minimum: int, keyword: str | None = None) -> None:
    """Require an integer of at least ``minimum``, or else the string ``keyword``."""
    if isinstance(value, str) and value == keyword:
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        alternative = f", or {keyword!r}" if keyword else ""
        raise ValueError(
            Message(t"{Option(name, value)} must be an integer, {minimum} or more{alternative}.")
        )


def check_between(
    name: str, value: object, low: float, high: float, keyword: str | None = None
) -> None:
    """Require a number strictly between ``low`` and ``high``, or else the string ``keyword``."""
    if isinstance(value, str) and value == keyword:
        return
    if not isinstance(value, Real) or not low < float(value) < high:
        alternative = f", or {keyword!r}" if keyword else ""
        bounds = f"above {low:g}" if high == float("inf") else f"between {low:g} and {high:g}"
        raise ValueError(Message(t"{Option(name, value)} must be a number {bounds}{alternative}."))


def check_thread_count(name: str, value: object) -> None:
    """Require a nonzero integer, as scikit-learn's ``n_jobs`` is."""
    if not isinstance(value, Integral) or not value:
        raise ValueError(
            Message(t"{Option(name, value)} must be a number of threads, or -1 for all cores.")
        )


def check_seed(name: str, value: object) -> None:
    """Require a value that ``numpy.random.default_rng`` accepts."""
    try:
        np.random.default_rng(value)  # type: ignore[arg-type]
    except TypeError, ValueError:
        raise ValueError(
            Message(t"{Option(name, value)} must be a non-negative integer, a Generator or None.")
        ) from None


def check_text(name: str, value: object) -> None:
    """Require a string."""
    if not isinstance(value, str):
        raise ValueError(Message(t"{Option(name, value)} must be a string."))


def check_mapping(name: str, value: object, example: Mapping[str, object]) -> None:
    """Require a mapping. The message shows ``example``."""
    if not isinstance(value, Mapping):
        raise ValueError(Message(t"{Option(name, value)} must be a mapping, such as {example}."))


def check_component_rule(name: str, value: object) -> None:
    """Require a positive integer, a fraction between 0 and 1, ``"auto"`` or ``"kaiser"``."""
    if isinstance(value, str):
        is_valid = value in ("auto", "kaiser")
    elif isinstance(value, Integral):
        is_valid = not isinstance(value, bool) and int(value) >= 1
    else:
        is_valid = isinstance(value, Real) and 0 < float(value) < 1
    if not is_valid:
        raise ValueError(
            Message(
                t"{Option(name, value)} must be an integer, 1 or more, a fraction between 0 and 1, "
                t"'auto' or 'kaiser'."
            )
        )
