"""What `linear` refuses."""

import re

import numpy as np
import pytest
import torch

import logitkit as lk

F16, F32 = np.float16, np.float32

# Each changes a call on x [2, 4], weight [3, 4] and out [2, 3]. Tuples are arrays to make.
REFUSED = [
    ({"weight": ((3, 5), F32)}, ValueError, "[N, 4] to match x of shape [2, 4], got [3, 5]"),
    ({"weight": ((4, 3), F32)}, ValueError, "pass its transpose"),
    ({"weight": ((4,), F32)}, ValueError, "weight must have shape [N, K], got [4]"),
    ({"weight": ((1, 3, 4), F32)}, ValueError, "got [1, 3, 4]"),
    ({"x": ((), F32)}, ValueError, "x must have shape [..., K], got []"),
    ({"weight": ((3, 4), F16)}, TypeError, "weight must have x's type, float32, got float16"),
    ({"x": ((2, 4), np.int32)}, TypeError, "x must be float32, float16 or bfloat16, got int32"),
    ({"weight": ((3, 4), np.float64)}, TypeError, "got float64: convert it"),
    ({"weight": [[1.0] * 4] * 3}, TypeError, "weight must be an array"),
    ({"weight": None}, TypeError, "got NoneType"),
    ({"bias": ((4,), F32)}, ValueError, "bias must have shape [3], got [4]"),
    ({"bias": ((1, 3), F32)}, ValueError, "bias must have shape [3], got [1, 3]"),
    ({"bias": ((3,), np.int64)}, TypeError, "bias must be float32"),
    ({"c": ((3,), F32), "beta": 1}, ValueError, "c must have shape [2, 3], got [3]"),
    ({"c": ((3, 2), F32)}, ValueError, "c must have shape [2, 3], got [3, 2]"),
    ({"beta": 0.5}, ValueError, "c must be given unless beta is 0, got beta 0.5"),
    ({"alpha": np.nan}, ValueError, "alpha must be finite"),
    ({"alpha": 1e39}, ValueError, "alpha must be finite in f32"),
    ({"alpha": "2"}, TypeError, "alpha must be a real number, got str"),
    ({"beta": np.inf, "c": ((2, 3), F32)}, ValueError, "beta must be finite"),
    ({"softcap": 0}, ValueError, "softcap must be finite in f32 and at least"),
    ({"softcap": -30}, ValueError, "got -30"),
    ({"activation": "swish"}, ValueError, "'relu', 'silu', 'gelu_tanh', 'gelu', got 'swish'"),
    ({"batch_invariant": 2}, ValueError, "batch_invariant must be True or False"),
    ({"dtype": "float16"}, TypeError, "out must be float16, as dtype says, got float32"),
    ({"dtype": "float64"}, ValueError, "dtype must be one of"),
    ({"x": ((5, 4), F32)}, ValueError, "out must have shape [5, 3], got [2, 3]"),
]


@pytest.mark.parametrize(("changes", "error", "message"), REFUSED)
def test_bad_arguments_are_named_and_nothing_is_written(backend, changes, error, message):
    arguments = {"x": ((2, 4), F32), "weight": ((3, 4), F32)} | changes
    for name, value in arguments.items():
        if isinstance(value, tuple):
            arguments[name] = backend.array(np.ones(*value))
    out = backend.floats(np.full((2, 3), 7))
    with pytest.raises(error, match=f"^linear: .*{re.escape(message)}"):
        lk.linear(**arguments, out=out)
    assert (backend.host(out) == 7).all()


def test_an_out_that_overlaps_an_input_is_refused(backend):
    memory, other = (backend.floats(np.ones((5, 4))) for _ in range(2))
    out, square = memory[:4], other[:4]
    for name, arguments in [
        ("x", {"x": out, "weight": square}),
        ("weight", {"x": square, "weight": memory[1:]}),
        ("bias", {"x": square, "weight": square, "bias": memory[3]}),
        ("c", {"x": square, "weight": square, "c": memory[1:], "beta": 1}),
        ("c", {"x": square, "weight": square, "c": out.T, "beta": 1}),
    ]:
        with pytest.raises(ValueError, match=f"out must not overlap {name}"):
            lk.linear(**arguments, out=out)
    assert (backend.host(memory) == 1).all()


def test_a_broadcast_depth_past_the_limit_is_refused():
    ones = np.broadcast_to(F16(1), (1, 2**61))
    with pytest.raises(ValueError, match=r"K must be at most 2\^40"):
        lk.linear(ones, ones)


def test_a_layers_parameters_need_gradients_off():
    layer, x = torch.nn.Linear(4, 3), torch.ones(2, 4)
    with pytest.raises(ValueError, match=r"weight .*grad"):
        lk.linear(x, layer.weight, layer.bias)
    with torch.no_grad():
        torch.testing.assert_close(lk.linear(x, layer.weight, layer.bias), layer(x))


def test_arrays_on_two_devices_are_refused(cuda):
    x = cuda.floats(np.ones((2, 2)))
    with pytest.raises(ValueError, match="weight must be on cuda:0, got cpu"):
        lk.linear(x, x.cpu())
    with pytest.raises(ValueError, match="bias must be on cuda:0, got cpu"):
        lk.linear(x, x, x[0].cpu())
