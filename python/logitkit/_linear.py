"""A matrix product with its epilogue fused."""

from typing import Any, Literal

from logitkit import _core
from logitkit._arrays import Array, dtype_name, returned


def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: Literal["relu", "silu", "gelu_tanh", "gelu"] | None = None,
    alpha: float = 1,
    beta: float = 0,
    c: Array | None = None,
    softcap: float | None = None,
    batch_invariant: bool = False,
    dtype: object = None,
    out: Array | None = None,
) -> Any:
    """`softcap(activation(alpha * x @ weight.T + beta * c + bias))`, summed in float32.

    Args:
        x: `[..., K]`, in float32, float16 or bfloat16.
        weight: `[N, K]`, of the same type. Pass `w.T` for weights that are stored as `[K, N]`.
        bias: `[N]`, of any of the three types.
        activation: `"gelu"` is the exact form, and `"gelu_tanh"` the one that GPT-2 uses.
        alpha: Scales the product.
        beta: Scales `c`, which is not read if this is 0.
        c: `[..., N]`, of any of the three types. It may be `out`.
        softcap: Applies `softcap * tanh(z / softcap)` last.
        batch_invariant: Gives a row the same bits whatever other rows the call has.
        dtype: The result's type, which it is rounded to once. The default is `out`'s, or `x`'s.
        out: Where to write the result, `[..., N]`.
    """
    result = _core.linear(
        x,
        weight,
        bias,
        activation,
        alpha,
        beta,
        c,
        softcap,
        batch_invariant,
        dtype_name(dtype),
        out,
    )
    return returned(x, result, out)
