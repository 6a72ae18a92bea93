"""Each rival's routes through PyTorch, as functions of the weights."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from bench.linear.cases import Case

EAGER, CUBLASLT, ONEDNN = "PyTorch", "cuBLASLt, fused", "oneDNN, prepacked"
NAMES = (EAGER, CUBLASLT, ONEDNN)

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda z: z,
    "silu": lambda z: functional.silu(z, inplace=True),
    "gelu": functional.gelu,
    "gelu_tanh": lambda z: functional.gelu(z, approximate="tanh"),
}
_POST_OPS = {None: ("none", ""), "gelu": ("gelu", "none"), "gelu_tanh": ("gelu", "tanh")}


def routes(
    case: Case, x: Tensor, weights: list[Tensor], bias: Tensor | None, c: Tensor | None
) -> dict[str, Callable[[], Callable[[int], Tensor]]]:
    """For each rival, what prepares its call on the n-th weights."""

    def eager(n: int) -> Tensor:
        if c is not None:
            return c.addmm_(x, weights[n].T)
        if case.as_head and x.is_cuda:
            return torch.mm(x, weights[n].T, out_dtype=torch.float32)
        return ACTIVATIONS[case.activation](functional.linear(x, weights[n], bias))

    def fused(n: int) -> Tensor:
        return torch._addmm_activation(bias, x, weights[n].T, use_gelu=True)

    def prepack() -> Callable[[int], Tensor]:
        packed = torch.ops.mkldnn._reorder_linear_weight(weights[0].contiguous(), case.tokens)
        name, algorithm = _POST_OPS[case.activation]
        return lambda n: torch.ops.mkldnn._linear_pointwise(x, packed, bias, name, [], algorithm)

    found = {EAGER: lambda: eager}
    if x.is_cuda and case.activation == "gelu_tanh":  # cuBLASLt has no SiLU, and no exact GELU.
        found[CUBLASLT] = lambda: fused
    packs_bf16 = case.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    if not x.is_cuda and (case.dtype == torch.float32 or packs_bf16):
        found[ONEDNN] = prepack
    return found
