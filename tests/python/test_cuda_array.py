"""What is particular to the GPU in the array ops."""

import numpy as np
import pytest
import torch

import array_reference as reference
import logitkit as lk
from array_calls import calls_with_out
from array_trial import Trial, seeded

pytestmark = pytest.mark.usefixtures("cuda")

ROWS = 128
BAD = lk.Status.INVALID_ARGUMENT


def host_arguments():
    return np.random.default_rng(0).permutation(ROWS), np.tile([0, 3, 1, 0], ROWS // 4)


def after_each_call(start, order, counts):
    """What three matrices hold after each op in turn."""
    matrices = start.clone()
    ones = torch.ones(start[0].numel(), dtype=torch.int32, device=start.device)
    states = {}
    for name, call in calls_with_out(*matrices, ones, order, counts).items():
        call()
        states[name] = matrices.clone()
    return states


def assert_as_on_the_cpu(states, start):
    for name, expected in after_each_call(start.cpu(), *host_arguments()).items():
        assert torch.equal(states[name].cpu(), expected), name


def test_a_graph_replays_on_new_input_with_its_host_arguments_frozen():
    start, given = torch.zeros(3, ROWS, 200, device="cuda"), host_arguments()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        states = after_each_call(start, *given)
    for argument in given:
        argument[:] = -1
    for _ in range(2):
        start.normal_()
        graph.replay()
        assert_as_on_the_cpu(states, start)


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_no_call_waits_for_its_stream(place):
    start = torch.randn(3, ROWS, 200, device="cuda")
    given = [torch.tensor(argument, device=place) for argument in host_arguments()]
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        late = torch.zeros_like(start)
        after_each_call(late, *given)  # Loading a kernel may wait.
        torch.cuda._sleep(1_000_000_000)
        states = after_each_call(late.copy_(start), *given)
        assert not torch.cuda.current_stream().query()
        assert_as_on_the_cpu(states, start)


@pytest.mark.parametrize("side", [6, 130, 1024])
def test_each_kernel_of_a_chain_sees_the_one_before(side):
    """Kernels may start early. Here both data and indices come from the one before."""

    def chain(start, order):
        x, y, order = start.clone(), torch.empty_like(start), order.clone()
        picks, half = torch.empty_like(order), side // 2
        for _ in range(5):
            lk.take(order, order, out=picks)
            lk.take(x, picks, 0, out=y)
            lk.cast(y.T, out=x)
            lk.repeat(x[:half], 2, 0, out=y)
            lk.sum_of([x, y], out=x)
            lk.swap_slices([picks, x], order)
            lk.one_hot(picks, side, out=y)
            lk.sum_of([y, x], out=y)
            lk.concatenate([y[:, 1:], y[:, :1]], 1, out=x)
            lk.is_max(x, 1, out=y)
            lk.fill_upper(y, 3, 2)
            lk.swap(x, y)
            lk.sum_of([x, y], out=x)
            lk.tile(x[0], (side, 1), out=y)
            lk.sum_of([x, y], out=x)
        return x

    start, order = torch.randint(1000, (side, side), dtype=torch.int32), torch.randperm(side)
    on_gpu, graph = (start.cuda(), order.cuda()), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = chain(*on_gpu)
    graph.replay()
    assert torch.equal(result.cpu(), chain(start, order))


@seeded(40)
def test_a_bad_index_gives_zeros(cuda, seed):
    trial = Trial(cuda, seed, layout=["dense", "any"][seed % 2])
    size, width, axis = trial.pick(0, 1, 50), trial.pick(1, 3, 64, 1001), trial.pick(0, 1)
    x = trial.input((width, size) if axis else (size, width))
    indices = trial.rng.integers(-size, size, 300) if size else np.zeros(300, np.int64)
    bad = trial.rng.integers(300, size=3) if size else slice(None)
    indices[bad] = trial.pick(size, -size - 1, 2**31 - 1, 2**32, 2**63 - 1, -(2**63))
    out = trial.writable((width, 300) if axis else (300, width), trial.result_type)
    if size:
        out.model[...] = reference.take(x.model, indices % size, axis, dtype=out.dtype)
    np.moveaxis(out.model, axis, 0)[bad] = 0
    status, given = trial.status(BAD), trial.indices(indices, True).array
    lk.take(x.array, given, axis, out=out.array, status=status.array)
    out.assert_as_modelled(any_nan=True)
    status.assert_as_modelled()


@pytest.mark.parametrize("size", [4, 5000])
@pytest.mark.parametrize(
    "last",
    [[1, 1, 1, 0], [1, 1, 1, 2], [1, 1, 3, -1], [1, 1, 1, 2**32 + 1], [2**62 + 1] * 4],
    ids=str,
)
def test_bad_counts_give_zeros(cuda, size, last):
    trial = Trial(cuda, size, np.float32)
    x, out, status = trial.input((size, 5)), trial.writable((size, 5)), trial.status(BAD)
    counts = trial.indices([1] * (size - 4) + last, True)
    lk.repeat(x.array, counts.array, 0, out=out.array, status=status.array)
    out.model[...] = 0
    out.assert_as_modelled()
    status.assert_as_modelled()


@pytest.mark.parametrize("size", [3, 5000])
def test_a_bad_swap_is_skipped(cuda, size):
    trial = Trial(cuda, size, np.int16)
    for bad in (size, 2**32, 2**63 - 1):
        swaps = trial.rng.integers(size, size=size)
        swaps[size // 2] = bad
        for status in (trial.status(BAD), None):
            arrays = [trial.writable((size, 7)), trial.writable((size,))]
            trial.check_swap_slices(arrays, trial.indices(swaps, True), 0, status)


@pytest.mark.parametrize("width", [61_440, 61_441])
def test_more_than_2_to_the_32_elements(width):
    rows, half = 70_000, 35_000
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 4.5 * rows * width:
        pytest.skip("too little GPU memory")
    x = torch.empty(rows, width, dtype=torch.int8, device="cuda").random_(-60, 60)
    out, flat, at = torch.empty_like(x), x.view(-1), torch.arange(rows, device="cuda")

    def blank(*shape):
        return out.fill_(99).view(shape or x.shape)

    def is_rolled(result, axis):
        result, source = result.movedim(axis, 0), x.movedim(axis, 0)
        return torch.equal(result[:-1], source[1:]) and torch.equal(result[-1], source[0])

    def ends_hot_at(result, places):
        return torch.equal(result[-200:].bool(), at[:width] == places[-200:, None])

    assert torch.equal(lk.cast(x, out=blank().view(torch.uint8)).view(torch.int8), x)
    assert torch.equal(lk.flatten([x], "F", out=blank(-1)).view(width, rows), x.T)
    assert is_rolled(lk.concatenate([x[1:], x[:1]], out=blank()), 0)
    assert is_rolled(lk.hstack([x[:, 1:], x[:, :1]], out=blank()), 1)
    assert torch.equal(lk.stack(list(x.view(2, -1)), 1, out=blank(-1, 2)), x.view(2, -1).T)
    lk.unstack(x.view(-1, 2), 1, out=list(blank(2, -1)))
    assert torch.equal(out.view(2, -1), x.view(-1, 2).T)
    assert (lk.tile(x[-2:], (half, 1), out=blank()).view(half, 2, width) == x[-2:]).all()
    assert is_rolled(lk.take(x, (at + 1) % rows, 0, out=blank()), 0)
    assert is_rolled(lk.take(x, (at[:width] + 1) % width, 1, out=blank()), 1)
    assert torch.equal(lk.take(x, at + 2**32), flat[2**32 : 2**32 + rows])
    for counts in (2, torch.full((half,), 2, device="cuda")):
        lk.repeat(x[half:], counts, 0, out=blank())
        assert (out.view(half, 2, width) == x[half:, None]).all()
    assert ends_hot_at(lk.one_hot(at % width, width, out=blank()), at % width)
    assert ends_hot_at(lk.is_max(x, 1, out=blank()), x[-200:].argmax(1))
    x[-1, 7] = 61
    lk.is_max(x, out=blank())[-1, 7] -= 1
    assert not out.any()
    assert torch.equal(lk.sum_of([x, x], out=blank()), x + x)

    lk.fill_upper(out.copy_(x), 0, 200 - rows)
    assert torch.equal(out[-200:], x[-200:].tril(-1))
    ends = torch.stack([x[0], x[-1]])
    lk.swap_slices([x], [rows - 1])
    lk.swap(x, blank())
    assert (x == 99).all()
    assert torch.equal(torch.stack([out[-1], out[0]]), ends)


@pytest.mark.parametrize("shape", [(1 << 12, 1 << 13), (1 << 17, 1 << 8)], ids=str)
def test_scratch_memory_is_bounded(shape):
    x, y, out = torch.zeros(3, *shape, device="cuda")
    ones = torch.ones(x.numel(), dtype=torch.int32, device="cuda")
    order, extra = torch.randperm(len(x), device="cuda"), {}
    for name, call in calls_with_out(x, y, out, ones, order, ones[: len(x)]).items():
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        call()
        extra[name] = torch.cuda.max_memory_allocated() - before
    assert {name: size for name, size in extra.items() if size > 16 << 20} == {}


@pytest.mark.parametrize("op", ["concatenate", "stack", "flatten", "sum_of", "unstack"])
def test_thousands_of_arrays_take_few_launches(op):
    x = torch.ones(2000, 50, device="cuda")
    ragged = op in ("concatenate", "flatten")
    arrays = [row[: 1 + at % 50 if ragged else 50].clone() for at, row in enumerate(x)]
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        if op == "unstack":
            lk.unstack(x, out=arrays)
        else:
            getattr(lk, op)(arrays)
        torch.cuda.synchronize()
    on_gpu = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    if not on_gpu:
        pytest.skip("the profiler cannot see the GPU")
    assert len([name for name in on_gpu if not name.startswith(("Memcpy", "Memset"))]) <= 12
    assert len(on_gpu) <= 50
