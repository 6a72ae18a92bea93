"""Float64 references for the softmax family and the reductions, and their promised errors."""

import ml_dtypes
import numpy as np

TINY = 2.0**-126


def wide(values):
    with np.errstate(invalid="ignore"):  # Signalling NaNs.
        return np.asarray(values).astype(np.float32).astype(np.float64)


def ulp(exact, dtype):
    info = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        exponent = np.floor(np.log2(np.abs(exact)))
    return 2.0 ** (np.clip(exponent, info.minexp, info.maxexp - 1) - info.nmant)


def assert_within(result, exact, allowed):
    """`allowed` is the error in f32. A 16-bit result has an ulp more, and any may flush to 0."""
    assert result.shape == np.shape(exact)
    got, largest = wide(result), float(ml_dtypes.finfo(result.dtype).max)
    with np.errstate(all="ignore"):
        if result.dtype != np.float32:
            allowed = allowed + ulp(exact, result.dtype)
        right = (got == exact) | (np.isnan(got) & np.isnan(exact))
        right |= np.isfinite(exact) & (np.abs(got - exact) <= allowed)
        right |= (got == 0) & (np.abs(exact) - allowed < TINY)
        right |= np.isinf(got) & (exact * np.sign(got) + allowed > largest) & np.isfinite(exact)
    assert right.all(), (
        f"{np.count_nonzero(~right)} wrong, first at {np.argwhere(~right)[0]}: "
        f"{got[~right][:4]} for {np.asarray(exact)[~right][:4]}"
    )


def assert_4_ulp(result, exact):
    assert_within(result, exact, 4 * ulp(exact, np.float32))


def assert_relative(result, exact):
    assert_within(result, exact, 1e-5 * np.abs(exact) + 2.0**-149)


def assert_logarithm(result, exact):
    assert_within(result, exact, 1e-5 + 1e-6 * np.abs(exact))


@np.errstate(all="ignore")
def exp(x):
    return np.exp(wide(x))


@np.errstate(all="ignore")
def softcap(x, cap):
    cap = float(np.float32(cap))
    return cap * np.tanh(wide(x) / cap)


@np.errstate(all="ignore")
def log_softmax(x, axis=-1):
    shifted = wide(x) - wide(x).max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


@np.errstate(all="ignore")
def logsumexp(x, axis=-1):
    top = wide(x).max(axis, keepdims=True, initial=-np.inf)
    total = np.exp(wide(x) - top).sum(axis, keepdims=True)
    return np.where(np.isfinite(top), top + np.log(total), top).squeeze(axis)


def argmax(x, axis):
    """Over several axes, it counts them in C order."""
    axes = sorted(
        np.arange(x.ndim) if axis is None else np.array(axis, int).ravel() % max(x.ndim, 1)
    )
    kept = [size for place, size in enumerate(x.shape) if place not in axes]
    moved = np.moveaxis(wide(x), axes, range(len(kept), x.ndim))
    return moved.reshape([*kept, int(np.prod(moved.shape[len(kept) :]))]).argmax(-1)


@np.errstate(all="ignore")
def assert_sum(result, x, axis):
    assert_within(result, wide(x).sum(axis), 1e-6 * np.abs(wide(x)).sum(axis))
