"""Array ops on cases small enough to write out, and the kinds of argument they take."""

import numpy as np
import pytest
import torch

import logitkit as lk
from array_trial import Trial


def test_defaults(backend):
    x = backend.array([[1, 4], [3, 2]], np.int32)
    assert lk.concatenate((x, x[:1])).tolist() == [[1, 4], [3, 2], [1, 4]]
    assert lk.stack([x[0], x[1]]).tolist() == [[1, 4], [3, 2]]
    assert lk.flatten([x.T]).tolist() == [1, 3, 4, 2]
    assert [row.tolist() for row in lk.unstack(x)] == [[1, 4], [3, 2]]
    assert lk.take(x, [-1, 1]).tolist() == [2, 4]
    assert lk.repeat(x, 2).tolist() == [1, 1, 4, 4, 3, 3, 2, 2]
    assert lk.is_max(x).tolist() == [[0, 1], [0, 0]]
    assert lk.one_hot(x[1], 3).tolist() == [[0, 0, 0], [0, 0, 1]]
    lk.swap_slices([x], [1])
    assert lk.fill_upper(x, 0).tolist() == [[0, 0], [1, 0]]
    assert lk.fill_lower(x, 5).tolist() == [[5, 0], [5, 5]]


def test_concatenate_into_a_column_major_out(backend):
    memory = backend.floats(np.zeros(6))
    rows = [backend.floats([[1, 2, 3]]), backend.floats([[4, 5, 6]])]
    lk.concatenate(rows, out=memory.reshape(3, 2).T)
    assert memory.tolist() == [1, 4, 2, 5, 3, 6]


def test_take_from_a_column(backend):
    assert lk.take(backend.floats([[1, 9], [2, 9], [3, 9]])[:, 0], [2, 0], 0).tolist() == [3, 1]


@pytest.mark.parametrize("diagonal", [0, 2**63 - 1, 1 - 2**63])
@pytest.mark.parametrize("op", ["fill_lower", "fill_upper"])
def test_fill_of_70000_matrices(backend, op, diagonal):
    trial = Trial(backend, 0, np.float32, layout="dense")
    trial.check_fill(op, trial.writable((70_000, 2, 2)), 7, diagonal)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int64", 2**63 - 1),
        ("int64", -(2**63)),
        ("uint64", 2**64 - 1),
        ("int8", -128),
        ("int8", -2.9),
        ("bool", float("nan")),
        ("float16", 1e9),
        ("bfloat16", 1 + 2**-8 + 2**-40),
        ("float64", 0.1),
    ],
)
def test_a_fill_value_is_converted_as_by_cast(backend, dtype, value):
    trial = Trial(backend, 0, dtype)
    trial.check_fill("fill_upper", trial.writable((3, 3)), value, 0)


def test_sums_are_wider_than_their_terms(backend):
    def total(values, source, **options):
        return lk.sum_of([backend.array([value], source) for value in values], **options).item()

    assert total([2048, 1, 1], np.float16) == 2050
    assert total([2**24, 1, 1], np.float32) == 2**24
    assert total([2**24, 1, 1], np.float32, dtype="float64") == 2**24 + 2
    assert total([2**62, 1], np.int64) == 2**62 + 1
    assert total([100, 100], np.int8) == -56
    assert total([100, 100], np.int8, dtype="int32") == 200
    assert total([True, True], bool, dtype="int8") == 2
    assert lk.mean_of([backend.array([60_000], np.float16)] * 3).item() == 60_000


def test_views_that_interleave_are_separate_arrays(backend):
    x = backend.array([[0, 1, 2, 3], [4, 5, 6, 7]])
    lk.swap(x[:, :2], x[:, 2:])
    assert x.tolist() == [[2, 3, 0, 1], [6, 7, 4, 5]]
    lk.swap_slices([x[:, 0], x[:, 2:]], [1])
    assert x.tolist() == [[6, 3, 4, 5], [2, 7, 0, 1]]
    lk.unstack(x[:, 2:], out=[x[:, 0], x[:, 1]])
    assert x.tolist() == [[4, 0, 4, 5], [5, 1, 0, 1]]
    flat = x.reshape(-1)
    lk.cast(flat[::2], out=flat[1::2])
    assert flat.tolist() == [4, 4, 4, 4, 5, 5, 0, 0]


def test_swap_with_itself_does_nothing(backend):
    x = backend.array([[0, 1], [2, 3]])
    lk.swap(x, x)
    assert x.tolist() == [[0, 1], [2, 3]]


