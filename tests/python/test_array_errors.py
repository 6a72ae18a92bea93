"""What the array ops refuse."""

import numpy as np
import pytest

import logitkit as lk
from backends import Cpu

# Each call's text, and a pattern for the argument that its message must name. `x` and `out` are
# float32 [2, 3], `flat` is float32 [6], and `ints` is int32 [2, 3].
REFUSED = {
    IndexError: {
        "concatenate([x[:1], x[1:]], 2, out=out)": "axis",
        "stack([x[0], x[1]], -3, out=out)": "axis",
        "unstack(x, 2, out=[out[0], out[1]])": "axis",
        "take(x, [0, 1], 2, out=out)": "axis",
        "take(x, [0, 2], 0, out=out)": "indices",
        "take(x, np.array([0, -3]), 0, out=out)": "indices",
        "take(x, [0, 1, 2, 3, 4, 2**32], out=flat)": "indices",
        "take(x[:0], [0, 0], 0, out=out)": "indices",
        "repeat(x, 1, -3, out=out)": "axis",
        "is_max(x, (0, 2), out=out)": "axis",
        "one_hot(ints[0], 2, 2, out=out)": "axis",
        "swap_slices([out], [1, 2])": "swaps",
        "swap_slices([out], [1], 2)": "axis",
    },
    ValueError: {
        **{
            f"{op}([], out=out)": "arrays"
            for op in ("concatenate", "stack", "vstack", "hstack", "flatten", "sum_of", "mean_of")
        },
        "swap_slices([], [0])": "arrays",
        "concatenate([x[:1], x[1:, :2]], out=out)": "arrays",
        "concatenate([x[:1], x[1]], out=out)": "arrays",
        "concatenate([x, x], out=out)": "out",
        "concatenate([x[:1], out[:1]], out=out)": "out",
        "stack([x[0], x[1, :2]], out=out)": "arrays",
        "stack([spread(*[1] * 8)])": "arrays|rank",
        "vstack([x[0], flat], out=out)": "arrays",
        "hstack([x[:, :1], x[:1, 1:]], out=out)": "arrays",
        "flatten([x], 'K', out=flat)": "order",
        "flatten([x], out=out)": "out",
        "flatten([x[0]], out=flat)": "out",
        "flatten([x], offset=0)": "offset",
        "flatten([x[0]], out=flat, offset=4)": "offset",
        "flatten([x[0]], out=flat, offset=-1)": "offset",
        "flatten([x[0]], out=flat, offset=2**63 - 1)": "offset",
        "unstack(x, (0, -2))": "axis",
        "unstack(x, out=[out[0]])": "out",
        "unstack(x, out=[out[0], flat])": "out",
        "unstack(x, out=[flat[:3], flat[2:5]])": "out",
        "cast(x, out=out.T)": "out",
        "cast(flat[1:], out=flat[:-1])": "out",
        "cast(out[:, :2], out=out[:, :2].T)": "out",
        "cast(x, out=spread(2, 3))": "out",
        "tile(x, (1, -1), out=out)": "reps",
        "tile(x, [1] * 9)": "reps",
        "tile(x, (2**20, 2**20))": "reps|elements",
        "tile(x, (2**63 - 1, 2**63 - 1))": "reps|elements",
        "tile(out[0], (2, 1), out=out)": "out",
        "take(spread(*[1] * 8), [[0]], 0)": "indices|rank",
        "take(out, [1, 0], 0, out=out)": "out",
        "take(x, [1, 0], 0, out=out, status=ints[0])": "status",
        "repeat(x, -1, 0, out=out)": "repeats",
        "repeat(x, [3, -1], 0, out=out)": "repeats",
        "repeat(x, [1, 1, 0], 0, out=out)": "repeats",
        "repeat(x, [1, 2], 0, out=out)": "out",
        "repeat(x, 2**40)": "repeats|elements",
        "repeat(flat[:4], [2**62] * 4)": "repeats|elements",
        "concatenate([spread(2**40), flat])": "arrays|elements",
        "is_max(x, (1, -1), out=out)": "axis",
        "is_max(x[:, :0], 1)": "x",
        "is_max(flat[1:], out=flat[:-1])": "out",
        "one_hot(ints, -1)": "depth",
        "one_hot(ints, 2**62)": "depth|elements",
        "one_hot(ints[0], 2, out=out)": "out",
        "sum_of([x, x[0]], out=out)": "arrays",
        "sum_of([x, x[:1]], out=out)": "arrays",
        "sum_of([flat[1:]], out=flat[:-1])": "out",
        "mean_of([out, spread(2, 3)], True)": "arrays",
        "mean_of([flat[1:], flat[:-1]], True)": "arrays",
        "fill_upper(flat, 1)": "x",
        "fill_upper(spread(2, 3), 1)": "x",
        "fill_upper(out, x[0])": "value",
        "fill_lower(ints, 2**31)": "value",
        "fill_lower(ints, -1e10)": "value",
        "fill_lower(ints, np.nan)": "value",
        "swap(out, flat[:5])": "b",
        "swap(flat[:3], flat[2:5])": "a|b",
        "swap(out, spread(2, 3))": "b",
        "swap_slices([out], [1, 1, 1])": "swaps",
        "swap_slices([out, flat], [1])": "arrays",
        "swap_slices([out, out[:, 0]], [1])": "arrays",
        "swap_slices([out, spread(2, 3)], [1])": "arrays",
    },
    TypeError: {
        **{
            f"{op}(x)": "arrays"
            for op in ("concatenate", "stack", "vstack", "hstack", "flatten", "sum_of", "mean_of")
        },
        "swap_slices(out, [1])": "arrays",
        "unstack(x, out=out)": "out",
        "concatenate([x, ints])": "arrays|dtype",
        "sum_of([x, ints])": "arrays|dtype",
        "cast(x, 'float16', out=out)": "out",
        "cast(x, 'complex64')": "dtype",
        "tile(x, 1, dtype='float31')": "dtype",
        "take(x, x[0, :2], 0, out=out)": "indices",
        "take(x, np.int16([1, 0]), 0, out=out)": "indices",
        "take(x, [1, 0], 0, out=out, status=flat[:1])": "status",
        "repeat(x, np.uint8([1, 1]), 0, out=out)": "repeats",
        "one_hot(x[:, 0], 3, out=out)": "indices",
        "swap_slices([out], np.float32([1]))": "swaps",
        "mean_of([ints], out=out)": "arrays",
        "mean_of([x], out=ints)": "out",
        "mean_of([x], dtype='int32')": "dtype|out",
        "swap(out, ints)": "b",
    },
}


