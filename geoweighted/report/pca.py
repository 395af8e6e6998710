"""A GWPCA in words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..exceptions import format_count
from ..models.imputation.windows import MIN_PAIR_COUNT
from ..models.pca.decomposition import compute_variance_fractions
from ..models.pca.fields import CONGRUENCE_MASK, LEADER_MASK
from ..models.pca.local_pca import LocalPCA
from ..models.pca.retention import describe_rule
from .interpretation import MAX_SENTENCES
from .pca_findings import PCAFindingsInterpretation
from .phrases import describe_range, join_names

_MAX_COMPONENTS = 3  # that get a paragraph
_MAX_LEADERS = 2  # named for each component
_MAX_THEME_VARIABLES = 4  # named for each rotated component, if they have half its largest loading


class PCAInterpretation(PCAFindingsInterpretation):
    """Describes the fit and its components."""

    method_type = LocalPCA
    loss_description = " of the share of each row's deviation that the components leave unexplained"

    def describe_model(self) -> Iterator[str]:
        pca = self.method
        yield (
            "We applied geographically weighted principal component analysis (Harris et al. 2011) "
            f"to {self.describe_variables()}."
        )
        *transformations, standardization = pca.scaling.step_descriptions
        transformed = f"transformed ({'; '.join(transformations)}) and " if transformations else ""
        yield f"The variables were {transformed}{standardization}."
        if pca.imputation is not None and pca.imputation.is_imputed.any():
            yield (
                f"We imputed {pca.imputation.describe_cells()}, by expectation-maximisation "
                f"(Dempster et al. 1977) in windows with at least {MIN_PAIR_COUNT} effective "
                "observations of each pair of variables, or else over the whole layer. The local "
                "covariances include the conditional covariances of those cells."
            )
        rule = f", {text}" if (text := describe_rule(pca.component_rule)) else ""
        if pca.component_rule == "auto":
            rule += " (Horn 1965)"
        yield f"We retained {format_count(pca.component_count, 'component')}{rule}."
        if pca.rotation_target is not None:
            yield (
                "The global loadings were rotated by varimax with Kaiser's normalisation (Kaiser "
                "1958), and each window's toward them by orthogonal Procrustes rotation."
            )
        if pca.robust_scales is not None:
            yield (
                "Local covariances were minimum covariance determinant estimates (Rousseeuw and "
                "Van Driessen 1999)."
            )

    def describe_results(self) -> Iterator[str]:
        yield self._describe_explained_variance()
        if (test := self.findings.test) and "covariance" in test.p_values:
            verdict = self.describe_test("covariance")
            yield f"The covariance of the variables was tested as a whole. {verdict}"
        for index in range(min(self.method.component_count, _MAX_COMPONENTS)):
            if (self.results["lead"][index] >= 0).any():
                yield self._describe_component(index)
        for index in range(min(len(self.method.rotated_names), MAX_SENTENCES)):
            yield self._describe_theme(index)
        yield from self.describe_post_estimation_results()

    def _describe_theme(self, index: int) -> str:
        """Name a rotated component by its largest global loadings, and say where it is found."""
        assert self.method.rotation_target is not None
        loadings = pd.Series(self.method.rotation_target[index], self.fit.sample.names)
        magnitudes = loadings.abs().nlargest(_MAX_THEME_VARIABLES)
        variables = join_names(
            f"{'high' if loadings[name] > 0 else 'low'} {self.labels(name)} ({loadings[name]:.2f})"
            for name in magnitudes.index[magnitudes >= magnitudes.iloc[0] / 2]
        )
        congruence = pd.Series(self.results["congruence"][index]).dropna()
        found_fraction = 1 - CONGRUENCE_MASK.find_uncertain(congruence).mean()
        return (
            f"Rotated component {index + 1} stands for {variables}. The local data show this theme "
            f"at {found_fraction:.0%} of places (a congruence of at least "
            f"{CONGRUENCE_MASK.threshold})."
        )

    def _describe_explained_variance(self) -> str:
        count = self.method.component_count
        local_range = describe_range(self.results["cum_pct"][-1], is_percent=True)
        if self.fit.windows.is_global:
            return f"The share of the variance in {format_count(count, 'component')} {local_range}."
        global_fraction = compute_variance_fractions(self.method.global_eigenvalues)[:count].sum()
        null_percent = self.fit.diagnostics.null_percent[-1]
        return (
            f"The share of the variance in {format_count(count, 'local component')} {local_range}. "
            f"It is {global_fraction:.0%} over the whole layer, and {null_percent:.0f}% in a "
            "typical window of shuffled data, which is the figure to beat."
        )

    def _describe_component(self, index: int) -> str:
        results = self.results
        leader_codes = pd.Series(results["lead"][index])
        fractions = leader_codes[leader_codes >= 0].value_counts(normalize=True)
        leaders = " and by ".join(
            f"{self.labels(self.fit.sample.names[code])} in {fraction:.0%}"
            for code, fraction in fractions.iloc[:_MAX_LEADERS].items()
        )
        lead_z = pd.Series(results["lead_z"][index])
        certain_fraction = 1 - LEADER_MASK.find_uncertain(lead_z[leader_codes >= 0]).mean()
        uncertainty = ""
        if "angle" in results:
            level = self.findings.options["intervals"]["level"]
            angle = np.nanmedian(results["angle"][index])
            uncertainty = f", and is itself known to within {angle:.0f}° ({level:.0%} cone)"
        verdict = self.describe_test(f"{self.method.retained_names[index]} loadings")
        return (
            f"Component {index + 1} is led by {leaders} of places. "
            f"The leader is clear of the next variable at {certain_fraction:.0%} of places. "
            f"The component turns from the global one by "
            f"a median of {np.nanmedian(results['turn'][index]):.0f}°{uncertainty}. {verdict}"
        )
