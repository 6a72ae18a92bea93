"""Every back end draws the float64 oracle's token."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import logitkit as lk
from backends import LAYOUTS
from oracle import Judge, Sequence
from random_arguments import random_tables, stored
from random_cases import ROW_KINDS, pick, random_filters, random_params, random_row, random_tokens

VOCABULARIES = [1, 2, 7, 8, 33, 255, 256, 257, 1000, 2048, 4099, 32000, 50257, 128256, 2**20]


def check_sampler(backend, rng, width, rows, steps, judge):
    values = np.stack([random_row(rng, width) for _ in range(rows)])
    padding = np.full((rows, pick(rng, 0, 0, 8, 5)), np.nan)
    logits, on_device = stored(rng, backend, np.hstack([values, padding]), ["dense"] * 4 + LAYOUTS)
    softcap = pick(rng, None, None, None, 30.0)
    sampler = backend.sampler(width, rows + 2, softcap=softcap)
    slots = rng.permutation(rows + 2)[:rows].tolist()
    sequences = []
    for slot, row in zip(slots, values, strict=True):
        params = random_params(rng, row)
        prompt = random_tokens(rng, row, pick(rng, 0, 3, 1500, 9000))
        output = random_tokens(rng, row, pick(rng, 0, 0, 4, 300))
        sampler.start(slot, params, pick(rng, prompt, backend.array(prompt, np.int64)), output)
        sequences.append(Sequence(params, params.seed, prompt, output))
    for _ in range(steps):
        options, per_row = random_tables(rng, backend, (rows,), width)
        result = sampler.step(on_device, pick(rng, slots, backend.array(slots)), **options)
        drawn = zip(result.tokens.tolist(), result.status.tolist(), strict=True)
        for sequence, row, (token, status), own in zip(
            sequences, logits, drawn, per_row, strict=True
        ):
            judge.check(sequence, row[:width], token, status, softcap=softcap, **own)
            if status == lk.Status.OK:
                sequence.output.append(token)


@pytest.mark.parametrize("width", VOCABULARIES)
def test_step_with_random_settings(backend, width):
    rng = np.random.default_rng(width)
    judge = Judge()
    for _ in range(12 if width < 10_000 else 4 if width < 2**20 else 2):
        check_sampler(backend, rng, width, rows=8 if width < 2**20 else 4, steps=2, judge=judge)


@pytest.mark.parametrize("kind", ROW_KINDS)
@pytest.mark.parametrize("width", [3000, 65536])
def test_sample_with_settings_by_row(backend, kind, width):
    rng = np.random.default_rng([width, ROW_KINDS.index(kind)])
    rows = 40
    logits, on_device = stored(rng, backend, [random_row(rng, width, kind)], ["dense"])
    filters = [random_filters(rng, width) for _ in range(rows)]
    seeds = rng.integers(-(2**63), 2**63, rows)
    positions = rng.integers(2**40, size=rows)
    by_row = {name: backend.array([one[name] for one in filters]) for name in filters[0]}
    result = lk.sample(
        on_device,
        logit_rows=[0] * rows,
        seed=backend.array(seeds),
        position=backend.array(positions),
        **by_row,
    )
    judge = Judge()
    for row, (token, status) in enumerate(
        zip(result.tokens.tolist(), result.status.tolist(), strict=True)
    ):
        params = lk.SamplingParams(**filters[row])
        sequence = Sequence(params, int(seeds[row]), first_position=int(positions[row]))
        judge.check(sequence, logits[0], token, status)


def check_draws(backend, row, count, **filters):
    judge, params = Judge(), lk.SamplingParams(**filters)
    for index, token in enumerate(backend.draws(row, count, **filters)):
        judge.check(Sequence(params, lk.derive_seed(1, index)), row, token, lk.Status.OK)


def check_steps(backend, row, params, output):
    sampler, judge = backend.sampler(len(row)), Judge()
    sequence = Sequence(params, params.seed, output=list(output))
    sampler.start(0, params, output=output)
    for _ in range(8):
        result = sampler.step(backend.floats([row]))
        (token,), (status,) = result.tokens.tolist(), result.status.tolist()
        judge.check(sequence, row, token, status)
        sequence.output.append(token)


@pytest.mark.parametrize("top_k", [2, 127, 129, 499, 501, 2047, 2049, 20_000, 128_255])
@pytest.mark.parametrize("kind", ["flat", "tied", "constant", "clustered"])
def test_top_k_keeps_exactly_k(backend, kind, top_k):
    """A huge temperature makes the kept tokens equally likely, so the edge of the set shows."""
    row = random_row(np.random.default_rng(top_k), 128_256, kind)
    order = np.argsort(-row, kind="stable")
    check_draws(backend, row, 3, top_k=top_k, temperature=1e30)
    # A seed under which the k-th token, or the next, is sure to win tells which side it is on.
    for place, is_kept in [(top_k - 1, True), (top_k, False)]:
        ids = np.arange(len(row))
        rival = Sequence(lk.SamplingParams(), 7).scores(np.zeros(len(row)))
        fastest = int(rival[0][np.argmax(rival[1])])
        if row[fastest] != row[order[place]] or kind == "constant":
            ids[[fastest, order[place]]] = order[place], fastest
        moved = row[ids]
        in_set = fastest in np.argsort(-moved, kind="stable")[:top_k]
        assert in_set == is_kept or kind in ("tied", "constant")
        drawn = backend.draws(moved, 1, seed=7, top_k=top_k, temperature=1e30)[0]
        assert (drawn == fastest) == in_set


@pytest.mark.parametrize("levels", [1, 3, 40])
@pytest.mark.parametrize("top_k", [50, 700, 9000])
def test_ties_at_the_edge_of_top_k_among_penalised_tokens(backend, levels, top_k):
    rng = np.random.default_rng(levels)
    row = rng.integers(levels, size=70_001).astype(np.float32)
    # The penalty moves a token down one level, so both kinds of token tie at the edge.
    params = lk.SamplingParams(top_k=top_k, temperature=1e30, presence_penalty=1, seed=3)
    check_steps(backend, row, params, rng.integers(len(row), size=20_000).tolist())


@pytest.mark.parametrize("top_k", [4000, 5860, 12_000])
def test_top_k_where_every_eighth_tile_is_unlike_the_rest(backend, top_k):
    """The GPU guesses the k-th value from those tiles. Here the guess is too high, and tied."""
    rng = np.random.default_rng(0)
    row = rng.uniform(-1.004, -1.0001, 65_536).astype(np.float32)
    sampled = np.arange(len(row)) // 256 % 8 == 4
    row[sampled] = rng.choice([-0.999, -1, -9], sampled.sum(), p=[0.3, 0.4, 0.3])
    row[0] = 0
    check_draws(backend, row, 8, top_k=top_k, temperature=1e30)


@pytest.mark.parametrize("history", [3000, 50_000])
@pytest.mark.parametrize("kind", ["peaked", "flat"])
def test_top_p_with_a_long_history(backend, kind, history):
    rng = np.random.default_rng(history)
    row = random_row(rng, 60_000, kind)
    output = rng.permutation(len(row))[:history].tolist()
    for top_p in 1e-5, 0.3, 0.8:  # The first makes every call at the nucleus's edge a close one.
        params = lk.SamplingParams(temperature=1.3, top_p=top_p, presence_penalty=0.25, seed=5)
        check_steps(backend, row, params, output)


@pytest.mark.parametrize(("level", "temperature"), [(-1e9, 1), (-3e38, 0.5), (10, 1e-8)])
def test_ties_where_floats_are_coarse_beside_the_temperature(backend, level, temperature):
    row = np.full(40_000, level, np.float32)
    row[::3] = np.nextafter(row[0], -np.inf, dtype=np.float32)
    check_draws(backend, row, 8, temperature=temperature)
    check_draws(backend, row, 8, temperature=temperature, top_p=0.3)


@pytest.mark.parametrize("top_p", [1e-4, 0.1, 0.7])
@pytest.mark.parametrize("kind", ["flat", "tied", "constant", "nearly_constant", "offset", "holes"])
def test_a_small_nucleus_in_a_flat_row(backend, kind, top_p):
    row = random_row(np.random.default_rng(1), 50_257, kind)
    check_draws(backend, row, 12, top_p=top_p, temperature=3)
    row[[7, 40_000]] = row.max() + 9
    check_draws(backend, row, 12, top_p=top_p, temperature=3)


@settings(max_examples=150)
@given(
    row=st.lists(st.floats(width=32, allow_subnormal=False), min_size=1, max_size=40),
    temperature=st.sampled_from([0.0, 1e-30, 0.5, 1.0, 1e30]),
    top_k=st.integers(-1, 41),
    top_p=st.floats(0, 1, width=32),
    min_p=st.floats(0, 1, width=32, allow_subnormal=False),
    seed=st.integers(-(2**70), 2**70),
    position=st.integers(0, 2**63 - 1),
)
def test_any_floats_at_all(backend, row, temperature, top_k, top_p, min_p, seed, position):
    filters = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    result = lk.sample(backend.floats(row), seed=seed, position=position, check=False, **filters)
    sequence = Sequence(lk.SamplingParams(**filters), seed, first_position=position)
    Judge().check(sequence, row, result.tokens.tolist()[0], result.status.tolist()[0])
