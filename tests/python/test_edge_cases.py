"""Rows at the edges of what floats, filters and layouts allow."""

import os
import subprocess
import sys

import numpy as np
import pytest

import logitkit as lk
from backends import BF16, FLOAT_TYPES, pack_mask

INF, NAN = np.inf, np.nan
SETTINGS = [{"temperature": 0}, {}, {"top_k": 3}, {"top_p": 0.9}, {"min_p": 0.1}]


def outcome(result):
    return list(zip(result.tokens.tolist(), result.status.tolist(), strict=True))


def test_a_bad_row_harms_no_other(backend):
    logits = backend.floats([[0, 9, 0], [NAN] * 3, [9, 0, 0], [-INF] * 3])
    result = lk.sample(logits, temperature=0, check=False)
    assert outcome(result) == [
        (1, lk.Status.OK),
        (-1, lk.Status.INVALID_LOGITS),
        (0, lk.Status.OK),
        (-1, lk.Status.NO_CANDIDATE),
    ]
    with pytest.raises(ValueError, match=r"row 1 failed with INVALID_LOGITS.*2 rows"):
        result.check()


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("poison", [NAN, -NAN, INF])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("width", [512, 523])
def test_poison_is_found_anywhere_unless_banned(backend, dtype, poison, settings, width):
    logits = backend.array(np.where(np.eye(width) > 0, poison, 1), dtype)
    result = lk.sample(logits, check=False, **settings)
    assert set(outcome(result)) == {(-1, lk.Status.INVALID_LOGITS)}
    mask = backend.array(pack_mask(np.eye(width) == 0))
    bias = backend.floats(np.where(np.eye(width) > 0, -INF, 0))
    for ban in [{"mask": mask}, {"bias": bias}]:
        tokens = lk.sample(logits, check=True, **ban, **settings).tokens.tolist()
        assert all(token != row for row, token in enumerate(tokens))


@pytest.mark.parametrize("poison", [NAN, INF])
def test_poison_on_a_token_with_history(backend, poison):
    sampler = backend.sampler(3, 3, softcap=5.0)
    penalised = lk.SamplingParams(temperature=0, repetition_penalty=2.0)
    biased = lk.SamplingParams(temperature=0, logit_bias={1: -INF})
    stopped = lk.SamplingParams(temperature=0, min_tokens=1, stop_token_ids=[1])
    sampler.start([0, 1, 2], [penalised, biased, stopped], [[1]] * 3)
    result = sampler.step(backend.floats([[0, poison, 1]] * 3))
    assert outcome(result) == [(-1, lk.Status.INVALID_LOGITS), (2, 0), (2, 0)]


def test_a_mask_that_allows_only_a_banned_stop_token(backend):
    sampler = backend.sampler(4)
    sampler.start(0, lk.SamplingParams(min_tokens=1, stop_token_ids=[2]))
    result = sampler.step(backend.floats([[0] * 4]), mask=backend.array([[1 << 2]], np.int32))
    assert outcome(result) == [(-1, lk.Status.NO_CANDIDATE)]


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_one_finite_token_among_many(backend, dtype, settings):
    logits = np.full((64, 65_536), -INF, dtype)
    logits[:, 40_000] = 2
    assert set(lk.sample(backend.array(logits), **settings).tokens.tolist()) == {40_000}


@pytest.mark.parametrize("temperature", [1e-4, 1e-38, 1e-44])
def test_a_tiny_temperature_never_overflows(backend, temperature):
    logits = backend.array([[10, 12, -100]] * 50, np.float16)
    assert set(lk.sample(logits, temperature=temperature, top_p=0.9).tokens.tolist()) == {1}


def test_the_whole_float_range_under_a_huge_temperature(backend):
    tokens = backend.draws([3e38, -3e38], 20_000, temperature=2e38)
    assert np.mean(tokens == 1) == pytest.approx(1 / (1 + np.exp(3)), abs=0.006)


