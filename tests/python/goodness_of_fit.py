"""Whether tokens follow a distribution."""

import numpy as np
from scipy import stats


def assert_fits(tokens, probabilities):
    """Chi-squared, with rare tokens pooled by rank so that the tail has bins of its own."""
    assert np.all(probabilities[tokens] > 0)
    order = np.argsort(probabilities)[np.count_nonzero(probabilities == 0) :]
    expected = probabilities[order] * len(tokens)
    bins = np.unique((np.cumsum(expected) - expected) // 25, return_inverse=True)[1]
    observed = np.bincount(tokens, minlength=len(probabilities))[order]
    assert bins.max() > 0
    assert stats.chisquare(np.bincount(bins, observed), np.bincount(bins, expected)).pvalue > 1e-4
