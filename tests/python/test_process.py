"""`process` and `probs` write what a draw would see."""

import numpy as np
import pytest
import torch

import logitkit as lk
from backends import BF16, FLOAT_TYPES, LAYOUTS
from mirror import Mirror
from random_cases import ROW_KINDS, SIZES, pick, random_drafts, rounds, similar_rows

INF, NAN = np.inf, np.nan
STAGES = ["bans", "temperature", "filters"]


@pytest.mark.parametrize(("width", "count"), SIZES)
def test_process_and_probs_match_the_oracle(backend, width, count):
    rng = np.random.default_rng(width)
    for _ in range(rounds(width, count)):
        mirror, slots, rows = Mirror.random(backend, rng, width, count)
        for through in STAGES:
            mirror.process(mirror.with_gaps(slots), rows, through)
        mirror.probs(mirror.with_gaps(slots), rows)


@pytest.mark.parametrize("kind", ROW_KINDS)
@pytest.mark.parametrize(
    "filters",
    [{"top_k": 2500, "top_p": 1}, {"top_k": 0, "top_p": 0.6}, {"top_k": 9000, "top_p": 0.9}],
    ids=str,
)
def test_wide_filters_match_the_oracle(backend, kind, filters):
    rng = np.random.default_rng(ROW_KINDS.index(kind))
    settings = {"temperature": 1.3, "min_p": 0, **filters}
    mirror, slots, rows = Mirror.random(backend, rng, 20_001, 2, kind, **settings)
    mirror.process(slots, rows, "filters")
    mirror.probs(slots, rows)


@pytest.mark.parametrize(
    ("width", "count", "n"),
    [(1, 2, 2), (33, 5, 0), (33, 5, 4), (600, 3, 40), (300, 1, 200), (257, 40, 3), (32_000, 2, 2)],
)
@pytest.mark.parametrize("through", STAGES)
def test_process_with_drafts_matches_the_oracle(backend, width, count, n, through):
    rng = np.random.default_rng([width, n, STAGES.index(through)])
    for _ in range(1 if width * count * n > 10_000 else 4):
        mirror, slots, rows = Mirror.random(backend, rng, width, count, frequency_penalty=0.29)
        drafts = random_drafts(rng, rows, n)
        mirror.process(mirror.with_gaps(slots), similar_rows(rng, rows, n + 1), through, drafts)
        mirror.check_slots()


