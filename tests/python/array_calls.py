"""A call of each array op that makes no new array, for NumPy and PyTorch alike."""

import logitkit as lk


def calls_with_out(x, y, out, ones, order, counts):
    """`x`, `y` and `out` are dense float matrices of one shape, with even sides.

    `ones` has an integer 1 for each element. `order` names rows, and `counts` add up to as many.
    """
    rows, width = x.shape
    top, left, flat = x[: rows // 2], x[:, : width // 2], out.reshape(-1)
    right, pairs = y[:, width // 2 :], out.reshape(rows, -1, 2)
    return {
        "concatenate": lambda: lk.concatenate([right, left], 1, out=out),
        "stack": lambda: lk.stack([left, right], -1, out=pairs),
        "vstack": lambda: lk.vstack([y[rows // 2 :], top], out=out),
        "hstack": lambda: lk.hstack([left, right], out=out),
        "flatten": lambda: lk.flatten([left, right], "F", out=flat),
        "unstack": lambda: lk.unstack(
            x.reshape(rows, 2, -1), 1, out=[pairs[..., 1], pairs[..., 0]]
        ),
        "cast": lambda: lk.cast(ones, out=flat),
        "transpose": lambda: lk.cast(x.T, out=out.reshape(width, rows)),
        "tile": lambda: lk.tile(left, 2, out=out),
        "take rows": lambda: lk.take(x, order, 0, out=out),
        "take elements": lambda: lk.take(x.T, ones, out=flat),
        "repeat": lambda: lk.repeat(left, 2, out=flat),
        "repeat rows": lambda: lk.repeat(x, counts, 0, out=out),
        "repeat elements": lambda: lk.repeat(x.T, ones, out=flat),
        "is_max": lambda: lk.is_max(x, out=out),
        "is_max of columns": lambda: lk.is_max(x, 0, out=out),
        "is_max of pairs": lambda: lk.is_max(x.reshape(rows, -1, 2), 2, out=pairs),
        "one_hot": lambda: lk.one_hot(ones[:rows], width, out=out),
        "sum_of": lambda: lk.sum_of([x, y, out], out=out),
        "swap": lambda: lk.swap(x.T, y),
        "swap_slices": lambda: lk.swap_slices([x, out], order),
        "fill_upper": lambda: lk.fill_upper(x, 3),
        "fill_lower": lambda: lk.fill_lower(y, ones[0, ...]),
        "mean_of": lambda: lk.mean_of([x, y], propagate=True, out=out),
    }
