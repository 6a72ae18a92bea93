"""What is timed, and its bars."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bench.array.data import Data
from bench.float_types import BF16, F16, F32

Arguments = tuple[Any, ...]

LARGEST_BYTES = {"cpu": 32 << 20, "gpu": 128 << 20}
F64, I64, I32, I8, U8 = torch.float64, torch.int64, torch.int32, torch.int8, torch.uint8


@dataclass(frozen=True)
class Bar:
    most_memcpy_times: float  # On the CPU.
    least_terabytes_a_second: float  # On the GPU.


WIDE, TRANSPOSE, NARROW = Bar(1.3, 2.5), Bar(2.5, 2.5), Bar(2.5, 2.0)  # Narrow is under 32 bytes.


@dataclass(frozen=True)
class Case:
    op: str
    detail: str
    arguments: Callable[[Data], Arguments]  # The op's positional ones.
    bar: Bar = WIDE
    to: torch.dtype | None = None  # The result's type, where the op converts.
    threaded: bool = False  # Whether it is in the table of threads too.

    @property
    def label(self) -> str:
        return f"{self.op}, {self.detail}"

    @property
    def has_result(self) -> bool:
        return self.op not in ("fill_upper", "fill_lower", "swap", "swap_slices")


def _all_rows(d: Data, width: int) -> Arguments:
    x = d.array(-1, width)
    return x, d.permutation(len(x)), 0


def _last_tokens(d: Data) -> Arguments:
    x = d.array(-1, 4096)
    ends = d.integers(len(x), 1, 8).cumsum(0) - 1
    return x, ends[ends < len(x)], 0


def _lookups(d: Data, table: Tensor) -> Arguments:
    return table, d.integers(d.nbytes // table[0].nbytes, 0, len(table)), 0


def _counted(d: Data, *shape: int) -> Arguments:
    x = d.array(*shape, share=1 / 4)
    return x, d.integers(len(x), 1, 8), 0


def _classes(d: Data, depth: int) -> Arguments:
    return d.integers(d.nbytes // (4 * depth), 0, depth), depth


def _shuffle(d: Data, *shape: int) -> Arguments:
    x = d.array(*shape)
    return [x], d.fisher_yates(len(x))


def _one_transposed(d: Data) -> Arguments:
    b = d.square().T
    return d.array(*b.shape), b


_SHARDS = [128_256 // 8] * 8
_ODD_SHARDS = [12_565, 12_563, 12_567, 12_562]  # 50,257 in all.

LARGE = [
    Case(
        "concatenate",
        "8 vocabulary shards, bf16",
        lambda d: (d.shards(_SHARDS, BF16), -1),
        threaded=True,
    ),
    Case(
        "concatenate", "4 odd shards of 50,257, bf16", lambda d: (d.shards(_ODD_SHARDS, BF16), -1)
    ),
    Case("concatenate", "8 on the first axis", lambda d: (d.several(8, -1, 1024), 0)),
    Case("concatenate", "1,000 ragged vectors", lambda d: (d.ragged(1000), 0)),
    Case("concatenate", "8 pieces of 8 bytes", lambda d: (d.shards([2] * 8), -1), NARROW),
    Case("concatenate", "widths 1 to 4", lambda d: (d.shards([1, 2, 3, 4, 3, 1, 4]), -1), NARROW),
    Case(
        "concatenate",
        "8 vocabulary shards, bf16 to f32",
        lambda d: (d.shards(_SHARDS, BF16, 1 / 2), -1),
        to=F32,
    ),
    Case("stack", "8 on the first axis", lambda d: (d.several(8, -1, 1024), 0)),
    Case("stack", "2 vectors on the last axis", lambda d: (d.several(2, -1), -1), NARROW),
    Case("stack", "8 vectors on the last axis", lambda d: (d.several(8, -1), -1), NARROW),
    Case(
        "stack",
        "2 vectors on the last axis, bf16",
        lambda d: (d.several(2, -1, dtype=BF16), -1),
        NARROW,
    ),
    Case("vstack", "64 vectors", lambda d: (d.several(64, -1),)),
    Case("hstack", "4 matrices 256 wide", lambda d: (d.shards([256] * 4),)),
    Case("unstack", "first axis of 8", lambda d: (d.array(8, -1, 1024), 0)),
    Case("unstack", "last axis of 4", lambda d: (d.array(-1, 4), -1), NARROW),
    Case("flatten", "8 matrices, C order", lambda d: (d.several(8, -1, 1024), "C")),
    Case("flatten", "8 matrices, F order", lambda d: (d.several(8, -1, 1024), "F"), TRANSPOSE),
    Case("cast", "f32 to bf16", lambda d: (d.array(-1),), to=BF16, threaded=True),
    Case("cast", "bf16 to f32", lambda d: (d.array(-1, dtype=BF16, share=1 / 2),), to=F32),
    Case("cast", "f32 to f16", lambda d: (d.array(-1),), to=F16),
    Case("cast", "f64 to f32", lambda d: (d.array(-1, dtype=F64),), to=F32),
    Case("cast", "int64 to int32", lambda d: (d.array(-1, dtype=I64),), to=I32),
    Case("cast", "uint8 to f32", lambda d: (d.array(-1, dtype=U8, share=1 / 4),), to=F32),
    Case("cast", "f32 to int8", lambda d: (d.array(-1).mul_(16),), to=I8),
    Case("cast", "transposing f32", lambda d: (d.square().T,), TRANSPOSE, threaded=True),
    Case("cast", "transposing bf16", lambda d: (d.square(BF16).T,), TRANSPOSE),
    Case("cast", "transposing int8", lambda d: (d.square(I8).T,), TRANSPOSE),
    Case("cast", "transposing odd sizes", lambda d: (d.square(odd=True).T,), TRANSPOSE),
    Case("cast", "transposing f32 to bf16", lambda d: (d.square().T,), TRANSPOSE, to=BF16),
    Case("cast", "transposing [N, 3] to [3, N]", lambda d: (d.array(-1, 3).T,), NARROW),
    Case(
        "cast",
        "[B, 512, 16, 64] to [B, 16, 512, 64]",
        lambda d: (d.array(-1, 512, 16, 64).transpose(1, 2),),
    ),
    Case("take", "16 KB rows, permuted", lambda d: _all_rows(d, 4096), threaded=True),
    Case("take", "last-token rows, 1 in 4", _last_tokens),
    Case("take", "16-byte rows, 4 MB table", lambda d: _lookups(d, d.array(2**18, 4)), NARROW),
    Case("take", "16-byte rows, large table", lambda d: _lookups(d, d.array(-1, 4)), NARROW),
    Case(
        "take",
        "4,096 columns, permuted",
        lambda d: (d.array(-1, 4096), d.permutation(4096), 1),
        NARROW,
    ),
    Case("tile", "rows 4 times", lambda d: (d.array(-1, 1024, share=1 / 4), (4, 1))),
    Case(
        "tile",
        "16-byte rows 4 times on the last axis",
        lambda d: (d.array(-1, 4, share=1 / 4), (1, 4)),
        NARROW,
    ),
    Case("repeat", "each row 4 times", lambda d: (d.array(-1, 1024, share=1 / 4), 4, 0)),
    Case("repeat", "each element twice", lambda d: (d.array(-1, share=1 / 2), 2, 0), NARROW),
    Case("repeat", "a count for each row, 1 to 7", lambda d: _counted(d, -1, 1024)),
    Case("repeat", "a count for each element, 1 to 7", lambda d: _counted(d, -1), NARROW),
    Case("is_max", "last axis of 128,256, bf16", lambda d: (d.array(-1, 128_256, dtype=BF16), -1)),
    Case("is_max", "first axis", lambda d: (d.square(), 0)),
    Case("is_max", "all axes", lambda d: (d.square(), None)),
    Case("is_max", "last axis of 1,024, int32", lambda d: (d.array(-1, 1024, dtype=I32), -1)),
    Case("is_max", "lines of 8", lambda d: (d.array(-1, 8), -1)),
    Case("one_hot", "depth 50,257", lambda d: _classes(d, 50_257)),
    Case("one_hot", "depth 8", lambda d: _classes(d, 8)),
    Case("sum_of", "2 arrays", lambda d: (d.several(2, -1),)),
    Case("sum_of", "8 arrays, int32", lambda d: (d.several(8, -1, dtype=I32),)),
    Case("mean_of", "8 arrays", lambda d: (d.several(8, -1),), threaded=True),
    Case("mean_of", "8 arrays, bf16", lambda d: (d.several(8, -1, dtype=BF16),)),
    Case("mean_of", "8 arrays, with propagate", lambda d: (d.several(8, -1), True)),
    *(
        Case(op, detail, arguments)
        for op in ("fill_upper", "fill_lower")
        for detail, arguments in {
            "one matrix": lambda d: (d.array(*[int((d.nbytes // 4) ** 0.5)] * 2), 0, 0),
            "a batch of [128, 128], bf16": lambda d: (d.array(-1, 128, 128, dtype=BF16), 0, 0),
        }.items()
    ),
    Case("swap", "dense", lambda d: (d.square(), d.square())),
    Case("swap", "one side transposed", _one_transposed, TRANSPOSE),
    Case("swap_slices", "256 wide rows", lambda d: _shuffle(d, 256, -1)),
    Case("swap_slices", "4 KB rows", lambda d: _shuffle(d, -1, 1024)),
]

_SHAPE = (4, 100)  # As in native/array.cc.

TINY = [
    Case("concatenate", "2 arrays", lambda d: (d.several(2, *_SHAPE), -1)),
    Case("stack", "2 arrays", lambda d: (d.several(2, *_SHAPE), 0)),
    Case("vstack", "2 arrays", lambda d: (d.several(2, *_SHAPE),)),
    Case("hstack", "2 arrays", lambda d: (d.several(2, *_SHAPE),)),
    Case("unstack", "first axis", lambda d: (d.array(*_SHAPE), 0)),
    Case("flatten", "2 arrays", lambda d: (d.several(2, *_SHAPE), "C")),
    Case("cast", "f32 to f16", lambda d: (d.array(*_SHAPE),), to=F16),
    Case("take", "4 rows", lambda d: (d.array(*_SHAPE), d.permutation(4), 0)),
    Case("tile", "rows twice", lambda d: (d.array(*_SHAPE), (2, 1))),
    Case("repeat", "each row twice", lambda d: (d.array(*_SHAPE), 2, 0)),
    Case("is_max", "last axis", lambda d: (d.array(*_SHAPE), -1)),
    Case("one_hot", "4 of depth 100", lambda d: (d.integers(4, 0, 100), 100)),
    Case("sum_of", "2 arrays", lambda d: (d.several(2, *_SHAPE),)),
    Case("mean_of", "2 arrays", lambda d: (d.several(2, *_SHAPE),)),
    Case("fill_upper", "with 0", lambda d: (d.array(*_SHAPE), 0, 0)),
    Case("fill_lower", "with 0", lambda d: (d.array(*_SHAPE), 0, 0)),
    Case("swap", "dense", lambda d: (d.array(*_SHAPE), d.array(*_SHAPE))),
    Case("swap_slices", "4 rows", lambda d: _shuffle(d, *_SHAPE)),
]
