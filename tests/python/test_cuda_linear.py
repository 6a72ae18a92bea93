"""What is particular to the GPU in `linear`. The float64 reference runs there too."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import logitkit as lk

pytestmark = pytest.mark.usefixtures("cuda")

TYPES = [torch.bfloat16, torch.float16, torch.float32]


def factors(tokens, outputs, depth, dtype=torch.bfloat16):
    torch.manual_seed(0)
    x, weight = (torch.randn(rows, depth, device="cuda") for rows in (tokens, outputs))
    return x.to(dtype), (weight / depth**0.5).to(dtype)


def assert_right(result, x, weight):
    exact = x.double() @ weight.double().T
    size = x.double().abs() @ weight.double().abs().T
    allowed = (1e-6 if x.dtype == torch.float32 else 1e-5) * size
    if result.dtype != torch.float32:
        allowed += torch.finfo(result.dtype).eps * exact.abs()
    assert ((result - exact).abs() <= allowed).all()


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("outputs", "depth"), [(14_336, 1032), (896, 4864), (50_257, 136), (4104, 4096), (3000, 1001)]
)
def test_layers_of_real_size_at_every_kind_of_plan(dtype, transposed, outputs, depth):
    x, weight = factors(4500, outputs, depth, dtype)
    weight = weight.T.contiguous().T if transposed else weight
    for tokens in [1, 16, 24, 50, 90, 128, 180, 256, 380, 700, 2049, 4500]:
        assert_right(lk.linear(x[:tokens], weight), x[:tokens], weight)
    whole = lk.linear(x[:2500], weight, dtype="float32", batch_invariant=True)
    assert_right(whole, x[:2500], weight)
    for tokens in [1, 8, 65, 300]:
        part = lk.linear(x[:tokens], weight, dtype="float32", batch_invariant=True)
        assert torch.equal(part, whole[:tokens])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        (2000, 256, 14_336),
        (7600, 64, 14_336),
        (17_100, 64, 768),
        (500, 64, 3072),
        (1, 64, 1600),
        (500, 256, 14_336),
    ],
    ids=str,
)
def test_few_outputs_in_wide_tiles_and_clusters_of_odd_sizes(shape, transposed):
    x, weight = factors(*shape)
    weight = weight.T.contiguous().T if transposed else weight
    assert_right(lk.linear(x, weight), x, weight)


@pytest.mark.parametrize("dtype", TYPES[:2], ids=str)
@pytest.mark.parametrize("tokens", range(11, 256, 16))
def test_each_width_of_tile_finishes_alike_in_registers_and_through_memory(dtype, tokens):
    """On Hopper, any `c` takes results through shared memory. Rows past `out` must not change."""
    x, weight = factors(tokens, 16_840, 1024, dtype)
    assert_right(lk.linear(x, weight), x, weight)
    bias = torch.randn(len(weight), device="cuda")
    options = {"activation": "gelu", "alpha": 0.7, "softcap": 2}
    direct, staged = torch.ones(2, tokens + 16, len(weight), dtype=dtype, device="cuda")
    lk.linear(x, weight, bias, out=direct[:tokens], **options)
    staged[:tokens] = 0
    lk.linear(x, weight, bias, c=staged[:tokens], beta=1, out=staged[:tokens], **options)
    assert torch.equal(direct, staged)
    assert (direct[tokens:] == 1).all()


@pytest.mark.parametrize("tokens", [5, 40])
@pytest.mark.parametrize(
    ("outputs", "depth"), [(14_336, 4096), (9216, 2304), (9001, 2304), (9004, 2304), (5119, 13_824)]
)
def test_trimmed_tiles_write_each_result_once(tokens, outputs, depth):
    """Hopper trims these layers' tiles. A result written twice would add its product twice."""
    x, weight = factors(tokens, outputs, depth)
    product = lk.linear(x, weight, dtype="float32")
    assert_right(product, x, weight)
    assert_right(lk.linear(x, weight), x, weight)
    bias = torch.randn(outputs, device="cuda")
    padded = torch.ones(tokens + 1, (outputs + 8) // 8 * 8, device="cuda")
    out = padded[:tokens, :outputs]
    lk.linear(x, weight, bias, c=out, beta=1, out=out)
    assert torch.equal(out, product + bias + 1)
    out.fill_(1)
    assert (padded == 1).all()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("tokens", "outputs"), [(257, 14_336), (300, 14_328), (300, 4096)])
