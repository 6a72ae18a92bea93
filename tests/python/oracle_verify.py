"""Both forms of `verify` as the docs define them, token for token."""

import itertools

import numpy as np

import logitkit as lk
from oracle import WORD, philox, race_times, uniform


def own_seed(seed):
    x, y, _, _ = philox((0, 4, 0, 0), seed % 2**64)
    return int(y) << 32 | int(x)


def accept_or_redraw(sequence, p, draft, q):
    """One position's token. After the last draft there is no `draft` and no `q`."""
    seed, position, weights = own_seed(sequence.seed), sequence.position, p
    if draft is not None:
        u = uniform(philox((0, 5, position & WORD, position >> 32), seed)[0])
        if u * q[draft] < p[draft]:
            return draft
        residual = np.maximum(p - np.where(q > 0, q, 0), 0)
        weights = residual if residual.any() else p
    tokens = np.flatnonzero(weights)
    return int(tokens[np.argmax(weights[tokens] / race_times(seed, position, tokens))])


class Request:
    """One request of a `verify`: a `Row` for each position, which has seen the drafts before it."""

    def __init__(self, rows, draft_probs=None):
        self.rows, self.draft_probs = rows, draft_probs
        self.drafts = [row.sequence.output[-1] for row in rows[1:]]

    def proposal(self, at):
        if at == len(self.drafts):
            return None, None
        return self.drafts[at], self.draft_probs[at].astype(np.float64)

    def draw(self, at):
        """(token, status)"""
        row = self.rows[at]
        if self.draft_probs is None:
            return row.sequence.draw(row.x)
        draft, q = self.proposal(at)
        if draft is not None and not 0 <= q[draft] < np.inf:
            return -1, lk.Status.INVALID_ARGUMENT
        if row.status != lk.Status.OK:
            return -1, row.status
        p = row.sequence.probabilities(row.x)
        return accept_or_redraw(row.sequence, p, draft, q), lk.Status.OK

    def is_near_tie(self, at, ours, expected):
        row = self.rows[at]
        if self.draft_probs is None:
            return row.sequence.is_near_tie(row.x, row.logits, ours, expected)
        for looseness, nudge in itertools.product([-1e-5, 1e-5], [1 - 1e-4, 1 + 1e-4]):
            p = row.sequence.probabilities(row.x, looseness) / nudge
            p[ours] *= nudge**2
            if accept_or_redraw(row.sequence, p, *self.proposal(at)) == ours:
                return True
        return False

    def check(self, judge, tokens, status):
        """`tokens` has no padding. After a near-tie, the oracle goes on from our token."""
        expected = []
        for at, row in enumerate(self.rows):
            token, expected_status = self.draw(at)
            judge.rows += 1
            if expected_status != lk.Status.OK:
                expected = []
                break
            if at < len(tokens) and tokens[at] != token:
                assert self.is_near_tie(at, tokens[at], token), (at, tokens, token, row.sequence)
                judge.count_near_tie()
                token = tokens[at]
            expected.append(token)
            if [token] != self.drafts[at : at + 1] or token in row.sequence.params.stop_token_ids:
                break
        assert (tokens, status) == (expected, expected_status)
