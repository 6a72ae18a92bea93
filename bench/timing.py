"""Times contenders in turn, so that drift in the machine's speed falls on all alike."""

import statistics
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Timer = Callable[[], float]  # Runs one round, and returns its microseconds a call.
Times = dict[str, float | None]  # Medians by contender; None if it failed.

_MIN_ROUNDS = 3
_ROUND_SECONDS = 0.002


@dataclass
class Route:
    """One way to do a workload's calls."""

    call: Callable[[int], Any]  # Makes the workload's n-th call, and returns its result.
    restart: Callable[[], object] = lambda: None  # Undoes what the calls changed.
    max_calls: int | None = None  # In one graph.
    check: Callable[[list[Any]], object] | None = None  # Of the results, unless they are draws.
    once: bool = False  # Whether each run through the calls needs a restart.


def race(setups: Mapping[str, Callable[[], Timer]], rounds: int, seconds: float) -> Times:
    """Runs `rounds` rounds, or fewer if they take over `seconds`. One failure stops no other."""
    timers: dict[str, Timer] = {}
    for name, setup in setups.items():
        try:
            timers[name] = setup()
        except Exception:
            _report_failure(name)
    samples: dict[str, list[float]] = {name: [] for name in timers}
    deadline = time.perf_counter() + seconds
    for done in range(rounds):
        if done >= _MIN_ROUNDS and time.perf_counter() > deadline:
            break
        for name, timer in list(timers.items()):
            try:
                samples[name].append(timer())
            except Exception:
                _report_failure(name)
                del timers[name]
    return {name: statistics.median(samples[name]) if name in timers else None for name in setups}


def repeating_timer(repeat: Callable[[int], object]) -> Timer:
    def seconds(count: int) -> float:
        start = time.perf_counter()
        repeat(count)
        return time.perf_counter() - start

    count = max(1, round(_ROUND_SECONDS / min(seconds(1), seconds(1))))

    def timer() -> float:
        repeat(1)  # The last contender may have evicted the arrays.
        return seconds(count) * 1e6 / count

    return timer


def _report_failure(name: str) -> None:
    print(f"{name} FAILED\n{traceback.format_exc(limit=-2)[:1000]}", flush=True)
