"""Times one case: logitkit, its rivals and the floor, with a check of each result."""

import ctypes
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from bench import floors, gpu_timers, native, report
from bench.float_types import NATIVE_TYPES
from bench.softmax.cases import Case
from bench.softmax.ops import OPS, error_of
from bench.softmax.options import Options
from bench.timing import Timer, Times, race, repeating_timer

OURS, NATIVE, FLOOR = "logitkit", "C++", "floor"
EAGER, COMPILED, ONNX, ONEDNN = "PyTorch", "compiled", "ONNX Runtime", "oneDNN"
RIVALS = {EAGER: "P", COMPILED: "C", ONNX: "O", ONEDNN: "D"}  # With their letters in a cell.

_LEAST_GRAPH_CALLS = 16
_NATIVE_OPS = ["softmax", "exp", "tanh", "softcap", "sum", "argmax"]  # As in native/softmax.cc.
# A result further off than this is taken for a wrong one, even from a rival in bf16.
_GROSS_ERROR = {"ulp": 16, "absolute": 0.2}


@dataclass
class Measured:
    times: Times
    errors: dict[str, float]

    @property
    def best_rival(self) -> str:
        return report.fastest(self.times, [name for name in RIVALS if name in self.times])


class _Work:
    """A case's arrays. On a GPU, calls rotate over enough of them to miss the cache."""

    def __init__(self, case: Case, device: str, rotates: bool) -> None:
        self.case, self.op = case, OPS[case.op]
        count = max(2, math.ceil(gpu_timers.ROTATED_BYTES / case.nbytes)) if rotates else 1
        torch.manual_seed(0)
        # Each begins at an aligned address, as a new tensor does.
        size = math.prod(case.shape)
        block = 2 * torch.randn(count, size + -size % 256, device=device)
        self.xs = [row[:size].view(case.shape) for row in block.to(case.dtype)]
        self.a = -8 - torch.rand(case.shape[0], 1, device=device)
        self.b = 1 + torch.rand(case.shape[0], 1, device=device)
        first = self.op.ours(self.xs[0], case.axis, self.a, self.b, None)
        self.outs = [torch.empty_like(first) for _ in self.xs]

    def calls(self, options: Options) -> dict[str, Callable[[], Callable[[int], Tensor | None]]]:
        """For each contender, what prepares its n-th call."""
        op, axis, xs, outs, a, b = self.op, self.case.axis, self.xs, self.outs, self.a, self.b
        calls = {
            FLOOR: lambda: self._floor(options),
            OURS: lambda: lambda n: op.ours(xs[n], axis, a, b, outs[n]),
        }
        if options.rivals:
            calls[EAGER] = lambda: lambda n: op.theirs(xs[n], axis, a, b)
            calls[COMPILED] = self._compiled
        if options.rivals and not xs[0].is_cuda:
            calls[ONNX] = self._onnx
            if op.name == "softmax" and self.case.dtype != torch.float16:
                calls[ONEDNN] = self._onednn
        return calls

    def _compiled(self) -> Callable[[int], Tensor]:
        torch.compiler.reset()
        compiled = torch.compile(self.op.theirs, dynamic=False, fullgraph=True)
        return lambda n: compiled(self.xs[n], self.case.axis, self.a, self.b)

    def _onnx(self) -> Callable[[int], Tensor]:
        from bench.softmax import rival_onnx

        run = rival_onnx.bind(self.case, self.xs[0], self.a, self.b, self.outs[0])
        return lambda n: run() or self.outs[0]

    def _onednn(self) -> Callable[[int], Tensor]:
        """Its input and its result stay in oneDNN's own kind of tensor."""
        x = self.xs[0].to_mkldnn()
        return lambda n: torch.softmax(x, self.case.axis)

    def _floor(self, options: Options) -> Callable[[int], None]:
        """A read for a reduction, and else a copy."""
        xs, outs, nbytes = self.xs, self.outs, self.case.nbytes
        if self.op.reduces and xs[0].is_cuda:
            read = floors.gpu_reader(options.native, nbytes)
            return lambda n: read(xs[n].data_ptr())
        if xs[0].is_cuda:
            copy = native.load(options.native, "gpu_floor").bench_copy
            stream = torch.cuda.current_stream().cuda_stream
            return lambda n: gpu_timers.succeed(
                copy(xs[n].data_ptr(), outs[n].data_ptr(), nbytes, stream)
            )
        source, target = xs[0].data_ptr(), outs[0].data_ptr()
        if not self.op.reduces:
            return lambda n: ctypes.memmove(target, source, nbytes) and None
        read_all = floors.cpu_reader(options.native, source, nbytes)
        return lambda n: read_all()

    def error(self, result: Tensor) -> float:
        error = error_of(self.op, result.to_dense(), self.xs[0], self.case.axis, self.a, self.b)
        if not error <= _GROSS_ERROR.get(self.op.unit, 0.05):
            raise AssertionError(f"off by {error} {self.op.unit}")
        return error

    def native_timer(self, options: Options) -> Timer:
        run = native.load(options.native, "softmax").bench_softmax
        case, x, out = self.case, self.xs[0], self.outs[0].zero_()
        job = (
            _NATIVE_OPS.index(case.op),
            NATIVE_TYPES.index(case.dtype),
            *case.shape,
            x.data_ptr(),
            out.data_ptr(),
        )
        timer = repeating_timer(lambda count: run(*job, count))
        self.error(out)
        return timer


def measure(
    case: Case, device: str, options: Options, *, eagerly: bool = False, from_cpp: bool = False
) -> Measured:
    """On a GPU it gives GPU time from a graph, unless `eagerly` asks for host time."""
    in_graph = device == "gpu" and not eagerly
    work = _Work(case, "cuda" if device == "gpu" else "cpu", rotates=in_graph)
    errors: dict[str, float] = {}

    def set_up(name: str, prepare: Callable[[], Callable[[int], Tensor | None]]) -> Timer:
        call = prepare()
        if (result := call(0)) is not None:
            errors[name] = work.error(result)
        if in_graph:
            arrays = len(work.xs)
            return gpu_timers.rotating_timer(
                call, arrays, max(arrays, _LEAST_GRAPH_CALLS), keeps=True
            )

        def repeat(count: int) -> None:
            for _ in range(count):
                call(0)

        return gpu_timers.host_timer(repeat) if device == "gpu" else repeating_timer(repeat)

    setups = {
        name: functools.partial(set_up, name, each) for name, each in work.calls(options).items()
    }
    if from_cpp:
        setups[NATIVE] = lambda: work.native_timer(options)
    times = race(setups, rounds=5 if in_graph else 21, seconds=0.2 if in_graph else 0.6)
    report.log(f"{device} {case.op_label} {case.dtype} {case.shape}", times)
    return Measured(times, errors)
