"""exp, tanh and softcap, over each type's whole range."""

import numpy as np
import pytest

import error_bounds as bounds
import logitkit as lk
from backends import BF16, FLOAT_TYPES

HALF_TYPES = [np.dtype(np.float16), BF16]
OPS = {
    "exp": (lk.exp, bounds.exp),
    "tanh": (lk.tanh, lambda x: bounds.softcap(x, 1)),
    **{
        f"softcap {cap}": (
            lambda x, cap=cap, **options: lk.softcap(x, cap, **options),
            lambda x, cap=cap: bounds.softcap(x, cap),
        )
        for cap in (30, 50, 0.7, 1e-30, 3e38)
    },
}


def every_value(dtype):
    return np.arange(65536, dtype=np.uint16).view(dtype)


def rounded(values, dtype):
    with np.errstate(all="ignore"):
        return values.astype(dtype)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
def test_all_65536_values(backend, op, dtype):
    ours, reference = OPS[op]
    x = every_value(dtype)
    in_f32 = backend.host(ours(backend.array(x), dtype="float32"))
    bounds.assert_4_ulp(in_f32, reference(x))
    for out_type in HALF_TYPES:
        result = backend.host(ours(backend.array(x), dtype=out_type))
        bounds.assert_4_ulp(result, reference(x))
        np.testing.assert_array_equal(bounds.wide(result), bounds.wide(rounded(in_f32, out_type)))


@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
def test_all_65536_values_through_the_stages(backend, dtype):
    x = every_value(dtype)
    rows, exact = backend.array(x.reshape(256, 256)), bounds.wide(x).reshape(256, 256)
    bounds.assert_4_ulp(backend.host(lk.normalize(rows, 0.375)), exact / 0.375)
    bounds.assert_logarithm(backend.host(lk.log_normalize(rows, -1.5, 0.25)), exact - 1.75)
    exps = backend.array(np.zeros((256, 256), dtype))
    lk.sum_exp(rows, -1.5, exps)
    with np.errstate(over="ignore"):
        bounds.assert_relative(backend.host(exps), np.exp(exact - 1.5))


@pytest.mark.parametrize("op", OPS)
def test_float32_from_end_to_end(backend, op):
    ours, reference = OPS[op]
    rng = np.random.default_rng(0)
    edges = np.float32([88.72284, -87.33655, 1, -1, 30, 50, 0.7, 3e38]).view(np.uint32)
    x = np.concatenate(
        [
            rng.integers(0, 2**32, 200_000, np.uint32).view(np.float32),
            (edges[:, None] + np.arange(-3000, 3000)).astype(np.uint32).view(np.float32).ravel(),
            *(rng.uniform(-limit, limit, 200_000).astype(np.float32) for limit in (2, 100)),
            np.float32([np.inf, -np.inf, np.nan, 0, np.finfo(np.float32).max]),
        ]
    )
    bounds.assert_4_ulp(backend.host(ours(backend.array(x))), reference(x))


def test_exact_points(backend):
    x = backend.floats([3000, -3000, 0, np.inf, -np.inf])
    assert lk.softcap(x, 30).tolist() == [30, -30, 0, 30, -30]
    assert lk.tanh(x).tolist() == [1, -1, 0, 1, -1]
    assert lk.exp(x).tolist() == [np.inf, 0, 1, np.inf, 0]
    assert np.signbit(backend.host(lk.tanh(backend.floats([-0.0, 0.0])))).tolist() == [True, False]


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_a_value_does_not_depend_on_its_neighbours(backend, dtype):
    x = np.random.default_rng(1).uniform(-0.99, 0.99, 5000).astype(dtype)
    among_large = x.copy()
    among_large[::7] = 5
    alone, mixed = (
        backend.host(lk.tanh(backend.array(v), dtype="float32")) for v in (x, among_large)
    )
    np.testing.assert_array_equal(alone[x == among_large], mixed[x == among_large])
