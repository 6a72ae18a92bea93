"""The softmax family.

Arrays are float32, float16 or bfloat16, on the CPU or a GPU. Each op computes in float32 and rounds
once: to `dtype`, or the type of `out`, or else that of its input. `out` may be the input itself.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from logitkit import _core
from logitkit._arrays import Array, dtype_name, returned

PerRow: TypeAlias = float | Sequence[float] | Sequence[Sequence[float]] | Array


def softmax(x: Array, axis: int = -1, *, dtype: object = None, out: Array | None = None) -> Any:
    """exp(x) over its sum along `axis`, stable at any offset.

    An element of -inf gives 0. A row with NaN or +inf, or with only -inf, becomes all NaN.
    """
    return returned(x, _core.softmax(x, axis, dtype_name(dtype), out), out)


def log_softmax(x: Array, axis: int = -1, *, dtype: object = None, out: Array | None = None) -> Any:
    """The logarithm of `softmax`, without its underflow."""
    return returned(x, _core.log_softmax(x, axis, dtype_name(dtype), out), out)


def exp(x: Array, *, dtype: object = None, out: Array | None = None) -> Any:
    """e to the power of each element. Results under 2**-126 may be 0."""
    return returned(x, _core.exp(x, dtype_name(dtype), out), out)


def tanh(x: Array, *, dtype: object = None, out: Array | None = None) -> Any:
    """The hyperbolic tangent of each element."""
    return returned(x, _core.tanh(x, dtype_name(dtype), out), out)


def softcap(x: Array, cap: float, *, dtype: object = None, out: Array | None = None) -> Any:
    """`cap * tanh(x / cap)`, for a finite `cap` from 2**-126 up. Infinities give +-`cap`."""
    return returned(x, _core.softcap(x, cap, dtype_name(dtype), out), out)


def sum_exp(x: Array, shift: PerRow, exps: Array | None = None, *, out: Array | None = None) -> Any:
    """The float32 sum of `exp(x + shift)` over the last axis.

    Args:
        x: Rows, or parts of rows.
        shift: A scalar or one value a row: for a softmax, minus the whole row's maximum.
        exps: An array like `x`, or `x` itself, to take the terms. They are summed before rounding.
        out: Where to write the sums.
    """
    return returned(x, _core.sum_exp(x, shift, exps, out), out)


def normalize(exps: Array, total: PerRow, *, dtype: object = None, out: Array | None = None) -> Any:
    """`exps / total`, where `total` is a scalar or one value a row."""
    return returned(exps, _core.normalize(exps, total, dtype_name(dtype), out), out)


def log_normalize(
    x: Array, shift: PerRow, log_total: PerRow, *, dtype: object = None, out: Array | None = None
) -> Any:
    """`x + shift - log_total`, where each of the last two is a scalar or one value a row."""
    return returned(x, _core.log_normalize(x, shift, log_total, dtype_name(dtype), out), out)
