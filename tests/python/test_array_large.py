"""Array ops that are large enough for threads and streaming stores, and the memory they take."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import logitkit as lk
from array_trial import Trial, close_values

ROWS, WIDTH = SHAPE = (1031, 1021)
SEVERAL_MB = {
    "concatenate": lambda t: t.check("concatenate", [t.input(SHAPE), t.input((ROWS, 3))], 1),
    "stack": lambda t: t.check("stack", [t.input((350_003,)) for _ in range(3)], 1),
    "unstack": lambda t: t.check("unstack", t.input((350_003, 3)), 1),
    "flatten": lambda t: t.check("flatten", [t.input((5,)), t.input(SHAPE)], "F"),
    "cast": lambda t: t.check("cast", t.input(SHAPE), out=t.writable(SHAPE, "float64")),
    "tile": lambda t: t.check("tile", t.input((7, 5)), (151, 201)),
    "take": lambda t: t.check("take", t.input(SHAPE), t.indices(t.rng.permutation(ROWS)), 0),
    "take_flat": lambda t: t.check(
        "take", t.input(SHAPE, "columns"), t.indices(t.rng.integers(ROWS * WIDTH, size=500_000))
    ),
    "repeat": lambda t: t.check("repeat", t.input((350_003,)), 3),
    "counts": lambda t: t.check_repeat(t.input((500_009,)), t.rng.integers(5, size=500_009), 0),
    "is_max": lambda t: t.check("is_max", t.input(SHAPE, values=close_values)),
    "is_max_0": lambda t: t.check("is_max", t.input(SHAPE, values=close_values), 0),
    "one_hot": lambda t: t.check("one_hot", t.indices(t.rng.permutation(ROWS), True), WIDTH),
    "mean_of": lambda t: t.check("mean_of", [t.input(SHAPE) for _ in range(3)]),
    "fill": lambda t: t.check_fill("fill_upper", t.writable(SHAPE), 2.5, -7),
    "swap": lambda t: t.check_swap(t.writable(SHAPE), t.writable(SHAPE[::-1], layout="columns")),
    "swap_slices": lambda t: t.check_swap_slices(
        [t.writable(SHAPE)], t.indices(t.rng.integers(ROWS, size=ROWS)), 0
    ),
}

HUGE = (3200, 3203)
FORTY_MB = {
    "copy": lambda t: t.check("cast", t.input(HUGE), out="unaligned"),
    "cast": lambda t: t.check("cast", t.writable(HUGE, "bfloat16"), out="new"),
    "tile": lambda t: t.check("tile", t.input((100, 1067)), (32, 3), out="dense"),
    "transpose": lambda t: t.check("cast", t.input((3216, 3200), "columns"), out="dense"),
    "sum": lambda t: t.check("sum_of", [t.input(HUGE), t.input(HUGE)], out="dense"),
}


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("name", SEVERAL_MB)
def test_no_bit_depends_on_the_threads(backend, name):
    for threads in (1, 3):
        lk.set_num_threads(threads)
        SEVERAL_MB[name](Trial(backend, list(name.encode()), np.float32, layout="dense"))


@pytest.mark.parametrize("name", FORTY_MB)
def test_40_mb_of_output(backend, name):
    FORTY_MB[name](Trial(backend, 0, np.float32, layout="dense"))


# Unlike getrusage's peak, VmHWM does not start from that of the parent.
PEAKS = """
import re, pathlib, numpy as np, logitkit as lk
from array_calls import calls_with_out

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])

lk.set_num_threads(2)
x, y, out = np.ones((3, 2048, 4096), np.float32)
ones = np.ones(x.size, np.int32)
for name, call in calls_with_out(x, y, out, ones, np.arange(2048)[::-1], ones[:2048]).items():
    before = peak()
    call()
    assert peak() - before < 12 << 10, f"{name} took {peak() - before} KiB"
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_temporary_on_the_cpu_is_as_large_as_the_input():
    subprocess.run([sys.executable, "-c", PEAKS], cwd=Path(__file__).parent, check=True)
