"""A row's processed logits, probabilities and logprobs in float64, and how far ours may stray."""

from functools import cached_property

import ml_dtypes
import numpy as np

import logitkit as lk
from oracle import Sequence, single, status_of


def assert_between(low, ours, high):
    low, ours, high = np.broadcast_arrays(low, ours, high)
    wrong = np.flatnonzero(~((low <= ours) & (ours <= high)))[:5]
    assert not len(wrong), f"at {wrong}: {ours[wrong]} is not from {low[wrong]} to {high[wrong]}"


def assert_best_first(chosen, values, error):
    """Within rounding, nothing that comes later, or not at all, is better than a chosen value."""
    assert len(np.unique(chosen)) == len(chosen)
    assert np.all(values[chosen] > -np.inf)
    ceiling = np.minimum.accumulate((values + error)[chosen])
    assert_between(-np.inf, (values - error)[chosen], ceiling)
    assert_between(-np.inf, np.delete(values - error, chosen), ceiling.min(initial=np.inf))


def without_padding(tokens, values):
    """The front of a list that -1 and -inf fill up."""
    count = np.count_nonzero(tokens >= 0)
    assert np.all(tokens[count:] == -1)
    assert np.all(values[count:] == -np.inf)
    assert np.all(np.diff(values[:count]) <= 0)
    return tokens[:count], values[:count]


class Row:
    """One row after stage 6. Values that no stage changed are exact, and get no allowance."""

    def __init__(self, sequence, logits, softcap=None, **tables):
        self.sequence, self.logits, self.softcap = sequence, logits, softcap
        self.x = sequence.values(logits, softcap, **tables)
        self.status = status_of(self.x)
        self.temperature = single(sequence.params.temperature) or 1.0
        given = np.array(logits, np.float64)
        size = 4 + np.abs(self.x) + np.minimum(np.abs(given), softcap or np.inf)
        self.error = np.where(np.isfinite(self.x) & (self.x != given), 6e-7 * size, 0)

    @classmethod
    def plain(cls, logits, softcap=None, temperature=1):
        """The row as raw logprobs and `lk.logprobs` see it."""
        return cls(Sequence(lk.SamplingParams(temperature=temperature or 1), 0), logits, softcap)

    @cached_property
    def order(self):
        return np.argsort(-self.x, kind="stable")

    @cached_property
    def log_weights(self):
        return (self.x - self.x.max()) / self.temperature

    @cached_property
    def kept_range(self):
        """The fewest and the most tokens that the filters may keep."""

        def count(looseness):
            return len(self.sequence.kept(self.x[self.order], looseness)[0])

        rounding = 2 * self.error[self.order[: count(1e-5)]].max() / self.temperature
        return count(-1e-5 - rounding), count(1e-5 + rounding)

    def log_softmax(self, kept):
        """Every token's logprob if these tokens are kept, and its tolerance."""
        logprobs = self.log_weights - np.log(np.exp(self.log_weights[kept]).sum())
        rounding = self.error + np.sum(np.exp(logprobs[kept]) * self.error[kept])
        size = np.where(logprobs > -np.inf, np.abs(logprobs), 0)
        return logprobs, 1e-5 + 1e-6 * size + rounding / self.temperature

    def assert_ties_by_id(self, chosen):
        places = np.full(len(self.x), len(chosen))
        places[chosen] = np.arange(len(chosen))
        ordered = self.x[self.order]
        assert np.all(np.diff(places[self.order])[ordered[1:] == ordered[:-1]] >= 0)

    def assert_first(self, chosen, limit):
        """These are the tokens that the filters keep, best first, up to `limit` of them."""
        fewest, most = self.kept_range
        assert min(fewest, limit) <= len(chosen) <= min(most, limit), self.sequence.params
        assert_best_first(chosen, self.x, self.error)
        self.assert_ties_by_id(chosen)

    def assert_processed(self, ours, through):
        divisor = 1 if through == "bans" else self.temperature
        expected, largest = self.x / divisor, float(ml_dtypes.finfo(ours.dtype).max)
        dtype, ours = ours.dtype, ours.astype(np.float64)
        if through == "filters":
            kept = (ours > -np.inf) & (self.status == lk.Status.OK)
            expected = np.where(kept, expected, -np.inf)
            if self.status == lk.Status.OK:
                self.assert_first(self.order[kept[self.order]], len(ours))
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(ours[~finite], expected[~finite])
        expected = expected[finite]
        error = self.error[finite] / divisor + 2e-7 * np.abs(expected) * (divisor != 1)
        low, high = (
            np.clip(edge, -largest, largest).astype(np.float32).astype(dtype).astype(np.float64)
            for edge in (expected - error, expected + error)
        )
        assert_between(low, ours[finite], high)

    def assert_probs(self, ours):
        if self.status != lk.Status.OK:
            assert np.all(ours == 0)
            return
        visible = self.log_weights > -70  # The others may underflow.
        kept = self.order[(visible & (ours > 0))[self.order]]
        self.assert_first(kept, np.count_nonzero(visible))
        logprobs, tolerance = self.log_softmax(kept)
        expected, tolerance = logprobs[kept], tolerance[kept]
        assert_between(np.exp(expected - tolerance), ours[kept], np.exp(expected + tolerance))
        assert_between(0, ours[~visible], np.where(self.x[~visible] > -np.inf, 1e-30, 0))
        assert np.all(ours[visible] >= 0)

    @cached_property
    def logprob_range(self):
        fewest, most = self.kept_range
        low, tolerance = self.log_softmax(self.order[:most])
        high = low if fewest == most else self.log_softmax(self.order[:fewest])[0]
        return low - tolerance, high + tolerance

    def assert_logprobs(self, tokens, ours):
        low, high = self.logprob_range
        assert_between(low[tokens], ours, high[tokens])

    def assert_top(self, tokens, logprobs):
        limit = len(tokens)
        tokens, logprobs = without_padding(tokens, logprobs)
        if self.status != lk.Status.OK:
            assert len(tokens) == 0
            return
        self.assert_first(tokens, limit)
        self.assert_logprobs(tokens, logprobs)

    def assert_rank(self, token, ours):
        low, high = self.x - self.error, self.x + self.error
        tied = self.x == self.x[token]
        first = 1 + np.count_nonzero(tied[:token])
        surely, maybe = low[~tied] > high[token], high[~tied] > low[token]
        assert first + np.count_nonzero(surely) <= ours <= first + np.count_nonzero(maybe)

    def assert_entropy(self, ours):
        finite = np.flatnonzero(self.x > -np.inf)
        logprobs = self.log_softmax(finite)[0][finite]
        expected = -np.sum(np.exp(logprobs) * logprobs)
        slopes = np.exp(logprobs) * np.abs(logprobs + expected) / self.temperature
        assert abs(ours - expected) <= 1e-5 + 1e-6 * expected + np.sum(slopes * self.error[finite])


def assert_draw_logprobs(row, token, mode, logprobs=None, top_tokens=None, top_logprobs=None):
    """One place of a `Sampled`. Where there is no token, `row` is not read."""
    if token < 0:
        assert logprobs is None or logprobs == -np.inf
        assert top_tokens is None or len(without_padding(top_tokens, top_logprobs)[0]) == 0
        return
    if mode == "raw":
        row = Row.plain(row.logits, row.softcap)
    if top_tokens is not None:
        row.assert_top(top_tokens, top_logprobs)
    if logprobs is not None and row.status != lk.Status.OK:
        assert np.isnan(logprobs)
    elif logprobs is not None:
        row.assert_logprobs([token], logprobs)
