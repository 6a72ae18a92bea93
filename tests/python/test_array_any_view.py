"""Each array op against NumPy, on views of any rank, strides and type."""

import math

import numpy as np
import pytest

import array_reference as reference
import logitkit as lk
from array_trial import Trial, arrays_of, close_values, models_of, resized, seeded
from backends import Cpu
from random_views import FLOATS, TYPES, Strided, assert_same, to_host


def ragged(trial, shape, axis):
    sizes = [shape[axis], *(trial.pick(0, 1, 2, 5) for _ in range(trial.integer(0, 3)))]
    return [resized(shape, axis, size) for size in trial.rng.permutation(sizes).tolist()]


def length_along(x, axis):
    return x.model.size if axis is None else x.shape[axis]


@seeded(120)
def test_concatenate(backend, seed):
    trial = Trial(backend, seed)
    shape = trial.shape(1)
    axis = trial.axis(len(shape))
    trial.check("concatenate", [trial.input(each) for each in ragged(trial, shape, axis)], axis)


@seeded(80)
def test_stack(backend, seed):
    trial = Trial(backend, seed)
    shape = trial.shape(0, 7)
    arrays = [trial.input(shape) for _ in range(trial.integer(1, 5))]
    trial.check("stack", arrays, trial.axis(len(shape) + 1))


@seeded(50)
def test_vstack_and_hstack(backend, seed):
    trial = Trial(backend, seed)
    shape = trial.shape(1, trial.pick(2, 8))
    for op, axis, left_out in [("vstack", 0, 2), ("hstack", min(1, len(shape) - 1), 1)]:
        shapes = ragged(trial, shape, axis)
        if op == "vstack" and len(shape) == 1:
            shapes = [shape, (3, *shape), shape]
        if len(shape) <= left_out:  # These ops put back leading axes of size 1.
            shapes = [each[1:] if each[0] == 1 else each for each in shapes]
        trial.check(op, [trial.input(each) for each in shapes])


@seeded(60)
def test_flatten(backend, seed):
    trial = Trial(backend, seed)
    arrays = [trial.input(trial.shape()) for _ in range(trial.integer(1, 4))]
    order, offset = trial.pick("C", "F"), trial.integer(0, 9)
    trial.check(*trial.pick(("flatten", arrays, order), ("concatenate", arrays, None)))

    flat = reference.flatten(models_of(arrays), order, dtype=trial.result_type)
    out = trial.writable([offset + flat.size + trial.pick(0, 5)], flat.dtype)
    out.model[offset : offset + flat.size] = flat
    assert lk.flatten(arrays_of(arrays), order, out=out.array, offset=offset) is out.array
    out.assert_as_modelled(any_nan=any(x.dtype != out.dtype for x in arrays))


@seeded(80)
def test_unstack(backend, seed):
    trial = Trial(backend, seed)
    shape = trial.shape(1)
    axes = trial.axes(len(shape), least=1)
    for axis in axes:
        if math.prod(max(shape[each], 1) for each in axes) > 24:
            shape = resized(shape, axis, min(shape[axis], trial.integer(1, 2)))
    trial.check("unstack", trial.input(shape), axes[0] if len(axes) == 1 else axes)


@seeded(150)
def test_cast(backend, seed):
    trial = Trial(backend, seed)
    trial.check("cast", trial.input(trial.shape(limit=40_000)))


