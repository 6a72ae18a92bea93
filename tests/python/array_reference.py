"""The array ops in NumPy. Each has the arguments of its namesake, and needs `dtype`."""

import functools
import math

import numpy as np

from backends import BF16
from random_views import FLOATS, INTEGERS, bits


def rounded_to_odd(values):
    """As float64, in a way that leaves a later rounding to a narrower type the only one."""
    if values.dtype not in (np.int64, np.uint64):
        return values.astype(np.float64)
    size = np.abs(values).view(np.uint64)
    sticky = np.where(size >> 53, (size | (size & 2047) + 2047) >> 11 << 11, size)
    return np.copysign(sticky.astype(np.float64), values)


@np.errstate(all="ignore")
def convert(values, dtype):
    """NumPy leaves floats outside an integer type undefined, and ml_dtypes may round twice."""
    values, dtype = np.asarray(values), np.dtype(dtype)
    if values.dtype == dtype:
        return values
    flat = values.ravel().astype(np.float32) if values.dtype == BF16 else values.ravel()
    if dtype in INTEGERS and flat.dtype in FLOATS:
        wide, limits = flat.astype(np.float64), np.iinfo(dtype)
        low, high = wide <= float(limits.min), wide >= float(limits.max)
        flat = np.where(low | high | np.isnan(wide), 0, wide).astype(dtype)
        flat[low], flat[high] = limits.min, limits.max
    elif dtype in FLOATS[:3] and flat.dtype not in FLOATS[:3]:
        flat = rounded_to_odd(flat)
        if dtype == BF16:
            last_place = np.maximum(np.frexp(flat)[1] - 8, -133)
            flat = np.ldexp(np.rint(np.ldexp(flat, -last_place)), last_place)
    return flat.astype(dtype).reshape(values.shape)


def moving(function):
    """Converts, then moves the bits."""

    def reference(x, *arguments, dtype, **options):
        if isinstance(x, list):
            x = [bits(convert(each, dtype)) for each in x]
        else:
            x = bits(convert(x, dtype))
        return np.asarray(function(x, *arguments, **options)).view(dtype)

    return reference


concatenate, stack, vstack, hstack = map(moving, (np.concatenate, np.stack, np.vstack, np.hstack))
cast, tile, take, repeat = map(moving, (np.copy, np.tile, np.take, np.repeat))
flatten = moving(lambda arrays, order="C": np.concatenate([x.ravel(order) for x in arrays]))


def in_front(x, axes):
    """`x` with `axes` made into its first axis, and their sizes."""
    moved = np.moveaxis(x, axes, range(len(axes)))
    sizes = moved.shape[: len(axes)]
    return moved.reshape(math.prod(sizes), *moved.shape[len(axes) :]), sizes


def unstack(x, axis=0, *, dtype):
    slices, _ = in_front(convert(x, dtype), np.ravel(axis))
    return tuple(slices[at, ...] for at in range(len(slices)))


@np.errstate(all="ignore")
def is_max(x, axis=None, *, dtype):
    axes = range(x.ndim) if axis is None else sorted(each % x.ndim for each in np.ravel(axis))
    lines, sizes = in_front(convert(x, np.float32) if x.dtype == BF16 else x, axes)
    hot = one_hot(lines.argmax(0), len(lines), 0, dtype=dtype)
    return np.moveaxis(hot.reshape(sizes + lines.shape[1:]), range(len(axes)), axes)


def one_hot(indices, depth, axis=-1, *, dtype):
    return np.moveaxis(np.asarray(indices)[..., None] == np.arange(depth), -1, axis).astype(dtype)


@np.errstate(all="ignore")
def total(arrays, dtype):
    types = {x.dtype for x in arrays}
    if not {*types, dtype} & {*FLOATS}:
        wide = np.int64
    else:
        wide = np.float32 if types <= {*FLOATS[:3]} and dtype != np.float64 else np.float64
    return functools.reduce(np.add, (convert(x, wide) for x in arrays))


def sum_of(arrays, *, dtype):
    return convert(total(arrays, dtype), dtype)


@np.errstate(all="ignore")
def mean_of(arrays, *, dtype):
    return convert(total(arrays, dtype) / len(arrays), dtype)


def swap_slices(x, swaps, axis):
    order = list(range(x.shape[axis]))
    for at, other in enumerate(np.ravel(swaps).tolist()):
        if 0 <= other < len(order):
            order[at], order[other] = order[other], order[at]
    return take(x, np.array(order, np.int64), axis, dtype=x.dtype)
