"""Report text for GWDA."""

from collections.abc import Iterator
from itertools import islice

from ..models.gwda import LocalDiscriminantAnalysis
from .interpretation import MAX_SENTENCES, Interpretation
from .phrases import describe_range


class DiscriminantInterpretation(Interpretation[LocalDiscriminantAnalysis]):
    """Describes the held-out accuracy and the local priors."""

    method_type = LocalDiscriminantAnalysis
    loss_description = " of the log loss"

    def describe_model(self) -> Iterator[str]:
        kind = "quadratic" if self.method.is_quadratic else "linear"
        yield (
            f"We assigned rows to {len(self.method.classes)} classes by geographically weighted "
            f"{kind} discriminant analysis (Brunsdon et al. 2007) of {self.describe_variables()}."
        )

    def describe_results(self) -> Iterator[str]:
        if held_out := self.fit.diagnostics:
            yield (
                f"With its own site held out, a row gets its true class in {held_out.accuracy:.1%} "
                f"of cases (standard error {held_out.standard_error:.1%}). Always naming the "
                f"commonest class would give {held_out.majority_accuracy:.1%}."
            )
        classes = zip(self.method.classes, self.results["prior"], strict=True)
        for label, priors in islice(classes, MAX_SENTENCES):
            percent_range = describe_range(100 * priors, is_percent=True)
            yield f"The local share of {self.labels(label)} {percent_range}."
