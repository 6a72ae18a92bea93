"""Draws follow the exact distribution: the right support, in the right proportions."""

import numpy as np
import pytest
from scipy import stats

import logitkit as lk
from backends import flat_rows, peaked_rows
from goodness_of_fit import assert_fits
from oracle import Sequence


@pytest.mark.parametrize("make_rows", [peaked_rows, flat_rows])
@pytest.mark.parametrize(
    "filters",
    [
        {"temperature": 1.3},
        {"temperature": 0.7, "top_k": 50, "top_p": 0.9},
        {"top_k": 700},
        {"top_p": 0.8},
        {"min_p": 0.01},
    ],
    ids=str,
)
def test_goodness_of_fit(backend, make_rows, filters):
    row = make_rows(np.random.default_rng(1), 1, 1500)[0]
    probabilities = Sequence(lk.SamplingParams(**filters), 0).probabilities(row.astype(np.float64))
    tokens = backend.draws(row, 60_000, **filters)
    assert_fits(tokens, probabilities)
    assert set(np.flatnonzero(probabilities * len(tokens) > 20)) <= set(tokens)


def test_penalised_draws_fit_across_positions(backend):
    """One seed, so that it is the position that must give fresh noise."""
    rng = np.random.default_rng(2)
    row = flat_rows(rng, 1, 700)[0]
    history = rng.integers(700, size=400).tolist()
    params = lk.SamplingParams(
        repetition_penalty=1.5, top_p=0.95, logit_bias={3: 4.0, 5: -np.inf}, seed=9
    )
    slots = 4000
    sampler = backend.sampler(700, slots)
    sampler.start(list(range(slots)), params, [history] * slots)
    # Slot i repeats a token of the prompt i times: its position changes, and its penalties do not.
    sampler.append(list(range(slots)), np.where(np.tri(slots, k=-1) > 0, history[0], -1))
    tokens = sampler.step(backend.floats([row]), logit_rows=[0] * slots).tokens.tolist()
    sequence = Sequence(params, 9, history)
    assert_fits(np.array(tokens), sequence.probabilities(sequence.values(row)))


def test_neighbours_in_the_noise_tree_are_independent(backend):
    """Tokens share a tile's and a group's time, which must not favour the lonely or the crowded."""
    row = np.full(1024, -np.inf)
    row[[0, 1, 2, 3, 4, 5, 6, 7, 8, 16, 255, 256, 1023]] = 0
    assert_fits(backend.draws(row, 200_000), np.exp(row) / 13)


def test_far_tail_gets_its_share(backend):
    # The full count takes minutes on the narrow instruction sets.
    narrow = backend.device == "cpu" and lk.cpu_isa() != lk.cpu_isas()[0]
    draws = 50_000 if narrow else 1_000_000
    row = np.full(129_280, -18.0)
    row[77] = 0
    tail = 129_279 * np.exp(-18)
    tokens = backend.draws(row, draws)
    from_tail = tokens[tokens != 77]
    assert stats.binomtest(len(from_tail), draws, tail / (1 + tail)).pvalue > 1e-3
    assert stats.kstest(from_tail / 129_280, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("top_k", [-1, 0, 2000, 2**30])
def test_all_equal_logits_can_be_drawn(backend, top_k):
    tokens = backend.draws(np.zeros(2000), 50_000, top_k=top_k)
    assert len(set(tokens)) == 2000
    assert_fits(tokens, np.full(2000, 1 / 2000))


def test_top_p_renormalises(backend):
    logits = np.log([0.4, 0.3, 0.2, 0.1])
    assert_fits(backend.draws(logits, 20_000, top_p=0.5), np.array([4 / 7, 3 / 7, 0, 0]))
    assert set(backend.draws(logits, 500, top_k=2, top_p=0.5)) == {0}


def test_greedy_and_sampled_rows_share_a_call(backend):
    temperatures = backend.floats([0, 1] * 10_000)
    tokens = backend.draws([-np.inf, 1, 2], 20_000, temperature=temperatures)
    assert set(tokens[0::2]) == {2}
    assert_fits(tokens[1::2], np.array([0, 1, np.e]) / (1 + np.e))


def test_padding_columns_are_never_drawn(backend):
    tokens = backend.draws([-10] * 5 + [0] * 3, 5000, vocab_size=5, top_p=0.99)
    assert_fits(tokens, np.array([0.2] * 5 + [0] * 3))
