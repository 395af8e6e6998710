"""Report text for GWSummary."""

from collections.abc import Iterator
from itertools import islice

from ..models.gwsummary import LocalSummaryStatistics
from .interpretation import MAX_SENTENCES, Interpretation
from .phrases import describe_range


class SummaryInterpretation(Interpretation[LocalSummaryStatistics]):
    """Describes the local means and correlations."""

    method_type = LocalSummaryStatistics

    def describe_model(self) -> Iterator[str]:
        yield (
            "We computed geographically weighted summary statistics (Brunsdon et al. 2002) of "
            f"{self.describe_variables()}."
        )

    def describe_results(self) -> Iterator[str]:
        results = self.results
        variables = zip(self.fit.sample.names, results["mean"], strict=True)
        for name, means in islice(variables, MAX_SENTENCES):
            yield f"The local mean of {self.labels(name)} {describe_range(means)}."
        pair_labels = results.fields["corr"].labels[0]
        pairs = zip(
            pair_labels, self.method.list_test_rows("spatial"), results["corr"], strict=True
        )
        for pair, tested_name, correlations in islice(pairs, MAX_SENTENCES):
            yield (
                f"The correlation of {self.labels(pair)} {describe_range(correlations)}. "
                f"{self.describe_test(tested_name)}"
            )