@seeded(120)
def test_tile(backend, seed):
    trial = Trial(backend, seed)
    x = trial.input(trial.shape(limit=1000))
    reps = trial.shape(limit=40_000 // max(x.model.size, 100))
    trial.check("tile", x, reps[0] if len(reps) == 1 else reps)


@seeded(200)
def test_take(backend, seed):
    trial = Trial(backend, seed)
    x = trial.input(trial.shape())
    rank = len(x.shape)
    axis = trial.axis(rank) if rank and trial.chance(0.7) else None
    size = length_along(x, axis)
    each_slice = x.model.size // max(size, 1)
    shape = trial.shape(0, 8 if axis is None else 9 - rank, 40_000 // max(each_slice, 20))
    indices = trial.indices(trial.rng.integers(-size, size, shape) if size else [])
    trial.check("take", x, indices, axis, status=trial.pick(None, trial.status()))


@seeded(150)
def test_repeat(backend, seed):
    trial = Trial(backend, seed)
    x = trial.input(trial.shape())
    axis = trial.axis(len(x.shape)) if x.shape and trial.chance(0.7) else None
    if trial.chance(0.3):
        trial.check("repeat", x, trial.pick(0, 1, 2, 3, 4, 17), axis)
    else:
        shape = trial.pick((), 1, *[length_along(x, axis)] * 4)
        trial.check_repeat(x, trial.rng.integers(0, 5, shape), axis)


@seeded(200)
def test_is_max(backend, seed):
    trial = Trial(backend, seed)
    shape, in_place = trial.shape(limit=40_000), trial.chance(0.2)
    axes = trial.pick(None, *[trial.axes(len(shape))] * 3)
    for axis in range(len(shape)) if axes is None else axes:
        shape = resized(shape, axis, max(shape[axis], 1))
    x = trial.input(shape, read_only=not in_place, values=trial.pick(None, *[close_values] * 3))
    trial.check("is_max", x, axes[0] if axes and len(axes) == 1 else axes, out=in_place and x)


@seeded(100)
def test_one_hot(backend, seed):
    trial = Trial(backend, seed)
    depth = trial.pick(0, 1, 2, 3, 16, 37, 300)
    values = trial.rng.integers(-2, depth + 2, trial.shape(0, 7, 40_000 // max(depth, 8)))
    if trial.chance(0.2):
        values = values + (trial.rng.integers(-1, 2, values.shape) << 32)
    trial.check("one_hot", trial.indices(values, True), depth, trial.axis(values.ndim + 1))


@pytest.mark.parametrize(
    ("op", "types"), [("sum_of", TYPES), ("mean_of", FLOATS)], ids=["sum", "mean"]
)
@seeded(100)
def test_sum_of_and_mean_of(backend, op, types, seed):
    trial = Trial(backend, seed, types=types)
    shape, in_place = trial.shape(), trial.chance(0.3)
    distinct = [trial.input(shape, read_only=not in_place) for _ in range(trial.integer(1, 4))]
    arrays = [trial.pick(*distinct) for _ in range(trial.pick(1, 2, 3, 4, 7, 19))]
    trial.check(op, arrays, out=in_place and trial.pick(*arrays))


@seeded(50)
def test_mean_of_propagates(backend, seed):
    trial = Trial(backend, seed, types=FLOATS)
    shape, dtype = trial.shape(), np.dtype(np.float64) if trial.mixes else trial.dtype
    arrays = [trial.input(shape, read_only=False) for _ in range(trial.integer(1, 5))]
    mean = reference.mean_of(models_of(arrays), dtype=dtype).copy()
    out = trial.pick(None, trial.writable(shape, dtype), None if trial.mixes else arrays[-1])
    result = lk.mean_of(arrays_of(arrays), True, dtype=dtype, out=arrays_of(out))
    assert_same(to_host(backend, result), mean, any_nan=True)
    for x in arrays:
        x.model[...] = reference.convert(mean, x.dtype)
        x.assert_as_modelled(any_nan=True)


@seeded(150)
def test_fill(backend, seed):
    trial = Trial(backend, seed)
    x = trial.writable(trial.shape(2, trial.pick(3, 8), 40_000))
    value = Strided(trial.pick(backend, Cpu()), trial.rng, (), trial.result_type)
    if value.dtype != x.dtype and value.backend.device == "cpu":
        value.assign(reference.convert(trial.rng.uniform(0, 100), value.dtype))
    if value.backend.device == "cpu" and trial.chance(0.5):
        value = value.model.item()
    diagonal = trial.pick(0, trial.integer(-x.shape[-2] - 1, x.shape[-1] + 1))
    trial.check_fill(trial.pick("fill_upper", "fill_lower"), x, value, diagonal)


@seeded(100)
def test_swap(backend, seed):
    trial = Trial(backend, seed)
    shape = trial.shape(limit=40_000)
    regrouped = [1] * trial.integer(min(len(shape), 1), 8)
    for size in shape:
        regrouped[trial.rng.integers(len(regrouped))] *= size
    trial.check_swap(trial.writable(shape), trial.writable(trial.pick(shape, regrouped)))


@seeded(100)
def test_swap_slices(backend, seed):
    trial = Trial(backend, seed)
    shape = trial.shape(1)
    axis = trial.axis(len(shape))
    size, least_rank = shape[axis], max(axis + 1, -axis)
    others = [trial.shape(least_rank, limit=20) for _ in range(trial.integer(0, 2))]
    shapes = [shape, *(resized(other, axis, size) for other in others)]
    arrays = [trial.writable(each, trial.pick(*TYPES)) for each in shapes]
    swaps = trial.rng.integers(-2, size, trial.pick(size, trial.integer(0, size)))
    trial.check_swap_slices(arrays, trial.indices(swaps), axis, trial.pick(None, trial.status()))
