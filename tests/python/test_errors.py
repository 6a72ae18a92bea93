"""Bad arguments raise, name the op and the argument, and change nothing."""

import numpy as np
import pytest

import logitkit as lk

INF, NAN = np.inf, np.nan
BAD_FILTERS = [
    *[("temperature", value) for value in (-1, NAN, INF, 1e60)],
    *[(name, value) for name in ("top_p", "min_p") for value in (-0.1, 1.1, NAN)],
    ("top_k", -2),
]


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *[(name, value, ValueError) for name, value in BAD_FILTERS],
        *[("repetition_penalty", value, ValueError) for value in (0, -1, NAN, INF)],
        ("presence_penalty", NAN, ValueError),
        ("frequency_penalty", -INF, ValueError),
        *[("penalty_window", value, ValueError) for value in (0, -1, 4097, 2**32 + 1)],
        ("penalty_window", 1.5, TypeError),
        ("min_tokens", -1, ValueError),
        ("logit_bias", {1: INF}, ValueError),
        ("logit_bias", {1: NAN}, ValueError),
        ("logit_bias", {-1: 0.0}, IndexError),
        ("logit_bias", {"1": 0.0}, TypeError),
        ("logit_bias", [1], TypeError),
        ("stop_token_ids", [-1], IndexError),
        ("stop_token_ids", 2, TypeError),
        ("top_k", 1.5, TypeError),
        ("penalty_window", True, TypeError),
        ("presence_penalty", 1e60, ValueError),
        ("temperature", "hot", TypeError),
        ("temperature", None, TypeError),
        ("penalize_prompt", "no", TypeError),
        ("seed", 1.5, TypeError),
        ("seed", True, TypeError),
    ],
)
def test_bad_params(name, value, error):
    with pytest.raises(error, match=f"SamplingParams: .*{name} must"):
        lk.SamplingParams(**{name: value})


@pytest.mark.parametrize(("name", "value"), BAD_FILTERS)
def test_bad_filters_write_nothing(backend, name, value):
    out = lk.Sampled(backend.array([7, 7], np.int32), backend.array([7, 7], np.int32))
    for spelled in [value, [1, value]]:
        with pytest.raises(ValueError, match=f"sample: {name} must"):
            lk.sample(backend.floats([[0, 1]] * 2), out=out, **{name: spelled})
    assert out.tokens.tolist() == out.status.tolist() == [7, 7]


def test_bad_arguments_to_sample(backend):
    logits = backend.floats(np.zeros((2, 40)))
    mask, bias = backend.array(np.ones((2, 2), np.int32)), backend.floats(np.zeros((2, 40)))
    pair = backend.array([0, 0], np.int32)
    for error, message, options in [
        (ValueError, "seed needs a position", {"seed": 1}),
        (ValueError, "position must be at least 0", {"seed": 1, "position": -1}),
        (ValueError, r"top_k must have shape \[2\], got \[3\]", {"top_k": [1, 2, 3]}),
        (TypeError, "top_k must be int32 or int64, got float32", {"top_k": backend.floats([1, 2])}),
        (ValueError, r"top_p must be from 0 to 1, got 1\.0000002", {"top_p": 1.0000002}),
        (TypeError, "top_k must be a number, a list or an array, got NoneType", {"top_k": None}),
        (ValueError, "temperature must hold real numbers", {"temperature": ["0", "1"]}),
        (ValueError, "softcap must be finite in f32 and at least", {"softcap": 0}),
        (ValueError, "logits must be at least 41 wide", {"vocab_size": 41}),
        (ValueError, "vocab_size must be 1 to 1048576, got 0", {"vocab_size": 0}),
        (ValueError, "mask must be at least 2 words wide", {"mask": mask[:, :1]}),
        (ValueError, "mask must have 2 rows", {"mask": mask[:1]}),
        (TypeError, "mask must be int32 or uint32, got bool", {"mask": bias > 0}),
        (ValueError, "bias must be at least 40 wide", {"bias": bias[:, :39]}),
        (ValueError, "bias must have 2 rows, be 1-D", {"bias": bias[:1]}),
        (ValueError, "mask_rows needs a mask", {"mask_rows": [0, 0]}),
        (ValueError, "bias_rows needs a bias", {"bias_rows": [0, 0]}),
        (IndexError, "logit_rows must be from 0 to 1, got -1", {"logit_rows": [-1]}),
        (IndexError, "mask_rows must be from -1 to 1, got 2", {"mask": mask, "mask_rows": [0, 2]}),
        (IndexError, "bias_rows must be from -1 to 1", {"bias": bias, "bias_rows": [-2, 0]}),
        (TypeError, "out must be a Sampled", {"out": (pair, pair)}),
        (ValueError, "out.tokens must not overlap out.status", {"out": lk.Sampled(pair, pair)}),
        (ValueError, r"out.tokens must have shape \[2\]", {"out": lk.Sampled(pair[:1], pair)}),
        (
            ValueError,
            "out.status must not overlap mask",
            {"out": lk.Sampled(pair, mask[0]), "mask": mask},
        ),
    ]:
        with pytest.raises(error, match=f"sample: {message}"):
            lk.sample(logits, **options)


