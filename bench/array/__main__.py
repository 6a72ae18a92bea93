"""Runs the benchmarks, and rewrites each device's section of the page."""

import sys

from bench import report
from bench.array import options, tables

if __name__ == "__main__":
    chosen = options.parse()
    sys.exit(report.publish(chosen.devices, lambda name: tables.run(name, chosen), chosen.output))
