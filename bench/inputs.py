"""Makes the rows of logits that a case rotates over, and their histories."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from bench import record, reference
from bench.call_cases import POSITIONS
from bench.cases import Case, Setting
from bench.timing import Route

# Added to the target's logits, this much normal noise makes a drafter's.
_DRAFTER_ERROR = 0.5


@dataclass
class Rows:
    setting: Setting
    logits: torch.Tensor  # [rows, V]
    history: torch.Tensor  # int32 [rows, n]; n is 0 without penalties.

    @functools.cached_property
    def values(self) -> torch.Tensor:
        return reference.before_temperature(self.logits, self.history, self.setting)

    @functools.cached_property
    def exact_support(self) -> torch.Tensor:
        return reference.support(self.values, self.setting, exact=True)

    @functools.cached_property
    def loose_support(self) -> torch.Tensor:
        return reference.support(self.values, self.setting, exact=False)

    @property
    def processed(self) -> torch.Tensor:
        return self.values / (self.setting.temperature or 1)

    @property
    def probs(self) -> torch.Tensor:
        return self.processed.masked_fill(~self.exact_support, -torch.inf).softmax(-1)

    @functools.cached_property
    def mask(self) -> torch.Tensor:
        """Allows a random half of the tokens."""
        shape, device = (len(self.logits), self.logits.shape[1] // 32), self.logits.device
        return torch.randint(-(2**31), 2**31, shape, generator=_seeded(device), device=device).int()

    @functools.cached_property
    def targets(self) -> torch.Tensor:
        return _draw(self.logits.float().softmax(-1))

    @functools.cached_property
    def beam_scores(self) -> torch.Tensor:
        device = self.logits.device
        return -torch.rand(len(self.logits), generator=_seeded(device), device=device)

    @functools.cached_property
    def drafted(self) -> tuple[torch.Tensor, torch.Tensor]:
        """A drafter's tokens [requests, n], and the distributions that they come from."""
        device = self.logits.device
        error = torch.randn(self.logits.shape, generator=_seeded(device), device=device)
        probs = Rows(self.setting, self.logits + _DRAFTER_ERROR * error, self.history).probs
        drafts, probs = (
            table.unflatten(0, (-1, POSITIONS))[:, :-1].contiguous()
            for table in (_draw(probs).int(), probs)
        )
        return drafts, probs


@dataclass
class Workload:
    """A sequence of calls that walks through the rows, a batch at a time, and wraps around."""

    rows: Rows
    batch: int
    calls: int

    @property
    def calls_a_pass(self) -> int:
        return len(self.rows.logits) // self.batch

    def split(self, table: torch.Tensor, views: bool = False) -> list[torch.Tensor]:
        """Each call's batch of `table`, which has an entry for each row or each request."""
        batches = table.chunk(self.calls_a_pass)
        if table.is_cuda and not views:
            # A model's output is aligned, and some rivals are slower on a slice that is not.
            batches = tuple(batch.clone() for batch in batches)
        return [batches[call % len(batches)] for call in range(self.calls)]

    @functools.cached_property
    def logits(self) -> list[torch.Tensor]:
        return self.split(self.rows.logits)

    def outputs(self, dtype: torch.dtype) -> list[torch.Tensor]:
        """Each call's room for a result as wide as its logits."""
        return self.split(torch.full_like(self.rows.logits, torch.nan, dtype=dtype), views=True)


Setup = Callable[[Workload], Route]


def arrays(tensors: list[torch.Tensor]) -> list[Any]:
    """As a caller would hold them: in NumPy on the CPU."""
    return [tensor if tensor.is_cuda else tensor.numpy() for tensor in tensors]


def vocab_size_of(case: Case, recording: Path) -> int:
    if case.group == "real":
        return record.load(recording, case.rows)[0].shape[1]
    return case.vocab_size


def make_rows(
    case: Case, count: int, device: str, dtype: torch.dtype, recording: Path, rows_each: int = 1
) -> Rows:
    """Each `rows_each` synthetic rows are one request's, and have the same history."""
    if case.group == "real":
        logits, history = (table.to(device) for table in record.load(recording, case.rows))
        repeated = torch.arange(count, device=device) % len(logits)
        length = None if case.setting.penalized else 0
        return Rows(case.setting, logits.to(dtype)[repeated], history[repeated, :length])
    generator = torch.Generator(device).manual_seed(0)
    if case.rows == "none":
        return _without_logits(case, count, generator)
    logits = _synthetic(case.rows, (count, case.vocab_size), generator).to(dtype)
    history = _history(logits, case.setting.history, rows_each, generator)
    # The likely tokens come first, and a window should hold them.
    return Rows(case.setting, logits, history.flip(1) if case.setting.window else history)


def _seeded(device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(1)


def _draw(probs: torch.Tensor) -> torch.Tensor:
    return torch.multinomial(probs, 1, generator=_seeded(probs.device))[:, 0]


def _without_logits(case: Case, count: int, generator: torch.Generator) -> Rows:
    order = torch.randperm(case.vocab_size, generator=generator, device=generator.device)
    history = (order[: case.setting.history] + order[:count, None]) % case.vocab_size
    ones = torch.ones(case.vocab_size, device=generator.device)
    return Rows(case.setting, ones.expand(count, -1), history.int())


def _synthetic(kind: str, shape: tuple[int, int], generator: torch.Generator) -> torch.Tensor:
    normal = torch.randn(shape, generator=generator, device=generator.device)
    if kind in ("ties", "huge-ties"):
        return torch.full_like(normal, 1 if kind == "ties" else -1e9)
    if kind == "flat":
        return 2 * normal
    ranks = 1 + torch.rand(shape, generator=generator, device=generator.device).argsort(-1)
    return -1.6 * ranks.log() + 0.1 * normal


def _history(
    logits: torch.Tensor, length: int, rows_each: int, generator: torch.Generator
) -> torch.Tensor:
    if length == 0:
        return logits.new_empty((len(logits), 0), dtype=torch.int32)
    keys = torch.rand(logits.shape, generator=generator, device=logits.device)
    # A real history holds many of the likely tokens, so that the penalties change the result.
    keys.scatter_(1, logits.topk(64).indices[:, ::2], 2.0)
    shared = keys.unflatten(0, (-1, rows_each)).amax(1)
    return shared.topk(length).indices.int().repeat_interleave(rows_each, 0)
