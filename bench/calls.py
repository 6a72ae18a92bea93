"""The table of the calls other than `step`, for either device."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import torch

from bench import baselines, inputs, our_calls, ours, report, rival_flashinfer, rival_torch
from bench.call_cases import READ, STEP, Call, CallCase
from bench.cases import GROUPS
from bench.inputs import Rows, Setup, Workload
from bench.options import Options
from bench.timing import Timer, Times

_OURS = "logitkit"


@dataclass(frozen=True)
class Device:
    """How a device's calls are fed and timed."""

    name: str
    dtype: torch.dtype
    rows: int  # To rotate over.
    batches: list[int] | None
    workload: Callable[[Rows, int], Workload]
    timer: Callable[[Setup, Workload], Timer]
    host_timer: Callable[[Setup, Workload], Timer]
    read_timer: Callable[[Workload], Timer]
    race: Callable[[Mapping[str, Callable[[], Timer]]], Times]
    has_flashinfer: bool = False


def run(options: Options, device: Device, section: report.Section) -> Iterator[report.Section]:
    """Yields the section each time it has grown."""
    for entry in options.calls:
        call, case, batches = entry.call, entry.case, entry.call.batches(device.batches)
        if not batches or (call.name == "start-tensor" and device.name == "cpu"):
            continue
        count = max([device.rows, *call.sizes])
        rows = inputs.make_rows(
            case, count, device.name, device.dtype, options.recording, call.rows_each
        )
        routes = ours.Routes(rows)
        for batch in batches:
            rivals = _rivals(entry, batch, device) if options.rivals else {}
            times = device.race(_timers(call, routes, rivals, device.workload(rows, batch), device))
            bar = call.bar_from(times)
            report.log(
                f"{section.device} {entry.key}, rows {batch}", times | ({"bar": bar} if bar else {})
            )
            section.add(GROUPS["calls"], _row(entry, batch, times, rivals))
            section.ours_failed |= any(times[name] is None for name in (_OURS, *call.baselines))
            yield section


def _rivals(entry: CallCase, batch: int, device: Device) -> dict[str, Setup]:
    name, setting = entry.call.name, entry.case.setting
    if not device.has_flashinfer:
        return rival_torch.call_setups(name, setting, rival_torch.TOPS)
    compiled = rival_torch.call_setups(name, setting, rival_torch.TOPS | rival_flashinfer.TOPS)
    return compiled | rival_flashinfer.call_setups(name, setting, batch)


def _timers(
    call: Call, routes: ours.Routes, rivals: dict[str, Setup], work: Workload, device: Device
) -> dict[str, Callable[[], Timer]]:
    timer = device.host_timer if call.host_time else device.timer
    known = baselines.SETUPS | {STEP: routes.step}
    return {
        _OURS: partial(timer, partial(our_calls.SETUPS[call.name], routes), work),
        **{
            name: partial(device.read_timer, work)
            if name == READ
            else partial(timer, known[name], work)
            for name in call.baselines
        },
        **{name: partial(timer, setup, work) for name, setup in rivals.items()},
    }


def _row(entry: CallCase, batch: int, times: Times, rivals: dict[str, Setup]) -> dict[str, str]:
    call = entry.call
    measured = ", ".join(f"{name} {report.time(times, name)}" for name in call.baselines)
    return {
        "Call": call.label,
        "Setting": entry.case.label,
        "Rows": str(batch),
        "Baseline": measured or report.ABSENT,
        _OURS: report.time(times, _OURS),
        **report.against_bar(times[_OURS], call.bar_from(times)),
        **report.best_rival(times, "Rival", rivals, _OURS),
    }
