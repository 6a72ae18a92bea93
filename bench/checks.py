"""Checks the results of a workload's first pass over its rows, and raises if they are wrong."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from bench import reference
from bench.call_cases import BEAMS, CANDIDATES, POSITIONS
from bench.inputs import Rows, Workload
from bench.timing import Route

_Results = Sequence[Any]  # One a call: an array, or an object with the fields of logitkit's result.


def run(route: Route, work: Workload, results: list[Any]) -> None:
    ours = hasattr(results[0], "status")
    if ours and (status := join(results, "status")).any():
        raise AssertionError(f"expected only status 0, got {status.unique().tolist()}")
    if route.check:
        route.check(results)
    else:
        draws(work, results, exact=ours)


def nothing(_: _Results) -> None:
    """For a route that has no result."""


def draws(work: Workload, results: _Results, exact: bool) -> None:
    """Unless `exact`, ties may be broken in any way."""
    rows, results = work.rows, results[: work.calls_a_pass]
    tokens = join(results, "tokens").reshape(-1, 1)
    _supported(rows.exact_support if exact else rows.loose_support, tokens)
    if not rows.setting.top_logprobs:
        return
    logprobs = join(results, "logprobs").reshape(-1, 1)
    if rows.setting.logprobs_mode == "raw":
        table = rows.logits.float().log_softmax(-1)
        close(logprobs, _at(table, tokens))
        _top(table, results)
        return
    table, top = rows.probs, join(results, "top_logprobs").exp()
    # Places past the last kept token hold -1.
    named = _at(table, join(results, "top_tokens").clamp(min=0)) * (top > 0)
    errors = (logprobs.exp() - _at(table, tokens), top - named, top - _best(table, top))
    _agree_but_for_edge(rows, torch.cat(errors, 1).abs().amax(1))


def processed(work: Workload, results: _Results, masked: bool = False) -> None:
    expected = work.rows.processed
    if masked:
        expected = reference.apply_mask(expected, work.rows.mask)
    close(join(results[: work.calls_a_pass]), expected)


def filtered(work: Workload, results: _Results) -> None:
    actual = join(results[: work.calls_a_pass])
    expected = work.rows.processed.masked_fill(actual == -torch.inf, -torch.inf)
    close(actual, expected)
    probs(work, [expected.softmax(-1)])


def probs(work: Workload, results: _Results) -> None:
    errors = join(results[: work.calls_a_pass]) - work.rows.probs
    _agree_but_for_edge(work.rows, errors.abs().sum(1) / 2)


def speculated(work: Workload, results: _Results) -> None:
    """A request's first token may be drawn, and all but its last are its drafts."""
    tokens, (drafts, _) = join(results[: work.calls_a_pass], "tokens"), work.rows.drafted
    _supported(work.rows.loose_support[::POSITIONS], tokens[:, :1])
    followed = tokens[:, 1:] >= 0
    if not followed.any() or (followed & (tokens[:, :-1] != drafts)).any():
        raise AssertionError("no draft was kept, or a request went on past a rejected one")


def beams(work: Workload, results: _Results) -> None:
    rows, results = work.rows, results[: work.calls_a_pass]
    vocab_size, scores = rows.logits.shape[1], join(results, "scores")
    table = (rows.processed.log_softmax(-1) + rows.beam_scores[:, None]).view(
        -1, BEAMS * vocab_size
    )
    close(_best(scores, scores), table.topk(CANDIDATES).values)
    close(scores, _at(table, join(results, "parents") * vocab_size + join(results, "tokens")))


def scored(work: Workload, results: _Results) -> None:
    rows, results = work.rows, results[: work.calls_a_pass]
    logprobs, ranks, entropy, total = reference.score(rows.logits, rows.targets)
    close(join(results, "logprobs"), logprobs)
    close(join(results, "ranks"), ranks)
    close(join(results, "entropy"), entropy)
    if rows.setting.top_logprobs:
        _top(rows.logits - total[:, None], results)


def join(results: _Results, field: str = "") -> torch.Tensor:
    """The results end to end: that field of each, unless they are bare arrays."""
    return torch.cat([torch.as_tensor(getattr(result, field, result)) for result in results])


def close(actual: torch.Tensor, expected: torch.Tensor) -> None:
    """Allows for rounding in `actual`'s type, and none in integers."""
    rtol, atol = (torch.finfo(actual.dtype).eps, 1e-3) if actual.is_floating_point() else (0, 0)
    torch.testing.assert_close(actual.float(), expected.float(), rtol=rtol, atol=atol)


def _top(logprobs: torch.Tensor, results: _Results) -> None:
    top = join(results, "top_logprobs")
    close(_best(top, top), _best(logprobs, top))
    close(top, _at(logprobs, join(results, "top_tokens")))


def _best(table: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return table[: len(like)].topk(like.shape[1]).values


def _at(table: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    # On a GPU, a bad index would end the whole run.
    if tokens.min() < 0 or tokens.max() >= table.shape[1]:
        raise AssertionError("a token lies outside the vocabulary")
    return table.gather(1, tokens.long())


def _supported(support: torch.Tensor, tokens: torch.Tensor) -> None:
    wrong = (~_at(support, tokens)).nonzero()[:, 0].tolist()
    if wrong:
        raise AssertionError(
            f"{len(wrong)} of {len(tokens)} tokens lie outside the support; "
            f"the first is {int(tokens[wrong[0]])}, in row {wrong[0]}"
        )


def _agree_but_for_edge(rows: Rows, errors: torch.Tensor) -> None:
    """In a few rows, a tie or rounding moves the edge of top-p, and with it every probability."""
    usual, worst = float(errors.median()), float(errors.max())
    if not (usual < 0.005 and worst < 0.005 - math.log(rows.setting.top_p)):
        raise AssertionError(f"probabilities are off by {usual:.2g}, and at worst by {worst:.2g}")
