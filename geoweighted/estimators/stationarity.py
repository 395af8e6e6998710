"""The method ``stationarity_test``, for the estimators that support it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, override

from ..inference.stationarity import NullHypothesis, StationarityTest
from ..models.stationarity import SupportsStationarityTest, run_stationarity_test
from ..params.estimators import Seed
from ..params.post_estimation import STATIONARITY_TEST, StationarityTestParameters
from ..report.page import add_verdicts
from ..results.fields import Field, LocalResults
from ..results.labels import LabelMapping, Labels
from ..results.summary import Summary
from .geographic import GeographicModel
from .operation import operation


class StationarityTestMixin[MethodType: SupportsStationarityTest](GeographicModel[MethodType]):
    """Adds the test of spatial variation to a geographic model."""

    def _declare_findings(
        self, method: MethodType, name: str, options: Mapping[str, Any]
    ) -> Mapping[str, Field]:
        if name != STATIONARITY_TEST.method:
            return super()._declare_findings(method, name, options)
        names = method.list_test_rows(options.get("null", StationarityTestParameters.null))
        labels = [label.replace(" loadings", "_loadings") for label in names]
        return {"local_p": Field("local_p_{}", [labels], title="Local p-value of {}")}

    @override
    def summary(self, *, labels: LabelMapping = None) -> Summary:
        summary = super().summary(labels=labels)
        with self._fitted_model.params.parallel_context():
            return add_verdicts(
                summary, self._fitted_model, self.findings_, Labels.from_mapping(labels)
            )

    @operation(StationarityTestParameters)
    def stationarity_test(
        self,
        permutations: int = StationarityTestParameters.permutations,
        random_state: Seed = None,
        *,
        null: NullHypothesis = StationarityTestParameters.null,
        search: bool = False,
    ) -> StationarityTest:
        """Test whether the results vary more than they would in a stationary layer.

        GWPCA tests each eigenvalue (``"pc1"``), each component (``"pc1 loadings"``) and, unless
        ``null="shuffle"``, all correlations and variance ratios together (``"covariance"``).
        GWSummary tests each correlation. GWR and MGWR test each coefficient, including those that
        the model holds global, and each slope for a curved effect. The row ``"Intercept"`` tests
        for any spatial structure in the level, which cannot be told from autocorrelated errors.

        Parameters
        ----------
        $permutations
        $random_state
        $null
        $search

        Returns
        -------
        StationarityTest
            The overall and the local p-values.
        """
        fit = self._fitted_model
        test = run_stationarity_test(fit, permutations, random_state, null, search)
        places = fit.sample.places
        options: dict[str, Any] = {
            "permutations": permutations,
            "random_state": random_state,
            "null": null,
            "search": search,
        }
        fields = self._declare_findings(fit.method, STATIONARITY_TEST.method, options)
        values = {"local_p": places.to_query_order(test.local_p_values.to_numpy().T)}
        findings = self.findings_.with_results(
            STATIONARITY_TEST.method, LocalResults.from_arrays(places, fields, values), **options
        )
        self._findings = replace(findings, test=test)
        return test
