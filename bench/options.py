"""The command line."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from bench.call_cases import CALL_CASES, CallCase
from bench.cases import BATCHES, CASES, GROUPS, Case

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "benchmarks.md"


@dataclass(frozen=True)
class Options:
    devices: list[str] | None
    cases: list[Case]
    calls: list[CallCase]
    batches: list[int]
    rivals: bool
    output: Path | None
    recording: Path
    native: Path


def add_shared_options(parser: argparse.ArgumentParser, page: Path) -> None:
    add = parser.add_argument
    add("--devices", nargs="+", choices=["cpu", "gpu"], help="default: the CPU, and any GPU")
    add("--no-rivals", action="store_true", help="time only logitkit and the floor")
    add("--output", type=Path, help=f"default: docs/{page.name}, or none after a partial run")
    add("--native", type=Path, default=ROOT / "build/cmake/bench", help="holds libbench_*.so")


def parse() -> Options:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Times the sampler.")
    add_shared_options(parser, PAGE)
    add = parser.add_argument
    names = sorted({name for case in (*CASES, *CALL_CASES) for name in case.names})
    add("--settings", nargs="+", choices=names, metavar="NAME", help=", ".join(names))
    add("--batches", nargs="+", type=int, choices=[2**n for n in range(9)], help="on the GPU")
    add("--recording", type=Path, default=ROOT / "build/recorded_logits.npz", help="made if absent")
    given = parser.parse_args()
    chosen = set(given.settings or GROUPS)
    partial = given.settings or given.batches or given.no_rivals
    return Options(
        devices=given.devices,
        cases=[case for case in CASES if chosen & case.names],
        calls=[case for case in CALL_CASES if chosen & case.names],
        batches=given.batches or list(BATCHES),
        rivals=not given.no_rivals,
        output=given.output or (None if partial else PAGE),
        recording=given.recording,
        native=given.native,
    )
