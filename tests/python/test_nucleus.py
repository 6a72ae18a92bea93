"""`probs` finds the last token that the filters keep, however its guesses at that fare."""

import numpy as np
import pytest

import logitkit as lk
from backends import BF16, flat_rows, peaked_rows
from oracle import Sequence
from oracle_rows import Row

WIDTH = 128_256
FILTERS = [
    {"top_p": 0.95, "temperature": 0.8},
    {"top_p": 0.3},
    {"top_p": 0.999_999},
    {"top_p": 0.5, "temperature": 30},
    {"top_p": 0.99, "min_p": 1e-4},
    {"top_p": 0.9, "top_k": 40_000},
    {"top_p": 0.9, "top_k": 1900, "min_p": 1e-3},
    {"min_p": 0.01},
    {"min_p": 1e-6},
    {"temperature": 0},
]


def awkward_rows(rng):
    """A regular sample misjudges the rows that vary with the id, and ties crowd any range."""
    flat, peaked, ids = flat_rows(rng, 1, WIDTH)[0], peaked_rows(rng, 1, WIDTH)[0], np.arange(WIDTH)
    striped = ids % 256 // 32 == 4
    return {
        "flat": flat,
        "peaked": peaked,
        "long_tailed": peaked * 0.6,
        "sorted": -np.sort(-peaked * 0.6),
        "light_stripes": flat - 3 * striped,
        "heavy_stripes": flat + 3 * striped,
        "short": np.where(ids < 9000, flat, -np.inf),
        "stairs": np.round(flat * 4) / 4,
    }


ROWS = awkward_rows(np.random.default_rng(0))


def started(backend, rng):
    """A sampler with a slot for each of `FILTERS`, and their models. Half have a history."""
    sampler, sequences = backend.sampler(WIDTH, len(FILTERS)), []
    for slot, filters in enumerate(FILTERS):
        params = lk.SamplingParams(**filters, presence_penalty=0.5, seed=1)
        output = rng.integers(WIDTH, size=slot % 2 * 3000).tolist()
        sampler.start(slot, params, output=output)
        sequences.append(Sequence(params, 1, [], output))
    return sampler, sequences


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), BF16], ids=str)
@pytest.mark.parametrize("kind", ROWS)
def test_probs_match_the_oracle(backend, kind, dtype):
    sampler, sequences = started(backend, np.random.default_rng(1))
    row = ROWS[kind].astype(dtype)
    out = backend.floats(np.full((len(FILTERS), WIDTH), np.nan))
    sampler.probs(backend.array([row]), logit_rows=[0] * len(FILTERS), out=out)
    for sequence, ours in zip(sequences, backend.host(out), strict=True):
        Row(sequence, row).assert_probs(ours)


def test_no_bit_depends_on_the_batch_or_the_type(backend):
    """On a GPU these batch sizes give lone blocks, and clusters of 8, 4, 2 and 1."""
    rng = np.random.default_rng(2)
    sampler, _ = started(backend, rng)
    rows = np.stack(list(ROWS.values())).astype(BF16)
    cases = len(ROWS) * len(FILTERS)

    def results(logits, batch, **tables):
        arguments = {"slots": batch % len(FILTERS), "logit_rows": batch // len(FILTERS), **tables}
        out = backend.floats(np.full((len(batch), WIDTH), np.nan))
        sampler.probs(logits, out=out, **arguments)
        drawn = sampler.step(
            logits, logprobs=True, logprobs_mode="processed", record=False, **arguments
        )
        return np.column_stack([backend.host(out), backend.host(drawn.logprobs)])

    expected = results(backend.array(rows), np.arange(2 * cases) % cases)[:cases]
    assert not np.isnan(expected).any()
    for size in [1, 10, 30, 60, cases]:
        batch = rng.permutation(cases)[:size]
        for logits in [backend.array(rows), backend.floats(rows)]:
            assert np.array_equal(results(logits, batch), expected[batch])
    no_bias = {"bias": backend.floats(np.zeros((1, WIDTH))), "bias_rows": np.full(10, -1)}
    assert np.array_equal(results(backend.array(rows), np.arange(10), **no_bias), expected[:10])
