"""sum, max and argmax."""

import numpy as np
import pytest

import error_bounds as bounds
import logitkit as lk
from backends import FLOAT_TYPES, LAYOUTS

SHAPES = [
    (1, 50_257),
    (3, 40_000),
    (300, 1024),
    (5000, 64),
    (9001, 7),
    (70_000, 2),
    (67, 4099),
    (700, 5000),
    (2, 600_000),
]


def check_reductions(backend, values, axis, layout="dense"):
    x = backend.laid_out(values, layout)
    bounds.assert_sum(backend.host(lk.sum(x, axis, dtype="float32")), values, axis)
    bounds.assert_sum(backend.host(lk.sum(x, axis)), values, axis)
    greatest, places = backend.host(lk.max(x, axis)), backend.host(lk.argmax(x, axis))
    assert (greatest.dtype, places.dtype) == (values.dtype, np.int64)
    np.testing.assert_array_equal(bounds.wide(greatest), bounds.wide(values).max(axis))
    np.testing.assert_array_equal(places, bounds.argmax(values, axis))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_each_axis(backend, shape, dtype):
    values = (np.random.default_rng(0).normal(size=shape) - 1).astype(dtype)
    for axis in (0, 1, None):
        check_reductions(backend, values, axis)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape", [(5, 6, 40), (900, 3, 7), (40, 50, 260), (9000, 2, 3), (300, 40, 30)], ids=str
)
def test_several_axes_with_ties(backend, layout, shape):
    values = np.random.default_rng(1).integers(-9, 0, shape).astype(np.float32)
    for axis in (0, 1, 2, (0, 1), (2, 0), (-1, 1), (), None):
        check_reductions(backend, values, axis, layout)


@pytest.mark.parametrize("width", [2, 100, 9000, 70_000])
@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_nan_infinities_and_zeros(backend, width, dtype):
    values = -np.abs(np.random.default_rng(2).normal(size=(12, width))) - 1
    values[0] = -np.inf
    values[1, [width // 2, -1]] = np.nan
    values[2, [0, -1]] = np.inf, -np.nan
    values[3, [0, -1]] = np.nan, np.inf
    values[4, [width // 3, -1]] = np.inf
    values[5, [0, -1]] = np.inf, -np.inf
    values[6, [0, -1]] = -0.0, 0.0
    values[7] = np.nan
    values[8, [0, -1]] = -0.0, 0.0
    values[9] = -np.inf
    check_reductions(backend, values.astype(dtype), 1)
    check_reductions(backend, np.ascontiguousarray(values.T).astype(dtype), 0)
    check_reductions(backend, values.astype(dtype), None, "transposed")


@pytest.mark.parametrize("shape", [(4_000_000, 1), (500_000, 16)], ids=str)
def test_long_sums_lose_nothing(backend, shape):
    tenths = np.full(shape, 0.1, np.float32)
    bounds.assert_sum(backend.host(lk.sum(backend.array(tenths), 0)), tenths, 0)
    for exponent in (-24, -27, -30):  # Each alone, or a few together, is lost beside the 1.
        crumbs = np.full(shape, 0.99 * 2.0**exponent, np.float32)
        crumbs[0] = 1
        bounds.assert_sum(backend.host(lk.sum(backend.array(crumbs), 0)), crumbs, 0)


def test_half_sums_are_not_taken_in_half(backend):
    ones = backend.array(np.ones(128_256, np.float16))
    assert lk.sum(ones, dtype="float32").tolist() == 128_256
    assert lk.sum(backend.array(np.float16([60_000, 60_000, -60_000]))).tolist() == 60_000


def test_empty_axes(backend):
    x = backend.floats(np.zeros((3, 0, 2)))
    assert lk.sum(x, 1).tolist() == [[0, 0]] * 3
    assert lk.sum(x).tolist() == 0
    assert lk.logsumexp(x, (0, 1)).tolist() == [-np.inf] * 2
    assert lk.sum_exp(x[:, :, 0], 1.0).tolist() == [0] * 3
    assert tuple(lk.max(x, 2).shape) == (3, 0)
    assert tuple(lk.softmax(x, 1).shape) == tuple(lk.exp(x).shape) == (3, 0, 2)


def test_keepdims_and_scalars(backend):
    x = backend.floats([[1, 5], [7, 2]])
    assert lk.max(x, 0, keepdims=True).tolist() == [[7, 5]]
    assert lk.argmax(x, keepdims=True).tolist() == [[2]]
    assert lk.sum(x, [1], keepdims=True).tolist() == [[6], [9]]
    scalar = backend.floats(3)
    assert [op(scalar).tolist() for op in (lk.sum, lk.max, lk.argmax)] == [3, 3, 0]


def test_columns_of_one_table_take_results(backend):
    x, table = backend.floats([[1, 5], [7, 2]]), backend.floats(np.zeros((2, 3)))
    lk.sum(x, 1, out=table[:, 0])
    lk.max(x, 1, out=table[:, 2])
    assert table.tolist() == [[6, 0, 5], [9, 0, 7]]
