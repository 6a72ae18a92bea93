"""`cast` between every pair of types, against exact arithmetic."""

import functools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import logitkit as lk
from array_reference import convert
from array_trial import Trial
from random_views import FLOATS, INTEGERS, TYPES, assert_same, bits, to_device, to_host


def exactly(value, dtype):
    """A Python number as `dtype` should hold it."""
    if dtype.kind == "b":
        return value != 0
    if dtype in INTEGERS:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        if isinstance(value, int):
            return (value - low) % (high - low + 1) + low
        return 0 if math.isnan(value) else int(min(max(value, low), high))
    if value == 0 or not math.isfinite(value):
        return float(value)
    limits, size = ml_dtypes.finfo(dtype), abs(Fraction(value))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, int(limits.minexp)) - int(limits.nmant))
    size = round(size / step) * step
    return math.copysign(math.inf if size > float(limits.max) else size, value)


@functools.cache
def edge_values(dtype):
    """At and next to each type's limits, and the ties that two roundings would get wrong."""
    if dtype.kind == "b":
        return np.array([False, True] * 40)
    powers = [2**power for power in (0, 7, 8, 11, 15, 16, 24, 25, 31, 32, 53, 54, 62, 63, 64)]
    ties = [1 + Fraction(odd, 2**digits) for digits in (8, 11, 24, 53) for odd in (1, 3)]
    points = [0, 65504, 65520, *powers, *(tie * power for tie in ties for power in powers)]
    if dtype in INTEGERS:
        near = {sign * int(at) + by for at in points for sign in (1, -1) for by in (-1, 0, 1)}
        limits = np.iinfo(dtype)
        return np.array(sorted(at for at in near if limits.min <= at <= limits.max), dtype)
    points += [0.5, 1.5, 2.5, 127.5, 128.5, 255.5, 2**31 - 0.5, 2**32 - 0.5, math.inf, math.nan]
    for limits in map(ml_dtypes.finfo, FLOATS):
        tiny, largest = float(limits.smallest_subnormal), float(limits.max)
        half_step = 2.0 ** (int(limits.maxexp) - int(limits.nmant) - 2)
        points += [tiny / 2, tiny, 1.5 * tiny, 2.5 * tiny, float(limits.tiny) - tiny / 2]
        points += [largest, largest + half_step]
    with np.errstate(all="ignore"):
        values = np.array([sign * float(at) for at in points for sign in (1, -1)]).astype(dtype)
    return np.unique([bits(values) + by for by in (-1, 0, 1)]).view(dtype)


@functools.cache
def exact_results(source, target):
    return np.array([exactly(value, target) for value in edge_values(source).tolist()], target)


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_the_reference_of_the_other_tests_is_exact(source):
    for target in TYPES:
        assert_same(convert(edge_values(source), target), exact_results(source, target), True)


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_edge_values(backend, source):
    values = edge_values(source)
    dense, stepped = to_device(backend, values), to_device(backend, values.repeat(2))[::2]
    for target in TYPES:
        for x in (dense, stepped):
            result = to_host(backend, lk.cast(x, target))
            assert_same(result, exact_results(source, target), any_nan=True)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_every_16_bit_float(backend, dtype):
    values = np.arange(65_536, dtype=np.uint16).view(dtype)
    x = to_device(backend, values)
    for target in TYPES:
        assert_same(to_host(backend, lk.cast(x, target)), convert(values, target), target != dtype)


@pytest.mark.parametrize("source", FLOATS[2:], ids=str)
@pytest.mark.parametrize("target", FLOATS[:2], ids=str)
def test_at_and_next_to_every_tie_of_16_bit_floats(backend, source, target):
    steps = convert(np.arange(32_768, dtype=np.uint16).view(target), np.float64)
    steps = steps[np.isfinite(steps)]
    ties = ((steps[:-1] + steps[1:]) / 2).astype(source)
    values = np.concatenate([bits(ties) - 1, bits(-ties), bits(ties) + 1]).view(source)
    result = lk.cast(to_device(backend, values), target)
    assert_same(to_host(backend, result), convert(values, target))


@pytest.mark.parametrize("source", TYPES[1:], ids=str)
def test_over_its_own_input(backend, source):
    trial = Trial(backend, TYPES.index(source), source)
    for target in (each for each in TYPES if each.itemsize == source.itemsize):
        x = trial.writable((37, 131))
        out = x.array.view(to_device(backend, np.zeros(1, target)).dtype)
        expected = convert(x.model, target)
        assert_same(to_host(backend, lk.cast(x.array, out=out)), expected, any_nan=True)
