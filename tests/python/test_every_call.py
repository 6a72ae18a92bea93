"""What holds for all the calls: bits that ignore the batch, and the extremes of size."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import logitkit as lk
from backends import LAYOUTS
from every_call import CALLS, Requests, arrays_of, assert_same
from mirror import Mirror
from random_cases import similar_rows


@pytest.mark.parametrize("width", [1001, 33_000])
def test_batch_order_slot_and_threads_change_no_bit(backend, width, restore_threads):
    """On a GPU these batch sizes give several cluster sizes, and the kernel for large batches."""
    rng, requests = np.random.default_rng(0), Requests(backend, width, 12)
    sampler, arguments = requests.started(), requests.arguments()
    expected = [arrays_of(backend, call(sampler, arguments)) for call in CALLS.values()]
    for threads, size in (1, 1), (2, 5), (3, 30), (7, 150 if backend.device == "cuda" else 50):
        lk.set_num_threads(threads)
        chosen, slots = rng.permutation(size) % 12, rng.permutation(size)
        sampler, arguments = requests.started(chosen, slots), requests.arguments(chosen, slots)
        for call, arrays in zip(CALLS.values(), expected, strict=True):
            ours = arrays_of(backend, call(sampler, arguments))
            assert_same(ours, [array[chosen] for array in arrays])


@pytest.mark.parametrize("name", CALLS)
def test_layout_changes_no_bit(backend, name):
    requests = Requests(backend, 4096, 8)
    arguments = requests.arguments()
    expected = arrays_of(backend, CALLS[name](requests.started(), arguments))
    for layout in LAYOUTS[1:]:
        arguments.logits = backend.laid_out(requests.logits, layout)
        arguments.draft_probs = backend.laid_out(requests.draft_probs, layout)
        assert_same(arrays_of(backend, CALLS[name](requests.started(), arguments)), expected)


def test_threads_may_share_a_sampler(backend):
    requests = Requests(backend, 9000, 3)
    chosen = np.arange(12) % 3
    sampler = requests.started(chosen)

    def decode(first):
        arguments, arrays = requests.arguments(slots=first + np.arange(3)), []
        for call in [*CALLS.values()] * 3:
            arrays += arrays_of(backend, call(sampler, arguments))
            sampler.copy(arguments.slots, arguments.rotated)
        return arrays

    with ThreadPoolExecutor(4) as pool:
        expected, *others = pool.map(decode, range(0, 12, 3))
    for arrays in others:
        assert_same(arrays, expected)


@pytest.mark.parametrize("name", CALLS)
def test_an_empty_batch(backend, name):
    requests = Requests(backend, 40, 2)
    sampler, nothing = requests.started(), requests.arguments(np.zeros(0, int))
    sampler.copy(nothing.slots, nothing.slots)
    full = arrays_of(backend, CALLS[name](sampler, requests.arguments()))
    assert_same(arrays_of(backend, CALLS[name](sampler, nothing)), [array[:0] for array in full])


def test_an_earlier_result_serves_as_out(backend):
    requests = Requests(backend, 300, 4)
    sampler, first, second = requests.started(), *map(requests.arguments, ([0, 1], [2, 3]))
    for call in [
        lambda a, **out: sampler.step(a.rows, record=False, top_logprobs=2, **out),
        lambda a, **out: sampler.verify(a.logits, a.drafts, record=False, logprobs=True, **out),
        lambda a, **out: sampler.beam_candidates(a.logits, a.beams, a.scores, 3, **out),
        lambda a, **out: lk.logprobs(a.rows, a.targets, **out),
    ]:
        out = call(first)
        same_arrays = dataclasses.replace(out)
        assert call(second, out=out) is out
        assert_same(arrays_of(backend, same_arrays), arrays_of(backend, call(second)))


def test_more_rows_than_a_grid_dimension(backend):
    count = 70_000
    peaks, slots = np.arange(count) % 8, backend.array(np.zeros(count, np.int32))
    rows = np.where(np.eye(8)[peaks] > 0, 0, -np.inf)
    logits, sampler = backend.floats(rows), backend.sampler(8)
    sampler.start(0, lk.SamplingParams())
    assert np.array_equal(backend.host(sampler.process(logits, slots)), rows)
    assert np.array_equal(backend.host(sampler.probs(logits, slots)), np.exp(rows))
    assert lk.logprobs(logits, backend.array(peaks)).ranks.tolist() == [1] * count
    scores = backend.floats(np.zeros((count, 1)))
    best = sampler.beam_candidates(logits[:, None], slots[:, None], scores, 1)
    assert best.tokens[:, 0].tolist() == peaks.tolist()
    drafts = backend.array(peaks[::2, None])
    result = sampler.verify(logits.reshape(-1, 2, 8), drafts, slots[::2], record=False)
    assert result.tokens.tolist() == peaks.reshape(-1, 2).tolist()


@pytest.mark.parametrize("width", [2**20])
def test_the_largest_vocabulary_matches_the_oracle(backend, width):
    rng = np.random.default_rng(0)
    mirror = Mirror(backend, rng, width, 2, tables=False)
    rows = rng.standard_normal((1, width), np.float32)
    rows[0, -1] = 9
    params = lk.SamplingParams(0.7, 3000, 0.95, frequency_penalty=0.3, penalty_window=9, seed=1)
    mirror.start(1, params, output=[width - 1, 5])
    mirror.copy([0], [1])
    mirror.process([0], rows, "filters")
    mirror.probs([0], rows)
    mirror.beam_candidates([[0]], rows[None], [[-1]], 1024)
    mirror.verify([0], similar_rows(rng, rows, 2), with_probs=True, spread=0.1)
    mirror.step([0], rows, logprobs=True, top_logprobs=1024)
