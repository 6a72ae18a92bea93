"""`verify` keeps the drafts as far as they hold, and records exactly what it returns."""

import numpy as np
import pytest

import logitkit as lk
from backends import BF16, pack_mask
from mirror import Mirror
from random_arguments import random_logprob_options
from random_cases import ROW_KINDS, pick, random_params, random_row, random_tokens, similar_rows

INF, NAN = np.inf, np.nan
both_forms = pytest.mark.parametrize("with_probs", [False, True], ids=["drafts", "draft_probs"])


@both_forms
@pytest.mark.parametrize(
    ("width", "count", "n", "rounds"),
    [
        (1, 3, 2, 2),
        (2, 4, 3, 3),
        (33, 4, 0, 2),
        (33, 6, 4, 4),
        (257, 6, 1, 4),
        (300, 40, 3, 1),
        (60, 150, 1, 1),
        (4099, 4, 3, 3),
        (50_257, 2, 2, 1),
        (128_256, 1, 2, 1),
    ],
)
def test_verify_matches_the_oracle(backend, with_probs, width, count, n, rounds):
    rng = np.random.default_rng([width, n, with_probs])
    for _ in range(rounds):
        mirror, slots, rows = Mirror.random(backend, rng, width, count)
        options = pick(rng, {}, random_logprob_options(rng), random_logprob_options(rng))
        slots = mirror.with_gaps(slots) if count > 2 else slots
        record = pick(rng, True, True, False)
        mirror.verify(slots, similar_rows(rng, rows, n + 1), with_probs, record=record, **options)
        mirror.check_slots()


@both_forms
@pytest.mark.parametrize("kind", ROW_KINDS)
def test_each_kind_of_row_matches_the_oracle(backend, with_probs, kind):
    rng = np.random.default_rng([ROW_KINDS.index(kind), with_probs])
    for top_k, top_p in (2500, 1), (0, 0.7), (50, 0.9):
        settings = {"temperature": 1.3, "top_k": top_k, "top_p": top_p, "min_p": 0}
        mirror, slots, rows = Mirror.random(backend, rng, 6001, 2, kind, **settings)
        mirror.verify(slots, similar_rows(rng, rows, 3), with_probs, spread=1)


@both_forms
@pytest.mark.parametrize(("n", "window"), [(40, None), (255, None), (255, 70)])
def test_many_drafts_match_the_oracle(backend, with_probs, n, window):
    rng = np.random.default_rng(n)
    mirror = Mirror(backend, rng, 90, 1, tables=False)
    params = lk.SamplingParams(frequency_penalty=0.1, penalty_window=window, seed=n)
    mirror.start(0, params, output=[1, 2, 2])
    logits = rng.normal(size=(1, n + 1, 90))
    assert mirror.verify([0], logits, with_probs, spread=0, logprobs=True).tolist() == [n + 1]
    mirror.verify([0], logits, with_probs, spread=5 / n)
    mirror.check_slots()


@both_forms
def test_poisoned_positions_match_the_oracle(backend, with_probs):
    rng = np.random.default_rng(0)
    mirror, slots, rows = Mirror.random(backend, rng, 70, 30)
    logits = similar_rows(rng, rows, 4)
    logits[np.arange(30), rng.integers(4, size=30)] = rng.choice([NAN, INF, -INF], (30, 1))
    counts = mirror.verify(slots, logits, with_probs, spread=1, logprobs=True, top_logprobs=2)
    assert 0 < np.count_nonzero(counts) < 30
    mirror.check_slots()


@pytest.mark.parametrize(("width", "count"), [(50, 150), (32_000, 6)])
def test_speculation_gives_the_tokens_of_plain_decoding(backend, width, count):
    rng = np.random.default_rng(width)
    steps, n, base = 24, 4, random_row(rng, width, "peaked")
    table = backend.array(similar_rows(rng, [base], steps + n + 1)[0], BF16)
    params = [random_params(rng, base) for _ in range(count)]
    prompts = [random_tokens(rng, base, pick(rng, 0, 30, 5000)) for _ in range(count)]
    plain, speculative = backend.sampler(width, count), backend.sampler(width, count)
    for sampler in plain, speculative:
        sampler.start(list(range(count)), params, prompts)
    drawn = [plain.step(table, logit_rows=[at] * count).tokens for at in range(steps + n + 1)]
    expected = np.array([tokens.tolist() for tokens in drawn]).T
    live = np.flatnonzero(expected.min(axis=1) >= 0)  # Others have had every token banned.
    outputs, calls = {slot: [] for slot in live}, 0
    while slots := [slot for slot in rng.permutation(live) if len(outputs[slot]) < steps]:
        places = np.array([len(outputs[slot]) for slot in slots])[:, None] + np.arange(n + 1)
        drafts = np.take_along_axis(expected[slots], places[:, :n], 1)
        drafts = np.where(rng.random(drafts.shape) < 0.2, rng.integers(-1, width), drafts)
        result = speculative.verify(table, drafts, np.array(slots), logit_rows=places)
        result.check()
        for slot, tokens in zip(slots, result.tokens.tolist(), strict=True):
            outputs[slot] += [token for token in tokens if token >= 0]
        calls += len(slots)
    assert calls < len(live) * steps * 0.8
    assert [outputs[slot][:steps] for slot in live] == expected[live, :steps].tolist()


