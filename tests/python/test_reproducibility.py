"""A token depends on the row's logits, settings, history, seed and position alone."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import logitkit as lk
import oracle
from backends import BF16, Cpu, flat_rows, peaked_rows
from random_cases import random_filters, random_params, random_row, random_tokens


def run(sampler, logits, slots, steps):
    """Each slot's tokens."""
    return np.array([sampler.step(logits, slots).tokens.tolist() for _ in range(steps)]).T.tolist()


def test_seeds_keep_their_tokens(backend):
    """These may never change: users' seeds must survive upgrades."""
    row = (np.arange(5000) * 37 % 101) / 25
    assert backend.draws(row, 6, seed=1).tolist() == [1490, 3700, 3698, 4386, 3318, 840]
    filtered = {"temperature": 0.7, "top_k": 50, "top_p": 0.9}
    assert backend.draws(row, 6, -1, 2**40, **filtered).tolist() == [30, 2252, 2656, 535, 1747, 636]


def test_derive_seed():
    assert [lk.derive_seed(1, i) for i in range(3)] == [
        1,
        16407115576889735749,
        7471184607051555262,
    ]
    assert lk.derive_seed(-1, 0) == 2**64 - 1
    assert lk.derive_seed(2**64 + 5, 2**40) == oracle.derive_seed(5, 2**40)
    assert len({lk.derive_seed(seed, i) for seed in range(100) for i in range(100)}) == 10_000


def test_equal_seeds_agree_whatever_the_batch(backend):
    logits = backend.floats(np.zeros((3, 1000)))
    for position in range(20):
        tokens = lk.sample(logits, seed=[5, 6, 5], position=position).tokens.tolist()
        alone = lk.sample(logits[0], seed=5, position=position).tokens.tolist()
        assert tokens[0] == tokens[2] == alone[0] != tokens[1]


def test_every_spelling_of_a_seed(backend):
    logits = backend.floats(np.zeros((2, 100_000)))
    derived = [lk.derive_seed(-7, row) for row in range(2)]
    spellings = [-7, 2**64 - 7, 2**65 - 7, np.int32(-7), backend.array(-7), derived]
    spellings += [backend.array(derived, np.uint64), np.array(derived, np.uint64).view(np.int64)]
    results = {tuple(lk.sample(logits, seed=s, position=3).tokens.tolist()) for s in spellings}
    assert len(results) == 1
    assert len(set(results.pop())) == 2


def test_no_seed_takes_fresh_entropy(backend):
    logits = backend.floats(np.zeros((4, 100_000)))
    assert lk.sample(logits).tokens.tolist() != lk.sample(logits).tokens.tolist()
    sampler = backend.sampler(100_000, 4)
    seeds = sampler.start([0, 1, 2, 3], lk.SamplingParams())
    assert len(set(seeds)) == 4
    drawn = sampler.step(logits).tokens.tolist()
    assert drawn == lk.sample(logits, seed=seeds, position=0).tokens.tolist()


def test_sample_draws_what_a_slot_draws(backend):
    rng = np.random.default_rng(0)
    logits = backend.array(flat_rows(rng, 1, 9000))
    for seed in range(12):
        filters = random_filters(rng, 9000)
        sampler = backend.sampler(9000, softcap=4.0)
        sampler.start(0, lk.SamplingParams(**filters, seed=seed), prompt=np.arange(500))
        expected = [
            lk.sample(logits, **filters, seed=seed, position=at, softcap=4.0).tokens.tolist()[0]
            for at in range(5)
        ]
        assert run(sampler, logits, [0], 5) == [expected]


