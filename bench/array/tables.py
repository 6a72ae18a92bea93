"""One device's tables."""

from collections.abc import Iterator

import torch

from bench import report
from bench.array import measure
from bench.array.cases import LARGE, TINY, Case
from bench.array.measure import FLOOR, NATIVE, NEW, OURS, OUT, THREADS, Measured
from bench.array.options import PAGE, Options
from bench.array.work import NUMPY, TORCH
from bench.machine import prepared

Row = dict[str, str]

_OUR_NAMES = (OURS, f"{OURS}, {NEW}", f"{OURS}, {OUT}", NATIVE, FLOOR, *THREADS)


def run(device: str, options: Options) -> Iterator[report.Section]:
    """Yields the section each time it has grown."""
    on_gpu = device == "gpu"
    section = report.Section.here(device, ["torch"] if on_gpu else ["torch", "numpy"], PAGE)

    def add(table: str, kind: str, case: Case, result: Measured, cells: Row) -> None:
        section.ours_failed |= any(result.times.get(name, 0) is None for name in _OUR_NAMES)
        section.add(table, {"Op": f"`{case.op}`", "Case": case.detail, **cells})
        shown = "; ".join(f"{name} {cell}" for name, cell in cells.items() if cell != report.ABSENT)
        print(f"{device} {kind}{case.label}: {shown}".replace("**", ""), flush=True)

    with prepared(device, threads=1):
        for case in options.chosen("large", LARGE):
            result = measure.large(case, device, options)
            add("Large arrays", "", case, result, _large_cells(case, result, on_gpu))
            if on_gpu:
                torch.cuda.empty_cache()
            yield section
        for library in [TORCH] if on_gpu else [TORCH, NUMPY]:
            for case in options.chosen("tiny", TINY):
                result = measure.tiny(case, device, library, options)
                table = f"Host time of a tiny call, on {library}'s arrays"
                add(table, f"tiny {library} ", case, result, _tiny_cells(result, library))
        yield section
    if not on_gpu:
        with prepared(device, threads=max(THREADS.values())):
            for case in options.chosen("threads", [case for case in LARGE if case.threaded]):
                result = measure.threads(case, options)
                add("Two threads, on two cores", "threads ", case, result, _threads_cells(result))
        yield section


def _rival(result: Measured, rival: str, ours: str) -> str:
    cell = report.versus(result.times, rival, ours)
    return f"{cell} `{result.routes[rival]}`" if result.times.get(rival) else cell


def _met(pairs: list[tuple[float | None, float | None]]) -> str:
    """Whether each of our times is within its limit, where there is one."""
    limited = [(time, limit) for time, limit in pairs if limit]
    if not limited:
        return report.ABSENT
    if any(time is None for time, _ in limited):
        return "unknown"
    return "yes" if all(time <= limit for time, limit in limited) else "**no**"


def _large_cells(case: Case, result: Measured, on_gpu: bool) -> Row:
    times, ours = result.times, result.times[OURS]
    if on_gpu:
        unit, bar = "TB/s", case.bar.least_terabytes_a_second
        figure, limit = ours and result.moved_bytes / ours / 1e6, result.moved_bytes / bar / 1e6
    else:
        unit, bar = "Floors", case.bar.most_memcpy_times
        figure, limit = report.ratio(times, OURS, FLOOR), times[FLOOR] and times[FLOOR] * bar
    return {
        "MB moved": f"{result.moved_bytes / 2**20:.0f}",
        OURS: report.time(times, OURS),
        "Floor": report.time(times, FLOOR),
        **{rival: _rival(result, rival, OURS) for rival in (NUMPY, TORCH)},
        unit: report.number(figure),
        "Bar": f"{bar:.1f}",
        "Met": _met([(ours, each) for each in (limit, times.get(NUMPY), times.get(TORCH))]),
    }


def _tiny_cells(result: Measured, library: str) -> Row:
    times = result.times
    cells, pairs = {NATIVE: report.time(times, NATIVE)}, []
    for form in (NEW, OUT):
        ours, theirs = f"{OURS}, {form}", f"{library}, {form}"
        cells |= {ours: report.time(times, ours), theirs: _rival(result, theirs, ours)}
        pairs.append((times.get(ours), times.get(theirs)))
    return cells | {"Met": _met(pairs) if library == TORCH else report.ABSENT}


def _threads_cells(result: Measured) -> Row:
    one, two = THREADS
    return {
        **{name: report.time(result.times, name) for name in THREADS},
        "Speedup": report.number(report.ratio(result.times, one, two)),
        f"{TORCH}, {two}": _rival(result, TORCH, two),
    }
