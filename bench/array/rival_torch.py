"""Eager PyTorch's routes. The first that makes a new result is the reference for all others."""

import torch
from torch import Tensor

from bench.array.routes import Routes, order_after

Out = Tensor | None


def concatenate(
    out: Out, arrays: list[Tensor], axis: int, dtype: torch.dtype | None = None
) -> Routes:
    if out is None and dtype is not None:
        return {"cat": lambda: torch.cat(arrays, axis).to(dtype)}
    routes = {"cat": lambda: torch.cat(arrays, axis, out=out)}
    if out is not None:
        sizes = [x.shape[axis] for x in arrays]
        routes["_foreach_copy_"] = lambda: torch._foreach_copy_(out.split(sizes, axis), arrays)
    return routes


def stack(out: Out, arrays: list[Tensor], axis: int) -> Routes:
    routes = {"stack": lambda: torch.stack(arrays, axis, out=out)}
    if out is not None:
        routes["_foreach_copy_"] = lambda: torch._foreach_copy_(out.unbind(axis), arrays)
    return routes


def vstack(out: Out, arrays: list[Tensor]) -> Routes:
    return {"vstack": lambda: torch.vstack(arrays, out=out)}


def hstack(out: Out, arrays: list[Tensor]) -> Routes:
    return {"hstack": lambda: torch.hstack(arrays, out=out)}


def unstack(out: list[Tensor] | None, x: Tensor, axis: int) -> Routes:
    if out is None:
        return {"unbind_copy": lambda: torch.unbind_copy(x, axis)}
    return {
        "unbind_copy": lambda: torch.unbind_copy(x, axis, out=out),
        "_foreach_copy_": lambda: torch._foreach_copy_(out, x.unbind(axis)),
    }


def flatten(out: Out, arrays: list[Tensor], order: str) -> Routes:
    """In F order the arrays have one shape."""
    if order == "C":
        return {"cat": lambda: torch.cat([x.view(-1) for x in arrays], out=out)}
    if out is None:
        return {"cat": lambda: torch.cat([x.T for x in arrays]).view(-1)}
    rows, width = arrays[0].shape
    return {
        "cat": lambda: torch.cat([x.T for x in arrays], out=out.view(-1, rows)),
        "copy_": lambda: [
            to.copy_(x.T) for to, x in zip(out.view(-1, width, rows), arrays, strict=True)
        ],
    }


def cast(out: Out, x: Tensor, dtype: torch.dtype | None = None) -> Routes:
    if out is None:
        return {"copy_": lambda: x.to(dtype) if dtype else x.contiguous()}
    return {"copy_": lambda: out.copy_(x)}


def take(out: Out, x: Tensor, indices: Tensor, axis: int) -> Routes:
    shape = (len(indices), x.shape[1]) if axis == 0 else (len(x), len(indices))
    spread, key = indices.unsqueeze(1 - axis).expand(shape), (*[slice(None)] * axis, indices)
    routes = {
        "index_select": lambda: torch.index_select(x, axis, indices, out=out),
        "gather": lambda: torch.gather(x, axis, spread, out=out),
    }
    return routes | ({"x[indices]": lambda: x[key]} if out is None else {})


def tile(out: Out, x: Tensor, reps: tuple[int, int]) -> Routes:
    """Along one of two axes."""
    count = max(reps)
    axis, copies = reps.index(count), [x] * count
    routes = {"cat": lambda: torch.cat(copies, axis, out=out)}
    if out is None:
        return {"repeat": lambda: x.repeat(reps)} | routes
    shape = (*x.shape[:axis], count, *x.shape[axis:])
    return routes | {"copy_": lambda: out.view(shape).copy_(x.unsqueeze(axis))}


def repeat(out: Out, x: Tensor, repeats: Tensor | int, axis: int) -> Routes:
    if out is None:
        size = len(x) * repeats if isinstance(repeats, int) else int(repeats.sum())
        return {"repeat_interleave": lambda: x.repeat_interleave(repeats, axis, output_size=size)}
    if not isinstance(repeats, int):
        return {}
    shape, copies = (len(x), repeats, *x.shape[1:]), [x] * repeats
    return {
        "copy_": lambda: out.view(shape).copy_(x.unsqueeze(1)),
        "stack": lambda: torch.stack(copies, 1, out=out.view(shape)),
    }


def is_max(out: Out, x: Tensor, axis: int | None) -> Routes:
    def zeros() -> Tensor:
        return torch.zeros_like(x) if out is None else out.zero_()

    if axis is None:
        return {"argmax": lambda: zeros().view(-1).scatter_(0, x.argmax().view(1), 1).view_as(x)}
    return {
        "argmax": lambda: zeros().scatter_(axis, x.argmax(axis, True), 1),
        "max": lambda: zeros().scatter_(axis, x.max(axis, True).indices, 1),
    }


def one_hot(out: Out, indices: Tensor, depth: int) -> Routes:
    if out is None:
        shape, device = (len(indices), depth), indices.device
        return {
            "scatter_": lambda: torch.zeros(shape, device=device).scatter_(1, indices[:, None], 1)
        }
    classes = torch.arange(depth, device=out.device)
    return {
        "scatter_": lambda: out.zero_().scatter_(1, indices[:, None], 1),
        "eq": lambda: torch.eq(indices[:, None], classes, out=out),
    }


def _added(out: Out, arrays: list[Tensor]) -> Tensor:
    total = torch.add(arrays[0], arrays[1], out=out)
    for x in arrays[2:]:
        total.add_(x)
    return total


def sum_of(out: Out, arrays: list[Tensor]) -> Routes:
    return {
        "stack, sum": lambda: torch.sum(torch.stack(arrays), 0, dtype=arrays[0].dtype, out=out),
        "add_": lambda: _added(out, arrays),
    }


def mean_of(out: Out, arrays: list[Tensor], propagate: bool = False) -> Routes:
    def spread(mean: Tensor) -> Tensor:
        torch._foreach_copy_(arrays, [mean] * len(arrays))
        return mean

    routes = {
        "stack, mean": lambda: torch.mean(torch.stack(arrays), 0, out=out),
        "add_": lambda: _added(out, arrays).div_(len(arrays)),
    }
    if propagate:
        return {name: lambda mean=mean: spread(mean()) for name, mean in routes.items()}
    return routes


def fill_upper(_: None, x: Tensor, value: int, diagonal: int) -> Routes:
    """`tril_` can only write zeros."""
    mask = x.new_ones(x.shape[-2:], dtype=torch.bool).triu_(diagonal)
    return {
        "masked_fill_": lambda: x.masked_fill_(mask, value),
        "tril_": lambda: x.tril_(diagonal - 1),
    }


def fill_lower(_: None, x: Tensor, value: int, diagonal: int) -> Routes:
    mask = x.new_ones(x.shape[-2:], dtype=torch.bool).tril_(diagonal)
    return {
        "masked_fill_": lambda: x.masked_fill_(mask, value),
        "triu_": lambda: x.triu_(diagonal + 1),
    }


def swap(_: None, a: Tensor, b: Tensor) -> Routes:
    spare = torch.empty_like(a)
    return {"copy_": lambda: (spare.copy_(a), a.copy_(b), b.copy_(spare))}


def swap_slices(_: None, arrays: list[Tensor], swaps: Tensor) -> Routes:
    (x,), order = arrays, swaps.new_tensor(order_after(swaps.tolist()))
    return {
        "x[order]": lambda: x.copy_(x[order]),
        "index_select": lambda: x.copy_(x.index_select(0, order)),
    }
