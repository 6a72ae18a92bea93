"""Arrays of any shape, strides and type on a backend, each with a model in NumPy."""

import numpy as np

from backends import BF16

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(np.float16), BF16, np.dtype(np.float32), np.dtype(np.float64)]
TYPES = [np.dtype(bool), *INTEGERS, *FLOATS]
MARGIN = 64  # Elements on each side of an array.


def bits(values):
    return values.view(f"i{values.itemsize}")


def to_device(backend, values):
    """A copy. PyTorch can do little with unsigned types, so they travel as signed ones."""
    if backend.device == "cpu":
        return values.copy()
    import torch

    return backend.array(bits(values)).view(getattr(torch, values.dtype.name))


def to_host(backend, array):
    if backend.device == "cpu":
        assert isinstance(array, np.ndarray)
        return array
    import torch

    assert array.device.type == backend.device
    signed = array.view(getattr(torch, f"int{8 * array.element_size()}"))
    return backend.host(signed).view(np.dtype(str(array.dtype).removeprefix("torch.")))


@np.errstate(all="ignore")
def assert_same(result, expected, any_nan=False):
    """Bit for bit, but with `any_nan` one NaN is as good as another."""
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    wrong = bits(result) != bits(expected)
    if any_nan and wrong.any():
        wrong &= ~(np.isnan(result) & np.isnan(expected))
    assert not wrong.any(), f"{result[wrong]} for {expected[wrong]} at {np.argwhere(wrong)[:5]}"


def random_values(rng, count, dtype):
    """Half are any bits, and half are small enough to stay apart in another type."""
    period = min(count, 65_521)
    if dtype.kind == "b":
        return np.resize(rng.random(period) < 0.5, count)
    values = rng.integers(-(2**63), 2**63, period).astype(f"i{dtype.itemsize}").view(dtype)
    small = rng.integers(-3, 4, period // 2) * rng.uniform(0, 40, period // 2)
    values[rng.integers(max(period, 1), size=period // 2)] = (
        small if dtype in FLOATS else small.astype(np.int64)
    ).astype(dtype)
    return np.resize(values, count)


def random_shape(rng, ranks=(0, 8), limit=40_000):
    sizes = rng.choice(
        [0, 1, 2, 3, 4, 8, 33, 260, 9000],
        rng.integers(*ranks, endpoint=True),
        p=np.array([1, 8, 9, 9, 9, 5, 5, 2, 2]) / 50,
    )
    while np.prod(np.maximum(sizes, 1), dtype=float) > limit:
        sizes[rng.integers(len(sizes))] = rng.integers(1, 3)
    return tuple(sizes.tolist())


def random_layout(rng, shape, layout, may_broadcast, may_reverse):
    """The strides, the first element's place, and the length of the storage.

    `layout` is "dense", "unaligned", "columns", the axes from slowest to fastest, or "any": axes in
    any order, some stepped, offset, reversed or broadcast.
    """
    order, kinds = range(len(shape)), ["plain"] * len(shape)
    first = MARGIN + (layout == "unaligned")
    if layout == "any":
        order = [order, order, order[::-1], rng.permutation(len(shape))][rng.integers(4)]
        choices = ["plain"] * 10 + ["offset", "offset", "stepped", "reversed", "one"]
        kinds = [choices[rng.integers(len(choices))] for _ in shape]
        first += int(rng.choice([0, 0, 0, 1, 2, 3]))
    elif layout == "columns":
        order = order[::-1]
    elif isinstance(layout, tuple):
        order = layout
    strides, length = [0] * len(shape), 1
    for axis in reversed(order):
        kind, size = kinds[axis], max(shape[axis], 1)
        if kind == "one" and may_broadcast:
            continue
        step = {"stepped": 2, "reversed": -1 if may_reverse else 1}.get(kind, 1)
        strides[axis] = step * length
        first += length * (size - 1 if step < 0 else kind == "offset")
        length *= abs(step) * size + (kind == "offset")
    return strides, first, length + 2 * MARGIN


class Strided:
    """`array` lies on the backend. `model` is the same view of a NumPy copy of its storage."""

    def __init__(self, backend, rng, shape, dtype, layout="any", read_only=False, values=None):
        """`values` makes the storage's contents from a generator, a count and a type."""
        self.backend, self.shape, self.dtype = backend, tuple(shape), np.dtype(dtype)
        on_cpu = backend.device == "cpu"  # PyTorch has no negative strides.
        strides, first, length = random_layout(rng, shape, layout, read_only, on_cpu)

        def view_of(storage):
            size = storage.itemsize
            steps = [stride * size for stride in strides]
            return np.ndarray(shape, dtype, storage.view(np.uint8), first * size, steps)

        self.model_storage = (values or random_values)(rng, length, self.dtype)
        self.model = view_of(self.model_storage)
        self.storage = to_device(backend, self.model_storage)
        if on_cpu:
            self.array = view_of(self.storage)
            self.array.flags.writeable = not read_only
        else:
            self.array = self.storage.as_strided(self.shape, strides, first)

    def assign(self, values):
        self.model[...] = values
        self.storage[:] = to_device(self.backend, self.model_storage)
        return self

    def assert_as_modelled(self, any_nan=False):
        """The storage around the elements too."""
        assert_same(to_host(self.backend, self.storage), self.model_storage, any_nan)
