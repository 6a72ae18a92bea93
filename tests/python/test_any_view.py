"""The softmax family and the reductions on views of any rank and strides, and on any threads."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import error_bounds as bounds
import logitkit as lk
from backends import FLOAT_TYPES
from random_views import Strided, random_shape


def rounded_normals(rng, count, dtype):
    return np.round(3 * rng.normal(size=count), 1).astype(dtype)


def start(backend, seed):
    """A generator, an input, its values, and a maker of outputs."""
    rng = np.random.default_rng(seed)

    def view(shape, dtype=None, may_broadcast=False):
        dtype = dtype or FLOAT_TYPES[rng.integers(3)]
        return Strided(backend, rng, shape, dtype, "any", may_broadcast, rounded_normals).array

    x = view(random_shape(rng), may_broadcast=True)
    return rng, x, backend.host(x), view


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32))
def test_reductions(backend, seed):
    rng, x, values, view = start(backend, seed)
    axis = tuple(rng.permutation(values.ndim)[: rng.integers(values.ndim + 1)].tolist())
    shape = bounds.wide(values).sum(axis).shape
    bounds.assert_sum(backend.host(lk.sum(x, axis, out=view(shape))), values, axis)
    result = backend.host(lk.logsumexp(x, axis, out=view(shape)))
    bounds.assert_logarithm(result, bounds.logsumexp(values, axis))
    if all(values.shape[place] for place in axis):
        result = backend.host(lk.max(x, axis, out=view(shape, np.float32)))
        np.testing.assert_array_equal(result, bounds.wide(values).max(axis))
        result = backend.host(lk.argmax(x, axis, out=view(shape, np.int64)))
        np.testing.assert_array_equal(result, bounds.argmax(values, axis))


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32))
def test_softmax_family(backend, seed):
    rng, x, values, view = start(backend, seed)
    shape = values.shape
    bounds.assert_4_ulp(backend.host(lk.exp(x, out=view(shape))), bounds.exp(values))
    bounds.assert_4_ulp(backend.host(lk.softcap(x, 4, out=view(shape))), bounds.softcap(values, 4))
    if not shape:
        return
    axis = int(rng.integers(-len(shape), len(shape)))
    result = backend.host(lk.softmax(x, axis, out=view(shape)))
    bounds.assert_relative(result, bounds.softmax(values, axis))
    result = backend.host(lk.log_softmax(x, axis, out=view(shape)))
    bounds.assert_logarithm(result, bounds.log_softmax(values, axis))

    shift, total = (view(shape[:-1], may_broadcast=True) for _ in range(2))
    shifts, totals = (bounds.wide(backend.host(each))[..., None] for each in (shift, total))
    shifted, exps = bounds.wide(values) + shifts, view(shape)
    result = backend.host(lk.sum_exp(x, shift, exps, out=view(shape[:-1], np.float32)))
    bounds.assert_relative(result, np.exp(shifted).sum(-1))
    bounds.assert_relative(backend.host(exps), np.exp(shifted))
    result = backend.host(lk.log_normalize(x, shift, total, out=view(shape)))
    bounds.assert_logarithm(result, shifted - totals)
    with np.errstate(all="ignore"):
        quotients = bounds.wide(values) / totals
    bounds.assert_4_ulp(backend.host(lk.normalize(x, total, out=view(shape))), quotients)


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize(
    "shape", [(1, 3_000_001), (3, 700_000), (30_000, 70), (500, 3000)], ids=str
)
def test_no_bit_depends_on_the_threads(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)

    def results(threads):
        lk.set_num_threads(threads)
        exps = np.empty_like(x)
        ops = (lk.softmax, lk.log_softmax, lk.logsumexp, lk.sum, lk.max, lk.argmax)
        along_axes = [op(x, axis) for op in ops for axis in (0, 1)]
        return [*along_axes, lk.sum(x), lk.tanh(x), lk.sum_exp(x, -1, exps), exps]

    alone = results(1)
    for threads in (2, 7):
        for result, expected in zip(results(threads), alone, strict=True):
            np.testing.assert_array_equal(result, expected)
