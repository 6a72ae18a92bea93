"""One device's tables."""

from collections.abc import Iterator

from bench import report
from bench.float_types import TYPE_NAMES
from bench.machine import prepared
from bench.softmax import device_reductions
from bench.softmax.cases import GRID, MAIN, TINY, Case
from bench.softmax.measure import EAGER, FLOOR, NATIVE, OURS, RIVALS, Measured, measure
from bench.softmax.ops import OPS
from bench.softmax.options import PAGE, Options


def run(device: str, options: Options) -> Iterator[report.Section]:
    """Yields the section each time it has grown."""
    packages = ["torch", *(["onnxruntime"] if device == "cpu" and options.rivals else [])]
    section = report.Section.here(device, packages, PAGE)

    def measured(case: Case, **how: bool) -> Measured:
        result = measure(case, device, options, **how)
        section.ours_failed |= any(result.times.get(n, 0) is None for n in (OURS, NATIVE, FLOOR))
        return result

    def chosen(table: str, cases: list[Case]) -> list[Case]:
        return [case for case in cases if table in options.tables and case.op in options.ops]

    with prepared(device, threads=1):
        for case in chosen("main", MAIN[device]):
            section.add("Main cases", _main_row(case, measured(case, from_cpp=device == "cpu")))
            yield section
        for cases in filter(None, (chosen("grid", row) for row in GRID)):
            section.add("Every op and type", _grid_row({case: measured(case) for case in cases}))
            yield section
        for case in chosen("tiny", TINY):
            result = measured(case, eagerly=True, from_cpp=device == "cpu")
            section.add("Host time of a tiny call", _times_row(case, result))
        if device == "gpu" and "device" in options.tables:
            for row in device_reductions.rows(options):
                section.add("`reduce.cuh` against CUB, in nanoseconds", row)
        yield section


def _error(case: Case, results: list[Measured], name: str) -> str:
    errors = [result.errors[name] for result in results if name in result.errors]
    if not errors:
        return report.ABSENT
    return f"{max(errors):.2g}" + (f" {OPS[case.op].unit}" if name == OURS and any(errors) else "")


def _times_row(case: Case, result: Measured) -> dict[str, str]:
    return {
        "Op": case.op_label,
        "Type": TYPE_NAMES[case.dtype],
        "Shape": case.shape_label,
        **{name: report.time(result.times, name) for name in (NATIVE, OURS)},
        **{name: report.versus(result.times, name, OURS) for name in RIVALS},
    }


def _main_row(case: Case, result: Measured) -> dict[str, str]:
    rival = result.times.get(result.best_rival)
    bars = [bar for bar in (case.most_time, rival and rival / case.least_speedup) if bar]
    return {
        **_times_row(case, result),
        "Floor": report.time(result.times, FLOOR),
        **report.against_bar(result.times[OURS], min(bars, default=None)),
        "Error": _error(case, [result], OURS),
    }


def _grid_row(results: dict[Case, Measured]) -> dict[str, str]:
    def cell(case: Case, result: Measured) -> str:
        text = " / ".join(report.time(result.times, name) for name in (OURS, FLOOR))
        speedup = report.ratio(result.times, result.best_rival, OURS)
        if speedup is None:
            return text
        text += f" ({report.number(speedup)}\N{MULTIPLICATION SIGN} {RIVALS[result.best_rival]})"
        return f"**{text}**" if speedup < case.least_speedup else text

    first = next(iter(results))
    return {
        "Op": first.op_label,
        "Type": TYPE_NAMES[first.dtype],
        **{case.shape_label: cell(case, result) for case, result in results.items()},
        "Error": _error(first, [*results.values()], OURS),
        "PyTorch's": _error(first, [*results.values()], EAGER),
    }