def test_pairs_of_blocks_load_the_weights_for_each_other(tokens, outputs, transposed):
    x, weight = factors(tokens, outputs, 4096)
    weight = weight.T.contiguous().T if transposed else weight
    result = lk.linear(x, weight, batch_invariant=True)
    assert_right(result, x, weight)
    assert torch.equal(result[-7:], lk.linear(x[-7:], weight, batch_invariant=True))
    assert_right(lk.linear(x[:200], weight, dtype="float32"), x[:200], weight)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("outputs", [14_336, 14_329])
def test_a_second_launch_takes_its_own_part_of_every_array(outputs, transposed):
    """Hopper cuts this layer's outputs in two."""
    x, weight = factors(768, 14_336, 4096)
    weight = (weight.T.contiguous().T if transposed else weight)[:outputs]
    assert_right(lk.linear(x, weight), x, weight)
    product = lk.linear(x, weight, batch_invariant=True)
    assert torch.equal(product[:7], lk.linear(x[:7], weight, batch_invariant=True))
    # Whole numbers, whose sums are exact.
    x, weight = x.round_(), weight.mul_(64).round_()
    bias = torch.randint(50, (outputs, 2), device="cuda").float()[:, 0]
    c = torch.randint(50, (outputs, 768), device="cuda").half().T
    out = torch.empty(768, outputs, 3, dtype=x.dtype, device="cuda")[..., 0]
    lk.linear(x, weight, bias, c=c, beta=1, out=out)
    assert torch.equal(out, (x.double() @ weight.double().T + bias + c).to(x.dtype))


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("size", [512, 509])
@pytest.mark.parametrize("tokens", [2, 512])
def test_each_kernel_of_a_captured_chain_sees_the_one_before(dtype, size, tokens):
    """Kernels start early, and fetch weights that the kernel before is still to write."""
    x, start = factors(tokens, size, size, dtype)

    def chain(wait):
        weight, other, state = start.clone(), start.clone(), x
        for _ in range(8):
            lk.linear(start, weight, softcap=1, out=other)
            weight, other = other, weight
            wait()
            state = lk.linear(state, weight, c=state, beta=1, softcap=3)
            wait()
        return state

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = chain(lambda: None)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(result, chain(torch.cuda.synchronize))


def test_no_call_waits_for_its_stream():
    x, weight = factors(40, 512, 512)

    def calls(x):
        return [lk.linear(x, weight), lk.linear(x[:, 1:], weight[:, 1:])]

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        expected = [result.cpu() for result in calls(x)]
        late = torch.zeros_like(x)
        torch.cuda._sleep(1_000_000_000)
        results = calls(late.copy_(x))
        assert not torch.cuda.current_stream().query()
        assert all(map(torch.equal, (result.cpu() for result in results), expected))


def test_a_new_thread_needs_no_setting_up():
    x, weight = factors(40, 512, 512)
    out = torch.empty(40, 512, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lk.linear, x, weight, out=out).result()
    assert_right(out, x, weight)


@pytest.mark.parametrize(("transposed", "allowed"), [(False, 0), (True, 32 << 20)])
def test_memory_is_taken_only_to_copy_awkward_tokens(transposed, allowed):
    x, weight = factors(20_000, 1024, 2048)
    x = x.T.contiguous().T if transposed else x
    out = torch.empty(20_000, 1024, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    lk.linear(x.view(100, 200, -1), weight, out=out.view(200, 100, -1).transpose(0, 1))
    lk.linear(x, weight, out=out)
    assert torch.cuda.max_memory_allocated() - before <= allowed
    assert_right(out, x, weight)


@pytest.mark.parametrize(
    ("tokens", "outputs", "depth"),
    [(28_400, 151_936, 8), (28_400, 151_937, 7), (2, 1 << 20, 4104), (5_000_000, 8, 8)],
)
def test_more_than_2_to_the_32_elements_or_millions_of_tokens(tokens, outputs, depth):
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("too little GPU memory")
    x, weight = (
        torch.randn(rows, depth, device="cuda", dtype=torch.bfloat16) for rows in (tokens, outputs)
    )
    result = lk.linear(x, weight)
    for part in [slice(300), slice(-300, None)]:
        assert_right(result[part, part], x[part], weight[part])
