"""The calls beyond a plain draw, in graphs and with arguments that the host cannot see."""

import numpy as np
import pytest
import torch

import logitkit as lk
from every_call import CALLS, Requests, arrays_of, assert_same
from mirror import Mirror

INF, NAN = np.inf, np.nan
OK, SKIPPED, BAD = lk.Status.OK, lk.Status.SKIPPED, lk.Status.INVALID_ARGUMENT
WIDTH = 3000
BAD_SLOTS = [-2, 7, 8, 2**31 - 1, 2**32, -(2**62)]  # Slot 7 was never started.
BAD_IDS = [-2, WIDTH, 2**31 - 1, 2**32 + 1, -(2**62)]


def decode_step(sampler, arguments):
    """Every call, one after another, each on the state that the last one left."""
    results = [call(sampler, arguments) for call in CALLS.values()]
    sampler.copy(arguments.slots, arguments.rotated)
    sampler.append(arguments.slots, arguments.drafts)
    logits = arguments.rows.clone()
    return [*results, sampler.process(logits, arguments.slots, through="bans", out=logits)]


def all_arrays(cuda, results):
    return [array for result in results for array in arrays_of(cuda, result)]


@pytest.mark.parametrize(("width", "count"), [(20_000, 3), (2000, 600)])
@pytest.mark.parametrize("indices_on", ["host", "device"])
def test_every_call_replays_in_a_graph(cuda, width, count, indices_on):
    requests = Requests(cuda, width, count)
    eager, replayed = requests.started(), requests.started()
    spell = np.array if indices_on == "host" else cuda.array
    arguments, captured = requests.arguments(spell=spell), requests.arguments(spell=spell)
    expected = []
    for _ in range(4):
        expected.append(all_arrays(cuda, decode_step(eager, arguments)))
        arguments.logits.neg_()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = decode_step(replayed, captured)
    for array in vars(captured).values():
        if isinstance(array, np.ndarray):
            array[...] = -1  # The capture froze its own copy.
    for arrays in expected:
        graph.replay()
        assert_same(all_arrays(cuda, results), arrays)
        captured.logits.neg_()


def test_a_replayed_beam_step_follows_its_own_results(cuda):
    requests, slots = Requests(cuda, 5000, 4), cuda.array(np.arange(4))
    logits = cuda.array(requests.logits[None, :, 0])

    def beam_step(sampler, scores):
        best = sampler.beam_candidates(logits, slots[None], scores, 4)
        sampler.copy(slots, best.parents[0])
        sampler.append(slots, best.tokens[0])
        scores.copy_(best.scores)
        return best

    eager, scores = requests.started(), cuda.floats(np.zeros((1, 4)))
    expected = [arrays_of(cuda, beam_step(eager, scores)) for _ in range(10)]
    replayed, graph = requests.started(), torch.cuda.CUDAGraph()
    scores.zero_()
    with torch.cuda.graph(graph):
        best = beam_step(replayed, scores)
    for arrays in expected:
        graph.replay()
        assert_same(arrays_of(cuda, best), arrays)


def test_a_replayed_copy_gives_fresh_seeds(cuda):
    sampler, logits = cuda.sampler(100_000, 3), cuda.floats(np.zeros((2, 100_000)))
    sampler.start(0, lk.SamplingParams())
    graph, drawn = torch.cuda.CUDAGraph(), set()
    with torch.cuda.graph(graph):
        sampler.copy([1, 2], [0, 0])
        tokens = torch.stack([sampler.step(logits, [1, 2]).tokens for _ in range(3)], dim=1)
    for _ in range(5):
        graph.replay()
        drawn.update(map(tuple, tokens.tolist()))
    assert len(drawn) == 10


def test_a_replayed_step_sees_a_new_window(cuda):
    mirror = Mirror(cuda, np.random.default_rng(0), 50, 1)
    mirror.start(0, lk.SamplingParams(seed=1), np.arange(50))
    logits, graph = cuda.floats(np.zeros((1, 50))), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = mirror.sampler.step(logits)
    for window in 5, None, 30:
        mirror.update(0, lk.SamplingParams(frequency_penalty=1, penalty_window=window))
        for _ in range(8):
            graph.replay()
            mirror.record(0, result.tokens.tolist())
        mirror.check_slots()


@pytest.mark.parametrize("indices_on", ["host", "device"])
@pytest.mark.parametrize("count", [3, 300])
def test_no_call_waits_for_the_gpu(cuda, indices_on, count):
    requests = Requests(cuda, 8000, count)
    arguments = requests.arguments(spell=np.array if indices_on == "host" else cuda.array)
    sampler, stream = requests.started(), torch.cuda.Stream()

    def calls():
        sampler.start(0, lk.SamplingParams(penalty_window=100, seed=1), np.arange(8000))
        sampler.update(0, lk.SamplingParams(frequency_penalty=1, penalty_window=4096))
        decode_step(sampler, arguments)

    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        calls()  # Loads the kernels, and fills PyTorch's memory pool.
        torch.cuda._sleep(2 * 10**9)
        calls()
        assert not stream.query()
    torch.cuda.synchronize()


