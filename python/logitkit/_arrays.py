"""The types of array arguments, and the kind of array that a call returns."""

import re
import sys
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, cast

import numpy as np


class Array(Protocol):
    """A NumPy array, a PyTorch tensor, or any other array that speaks DLPack."""

    def __dlpack_device__(self) -> Any: ...


Floats: TypeAlias = (
    Array | Sequence[float] | Sequence[Sequence[float]] | Sequence[Sequence[Sequence[float]]]
)
Axes: TypeAlias = int | Sequence[int] | None
Integers: TypeAlias = Array | int | Sequence[int]
IntegerTable: TypeAlias = Integers | Sequence[Sequence[int]]


def in_kind_of(model: object, result: Any) -> Any:
    """Wraps a result, with no copy, as an array of the library that `model` is from."""
    if result is None or type(result) is type(model) or not hasattr(model, "__array_namespace__"):
        return result
    library = model.__array_namespace__()
    return result if library is np else library.from_dlpack(result)


def returned(model: object, result: Any, out: object) -> Any:
    """What an op returns: `out` if there is one, and else its new array in the kind of `model`."""
    return result if out is not None or type(result) is type(model) else in_kind_of(model, result)


def as_list(values: Any) -> list[Any]:
    """The items of a sequence or of a 1-D array, after waiting for one on a GPU."""
    if hasattr(values, "tolist"):
        return cast("list[Any]", values.tolist())
    return list(np.from_dlpack(values).tolist() if hasattr(values, "__dlpack__") else values)


def dtype_name(dtype: object) -> str | None:
    """Reads a string, or a NumPy or PyTorch type."""
    if dtype is None:
        return None
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def any_dtype_name(dtype: Any) -> str | None:
    """The same, or any spelling that NumPy knows, such as `float` or "i4"."""
    try:
        parsed = np.dtype(dtype)
    except (TypeError, ValueError):
        return dtype_name(dtype)
    return str(parsed)


def gpu_index(op: str, device: object) -> int | None:
    """Reads "cpu", "cuda", "cuda:N" or a `torch.device`. The CPU is None."""
    named = re.fullmatch(r"cpu(?::0)?|(cuda)(?::(\d{1,4}))?", str(device))
    if named is None:
        raise ValueError(f"{op}: device must be 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    if named[1] is None:
        return None
    if named[2] is not None:
        return int(named[2])
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch is not None and torch.cuda.is_initialized() else 0
