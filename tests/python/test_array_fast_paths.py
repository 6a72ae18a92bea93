"""The shapes for which the array ops have kernels of their own."""

from itertools import pairwise

import numpy as np
import pytest

import array_reference as reference
import logitkit as lk
from array_trial import Trial, close_values, seeded
from random_views import FLOATS, TYPES, assert_same, to_host


def start(backend, seed, **options):
    """A trial whose arrays are most often dense."""
    trial = Trial(backend, seed, **options)
    trial.layout = trial.pick("dense", "dense", "dense", "unaligned", "any")
    return trial


@pytest.mark.parametrize("kind", ["wide_aligned", "wide_odd", "narrow"])
@seeded(12)
def test_rows(backend, kind, seed):
    trial = start(backend, seed)
    rows = trial.integer(2000, 4000) if kind == "narrow" else trial.integer(3, 24)
    width = {
        "wide_aligned": 16 * trial.integer(4, 200),
        "wide_odd": 2 * trial.integer(32, 1500) + 1,
        "narrow": trial.integer(1, 40 // trial.dtype.itemsize),
    }[kind]
    x = trial.input((rows, width))
    trial.check("concatenate", [x, trial.input((rows, width))], trial.pick(0, 1))
    trial.check("tile", x, trial.pick((2, 1), (1, 3), (2, 1, 2)))
    for axis, size in enumerate(x.shape):
        trial.check("take", x, trial.indices(trial.rng.integers(-size, size, size + 3)), axis)
        trial.check("repeat", x, trial.integer(2, 4), axis)
    trial.check_repeat(x, trial.rng.integers(0, 4, rows), 0)
    trial.check("sum_of", [x, trial.input(x.shape), x])
    a, b = trial.writable(x.shape), trial.writable(x.shape)
    trial.check_swap(a, b)
    trial.check_swap_slices([a, b], trial.indices(trial.rng.integers(rows, size=rows)), 0)
    trial.check_fill("fill_upper", a, 1, trial.integer(-rows, width))
    trial.check_fill("fill_lower", b, 1, trial.integer(-rows, width))


@pytest.mark.parametrize("kind", ["aligned", "odd", "thin"])
@seeded(40)
def test_transposes(backend, kind, seed):
    trial = start(backend, seed)
    sides = {
        "aligned": [16 * trial.integer(2, 18) for _ in range(2)],
        "odd": [trial.integer(30, 300) for _ in range(2)],
        "thin": [trial.integer(2, 16), trial.pick(2048, trial.integer(1000, 4000))],
    }[kind][:: trial.pick(1, -1)]
    batch = trial.integer(2, 3)
    shape, order = trial.pick(
        (sides, (1, 0)), ([batch, *sides], (0, 2, 1)), ([sides[0], batch, sides[1]], (2, 1, 0))
    )
    x = trial.input(shape, order)
    trial.check("cast", x, out=trial.layout)
    match trial.pick("into", "flatten", "concatenate", "sum_of", "swap"):
        case "into":
            trial.check("cast", trial.input(shape), out=order)
        case "flatten":
            trial.check("flatten", [x, trial.input(shape)], trial.pick("C", "F"))
        case "swap":
            trial.check_swap(trial.writable(shape, layout=order), trial.writable(shape))
        case op:
            trial.check(op, [x, trial.input(shape)], out=trial.layout)


@seeded(40)
def test_narrow_pieces_on_the_last_axis(backend, seed):
    trial = start(backend, seed)
    rows, count = trial.pick(2048, trial.integer(1000, 4000)), trial.pick(2, 3, 4, 5, 8, 13)
    widths = trial.pick([trial.integer(1, 4)] * count, trial.rng.integers(0, 6, count).tolist())
    trial.check("concatenate", [trial.input((rows, width)) for width in widths], -1)
    trial.check("stack", [trial.input((rows,)) for _ in range(count)], -1)
    trial.check("unstack", trial.input((rows, count)), -1)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("result_type", [None, "float64"])
def test_thousands_of_inputs(backend, dtype, result_type):
    trial = Trial(backend, 0, dtype, result_type)
    x, ends = trial.input((3, 20_000), "dense"), np.sort(trial.rng.integers(20_000, size=2500))

    def check(op, cut, *arguments):
        expected = getattr(reference, op)(cut(x.model), *arguments, dtype=trial.result_type)
        result = getattr(lk, op)(cut(x.array), *arguments, dtype=result_type)
        assert_same(to_host(backend, result), expected, any_nan=bool(result_type) or op == "sum_of")

    def ragged(x):
        return [x[:, begin:end] for begin, end in pairwise(ends.tolist())][::-1]

    check("concatenate", ragged, 1)
    check("concatenate", lambda x: [piece.T for piece in ragged(x)], 0)
    check("flatten", ragged, "F")
    check("stack", lambda x: [x[1, end, ...] for end in ends.tolist()])
    check("stack", lambda x: [x[:, end] for end in ends.tolist()], 1)
    x = trial.writable((3, 20_000), layout="dense").assign(9 * trial.rng.normal(size=(3, 20_000)))
    check("sum_of", lambda x: [x[:, end] for end in ends.tolist()])
    trial.check("unstack", trial.input((50, 3, 50)), (2, 0), out="new")


@seeded(10)
def test_tile_with_8_axes_and_8_reps(backend, seed):
    trial = Trial(backend, seed)
    shape, reps = (trial.rng.permutation([2] * 7 + [3]).tolist() for _ in range(2))
    trial.check("tile", trial.input(shape), reps)


@seeded(15)
def test_thousands_of_counts_with_zeros_and_a_huge_one(backend, seed):
    trial = start(backend, seed)
    size = trial.integer(2000, 9000)
    counts = trial.rng.integers(0, 4, size) * (trial.rng.random(size) < trial.pick(0.01, 0.5, 1))
    counts[trial.pick(0, -1, trial.integer(0, size - 1))] = 50_000
    shape, axis = trial.pick(((size,), None), ((size, 3), 0), ((2, size), 1))
    trial.check_repeat(trial.input(shape), counts, axis)


@pytest.mark.parametrize(
    "shapes", [((2, 3), (3, 2)), ((35, 66), (77, 30)), ((7, 11, 13, 5), (5, 13, 77))], ids=str
)
@seeded(5)
def test_swap_of_shapes_with_no_common_refinement(backend, shapes, seed):
    trial = Trial(backend, seed)
    trial.check_swap(*(trial.writable(shape, layout="columns") for shape in shapes))


@pytest.mark.parametrize("size", [1, 2, 33, 1025, 5000])
@pytest.mark.parametrize("kind", ["chain", "back", "one_target", "mirror", "shuffle", "short"])
def test_patterns_of_swaps(backend, kind, size):
    trial, at = start(backend, [size, *kind.encode()]), np.arange(size)
    swaps = {
        "chain": (at + 1) % size,
        "back": at - 1,
        "one_target": np.full(size, size // 2),
        "mirror": at[::-1],
        "shuffle": trial.rng.integers(at, size),
        "short": trial.rng.integers(-1, size, size // 3),
    }[kind]
    for axis, shapes in [(0, [(size, 24), (size,), (size, 3)]), (-1, [(5, size), (2, 2, size)])]:
        arrays = [trial.writable(shape, trial.pick(*TYPES)) for shape in shapes]
        trial.check_swap_slices(arrays, trial.indices(swaps), axis)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_is_max_of_long_lines(backend, dtype):
    trial = Trial(backend, TYPES.index(dtype), dtype, layout="dense")
    for shape, axis in [((70_001,), None), ((3, 20_000), 1), ((20_000, 3), 0), ((200, 300), 0)]:
        trial.check("is_max", trial.input(shape, values=close_values), axis)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((600_011, 3), 1, "int8"), ((2, 600_011), 0, FLOATS[2]), ((801, 2, 757), 1, FLOATS[1])],
    ids=str,
)
def test_is_max_of_thousands_of_short_lines(backend, shape, axis, dtype):
    trial = Trial(backend, 0, dtype, layout="dense")
    x = trial.input(shape, read_only=False)
    trial.check("is_max", x, axis, out="new")
    trial.check("is_max", x, axis, out=x)
