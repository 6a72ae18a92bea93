"""Reductions of float32, float16 or bfloat16 arrays, on the CPU or a GPU.

`axis` is one axis, several, or None for all. With `keepdims` the result has them, with size 1. A
float result has the type `dtype`, or that of `out`, or else that of `x`.
"""

from typing import Any

from logitkit import _core
from logitkit._arrays import Array, Axes, dtype_name, returned


def sum(
    x: Array,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    dtype: object = None,
    out: Array | None = None,
) -> Any:
    """The sum, accumulated in float32, pairwise or better."""
    return returned(x, _core.sum(x, axis, keepdims, dtype_name(dtype), out), out)


def max(
    x: Array,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    dtype: object = None,
    out: Array | None = None,
) -> Any:
    """The greatest element; NaN if there is one. An empty axis raises."""
    return returned(x, _core.max(x, axis, keepdims, dtype_name(dtype), out), out)


def argmax(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Any:
    """The int64 place of the first `max`, counting the reduced axes in C order."""
    return returned(x, _core.argmax(x, axis, keepdims, None, out), out)


def logsumexp(
    x: Array,
    axis: Axes = -1,
    *,
    keepdims: bool = False,
    dtype: object = None,
    out: Array | None = None,
) -> Any:
    """log(sum(exp(x))), stable at any offset. It is -inf where `x` is empty or all -inf."""
    return returned(x, _core.logsumexp(x, axis, keepdims, dtype_name(dtype), out), out)
