"""`beam_candidates` finds each request's best continuations."""

import numpy as np
import pytest

import logitkit as lk
from mirror import Mirror
from random_cases import ROW_KINDS, pick, rounds

INF, NAN = np.inf, np.nan


def check_beams(backend, rng, width, shape, n, kind=None):
    mirror, slots, rows = Mirror.random(backend, rng, width, np.prod(shape), kind)
    scores = -rng.exponential(pick(rng, 0.01, 1, 30), shape)
    scores[rng.random(shape) < 0.1] = -INF
    slots, rows = mirror.with_gaps(slots.reshape(shape)), rows.reshape(*shape, width)
    rows[(slots < 0) | (scores == -INF)] = NAN
    mirror.beam_candidates(slots, rows, scores, n)
    return mirror


@pytest.mark.parametrize(
    ("width", "requests", "beams"),
    [
        (1, 3, 2),
        (2, 4, 1),
        (7, 2, 4),
        (257, 3, 3),
        (600, 38, 4),
        (40, 1, 200),
        (4099, 2, 5),
        (50_257, 1, 4),
        (128_256, 1, 2),
    ],
)
def test_candidates_match_the_oracle(backend, width, requests, beams):
    rng = np.random.default_rng(width)
    for turn in range(2 if requests * beams > 100 else rounds(width, requests * beams)):
        n = [2 * beams, 1024, 1, 70][turn % 4]
        check_beams(backend, rng, width, (requests, beams), n)


@pytest.mark.parametrize("kind", ROW_KINDS)
def test_each_kind_of_row_matches_the_oracle(backend, kind):
    rng = np.random.default_rng(ROW_KINDS.index(kind))
    for n in 6, 1024:
        check_beams(backend, rng, 12_001, (1, 3), n, kind)


def test_a_search_matches_the_oracle(backend):
    rng = np.random.default_rng(0)
    mirror = Mirror(backend, rng, 50, 8, tables=False)
    slots, scores = rng.permutation(8).reshape(2, 4), [[0, -INF, -INF, -INF]] * 2
    for own, window in zip(slots.tolist(), [None, 3], strict=True):
        params = lk.SamplingParams(frequency_penalty=0.7, penalty_window=window, seed=1)
        mirror.start(own[0], params, [1, 2])
        mirror.copy(own[1:], own[:1] * 3)
    for _ in range(8):
        best = mirror.beam_candidates(slots, rng.normal(size=(2, 4, 50)), scores, 4)
        mirror.copy(slots.ravel(), np.take_along_axis(slots, best["parents"], 1).ravel())
        mirror.append(slots.ravel(), best["tokens"].reshape(-1, 1))
        scores = best["scores"]
    mirror.check_slots()


@pytest.mark.parametrize(("width", "beams", "n"), [(3, 3, 7), (300, 4, 1024), (2, 1024, 1024)])
def test_ties_go_to_the_lower_parent_then_token(backend, width, beams, n):
    sampler = backend.sampler(width, beams)
    sampler.start(list(range(beams)), lk.SamplingParams(temperature=0, top_k=1))
    logits, slots = backend.floats(np.zeros((1, beams, width))), [list(range(beams))[::-1]]
    best = sampler.beam_candidates(logits, slots, [[-1.0] * beams], n)
    assert best.parents.tolist() == [(np.arange(n) // width).tolist()]
    assert best.tokens.tolist() == [(np.arange(n) % width).tolist()]
    np.testing.assert_allclose(best.scores.tolist(), [[-1 - np.log(width)] * n], 1e-5)


def test_what_becomes_of_each_request(backend):
    good, banned, bad = [0, -INF], [-INF, -INF], [NAN, 0]
    cases = [
        ([bad, bad], [-1, -1], [0, 0], lk.Status.SKIPPED),
        ([bad, good], [-1, 0], [0, -2], lk.Status.OK),
        ([bad, good], [0, 0], [-INF, -2], lk.Status.OK),
        ([banned, good], [0, 0], [0, -2], lk.Status.OK),
        ([bad, good], [0, 0], [-99, 0], lk.Status.INVALID_LOGITS),
        ([banned, good], [0, -1], [0, 0], lk.Status.NO_CANDIDATE),
        ([good, good], [0, 0], [-INF, -INF], lk.Status.NO_CANDIDATE),
    ]
    logits, slots, scores, statuses = (list(column) for column in zip(*cases, strict=True))
    sampler = backend.sampler(2)
    sampler.start(0, lk.SamplingParams())
    best = sampler.beam_candidates(backend.floats(logits), slots, backend.floats(scores), 2)
    assert best.status.tolist() == statuses
    for name, value, filler in ("parents", 1, -1), ("tokens", 0, -1), ("scores", -2, -INF):
        expected = [[value if status == lk.Status.OK else filler, filler] for status in statuses]
        assert getattr(best, name).tolist() == expected
    with pytest.raises(ValueError, match="4 failed with INVALID_LOGITS"):
        best.check()
