"""Each op as logitkit and PyTorch spell it, and how its error is measured."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import logitkit as lk

CAP = 30.0


@dataclass(frozen=True)
class Op:
    """Both spellings take `(x, axis, a, b)`, where `a` and `b` have one f32 value a row."""

    name: str
    ours: Callable[..., Any]  # Also takes `out`.
    theirs: Callable[..., Tensor]
    unit: str  # Of the error.
    has_axis: bool = True
    reduces: bool = False


def _along(name: str, theirs: Callable[..., Tensor], unit: str, reduces: bool = False) -> Op:
    ours = getattr(lk, name)
    return Op(
        name,
        lambda x, axis, a, b, out: ours(x, axis, out=out),
        lambda x, axis, a, b: theirs(x, axis),
        unit,
        reduces=reduces,
    )


OPS = {
    op.name: op
    for op in [
        _along("softmax", torch.softmax, "relative"),
        _along("log_softmax", torch.log_softmax, "absolute"),
        _along("logsumexp", torch.logsumexp, "absolute", reduces=True),
        _along("sum", torch.sum, "of Σ\\|x\\|", reduces=True),
        _along("max", torch.amax, "absolute", reduces=True),
        _along("argmax", torch.argmax, "absolute", reduces=True),
        Op(
            "exp",
            lambda x, axis, a, b, out: lk.exp(x, out=out),
            lambda x, axis, a, b: x.exp(),
            "ulp",
            False,
        ),
        Op(
            "tanh",
            lambda x, axis, a, b, out: lk.tanh(x, out=out),
            lambda x, axis, a, b: x.tanh(),
            "ulp",
            False,
        ),
        Op(
            "softcap",
            lambda x, axis, a, b, out: lk.softcap(x, CAP, out=out),
            lambda x, axis, a, b: CAP * (x / CAP).tanh(),
            "ulp",
            has_axis=False,
        ),
        Op(
            "sum_exp",
            lambda x, axis, a, b, out: lk.sum_exp(x, a, out=out),
            lambda x, axis, a, b: (x + a).exp().sum(-1),
            "relative",
            has_axis=False,
            reduces=True,
        ),
        Op(
            "normalize",
            lambda x, axis, a, b, out: lk.normalize(x, b, out=out),
            lambda x, axis, a, b: (x / b).to(x.dtype),
            "ulp",
            has_axis=False,
        ),
        Op(
            "log_normalize",
            lambda x, axis, a, b, out: lk.log_normalize(x, a, b, out=out),
            lambda x, axis, a, b: (x + a - b).to(x.dtype),
            "absolute",
            has_axis=False,
        ),
    ]
}


def error_of(op: Op, result: Tensor, x: Tensor, axis: int, a: Tensor, b: Tensor) -> float:
    """The largest, against float64, in the op's unit. A subnormal counts as the least normal."""
    exact = op.theirs(x.double(), axis, a.double(), b.double()).double()
    gap = (result.reshape(exact.shape).double() - exact).abs()
    if op.name == "sum":
        gap /= x.double().abs().sum(axis).clamp(min=torch.finfo(x.dtype).tiny)
    elif op.unit != "absolute":
        info = torch.finfo(result.dtype)
        size = exact.abs().clamp(min=info.tiny)
        gap /= size if op.unit == "relative" else size.log2().floor().exp2() * info.eps
    return float(gap.max())
