"""Makes a case's inputs, at a given size and on a given device."""

import math
import random
from collections.abc import Sequence

import torch
from torch import Tensor

from bench.float_types import F32


class Data:
    """An array or list takes about `share` of `nbytes`. Each `Data` gives the same values."""

    def __init__(self, nbytes: int, device: str) -> None:
        self.nbytes, self.device = nbytes, device
        # A graph capture that fails can leave the default generator unusable.
        self._draws = {"device": device, "generator": torch.Generator(device).manual_seed(0)}

    def array(self, *shape: int, dtype: torch.dtype = F32, share: float = 1) -> Tensor:
        """A size of -1 is the one that fills the share."""
        rest = self._count(dtype, share) // abs(math.prod(shape))
        sizes = [max(1, rest) if size == -1 else size for size in shape]
        if dtype.is_floating_point:
            return torch.randn(sizes, **self._draws).to(dtype)
        return torch.randint(min(torch.iinfo(dtype).max, 2**20), sizes, dtype=dtype, **self._draws)

    def square(self, dtype: torch.dtype = F32, share: float = 1, odd: bool = False) -> Tensor:
        """As near to square as sides that are powers of two allow, or one off them if `odd`."""
        count = self._count(dtype, share)
        rows = 2 ** (count.bit_length() // 2)
        return self.array(rows - odd, count // rows + odd, dtype=dtype)

    def several(self, count: int, *shape: int, dtype: torch.dtype = F32) -> list[Tensor]:
        return [self.array(*shape, dtype=dtype, share=1 / count) for _ in range(count)]

    def shards(
        self, widths: Sequence[int], dtype: torch.dtype = F32, share: float = 1
    ) -> list[Tensor]:
        """Matrices of one height."""
        rows = max(1, self._count(dtype, share) // sum(widths))
        return [self.array(rows, width, dtype=dtype) for width in widths]

    def ragged(self, count: int) -> list[Tensor]:
        """Vectors of random lengths."""
        weights = random.Random(0).choices(range(1, 1000), k=count)
        scale = self._count(F32, 1) / sum(weights)
        return [self.array(math.ceil(weight * scale)) for weight in weights]

    def integers(self, count: int, low: int, high: int) -> Tensor:
        return torch.randint(low, high, (count,), **self._draws)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, **self._draws)

    def fisher_yates(self, count: int) -> Tensor:
        """For each r, a random place from r on."""
        places = torch.arange(count, device=self.device)
        return places + self.integers(count, 0, 2**62) % (count - places)

    def _count(self, dtype: torch.dtype, share: float) -> int:
        return int(self.nbytes * share) // dtype.itemsize
