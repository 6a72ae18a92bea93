"""Seeded random ways to pass an argument: types, layouts, devices and row options."""

import math

import numpy as np

from backends import FLOAT_TYPES, LAYOUTS, pack_mask
from random_cases import pick

UNWRITTEN = 77


def stored(rng, backend, values, layouts=LAYOUTS):
    """The values rounded to a random type: on the host, and on the device in a random layout."""
    rounded = np.asarray(values).astype(pick(rng, *FLOAT_TYPES))
    return rounded, backend.laid_out(rounded, pick(rng, *layouts))


def indices(rng, backend, values):
    """Integers as a list, a host array or a device array."""
    values = np.asarray(values).astype(pick(rng, np.int32, np.int64))
    if values.size == 0:
        return backend.array(values)
    on_device = backend.laid_out(values, pick(rng, *LAYOUTS))
    return pick(rng, values.tolist(), values, on_device, on_device)


def blank(rng, backend, shape, dtype=int):
    """An array for a call to write into. `int` is either width."""
    dtype = pick(rng, np.int32, np.int64) if dtype is int else dtype
    return backend.laid_out(np.full(shape, UNWRITTEN, dtype), pick(rng, *LAYOUTS))


def random_out(rng, backend, result_type, fields):
    """Half the time, an `out=` with these fields, each given as (shape, dtype)."""
    if rng.random() < 0.5:
        return None
    return result_type(**{name: blank(rng, backend, *one) for name, one in fields.items()})


def random_lines(rng, backend, shape):
    """A table's leading shape, any row numbers to go with it, and the line that each row reads."""
    count = math.prod(shape)
    if rng.random() < 0.3:
        return pick(rng, shape, (count,)), None, np.arange(count)
    table_shape = pick(rng, (3,), (2, 2)) if len(shape) == 2 else (3,)
    named = rng.integers(-1, math.prod(table_shape), pick(rng, shape, count, shape[0]))
    return table_shape, indices(rng, backend, named), np.repeat(named, count // named.size)


def random_mask(rng, backend, shape, width):
    table_shape, named, lines = random_lines(rng, backend, shape)
    share = rng.choice([0.9, 0.9, 0.3, 0.3, 0.002], (*table_shape, 1))
    allowed = rng.random((*table_shape, width)) < share
    mask = backend.laid_out(pack_mask(allowed), pick(rng, *LAYOUTS))
    table = allowed.reshape(-1, width)
    return {"mask": mask, "mask_rows": named}, [table[at] if at >= 0 else None for at in lines]


def random_bias(rng, backend, shape, width):
    table_shape, named, lines = random_lines(rng, backend, shape)
    if rng.random() < 0.3:  # One for all rows, or for all of a request's.
        table_shape, named = pick(rng, (), shape[:1]), None
        lines = np.arange(len(lines)) * math.prod(table_shape) // len(lines)
    values = rng.normal(size=(*table_shape, width + 3))
    values[rng.random(values.shape) < 0.1] = -np.inf
    rounded, bias = stored(rng, backend, values)
    table = rounded.reshape(-1, width + 3)[:, :width]
    return {"bias": bias, "bias_rows": named}, [table[at] if at >= 0 else None for at in lines]


def random_tables(rng, backend, shape, width):
    """The mask and bias options for rows [B] or [B, P], and what each row gets of them."""
    options, per_row = {}, [{} for _ in range(math.prod(shape))]
    for name, make, chance in ("allowed", random_mask, 0.4), ("bias", random_bias, 0.3):
        if rng.random() < chance:
            more, lines = make(rng, backend, shape, width)
            options |= more
            for row, line in zip(per_row, lines, strict=True):
                row[name] = line
    return options, per_row


def random_logits(rng, backend, values, may_gather=True):
    """The rounded and padded rows, end to end, and the call's `logits` and `logit_rows`."""
    *shape, _ = values.shape
    padding = np.full((*shape, pick(rng, 0, 0, 8, 5)), np.nan)
    padded = np.concatenate([values, padding], axis=-1)
    rows = padded.reshape(-1, padded.shape[-1])
    layouts = ["dense"] * 3 + LAYOUTS
    if not may_gather or rng.random() < 0.75:
        rounded, logits = stored(rng, backend, padded, layouts)
        return rounded.reshape(rows.shape), {"logits": logits}
    order = rng.permutation(len(rows))
    table = rows[np.argsort(order)].reshape(pick(rng, rows.shape, padded.shape))
    rounded, logits = stored(rng, backend, table, layouts)
    named = indices(rng, backend, order.reshape(pick(rng, shape, -1)))
    return rounded.reshape(rows.shape)[order], {"logits": logits, "logit_rows": named}


def random_logprob_options(rng):
    return {
        "logprobs": pick(rng, True, True, False),
        "top_logprobs": pick(rng, 0, 1, 5, 5, 20, 300, 1024),
        "logprobs_mode": pick(rng, "raw", "processed"),
    }
