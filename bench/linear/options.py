"""The command line."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from bench.options import ROOT, add_shared_options

PAGE = ROOT / "docs" / "linear-benchmarks.md"
TABLES = ("main", "sweep", "other", "tiny")


@dataclass(frozen=True)
class Options:
    devices: list[str] | None
    tables: list[str]
    rivals: bool
    output: Path | None
    native: Path


def parse() -> Options:
    parser = argparse.ArgumentParser(prog="python -m bench.linear", description="Times `linear`.")
    add_shared_options(parser, PAGE)
    parser.add_argument("--tables", nargs="+", choices=TABLES)
    given = parser.parse_args()
    return Options(
        devices=given.devices,
        tables=given.tables or list(TABLES),
        rivals=not given.no_rivals,
        output=given.output or (None if given.tables or given.no_rivals else PAGE),
        native=given.native,
    )
