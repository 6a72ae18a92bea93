"""Plain copies and fills, which the other calls are set against."""

from functools import partial

import numpy as np
import torch

from bench import checks
from bench.call_cases import COPY, F32_FILL, FILL, SLOT_COPY
from bench.inputs import Setup, Workload, arrays
from bench.timing import Route


def _copy(sources: list[torch.Tensor], targets: list[torch.Tensor]) -> Route:
    def check(_: object) -> None:
        checks.close(targets[0], sources[0])

    if sources[0].is_cuda:
        # A kernel, as the call it is set against: `copy_` would put a memcpy node in the graph.
        return Route(lambda n: torch.mul(sources[n], 1, out=targets[n]), check=check)
    read, written = arrays(sources), arrays(targets)
    return Route(lambda n: np.copyto(written[n], read[n]), check=check)


def _copy_logits(work: Workload) -> Route:
    return _copy(work.logits, work.outputs(work.rows.logits.dtype))


def _copy_slot_bytes(work: Workload) -> Route:
    (count, vocab_size), tokens = work.rows.logits.shape, work.rows.history.shape[1]
    # As docs/beams.md counts them: distinct tokens, latest tokens and the bitmap.
    size = 12 * tokens + 6 * min(tokens, 4096) + vocab_size // 8
    source = torch.ones((count, size // 4), device=work.rows.logits.device)
    return _copy(work.split(source), work.split(torch.zeros_like(source)))


def _fill(dtype: torch.dtype | None, work: Workload) -> Route:
    outs = work.outputs(dtype or work.rows.logits.dtype)

    def check(_: object) -> None:
        checks.close(outs[0], torch.zeros_like(outs[0]))

    if outs[0].is_cuda:
        return Route(lambda n: outs[n].fill_(0), check=check)
    as_bytes = [out.view(np.uint8) for out in arrays(outs)]
    return Route(lambda n: as_bytes[n].fill(0), check=check)


SETUPS: dict[str, Setup] = {
    COPY: _copy_logits,
    SLOT_COPY: _copy_slot_bytes,
    FILL: partial(_fill, None),
    F32_FILL: partial(_fill, torch.float32),
}
