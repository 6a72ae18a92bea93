"""What is timed, and its bars."""

from dataclasses import dataclass

import torch

from bench.float_types import BF16, F16, F32, TYPE_NAMES


@dataclass(frozen=True)
class Case:
    tokens: int
    outputs: int
    depth: int
    dtype: torch.dtype = BF16
    bias: bool = False
    activation: str | None = None
    residual: bool = False
    transposed: bool = False
    as_head: bool = False  # With f32 results, and batch-invariant.
    most_time: float | None = None
    least_speedup: float | None = None

    @property
    def labels(self) -> dict[str, str]:
        parts = [
            self.bias and "bias",
            self.activation and f"`{self.activation}`",
            self.residual and "`c`",
            self.transposed and "[K, N]",
            self.as_head and "f32 out, invariant",
        ]
        sizes = {"M": self.tokens, "N": self.outputs, "K": self.depth}
        return {
            **{name: f"{size:,}" for name, size in sizes.items()},
            "Type": ", ".join(filter(None, [TYPE_NAMES[self.dtype], *parts])),
        }


MAIN = {
    "cpu": [
        *(
            Case(tokens, 151_936, 896, dtype, least_speedup=0.95)
            for dtype in (F32, BF16)
            for tokens in (1, 4, 8)
        ),
        *(Case(512, 3072, 768, dtype, least_speedup=0.75) for dtype in (F32, BF16)),
    ],
    "gpu": [
        *(Case(m, 128_256, 4096, most_time=bar) for m, bar in [(1, 350), (8, 350), (64, 370)]),
        *(
            Case(m, 14_336, 4096, bias=True, activation=name, least_speedup=1 if m <= 16 else 0.9)
            for name in ("gelu_tanh", "silu")
            for m in (1, 16, 64, 128, 256, 257, 384, 512, 768, 1024, 2048, 4096)
        ),
    ],
}

# Hidden size, MLP size and vocabulary.
MODELS = {
    "GPT-2": (768, 3072, 50_257),
    "Qwen2.5 0.5B": (896, 4864, 151_936),
    "Gemma 2 2B": (2304, 9216, 256_000),
    "Llama 3 8B": (4096, 14_336, 128_256),
    "Llama 3 70B": (8192, 28_672, 128_256),
}
# Each side of the places where the kernel or its tile may change.
SWEPT_TOKENS = {
    "cpu": (1, 6, 7, 12, 13, 63, 64, 512, 513, 4096),
    "gpu": (1, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 512, 1024, 4096),
}
MOST_CPU_PRODUCTS = 1.3e11  # In a call of the sweep, which keeps it under a second.


def layers(model: str) -> dict[str, tuple[int, int]]:
    hidden, inner, vocabulary = MODELS[model]
    return {"up": (inner, hidden), "down": (hidden, inner), "head": (vocabulary, hidden)}


def _both(tokens: tuple[int, ...], *shape: int, **how: object) -> list[Case]:
    return [Case(count, *shape, **how) for count in tokens]


OTHER = {
    "cpu": [
        *_both(
            (1, 16, 512), 3072, 768, dtype=F32, bias=True, activation="gelu_tanh", transposed=True
        ),
        *_both((1, 16, 512), 3072, 768, bias=True, activation="gelu_tanh", transposed=True),
        *_both((1, 128), 50_257, 768, as_head=True),
        *_both((1, 64), 4096, 4096, dtype=F16),
        *_both((3, 300), 1001, 777, dtype=F32, bias=True, activation="gelu"),
        Case(512, 2048, 64, F32),
    ],
    "gpu": [
        *_both((1, 64, 256), 128_256, 4096, as_head=True),
        *_both((1, 64, 4096), 14_336, 4096, transposed=True),
        *_both((1, 2048), 14_336, 4096, dtype=F16, bias=True, activation="gelu"),
        *_both((1, 2048), 4096, 14_336, residual=True),
        *_both((1, 1024), 50_257, 768, transposed=True),
        *_both((1, 1024), 5001, 3001),
        *_both((1, 16, 64, 1024), 14_336, 4096, dtype=F32),
    ],
}
TINY = Case(2, 16, 16, bias=True)
