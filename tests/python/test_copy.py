"""`copy` makes a slot what another was before the call."""

from dataclasses import replace

import numpy as np
import pytest

import logitkit as lk
from mirror import Mirror

PAIRS = {
    "swap": ([0, 1], [1, 0]),
    "cycle": ([0, 1, 2, 3, 4], [1, 2, 3, 4, 0]),
    "chain_up": ([1, 2, 3, 4], [0, 1, 2, 3]),
    "chain_down": ([0, 1, 2, 3], [1, 2, 3, 4]),
    "fork": ([0, 1, 2, 3], [2, 2, 2, 2]),
    "fork_of_an_overwritten_slot": ([0, 1, 2, 3], [4, 0, 0, 1]),
    "onto_itself": ([0, 1], [0, 1]),
    "gaps": ([0, -1, 2, -1, 3], [-1, 1, 3, -1, 2]),
}


def check_whole_state(mirror, rng):
    """Later tokens and other windows bring out what the present settings hide."""
    slots = list(mirror.sequences)
    mirror.check_slots()
    mirror.append(slots, rng.integers(mirror.width, size=(len(slots), 3)))
    for window in 700, None:
        for slot in slots:
            params = lk.SamplingParams(
                repetition_penalty=1.5, frequency_penalty=0.25, penalty_window=window
            )
            mirror.update(slot, params)
        mirror.check_slots()


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("width", [9, 6001])
def test_copied_slots_match_the_oracle(backend, name, width):
    rng = np.random.default_rng([width, list(PAIRS).index(name)])
    mirror, slots, _ = Mirror.random(backend, rng, width, 5)
    mirror.copy(*(np.append(slots, -1)[side] for side in PAIRS[name]))
    check_whole_state(mirror, rng)


def test_beams_that_swap_parents_swap_histories(backend):
    sampler = backend.sampler(3, 2)
    sampler.start([0, 1], lk.SamplingParams(frequency_penalty=1), output=[[0], [1, 1, 2]])
    sampler.copy([0, 1], [1, 0])
    assert sampler.process(backend.floats(np.zeros((2, 3)))).tolist() == [[0, -2, -1], [-1, 0, 0]]


def test_slots_of_another_sampler(backend):
    rng = np.random.default_rng(0)
    source, slots, _ = Mirror.random(backend, rng, 5000, 6)
    mirror = Mirror(backend, rng, 5000, 4, softcap=9.0)
    mirror.start(1, lk.SamplingParams(logit_bias={3: 9.0}, seed=1), np.arange(5000))
    mirror.copy([3, 1, 0], slots[[0, 5, 0]], source=source)
    mirror.copy([2], slots[2:3], seeds=[2**64 - 1], source=source)
    mirror.copy([0, 2], [2, 0], source=mirror)
    check_whole_state(mirror, rng)
    source.check_slots()


def test_long_and_short_histories_trade_slots(backend):
    rng = np.random.default_rng(1)
    mirror = Mirror(backend, rng, 30_000, 4)
    for slot, (distinct, window) in enumerate([(30_000, None), (0, 5), (5000, 4096), (1600, None)]):
        params = lk.SamplingParams(presence_penalty=1, penalty_window=window, seed=slot)
        mirror.start(slot, params, output=rng.permutation(30_000)[:distinct])
    mirror.copy([0, 1, 2, 3], [1, 2, 3, 0])
    check_whole_state(mirror, rng)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("count", [150, 2049, 5000])
def test_thousands_of_slots_in_one_call(backend, on_device, count):
    rng = np.random.default_rng(count)
    sampler, outputs = backend.sampler(40, count), rng.integers(40, size=(count, 3))
    params = [lk.SamplingParams(frequency_penalty=1, seed=slot) for slot in range(count)]
    sampler.start(list(range(count)), params, output=outputs.tolist())
    logits = backend.floats(np.zeros((count, 40)))

    def state():
        tokens = sampler.step(logits, record=False).tokens
        return np.column_stack([backend.host(sampler.process(logits)), backend.host(tokens)])

    expected = state()
    for src in rng.permutation(count), rng.integers(count, size=count):
        dst = rng.permutation(count)
        sampler.copy(*(backend.array(side) if on_device else side for side in (dst, src)))
        expected[dst] = expected[src]
        np.testing.assert_array_equal(state(), expected)


def continuations(backend, sampler, slots):
    logits = backend.floats(np.zeros((len(slots), sampler.vocab_size)))
    return list(zip(*(sampler.step(logits, slots).tokens.tolist() for _ in range(8)), strict=True))


def test_copies_of_an_unseeded_slot_go_their_own_ways(backend):
    sampler = backend.sampler(1000, 4)
    sampler.start(0, lk.SamplingParams())
    for dst, src in ([1, 2, 3], [0, 0, 0]), ([0, 2, 3], [1, 1, 1]):
        sampler.copy(dst, src)
        assert len(set(continuations(backend, sampler, [0, 1, 2, 3]))) == 4


def test_each_call_gives_fresh_seeds(backend):
    sampler, seen = backend.sampler(1000, 2), set()
    sampler.start(0, lk.SamplingParams())
    for _ in range(5):
        sampler.copy([1], [0])
        seen.update(continuations(backend, sampler, [1]))
    assert len(seen) == 5


@pytest.mark.parametrize("given_by", ["start", "update", "copy"])
def test_a_given_seed_is_kept(backend, given_by):
    sampler, unseeded = backend.sampler(1000, 4), lk.SamplingParams()
    seeded = replace(unseeded, seed=-5)
    sampler.start([0, 3], [seeded if given_by == "start" else unseeded, seeded])
    if given_by == "update":
        sampler.update(0, seeded)
    elif given_by == "copy":
        sampler.copy([0], [0], seeds=[-5])
    sampler.update(0, unseeded)
    sampler.copy([1], [0])
    sampler.copy([2], [1])
    assert len(set(continuations(backend, sampler, [0, 1, 2, 3]))) == 1


def test_start_forgets_that_a_seed_was_given(backend):
    sampler = backend.sampler(1000, 2)
    sampler.start(0, lk.SamplingParams(seed=1))
    sampler.start(0, lk.SamplingParams())
    sampler.copy([1], [0])
    assert len(set(continuations(backend, sampler, [0, 1]))) == 2
