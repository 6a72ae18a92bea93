"""Plain reads of memory, which nothing that reads as much can beat."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import torch

from bench import gpu_timers, native


def gpu_reader(folder: Path, nbytes: int) -> Callable[[int], None]:
    """It takes the address."""
    read = native.load(folder, "gpu_floor").bench_read
    stream = torch.cuda.current_stream().cuda_stream
    return lambda address: gpu_timers.succeed(read(address, nbytes, stream))


def cpu_reader(folder: Path, address: int, nbytes: int) -> Callable[[], None]:
    job, top = native.Job(logits=address, rows=1, vocab_size=nbytes // 4), ctypes.c_float()
    max_passes = native.load(folder, "cpu_floor").bench_max_passes
    return lambda: max_passes(job, 1, ctypes.byref(top))
