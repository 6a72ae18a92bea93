"""What the softmax family and the reductions refuse, and the kinds of array they return."""

import re

import numpy as np
import pytest
import torch

import logitkit as lk

# Each is called with x of shape [2, 3], and `like` and `by_row` to write to.
REFUSED = [
    (
        lambda x, like, by_row: lk.softmax(x, 2, out=like),
        IndexError,
        "softmax: axis must be from -2 to 1",
    ),
    (lambda x, like, by_row: lk.log_softmax(x, -3, out=like), IndexError, "got -3"),
    (lambda x, like, by_row: lk.softmax(x, None, out=like), TypeError, "axis must be an integer"),
    (lambda x, like, by_row: lk.softmax(x, (0, 1), out=like), TypeError, "got tuple"),
    (lambda x, like, by_row: lk.softmax(x[0, 0, ...]), IndexError, "got -1 for shape []"),
    (lambda x, like, by_row: lk.sum(x, 2**40, out=by_row), IndexError, "sum: axis must be from"),
    (
        lambda x, like, by_row: lk.sum(x, (1, -1), out=by_row),
        ValueError,
        "no axis twice, got [1, -1]",
    ),
    (lambda x, like, by_row: lk.sum(x, [1] * 9, out=by_row), ValueError, "at most 8 axes"),
    (lambda x, like, by_row: lk.max(x, 1.0, out=by_row), TypeError, "axis must be an integer"),
    (lambda x, like, by_row: lk.max(x, True, out=by_row), TypeError, "got bool"),
    (
        lambda x, like, by_row: lk.max(x[:, :0], 1, out=by_row),
        ValueError,
        "max: x must not be empty",
    ),
    (lambda x, like, by_row: lk.argmax(x[:0]), ValueError, "argmax: x must not be empty"),
    (
        lambda x, like, by_row: lk.argmax(x, 1, out=by_row),
        TypeError,
        "out must be int64, got float32",
    ),
    (
        lambda x, like, by_row: lk.sum(x, 0, out=by_row),
        ValueError,
        "out must have shape [3], got [2]",
    ),
    (
        lambda x, like, by_row: lk.sum(x, 1, keepdims=True, out=by_row),
        ValueError,
        "shape [2, 1], got [2]",
    ),
    (lambda x, like, by_row: lk.sum(like, 1, out=like[:, 0]), ValueError, "out must not overlap x"),
    (lambda x, like, by_row: lk.exp(x, out=like.T), ValueError, "exp: out must have shape [2, 3]"),
    (
        lambda x, like, by_row: lk.exp(like[:, 1:], out=like[:, :2]),
        ValueError,
        "must not overlap x",
    ),
    (lambda x, like, by_row: lk.tanh(x, dtype="float16", out=like), TypeError, "as dtype says"),
    (lambda x, like, by_row: lk.tanh(x, dtype="float64"), ValueError, "dtype must be one of"),
    (
        lambda x, like, by_row: lk.exp(x > 0, out=like),
        TypeError,
        "x must be float32, float16 or bfloat16, got bool",
    ),
    (lambda x, like, by_row: lk.softmax([[1.0, 2.0]]), TypeError, "np.asarray(values, 'float32')"),
    (lambda x, like, by_row: lk.sum(np.ones(3)), TypeError, "got float64: convert it"),
    *(
        (
            lambda x, like, by_row, cap=cap: lk.softcap(x, cap, out=like),
            ValueError,
            "cap must be finite",
        )
        for cap in (0, -1, np.nan, np.inf, 1e39, 1e-40)
    ),
    (lambda x, like, by_row: lk.softcap(x, None, out=like), TypeError, "cap must be a real number"),
    (
        lambda x, like, by_row: lk.sum_exp(x, [1, 2, 3], like, out=by_row),
        ValueError,
        "shape [2] or [2, 1], got [3]",
    ),
    (
        lambda x, like, by_row: lk.sum_exp(x, None, like, out=by_row),
        TypeError,
        "sum_exp: shift must be a number",
    ),
    (
        lambda x, like, by_row: lk.sum_exp(x, by_row, like, out=by_row),
        ValueError,
        "out must not overlap shift",
    ),
    (
        lambda x, like, by_row: lk.sum_exp(x, 0, like, out=like[:, 0]),
        ValueError,
        "exps must not overlap out",
    ),
    (
        lambda x, like, by_row: lk.sum_exp(x, 0, like[:1], out=by_row),
        ValueError,
        "exps must have shape [2, 3]",
    ),
    (
        lambda x, like, by_row: lk.normalize(x, like[:, 0], out=like),
        ValueError,
        "out must not overlap total",
    ),
    (
        lambda x, like, by_row: lk.normalize(x[0, 0, ...], 1),
        ValueError,
        "exps must have at least one axis",
    ),
    (
        lambda x, like, by_row: lk.log_normalize(x, 0, x, out=like),
        ValueError,
        "log_total must be a scalar or one",
    ),
]


@pytest.mark.parametrize(("call", "kind", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_refused_with_nothing_written(backend, call, kind, message):
    x, like, by_row = (backend.floats(np.full(shape, 7)) for shape in [(2, 3), (2, 3), 2])
    with pytest.raises(kind, match=re.escape(message)):
        call(x, like, by_row)
    assert (like == 7).all()
    assert (by_row == 7).all()


def test_outputs_that_cannot_be_written():
    x = np.ones((2, 3), np.float32)
    with pytest.raises(ValueError, match="out must be writable"):
        lk.exp(x, out=np.broadcast_to(np.float32(0), (2, 3)))
    with pytest.raises(ValueError, match="out must not be broadcast"):
        lk.exp(x, out=torch.zeros(3).expand(2, 3))


def test_a_broadcast_past_the_limit_is_refused_at_once():
    with pytest.raises(ValueError, match=re.escape("at most 2^40 elements")):
        lk.sum(np.broadcast_to(np.float32(1), (2**21, 2**20)))


def test_a_gradient_is_refused():
    with pytest.raises(ValueError, match="softmax: x must not need a gradient"):
        lk.softmax(torch.ones(3, requires_grad=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_tensors_give_tensors(dtype):
    x = torch.tensor([[1, 2], [4, 3]], dtype=dtype)
    torch.testing.assert_close(lk.softmax(x), x.softmax(-1))
    torch.testing.assert_close(lk.exp(x, dtype=torch.float32), x.float().exp())
    torch.testing.assert_close(lk.argmax(x, 1), x.argmax(1))
    torch.testing.assert_close(lk.sum(x), x.sum())


def test_a_new_result_lies_in_memory_as_its_input_does(backend):
    values = np.random.default_rng(0).normal(size=(2, 1, 3, 4)).astype(np.float32)
    x = backend.array(values).swapaxes(0, 3).swapaxes(0, 2)
    result = lk.tanh(x)
    np.testing.assert_allclose(backend.host(result), np.tanh(backend.host(x)), 1e-6)
    restored = result.swapaxes(0, 2).swapaxes(0, 3)
    assert restored.flags.c_contiguous if backend.device == "cpu" else restored.is_contiguous()
