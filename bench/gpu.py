"""The GPU's tables: bf16, at several batch sizes."""

import functools
import math
from collections.abc import Callable, Iterator

import torch

from bench import (
    calls,
    gpu_timers,
    inputs,
    native,
    ours,
    report,
    rival_flashinfer,
    rival_torch,
    rival_transformers,
)
from bench.cases import BATCHES, CHAT, GPU_PYTHON_BAR, GROUPS, TOP_K, VOCAB_SIZE, Case
from bench.inputs import Setup, Workload
from bench.options import PAGE, Options
from bench.timing import Times, race

# A graph has calls enough to hide a replay's fixed cost; large batches need fewer for that.
_AMPLE_CALLS, _AMPLE_ROWS = 128, 8192

_FLOOR, _BARE = "floor", "bare launch"
_OURS = (ours.STEP, ours.SAMPLE)

_Setups = dict[str, Setup]

_race = functools.partial(race, rounds=5, seconds=0.4)


def run(options: Options) -> Iterator[report.Section]:
    """Yields the section each time it has grown."""
    library = native.load(options.native, "gpu_floor")
    packages = ["torch", *(["transformers", "flashinfer-python"] * options.rivals)]
    section = report.Section.here("gpu", packages, PAGE)
    has_flashinfer = options.rivals and section.versions["flashinfer-python"] != "not installed"
    tops = rival_torch.TOPS | (rival_flashinfer.TOPS if has_flashinfer else {})
    floor = functools.partial(gpu_timers.floor_route, library)
    eager_rows = []
    # The default stream cannot be captured.
    with torch.cuda.stream(torch.cuda.Stream()):
        for case in options.cases:
            count = _row_count(inputs.vocab_size_of(case, options.recording))
            rows = inputs.make_rows(case, count, "cuda", torch.bfloat16, options.recording)
            our_setups = ours.Routes(rows).setups()
            rivals = options.rivals and case.has_rivals
            for batch in options.batches:
                work = _workload(rows, batch)
                chains = rival_flashinfer.setups(case.setting, batch)
                chains = chains if rivals and has_flashinfer else {}
                chains = rival_torch.with_logprobs(chains, case.setting, tops)
                setups = our_setups | chains
                if rivals:
                    setups |= rival_transformers.setups(case.setting, tops)
                times = _race(_bind(gpu_timers.graph_timer, {_FLOOR: floor} | setups, work))
                report.log(f"gpu {case.key}, batch {batch}", times)
                row = _row(case, batch, times, chains)
                if rivals and not has_flashinfer:
                    row["FlashInfer"] = "skipped"
                section.add(GROUPS[case.group], row)
                section.ours_failed |= any(times.get(n, 0) is None for n in (_FLOOR, *_OURS))
                if batch == 1 and case in (TOP_K, CHAT):
                    bare = functools.partial(gpu_timers.bare_launch_timer, library)
                    eager = {_BARE: bare} | _bind(gpu_timers.eager_timer, setups, work)
                    times = race(eager, rounds=21, seconds=1)
                    report.log(f"gpu {case.key}, eager", times)
                    eager_rows += [_eager_row(case, n, times, chains) for n in our_setups]
                    section.ours_failed |= any(times[name] is None for name in our_setups)
                    section.tables["Host time of an eager call"] = eager_rows
                yield section
            if rivals:
                # Their finished graphs hold memory until this, and a capture cannot free it.
                torch.cuda.empty_cache()
        device = calls.Device(
            name="cuda",
            dtype=torch.bfloat16,
            rows=_row_count(VOCAB_SIZE),
            batches=options.batches,
            workload=_workload,
            timer=gpu_timers.graph_timer,
            host_timer=gpu_timers.eager_timer,
            read_timer=functools.partial(gpu_timers.graph_timer, floor),
            race=_race,
            has_flashinfer=has_flashinfer,
        )
        for _ in calls.run(options, device, section):
            if options.rivals:
                torch.cuda.empty_cache()
            yield section


def _row_count(vocab_size: int) -> int:
    largest = max(BATCHES)
    return largest * math.ceil(
        gpu_timers.ROTATED_BYTES / (largest * vocab_size * torch.bfloat16.itemsize)
    )


def _workload(rows: inputs.Rows, batch: int) -> Workload:
    ample = min(_AMPLE_CALLS, _AMPLE_ROWS // batch)
    return Workload(rows, batch, max(len(rows.logits) // batch, ample))


def _bind(timer: Callable, setups: _Setups, work: Workload) -> dict[str, Callable]:
    return {name: functools.partial(timer, setup, work) for name, setup in setups.items()}


def _row(case: Case, batch: int, times: Times, chains: _Setups) -> dict[str, str]:
    cake = report.fastest(times, [name for name in chains if rival_flashinfer.CAKE in name])
    return {
        "Setting": case.label,
        "Batch": str(batch),
        "Floor": report.time(times, _FLOOR),
        "`step`": report.time(times, ours.STEP),
        **report.against_bar(times[ours.STEP], case.gpu_bar(batch)),
        "Floors": report.number(report.ratio(times, ours.STEP, _FLOOR)),
        "`sample`": report.time(times, ours.SAMPLE),
        **report.best_rival(times, "FlashInfer", chains, ours.STEP),
        "`cake_sampling`": report.versus(times, cake, ours.STEP),
        "transformers": report.versus(times, rival_transformers.fastest(times), ours.STEP),
    }


def _eager_row(case: Case, name: str, times: Times, chains: _Setups) -> dict[str, str]:
    added = report.excess(times, name, _BARE)
    return {
        "Setting": case.label,
        "Call": f"`{name}`",
        "Bare launch": report.time(times, _BARE),
        "logitkit": report.time(times, name),
        "Added": report.number(added),
        **report.against_bar(added, GPU_PYTHON_BAR),
        **report.best_rival(times, "FlashInfer", chains, name),
        "transformers": report.versus(times, rival_transformers.NAME, name),
    }
