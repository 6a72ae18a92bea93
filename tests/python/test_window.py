"""`penalty_window` and long histories, in every call that reads a slot."""

import numpy as np
import pytest

import logitkit as lk
from mirror import Mirror
from random_cases import random_row, similar_rows


def penalties(window, **settings):
    usual = {"repetition_penalty": 1.5, "presence_penalty": 0.5, "frequency_penalty": 0.25}
    return lk.SamplingParams(**usual | settings, penalty_window=window, seed=window or 0)


def test_the_window_spans_prompt_and_output_and_skips_padding(backend):
    sampler, logits = backend.sampler(5), backend.floats([[8] * 5])
    params = lk.SamplingParams(repetition_penalty=2, frequency_penalty=1, penalty_window=3)
    sampler.start(0, params, prompt=[0, 1, -1, -1, 2, -1], output=[-1, 2])
    assert sampler.process(logits).tolist() == [[8, 4, 3, 8, 8]]
    for token, expected in (3, [8, 8, 3, 3, 8]), (3, [8, 8, 3, 2, 8]), (4, [8, 8, 8, 2, 3]):
        sampler.append([0], [[-1, token, -1]])
        assert sampler.process(logits).tolist() == [expected]


def test_a_token_that_leaves_the_window_keeps_its_bias_and_ban(backend):
    sampler = backend.sampler(3)
    params = penalties(1, logit_bias={0: 2.0}, min_tokens=4, stop_token_ids=[1])
    sampler.start(0, params, output=[0, 1])
    sampler.append([0], [2])
    assert sampler.process(backend.floats([[0, 0, 0]])).tolist() == [[2, -np.inf, -0.75]]


@pytest.mark.parametrize("window", [1, 2, 31, 257, 4095, 4096])
@pytest.mark.parametrize("width", [5, 9001])
def test_sliding_slots_match_the_oracle(backend, window, width):
    rng = np.random.default_rng(window)
    mirror = Mirror(backend, rng, width, 2, tables=False)
    for slot in 0, 1:
        prompt = rng.integers(width, size=window + 5 if slot else window // 2)
        prompt[rng.random(len(prompt)) < 0.1] = -1
        mirror.start(slot, penalties(window, penalize_prompt=bool(slot), top_k=40), prompt)
    for length in 1, window - 1, window, 3, 4097, 9000:
        mirror.append([1, 0], rng.integers(-1, width, size=(2, length)))
        mirror.step([0, 1], rng.normal(size=(2, width)))
        mirror.check_slots()


@pytest.mark.parametrize("first", [None, 7, 4096])
@pytest.mark.parametrize("lengths", [(0, 0), (30, 10), (4000, 200), (6000, 5000)], ids=str)
def test_update_gives_slots_another_window(backend, first, lengths):
    rng = np.random.default_rng(lengths)
    mirror = Mirror(backend, rng, 7001, 1)
    mirror.start(0, penalties(first), *(rng.integers(-1, 7001, length) for length in lengths))
    for turn, window in enumerate([20, 4096, 1, None, None, 3000, 2, 300, None]):
        mirror.update(0, penalties(window, penalize_prompt=turn % 2 == 0, top_k=40))
        mirror.check_slots()
        mirror.append([0], rng.integers(7001, size=(1, 25)))
    mirror.check_slots()


def test_slots_stay_right_as_many_steps_slide_the_window(backend):
    """Tokens leave and come back, which must not fill up the list of distinct ones."""
    rng = np.random.default_rng(0)
    mirror, logits = Mirror(backend, rng, 40, 3), backend.floats(np.zeros((3, 40)))
    for slot, window in enumerate([1, 6, 4096]):
        mirror.start(slot, penalties(window), rng.integers(40, size=3900))
    for _ in range(4):
        drawn = [mirror.sampler.step(logits).tokens for _ in range(120)]
        for slot, tokens in enumerate(np.array([one.tolist() for one in drawn]).T):
            mirror.record(slot, tokens)
        mirror.check_slots()


@pytest.mark.parametrize("window", [1, 2, 5, 39, 41, 60])
def test_drafts_slide_the_window_as_the_oracle_does(backend, window):
    rng = np.random.default_rng(window)
    mirror = Mirror(backend, rng, 24, 2, tables=False)
    mirror.start(0, penalties(window), rng.integers(24, size=30), [3, 3, 4])
    mirror.start(1, penalties(window, penalize_prompt=True), [1, 2, 1])
    logits = rng.normal(size=(2, 41, 24))
    for into in "new", "logits":
        mirror.process([1, 0], logits, "bans", rng.integers(24, size=(2, 40)), into)
    assert mirror.verify([0, 1], logits, spread=0).tolist() == [41, 41]
    mirror.check_slots()


@pytest.mark.parametrize(
    ("distinct", "window"), [(1600, None), (4200, None), (4200, 1600), (6000, 4096), (9001, None)]
)
@pytest.mark.parametrize(("top_k", "top_p"), [(50, 0.9), (0, 0.8), (2500, 1)])
def test_long_histories_match_the_oracle(backend, distinct, window, top_k, top_p):
    rng = np.random.default_rng([distinct, top_k])
    mirror = Mirror(backend, rng, 9001, 2)
    rows = np.stack([random_row(rng, 9001, kind) for kind in ("flat", "tied")])
    for slot in 0, 1:
        history = rng.permutation(9001)[:distinct]
        params = penalties(window, temperature=0.8, top_k=top_k, top_p=top_p)
        mirror.start(slot, params, history[:500], history[500:])
    slots, positions = np.arange(2), similar_rows(rng, rows, 3)
    # The next to leave the window, a token of the history, and any other.
    drafts = np.array([[17, 17], [history[-(window or 1)], history[0]]])
    for through in "bans", "filters":
        mirror.process(slots, positions, through, drafts)
    mirror.probs(slots, rows)
    mirror.beam_candidates([slots], rows[None], [[0, -0.5]], 40)
    for with_probs, mode in (False, "raw"), (True, "processed"):
        options = {"logprobs": True, "top_logprobs": 5, "logprobs_mode": mode}
        mirror.step(slots, rows, **options)
        mirror.verify(slots, positions, with_probs, spread=0.2, **options)
    mirror.check_slots()