def test_bad_logits(backend):
    for error, message, logits in [
        (TypeError, "logits must be float32, float16 or bfloat16, got int64", np.zeros(3, int)),
        (ValueError, "logits must have rank 1 or 2", np.zeros((1, 1, 3), np.float32)),
        (ValueError, "vocab_size must be 1 to 1048576, got 0", np.zeros((1, 0), np.float32)),
        (ValueError, "vocab_size must be 1 to 1048576", np.zeros(2**20 + 1, np.float32)),
    ]:
        with pytest.raises(error, match=f"sample: {message}"):
            lk.sample(backend.array(logits))


def test_a_failed_row_raises_by_default_on_the_cpu():
    with pytest.raises(ValueError, match="row 1 failed with NO_CANDIDATE"):
        lk.sample([[0.0], [-INF]])


def test_a_refused_call_leaves_every_slot_as_it_was(backend):
    params = lk.SamplingParams(seed=1, frequency_penalty=2)
    sampler, untouched = backend.sampler(50, 3), backend.sampler(50, 3)
    for one in sampler, untouched:
        one.start([0, 1], params, output=[[1], [2]])
    logits, other = backend.floats(np.zeros((2, 50))), lk.SamplingParams(seed=2)
    for error, message, call in [
        (IndexError, "start: slot must be from 0 to 2", lambda: sampler.start([0, 3], other)),
        (ValueError, "start: slots must be distinct", lambda: sampler.start([0, 0], other)),
        (IndexError, "start: prompt must", lambda: sampler.start([0, 1], other, [[1], [50]])),
        (IndexError, "start: output must", lambda: sampler.start(0, other, output=[-2])),
        (TypeError, "start: prompt must", lambda: sampler.start(0, other, "text")),
        (ValueError, "start: prompt must have rank 1", lambda: sampler.start(0, other, [[1]])),
        (
            ValueError,
            "start: prompt must hold a list",
            lambda: sampler.start([0, 1], other, [1, 2]),
        ),
        (ValueError, "start: params must have one item", lambda: sampler.start([0, 1], [other])),
        (TypeError, "start: params must be a SamplingParams", lambda: sampler.start(0, {})),
        (
            IndexError,
            "update: logit_bias must",
            lambda: sampler.update(0, lk.SamplingParams(logit_bias={50: 1})),
        ),
        (ValueError, "update: slot must have been started", lambda: sampler.update(2, other)),
        (ValueError, "step: slot must have been started", lambda: sampler.step(logits, [0, 2])),
        (IndexError, "step: slot must be from 0 to 2", lambda: sampler.step(logits, [0, -2])),
        (ValueError, "step: slots must be distinct", lambda: sampler.step(logits, [1, 1])),
        (ValueError, "step: slots must have shape", lambda: sampler.step(logits, [0])),
        (ValueError, "step: logits must be at least 50", lambda: sampler.step(logits[:, :49])),
        (IndexError, "append: tokens must", lambda: sampler.append([0, 1], [3, 50])),
        (ValueError, "append: tokens must have shape", lambda: sampler.append([0, 1], [3])),
        (ValueError, "append: tokens must have rows", lambda: sampler.append([0, 1], [[3], []])),
        (ValueError, "append: slots must be distinct", lambda: sampler.append([0, 0], [3, 3])),
    ]:
        with pytest.raises(error, match=f"Sampler.{message}"):
            call()
    for _ in range(20):
        assert sampler.step(logits).tokens.tolist() == untouched.step(logits).tokens.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"vocab_size": 0},
        {"vocab_size": 2**20 + 1},
        {"max_slots": 0},
        {"max_slots": 2**24 + 1},
        {"softcap": -1.0},
        {"device": "tpu"},
    ],
    ids=str,
)
def test_bad_samplers(options):
    with pytest.raises(ValueError, match=f"Sampler: {next(iter(options))} must"):
        lk.Sampler(**{"vocab_size": 8, "max_slots": 1, **options})


def test_a_gpu_that_is_not_there():
    with pytest.raises(RuntimeError, match="CUDA"):
        lk.Sampler(8, 1, f"cuda:{len(lk.cuda_devices())}")
    assert lk.sample([0.0, 1.0], temperature=0).tokens.tolist() == [1]


def test_bad_runtime_settings():
    with pytest.raises(ValueError, match="set_num_threads: count must be 1 to"):
        lk.set_num_threads(0)
    with pytest.raises(ValueError, match=f"set_cpu_isa: name must be one of {lk.cpu_isas()[0]}"):
        lk.set_cpu_isa("MMX")
