"""The base class of the sentences that a report says about one kind of model."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from ..exceptions import format_count
from ..models.fitted_model import FittedModel
from ..models.method import Method
from ..results.fields import LocalResults
from ..results.labels import Labels
from ..results.post_estimation import PostEstimationResults
from ..results.summary import Section, Summary
from .phrases import describe_range, join_names

MAX_SENTENCES = 12  # of one kind. The tables and figures hold the rest.
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Interpretation[MethodType: Method]:
    """Puts a fit into words. This class suits any model, and a subclass knows one.

    Attributes
    ----------
    method_type : type
        The `Method` that the class describes.
    loss_description : str
        Follows "chosen by cross-validation", to say of what.
    """

    method_type: ClassVar[type] = Method
    loss_description: ClassVar[str] = ""

    fit: FittedModel[MethodType]
    findings: PostEstimationResults
    summary: Summary
    labels: Labels

    @property
    def method(self) -> MethodType:
        """The fitted method."""
        return self.fit.method

    @property
    def results(self) -> LocalResults:
        """The fit's results and the post-estimation results."""
        return self.findings.results

    def describe_model(self) -> Iterator[str]:
        """Yield the sentences of the methods paragraph that say what was fitted."""
        yield f"{self.method.title} was applied to {self.describe_variables()}."

    def describe_spatial_test(self, draw_count: int) -> Iterator[str]:
        """Yield the sentences of the methods paragraph on the test under ``null="spatial"``."""
        yield (
            f"Spatial variation was tested against {draw_count:,} simulated stationary layers with "
            "the data's autocorrelation, by smoothing the products of each row's contrasts with "
            "its neighbours at several scales, independently of the bandwidth."
        )

    def describe_post_estimation(self) -> Iterator[str]:
        """Yield the sentences of the methods paragraph on the model's own further steps."""
        yield from ()

    def describe_results(self) -> Iterator[str]:
        """Yield the main findings, one paragraph at a time."""
        for name, field in list(self.results.get_column_fields().items())[:MAX_SENTENCES]:
            if field.values.dtype.kind == "f":
                yield f"{self.labels.format_column(name)} {describe_range(field.values)}."

    def list_verdicts(self) -> list[str]:
        """Return the findings that the model's summary states too."""
        return []

    def build_sections(self) -> dict[str, Section]:
        """Return the model's own sections, by title. They precede the summary's tables."""
        return {}

    def describe_variables(self, names: Iterable[Hashable] | None = None) -> str:
        """Return ``a and b (n = 506)``, by default for the sample's variables."""
        sample = self.fit.sample
        labels = [self.labels(name) for name in (sample.names if names is None else names)]
        return f"{join_names(labels) if labels else 'a constant'} (n = {len(sample):,})"

    def describe_test(self, name: str) -> str:
        """Return the sentence on whether the tested result ``name`` varies over space."""
        test = self.findings.test
        if test is None or name not in test.p_values:
            return "Whether it varies more than chance would allow was not tested."
        p_value = test.p_values[name]
        if not p_value <= SIGNIFICANCE_LEVEL:  # also if it is NaN
            return (
                f"Its variation is no more than chance would give (p = {p_value:.2g}), so its map "
                "is not a finding."
            )
        significant_count = int((test.local_p_values[name] <= SIGNIFICANCE_LEVEL).sum())
        places = format_count(significant_count, "place") if significant_count else "no place"
        return (
            f"Its variation is more than chance would give (p = {p_value:.2g}), and {places} can "
            "be singled out."
        )
