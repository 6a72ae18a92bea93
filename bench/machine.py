"""Sets a device up for timing."""

import contextlib
import ctypes

import torch

import logitkit as lk


def prepared(device: str, threads: int) -> contextlib.AbstractContextManager:
    if device == "gpu":
        return torch.cuda.stream(torch.cuda.Stream())  # The default stream cannot be captured.
    lk.set_num_threads(threads)
    torch.set_num_threads(threads)
    # Freed memory stays mapped, so that a rival which makes its own outputs pays no page faults.
    for setting in (-1, -4):  # glibc's M_TRIM_THRESHOLD and M_MMAP_MAX.
        ctypes.CDLL(None).mallopt(setting, 2**31 - 1 if setting == -1 else 0)
    return contextlib.nullcontext()
