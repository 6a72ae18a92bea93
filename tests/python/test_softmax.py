"""softmax, log_softmax and logsumexp, and the stages that make one."""

import numpy as np
import pytest

import error_bounds as bounds
import logitkit as lk
from backends import FLOAT_TYPES, LAYOUTS, flat_rows, peaked_rows

# Either side of each length at which a kernel or a chunk changes.
WIDTHS = [1, 3, 5, 8, 17, 64, 100, 256, 260, 781, 1024, 1028, 4099, 8192, 8200, 50_257]
LONG_WIDTHS = [128_256, 151_936, 262_144, 262_148, 1_000_003]


def check_family(backend, values, axis=-1, layout="dense", **options):
    x = backend.laid_out(values, layout)
    for op, check, reference in [
        (lk.softmax, bounds.assert_relative, bounds.softmax),
        (lk.log_softmax, bounds.assert_logarithm, bounds.log_softmax),
        (lk.logsumexp, bounds.assert_logarithm, bounds.logsumexp),
    ]:
        result = backend.host(op(x, axis, **options))
        assert result.dtype == options.get("dtype", values.dtype)
        check(result, reference(values, axis))


def check_both_axes(backend, values, **options):
    check_family(backend, values, **options)
    check_family(backend, np.ascontiguousarray(values.T), 0, **options)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_widths(backend, width, dtype):
    rows = int(np.clip(100_000 // width, 4, 301))
    check_both_axes(backend, flat_rows(np.random.default_rng(width), rows, width).astype(dtype))


@pytest.mark.parametrize("width", LONG_WIDTHS)
def test_long_rows(backend, width):
    rng = np.random.default_rng(width)
    ramp = np.linspace(-85, 0, width, dtype=np.float32)
    rows = [*peaked_rows(rng, 1, width), ramp, ramp / 40, -ramp, np.full(width, 0.1, np.float32)]
    check_both_axes(backend, np.stack(rows))
    check_family(backend, rows[0])


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("out_type", FLOAT_TYPES, ids=str)
def test_any_type_to_any(backend, dtype, out_type):
    for width in (40, 2048, 20_001):
        values = peaked_rows(np.random.default_rng(2), 8, width).astype(dtype)
        check_both_axes(backend, values, dtype=out_type)


@pytest.mark.parametrize("width", [7, 1000, 20_000])
def test_offsets_and_spreads(backend, width):
    rng = np.random.default_rng(3)
    offsets = np.array([0, 40, -40, 1e4, -1e7, 1e20, 3e38, -3e38])[:, None]
    check_both_axes(backend, (offsets + rng.uniform(-90, 0, (8, width))).astype(np.float32))
    check_both_axes(backend, rng.uniform(-3.4e38, 3.4e38, (4, width)).astype(np.float32))


@pytest.mark.parametrize("width", [2, 100, 1000, 40_000, 300_000])
@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_masked_and_nan_rows(backend, width, dtype):
    rng = np.random.default_rng(4)
    values = flat_rows(rng, 12, width)
    values[0] = -np.inf
    values[1, : width // 2] = -np.inf
    values[2, 1:] = -np.inf
    values[3, rng.random(width) < 0.9] = -np.inf
    values[4, 0] = values[5, -1] = np.nan
    values[6, width // 2] = -np.float32(np.nan)
    values[7, -1] = np.inf
    values[8, [0, -1]] = np.inf, np.nan
    values[9] = [-np.inf] * (width - 1) + [np.nan]
    values[10, [0, -1]] = np.inf
    check_both_axes(backend, values.astype(dtype))
    masked = values[1:4] == -np.inf
    assert not backend.host(lk.softmax(backend.array(values[1:3])))[masked[:2]].any()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(5, 6, 40), (2, 3, 9000), (700, 3, 12)], ids=str)
def test_layouts(backend, layout, shape):
    values = np.random.default_rng(5).normal(size=shape).astype(np.float32)
    for axis in range(3):
        check_family(backend, values, axis, layout)
        out = backend.laid_out(np.zeros(shape, np.float16), layout)
        assert lk.softmax(backend.array(values), axis, out=out) is out
        bounds.assert_relative(backend.host(out), bounds.softmax(values, axis))
        assert backend.poison_is_intact(out)


@pytest.mark.parametrize("shape", [(70, 300), (3, 30_000), (30_000, 8), (1, 300_000)], ids=str)
@pytest.mark.parametrize("op", [lk.softmax, lk.log_softmax])
def test_in_place(backend, op, shape):
    values = flat_rows(np.random.default_rng(6), *shape)
    for axis in (0, 1):
        x = backend.array(values)
        expected = backend.host(op(x, axis))
        np.testing.assert_array_equal(backend.host(op(x, axis, out=x)), expected)


def test_one_finite_element_among_65536(backend):
    values = np.full(65_536, -np.inf, np.float32)
    values[40_000] = 2
    np.testing.assert_array_equal(backend.host(lk.softmax(backend.array(values))), values == 2)
    assert lk.logsumexp(backend.array(values)).tolist() == 2


def test_log_softmax_of_equal_elements(backend):
    assert lk.log_softmax(backend.floats([-1e7] * 3)).tolist() == pytest.approx([-1.098612] * 3)
    zeros = backend.array(np.zeros(128_256, np.float16))
    assert (backend.host(lk.log_softmax(zeros)) == np.float16(-np.log(128_256))).all()


@pytest.mark.parametrize("width", [513, 781, 50_257])
@pytest.mark.parametrize("layout", ["dense", "unaligned"])
@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_zeros_are_uniform(backend, width, layout, dtype):
    result = lk.softmax(backend.laid_out(np.zeros((2, width), dtype), layout))
    bounds.assert_relative(backend.host(result), np.full((2, width), 1 / width))


@pytest.mark.parametrize("width", [5, 64, 1000, 8192, 50_257, 128_256])
def test_a_row_has_the_same_bits_in_any_batch(backend, width):
    x = backend.array(flat_rows(np.random.default_rng(7), 37, width))
    for op in (lk.softmax, lk.log_softmax):
        together = backend.host(op(x))
        for rows in (slice(0, 1), slice(33, 34), slice(5, 8)):
            np.testing.assert_array_equal(backend.host(op(x[rows])), together[rows])


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("layout", ["dense", "unaligned", "transposed"])
@pytest.mark.parametrize("shape", [(3, 40_000), (5, 60, 70), (300, 3)], ids=str)
def test_stages_make_a_softmax_of_a_split_row(backend, dtype, layout, shape):
    values = (30 + 3 * np.random.default_rng(8).normal(size=shape)).astype(dtype)
    pieces = np.array_split(values, 2, -1)
    parts = [backend.laid_out(piece, layout) for piece in pieces]
    top = np.maximum(*(backend.host(lk.max(part, -1)) for part in parts))
    shift = backend.array(-top)
    exps = [backend.laid_out(np.zeros(piece.shape, np.float32), layout) for piece in pieces]
    total = lk.sum_exp(parts[0], shift, exps[0]) + lk.sum_exp(parts[1], shift, exps[1])
    probabilities = [backend.host(lk.normalize(part, total, dtype=dtype)) for part in exps]
    bounds.assert_relative(np.concatenate(probabilities, -1), bounds.softmax(values))
    log_total = backend.array(np.log(backend.host(total)))
    logprobs = [backend.host(lk.log_normalize(part, shift, log_total)) for part in parts]
    bounds.assert_logarithm(np.concatenate(logprobs, -1), bounds.log_softmax(values))


def test_sum_exp_sums_before_it_rounds(backend):
    x = backend.array(np.zeros((2, 128_256), np.float16))
    total = lk.sum_exp(x, -20.0, x)  # Each term is 0 in f16.
    bounds.assert_relative(backend.host(total), np.full(2, 128_256 * np.exp(-20)))
    assert not backend.host(x).any()


def test_sum_exp_at_the_ends_of_the_range(backend):
    x = backend.floats([[88, 0, 1], [-np.inf] * 3, [1, np.inf, 1], [1, np.nan, 1], [50, 1, 1]])
    total = backend.host(lk.sum_exp(x, [0, 0, 0, 0, np.inf]))
    bounds.assert_relative(total, np.array([np.exp(88), 0, np.inf, np.nan, np.inf]))


@pytest.mark.parametrize("rows", [(1,), (3,), (2, 3), (20_000,)], ids=str)
def test_every_way_to_give_a_value_a_row(backend, rows):
    rng = np.random.default_rng(9)
    values = rng.normal(size=(*rows, 9)).astype(np.float32)
    shifts = rng.integers(-3, 3, rows)
    x, exact = backend.array(values), bounds.wide(values) + shifts[..., None] - 0.5
    for shift in [
        shifts.tolist(),
        shifts,
        shifts.astype(np.float64),
        np.asfortranarray(shifts.astype(np.float16)),
        *(backend.array(shifts.astype(dtype)) for dtype in FLOAT_TYPES),
        backend.floats(shifts)[..., None],
    ]:
        for log_total in (0.5, np.float32(0.5), backend.floats(0.5)):
            bounds.assert_logarithm(backend.host(lk.log_normalize(x, shift, log_total)), exact)