def test_penalties_and_biases_saturate(backend):
    sampler = backend.sampler(2, 2)
    up = lk.SamplingParams(temperature=0, repetition_penalty=1e-30, logit_bias={1: 3e38})
    down = lk.SamplingParams(repetition_penalty=1e30, frequency_penalty=3e38)
    sampler.start([0, 1], [up, down], output=[[1], [1, 1]])
    assert outcome(sampler.step(backend.floats([[1, 3e38], [-INF, -3e38]]))) == [(1, 0), (1, 0)]


def test_top_k_among_neighbours_when_all_else_is_banned(backend):
    row = np.full(65_536, -INF)
    row[1000:1010] = np.linspace(1, 0, 10)
    assert set(backend.draws(row, 500, top_k=5)) == set(range(1000, 1005))


def test_top_p_at_its_ends(backend):
    assert set(backend.draws([1, 3, 2], 200, top_p=0)) == {1}
    assert set(backend.draws([1, 3, 2], 200, top_p=1e-40)) == {1}
    row = np.random.default_rng(0).standard_normal(32_000)
    tokens = backend.draws(row, 200, top_p=1 - 2**-24)
    assert tokens.tolist() == backend.draws(row, 200).tolist()


def test_ties_go_to_the_lower_id(backend):
    assert set(backend.draws([1, 7, 7, 0], 200, top_k=1)) == {1}
    assert set(backend.draws([1, 7, 7, 7], 200, top_k=2)) == {1, 2}
    assert set(backend.draws([0, 0, 0, 0], 200, top_p=0.4)) == {0, 1}
    assert set(backend.draws([-0.0, 0.0, -0.0, 0.0], 200, top_k=3)) == {0, 1, 2}
    assert set(backend.draws([-0.0, 0.0], 1, temperature=0)) == {0}


def test_min_p_where_floats_are_coarse(backend):
    assert set(backend.draws([1e7, 1e7 - 1], 300, min_p=0.55)) == {0}
    assert set(backend.draws([1e7, 1e7 - 1], 300, min_p=0.3)) == {0, 1}
    assert set(backend.draws([5, 4, 5], 300, min_p=1)) == {0, 2}


def test_views_are_read_as_they_lie(backend):
    storage = backend.floats([[1, 2, 3, 99], [6, 5, 4, 99]])
    assert lk.sample(storage[:, :3], temperature=0).tokens.tolist() == [2, 0]
    assert lk.sample(storage[1, :3], temperature=0).tokens.tolist() == [0]
    assert storage.tolist() == [[1, 2, 3, 99], [6, 5, 4, 99]]


def test_an_empty_batch(backend):
    logits = backend.floats(np.zeros((0, 5)))
    assert outcome(lk.sample(logits)) == []
    assert outcome(backend.sampler(5).step(logits, [])) == []


def test_more_rows_than_a_grid_dimension(backend):
    peaks = np.arange(70_000) % 8
    logits = backend.floats(np.eye(8)[peaks])
    assert lk.sample(logits, temperature=0).tokens.tolist() == peaks.tolist()


def test_the_cpu_works_with_no_gpu_to_be_had():
    code = (
        "import logitkit as lk; print(lk.cuda_devices(), lk.sample([0, 1], temperature=0).tokens)"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=hidden, text=True) == "[] [1]\n"
    )


def test_more_than_2_to_the_31_logits(backend):
    shape = (14_200, 151_936)
    if backend.device == "cpu":
        logits = np.zeros(shape, np.uint16).view(BF16)  # Untouched pages take no memory.
    else:
        logits = backend.array([0], BF16).new_zeros(shape)
    logits[-1, 7] = 1
    assert lk.sample(logits, temperature=0).tokens.tolist() == [0] * 14_199 + [7]


@pytest.mark.parametrize("dtype", FLOAT_TYPES[1:], ids=str)
def test_every_16_bit_value_is_ordered(backend, dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        values = np.unique(values.astype(np.float32)[np.isfinite(values)]).astype(dtype)
    logits = np.full((len(values) - 1, 256), -INF, dtype)
    logits[:, 3], logits[:, 200] = values[:-1], values[1:]
    assert set(lk.sample(backend.array(logits), temperature=0).tokens.tolist()) == {200}