@pytest.fixture
def mirror(cuda):
    """Seven started slots of eight. After the test, they must be what the model says."""
    mirror = Mirror(cuda, np.random.default_rng(0), WIDTH, 8)
    for slot in range(7):
        params = lk.SamplingParams(temperature=0, frequency_penalty=1, seed=slot)
        mirror.start(slot, params, output=[slot])
    yield mirror
    mirror.check_slots()


def peaked(cuda, *shape):
    """Logits in which token 9 always wins."""
    return cuda.floats(np.tile(50 * np.eye(1, WIDTH, 9)[0], (*shape, 1)))


def test_bad_slots_leave_process_and_probs_unwritten(cuda, mirror):
    slots = cuda.array([0, -1, *BAD_SLOTS])
    logits, expected = peaked(cuda, len(slots)), [OK, SKIPPED] + [BAD] * len(BAD_SLOTS)
    for through in "bans", "temperature", "filters":
        out, status = torch.full_like(logits, 7), torch.full_like(slots, 9)
        mirror.sampler.process(logits, slots, through=through, out=out, status=status)
        assert status.tolist() == expected
        assert out[0, 9].item() == 50
        assert (out[1:] == 7).all()
        assert (mirror.sampler.process(logits, slots, through=through)[1:] == -INF).all()
    out, status = torch.full_like(logits, 7), torch.full_like(slots, 9)
    mirror.sampler.probs(logits, slots, out=out, status=status)
    assert status.tolist() == expected
    assert out.abs().sum(1).tolist() == [1] + [0] * (len(slots) - 1)


def test_bad_drafts_leave_the_positions_that_count_them_unwritten(cuda, mirror):
    drafts = cuda.array([[9, 9], *([bad, 9] for bad in BAD_IDS)])
    logits, status = peaked(cuda, len(drafts), 3), cuda.array(np.full((len(drafts), 3), 9))
    out = torch.full_like(logits, 7)
    mirror.sampler.process(logits, drafts=drafts, out=out, status=status)
    assert out[0, :, 9].tolist() == [50, 49, 48]
    assert status[:, 1:].tolist() == [[OK, OK]] + [[BAD, BAD]] * len(BAD_IDS)
    assert (out == 7).all(-1).tolist() == (status == BAD).tolist()


