"""The estimators' public result attributes, such as ``coef_``."""

from collections.abc import Callable
from typing import Any, Protocol, Self, overload

import pandas as pd

from ..models.fitted_model import FittedModel


class _HasFittedModel(Protocol):
    _attribute_cache: dict[str, Any]

    @property
    def _fitted_model(self) -> FittedModel[Any]: ...


class FittedAttribute[Value]:
    """A descriptor that reads a value from the fitted model once, and caches it on the instance.

    The value is a copy, so a user who edits it changes no other result.
    """

    def __init__(self, read: Callable[[FittedModel[Any]], Value]) -> None:
        self._read = read
        self.__doc__ = None  # the estimator's own docstring describes it

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, estimator: None, owner: type) -> Self: ...

    @overload
    def __get__(self, estimator: _HasFittedModel, owner: type) -> Value: ...

    def __get__(self, estimator: _HasFittedModel | None, owner: type) -> Value | Self:
        if estimator is None:
            return self
        fit = estimator._fitted_model  # noqa: SLF001
        cache = estimator._attribute_cache  # noqa: SLF001
        if self._name not in cache:
            with fit.params.parallel_context():
                cache[self._name] = self._read(fit)
        return cache[self._name]


def expose_frame(field_name: str, levels: list[str] | None = None) -> FittedAttribute[pd.DataFrame]:
    """Return an attribute that gives a field as a DataFrame, or None if the fit lacks it."""
    return FittedAttribute(
        lambda fit: (
            fit.results.get_field_frame(field_name, levels) if field_name in fit.results else None
        )
    )


def expose_series(field_name: str) -> FittedAttribute[pd.Series]:
    """Return an attribute that gives a field with one value for each row as a Series."""
    return FittedAttribute(
        lambda fit: fit.results.build_series(fit.results[field_name], field_name)
    )
