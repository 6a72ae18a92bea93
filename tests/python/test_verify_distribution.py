"""With `draft_probs`, the output follows the target, whatever the drafter does."""

import numpy as np
import pytest

import logitkit as lk
from backends import flat_rows
from goodness_of_fit import assert_fits
from oracle import Sequence

DRAWS = 4000


def speculate(backend, params, target, draft, n=1, distort=lambda q: q):
    """Drafter and verifier have the same seeds, positions and settings. (tokens, counts)"""
    sampler, slots = backend.sampler(len(target), 2 * DRAWS), np.arange(DRAWS)
    sampler.start(0, params)
    sampler.copy(np.arange(2 * DRAWS), np.zeros(2 * DRAWS, int), seeds=np.tile(slots, 2))
    logits, same_row = backend.floats([draft]), np.zeros(DRAWS, int)
    drafts, q = [], []
    for _ in range(n):
        q.append(backend.host(sampler.probs(logits, DRAWS + slots, logit_rows=same_row)))
        drafts.append(backend.host(sampler.step(logits, DRAWS + slots, logit_rows=same_row).tokens))
    result = sampler.verify(
        backend.floats([target]),
        backend.array(np.stack(drafts, 1)),
        draft_probs=backend.floats(distort(np.stack(q, 1))),
        logit_rows=np.zeros((DRAWS, n + 1), int),
    )
    result.check()
    return backend.host(result.tokens), backend.host(result.counts)


def distribution(params, row, output=()):
    sequence = Sequence(params, 0, output=list(output))
    return sequence.probabilities(sequence.values(np.float32(row)))


def test_drafter_and_verifier_may_share_a_seed(backend):
    p, q = np.array([0.02, 0.58, 0.40]), np.array([0.6, 0.38, 0.02])
    tokens, counts = speculate(backend, lk.SamplingParams(), np.log(p), np.log(q))
    assert_fits(tokens[:, 0], p)
    assert_fits(tokens[counts == 2, 1], p)
    assert_fits(counts - 1, np.array([0.58, 0.42]))


@pytest.mark.parametrize("distance", [0, 1e-6, 0.02, 1, 9])
@pytest.mark.parametrize("filters", [{}, {"temperature": 0.7, "top_k": 50, "top_p": 0.9}], ids=str)
def test_output_fits_the_target(backend, distance, filters):
    target, noise = flat_rows(np.random.default_rng(0), 2, 300)
    params, draft = lk.SamplingParams(**filters), target + distance * noise
    p, q = distribution(params, target), distribution(params, draft)
    tokens, counts = speculate(backend, params, target, draft)
    assert_fits(tokens[:, 0], p)
    rejected = DRAWS * np.maximum(p - q, 0).sum()
    assert abs(np.count_nonzero(counts == 1) - rejected) <= 0.5 + 4 * np.sqrt(rejected)


@pytest.mark.parametrize("distance", [0, 0.5])
@pytest.mark.parametrize("scale", [0.5, 1.001, 2, 1e6])
def test_draft_probs_that_do_not_sum_to_one(backend, distance, scale):
    """They are taken as they are. Where they cover p everywhere, a redraw is from p."""
    target, noise = flat_rows(np.random.default_rng(1), 2, 40)
    params, draft = lk.SamplingParams(), target + distance * noise
    p, q = distribution(params, target), distribution(params, draft)
    accepted, residual = np.minimum(q, p / scale), np.maximum(p - scale * q, 0)
    redrawn = residual / residual.sum() if residual.any() else p
    tokens, _ = speculate(backend, params, target, draft, distort=lambda q: scale * q)
    assert_fits(tokens[:, 0], accepted + max(0, 1 - accepted.sum()) * redrawn)


def test_later_positions_fit_the_target_with_its_penalties(backend):
    params = lk.SamplingParams(frequency_penalty=1, repetition_penalty=1.3)
    target, draft = [1, 0.5, 0, -0.5], [0.5, 1, -0.5, 0]
    tokens, counts = speculate(backend, params, target, draft, n=2)
    for first in 0, 1:
        reached = (tokens[:, 0] == first) & (counts > 1)
        assert_fits(tokens[reached, 1], distribution(params, target, [first]))
        reached &= (tokens[:, 1] == 1 - first) & (counts > 2)
        assert_fits(tokens[reached, 2], distribution(params, target, [0, 1]))