def assert_refused(backend, call, kind, argument, **more):
    def spread(*shape):
        one = backend.floats(0)
        return np.broadcast_to(one, shape) if backend.device == "cpu" else one.expand(shape)

    values = np.arange(24).reshape(4, 2, 3)
    arrays = {
        "x": backend.floats(values[0]),
        "out": backend.floats(values[1]),
        "flat": backend.floats(values[2].ravel()),
        "ints": backend.array(values[3], np.int32),
    }
    with pytest.raises(kind, match=rf"^{call.partition('(')[0]}: .*\b({argument})\b"):
        eval(f"lk.{call}", {"lk": lk, "np": np, "spread": spread, **arrays, **more})
    for array, before in zip(arrays.values(), values, strict=True):
        assert array.reshape(2, 3).tolist() == before.tolist()


@pytest.mark.parametrize(
    ("call", "kind"), [(call, kind) for kind, calls in REFUSED.items() for call in calls]
)
def test_refused_with_nothing_written(backend, call, kind):
    assert_refused(backend, call, kind, REFUSED[kind][call])


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        ("cast(x, out=frozen)", "out"),
        ("unstack(x, out=[out[0], frozen[1]])", "out"),
        ("mean_of([out, frozen], True)", "arrays"),
        ("fill_lower(frozen, 1)", "x"),
        ("swap(out, frozen)", "b"),
        ("swap_slices([out, frozen], [1])", "arrays"),
    ],
)
def test_read_only_outputs_are_refused(call, argument):
    frozen = np.zeros((2, 3), np.float32)
    frozen.flags.writeable = False
    assert_refused(Cpu(), call, ValueError, argument, frozen=frozen)


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        ("concatenate([x, x.cpu()])", "arrays"),
        ("sum_of([x.cpu(), x])", "arrays"),
        ("cast(x, out=out.cpu())", "out"),
        ("take(x.cpu(), ints)", "indices"),
        ("take(x, [1, 0], 0, out=out, status=ints[0, 0].cpu())", "status"),
        ("swap(out, x.cpu())", "b"),
        ("swap_slices([out, x.cpu()], [1])", "arrays"),
    ],
)
def test_arrays_on_two_devices_are_refused(cuda, call, argument):
    assert_refused(cuda, call, ValueError, argument)


def test_counts_on_a_gpu_need_out(cuda):
    assert_refused(cuda, "repeat(x, ints[0], 1)", ValueError, "out")
