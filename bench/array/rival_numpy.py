"""NumPy's routes."""

import numpy as np
from numpy import ndarray

from bench.array.routes import Routes, order_after

Out = ndarray | None


def concatenate(out: Out, arrays: list[ndarray], axis: int, dtype: type | None = None) -> Routes:
    if out is None and dtype is not None:
        return {"concatenate": lambda: np.concatenate(arrays, axis, dtype=dtype)}
    return {"concatenate": lambda: np.concatenate(arrays, axis, out)}


def stack(out: Out, arrays: list[ndarray], axis: int) -> Routes:
    return {"stack": lambda: np.stack(arrays, axis, out)}


def vstack(out: Out, arrays: list[ndarray]) -> Routes:
    if out is None:
        return {"vstack": lambda: np.vstack(arrays)}
    shape = (-1, *arrays[0].shape[1:])
    return {"concatenate": lambda: np.concatenate(arrays, 0, out.reshape(shape))}


def hstack(out: Out, arrays: list[ndarray]) -> Routes:
    if out is None:
        return {"hstack": lambda: np.hstack(arrays)}
    return {"concatenate": lambda: np.concatenate(arrays, 1, out)}


def unstack(out: list[ndarray] | None, x: ndarray, axis: int) -> Routes:
    """Along the first axis, or the last of two."""
    if out is None:
        return {"copy": lambda: [piece.copy() for piece in x.swapaxes(0, axis)]}
    return {"copy": lambda: list(map(np.copyto, out, x.swapaxes(0, axis)))}


def flatten(out: Out, arrays: list[ndarray], order: str) -> Routes:
    """In F order the arrays have one shape."""
    if order == "C":
        return {"concatenate": lambda: np.concatenate(arrays, None, out)}
    if out is None:
        return {"copy": lambda: np.concatenate([x.ravel("F") for x in arrays])}
    shape = (-1, *arrays[0].T.shape)
    return {"copy": lambda: list(map(np.copyto, out.reshape(shape), [x.T for x in arrays]))}


def cast(out: Out, x: ndarray, dtype: type | None = None) -> Routes:
    if out is None:
        return {"copy": lambda: x.astype(dtype or x.dtype, "C")}
    return {"copy": lambda: np.copyto(out, x, "unsafe")}


def take(out: Out, x: ndarray, indices: ndarray, axis: int) -> Routes:
    # In the default mode, it would write to a buffer first.
    return {"take": lambda: x.take(indices, axis, out, "wrap")}


def tile(out: Out, x: ndarray, reps: tuple[int, int]) -> Routes:
    """Along one of two axes."""
    count = max(reps)
    axis, copies = reps.index(count), [x] * count
    routes = {"concatenate": lambda: np.concatenate(copies, axis, out)}
    return routes | ({"tile": lambda: np.tile(x, reps)} if out is None else {})


def repeat(out: Out, x: ndarray, repeats: ndarray | int, axis: int) -> Routes:
    if out is None:
        return {"repeat": lambda: x.repeat(repeats, axis)}
    if not isinstance(repeats, int):
        return {}
    shape, copies = (len(x), repeats, *x.shape[1:]), [x] * repeats
    return {
        "copy": lambda: np.copyto(out.reshape(shape), x[:, None]),
        "stack": lambda: np.stack(copies, 1, out.reshape(shape)),
    }


def _ones_at(out: Out, shape: tuple[int, ...], dtype: object, key: object) -> ndarray:
    if out is None:
        out = np.zeros(shape, dtype)
    else:
        out.view(np.uint8).fill(0)
    out[key] = 1
    return out


def is_max(out: Out, x: ndarray, axis: int | None) -> Routes:
    """Of a matrix."""
    lines = np.arange(x.shape[axis == 0])
    key = {
        None: lambda: divmod(x.argmax(), x.shape[1]),
        0: lambda: (x.argmax(0), lines),
        -1: lambda: (lines, x.argmax(1)),
    }[axis]
    return {"argmax": lambda: _ones_at(out, x.shape, x.dtype, key())}


def one_hot(out: Out, indices: ndarray, depth: int) -> Routes:
    shape, key = (len(indices), depth), (np.arange(len(indices)), indices)
    routes = {"x[key] = 1": lambda: _ones_at(out, shape, np.float32, key)}
    if depth <= 1024:
        identity = np.eye(depth, dtype=np.float32)
        routes["take from eye"] = lambda: identity.take(indices, 0, out, "wrap")
    return routes


def _added(out: Out, arrays: list[ndarray]) -> ndarray:
    total = np.add(arrays[0], arrays[1], out)
    for x in arrays[2:]:
        total += x
    return total


def sum_of(out: Out, arrays: list[ndarray]) -> Routes:
    return {"add": lambda: _added(out, arrays)}


def mean_of(out: Out, arrays: list[ndarray], propagate: bool = False) -> Routes:
    count = arrays[0].dtype.type(len(arrays))

    def mean() -> ndarray:
        total = _added(out, arrays)
        total /= count
        for x in arrays if propagate else ():
            x[...] = total
        return total

    return {"add": mean}


def _fill(x: ndarray, value: int, mask: ndarray, spans: list[slice]) -> Routes:
    def by_rows() -> None:
        for row, span in enumerate(spans):
            x[..., row, span] = value

    return {"copyto, masked": lambda: np.copyto(x, value, where=mask), "row by row": by_rows}


def fill_upper(_: None, x: ndarray, value: int, diagonal: int) -> Routes:
    spans = [slice(max(0, row + diagonal), None) for row in range(x.shape[-2])]
    return _fill(x, value, ~np.tri(*x.shape[-2:], diagonal - 1, bool), spans)


def fill_lower(_: None, x: ndarray, value: int, diagonal: int) -> Routes:
    spans = [slice(max(0, row + diagonal + 1)) for row in range(x.shape[-2])]
    return _fill(x, value, np.tri(*x.shape[-2:], diagonal, bool), spans)


def swap(_: None, a: ndarray, b: ndarray) -> Routes:
    spare = np.empty_like(a)
    return {"copy": lambda: (np.copyto(spare, a), np.copyto(a, b), np.copyto(b, spare))}


def swap_slices(_: None, arrays: list[ndarray], swaps: ndarray) -> Routes:
    (x,), order = arrays, np.array(order_after(swaps.tolist()))
    return {"take": lambda: np.copyto(x, x.take(order, 0))}
