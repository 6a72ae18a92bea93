"""Runs the sampler's benchmarks, and rewrites each device's section of the page."""

import sys

from bench import cpu, gpu, options, report

if __name__ == "__main__":
    chosen = options.parse()
    runs = {"cpu": cpu.run, "gpu": gpu.run}
    sys.exit(report.publish(chosen.devices, lambda name: runs[name](chosen), chosen.output))
