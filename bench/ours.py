"""logitkit's routes from logits to tokens, called from Python."""

import functools
import itertools
from typing import Any

import torch

import logitkit as lk
from bench.inputs import Rows, Setup, Workload, arrays
from bench.timing import Route

STEP = "step"
SAMPLE = "sample"


class Routes:
    """Gives each row a slot of its own, so that a pass over the rows records one token in each."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._history = list(rows.history.cpu().numpy())

    @functools.cached_property
    def params(self) -> list[lk.SamplingParams]:
        setting = self._rows.setting
        return [
            lk.SamplingParams(
                temperature=setting.temperature,
                top_k=setting.top_k,
                top_p=setting.top_p,
                repetition_penalty=setting.repetition,
                presence_penalty=setting.presence,
                frequency_penalty=setting.frequency,
                penalty_window=setting.window,
                seed=row,
            )
            for row in range(len(self._rows.logits))
        ]

    @functools.cached_property
    def _sampler(self) -> lk.Sampler:
        logits, softcap = self._rows.logits, self._rows.setting.softcap
        return lk.Sampler(logits.shape[1], len(logits), logits.device.type, softcap)

    def restart(self) -> lk.Sampler:
        """Returns the sampler, with each slot as its row began."""
        self._sampler.start(list(range(len(self.params))), self.params, output=self._history)
        return self._sampler

    def setups(self) -> dict[str, Setup]:
        if self._rows.setting.penalized:
            return {STEP: self.step}
        return {STEP: self.step, SAMPLE: self._sample}

    def step(self, work: Workload) -> Route:
        step, setting = self.restart().step, work.rows.setting
        if setting.top_logprobs:
            step = functools.partial(
                step,
                logprobs=True,
                top_logprobs=setting.top_logprobs,
                logprobs_mode=setting.logprobs_mode,
            )
        logits, slots = arrays(work.logits), row_numbers(work)
        outs = [spoil(step(x, s, record=False)) for x, s in zip(logits, slots, strict=True)]
        route = Route(lambda n: step(logits[n], slots[n], out=outs[n]))
        if setting.penalized:
            route.restart = self.restart
        return route

    def _sample(self, work: Workload) -> Route:
        setting = work.rows.setting
        t, k, p = setting.temperature, setting.top_k, setting.top_p
        logits, positions = arrays(work.logits), row_numbers(work)
        # Repeated noise would teach a CPU's branch predictor the race. A graph needs an array.
        counter = None if work.rows.logits.is_cuda else itertools.count()
        outs = [spoil(lk.sample(x, temperature=0)) for x in logits]
        return Route(
            lambda n: lk.sample(
                logits[n],
                temperature=t,
                top_k=k,
                top_p=p,
                seed=1,
                position=positions[n] if counter is None else next(counter),
                out=outs[n],
            )
        )


def spoil(result: Any, field: str = "tokens") -> Any:
    """A call that wrote nothing into `result` would otherwise pass the check."""
    getattr(result, field)[...] = -1
    return result


def row_numbers(work: Workload, stride: int = 1) -> list[Any]:
    logits = work.rows.logits
    numbers = torch.arange(0, len(logits), stride, dtype=torch.int32, device=logits.device)
    return arrays(work.split(numbers))
