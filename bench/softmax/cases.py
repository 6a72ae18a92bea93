"""What is timed, and its bars."""

from dataclasses import dataclass

import torch

from bench.float_types import BF16, F16, F32, TYPE_NAMES
from bench.softmax.ops import OPS

VOCAB_SIZE = 128_256
GRID_SHAPES = [(1, 50_257), (32, VOCAB_SIZE), (4096, 1024), (16_384, 64)]
# Against the fastest rival, for every case.
LEAST_SPEEDUP = 0.97


@dataclass(frozen=True)
class Case:
    op: str
    dtype: torch.dtype
    shape: tuple[int, int]
    axis: int = -1
    most_time: float | None = None
    least_speedup: float = LEAST_SPEEDUP

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    @property
    def op_label(self) -> str:
        return f"`{self.op}`" + (", first axis" if self.axis == 0 else "")

    @property
    def shape_label(self) -> str:
        return " \N{MULTIPLICATION SIGN} ".join(f"{size:,}" for size in self.shape)


def _at_terabytes_a_second(op: str, dtype: torch.dtype, axis: int) -> Case:
    shape = (1024 // dtype.itemsize, VOCAB_SIZE)
    return Case(op, dtype, shape, axis, most_time=Case(op, dtype, shape).nbytes / 2.7e6)


MAIN = {
    "cpu": [
        Case("softmax", F16, (1, VOCAB_SIZE), least_speedup=2.5),
        *(Case("softmax", dtype, (1, VOCAB_SIZE), least_speedup=1.25) for dtype in (F32, BF16)),
        *(Case(op, F16, (1, VOCAB_SIZE), least_speedup=2) for op in ("exp", "tanh", "softcap")),
    ],
    "gpu": [
        Case("softmax", BF16, (1, VOCAB_SIZE), most_time=4.2),
        Case("softmax", BF16, (256, VOCAB_SIZE), most_time=58),
        Case("softmax", F32, (256, VOCAB_SIZE), most_time=105),
        Case("softmax", BF16, (4096, 8192), most_time=51),
        Case("softmax", BF16, (32_768, 1024), most_time=47.5),
        Case("softmax", BF16, (256, 50_257)),
        Case("softmax", F32, (128, 262_144)),
        Case("softmax", BF16, (32, 1_048_576)),
        *(
            _at_terabytes_a_second(op, dtype, axis)
            for op in ("sum", "max", "argmax")
            for axis in (-1, 0)
            for dtype in (F32, BF16)
        ),
    ],
}

# A row of the table for each list.
GRID = [
    [Case(op.name, dtype, shape, axis) for shape in GRID_SHAPES]
    for op in OPS.values()
    for axis in ((-1, 0) if op.has_axis else (-1,))
    for dtype in TYPE_NAMES
]

TINY = [Case(op, F32, (4, 100)) for op in ("softmax", "exp", "sum", "argmax")]
