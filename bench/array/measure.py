"""Times one case: logitkit, its rivals and the floor, with a check of each result."""

import ctypes
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import logitkit as lk
from bench import gpu_timers, native, report
from bench.array.cases import LARGEST_BYTES, Case
from bench.array.options import Options
from bench.array.routes import Call
from bench.array.work import NUMPY, TORCH, Work
from bench.timing import Timer, Times, race, repeating_timer

OURS, NATIVE, FLOOR = "logitkit", "C++", "floor"
NEW, OUT = "new", "out="
THREADS = {"1 thread": 1, "2 threads": 2}

Setups = dict[str, Callable[[], Timer]]

_GPU_COPIES = 4  # Of a case's arrays, so that even the small ones leave the L2 cache between calls.
_GRAPH_CALLS = 8
_SLOW_SECONDS = 0.015  # A call as slow as this gains little from warm caches.
_WARM_SECONDS = 0.005
_NATIVE_OPS = ["concatenate", "stack", "cast", "take", "is_max", "sum_of"]  # As in native/array.cc.


@dataclass
class Measured:
    """A rival has its best route's time."""

    times: Times
    routes: dict[str, str]
    moved_bytes: int


def large(case: Case, device: str, options: Options) -> Measured:
    on_gpu = device == "gpu"
    works = [_work(case, device) for _ in range(_GPU_COPIES if on_gpu else 1)]
    first, moved = works[0], works[0].moved_bytes()
    timer = _graph_timer if on_gpu else _call_timer
    setups = {
        FLOOR: lambda: timer([_copy(moved // 2, on_gpu, options) for _ in works]),
        OURS: _checked(first, first.out, [work.ours(TORCH, work.out) for work in works], timer),
    }
    for rival in ([TORCH] if on_gpu else [NUMPY, TORCH]) if options.rivals else []:
        setups |= _rival_setups(rival, works, timer)
    return _best_routes(race(setups, rounds=5 if on_gpu else 15, seconds=0.4), moved)


def threads(case: Case, options: Options) -> Measured:
    work = _work(case, "cpu")

    def on_threads(count: int, calls: list[Call]) -> Timer:
        timer = _call_timer(calls)

        def timed() -> float:
            lk.set_num_threads(count)
            return timer()

        return timed

    calls = [work.ours(TORCH, work.out)]
    setups = {}
    # One thread comes first in a round, while PyTorch's second may still spin.
    for name, count in THREADS.items():
        setups[name] = _checked(work, work.out, calls, functools.partial(on_threads, count))
    if options.rivals:
        setups |= _rival_setups(TORCH, [work], _call_timer)
    return _best_routes(race(setups, rounds=15, seconds=0.5), work.moved_bytes())


def tiny(case: Case, device: str, library: str, options: Options) -> Measured:
    """Host time on `library`'s arrays. An op that works in place counts as `OUT`."""
    work = _work(case, device)

    def timer(calls: list[Call]) -> Timer:
        (call,) = calls

        def repeat(count: int) -> None:
            for _ in range(count):
                call()

        return gpu_timers.host_timer(repeat) if device == "gpu" else repeating_timer(repeat)

    setups = {}
    for form, out in ({NEW: None, OUT: work.out} if case.has_result else {OUT: None}).items():
        setups[f"{OURS}, {form}"] = _checked(work, out, [work.ours(library, out)], timer)
        for route, call in work.theirs(library, out).items() if options.rivals else []:
            setups[f"{library}, {form}: {route}"] = _checked(work, out, [call], timer)
    if (device, library) == ("cpu", TORCH) and case.op in _NATIVE_OPS:
        setups[NATIVE] = lambda: _native_timer(work, options)
    return _best_routes(race(setups, rounds=11, seconds=0.15), 0)


def _work(case: Case, device: str) -> Work:
    return Work(case, LARGEST_BYTES[device], "cuda" if device == "gpu" else "cpu")


def _checked(
    work: Work, out: Any, calls: list[Call], timer: Callable[[list[Call]], Timer]
) -> Callable[[], Timer]:
    """`calls` has one for each copy of the arrays, and the first is on `work`'s."""

    def set_up() -> Timer:
        work.check(calls[0], out)
        return timer(calls)

    return set_up


def _rival_setups(rival: str, works: list[Work], timer: Callable[[list[Call]], Timer]) -> Setups:
    first, setups = works[0], {}
    for into_out in (False, True) if first.case.has_result else (False,):
        routes = [work.theirs(rival, work.out if into_out else None) for work in works]
        for name in routes[0]:
            calls, out = [each[name] for each in routes], first.out if into_out else None
            setups[f"{rival}: {name}"] = _checked(first, out, calls, timer)
    return setups


def _best_routes(times: Times, moved_bytes: int) -> Measured:
    best = Measured({}, {}, moved_bytes)
    for name in times:
        contender = name.partition(": ")[0]
        fastest = report.fastest(times, [n for n in times if n.partition(": ")[0] == contender])
        best.times[contender], best.routes[contender] = times[fastest], fastest.partition(": ")[2]
    return best


def _graph_timer(calls: list[Call]) -> Timer:
    timer = gpu_timers.rotating_timer(lambda n: calls[n](), len(calls), _GRAPH_CALLS, keeps=True)
    return lambda _arrays=calls: timer()  # A graph does not keep its arrays alive.


def _call_timer(calls: list[Call]) -> Timer:
    (call,) = calls

    def seconds() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    def timer() -> float:
        cold = seconds()  # The last contender may have evicted the arrays.
        if cold > _SLOW_SECONDS:
            return cold * 1e6
        # The L3 cache takes several passes to settle, which would favour the later contenders.
        warming = seconds()
        while warming < _WARM_SECONDS:
            warming += seconds()
        return seconds() * 1e6

    return timer


def _copy(nbytes: int, on_gpu: bool, options: Options) -> Call:
    device = "cuda" if on_gpu else "cpu"
    source, target = (torch.ones(nbytes, dtype=torch.uint8, device=device) for _ in range(2))
    if not on_gpu:
        return lambda: ctypes.memmove(target.data_ptr(), source.data_ptr(), nbytes)
    copy = native.load(options.native, "gpu_floor").bench_copy
    stream = torch.cuda.current_stream().cuda_stream
    return lambda: gpu_timers.succeed(copy(source.data_ptr(), target.data_ptr(), nbytes, stream))


def _native_timer(work: Work, options: Options) -> Timer:
    run = native.load(options.native, "array").bench_array
    arrays = (work.inputs[0], work.inputs[-1], work.out)
    job = (_NATIVE_OPS.index(work.case.op), *(x.data_ptr() for x in arrays))
    work.check(lambda: run(*job, 1), work.out)
    return repeating_timer(lambda count: run(*job, count))
