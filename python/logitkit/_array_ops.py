"""Array ops for bool, integers and floats of any strides, on the CPU or a GPU.

Those with NumPy's name give NumPy's result. A result has the type `dtype`, or that of `out`, or
else that of the inputs, which must then agree; other types are converted as by `cast`. Indices may
be lists or host arrays, and a bad one raises. A bad one in a GPU array is reported in `status`, an
integer array of one element, which the call sets to `Status.OK` or `Status.INVALID_ARGUMENT`.
"""

from collections.abc import Sequence
from typing import Any, Literal

from logitkit import _core
from logitkit._arrays import Array, Axes, Integers, IntegerTable


def concatenate(
    arrays: Sequence[Array], axis: int | None = 0, *, dtype: object = None, out: Array | None = None
) -> Any:
    """Joins arrays along an axis that they have. With None, it is `flatten`."""
    return _core.concatenate(arrays, axis, dtype, out)


def stack(
    arrays: Sequence[Array], axis: int = 0, *, dtype: object = None, out: Array | None = None
) -> Any:
    """Joins arrays of one shape along a new axis."""
    return _core.stack(arrays, axis, dtype, out)


def vstack(arrays: Sequence[Array], *, dtype: object = None, out: Array | None = None) -> Any:
    """Joins along the first axis. A vector counts as one row."""
    return _core.vstack(arrays, dtype, out)


def hstack(arrays: Sequence[Array], *, dtype: object = None, out: Array | None = None) -> Any:
    """Joins along the second axis, or vectors end to end."""
    return _core.hstack(arrays, dtype, out)


def flatten(
    arrays: Sequence[Array],
    order: Literal["C", "F"] = "C",
    *,
    dtype: object = None,
    out: Array | None = None,
    offset: int | None = None,
) -> Any:
    """Reads each array in `order`, whatever its storage, and writes them end to end.

    With `offset`, they go into `out` from there on, and the rest of `out` stays as it is.
    """
    return _core.flatten(arrays, order, offset, dtype, out)


def unstack(
    x: Array,
    axis: int | Sequence[int] = 0,
    *,
    dtype: object = None,
    out: Sequence[Array] | None = None,
) -> Any:
    """A tuple with a separate copy of each slice, in C order over the axes as they are listed."""
    return _core.unstack(x, axis, dtype, out)


def cast(x: Array, dtype: object = None, *, out: Array | None = None) -> Any:
    """A copy in another type, rounded once, to nearest even.

    A float becomes an integer by truncating and saturating, and NaN becomes 0. Integers wrap.
    """
    return _core.cast(x, dtype, out)


def tile(
    x: Array, reps: int | Sequence[int], *, dtype: object = None, out: Array | None = None
) -> Any:
    """The whole of `x`, `reps` times along each axis."""
    return _core.tile(x, reps, dtype, out)


def take(
    x: Array,
    indices: IntegerTable,
    axis: int | None = None,
    *,
    dtype: object = None,
    out: Array | None = None,
    status: Array | None = None,
) -> Any:
    """The slices at `indices`; negative ones count from the end. A bad one on a GPU gives zeros."""
    return _core.take(x, indices, axis, status, dtype, out)


def repeat(
    x: Array,
    repeats: Integers,
    axis: int | None = None,
    *,
    dtype: object = None,
    out: Array | None = None,
    status: Array | None = None,
) -> Any:
    """Each slice, `repeats` times in a row: one count for all, or one a slice.

    Counts on a GPU need `out`. It is all zeros if one is negative or they do not fill it exactly.
    """
    return _core.repeat(x, repeats, axis, status, dtype, out)


def is_max(x: Array, axis: Axes = None, *, dtype: object = None, out: Array | None = None) -> Any:
    """1 at the first maximum over one, several or all axes, and else 0. NaN wins."""
    return _core.is_max(x, axis, dtype, out)


def one_hot(
    indices: IntegerTable,
    depth: int,
    axis: int = -1,
    *,
    dtype: object = None,
    out: Array | None = None,
) -> Any:
    """1 at each index along a new axis, in float32 by default. An index outside it gives zeros."""
    return _core.one_hot(indices, depth, axis, dtype, out)


def sum_of(arrays: Sequence[Array], *, dtype: object = None, out: Array | None = None) -> Any:
    """The element-wise sum: floats in float32 or wider, integers exactly. `out` may be an input."""
    return _core.sum_of(arrays, dtype, out)


def mean_of(
    arrays: Sequence[Array],
    propagate: bool = False,
    *,
    dtype: object = None,
    out: Array | None = None,
) -> Any:
    """The element-wise mean of floats. `propagate` also writes it to every input."""
    return _core.mean_of(arrays, propagate, dtype, out)


def fill_upper(x: Array, value: Array | float, diagonal: int = 0) -> Any:
    """Writes `value` where column - row >= diagonal, on the last two axes. Returns `x`."""
    _core.fill_upper(x, value, diagonal)
    return x


def fill_lower(x: Array, value: Array | float, diagonal: int = 0) -> Any:
    """Writes `value` where column - row <= diagonal, on the last two axes. Returns `x`."""
    _core.fill_lower(x, value, diagonal)
    return x


def swap(a: Array, b: Array) -> None:
    """Exchanges the elements, in C order, of two arrays of one type and size."""
    _core.swap(a, b)


def swap_slices(
    arrays: Sequence[Array], swaps: Integers, axis: int = 0, *, status: Array | None = None
) -> None:
    """In each array, for r = 0, 1, ..., exchanges slices r and `swaps[r]`, in place.

    A negative entry is skipped, as is one on a GPU that is too large.
    """
    _core.swap_slices(arrays, swaps, axis, status)