def greedy(backend, width, slots=1, output=(), **settings):
    sampler = backend.sampler(width, slots)
    for slot in range(slots):
        sampler.start(slot, lk.SamplingParams(temperature=0, **settings), output=output)
    return sampler


def peaks(backend, tokens, width):
    return backend.floats(9 * np.eye(width)[np.array(tokens)])


def test_rejected_drafts_leave_no_count(backend):
    sampler = greedy(backend, 6, output=[5, 5, 5], frequency_penalty=1)
    result = sampler.verify(peaks(backend, [[5, 2, 5]], 6), [[5, 5]])
    assert (result.tokens.tolist(), result.counts.tolist()) == ([[5, 2, -1]], [2])
    assert sampler.process(backend.floats([[0] * 6])).tolist() == [[0, 0, -1, 0, 0, -4]]


@both_forms
def test_a_stop_token_ends_the_tokens_once_min_tokens_allows_it(backend, with_probs):
    sampler = greedy(backend, 2, min_tokens=2, stop_token_ids=[0])
    q = backend.floats([[[0.5, 0.5]] * 4]) if with_probs else None
    result = sampler.verify(backend.floats([[[9, 1]] * 5]), [[1, 1, 0, 0]], draft_probs=q)
    assert result.tokens.tolist() == [[1, 1, 0, -1, -1]]


def test_a_ragged_batch_needs_no_gather(backend):
    sampler, table = greedy(backend, 4, 3), peaks(backend, [1, 2, 3, 0, 2, 1], 4)
    drafts, logit_rows = [[1, 2], [-1, -1], [2, -1]], [[0, 1, 2], [3, -1, -1], [4, 5, -1]]
    for spell in list, backend.array:
        result = sampler.verify(table, spell(drafts), logit_rows=spell(logit_rows))
        assert result.tokens.tolist() == [[1, 2, 3], [0, -1, -1], [2, 1, -1]]
        processed = sampler.process(table, drafts=spell(drafts), logit_rows=spell(logit_rows))
        assert processed[2].tolist() == [[0, 0, 9, 0], [0, 9, 0, 0], [-INF] * 4]


def test_only_a_position_that_is_reached_can_fail(backend):
    sampler = greedy(backend, 2, 2, frequency_penalty=1)
    mask = backend.array(pack_mask([[[1, 1], [0, 0]]] * 2))
    result = sampler.verify(peaks(backend, [[1, 1]] * 2, 2), [[0], [1]], mask=mask)
    assert (result.tokens.tolist(), result.counts.tolist()) == ([[1, -1], [-1, -1]], [1, 0])
    assert sampler.process(backend.floats([[0, 0]] * 2)).tolist() == [[0, -1], [0, 0]]
    with pytest.raises(ValueError, match="1 failed with NO_CANDIDATE"):
        result.check()


@pytest.mark.parametrize("bad", [NAN, INF, -0.5])
def test_a_draft_needs_a_probability(backend, bad):
    sampler = greedy(backend, 2, 3, frequency_penalty=1)
    q = backend.floats([[[0, 1], [0, bad]], [[1, 0], [0, bad]], [[bad, 1], [bad, 1]]])
    logits = peaks(backend, [[1, 1, 1]] * 3, 2)
    result = sampler.verify(logits, [[1, 1], [0, 1], [1, 1]], draft_probs=q)
    assert result.status.tolist() == [lk.Status.INVALID_ARGUMENT, lk.Status.OK, lk.Status.OK]
    assert sampler.process(backend.floats([[0, 0]] * 3)).tolist() == [[0, 0], [0, -1], [0, -3]]


def test_requests_may_share_slots_if_nothing_is_recorded(backend):
    rng = np.random.default_rng(1)
    mirror, slots, rows = Mirror.random(backend, rng, 300, 4)
    mirror.verify(slots[[0, 1, 0, 0]], similar_rows(rng, rows, 4), record=False)
    mirror.check_slots()
