"""A case's arrays, each contender's calls on them, and the check of what a call gives."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

import logitkit as lk
from bench.array import rival_numpy, rival_torch
from bench.array.cases import Case
from bench.array.data import Data
from bench.array.routes import Call, Routes
from bench.float_types import BF16

TORCH, NUMPY = "PyTorch", "NumPy"

_SUMS = ("sum_of", "mean_of")
_POISON = 77  # In `out` before a checked call.


class Work:
    def __init__(self, case: Case, nbytes: int, device: str) -> None:
        self.case = case
        self.arguments = case.arguments(Data(nbytes, device))
        self.inputs = _tensors(self.arguments)
        self._propagates = case.op == "mean_of" and self.arguments[-1] is True
        self._changed = self.inputs if self._propagates or not case.has_result else []
        self._originals = [x.clone() for x in self._changed]

        result = next(iter(self.theirs(TORCH, None).values()))()
        results = _tensors(result) if case.has_result else []
        self._expected = results + [x.clone() for x in self._changed]
        outs = [x.new_empty(x.shape) for x in results]
        self.out = outs if case.op == "unstack" else outs[0] if outs else None

    def ours(self, library: str, out: Any) -> Call:
        """On `library`'s kind of array. `out` is `self.out` or None, here and in `theirs`."""
        arguments, out, to = self._in(library, (self.arguments, out, self.case.to))
        named = {"out": out} if out is not None else {"dtype": to} if to else {}
        return functools.partial(getattr(lk, self.case.op), *arguments, **named)

    def theirs(self, library: str, out: Any) -> Routes:
        arguments, out, to = self._in(library, (self.arguments, out, self.case.to))
        routes = getattr(rival_torch if library == TORCH else rival_numpy, self.case.op)
        return routes(out, *arguments, **({"dtype": to} if to else {}))

    def check(self, call: Call, out: Any) -> None:
        """Against PyTorch's result: exactly, except for sums of floats."""
        for x, original in zip(self._changed, self._originals, strict=True):
            x.copy_(original)
        for x in _tensors(out):
            x.fill_(_POISON)
        result = call()
        results = _tensors(result if out is None and self.case.has_result else out)
        for got, expected in zip(results + self._changed, self._expected, strict=True):
            if got.dtype == torch.int16:  # From NumPy.
                got = got.view(BF16)
            same = (got.shape, got.dtype) == (expected.shape, expected.dtype)
            if self.case.op in _SUMS and got.is_floating_point():
                slack = 4 * torch.finfo(got.dtype).eps
                same = same and torch.allclose(got, expected, rtol=slack, atol=slack)
            else:
                same = same and torch.equal(got, expected)
            if not same:
                raise AssertionError(f"{self.case.label}: the result differs from PyTorch's")

    def moved_bytes(self) -> int:
        """Each input byte that is needed is read once, and each output byte written once."""
        read, written = (sum(x.nbytes for x in xs) for xs in (self.inputs, _tensors(self.out)))
        match self.case.op, self.arguments:
            case "take", (x, indices, axis):
                unused = x.shape[axis] - int(indices.bincount().count_nonzero())
                read -= unused * x.select(axis, 0).nbytes
            case "fill_upper" | "fill_lower" as op, (x, _, diagonal):
                mask = x.new_ones(x.shape[-2:], dtype=torch.bool)
                filled = mask.triu_(diagonal) if op == "fill_upper" else mask.tril_(diagonal)
                return x.nbytes // mask.numel() * int(filled.count_nonzero())
            case "swap_slices", (_, swaps):
                written = read - swaps.nbytes
            case _ if self._changed:
                written += read
        return read + written

    def _in(self, library: str, value: Any) -> Any:
        """NumPy gets views of the tensors. It sees bf16 as int16 where it only moves it."""
        if library == TORCH:
            return value
        match value:
            case list() | tuple():
                return type(value)(self._in(library, each) for each in value)
            case torch.dtype():
                return self._in(library, torch.empty(0, dtype=value)).dtype.type
            case Tensor(dtype=torch.bfloat16):
                import ml_dtypes

                bits = value.view(torch.int16).numpy()
                computes = self.case.to or self.case.op in (*_SUMS, "is_max")
                return bits.view(ml_dtypes.bfloat16) if computes else bits
            case Tensor():
                return value.numpy()
        return value


def _tensors(value: Any) -> list[Tensor]:
    """The arrays in nested lists, as tensors."""
    match value:
        case list() | tuple():
            return [x for each in value for x in _tensors(each)]
        case np.ndarray():
            is_bf16 = value.dtype.name == "bfloat16"
            return [torch.from_numpy(value.view(np.int16) if is_bf16 else value)]
    return [value] if isinstance(value, Tensor) else []
