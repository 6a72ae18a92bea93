"""The calls beyond a plain draw refuse bad arguments, and then change no slot and no output."""

import dataclasses
from functools import partial

import numpy as np
import pytest

import logitkit as lk
from every_call import arrays_of, assert_same
from mirror import Mirror

INF, NAN = np.inf, np.nan
WIDTH = 40
BAD_SLOTS = [
    (IndexError, "slot", {"slots": [0, 4]}),
    (IndexError, "slot", {"slots": [0, -2]}),
    (ValueError, "started", {"slots": [0, 3]}),
    (ValueError, "slots", {"slots": [0]}),
]
BAD_DRAFTS = [
    (IndexError, "drafts", {"drafts": [[1, 2], [3, WIDTH]]}),
    (IndexError, "drafts", {"drafts": [[1, 2], [-2, 3]]}),
    (ValueError, "drafts|logits", {"drafts": [[1], [2]]}),
    (ValueError, "drafts|logits|slots", {"drafts": [[1, 2]]}),
    (ValueError, "drafts", {"drafts": [1, 2]}),
    (TypeError, "drafts", {"drafts": np.ones((2, 2), np.float32)}),
]
BAD_LOGPROB_OPTIONS = [
    (ValueError, "top_logprobs", {"top_logprobs": -1, "out": None}),
    (ValueError, "top_logprobs", {"top_logprobs": 1025, "out": None}),
    (TypeError, "top_logprobs", {"top_logprobs": 1.5, "out": None}),
    (TypeError, "top_logprobs", {"top_logprobs": True, "out": None}),
    (ValueError, "top_", {"top_logprobs": 3}),
    (ValueError, "top_", {"top_logprobs": 0}),
]


@pytest.fixture
def mirror(backend):
    """Three started slots of four, which the test must leave as they are."""
    mirror = Mirror(backend, np.random.default_rng(0), WIDTH, 4)
    for slot in range(3):
        mirror.start(slot, lk.SamplingParams(frequency_penalty=2, seed=slot), output=[slot])
    yield mirror
    mirror.check_slots()


def sevens(backend, *shape, dtype=np.float32):
    return backend.array(np.full(shape, 7, dtype))


def integers(backend, *shape):
    return sevens(backend, *shape, dtype=np.int32)


def assert_refused(backend, op, call, good, cases):
    """Each case changes some of the good arguments."""

    def outputs():
        results = [good[name] for name in ("out", "status") if name in good]
        return [array for result in results for array in arrays_of(backend, result)]

    before = outputs()
    for error, named, changes in cases:
        with pytest.raises(error, match=f"{op}: .*({named})"):
            call(**good | changes)
        assert_same(outputs(), before)


def bad_tables(backend, logits):
    """For a call with two requests of three rows."""
    mask = integers(backend, 6, 2)
    return [
        (ValueError, "logits", {"logits": logits[..., :-1]}),
        (ValueError, "logits", {"logits": logits[None]}),
        (TypeError, "logits", {"logits": integers(backend, 2, 3, WIDTH)}),
        (ValueError, "mask", {"mask": mask[:5]}),
        (ValueError, "mask", {"mask": mask[:, :1]}),
        (ValueError, "mask", {"mask": mask.reshape(3, 2, 2)}),
        (ValueError, "mask_rows", {"mask": mask, "mask_rows": [0, 0, 0]}),
        (IndexError, "mask_rows", {"mask": mask, "mask_rows": [0, 6]}),
        (ValueError, "bias", {"bias": sevens(backend, 3, WIDTH)}),
        (ValueError, "bias_rows", {"bias_rows": [0, 0]}),
        (IndexError, "logit_rows", {"logit_rows": [[0, 1, 2], [6, 4, 5]]}),
        (ValueError, "logit_rows", {"logit_rows": [0, 1, 2, 3, 4]}),
    ]


def bad_fields(backend, out):
    """An `out` with each of its arrays missing, too short, of a wrong type, or also another."""
    arrays = {field.name: getattr(out, field.name) for field in dataclasses.fields(out)}
    arrays = {name: array for name, array in arrays.items() if array is not None}
    cases = [(TypeError, "out", {"out": tuple(arrays.values())})]
    for name, array in arrays.items():
        others = [one for one in arrays.values() if one is not array]
        twins = [one for one in others if (one.shape, one.dtype) == (array.shape, array.dtype)]
        for error, bad in [
            ((TypeError, ValueError), None),
            (ValueError, array[:1]),
            (TypeError, sevens(backend, *array.shape, dtype=np.float16)),
            *[(ValueError, twin) for twin in twins],
        ]:
            cases.append((error, f"{name}|top_", {"out": dataclasses.replace(out, **{name: bad})}))
    return cases