@pytest.mark.parametrize("name", ["logit_rows", "mask_rows", "bias_rows"])
def test_bad_row_numbers_fail_their_own_rows(cuda, mirror, name):
    bad = [-2, 12, 2**32, -(2**62)]
    sampler, logits = mirror.sampler, peaked(cuda, 4, 3)
    options = {
        "mask": cuda.array(np.full((12, WIDTH // 32 + 1), -1, np.int32)),
        "bias": cuda.floats(np.zeros((12, WIDTH))),
        name: cuda.array([[0, 1, 2], [0, 1, bad[0]], [0, bad[1], 2], [bad[2], 1, bad[3]]]),
    }
    status = cuda.array(np.full((4, 3), 9))
    sampler.process(logits, drafts=[[9, 9]] * 4, status=status, **options)
    assert status.tolist() == [[OK, OK, OK], [OK, OK, BAD], [OK, BAD, OK], [BAD, OK, BAD]]
    best = sampler.beam_candidates(logits, [[0, 1, 2]] * 4, [[0.0] * 3] * 4, 1, **options)
    assert best.status.tolist() == [OK, BAD, BAD, BAD]
    assert best.tokens.tolist() == [[9], [-1], [-1], [-1]]
    # The second request ends before its bad position.
    result = sampler.verify(logits, [[9, 9], [9, 1], [9, 9], [9, 9]], **options)
    assert result.status.tolist() == [OK, OK, BAD, BAD]
    assert result.tokens.tolist() == [[9, 9, 9], [9, 9, -1], [-1] * 3, [-1] * 3]
    mirror.record(0, [9, 9, 9])
    mirror.record(1, [9, 9])


@pytest.mark.parametrize("with_probs", [False, True])
def test_bad_slots_and_drafts_fail_their_own_requests(cuda, mirror, with_probs):
    for slots, drafts in [
        ([0, 1, 1, *BAD_SLOTS], [[9, 9]] * (3 + len(BAD_SLOTS))),
        (range(1 + len(BAD_IDS)), [[9, 9], *([bad, 9] for bad in BAD_IDS)]),
        (range(1 + len(BAD_IDS)), [[9, 9], *([1, bad] for bad in BAD_IDS)]),  # Not reached.
    ]:
        failed = len(slots) - 1
        result = mirror.sampler.verify(
            peaked(cuda, len(slots), 3),
            cuda.array(drafts),
            cuda.array(list(slots)),
            draft_probs=peaked(cuda, len(slots), 2) / 50 if with_probs else None,
            logprobs=True,
            top_logprobs=1,
        )
        assert result.status.tolist() == [OK] + [BAD] * failed
        assert result.counts.tolist() == [3] + [0] * failed
        assert result.tokens.tolist() == [[9] * 3] + [[-1] * 3] * failed
        assert result.top_tokens[..., 0].tolist() == result.tokens.tolist()
        assert result.logprobs[1:].tolist() == [[-INF] * 3] * failed
        mirror.record(0, [9, 9, 9])


def test_a_bad_beam_fails_its_own_request(cuda, mirror):
    slots = [[0, 1], *([0, bad] for bad in BAD_SLOTS), [0, 1], [0, 1], [0, BAD_SLOTS[0]]]
    scores = [[0, -1]] * (1 + len(BAD_SLOTS)) + [[0, NAN], [INF, 0], [0, -INF]]
    logits, failed = peaked(cuda, len(slots), 2), len(slots) - 1
    best = mirror.sampler.beam_candidates(logits, cuda.array(slots), cuda.floats(scores), 2)
    assert best.status.tolist() == [OK] + [BAD] * failed
    assert best.parents.tolist() == [[0, 1]] + [[-1, -1]] * failed
    assert best.tokens.tolist() == [[9, 9]] + [[-1, -1]] * failed
    assert best.scores[1:].tolist() == [[-INF, -INF]] * failed


def test_bad_targets_and_temperatures_fail_their_own_rows(cuda):
    targets = cuda.array([9, *BAD_IDS, 9, 9, 9])
    temperatures = cuda.floats([1] * (1 + len(BAD_IDS)) + [-1, NAN, INF])
    logits, failed = peaked(cuda, len(targets)), len(targets) - 1
    scored = lk.logprobs(logits, targets, temperature=temperatures, top_logprobs=1)
    assert scored.status.tolist() == [OK] + [BAD] * failed
    assert scored.ranks.tolist() == [1] + [0] * failed
    assert scored.top_tokens.tolist() == [[9]] + [[-1]] * failed
    for values in scored.logprobs, scored.entropy:
        assert values.isnan().tolist() == [False] + [True] * failed


def test_bad_pairs_copy_nothing(cuda, mirror):
    out_of_range = [slot for slot in BAD_SLOTS if slot != 7]
    for dst, src in [
        ([0, 1, 2, 3, 4, 5, 6], [1, *BAD_SLOTS]),
        ([0, *out_of_range], [2] * (1 + len(out_of_range))),
        ([0, 1, 1, 7, 7], [3, 2, 4, 5, 5]),
    ]:
        status = cuda.array([9] * len(dst))
        mirror.sampler.copy(cuda.array(dst), cuda.array(src), status=status)
        assert status.tolist() == [OK] + [BAD] * (len(dst) - 1)
        mirror.sequences[0] = mirror.sequences[src[0]]
        mirror.check_slots()
    assert mirror.sampler.step(peaked(cuda, 1), [7]).status.tolist() == [BAD]


def test_a_slot_started_by_an_unseen_copy_can_be_named_on_the_host(cuda, mirror):
    mirror.sampler.copy(cuda.array([7]), cuda.array([2]))
    mirror.sequences[7] = mirror.sequences[2]
    mirror.update(7, lk.SamplingParams(presence_penalty=3, penalty_window=2))
    mirror.sampler.append([7], [5])
    mirror.record(7, [5])
    assert mirror.sampler.process(peaked(cuda, 1), [7])[0, :6].tolist() == [0, 0, -3, 0, 0, -3]


def test_large_arrays_must_be_on_the_device(cuda, mirror):
    sampler, logits, on_host = mirror.sampler, peaked(cuda, 1, 2), np.zeros((1, WIDTH), np.float32)
    other = lk.Sampler(WIDTH, 1)
    other.start(0, lk.SamplingParams())
    for named, call in [
        ("draft_probs", lambda: sampler.verify(logits, [[9]], draft_probs=on_host[None])),
        ("out", lambda: sampler.process(logits[0, :1], out=on_host)),
        ("out", lambda: sampler.probs(logits[0, :1], out=on_host)),
        ("source", lambda: sampler.copy([0], [0], source=other)),
    ]:
        with pytest.raises(ValueError, match=named):
            call()
