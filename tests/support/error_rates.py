"""Checks of a test's level that are quick, and can still fail."""

import numpy as np
from scipy.stats import binom

ALPHA = 0.05
FIRST_SEED = 70_000
# An exact 5% test exceeds its bound, and a 15% test meets it, with at most this probability.
ERROR_PROBABILITY = 0.01
INFLATED_RATE = 0.15


def assert_nominal_level(p_values):
    """Require a false positive count that a binomial distribution with the rate `ALPHA` allows.

    ``p_values`` is (cases, layers, nearly independent tests). The pooled count is bounded tightly
    enough to detect `INFLATED_RATE`. Each case's own bound detects a larger excess in it alone,
    and has Bonferroni's correction for the number of cases.
    """
    p_values = np.asarray(p_values)
    assert np.isfinite(p_values).all()
    counts = (p_values <= ALPHA).sum(axis=(1, 2))
    max_total = binom.isf(ERROR_PROBABILITY, p_values.size, ALPHA)
    assert binom.cdf(max_total, p_values.size, INFLATED_RATE) <= ERROR_PROBABILITY, "too few tests"
    assert counts.sum() <= max_total
    assert counts.max() <= binom.isf(ERROR_PROBABILITY / len(counts), p_values[0].size, ALPHA)


def simulate_cases(simulate, cases, layer_count):
    """Return ``simulate(case, seed)`` by case and layer, with a different seed for every layer."""
    seeds = FIRST_SEED + np.arange(len(cases) * layer_count).reshape(len(cases), -1)
    return [
        [simulate(case, seed) for seed in case_seeds]
        for case, case_seeds in zip(cases, seeds.tolist(), strict=True)
    ]