def sampled(backend, *shape):
    return lk.Sampled(
        tokens=integers(backend, *shape),
        status=integers(backend, shape[0]),
        logprobs=sevens(backend, *shape),
        top_tokens=integers(backend, *shape, 2),
        top_logprobs=sevens(backend, *shape, 2),
        counts=integers(backend, shape[0]) if len(shape) == 2 else None,
    )


@pytest.mark.parametrize("op", ["step", "sample"])
def test_bad_logprob_options(backend, mirror, op):
    logits, out = sevens(backend, 2, WIDTH), sampled(backend, 2)
    call = mirror.sampler.step if op == "step" else partial(lk.sample, seed=1, position=0)
    good = {"logits": logits, "logprobs": True, "top_logprobs": 2, "out": out}
    cases = [
        *BAD_LOGPROB_OPTIONS,
        *bad_fields(backend, out),
        (ValueError, "logprobs_mode", {"logprobs_mode": "cooked"}),
        (ValueError, "logprobs", {"logprobs": False}),
        (ValueError, "counts", {"out": dataclasses.replace(out, counts=integers(backend, 2))}),
        (ValueError, "overlap", {"out": dataclasses.replace(out, top_logprobs=logits[:, :2])}),
    ]
    assert_refused(backend, op, call, good, cases)


def test_bad_arguments_to_logprobs(backend):
    logits = sevens(backend, 2, WIDTH)
    out = lk.Scored(
        **{name: sevens(backend, 2) for name in ("logprobs", "entropy")},
        **{name: integers(backend, 2) for name in ("ranks", "status")},
        top_tokens=integers(backend, 2, 2),
        top_logprobs=sevens(backend, 2, 2),
    )
    good = {"logits": logits, "targets": [0, 1], "top_logprobs": 2, "out": out}
    cases = [
        *BAD_LOGPROB_OPTIONS,
        *bad_fields(backend, out),
        (IndexError, "targets", {"targets": [0, WIDTH]}),
        (IndexError, "targets", {"targets": [0, -2]}),
        (IndexError, "targets", {"targets": [0, 5], "vocab_size": 5}),
        (ValueError, "targets", {"targets": [0]}),
        (TypeError, "targets", {"targets": sevens(backend, 2)}),
        *[(ValueError, "temperature", {"temperature": bad}) for bad in (-1, INF, [1, NAN], [1])],
        (ValueError, "softcap", {"softcap": 0}),
        (ValueError, "logits", {"vocab_size": WIDTH + 1}),
        (ValueError, "logits", {"logits": logits[None]}),
        (ValueError, "overlap", {"out": dataclasses.replace(out, entropy=logits[:, 0])}),
    ]
    assert_refused(backend, "logprobs", lk.logprobs, good, cases)


def test_bad_arguments_to_process(backend, mirror):
    logits, out = sevens(backend, 2, 3, WIDTH), sevens(backend, 2, 3, WIDTH)
    good = {"logits": logits, "slots": [0, 1], "drafts": [[1, 2], [3, 4]], "out": out}
    good["status"] = integers(backend, 2, 3)
    cases = [
        *BAD_SLOTS,
        *BAD_DRAFTS,
        *bad_tables(backend, logits),
        (ValueError, "through", {"through": "draw"}),
        ((TypeError, ValueError), "dtype|out", {"dtype": "int32", "out": None}),
        ((TypeError, ValueError), "dtype|out", {"dtype": "float64", "out": None}),
        ((TypeError, ValueError), "dtype", {"dtype": "float16"}),
        (ValueError, "logits|drafts", {"drafts": None}),
        (ValueError, "out", {"out": out[:, :2]}),
        (ValueError, "out", {"out": out[..., :-1]}),
        (TypeError, "out", {"out": integers(backend, 2, 3, WIDTH)}),
        (ValueError, "status", {"status": integers(backend, 2)}),
        (ValueError, "overlap|logit_rows", {"logits": out, "logit_rows": [5, 4, 3, 2, 1, 0]}),
        (ValueError, "overlap", {"bias": out}),
    ]
    assert_refused(backend, "process", mirror.sampler.process, good, cases)


def test_an_output_that_partly_overlaps_its_logits_is_refused(backend, mirror):
    storage = sevens(backend, 3, WIDTH + 1)
    for call in mirror.sampler.process, mirror.sampler.probs:
        for out in storage[1:, :WIDTH], storage[:2, 1:], storage[::2, :WIDTH]:
            with pytest.raises(ValueError, match="overlap"):
                call(storage[:2, :WIDTH], out=out)
    assert np.all(backend.host(storage) == 7)


