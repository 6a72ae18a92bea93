"""The command line."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from bench.options import ROOT, add_shared_options
from bench.softmax.ops import OPS

PAGE = ROOT / "docs" / "softmax-benchmarks.md"
TABLES = ("main", "grid", "tiny", "device")


@dataclass(frozen=True)
class Options:
    devices: list[str] | None
    ops: list[str]
    tables: list[str]
    rivals: bool
    output: Path | None
    native: Path


def parse() -> Options:
    parser = argparse.ArgumentParser(
        prog="python -m bench.softmax", description="Times the softmax family and the reductions."
    )
    add_shared_options(parser, PAGE)
    parser.add_argument("--ops", nargs="+", choices=list(OPS))
    parser.add_argument("--tables", nargs="+", choices=TABLES)
    given = parser.parse_args()
    partial = given.ops or given.tables or given.no_rivals
    return Options(
        devices=given.devices,
        ops=given.ops or list(OPS),
        tables=given.tables or list(TABLES),
        rivals=not given.no_rivals,
        output=given.output or (None if partial else PAGE),
        native=given.native,
    )
