"""The chains that FlashInfer offers for a setting, with PyTorch for the parts it lacks."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from bench import checks, rival_torch
from bench.call_cases import POSITIONS
from bench.cases import Setting
from bench.inputs import Setup, Workload
from bench.rival_torch import Stage
from bench.timing import Route

CAKE = "cake_sampling"
TOPS: rival_torch.Tops = {"FlashInfer's top_k": lambda x, n: _flashinfer().top_k(x, n)}

# From this batch on, a separate cast costs enough for a fused softmax to be worth compiling.
_COMPILED_SOFTMAX_FROM = 64


def setups(setting: Setting, batch: int) -> dict[str, Setup]:
    """Every route for the setting, by name."""
    if setting.temperature == 0:
        return {"torch.argmax": _argmax, "top_k": _top_1}
    draws: dict[str, Callable[..., torch.Tensor]]
    if setting.top_k:
        routes = {"top_k_top_p_sampling_from_logits": _from_logits, "top_k, top_p": _top_k_first}
        draws = {CAKE: _cake, "top_k_top_p_sampling_from_probs": _top_k_top_p}
    elif setting.top_p < 1:
        routes, draws = {}, {"top_p_sampling_from_probs": _top_p}
    else:
        routes, draws = {"sampling_from_logits": _from_logits}, {"sampling_from_probs": _plain}
    for first, softmax in _softmaxes(setting, batch).items():
        for second, draw in draws.items():
            routes[f"{first}, {second}"] = functools.partial(_from_probs, softmax, draw)
    return routes


def call_setups(call: str, setting: Setting, batch: int) -> dict[str, Setup]:
    """Every route for one of the other calls, by name."""
    if call not in ("probs", "verify-q") or setting.temperature == 0:
        return {}
    stages = ["top_k_renorm_probs"] * bool(setting.top_k) + ["top_p_renorm_probs"] * (
        setting.top_p < 1
    )
    route, last = (_probs, []) if call == "probs" else (_verify, ["chain_speculative_sampling"])
    return {
        "FlashInfer: " + ", ".join([first, *stages, *last]): functools.partial(route, softmax)
        for first, softmax in _softmaxes(setting, batch).items()
    }


def _softmaxes(setting: Setting, batch: int) -> dict[str, Callable[[Workload], Stage]]:
    softmaxes = {"softmax": _own_softmax}
    if batch >= _COMPILED_SOFTMAX_FROM and not setting.penalized:
        softmaxes["compiled softmax"] = rival_torch.softmax
    return softmaxes


def _probs(softmax: Callable[[Workload], Stage], work: Workload) -> Route:
    sampling, setting, unfiltered = _flashinfer().sampling, work.rows.setting, softmax(work)

    def call(n: int) -> torch.Tensor:
        probs = unfiltered(n)
        if setting.top_k:
            probs = sampling.top_k_renorm_probs(probs, setting.top_k)
        return sampling.top_p_renorm_probs(probs, setting.top_p) if setting.top_p < 1 else probs

    return Route(call, check=functools.partial(checks.probs, work))


def _verify(softmax: Callable[[Workload], Stage], work: Workload) -> Route:
    """Its penalties leave the drafts out."""
    chain, probs = _flashinfer().sampling.chain_speculative_sampling, _probs(softmax, work).call
    drafts, draft_probs = map(work.split, work.rows.drafted)
    # It adds to these two, and would otherwise clear new ones on each call.
    counts = [torch.zeros_like(drafts[0][:, 0]) for _ in range(2)]

    def call(n: int) -> torch.Tensor:
        target = probs(n).unflatten(0, (-1, POSITIONS))
        return chain(draft_probs[n], drafts[n], target, *counts, **_noise(n))[0]

    return Route(call, check=functools.partial(checks.speculated, work))


def _argmax(work: Workload) -> Route:
    return Route(lambda n: work.logits[n].argmax(-1))


def _top_1(work: Workload) -> Route:
    return Route(lambda n: _flashinfer().top_k(work.logits[n], 1)[1])


def _from_logits(work: Workload) -> Route:
    sampling, setting, scaled = _flashinfer().sampling, work.rows.setting, rival_torch.scaled(work)
    if not setting.top_k:
        return Route(lambda n: sampling.sampling_from_logits(scaled(n), **_noise(n)))
    filters = setting.top_k, setting.top_p
    return Route(
        lambda n: sampling.top_k_top_p_sampling_from_logits(scaled(n), *filters, **_noise(n))
    )


def _top_k_first(work: Workload) -> Route:
    """Without penalties, this selects on the 16-bit logits and widens only the k survivors."""
    flashinfer, setting = _flashinfer(), work.rows.setting
    logits, temperature = _softmax_input(work)

    def call(n: int) -> torch.Tensor:
        values, ids = flashinfer.top_k(logits(n), setting.top_k)
        chosen = _top_p(flashinfer.sampling.softmax(values, temperature), setting, n)
        return ids.gather(1, chosen.long()[:, None])

    return Route(call)


def _from_probs(
    softmax: Callable[[Workload], Stage], draw: Callable[..., torch.Tensor], work: Workload
) -> Route:
    probs = softmax(work)
    return Route(lambda n: draw(probs(n), work.rows.setting, n))


def _plain(probs: torch.Tensor, _: Setting, n: int) -> Any:
    return _flashinfer().sampling.sampling_from_probs(probs, **_noise(n))


def _top_p(probs: torch.Tensor, setting: Setting, n: int) -> Any:
    return _flashinfer().sampling.top_p_sampling_from_probs(probs, setting.top_p, **_noise(n))


def _top_k_top_p(probs: torch.Tensor, setting: Setting, n: int) -> Any:
    return _flashinfer().sampling.top_k_top_p_sampling_from_probs(
        probs, setting.top_k, setting.top_p, **_noise(n)
    )


def _cake(probs: torch.Tensor, setting: Setting, n: int) -> Any:
    return _flashinfer().cake_sampling.top_k_top_p_sampling_from_probs(
        probs, setting.top_k, setting.top_p, philox_seed=1, philox_offset=_noise(n)["offset"]
    )


def _noise(n: int) -> dict[str, Any]:
    # Naming the seed and offset keeps PyTorch's generator, and its extra kernels, out of the graph.
    return {"deterministic": False, "seed": 1, "offset": n << 28}


def _own_softmax(work: Workload) -> Stage:
    softmax = _flashinfer().sampling.softmax
    logits, temperature = _softmax_input(work)
    return lambda n: softmax(logits(n), temperature)


def _softmax_input(work: Workload) -> tuple[Stage, float | None]:
    if work.rows.setting.penalized:
        return rival_torch.scaled(work), None
    return work.logits.__getitem__, work.rows.setting.temperature


@functools.cache
def _flashinfer() -> Any:
    import flashinfer.cake_sampling
    import flashinfer.sampling

    return flashinfer
