"""Logprobs with a draw, and of given tokens."""

import numpy as np
import pytest

import logitkit as lk
from backends import pack_mask
from mirror import Mirror, assert_place, checked_call, sampled_fields
from oracle import Judge, Sequence
from oracle_rows import Row, without_padding
from random_arguments import indices, random_logits, random_logprob_options, random_tables
from random_cases import ROW_KINDS, SIZES, pick, random_filters, random_row, random_tokens, rounds

INF, NAN = np.inf, np.nan
MODES = ["raw", "processed"]


@pytest.mark.parametrize(("width", "count"), SIZES)
@pytest.mark.parametrize("mode", MODES)
def test_step_matches_the_oracle(backend, width, count, mode):
    rng = np.random.default_rng([width, MODES.index(mode)])
    for _ in range(rounds(width, count) // 2):
        mirror, slots, rows = Mirror.random(backend, rng, width, count)
        for record in True, False:
            options = random_logprob_options(rng) | {"logprobs_mode": mode}
            mirror.step(mirror.with_gaps(slots), rows, record, **options)


@pytest.mark.parametrize("kind", ROW_KINDS)
@pytest.mark.parametrize(
    ("top_k", "top_p", "n"), [(50, 0.9, 5), (0, 1, 1024), (2500, 1, 20), (0, 0.6, 1024)]
)
def test_each_kind_of_row_matches_the_oracle(backend, kind, top_k, top_p, n):
    rng = np.random.default_rng([ROW_KINDS.index(kind), n])
    settings = {"temperature": 0.7, "top_k": top_k, "top_p": top_p, "min_p": 0}
    mirror, slots, rows = Mirror.random(backend, rng, 20_001, 1, kind, **settings)
    for mode in MODES:
        mirror.step(slots, rows, logprobs=True, top_logprobs=n, logprobs_mode=mode)


@pytest.mark.parametrize(("width", "count"), [(1, 3), (33, 20), (700, 150), (32_000, 4)])
@pytest.mark.parametrize("mode", MODES)
def test_sample_matches_the_oracle(backend, width, count, mode):
    rng = np.random.default_rng([width, MODES.index(mode)])
    rows = np.stack([random_row(rng, width) for _ in range(count)])
    logits, arguments = random_logits(rng, backend, rows)
    tables, per_row = random_tables(rng, backend, (count,), width)
    filters = [random_filters(rng, width) for _ in rows]
    arguments |= {name: backend.array([one[name] for one in filters]) for name in filters[0]}
    softcap = pick(rng, None, 30.0)
    options = {"logprobs": True, "top_logprobs": 7, "logprobs_mode": mode}
    arguments |= {"seed": 3, "position": 9, "softcap": softcap, "vocab_size": width, "check": False}
    fields, judge = sampled_fields((count,), **options), Judge()
    result = checked_call(
        rng, backend, lk.sample, lk.Sampled, fields, **arguments, **tables, **options
    )
    for at, row in enumerate(logits[:, :width]):
        params, own = lk.SamplingParams(**filters[at]), {"softcap": softcap, **per_row[at]}
        sequence = Sequence(params, lk.derive_seed(3, at), first_position=9)
        judge.check(sequence, row, result["tokens"][at], result["status"][at], **own)
        assert_place(Row(sequence, row, **own), result, at, options)


@pytest.mark.parametrize("mode", MODES)
def test_poisoned_rows_match_the_oracle(backend, mode):
    rng = np.random.default_rng(0)
    for _ in range(4):
        mirror, slots, rows = Mirror.random(backend, rng, 300, 8, logit_bias={7: -INF})
        rows[:6, 7], rows[:2, 299], rows[6] = [NAN, INF] * 3, [INF, NAN], -INF
        mirror.step(slots, rows, logprobs=True, top_logprobs=4, logprobs_mode=mode)


def test_raw_logprobs_ignore_all_but_the_softcap(backend):
    sampler = backend.sampler(3)
    params = lk.SamplingParams(temperature=0, repetition_penalty=9, logit_bias={0: 50})
    sampler.start(0, params, [0, 1, 2])
    logits, mask = backend.floats(np.log([[0.1, 0.6, 0.3]])), backend.array(pack_mask([[1, 0, 1]]))
    result = sampler.step(logits, mask=mask, logprobs=True, top_logprobs=4)
    assert (result.tokens.tolist(), result.top_tokens.tolist()) == ([0], [[1, 2, 0, -1]])
    np.testing.assert_allclose(np.exp(result.logprobs.tolist()), [0.1], 1e-5)
    np.testing.assert_allclose(np.exp(result.top_logprobs.tolist()), [[0.6, 0.3, 0.1, 0]], 1e-5)
    result = sampler.step(logits, logprobs=True, top_logprobs=2, logprobs_mode="processed")
    assert (result.logprobs.tolist(), result.top_logprobs.tolist()) == ([0], [[0, -INF]])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("row", "vocab_size", "expected"),
    [
        (np.float32([-10] * 5 + [0] * 3), 5, -np.log(5)),
        (np.float32([-1e7] * 3), 3, -np.log(3)),
        (np.float32([-3e38] * 3), 3, -np.log(3)),
        (np.zeros(128_256, np.float16), 128_256, -np.log(128_256)),
        (np.where(np.arange(65_536) == 40_000, 2, -INF).astype(np.float32), 65_536, 0),
    ],
    ids=["padded", "offset", "lowest", "long", "lonely"],
)
def test_uniform_rows(backend, mode, row, vocab_size, expected):
    logits = backend.array([row] * 20)
    drawn = lk.sample(logits, vocab_size=vocab_size, logprobs=True, logprobs_mode=mode)
    assert max(drawn.tokens.tolist()) < vocab_size
    scored = lk.logprobs(logits, drawn.tokens, vocab_size=vocab_size)
    for ours in drawn.logprobs, scored.logprobs, -scored.entropy:
        np.testing.assert_allclose(ours.tolist(), [expected] * 20, 1e-6, 1e-5)


