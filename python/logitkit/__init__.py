"""Exact, reproducible kernels for everything after a language model's last hidden state."""

from logitkit._array_ops import (
    cast,
    concatenate,
    fill_lower,
    fill_upper,
    flatten,
    hstack,
    is_max,
    mean_of,
    one_hot,
    repeat,
    stack,
    sum_of,
    swap,
    swap_slices,
    take,
    tile,
    unstack,
    vstack,
)
from logitkit._core import (
    built_with_cuda,
    cpu_isa,
    cpu_isas,
    cuda_devices,
    get_num_threads,
    set_cpu_isa,
    set_num_threads,
)
from logitkit._core import version as _version
from logitkit._linear import linear
from logitkit._params import SamplingParams
from logitkit._reduce import argmax, logsumexp, max, sum
from logitkit._result import BeamCandidates, Sampled, Scored, Status
from logitkit._sample import derive_seed, logprobs, sample
from logitkit._sampler import Sampler
from logitkit._softmax import (
    exp,
    log_normalize,
    log_softmax,
    normalize,
    softcap,
    softmax,
    sum_exp,
    tanh,
)

__version__ = _version()

__all__ = [
    "BeamCandidates",
    "Sampled",
    "Sampler",
    "SamplingParams",
    "Scored",
    "Status",
    "argmax",
    "built_with_cuda",
    "cast",
    "concatenate",
    "cpu_isa",
    "cpu_isas",
    "cuda_devices",
    "derive_seed",
    "exp",
    "fill_lower",
    "fill_upper",
    "flatten",
    "get_num_threads",
    "hstack",
    "is_max",
    "linear",
    "log_normalize",
    "log_softmax",
    "logprobs",
    "logsumexp",
    "max",
    "mean_of",
    "normalize",
    "one_hot",
    "repeat",
    "sample",
    "set_cpu_isa",
    "set_num_threads",
    "softcap",
    "softmax",
    "stack",
    "sum",
    "sum_exp",
    "sum_of",
    "swap",
    "swap_slices",
    "take",
    "tanh",
    "tile",
    "unstack",
    "vstack",
]
