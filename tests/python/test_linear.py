"""`linear` against float64, on every back end."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import logitkit as lk
from backends import BF16, FLOAT_TYPES, LAYOUTS
from error_bounds import assert_within, wide
from linear_cases import ACTIVATIONS, assert_linear, check, factors, normal

each_type = pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
float_types = st.sampled_from(FLOAT_TYPES)


def sizes(most):
    """Any size, often tiny or a multiple of 8."""
    return st.integers(0, 3) | st.integers(1, most) | st.integers(1, most // 8).map(lambda n: 8 * n)


@settings(max_examples=250)
@given(
    tokens=st.tuples(sizes(300)) | st.lists(st.integers(0, 5), max_size=3).map(tuple),
    outputs=sizes(300),
    depth=sizes(300) | sizes(2600),
    types=st.tuples(float_types, float_types, st.none() | float_types, st.none() | float_types),
    layouts=st.dictionaries(
        st.sampled_from(["x", "weight", "bias", "c", "out"]), st.sampled_from(LAYOUTS)
    ),
    activation=st.sampled_from(list(ACTIVATIONS)),
    alpha=st.sampled_from([1, -0.7, 3]),
    softcap=st.sampled_from([None, None, 1.5, 30]),
    batch_invariant=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_shape_layout_and_option(backend, tokens, outputs, depth, types, seed, **options):
    rng = np.random.default_rng(seed)
    dtype, out_type, bias_type, c_type = types
    x, weight = factors(rng, np.array(tokens, int), outputs, depth, dtype)
    bias = None if bias_type is None else normal(rng, outputs, bias_type)
    if c_type is not None:
        options |= {"c": normal(rng, (*tokens, outputs), c_type), "beta": -1.3}
    check(backend, x, weight, bias, out_type=out_type, **options)


@each_type
@pytest.mark.parametrize("layout", ["dense", "transposed", "unaligned"])
def test_token_counts_across_every_tile(backend, dtype, layout):
    rng = np.random.default_rng(0)
    x, weight = factors(rng, 1100, 200, 328, dtype)
    bias = normal(rng, 200, dtype)
    for tokens in [1, 2, 5, 7, 9, 16, 17, 33, 64, 65, 97, 129, 193, 257, 1100]:
        check(backend, x[:tokens], weight, bias, activation="silu", layouts={"weight": layout})


@each_type
@pytest.mark.parametrize("activation", ["relu", "silu", "gelu_tanh", "gelu"])
def test_activations_keep_their_relative_accuracy_over_the_whole_range(backend, dtype, activation):
    every_bf16 = np.arange(2**16, dtype=np.uint16).view(BF16).astype(np.float32)
    z = np.concatenate([every_bf16, np.linspace(-15, 15, 20_001, dtype=np.float32)])
    ones = [backend.array(np.zeros(shape, dtype)) for shape in [(1, 8), (len(z), 8)]]
    result = lk.linear(*ones, backend.array(z), activation=activation, dtype="float32")
    with np.errstate(all="ignore"):
        exact = ACTIVATIONS[activation](wide(z))
        # Where the gate is tiny, rounding its exponent moves it by that exponent times 2^-22.
        exponent = np.abs(np.nan_to_num(np.log(exact / wide(z)), neginf=0))
        allowed = (6e-7 + 3e-7 * exponent) * np.abs(exact) + 2.0**-125 * np.abs(wide(z)) + 2.0**-149
    assert_within(backend.host(result)[0], exact, allowed)


@pytest.mark.parametrize(
    ("activation", "right"), [("gelu", -0.00404969), ("gelu_tanh", -0.00363739)]
)
@pytest.mark.parametrize(("tokens", "outputs"), [(1, 1), (3, 5), (16, 64), (300, 256)])
@each_type
def test_gelu_of_minus_3_is_the_same_at_every_shape(
    backend, dtype, tokens, outputs, activation, right
):
    x, weight = np.full((tokens, 8), -0.375, dtype), np.ones((outputs, 8), dtype)
    result = check(backend, x, weight, activation=activation, out_type=np.float32)
    np.testing.assert_allclose(result, right, rtol=3e-6)


@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_f16_ones_with_odd_sizes(backend, layout):
    x, weight = np.ones((3, 5), np.float16), np.ones((50_257, 5), np.float16)
    assert (check(backend, x, weight, layouts={"weight": layout}) == 5).all()


@each_type
@pytest.mark.parametrize("tokens", [1, 40, 300])
@pytest.mark.parametrize("depth", [1000, 28_672])
def test_long_sums_of_one_sign_keep_the_bound(backend, dtype, tokens, depth):
    x, weight = (
        np.abs(part) for part in factors(np.random.default_rng(1), tokens, 72, depth, dtype)
    )
    x[0], weight[:36] = 0.1, np.linspace(0.3, 0.9, 36)[:, None]  # Equal terms round alike.
    check(backend, x, weight, out_type=np.float32, batch_invariant=True)
    check(backend, x, weight, out_type=np.float32)
    check(backend, x, weight, batch_invariant=True)


@each_type
@pytest.mark.parametrize("layout", ["dense", "transposed"])
@pytest.mark.parametrize("tail", [2.0**-24, 0.99 * 2.0**-25, 0.99 * 2.0**-23])
def test_the_worst_roundings_keep_the_worst_case_bound(backend, dtype, layout, tail):
    """Each term of the tail is lost, or nearly doubled, while its running sum holds the peak."""
    x, weight = np.full((2, 8192), 2.0**-12, dtype), np.full((8, 8192), tail * 2**12, dtype)
    x[:, 0] = weight[:, 0] = 1
    arrays = backend.array(x), backend.laid_out(weight, layout)
    result = lk.linear(*arrays, dtype="float32", batch_invariant=True)
    exact = wide(x) @ wide(weight).T
    on_tensor_cores = backend.device == "cuda" and dtype != np.float32
    assert_within(backend.host(result), exact, (2e-5 if on_tensor_cores else 8e-6) * exact)


def test_f32_keeps_the_bits_that_tf32_drops(backend):
    x = np.full((130, 64), 1 + 2.0**-20, np.float32)
    assert (check(backend, x, np.eye(64, dtype=np.float32)) == x).all()


@each_type
def test_the_result_is_rounded_once(backend, dtype):
    x, weight = factors(np.random.default_rng(2), 20, 136, 96, dtype)
    options = {"activation": "gelu", "alpha": 0.3, "softcap": 2, "batch_invariant": True}
    unrounded = check(backend, x, weight, out_type=np.float32, **options)
    for out_type in FLOAT_TYPES[1:]:
        rounded = check(backend, x, weight, out_type=out_type, **options)
        np.testing.assert_array_equal(wide(rounded), wide(unrounded.astype(out_type)))


@each_type
@pytest.mark.parametrize("activation", list(ACTIVATIONS))
def test_infinities_and_nan_reach_their_own_row_or_column_alone(backend, dtype, activation):
    x, weight = factors(np.random.default_rng(3), 11, 70, 200, dtype)
    x[1, 199], x[4, 0], weight[2, 100], weight[69, 5] = np.nan, np.inf, np.nan, -np.inf
    result = wide(check(backend, x, weight, activation=activation))
    assert np.isfinite(np.delete(np.delete(result, [1, 4], 0), [2, 69], 1)).all()


@each_type
@pytest.mark.parametrize("outputs", [128, 131])
def test_c_is_unread_when_beta_is_0(backend, dtype, outputs):
    x, weight = factors(np.random.default_rng(4), 40, outputs, 64, dtype)
    assert np.isfinite(
        wide(check(backend, x, weight, c=np.full((40, outputs), np.nan, dtype)))
    ).all()


@each_type
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("tokens", "depth"), [(3, 4096), (150, 64), (600, 2200)])
def test_c_may_be_out(backend, dtype, layout, tokens, depth):
    rng = np.random.default_rng(5)
    x, weight = factors(rng, tokens, 192, depth, dtype)
    c = normal(rng, (tokens, 192), dtype)
    out = backend.laid_out(c, layout)
    lk.linear(backend.array(x), backend.array(weight), c=out, beta=0.5, activation="relu", out=out)
    assert_linear(backend.host(out), backend.device, x, weight, c=c, beta=0.5, activation="relu")


@each_type
@pytest.mark.parametrize("kept", [3, 8, 45, 130])
@pytest.mark.parametrize("depth", [64, 2048])
def test_tokens_may_be_unevenly_spaced(backend, dtype, kept, depth):
    rng = np.random.default_rng(8)
    x, weight = factors(rng, (3, 140), 136, depth, dtype)
    c = normal(rng, (3, 140, 136), dtype)
    whole, part = backend.array(c.copy()), np.s_[:, -kept:]
    out = whole[part]
    lk.linear(backend.array(x)[part], backend.array(weight), c=out, beta=1, out=out)
    result = backend.host(whole)
    assert_linear(result[part], backend.device, x[part], weight, c=c[part], beta=1)
    np.testing.assert_array_equal(wide(result[:, :-kept]), wide(c[:, :-kept]))


@each_type
def test_broadcast_arguments(backend, dtype):
    rng = np.random.default_rng(6)

    def spread(small, shape):
        array = backend.array(small)
        return np.broadcast_to(array, shape) if backend.device == "cpu" else array.expand(shape)

    shapes = [(4, 9, 72), (80, 72), (80,), (4, 9, 80)]
    for smaller in [
        [(4, 1, 72), (1, 72), (1,), (4, 1, 80)],
        [(1, 9, 1), (80, 1), (80,), (1, 1, 1)],
    ]:
        small = [normal(rng, shape, dtype) for shape in smaller]
        x, weight, bias, c = map(spread, small, shapes)
        result = backend.host(lk.linear(x, weight, bias, c=c, beta=2))
        x, weight, bias, c = map(np.broadcast_to, small, shapes)
        assert_linear(result, backend.device, x, weight, bias, c=c, beta=2)


@each_type
@pytest.mark.parametrize("layout", ["dense", "transposed", "unaligned"])
@pytest.mark.parametrize("out_type", ["float32", "bfloat16"])
def test_batch_invariant_rows_keep_their_bits(backend, dtype, layout, out_type):
    x, weight = factors(np.random.default_rng(7), 600, 264, 2312, dtype)
    weight = backend.laid_out(weight, layout)

    def rows(part, x_layout="dense"):
        tokens = backend.laid_out(x[part], x_layout)
        return wide(backend.host(lk.linear(tokens, weight, dtype=out_type, batch_invariant=True)))

    whole = rows(np.s_[:])
    for part in [np.s_[599], np.s_[5:13], np.s_[3:33], np.s_[100:165], np.s_[1:301]]:
        np.testing.assert_array_equal(rows(part), whole[part])
    np.testing.assert_array_equal(rows(np.s_[7:40], "transposed"), whole[7:40])


@each_type
@pytest.mark.parametrize("tokens", [1, 20, 70])
def test_host_parameters_may_begin_at_any_byte(backend, dtype, tokens):
    """As those of a checkpoint that is mapped from its file do."""
    if backend.device != "cpu":
        pytest.skip("a GPU's memory is not mapped from files")
    rng = np.random.default_rng(9)
    x, weight = factors(rng, tokens, 150, 77, dtype)
    bias = normal(rng, 150, dtype)

    def shifted(values):
        return np.frombuffer(b"abc" + values.tobytes(), dtype, offset=3).reshape(values.shape)

    for view in [shifted(weight), shifted(weight.T).T, shifted(weight.repeat(2, 1))[:, ::2]]:
        assert_linear(lk.linear(x, view, shifted(bias)), "cpu", x, weight, bias)


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize(("tokens", "outputs"), [(1, 9000), (700, 70), (90, 1000)])
def test_threads_change_no_bit(tokens, outputs):
    x, weight = factors(np.random.default_rng(8), tokens, outputs, 1500, np.float32)
    results = []
    for threads in [1, 2, 7]:
        lk.set_num_threads(threads)
        results.append(lk.linear(x, weight))
    assert_linear(results[0], "cpu", x, weight)
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)


@each_type
def test_the_result_has_the_inputs_kind_and_type_unless_told(backend, dtype):
    x, weight = (backend.array(np.ones(shape, dtype)) for shape in [(2, 3, 4), (5, 4)])
    result = lk.linear(x, weight)
    assert (type(result), result.dtype, tuple(result.shape)) == (type(x), x.dtype, (2, 3, 5))
    assert backend.host(lk.linear(x, weight, dtype=np.float32)).dtype == np.float32
    assert backend.host(lk.linear(x[0, 0], weight)).tolist() == [4] * 5
