"""What a slot remembers, and what it forgets."""

import numpy as np
import pytest

import logitkit as lk


def greedy(**settings):
    return lk.SamplingParams(temperature=0, **settings)


def assert_value(backend, sampler, slot, logits, token, expected):
    """Brackets a token's value after the penalties, by setting the last token against it."""
    margin = 1e-4 * max(1, abs(expected))
    only = np.full(len(logits), -np.inf)
    only[[token, -1]] = 0
    for rival, winner in [(expected - margin, token), (expected + margin, len(logits) - 1)]:
        row = backend.floats([[*logits[:-1], rival]])
        result = sampler.step(row, [slot], bias=backend.floats(only), record=False)
        assert result.tokens.tolist() == [winner]


def test_repetition_applies_once(backend):
    sampler = backend.sampler(4)
    sampler.start(0, greedy(repetition_penalty=2), output=[0, 1, 1])
    for token, value in enumerate([-4, 1, 1]):
        assert_value(backend, sampler, 0, [-2, 2, 1, 0], token, value)


@pytest.mark.parametrize(("penalize_prompt", "values"), [(False, [0, -12]), (True, [-11, -14])])
def test_presence_and_frequency_count_the_prompt_on_request(backend, penalize_prompt, values):
    sampler = backend.sampler(3)
    params = greedy(presence_penalty=10, frequency_penalty=1, penalize_prompt=penalize_prompt)
    sampler.start(0, params, prompt=[0, 1, -1, 1], output=[1, -1, 1])
    for token, value in enumerate(values):
        assert_value(backend, sampler, 0, [0, 0, 0], token, value)


def test_counts_outgrow_16_bits(backend):
    sampler = backend.sampler(3)
    sampler.start(0, greedy(frequency_penalty=0.001))
    sampler.append(0, backend.array(np.ones(199_000, np.int32)))
    for _ in range(1000):
        sampler.append([0], [1])
    assert_value(backend, sampler, 0, [0, 0, 0], 1, -200)


def test_counts_stop_at_their_limits_without_wrapping(backend):
    sampler = backend.sampler(3)
    many = 2**22 + 5
    sampler.start(
        0,
        greedy(frequency_penalty=1, penalize_prompt=True),
        prompt=backend.array(np.zeros(many, np.int32)),
        output=backend.array(np.ones(many, np.int32)),
    )
    assert_value(backend, sampler, 0, [0, 0, 0], 0, -(2**21 - 1))
    assert_value(backend, sampler, 0, [0, 0, 0], 1, -(2**22 - 1))


def test_every_token_can_have_history(backend):
    width = 5000
    sampler = backend.sampler(width, 2)
    params = greedy(frequency_penalty=1, logit_bias=dict.fromkeys(range(width), 0.5))
    sampler.start([0, 1], params, output=[np.arange(width), np.arange(width)[::-1]])
    sampler.append([0, 1], [np.arange(3).tolist(), [1, 2, 3]])
    logits = backend.floats(np.zeros((2, width)))
    assert [sampler.step(logits).tokens.tolist() for _ in range(2)] == [[3, 0], [4, 4]]


def test_min_tokens_bans_stop_tokens_for_a_while(backend):
    sampler = backend.sampler(2)
    sampler.start(0, greedy(min_tokens=1, stop_token_ids=[0, 0]), prompt=[1, 1])
    assert [sampler.step(backend.floats([[9, 1]])).tokens.tolist() for _ in range(2)] == [[1], [0]]


def test_start_leaves_nothing_behind(backend):
    sampler = backend.sampler(4)
    old = greedy(logit_bias={0: 50}, min_tokens=9, stop_token_ids=[2], repetition_penalty=9)
    sampler.start(0, old, prompt=[1], output=[2])
    sampler.start(0, greedy(repetition_penalty=9, min_tokens=9, stop_token_ids=[3]))
    logits = backend.floats([[1, 2, 3, 4]])
    assert [sampler.step(logits).tokens.tolist()[0] for _ in range(3)] == [2, 1, 0]


def test_update_replaces_settings_and_keeps_history(backend):
    sampler = backend.sampler(4)
    sampler.start(0, greedy(logit_bias={0: 5, 1: 5}, min_tokens=9, stop_token_ids=[1, 2]), [1], [1])
    sampler.update(0, greedy(frequency_penalty=1, penalize_prompt=True, logit_bias={2: 3}))
    for token, value in enumerate([0, -2, 3]):
        assert_value(backend, sampler, 0, [0, 0, 0, 0], token, value)


def test_requests_keep_their_counts_when_rows_swap(backend):
    sampler = backend.sampler(3, 2)
    sampler.start([0, 1], greedy(presence_penalty=10))
    assert sampler.step(backend.floats([[1, 0, 0], [0, 1, 0]]), [0, 1]).tokens.tolist() == [0, 1]
    assert sampler.step(backend.floats([[2, 1, 0]] * 2), [1, 0]).tokens.tolist() == [0, 1]


def test_skipped_and_failed_rows_leave_their_slots_alone(backend):
    logits = np.zeros((3, 500), np.float32)
    fresh, used = backend.sampler(500, 2), backend.sampler(500, 2)
    for sampler in fresh, used:
        sampler.start([0, 1], lk.SamplingParams(seed=3, presence_penalty=1))
    bad = np.array([[np.nan], [-np.inf], [np.nan]], np.float32) + logits
    result = used.step(backend.array(bad), [0, 1, -1])
    assert result.tokens.tolist() == [-1, -1, -1]
    assert result.status.tolist() == [2, 3, lk.Status.SKIPPED]
    used.step(backend.array(logits), [0, 0, 1], record=False)
    used.step(backend.array(logits), [-1, -1, -1], logit_rows=[-1, 9, 0]).check()
    status = backend.array([9, 9], np.int32)
    used.append([-1, 1], [[7, 7], [-1, -1]], status=status)
    assert status.tolist() == [lk.Status.SKIPPED, lk.Status.OK]
    good = backend.array(logits[:2])
    assert used.step(good).tokens.tolist() == fresh.step(good).tokens.tolist()


def test_one_bias_serves_every_row(backend):
    sampler = backend.sampler(3, 2)
    sampler.start([0, 1], greedy())
    logits, bias = backend.floats([[1, 0, 0]] * 2), backend.floats([0, 0, 2, np.nan])
    assert sampler.step(logits, bias=bias).tokens.tolist() == [2, 2]
    assert sampler.step(logits, bias=bias, bias_rows=[-1, 0]).tokens.tolist() == [0, 2]


def test_memory_is_about_twelve_bytes_a_token(backend):
    sampler = backend.sampler(128_256, 5)
    assert 12 * 128_256 * 5 < sampler.nbytes < (12.2 * 128_256 + 24 * 1024) * 5
    assert (sampler.vocab_size, sampler.max_slots) == (128_256, 5)
    assert sampler.device.startswith(backend.device)
