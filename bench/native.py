"""Loads the libraries that CMakeLists.txt builds from native/."""

import ctypes
import functools
from pathlib import Path

import torch

from bench.inputs import Rows


class Job(ctypes.Structure):
    """`bench::Job` of native/loop.h."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("logits", "history", "tokens")),
        *((name, ctypes.c_int32) for name in ("rows", "vocab_size", "history_length", "top_k")),
        *((name, ctypes.c_float) for name in ("temperature", "top_p")),
        *((name, ctypes.c_float) for name in ("repetition", "presence", "frequency", "softcap")),
        *((name, ctypes.c_int32) for name in ("window", "top_count", "processed")),
        *((name, ctypes.c_void_p) for name in ("logprobs", "top_tokens", "top_logprobs")),
    )


_SIGNATURES = {
    "bench_start": (ctypes.c_bool, [ctypes.POINTER(Job)]),
    "bench_run": (ctypes.c_bool, [ctypes.POINTER(Job), ctypes.c_int]),
    "bench_version": (ctypes.c_char_p, []),
    "bench_max_passes": (None, [ctypes.POINTER(Job), ctypes.c_int, ctypes.c_void_p]),
    "bench_read": (ctypes.c_int, [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]),
    "bench_copy": (ctypes.c_int, [*[ctypes.c_void_p] * 2, ctypes.c_size_t, ctypes.c_void_p]),
    "bench_softmax": (None, [*[ctypes.c_int] * 4, *[ctypes.c_void_p] * 2, ctypes.c_int]),
    "bench_linear": (None, [*[ctypes.c_int] * 2, *[ctypes.c_void_p] * 5, ctypes.c_int]),
    "bench_array": (None, [ctypes.c_int, *[ctypes.c_void_p] * 3, ctypes.c_int]),
    "bench_block_reduce": (ctypes.c_int, [*[ctypes.c_int] * 5, *[ctypes.c_void_p] * 2]),
    "bench_launch_empty": (ctypes.c_int, [ctypes.c_int, ctypes.c_void_p]),
}


def path(folder: Path, name: str) -> Path:
    return folder.resolve() / f"libbench_{name}.so"


@functools.cache
def load(folder: Path, name: str) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path(folder, name)))
    for symbol, (result, arguments) in _SIGNATURES.items():
        if function := getattr(library, symbol, None):
            function.restype, function.argtypes = result, arguments
    return library


def make_job(rows: Rows, **outputs: torch.Tensor) -> Job:
    """The job borrows the tensors' memory."""
    setting = rows.setting
    return Job(
        logits=rows.logits.data_ptr(),
        history=rows.history.data_ptr(),
        rows=len(rows.logits),
        vocab_size=rows.logits.shape[1],
        history_length=rows.history.shape[1],
        top_k=setting.top_k,
        temperature=setting.temperature,
        top_p=setting.top_p,
        repetition=setting.repetition,
        presence=setting.presence,
        frequency=setting.frequency,
        softcap=setting.softcap or 0,
        window=setting.window or 0,
        top_count=setting.top_logprobs,
        processed=setting.logprobs_mode == "processed",
        **{name: tensor.data_ptr() for name, tensor in outputs.items()},
    )
