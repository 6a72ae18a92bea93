"""Times one case: logitkit, its rivals and the floor, with a check of each result."""

import ctypes
import functools
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

import logitkit as lk
from bench import floors, gpu_timers, native, report
from bench.float_types import NATIVE_TYPES
from bench.linear import rivals
from bench.linear.cases import Case
from bench.linear.options import Options
from bench.timing import Timer, Times, race, repeating_timer

OURS, NATIVE, FLOOR = "logitkit", "C++", "floor"
CPU_THREADS = 2

_GRAPH_SECONDS = 0.002
_LEAST_CPU_FLOOR_BYTES = 30e6  # Below this, waking a Python thread would show in it.
_NATIVE_ACTIVATIONS = [None, "relu", "silu", "gelu_tanh", "gelu"]  # As in epilogue.h.
# Both thread pools spin when idle, PyTorch's for milliseconds, which would slow whoever came next.
_SETTLE_SECONDS = 0.02


@functools.lru_cache(maxsize=1)
def _weights(
    outputs: int, depth: int, dtype: torch.dtype, transposed: bool, device: str, count: int
) -> list[Tensor]:
    shape = (depth, outputs) if transposed else (outputs, depth)
    made = [torch.empty(shape, dtype=dtype, device=device) for _ in range(count)]
    for weight in made:
        weight.normal_(std=depth**-0.5)
    return [weight.T if transposed else weight for weight in made]


class _Work:
    """A case's arrays. On a GPU, calls rotate over enough weights to miss the cache."""

    def __init__(self, case: Case, device: str, rotates: bool) -> None:
        self.case = case
        self.nbytes = case.outputs * case.depth * case.dtype.itemsize
        count = math.ceil(gpu_timers.ROTATED_BYTES / self.nbytes) if rotates else 1
        torch.manual_seed(0)
        self.weights = _weights(
            case.outputs, case.depth, case.dtype, case.transposed, device, count
        )
        normal = functools.partial(torch.randn, dtype=case.dtype, device=device)
        self.x = normal(case.tokens, case.depth)
        self.bias = normal(case.outputs) if case.bias else None
        out_type = torch.float32 if case.as_head else case.dtype
        self.out = torch.empty(case.tokens, case.outputs, dtype=out_type, device=device)
        self.c = self.out if case.residual else None

    def calls(self, options: Options) -> dict[str, Callable[[], Callable[[int], Tensor | None]]]:
        case, x, weights, bias, out = self.case, self.x, self.weights, self.bias, self.out
        ours = functools.partial(
            lk.linear,
            activation=case.activation,
            beta=float(case.residual),
            c=self.c,
            batch_invariant=case.as_head,
            out=out,
        )
        return {
            FLOOR: lambda: self._floor(options),
            OURS: lambda: lambda n: ours(x, weights[n], bias),
            **(rivals.routes(case, x, weights, bias, self.c) if options.rivals else {}),
        }

    def _floor(self, options: Options) -> Callable[[int], None]:
        starts = [weight.data_ptr() for weight in self.weights]
        if self.x.is_cuda:
            read = floors.gpu_reader(options.native, self.nbytes)
            return lambda n: read(starts[n])
        share = self.nbytes // CPU_THREADS // 64 * 64
        shares = [
            floors.cpu_reader(options.native, starts[0] + thread * share, share)
            for thread in range(CPU_THREADS)
        ]
        pool = ThreadPoolExecutor(CPU_THREADS - 1)

        def read_shares(n: int) -> None:
            others = [pool.submit(read) for read in shares[1:]]
            shares[0]()
            for other in others:
                other.result()

        return read_shares

    def check(self, call: Callable[[int], Tensor | None]) -> None:
        """On some rows and columns, against float64."""
        self.out.fill_(1)
        if (result := call(0)) is None:
            return
        rows, columns = (slice(None, None, size // 40 + 1) for size in self.out.shape)
        exact = self.x[rows].double() @ self.weights[0][columns].double().T + self.case.residual
        if self.bias is not None:
            exact += self.bias[columns]
        exact = rivals.ACTIVATIONS[self.case.activation](exact)
        tolerance = max(2 * torch.finfo(result.dtype).eps, 1e-4)
        torch.testing.assert_close(
            result[rows, columns].double(), exact, atol=tolerance, rtol=tolerance
        )

    def native_timer(self, options: Options) -> Timer:
        case, weight = self.case, self.weights[0]
        run = functools.partial(
            native.load(options.native, "linear").bench_linear,
            NATIVE_TYPES.index(case.dtype),
            _NATIVE_ACTIVATIONS.index(case.activation),
            (ctypes.c_int64 * 5)(case.tokens, *weight.shape, *weight.stride()),
            *(None if a is None else a.data_ptr() for a in (self.x, weight, self.bias, self.out)),
        )
        self.check(lambda n: run(1) or self.out)
        return _settled(repeating_timer(run))


def measure(
    case: Case,
    device: str,
    options: Options,
    *,
    only: tuple[str, ...] | None = None,
    eagerly: bool = False,
) -> Times:
    """On a GPU it gives GPU time from a graph, unless `eagerly` asks for host time."""
    in_graph = device == "gpu" and not eagerly
    work = _Work(case, "cuda" if device == "gpu" else "cpu", rotates=in_graph)

    def set_up(prepare: Callable[[], Callable[[int], Tensor | None]]) -> Timer:
        call = prepare()
        work.check(call)
        if in_graph:
            rough = work.nbytes * max(1 / 3e12, case.tokens / 6e14)
            calls = max(1, round(_GRAPH_SECONDS / rough / len(work.weights))) * len(work.weights)
            return gpu_timers.rotating_timer(
                call, len(work.weights), min(calls, 4 * len(work.weights)), keeps=False
            )

        def repeat(count: int) -> None:
            for _ in range(count):
                call(0)

        return (
            gpu_timers.host_timer(repeat) if device == "gpu" else _settled(repeating_timer(repeat))
        )

    setups = {name: functools.partial(set_up, each) for name, each in work.calls(options).items()}
    if device == "cpu" and not case.as_head:
        setups[NATIVE] = lambda: work.native_timer(options)
    if device == "cpu" and work.nbytes < _LEAST_CPU_FLOOR_BYTES:
        del setups[FLOOR]
    setups = {name: setup for name, setup in setups.items() if only is None or name in only}
    times = race(
        setups, rounds=9 if in_graph else 15, seconds=0.15 if in_graph else 1 if only else 4
    )
    report.log(f"{device} {' '.join(case.labels.values())}", times)
    return times


def _settled(timer: Timer) -> Timer:
    return lambda: time.sleep(_SETTLE_SECONDS) or timer()
