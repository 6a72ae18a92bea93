"""What is particular to the GPU in the softmax family and the reductions."""

import numpy as np
import pytest
import torch

import logitkit as lk

pytestmark = pytest.mark.usefixtures("cuda")


def every_kind_of_launch(x, shifts):
    total = lk.sum_exp(x, shifts)
    wide = x.reshape(1, -1)
    return [
        lk.softmax(x),
        lk.softmax(x, 0),
        lk.log_softmax(wide),
        lk.argmax(x),
        lk.tanh(x),
        total,
        lk.normalize(x, total),
    ]


def test_a_graph_replays_on_new_input_with_its_host_arguments_frozen():
    x, shifts = torch.randn(300, 5000, device="cuda"), np.linspace(-1, 1, 300)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        given = shifts.copy()
        captured = every_kind_of_launch(x, given)
    given[:] = np.nan
    for _ in range(2):
        x.normal_()
        graph.replay()
        for result, expected in zip(captured, every_kind_of_launch(x, shifts), strict=True):
            assert torch.equal(result, expected)


def test_no_call_waits_for_its_stream():
    x, shifts = torch.randn(300, 5000, device="cuda"), [0.5] * 300
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        expected = [result.cpu() for result in every_kind_of_launch(x, shifts)]
        late = torch.zeros_like(x)
        torch.cuda._sleep(1_000_000_000)
        results = every_kind_of_launch(late.copy_(x), shifts)
        assert not torch.cuda.current_stream().query()
        assert all(map(torch.equal, (result.cpu() for result in results), expected))


def test_each_kernel_of_a_chain_sees_the_one_before():
    """Kernels start early, and fetch their input before it is written."""
    for shape in [(1, 40_000), (64, 1000), (2000, 300)]:
        start = torch.randn(shape, device="cuda")

        def chain(wait, start=start):
            x = start.clone()
            for step in range(30):
                lk.log_softmax(x, step % 2 if len(x) > 1 else 1, out=x)
                wait()
                top = lk.max(x, 1)
                wait()
                lk.log_normalize(x, 1.0, top, out=x)
                wait()
            return x

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = chain(lambda: None)
        graph.replay()
        assert torch.equal(result, chain(torch.cuda.synchronize))


def test_more_than_2_to_the_32_elements():
    rows, width = 28_400, 151_936
    if torch.cuda.mem_get_info()[0] < 2.5 * rows * width:
        pytest.skip("too little GPU memory")
    x = torch.zeros(rows, width, dtype=torch.bfloat16, device="cuda")
    x[-1, 7] = 40
    assert lk.argmax(x).item() == (rows - 1) * width + 7
    assert lk.argmax(x, 1)[-2:].tolist() == [0, 7]
    assert lk.argmax(x, 0)[6:9].tolist() == [0, rows - 1, 0]
    assert lk.max(lk.softmax(x, out=x), 1)[-2:].tolist() == pytest.approx([1 / width, 1], 0.01)
    assert lk.sum(x, dtype="float32").item() == pytest.approx(rows, 0.005)
    assert lk.exp(x, out=x)[-1, 6:8].tolist() == pytest.approx([1, np.e], 0.005)
    assert lk.softmax(x, 0, out=x)[-2:, 7].tolist() == pytest.approx(
        np.exp([0, 1.71875]) / rows, 0.01
    )


@pytest.mark.parametrize("shape", [(1, 1 << 27), (1 << 13, 1 << 14), (1 << 21, 64)], ids=str)
def test_scratch_memory_is_bounded(shape):
    x = torch.zeros(shape, dtype=torch.float16, device="cuda")
    for axis in (0, 1):
        places, sums = lk.argmax(x, axis), lk.sum(x, axis)
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        lk.argmax(x, axis, out=places)
        lk.logsumexp(x, axis, out=sums)
        lk.softmax(x, axis, out=x)
        assert torch.cuda.max_memory_allocated() - before <= 2 << 20


def test_arrays_on_two_devices_are_refused():
    x = torch.ones(2, 3, device="cuda")
    with pytest.raises(ValueError, match="exp: out must be on cuda:0, got cpu"):
        lk.exp(x, out=torch.ones(2, 3))
    with pytest.raises(ValueError, match="normalize: total must be on cpu, got cuda:0"):
        lk.normalize(x.cpu(), x[:, 0])
