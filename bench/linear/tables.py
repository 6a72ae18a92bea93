"""One device's tables."""

import itertools
from collections.abc import Iterator

from bench import report
from bench.linear import cases, rivals
from bench.linear.cases import Case
from bench.linear.measure import CPU_THREADS, FLOOR, NATIVE, OURS, measure
from bench.linear.options import PAGE, Options
from bench.machine import prepared
from bench.timing import Times


def run(device: str, options: Options) -> Iterator[report.Section]:
    """Yields the section each time it has grown."""
    section = report.Section.here(device, ["torch"], PAGE, cores=CPU_THREADS)

    def measured(case: Case, **how: object) -> Times:
        times = measure(case, device, options, **how)
        section.ours_failed |= any(times.get(name, 0) is None for name in (OURS, NATIVE, FLOOR))
        return times

    with prepared(device, CPU_THREADS):
        for name, title, chosen in [
            ("main", "Main cases", cases.MAIN[device]),
            ("other", "Other types, layouts and options", cases.OTHER[device]),
        ]:
            for case in chosen if name in options.tables else []:
                section.add(title, _row(case, measured(case)))
                yield section
        for model in cases.MODELS if "sweep" in options.tables else []:
            for layer, shape in cases.layers(model).items():
                swept = {
                    tokens: measured(case, only=(OURS, *rivals.NAMES))
                    for tokens in cases.SWEPT_TOKENS[device]
                    for case in [Case(tokens, *shape)]
                    if device == "gpu" or tokens * shape[0] * shape[1] <= cases.MOST_CPU_PRODUCTS
                }
                row = _sweep_row(swept, cases.SWEPT_TOKENS[device])
                section.add(
                    "Five models' layers in bf16, by M", {"Layer": f"{model} {layer}", **row}
                )
                yield section
        if "tiny" in options.tables:
            times = measured(cases.TINY, only=(OURS, NATIVE, rivals.EAGER), eagerly=True)
            section.add("Host time of a tiny call", _row(cases.TINY, times))
        yield section


def _best_rival(times: Times) -> str:
    return report.fastest(times, [name for name in rivals.NAMES if name in times])


def _row(case: Case, times: Times) -> dict[str, str]:
    rival = times.get(_best_rival(times))
    bar = rival / case.least_speedup if rival and case.least_speedup else case.most_time
    return {
        **case.labels,
        **{name: report.time(times, name) for name in (NATIVE, OURS)},
        **{name: report.versus(times, name, OURS) for name in rivals.NAMES},
        "Floor": report.time(times, FLOOR),
        **report.against_bar(times[OURS], bar),
    }


def _sweep_row(swept: dict[int, Times], counts: tuple[int, ...]) -> dict[str, str]:
    def cell(times: Times) -> str:
        speedup = report.ratio(times, _best_rival(times), OURS)
        if speedup is None:
            return report.time(times, OURS)
        text = f"{report.time(times, OURS)} ({speedup:.2f})"
        return f"**{text}**" if speedup < 0.9 else text

    steps = [
        swept[more][OURS] / swept[fewer][OURS]
        for fewer, more in itertools.pairwise(swept)
        if more == fewer + 1 and swept[fewer][OURS] and swept[more][OURS]
    ]
    return {
        **{f"{m:,}": cell(swept[m]) if m in swept else report.ABSENT for m in counts},
        "Step": report.number(max(steps, default=None)),
    }
