"""transformers' logits processors and `multinomial`, as its `generate` chains them."""

import torch

from bench import reference, report, rival_torch
from bench.cases import Setting
from bench.inputs import Setup, Workload
from bench.timing import Route, Times

NAME = "transformers"

# A call takes up to milliseconds. A short graph rotates over fewer rows, which can only help it.
_MAX_CALLS = 8


def setups(setting: Setting, tops: rival_torch.Tops) -> dict[str, Setup]:
    return rival_torch.with_logprobs({NAME: _route}, setting, tops)


def fastest(times: Times) -> str:
    return report.fastest(times, [name for name in times if name.startswith(NAME)])


def _route(work: Workload) -> Route:
    from transformers.generation import logits_process as stages

    rows, setting, logits = work.rows, work.rows.setting, work.logits
    if setting.temperature == 0:
        return Route(lambda n: logits[n].argmax(-1))
    warpers: list[stages.LogitsProcessor] = [stages.TemperatureLogitsWarper(setting.temperature)]
    if setting.top_k:
        warpers.append(stages.TopKLogitsWarper(setting.top_k))
    if setting.top_p < 1:
        warpers.append(stages.TopPLogitsWarper(setting.top_p))
    if setting.penalized:
        repetition = stages.RepetitionPenaltyLogitsProcessor(setting.repetition)
        history = work.split(rows.history.long())
        # It has no presence or frequency penalty, so it gets their sum ready-made.
        counts = reference.token_counts(rows.history, rows.logits.shape[1])
        offsets = work.split(setting.presence * (counts > 0) + setting.frequency * counts)

    def call(n: int) -> torch.Tensor:
        scores = logits[n].float()
        if setting.penalized:
            scores = repetition(history[n], scores) - offsets[n]
        for warper in warpers:
            scores = warper(None, scores)
        return torch.multinomial(scores.softmax(-1), 1)

    return Route(call, max_calls=_MAX_CALLS)
