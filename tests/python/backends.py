"""Moves NumPy arrays to and from a device, so that one test serves both."""

import ml_dtypes
import numpy as np

import logitkit as lk

BF16 = np.dtype(ml_dtypes.bfloat16)
FLOAT_TYPES = [np.dtype(np.float32), np.dtype(np.float16), BF16]
LAYOUTS = ["dense", "padded", "unaligned", "every_other", "transposed", "reversed"]


class Cpu:
    device = "cpu"

    def array(self, values, dtype=None):
        return np.array(values, dtype=dtype)

    def floats(self, values):
        return self.array(values, np.float32)

    def host(self, array):
        """A NumPy copy."""
        return np.array(array)

    def laid_out(self, values, layout):
        """An array with other strides; whatever lies between its elements is poison.

        Except when dense or reversed, the rows of a 3-D one are not evenly spaced.
        """
        *rows, width = values.shape
        if layout == "dense":
            return self.array(values)
        if layout == "transposed":
            return self.array(values.swapaxes(0, -1).copy()).swapaxes(0, -1)
        if layout == "reversed" and self.device == "cpu":  # PyTorch has no negative strides.
            return np.flip(np.flip(values).copy())
        columns = {
            "unaligned": slice(1, width + 1),
            "every_other": slice(0, 2 * width, 2),
        }.get(layout, slice(0, width))
        poison = 0 if values.dtype.kind == "i" else np.nan
        shape = [*rows[:1], *(count + 1 for count in rows[1:]), (columns.stop + 64) // 64 * 64]
        storage = np.full(shape, poison, values.dtype)
        used = (*(slice(count) for count in rows), columns)
        storage[used] = values
        return self.array(storage)[used]

    def storage(self, view):
        return view if view.base is None else view.base

    def poison_is_intact(self, view):
        """Whether nothing was written between the floats of an array from `laid_out`."""
        around, inside = (
            np.count_nonzero(~np.isnan(self.host(array).astype(np.float32)))
            for array in (self.storage(view), view)
        )
        return around == inside

    def sampler(self, vocab_size, max_slots=1, **options):
        return lk.Sampler(vocab_size, max_slots, self.device, **options)

    def draws(self, row, count, seed=1, position=0, **settings):
        """`count` independent tokens from one row of logits."""
        rows = self.array(np.zeros(count, np.int32))
        result = lk.sample(
            self.floats([row]),
            logit_rows=rows,
            seed=seed,
            position=position,
            check=True,
            **settings,
        )
        return np.array(result.tokens.tolist())


class Cuda(Cpu):
    device = "cuda"

    def array(self, values, dtype=None):
        import torch

        values = np.array(values, dtype=dtype)
        if values.dtype == BF16:
            return torch.from_numpy(values.view(np.int16)).cuda().view(torch.bfloat16)
        return torch.from_numpy(values).cuda()

    def host(self, array):
        import torch

        if array.dtype == torch.bfloat16:
            return self.host(array.view(torch.int16)).view(BF16)
        return array.cpu().numpy().copy()

    def storage(self, view):
        return view if view._base is None else view._base


def pack_mask(allowed):
    """The int32 bitmask of a boolean [..., V]. Bits past V are set, and must be ignored."""
    allowed = np.asarray(allowed, bool)
    spare = np.ones((*allowed.shape[:-1], -allowed.shape[-1] % 32), bool)
    return np.packbits(np.concatenate([allowed, spare], -1), -1, "little").view(np.int32)


def peaked_rows(rng, rows, width):
    ranked = -1.6 * np.log(np.arange(1, width + 1)) + 0.1 * rng.standard_normal((rows, width))
    return rng.permuted(ranked, axis=1).astype(np.float32)


def flat_rows(rng, rows, width):
    return (2 * rng.standard_normal((rows, width))).astype(np.float32)
