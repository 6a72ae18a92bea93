"""Runs `linear` on a back end, and holds each element to a plain float64 reference."""

import numpy as np
from scipy.special import expit, ndtr

import logitkit as lk
from error_bounds import assert_within, ulp, wide

ACTIVATIONS = {
    None: lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "silu": lambda z: z * expit(z),
    # 1 + tanh(u) is 2 expit(2u), which does not cancel.
    "gelu_tanh": lambda z: z * expit(2 * np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)),
    "gelu": lambda z: z * ndtr(z),
}
STEEPEST_SLOPE = 1.13  # Of any activation.


def normal(rng, shape, dtype, scale=1.0):
    return (scale * rng.standard_normal(shape, np.float32)).astype(dtype)


def factors(rng, tokens, outputs, depth, dtype):
    """`x` and `weight`, whose product is about 2 in size."""
    x = normal(rng, (*np.atleast_1d(tokens), depth), dtype)
    return x, normal(rng, (outputs, depth), dtype, 2 / np.sqrt(max(depth, 1)))


@np.errstate(all="ignore")
def assert_linear(
    result, device, x, weight, bias=None, *, activation=None, alpha=1, beta=0, c=None, softcap=None
):
    alpha, beta = float(np.float32(alpha)), float(np.float32(beta))
    z = alpha * (wide(x) @ wide(weight).T)
    size = abs(alpha) * (np.abs(wide(x)) @ np.abs(wide(weight)).T)
    for scale, term in [(1, bias), (beta, c)]:
        if term is not None and scale != 0:
            z, size = z + scale * wide(term), size + np.abs(scale * wide(term))
    on_tensor_cores = device == "cuda" and x.dtype != np.float32
    allowed = (1e-5 if on_tensor_cores else 1e-6) * size * (STEEPEST_SLOPE if activation else 1)
    exact = ACTIVATIONS[activation](z)
    if softcap is not None:
        exact = softcap * np.tanh(exact / softcap)
        allowed = allowed + 4 * ulp(exact, np.float32)
    assert_within(result, exact, allowed)


def check(backend, x, weight, bias=None, *, c=None, layouts=None, out_type=None, **options):
    """Returns the result. `layouts` gives those of some arguments, by name."""
    layouts = layouts or {}

    def place(name, values):
        return None if values is None else backend.laid_out(values, layouts.get(name, "dense"))

    shape = (*x.shape[:-1], len(weight))
    out = place("out", np.full(shape, np.nan if c is None else 0, out_type or x.dtype))
    arrays = place("x", x), place("weight", weight), place("bias", bias)
    assert lk.linear(*arrays, c=place("c", c), out=out, **options) is out
    result = backend.host(out)
    options.pop("batch_invariant", None)
    assert_linear(result, backend.device, x, weight, bias, c=c, **options)
    assert backend.poison_is_intact(out)
    return result