def test_batch_order_slot_and_threads_change_nothing(backend, restore_threads):
    """On a GPU these batch sizes also give clusters of 8, 4, 2 and 1 blocks."""
    rng = np.random.default_rng(1)
    width, requests = 70_000, 300
    rows = np.stack([random_row(rng, width) for _ in range(12)])
    logits = backend.array(rows, BF16)
    params = [random_params(rng, rows[index % 12]) for index in range(requests)]
    prompts = [random_tokens(rng, rows[index % 12], 10 * index) for index in range(requests)]
    sampler = backend.sampler(width, requests)

    def decode(batch):
        slots = rng.permutation(requests)[: len(batch)].tolist()
        # Only a window makes the order of a prompt matter.
        shuffled = [
            prompts[at] if params[at].penalty_window else rng.permutation(prompts[at]).tolist()
            for at in batch
        ]
        sampler.start(slots, [params[index] for index in batch], shuffled)
        steps = [sampler.step(logits, slots, logit_rows=batch % 12).tokens for _ in range(3)]
        return np.array([tokens.tolist() for tokens in steps]).T

    expected = decode(np.arange(requests))
    for threads, size in [(1, 1), (1, 8), (2, 30), (3, 64), (7, 130)]:
        lk.set_num_threads(threads)
        batch = rng.permutation(requests)[:size]
        np.testing.assert_array_equal(decode(batch), expected[batch])


def test_layout_changes_nothing(backend):
    rows = flat_rows(np.random.default_rng(2), 200, 4096).astype(BF16)
    drawn = {
        tuple(lk.sample(logits, top_p=0.6, seed=1, position=0).tokens.tolist())
        for logits in [
            backend.array(rows),
            backend.floats(rows),
            backend.laid_out(rows, "unaligned"),
            backend.laid_out(rows, "transposed"),
        ]
    }
    assert len(drawn) == 1


def test_an_evicted_request_resumes_exactly(backend):
    rng = np.random.default_rng(3)
    row = peaked_rows(rng, 1, 3000)
    logits, prompt = backend.array(row), random_tokens(rng, row[0], 50)
    params = lk.SamplingParams(top_p=0.9, repetition_penalty=1.2, frequency_penalty=0.4)
    sampler = backend.sampler(3000, 2)
    seed = sampler.start(0, params, prompt)
    (tokens,) = run(sampler, logits, [0], 40)
    assert sampler.start(1, replace(params, seed=seed), prompt, tokens[:15]) == seed
    assert run(sampler, logits, [1], 25) == [tokens[15:]]


def test_update_keeps_the_seed_unless_given_one(backend):
    logits = backend.floats(np.zeros((1, 100_000)))
    sampler = backend.sampler(100_000)
    sampler.start(0, lk.SamplingParams(seed=4))
    for position, (given, in_use) in enumerate([(None, 4), (8, 8), (None, 8)]):
        sampler.update(0, lk.SamplingParams(seed=given))
        expected = lk.sample(logits, seed=in_use, position=position)
        assert sampler.step(logits).tokens.tolist() == expected.tokens.tolist()


def test_back_ends_differ_in_under_one_draw_in_ten_thousand(backend):
    rows = np.vstack([make(np.random.default_rng(4), 4, 2500) for make in (peaked_rows, flat_rows)])
    draws = 100_000
    options = {
        "logit_rows": np.arange(draws) % 8,
        "top_k": np.arange(draws) % 3 * 50,
        "top_p": 1 - np.arange(draws) % 5 * 0.07,
        "temperature": 0.8,
        "seed": 5,
        "position": 0,
    }
    ours = np.array(lk.sample(backend.array(rows), **options).tokens.tolist())
    lk.set_cpu_isa(lk.cpu_isas()[0])
    assert np.count_nonzero(ours != lk.sample(rows, **options).tokens) < draws / 10_000


def test_threads_may_share_a_sampler(backend):
    logits = backend.array(flat_rows(np.random.default_rng(5), 4, 60_000))
    sampler = backend.sampler(60_000, 16)

    def decode(first):
        slots = list(range(first, first + 4))
        sampler.start(slots, [lk.SamplingParams(frequency_penalty=1, seed=s) for s in range(4)])
        return run(sampler, logits, slots, 50)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(decode, range(0, 16, 4))) == [decode(0)] * 4


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_draws_the_same(restore_threads):
    lk.set_num_threads(3)
    row = flat_rows(np.random.default_rng(6), 1, 60_000)[0]
    expected = Cpu().draws(row, 32).tolist()
    child = os.fork()
    if child == 0:
        same = False
        try:
            same = Cpu().draws(row, 32).tolist() == expected
        finally:
            os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0