def test_bad_arguments_to_probs(backend, mirror):
    logits, out = sevens(backend, 2, WIDTH + 1), sevens(backend, 2, WIDTH)
    good = {"logits": logits, "out": out, "status": integers(backend, 2)}
    cases = [
        *BAD_SLOTS,
        (ValueError, "logits", {"logits": logits[:, :-2]}),
        (ValueError, "logits", {"logits": logits[None]}),
        (ValueError, "out", {"out": sevens(backend, 2, WIDTH + 1)}),
        (TypeError, "out", {"out": sevens(backend, 2, WIDTH, dtype=np.float16)}),
        (ValueError, "status", {"status": integers(backend, 3)}),
        (IndexError, "logit_rows", {"logit_rows": [0, 2]}),
        (ValueError, "overlap", {"bias": out}),
    ]
    assert_refused(backend, "probs", mirror.sampler.probs, good, cases)


def test_bad_arguments_to_verify(backend, mirror):
    logits, q = sevens(backend, 2, 3, WIDTH), sevens(backend, 2, 2, WIDTH)
    out = sampled(backend, 2, 3)
    good = {"logits": logits, "drafts": [[1, 2], [3, 4]], "slots": [0, 1], "out": out}
    good |= {"logprobs": True, "top_logprobs": 2}
    too_many = {"logits": sevens(backend, 2, 257, WIDTH), "drafts": [[1] * 256] * 2, "out": None}
    cases = [
        *BAD_SLOTS,
        *BAD_DRAFTS,
        *BAD_LOGPROB_OPTIONS,
        *bad_tables(backend, logits),
        *bad_fields(backend, out),
        (ValueError, "distinct", {"slots": [1, 1]}),
        (ValueError, "255", too_many),
        (ValueError, "count as top_logprobs", {"logprobs": 5}),
        *[
            (ValueError, "draft_probs", {"draft_probs": bad})
            for bad in (q[:1], q[:, :1], q[..., :-1], q[0], logits)
        ],
        (TypeError, "draft_probs", {"draft_probs": integers(backend, 2, 2, WIDTH)}),
        (ValueError, "overlap", {"drafts": out.tokens[:, :2]}),
    ]
    assert_refused(backend, "verify", mirror.sampler.verify, good, cases)


def test_bad_arguments_to_beam_candidates(backend, mirror):
    logits = sevens(backend, 2, 3, WIDTH)
    out = lk.BeamCandidates(
        parents=integers(backend, 2, 4),
        tokens=integers(backend, 2, 4),
        scores=sevens(backend, 2, 4),
        status=integers(backend, 2),
    )
    good = {"logits": logits, "slots": [[0, 1, 2]] * 2, "scores": [[0.0] * 3] * 2}
    good |= {"n": 4, "out": out}
    too_many = {"logits": sevens(backend, 1, 1025, WIDTH), "slots": [[0] * 1025], "out": None}
    cases = [
        *bad_tables(backend, logits),
        *bad_fields(backend, out),
        (IndexError, "slot", {"slots": [[0, 1, 2], [0, 1, 4]]}),
        (ValueError, "started", {"slots": [[0, 1, 2], [0, 1, 3]]}),
        (ValueError, "slots", {"slots": [0, 1]}),
        (ValueError, "scores", {"scores": [[0.0] * 2] * 2}),
        *[(ValueError, "scores", {"scores": [[0, 0, 0], [0, 0, bad]]}) for bad in (NAN, INF)],
        *[(ValueError, "n must", {"n": bad, "out": None}) for bad in (-1, 1025)],
        (ValueError, "out", {"n": 3}),
        (ValueError, "1024", too_many | {"scores": [[0.0] * 1025]}),
        (ValueError, "overlap", {"scores": out.scores[:, :3]}),
    ]
    assert_refused(backend, "beam_candidates", mirror.sampler.beam_candidates, good, cases)


def test_bad_arguments_to_copy(backend, mirror):
    good = {"dst": [0, 1], "src": [1, 2], "status": integers(backend, 2)}
    small, wide = backend.sampler(WIDTH, 2), backend.sampler(WIDTH + 1, 4)
    small.start([0, 1], lk.SamplingParams())
    wide.start([1, 2], lk.SamplingParams())
    cases = [
        *[(IndexError, side, {side: [0, bad]}) for side in ("dst", "src") for bad in (-2, 4)],
        (ValueError, "distinct", {"dst": [0, 0]}),
        (ValueError, "started", {"src": [1, 3]}),
        (ValueError, "src", {"src": [1]}),
        (TypeError, "src", {"src": sevens(backend, 2)}),
        (ValueError, "dst", {"dst": [[0, 1]]}),
        (ValueError, "seeds", {"seeds": [1]}),
        (TypeError, "seeds", {"seeds": sevens(backend, 2)}),
        (ValueError, "status", {"status": integers(backend, 1)}),
        (TypeError, "source", {"source": "other"}),
        (IndexError, "src", {"source": small}),
        (ValueError, "source", {"source": wide}),
        (IndexError, "src", {"dst": [3, 0], "src": [0, 4]}),
    ]
    assert_refused(backend, "copy", mirror.sampler.copy, good, cases)
    with pytest.raises(ValueError, match="started"):
        mirror.sampler.step(sevens(backend, 1, WIDTH), [3])
