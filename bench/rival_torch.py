"""Compiled PyTorch: as a rival, and for the stages that other rivals lack."""

import functools
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch

from bench import checks, reference
from bench.call_cases import BEAMS, CANDIDATES
from bench.cases import Setting
from bench.inputs import Setup, Workload
from bench.timing import Route

Stage = Callable[[int], torch.Tensor]  # From a call's number to its logits or probabilities.
Top = Callable[[torch.Tensor, int], Any]  # Each row's n largest values and their ids, unsorted.
Tops = dict[str, Top]

TOPS: Tops = {"torch.topk": functools.partial(torch.topk, sorted=False)}

_NAME = "torch.compile"


def call_setups(call: str, setting: Setting, tops: Tops) -> dict[str, Setup]:
    """Every route for one of the other calls, by name."""
    if call in ("process", "process-in-place", "process-mask"):
        return {_NAME: functools.partial(_process, call == "process-mask")}
    if call == "logprobs" and not setting.top_logprobs:
        return {_NAME: functools.partial(_score, None)}
    if route := {"logprobs": _score, "beams": _beams}.get(call):
        return {f"{_NAME}, {name}": functools.partial(route, top) for name, top in tops.items()}
    return {}


def with_logprobs(setups: dict[str, Setup], setting: Setting, tops: Tops) -> dict[str, Setup]:
    """Follows each route to a token with each way to the raw logprobs, if the setting asks."""
    if not setting.top_logprobs:
        return setups
    return {
        f"{first}, then {second}": functools.partial(_add_logprobs, setup, top)
        for first, setup in setups.items()
        for second, top in tops.items()
    }


def scaled(work: Workload) -> Stage:
    """One kernel for the cast, any penalties and the temperature."""
    return _stage(_scale, work)


def softmax(work: Workload) -> Stage:
    """For a setting without penalties. It is compiled for each batch size."""
    function, factor = _compile(_scale_and_softmax), _inverse_temperature(work)
    return lambda n: function(work.logits[n], factor)


def _add_logprobs(setup: Setup, top: Top, work: Workload) -> Route:
    route, logits, normalize = setup(work), _any_batch(work.logits), _compile(_normalize)

    def call(n: int) -> SimpleNamespace:
        tokens = route.call(n).flatten().long()
        values, ids = top(work.logits[n], work.rows.setting.top_logprobs)
        own, best = normalize(logits[n], *_any_batch([tokens, values]))
        return SimpleNamespace(tokens=tokens, logprobs=own, top_tokens=ids, top_logprobs=best)

    return replace(route, call=call)


def _process(masked: bool, work: Workload) -> Route:
    call = _stage(_scale_and_mask, work, *([work.rows.mask] if masked else []))
    return Route(call, check=functools.partial(checks.processed, work, masked=masked))


def _beams(top: Top, work: Workload) -> Route:
    totals, vocab_size = _stage(_extend, work, work.rows.beam_scores), work.rows.logits.shape[1]

    def call(n: int) -> SimpleNamespace:
        scores, ids = top(totals(n).view(-1, BEAMS * vocab_size), CANDIDATES)
        return SimpleNamespace(parents=ids // vocab_size, tokens=ids % vocab_size, scores=scores)

    return Route(call, check=functools.partial(checks.beams, work))


def _score(top: Top | None, work: Workload) -> Route:
    logits, targets = _any_batch(work.logits), _any_batch(work.split(work.rows.targets))
    score = _compile(reference.score)

    def call(n: int) -> SimpleNamespace:
        logprobs, ranks, entropy, total = score(logits[n], targets[n])
        result = SimpleNamespace(logprobs=logprobs, ranks=ranks, entropy=entropy)
        if top:
            values, result.top_tokens = top(work.logits[n], work.rows.setting.top_logprobs)
            result.top_logprobs = values - total[:, None]
        return result

    return Route(call, check=functools.partial(checks.scored, work))


def _stage(function: Callable[..., torch.Tensor], work: Workload, *tables: torch.Tensor) -> Stage:
    """Calls `function` with `_scale`'s arguments, and then a batch of each table."""
    rows, factor, compiled = work.rows, _inverse_temperature(work), _compile(function)
    counts: list[Any] = [None] * work.calls
    if rows.setting.penalized:
        dense = reference.token_counts(rows.history, rows.logits.shape[1]).to(torch.int16)
        counts = _any_batch(work.split(dense))
    others = [_any_batch(work.split(table)) for table in tables]
    batches = zip(_any_batch(work.logits), counts, *others, strict=True)
    arguments = [(x, c, rows.setting, factor, *rest) for x, c, *rest in batches]
    return lambda n: compiled(*arguments[n])


def _scale(
    logits: torch.Tensor, counts: torch.Tensor | None, setting: Setting, factor: torch.Tensor
) -> torch.Tensor:
    values = logits.float() if counts is None else reference.penalize(logits, counts, setting)
    return values * factor


def _scale_and_mask(
    logits: torch.Tensor,
    counts: torch.Tensor | None,
    setting: Setting,
    factor: torch.Tensor,
    mask: torch.Tensor | None = None,
) -> torch.Tensor:
    values = _scale(logits, counts, setting, factor)
    return (values if mask is None else reference.apply_mask(values, mask)).to(logits.dtype)


def _extend(
    logits: torch.Tensor,
    counts: torch.Tensor | None,
    setting: Setting,
    factor: torch.Tensor,
    scores: torch.Tensor,
) -> torch.Tensor:
    values = _scale(logits, counts, setting, factor)
    return values + (scores - values.logsumexp(-1))[:, None]


def _scale_and_softmax(logits: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
    return (logits.float() * factor).softmax(-1)


def _normalize(
    logits: torch.Tensor, tokens: torch.Tensor, top: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    total = logits.float().logsumexp(-1, keepdim=True)
    return logits.gather(1, tokens[:, None]) - total, top - total


def _inverse_temperature(work: Workload) -> torch.Tensor:
    # A tensor, since each Python number would be compiled anew.
    return torch.full((1,), 1 / work.rows.setting.temperature, device=work.rows.logits.device)


def _any_batch(batches: list[torch.Tensor]) -> list[torch.Tensor]:
    """Aliases that share one compiled kernel among all batch sizes above 1."""
    aliases = [batch.detach() for batch in batches]
    for alias in aliases:
        if len(alias) > 1:
            torch._dynamo.mark_dynamic(alias, 0)
    return aliases


@functools.cache
def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    import torch._inductor.config

    torch._dynamo.config.recompile_limit = 64
    # Starting a pool of workers takes longer than these few kernels do.
    torch._inductor.config.compile_threads = 1
    return torch.compile(function, dynamic=False, fullgraph=True)
