"""The results computed after a fit: a test, intervals, an index, regions or outliers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .fields import LocalResults


@dataclass(frozen=True, eq=False)
class PostEstimationResults:
    """A fit's results, extended by its post-estimation methods.

    Attributes
    ----------
    results : LocalResults
        The fields of the fit, and those that were added.
    test : StationarityTest or None
        The latest test of spatial variation.
    options : mapping
        The arguments of the latest call of each post-estimation method, by the method's name.
    """

    results: LocalResults
    test: Any = None
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def with_results(self, name: str, results: LocalResults, **options: object) -> Self:
        """Return a copy with the ``results`` and ``options`` of the method called ``name``."""
        return replace(
            self, results=self.results | results, options={**self.options, name: options}
        )