def test_asking_for_logprobs_changes_no_token(backend):
    rng = np.random.default_rng(1)
    for count in 12, 150:
        mirror, slots, rows = Mirror.random(backend, rng, 9000, count)
        logits, drawn = backend.array(rows), set()
        for options in [{}, *(random_logprob_options(rng) for _ in range(6))]:
            result = mirror.sampler.step(logits, slots, record=False, **options)
            drawn.add(tuple(result.tokens.tolist()))
        assert len(drawn) == 1


def check_scored(backend, rng, rows, n):
    count, width = rows.shape
    logits, arguments = random_logits(rng, backend, rows, may_gather=False)
    targets = [pick(rng, -1, *random_tokens(rng, row, 9)) for row in rows]
    temperatures = rng.choice([0, 0.05, 0.7, 1, 1, 100], count).astype(np.float32)
    spellings = [temperatures.tolist(), backend.array(temperatures)]
    if rng.random() < 0.3:
        temperatures[:] = temperatures[0]
        spellings = [float(temperatures[0])]
    softcap = pick(rng, None, None, 30.0)
    arguments |= {"targets": indices(rng, backend, targets), "temperature": pick(rng, *spellings)}
    arguments |= {"top_logprobs": n, "softcap": softcap, "vocab_size": width}
    fields = sampled_fields((count,), True, n) | {"entropy": ((count,), np.float32)}
    fields["ranks"] = fields.pop("tokens")
    result = checked_call(rng, backend, lk.logprobs, lk.Scored, fields, **arguments)
    for at, target in enumerate(targets):
        row = Row.plain(logits[at, :width], softcap, float(temperatures[at]))
        logprob, rank, entropy = (result[name][at] for name in ("logprobs", "ranks", "entropy"))
        top = (result["top_tokens"][at], result["top_logprobs"][at]) if n else None
        assert result["status"][at] == (lk.Status.SKIPPED if target < 0 else row.status)
        if result["status"][at] != lk.Status.OK:
            filler = 0 if target < 0 else NAN
            np.testing.assert_array_equal([logprob, rank, entropy], [filler, 0, filler])
            assert not top or len(without_padding(*top)[0]) == 0
            continue
        row.assert_logprobs([target], logprob)
        row.assert_rank(target, rank)
        row.assert_entropy(entropy)
        if top:
            row.assert_top(*top)


@pytest.mark.parametrize(("width", "count"), [*SIZES, (2**20, 1)])
def test_given_tokens_match_the_oracle(backend, width, count):
    rng = np.random.default_rng(width)
    for _ in range(rounds(width, count) if width < 2**20 else 1):
        rows = np.stack([random_row(rng, width) for _ in range(count)])
        check_scored(backend, rng, rows, pick(rng, 0, 0, 1, 5, 300, 1024))


@pytest.mark.parametrize("kind", ROW_KINDS)
def test_given_tokens_in_each_kind_of_row_match_the_oracle(backend, kind):
    rng = np.random.default_rng(ROW_KINDS.index(kind))
    for n in 0, 5, 1024:
        check_scored(backend, rng, np.stack([random_row(rng, 20_001, kind) for _ in range(2)]), n)


def test_given_tokens_in_poisoned_rows_match_the_oracle(backend):
    rng = np.random.default_rng(2)
    rows = np.stack([random_row(rng, 523) for _ in range(8)])
    rows[0, 0], rows[2, 522], rows[3, 300], rows[5] = NAN, NAN, INF, -INF
    for n in 0, 0, 3, 3:
        check_scored(backend, rng, rows, n)


def test_ranks_give_ties_to_the_lower_id(backend):
    logits = backend.floats([[-0.0, 7, 0, 7, -INF, -INF]] * 6)
    scored = lk.logprobs(logits, np.arange(6))
    assert scored.ranks.tolist() == [3, 1, 4, 2, 5, 6]
    assert scored.logprobs.tolist()[4:] == [-INF, -INF]
    scored.check()


def test_check_names_a_failed_row(backend):
    scored = lk.logprobs(backend.floats([[NAN, 0], [0, NAN]]), [-1, 0])
    with pytest.raises(ValueError, match="row 1 failed with INVALID_LOGITS"):
        scored.check()
