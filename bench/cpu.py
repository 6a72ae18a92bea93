"""The CPU's tables: one thread, f32, a row a call."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import SimpleNamespace

import torch

import logitkit as lk
from bench import calls, checks, inputs, native, ours, report, rival_torch, rival_transformers
from bench.cases import CPU_PYTHON_BAR, GROUPS, TOP_K, VOCAB_SIZE, Case
from bench.inputs import Rows, Setup, Workload
from bench.options import PAGE, Options
from bench.timing import Timer, Times, race

_ROWS = 16
_SMALL_VOCAB_SIZE = 256
_ROUND_SECONDS = 0.003
# Each pass records a token in every slot, so this also bounds how far a history grows.
_MAX_PASSES = 32
# In a round of a route that cannot repeat its calls.
_ROUND_ROWS = 256

_FLOOR, _NATIVE, _LLAMA = "floor", "C++ step", "llama.cpp"


def run(options: Options) -> Iterator[report.Section]:
    """Yields the section each time it has grown."""
    lk.set_num_threads(1)
    torch.set_num_threads(1)
    section = report.Section.here(
        "cpu", ["numpy", "torch", *["transformers"] * options.rivals], PAGE
    )
    has_llama = options.rivals and native.path(options.native, "llama").exists()
    if options.rivals:
        section.versions[_LLAMA] = _llama_version(options) if has_llama else "not installed"

    def measure(case: Case, rivals: bool, rounds: int) -> Times:
        rows = inputs.make_rows(case, _ROWS, "cpu", torch.float32, options.recording)
        routes = ours.Routes(rows).setups()
        setups: dict[str, Callable[[], Timer]] = {
            _FLOOR: lambda: _floor_timer(options, rows),
            _NATIVE: lambda: _native_timer(options, "ours", rows),
        }
        if rivals and has_llama and not case.setting.top_logprobs:
            setups[_LLAMA] = lambda: _native_timer(options, "llama", rows)
        if rivals:
            routes |= rival_transformers.setups(case.setting, rival_torch.TOPS)
        work = Workload(rows, batch=1, calls=_ROWS)
        setups |= {name: functools.partial(_python_timer, r, work) for name, r in routes.items()}
        times = race(setups, rounds, seconds=3)
        report.log(f"cpu {case.key}, V {rows.logits.shape[1]}", times)
        section.ours_failed |= any(
            times.get(name, 0) is None for name in (_FLOOR, _NATIVE, ours.STEP, ours.SAMPLE)
        )
        return times

    for case in options.cases:
        rivals = options.rivals and case.has_rivals
        times = measure(case, rivals, rounds=21)
        row = _row(case, times)
        if rivals and not has_llama:
            row[_LLAMA] = "skipped"
        section.add(GROUPS[case.group], row)
        yield section
    if TOP_K in options.cases:
        for vocab_size in (_SMALL_VOCAB_SIZE, VOCAB_SIZE):
            times = measure(replace(TOP_K, vocab_size=vocab_size), rivals=False, rounds=101)
            section.add("What Python adds", _python_row(vocab_size, times))
        yield section
    device = calls.Device(
        name="cpu",
        dtype=torch.float32,
        rows=_ROWS,
        batches=None,
        workload=lambda rows, batch: Workload(rows, batch, _ROUND_ROWS // batch),
        timer=_python_timer,
        host_timer=_python_timer,
        read_timer=lambda work: _floor_timer(options, work.rows),
        race=functools.partial(race, rounds=21, seconds=3),
    )
    yield from calls.run(options, device, section)


def _llama_version(options: Options) -> str:
    try:
        return str(native.load(options.native, "llama").bench_version().decode())
    except OSError:
        # Each of its cells will print the error.
        return "unknown"


def _row(case: Case, times: Times) -> dict[str, str]:
    passes = report.ratio(times, _NATIVE, _FLOOR)
    return {
        "Setting": case.label,
        "Floor": report.time(times, _FLOOR),
        "C++ `step`": report.time(times, _NATIVE),
        "Max passes": report.number(passes),
        **report.against_bar(passes, case.cpu_bar),
        "Python `step`": report.time(times, ours.STEP),
        "Python `sample`": report.time(times, ours.SAMPLE),
        _LLAMA: report.versus(times, _LLAMA, _NATIVE),
        "transformers": report.versus(times, rival_transformers.fastest(times), ours.STEP),
    }


def _python_row(vocab_size: int, times: Times) -> dict[str, str]:
    added = report.excess(times, ours.STEP, _NATIVE)
    return {
        "Vocabulary": f"{vocab_size:,}",
        "C++ `step`": report.time(times, _NATIVE),
        "Python `step`": report.time(times, ours.STEP),
        "Added": report.number(added),
        **report.against_bar(added, CPU_PYTHON_BAR),
    }


def _floor_timer(options: Options, rows: Rows) -> Timer:
    max_passes = native.load(options.native, "cpu_floor").bench_max_passes
    job, maxima = native.make_job(rows), torch.zeros(_ROWS)
    timer = _timer(lambda passes: max_passes(job, passes, maxima.data_ptr()), lambda: None)
    if not torch.equal(maxima, rows.logits.amax(-1)):
        raise AssertionError("wrong maxima")
    return timer


def _native_timer(options: Options, name: str, rows: Rows) -> Timer:
    library = native.load(options.native, name)
    top = (_ROWS, rows.setting.top_logprobs)
    out = SimpleNamespace(
        tokens=torch.full((_ROWS,), -1, dtype=torch.int32),
        logprobs=torch.zeros(_ROWS),
        top_tokens=torch.zeros(top, dtype=torch.int32),
        top_logprobs=torch.zeros(top),
    )
    job = native.make_job(rows, **vars(out))

    def start() -> None:
        if not library.bench_start(job):
            raise RuntimeError("could not start")

    def run_passes(passes: int) -> None:
        if not library.bench_run(job, passes):
            raise RuntimeError(f"a row failed; the tokens are {out.tokens.tolist()}")

    start()
    run_passes(1)
    checks.draws(Workload(rows, _ROWS, calls=1), [out], exact=name == "ours")
    # Without penalties, as from Python, the position runs on and every round has fresh noise.
    return _timer(run_passes, start if rows.setting.penalized else lambda: None)


def _python_timer(setup: Setup, work: Workload) -> Timer:
    route = setup(work)
    call, count = route.call, work.calls if route.once else work.calls_a_pass
    route.restart()
    checks.run(route, work, [call(n) for n in range(count)])

    def run_passes(passes: int) -> None:
        for _ in range(passes):
            for n in range(count):
                call(n)

    return _timer(run_passes, route.restart, count, route.once)


def _timer(
    run_passes: Callable[[int], object],
    restart: Callable[[], object],
    count: int = _ROWS,
    once: bool = False,
) -> Timer:
    """A pass makes `count` calls. With `once`, a round is one pass, straight after a restart."""

    def seconds(passes: int) -> float:
        start = time.perf_counter()
        run_passes(passes)
        return time.perf_counter() - start

    one_pass = min(seconds(1), seconds(1))
    passes = 1 if once else max(1, min(_MAX_PASSES, round(_ROUND_SECONDS / one_pass)))

    def timer() -> float:
        if not once:
            restart()
        # The last contender evicted the rows, which only a fast one would notice.
        if one_pass < 10 * _ROUND_SECONDS:
            run_passes(1)
        if once:
            restart()
        return seconds(passes) * 1e6 / (passes * count)

    return timer
