"""Draws the arguments of an array op, calls it, and holds it against the reference."""

import ml_dtypes
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import array_reference as reference
import logitkit as lk
from backends import Cpu
from random_views import FLOATS, TYPES, Strided, assert_same, random_shape, to_host


def seeded(examples):
    return lambda test: settings(max_examples=examples)(given(seed=st.integers(0, 2**32))(test))


def each_strided(function, value):
    """`value`, with `function` of each `Strided` in its place."""
    if isinstance(value, list):
        return [each_strided(function, item) for item in value]
    return function(value) if isinstance(value, Strided) else value


def arrays_of(value):
    return each_strided(lambda strided: strided.array, value)


def models_of(value):
    return each_strided(lambda strided: strided.model, value)


def close_values(rng, count, dtype):
    """Ties and neighbours in the last bit, with the larger ones rare or common."""
    if dtype in FLOATS:
        limits = ml_dtypes.finfo(dtype)
        tiny, step = float(limits.smallest_subnormal), float(limits.eps)
        ladder = [-np.inf, -1 - step, -1, -0.0, 0.0, tiny, 1, 1 + step, np.inf, np.nan, -np.nan]
    elif dtype.kind == "b":
        ladder = [False, False, True]
    else:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        middle = (low + high) // 2
        ladder = [low, low + 1, low + 2, middle, middle + 1, high - 2, high - 1, high]
    start = rng.integers(len(ladder) - 1)
    rungs = np.array(ladder, dtype)[start : start + rng.integers(2, 6)]
    values = rng.choice(rungs[: rng.integers(1, 3)], count)
    places = rng.integers(count, size=rng.choice([4, count // 30, count]))
    values[places] = rng.choice(rungs, len(places))
    return values


class Trial:
    """Inputs have type `dtype`, and results `result_type`. Whatever is not given is drawn."""

    def __init__(self, backend, seed, dtype=None, result_type=None, layout="any", types=TYPES):
        self.backend, self.layout, self.types = backend, layout, types
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype or self.pick(*types))
        converts = dtype is None and self.chance(0.4)
        self.result_type = np.dtype(result_type or (self.pick(*types) if converts else self.dtype))
        self.mixes = converts and self.chance(0.4)

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def integer(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def shape(self, least_rank=0, most_rank=8, limit=5000):
        return random_shape(self.rng, (least_rank, most_rank), limit)

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank, least=0):
        """In any order, some counted from the end."""
        chosen = self.rng.permutation(rank)[: self.integer(least, rank)].tolist()
        return tuple(axis - self.pick(0, rank) for axis in chosen)

    def input(self, shape, layout=None, read_only=True, values=None):
        dtype = self.pick(*self.types) if self.mixes else self.dtype
        layout = layout or self.layout
        return Strided(self.backend, self.rng, shape, dtype, layout, read_only, values)

    def writable(self, shape, dtype=None, layout=None):
        return Strided(self.backend, self.rng, shape, dtype or self.dtype, layout or self.layout)

    def indices(self, values, on_device=False):
        """As int32 or int64 on the backend or, unless `on_device`, as a host array or a list."""
        values = np.asarray(values, np.int64)
        if not on_device and values.size and values.ndim <= 2 and self.chance(0.2):
            return values.tolist()
        backend = self.backend if on_device or self.chance(0.6) else Cpu()
        dtype = self.pick(np.int32, np.int64) if (abs(values >> 30) < 2).all() else np.int64
        return Strided(backend, self.rng, values.shape, dtype, self.layout).assign(values)

    def status(self, expected=lk.Status.OK):
        status = self.writable(self.pick((), (1,)), self.pick(np.int32, np.int64)).assign(77)
        status.model[...] = expected
        return status

    def check(self, op, x, *arguments, out=None, status=None):
        """`out` is a layout, "new" for none, or an array. Nothing else may change."""
        dtype = out.dtype if isinstance(out, Strided) else self.result_type
        expected = getattr(reference, op)(models_of(x), *models_of([*arguments]), dtype=dtype)
        many = isinstance(expected, tuple)
        pieces = expected if many else [expected]
        types = {each.dtype for each in (x if isinstance(x, list) else [x])}
        any_nan = types != {dtype} or op in ("sum_of", "mean_of")
        options = {"status": status.array} if status else {}

        out = out or self.pick("new", self.layout)
        default = {np.dtype(np.float32)} if op == "one_hot" else types
        if (out == "new" and default != {dtype}) or self.chance(0.2):
            options["dtype"] = self.pick(dtype, dtype.name)
        outs = [out] if isinstance(out, Strided) else []
        if out != "new":
            outs = outs or [self.writable(piece.shape, dtype, out) for piece in pieces]
            options["out"] = arrays_of(outs if many else outs[0])

        result = getattr(lk, op)(arrays_of(x), *arrays_of([*arguments]), **options)
        results = result if many else [result]
        if out == "new":
            for each, piece in zip(results, pieces, strict=True):
                assert_same(to_host(self.backend, each), piece, any_nan)
        else:
            for each, strided, piece in zip(results, outs, pieces, strict=True):
                assert each is strided.array
                strided.model[...] = piece
        each_strided(lambda each: each.assert_as_modelled(any_nan), [x, *arguments, outs, status])

    def check_repeat(self, x, counts, axis):
        counts = self.indices(counts)
        on_gpu = isinstance(counts, Strided) and counts.backend.device != "cpu"
        out = self.layout if on_gpu else None
        self.check("repeat", x, counts, axis, out=out, status=self.pick(None, self.status()))

    def check_fill(self, op, x, value, diagonal):
        rows, columns = x.shape[-2:]
        above = np.arange(columns) - np.arange(rows)[:, None]
        filled = above >= diagonal if op == "fill_upper" else above <= diagonal
        np.copyto(x.model, reference.convert(models_of(value), x.dtype), where=filled)
        assert getattr(lk, op)(x.array, arrays_of(value), diagonal) is x.array
        x.assert_as_modelled(any_nan=not isinstance(value, Strided) or value.dtype != x.dtype)

    def check_swap(self, a, b):
        a.model[...], b.model[...] = (
            b.model.copy().reshape(a.shape),
            a.model.copy().reshape(b.shape),
        )
        lk.swap(a.array, b.array)
        each_strided(Strided.assert_as_modelled, [a, b])

    def check_swap_slices(self, arrays, swaps, axis, status=None):
        for x in arrays:
            x.model[...] = reference.swap_slices(x.model, models_of(swaps), axis)
        lk.swap_slices(arrays_of(arrays), arrays_of(swaps), axis, status=arrays_of(status))
        each_strided(Strided.assert_as_modelled, [arrays, swaps, status])


def resized(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return tuple(shape)
