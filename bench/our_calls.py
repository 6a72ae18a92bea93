"""logitkit's routes for the calls other than `step`, from Python."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import logitkit as lk
from bench import checks
from bench.call_cases import BEAMS, CANDIDATES, POSITIONS
from bench.inputs import Workload, arrays
from bench.ours import Routes, row_numbers, spoil
from bench.timing import Route

# Few enough that the GPU's launch queue never fills, though a prompt may take several launches.
_STARTS = 16


def _process(routes: Routes, work: Workload, masked: bool = False) -> Route:
    process, (logits, slots) = routes.restart().process, _inputs(work)
    masks = arrays(work.split(work.rows.mask)) if masked else [None] * work.calls
    outs = arrays(work.outputs(work.rows.logits.dtype))
    return Route(
        lambda n: process(logits[n], slots[n], mask=masks[n], out=outs[n]),
        check=partial(checks.processed, work, masked=masked),
    )


def _process_in_place(routes: Routes, work: Workload) -> Route:
    process, table = routes.restart().process, work.rows.logits.clone()
    logits, slots = arrays(work.split(table, views=True)), row_numbers(work)

    def call(n: int) -> Any:
        return process(logits[n], slots[n], out=logits[n])

    def restore() -> None:
        table.copy_(work.rows.logits)

    def check(_: object) -> None:
        # Each later pass has worked on the last one's output.
        restore()
        checks.processed(work, [call(n) for n in range(work.calls_a_pass)])

    return Route(call, restore, check=check, once=True)


def _process_filters(routes: Routes, work: Workload) -> Route:
    process, (logits, slots) = routes.restart().process, _inputs(work)
    outs = arrays(work.outputs(work.rows.logits.dtype))
    return Route(
        lambda n: process(logits[n], slots[n], through="filters", out=outs[n]),
        check=partial(checks.filtered, work),
    )


def _probs(routes: Routes, work: Workload) -> Route:
    probs, (logits, slots) = routes.restart().probs, _inputs(work)
    outs = arrays(work.outputs(torch.float32))
    return Route(
        lambda n: probs(logits[n], slots[n], out=outs[n]), check=partial(checks.probs, work)
    )


def _verify(routes: Routes, work: Workload) -> Route:
    """Drafts the very tokens that `step` draws after a restart, so that all are accepted."""
    sampler = routes.restart()
    logits, slots = _by_request(work.logits, POSITIONS), row_numbers(work, POSITIONS)
    drawn = [
        torch.stack([torch.as_tensor(sampler.step(x[:, j], s).tokens) for j in range(POSITIONS)], 1)
        for x, s in zip(logits, slots, strict=True)
    ]
    drafts = arrays([tokens[:, :-1].contiguous() for tokens in drawn])
    verify = sampler.verify
    outs = [spoil(verify(*args, record=False)) for args in zip(logits, drafts, slots, strict=True)]
    return Route(
        lambda n: verify(logits[n], drafts[n], slots[n], out=outs[n]),
        routes.restart,
        check=lambda results: checks.close(checks.join(results, "tokens"), torch.cat(drawn)),
        once=True,
    )


def _verify_with_probs(routes: Routes, work: Workload) -> Route:
    verify = routes.restart().verify
    logits, slots = _by_request(work.logits, POSITIONS), row_numbers(work, POSITIONS)
    drafts, q = (arrays(work.split(table)) for table in work.rows.drafted)
    outs = [spoil(verify(*args, record=False)) for args in zip(logits, drafts, slots, strict=True)]
    # With penalties, recorded tokens would move p away from q, and ever fewer drafts would hold.
    record = not work.rows.setting.penalized
    return Route(
        lambda n: verify(
            logits[n], drafts[n], slots[n], draft_probs=q[n], record=record, out=outs[n]
        ),
        routes.restart,
        check=partial(checks.speculated, work),
        once=True,
    )


def _beams(routes: Routes, work: Workload) -> Route:
    best, logits = routes.restart().beam_candidates, _by_request(work.logits, BEAMS)
    slots = [numbers.reshape(-1, BEAMS) for numbers in row_numbers(work)]
    scores = _by_request(work.split(work.rows.beam_scores), BEAMS)
    outs = [spoil(best(*args, CANDIDATES)) for args in zip(logits, slots, scores, strict=True)]
    return Route(
        lambda n: best(logits[n], slots[n], scores[n], CANDIDATES, out=outs[n]),
        check=partial(checks.beams, work),
    )


def _logprobs(_: Routes, work: Workload) -> Route:
    logits, targets = arrays(work.logits), arrays(work.split(work.rows.targets))
    top = work.rows.setting.top_logprobs
    outs = [
        spoil(lk.logprobs(*args, top_logprobs=top), "ranks")
        for args in zip(logits, targets, strict=True)
    ]
    return Route(
        lambda n: lk.logprobs(logits[n], targets[n], top_logprobs=top, out=outs[n]),
        check=partial(checks.scored, work),
    )


def _copy(routes: Routes, work: Workload) -> Route:
    """Moves each slot of a call into the one before it, and the first into the last."""
    sampler, dst = routes.restart(), row_numbers(work)
    src = arrays([torch.as_tensor(slots).roll(-1) for slots in dst])

    def call(n: int) -> None:
        sampler.copy(dst[n], src[n])

    def check(_: object) -> None:
        before = _penalties(sampler, work, [0, 1])
        call(0)
        checks.close(_penalties(sampler, work, [work.batch - 1, 0]), before)

    return Route(call, check=check)


def _start(convert: Callable[[torch.Tensor], Any], routes: Routes, work: Workload) -> Route:
    sampler, params, setting = routes.restart(), routes.params[0], work.rows.setting
    tokens = work.rows.history[:_STARTS].long()
    prompts = [convert(prompt) for prompt in tokens]

    def check(_: object) -> None:
        actual = _penalties(sampler, work, list(range(_STARTS)))
        checks.close(actual, torch.ones_like(actual).scatter_(1, tokens, 1 / setting.repetition))

    return Route(lambda n: sampler.start(n, params, prompts[n]), max_calls=_STARTS, check=check)


def _penalties(sampler: lk.Sampler, work: Workload, slots: list[int]) -> Any:
    """Shows the slots' histories, as what they make of logits that are all 1."""
    ones = torch.ones((len(slots), sampler.vocab_size), device=work.rows.logits.device)
    return sampler.process(ones, slots, through="bans")


def _inputs(work: Workload) -> tuple[list[Any], list[Any]]:
    return arrays(work.logits), row_numbers(work)


def _by_request(batches: list[torch.Tensor], rows_each: int) -> list[Any]:
    return arrays([batch.unflatten(0, (-1, rows_each)) for batch in batches])


SETUPS: dict[str, Callable[[Routes, Workload], Route]] = {
    "process": _process,
    "process-in-place": _process_in_place,
    "process-mask": partial(_process, masked=True),
    "process-history": _process_in_place,
    "process-filters": _process_filters,
    "probs": _probs,
    "verify": _verify,
    "verify-q": _verify_with_probs,
    "beams": _beams,
    "logprobs": _logprobs,
    "copy": _copy,
    "start-list": partial(_start, torch.Tensor.tolist),
    "start-array": partial(_start, lambda prompt: prompt.cpu().numpy()),
    "start-tensor": partial(_start, torch.Tensor.clone),
}
