"""The command line."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from bench.array.cases import TINY, Case
from bench.options import ROOT, add_shared_options

PAGE = ROOT / "docs" / "array-benchmarks.md"
TABLES = ("large", "tiny", "threads")
OPS = [case.op for case in TINY]


@dataclass(frozen=True)
class Options:
    devices: list[str] | None
    ops: list[str]
    match: list[str]
    tables: list[str]
    rivals: bool
    output: Path | None
    native: Path

    def chosen(self, table: str, cases: list[Case]) -> list[Case]:
        return [
            case
            for case in cases
            if table in self.tables
            and case.op in self.ops
            and any(text in case.label for text in self.match)
        ]


def parse() -> Options:
    parser = argparse.ArgumentParser(
        prog="python -m bench.array", description="Times the array ops."
    )
    add_shared_options(parser, PAGE)
    parser.add_argument("--ops", nargs="+", choices=OPS, metavar="OP", help=", ".join(OPS))
    parser.add_argument("--match", nargs="+", metavar="TEXT", help="a part of a case's label")
    parser.add_argument("--tables", nargs="+", choices=TABLES)
    given = parser.parse_args()
    partial = given.ops or given.match or given.tables or given.no_rivals
    return Options(
        devices=given.devices,
        ops=given.ops or OPS,
        match=given.match or [""],
        tables=given.tables or list(TABLES),
        rivals=not given.no_rivals,
        output=given.output or (None if partial else PAGE),
        native=given.native,
    )
