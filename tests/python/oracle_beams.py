"""A request's beam candidates in float64: every continuation of every beam, scored."""

from dataclasses import replace

import numpy as np

import logitkit as lk
from oracle_rows import assert_best_first, assert_between, without_padding


def unfiltered(sequence):
    """Beams ignore stages 8 to 10, and take T = 0 as 1."""
    temperature = sequence.params.temperature or 1
    params = replace(sequence.params, temperature=temperature, top_k=0, top_p=1, min_p=0)
    return replace(sequence, params=params)


def request_status(rows, beam_scores):
    if all(row is None for row in rows):
        return lk.Status.SKIPPED
    beams = zip(rows, beam_scores, strict=True)
    read = {row.status for row, score in beams if row and score > -np.inf}
    if lk.Status.INVALID_LOGITS in read:
        return lk.Status.INVALID_LOGITS
    return lk.Status.OK if lk.Status.OK in read else lk.Status.NO_CANDIDATE


def assert_candidates(rows, beam_scores, parents, tokens, scores, status):
    """`rows` has a `Row` of an unfiltered sequence for each beam, or None for slot -1."""
    assert status == request_status(rows, beam_scores)
    limit = len(tokens)
    parents, _ = without_padding(parents, scores)
    tokens, scores = without_padding(tokens, scores)
    if status != lk.Status.OK:
        assert len(parents) == len(tokens) == 0
        return
    width = next(len(row.x) for row in rows if row)
    expected, error = np.full((len(rows), width), -np.inf), np.zeros((len(rows), width))
    for parent, (row, score) in enumerate(zip(rows, beam_scores, strict=True)):
        if row and score > -np.inf and row.status == lk.Status.OK:
            logprobs, tolerance = row.log_softmax(row.x > -np.inf)
            expected[parent], error[parent] = score + logprobs, tolerance + 2e-7 * abs(score)
            row.assert_ties_by_id(tokens[parents == parent])
    assert len(tokens) == min(limit, np.count_nonzero(expected > -np.inf))
    assert_between((expected - error)[parents, tokens], scores, (expected + error)[parents, tokens])
    assert_best_first(parents * width + tokens, expected.ravel(), error.ravel())
    assert np.all(np.diff(parents)[np.diff(scores) == 0] >= 0)