@pytest.mark.parametrize(("width", "count"), [(9, 6), (5003, 6), (300, 150)])
def test_in_place_with_only_a_history_matches_the_oracle(backend, width, count):
    """Such rows are not read through, yet their padding becomes -inf."""
    rng = np.random.default_rng(width)
    for _ in range(rounds(width, count) // 2):
        temperature = pick(rng, 0, 1)
        mirror, slots, rows = Mirror.random(
            backend, rng, width, count, tables=False, temperature=temperature
        )
        mirror.process(slots, rows, "temperature", into="logits")
        drafts = random_drafts(rng, rows, 3)
        mirror.process(slots, similar_rows(rng, rows, 4), "bans", drafts, into="logits")


@pytest.mark.parametrize("poison", [NAN, INF])
def test_poisoned_rows_match_the_oracle(backend, poison):
    rng = np.random.default_rng(0)
    for _ in range(4):
        mirror, slots, rows = Mirror.random(backend, rng, 70, 8)
        rows[np.arange(5), rng.integers(70, size=5)] = poison
        rows[5] = -INF
        for through in STAGES:
            mirror.process(slots, rows, through)
        mirror.probs(slots, rows)


def test_rows_may_share_slots(backend):
    rng = np.random.default_rng(1)
    mirror, slots, rows = Mirror.random(backend, rng, 300, 6)
    shared = slots[[0, 0, 1, 0, 1, 1]]
    mirror.process(shared, similar_rows(rng, rows, 3), "filters", random_drafts(rng, rows, 2))
    mirror.probs(shared, rows)
    mirror.check_slots()


def started(backend, width, output=(), softcap=None, **settings):
    sampler = backend.sampler(width, softcap=softcap)
    sampler.start(0, lk.SamplingParams(**settings), output=output)
    return sampler


def test_known_values(backend):
    sampler = started(backend, 3, [0, 1, 1], repetition_penalty=2)
    assert sampler.process(backend.floats([[-2, 2, 1]])).tolist() == [[-4, 1, 1]]
    sampler = started(backend, 3, softcap=30.0)
    assert sampler.process(backend.floats([[3000, -3000, 0]])).tolist() == [[30, -30, 0]]
    sampler = started(backend, 2, np.ones(200_000, np.int32), frequency_penalty=0.001)
    assert sampler.process(backend.floats([[0, 0]])).tolist()[0] == pytest.approx([0, -200])


def test_each_position_counts_the_drafts_before_it(backend):
    sampler = started(backend, 6, [5, 5, 5], frequency_penalty=1)
    logits = backend.floats(np.zeros((1, 3, 6)))
    assert sampler.process(logits, drafts=[[5, 5]])[0, :, 5].tolist() == [-3, -4, -5]
    assert sampler.process(logits[:, 0])[0, 5].tolist() == -3


def test_drafts_count_toward_min_tokens(backend):
    sampler = started(backend, 2, [1], min_tokens=3, stop_token_ids=[0])
    result = sampler.process(backend.floats(np.ones((1, 4, 2))), drafts=[[1, 1, 1]])
    assert result[0, :, 0].tolist() == [-INF, -INF, 1, 1]


def test_known_probabilities(backend):
    sampler = backend.sampler(3, 2)
    sampler.start([0, 1], [lk.SamplingParams(temperature=t) for t in (0, 1)])
    ours = sampler.probs(backend.floats([[-INF, 1, 2]] * 2)).tolist()
    np.testing.assert_allclose(ours, [[0, 0, 1], [0, 1 / (1 + np.e), np.e / (1 + np.e)]], 1e-5)
    tenths = np.log([0.4, 0.3, 0.2, 0.1])
    for row, settings, expected in [
        (tenths, {"top_p": 0.5}, [4 / 7, 3 / 7, 0, 0]),
        (tenths, {"top_k": 2, "top_p": 0.5}, [1, 0, 0, 0]),
        ([1, 3, 2], {"top_p": 0}, [0, 1, 0]),
        ([1, 7, 7, 0], {"top_k": 1}, [0, 1, 0, 0]),
        ([5, 4, 5], {"min_p": 1}, [0.5, 0, 0.5]),
        ([10, 12, -100], {"temperature": 1e-38}, [0, 1, 0]),
        ([3e38, -3e38], {"temperature": 2e38}, [1 / (1 + np.exp(-3)), 1 / (1 + np.exp(3))]),
        (np.where(np.arange(65_536) == 40_000, 2, -INF), {}, np.arange(65_536) == 40_000),
    ]:
        ours = started(backend, len(row), **settings).probs(backend.floats([row]))
        np.testing.assert_allclose(backend.host(ours)[0], expected, 1e-5, err_msg=str(settings))


@pytest.mark.parametrize("width", [513, 781, 50_257])
@pytest.mark.parametrize("layout", ["dense", "unaligned"])
def test_equal_logits_have_equal_probabilities(backend, width, layout):
    logits = backend.laid_out(np.zeros((2, width), np.float32), layout)
    ours = started(backend, width).probs(logits, [0, 0])
    np.testing.assert_allclose(backend.host(ours), np.full((2, width), 1 / width), 1e-5)


@pytest.mark.parametrize(
    ("dtype", "largest"),
    [("float16", 65504), ("bfloat16", 2.0**128 - 2.0**120), ("float32", 2.0**128 - 2.0**104)],
)
@pytest.mark.parametrize("temperature", [1e-4, 1e-44])
def test_finite_values_saturate(backend, dtype, largest, temperature):
    sampler = started(backend, 300, temperature=temperature)
    logits = backend.floats([[3e38, -3e38, 0, -INF, INF] * 60])
    expected = [[largest, -largest, 0, -INF, INF] * 60]
    assert sampler.process(logits, dtype=dtype).tolist() == expected


def test_penalties_saturate_in_place(backend):
    sampler = started(backend, 3, [0], frequency_penalty=1e6, logit_bias={1: 1e6})
    logits = backend.array([[1, 1, 1]], np.float16)
    assert sampler.process(logits, out=logits).tolist() == [[-65504, 65504, 1]]


@pytest.mark.parametrize("dtype", FLOAT_TYPES[1:], ids=str)
def test_narrowing_rounds_to_nearest_even(backend, dtype):
    values = np.arange(2**15, dtype=np.uint16).view(dtype).astype(np.float32)
    values = values[np.isfinite(values) & (values > 2e-38)]
    halfway = values[:-1] + np.diff(values) / 2
    row = np.concatenate([halfway, np.nextafter(halfway, 0), -np.nextafter(halfway, INF)])
    ours = started(backend, len(row)).process(backend.floats([row]), dtype=dtype)
    assert backend.host(ours).tobytes() == row.astype(dtype).tobytes()


@pytest.mark.parametrize("source", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("target", FLOAT_TYPES, ids=str)
def test_every_pair_of_types_and_layouts(backend, source, target):
    values = (np.arange(2 * 531).reshape(2, 531) % 61 - 30).astype(source)
    sampler = started(backend, 527, [3, 526], temperature=0.5, presence_penalty=1)
    expected = 2 * (values.astype(np.float32) - np.isin(np.arange(531), [3, 526]))
    expected[:, 527:] = -INF
    for layout in LAYOUTS:
        logits = backend.laid_out(values, layout)
        for out_layout in LAYOUTS:
            out = backend.laid_out(np.zeros(values.shape, target), out_layout)
            assert sampler.process(logits, [0, 0], out=out).tolist() == expected.tolist()
            assert backend.poison_is_intact(out)


def test_a_dense_bias_by_slot(backend):
    sampler, slots = backend.sampler(2, 3), backend.array([2, -1, 0])
    sampler.start([0, 2], lk.SamplingParams())
    logits, table = backend.floats(np.zeros((3, 2, 2))), backend.floats([[1, 2], [3, 4], [5, 6]])
    ours = sampler.process(logits, slots, drafts=[[0], [0], [0]], bias=table, bias_rows=slots)
    assert ours.tolist() == [[[5, 6]] * 2, [[-INF] * 2] * 2, [[1, 2]] * 2]


def test_the_result_is_of_the_kind_and_type_asked_for():
    sampler = lk.Sampler(2, 1)
    sampler.start(0, lk.SamplingParams())
    for logits, dtype, expected in [
        (torch.ones(1, 2, dtype=torch.bfloat16), None, torch.bfloat16),
        (torch.ones(1, 2), torch.float16, torch.float16),
        (torch.ones(1, 2), np.float16, torch.float16),
        (np.ones((1, 2), BF16), None, BF16),
        (np.ones((1, 2), np.float16), torch.float32, np.float32),
        (np.ones((1, 2)), None, np.float32),
        ([[1.0, 1.0]], None, np.float32),
    ]:
        result = sampler.process(logits, dtype=dtype)
        assert (result.dtype, result.tolist()) == (expected, [[1, 1]])
        assert type(sampler.probs(logits)) is type(result)