def test_new_results_are_copies(backend):
    x = backend.floats([[1, 2]])
    for result in (*lk.unstack(x), lk.cast(x), lk.tile(x, 1), lk.flatten([x]), lk.sum_of([x])):
        result[...] = 0
    assert x.tolist() == [[1, 2]]


def test_lists_and_scalars_are_read_as_numpy_reads_them():
    for op, arguments in [
        ("concatenate", ([[1, 2], [3]],)),
        ("stack", ([0.1, 2.5],)),
        ("tile", ([[True], [False]], 2)),
        ("take", ([0.1, 0.2], 1)),
        ("repeat", (2**40, 3)),
    ]:
        result = getattr(lk, op)(*arguments)
        assert isinstance(result, np.ndarray)
        np.testing.assert_array_equal(result, getattr(np, op)(*arguments), strict=True)
    np.testing.assert_array_equal(lk.one_hot([1, 0], 2), np.float32([[0, 1], [1, 0]]), strict=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.bfloat16, torch.float64], ids=str)
def test_tensors_give_tensors(dtype):
    x = torch.tensor([[1, 0], [4, 3]]).to(dtype)
    torch.testing.assert_close(lk.concatenate([x, x]), torch.cat([x, x]))
    torch.testing.assert_close(lk.unstack(x, 1), x.unbind(1))
    torch.testing.assert_close(lk.take(x, 2), x[1, 0])
    torch.testing.assert_close(lk.cast(x, torch.float32), x.float())
    torch.testing.assert_close(lk.one_hot(torch.arange(2), 2, dtype=dtype), torch.eye(2).to(dtype))


@pytest.mark.parametrize("width", [50_257, 300_000])
def test_one_long_row_is_converted_as_it_is_taken(backend, width):
    values = np.random.default_rng(0).normal(size=(4, width)).astype(np.float32)
    x, expected = backend.array(values), values[3:].astype(np.float16)
    assert np.array_equal(backend.host(lk.take(x, [3], 0, dtype="float16")), expected)
    assert np.array_equal(backend.host(lk.repeat(x, [0, 0, 0, 1], 0, dtype="float16")), expected)


@pytest.mark.parametrize("width", [1, 5])
def test_repeat_keeps_the_few_slices_of_a_sparse_mask(backend, width):
    rng = np.random.default_rng(0)
    values, kept = rng.normal(size=(300_000, width)), rng.random(300_000) < 2e-4
    result = lk.repeat(backend.array(values), kept.astype(np.int32), 0)
    assert np.array_equal(backend.host(result), values[kept])


def test_a_long_shuffle_of_several_arrays(backend):
    """On a GPU, these swaps take more than one fill of the scratch memory."""
    size = 140_000
    swaps, order = np.random.default_rng(0).integers(np.arange(size), size), list(range(size))
    for own, other in enumerate(swaps.tolist()):
        order[own], order[other] = order[other], order[own]
    values = [np.arange(size, dtype=np.int32), np.arange(size * 8.0).reshape(size, 8)]
    arrays = [backend.array(each) for each in values]
    lk.swap_slices(arrays, swaps)
    for array, before in zip(arrays, values, strict=True):
        assert np.array_equal(backend.host(array), before[order])


def test_arguments_may_be_spelled_as_for_numpy():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert np.array_equal(lk.tile(x, np.array([2, 1])), np.tile(x, [2, 1]))
    for dtype in (float, int, bool, "i2", np.longlong):
        assert lk.cast(x, dtype).dtype == np.dtype(dtype)
    assert lk.stack([np.float32(1), np.float32(2)], dtype="bfloat16").tolist() == [1, 2]
    assert lk.take(x, [[]]).shape == (1, 0)
    assert lk.take(x, [np.int16(4)]).tolist() == [4]
    assert lk.take(x, [[[1], [5]]]).tolist() == [[[1], [5]]]
    assert lk.fill_upper(x, -(10**30))[0, 0] == np.float32(-1e30)
    with pytest.raises(ValueError, match="value must fit in int64"):
        lk.fill_upper(np.zeros((2, 2), np.int64), 2.0**63)
    with pytest.raises(TypeError, match="dtype"):
        lk.cast(x, np.dtype("f4").newbyteorder())


def test_many_interleaved_outputs_are_told_apart():
    x, buffer = np.arange(2400.0).reshape(2, 20, 3, 20), np.zeros((2, 20, 3, 20))
    outs = [buffer[:, i, :, j] for i in range(20) for j in range(20)]
    lk.unstack(x, (1, 3), out=outs)
    assert np.array_equal(buffer, x)
    outs[300] = outs[7][::-1]
    with pytest.raises(ValueError, match=r"out\[7\] must not overlap out\[300\]"):
        lk.unstack(x, (1, 3), out=outs)
