"""Times routes on the GPU: replayed from a graph, or called eagerly."""

import ctypes
import gc
import math
import time
from collections.abc import Callable
from typing import Any

import torch

from bench import checks
from bench.inputs import Setup, Workload
from bench.timing import Route, Timer

# Well over the L2 cache, so that each call reads its input from memory.
ROTATED_BYTES = 128_000_000
# Few enough that the launch queue never fills, which would make the host wait for the GPU.
_EAGER_CALLS = 64
# Restart the slots before a history grows by more than this part of its length.
_HISTORY_GROWTH = 0.05
# About 100 microseconds.
_HEAD_START_CYCLES = 200_000


def graph_timer(setup: Setup, work: Workload) -> Timer:
    """GPU time a call."""
    route = setup(work)
    calls = min(work.calls, route.max_calls or work.calls)
    graph, results = capture(route, calls)
    route.restart()
    graph.replay()
    checks.run(route, work, results)
    passes = math.ceil(calls * work.batch / len(work.rows.logits))
    recorded = passes

    def timer() -> float:
        nonlocal recorded
        recorded += passes
        if route.once or recorded > _HISTORY_GROWTH * work.rows.history.shape[1]:
            route.restart()
            recorded = passes
        return replay_time(graph) / calls

    return timer


def rotating_timer(call: Callable[[int], object], arrays: int, calls: int, keeps: bool) -> Timer:
    """GPU time a call, on each of `arrays` in turn.

    If it `keeps` results for a whole rotation, a rival's outputs miss the cache too.
    """
    kept: dict[int, object] = {}

    def rotate(n: int) -> None:
        result = call(n % arrays)
        if keeps:
            kept[n % arrays] = result

    graph, _ = capture(Route(rotate), calls)
    return lambda: replay_time(graph) / calls


def replay_time(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # The GPU stays busy while the host launches the graph, so that the launch is not timed.
    torch.cuda._sleep(_HEAD_START_CYCLES)
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3


def capture(route: Route, calls: int) -> tuple[torch.cuda.CUDAGraph, list[Any]]:
    route.call(0)
    # A wait inside a capture can break later captures too, so find out before it.
    torch.cuda.set_sync_debug_mode("error")
    try:
        route.call(0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # Collecting an old graph or sampler in mid-capture would spoil the capture.
    gc.disable()
    graph.capture_begin()
    try:
        return graph, [route.call(n) for n in range(calls)]
    finally:
        gc.enable()
        graph.capture_end()


def eager_timer(setup: Setup, work: Workload) -> Timer:
    """Host time a call."""
    route = setup(work)
    call, calls = route.call, min(work.calls, route.max_calls or _EAGER_CALLS)
    route.restart()
    checks.run(route, work, [call(n) for n in range(calls)])

    def launch(count: int) -> None:
        for n in range(count):
            call(n)

    return host_timer(launch, calls)


def bare_launch_timer(library: ctypes.CDLL) -> Timer:
    stream = torch.cuda.current_stream().cuda_stream
    launch = library.bench_launch_empty
    return host_timer(lambda count: succeed(launch(count, stream)))


def floor_route(library: ctypes.CDLL, work: Workload) -> Route:
    stream, logits = torch.cuda.current_stream().cuda_stream, work.logits
    read = library.bench_read
    return Route(
        lambda n: succeed(read(logits[n].data_ptr(), logits[n].nbytes, stream)),
        check=checks.nothing,
    )


def host_timer(launch: Callable[[int], None], calls: int = _EAGER_CALLS) -> Timer:
    def timer() -> float:
        # The first launches after another contender's find the host's caches cold.
        launch(calls)
        torch.cuda.synchronize()
        start = time.perf_counter()
        launch(calls)
        elapsed = time.perf_counter() - start
        torch.cuda.synchronize()
        return elapsed * 1e6 / calls

    return timer


def succeed(code: int) -> None:
    if code:
        raise RuntimeError(f"CUDA error {code}")
