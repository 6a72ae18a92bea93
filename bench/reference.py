"""What each call should give, in plain PyTorch."""

import torch

from bench.cases import Setting

# Penalties put 16-bit logits within rounding of each other, and rivals round in their own ways.
_NEAR_TIE = 1e-4


def token_counts(history: torch.Tensor, vocab_size: int) -> torch.Tensor:
    counts = history.new_zeros((len(history), vocab_size))
    return counts.scatter_add_(1, history.long(), torch.ones_like(history))


def penalize(logits: torch.Tensor, counts: torch.Tensor, setting: Setting) -> torch.Tensor:
    x = logits.float()
    # On the GPU, PyTorch divides by a number through its reciprocal, which rounds differently.
    repetition = torch.full_like(x, setting.repetition)
    repeated = torch.where(x > 0, x / repetition, x * repetition)
    return torch.where(counts > 0, repeated - setting.presence - setting.frequency * counts, x)


def before_temperature(
    logits: torch.Tensor, history: torch.Tensor, setting: Setting
) -> torch.Tensor:
    values = logits.float()
    if setting.softcap:
        values = setting.softcap * (values / setting.softcap).tanh()
    if not setting.penalized:
        return values
    seen = history[:, -setting.window :] if setting.window else history
    return penalize(values, token_counts(seen, values.shape[1]), setting)


def apply_mask(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The vocabulary must fill the mask's words."""
    bits = mask[:, :, None] >> torch.arange(32, dtype=mask.dtype, device=mask.device)
    return values.masked_fill(bits.flatten(1) & 1 == 0, -torch.inf)


def score(logits: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Each target's logprob and rank, and each row's entropy and log-sum-exp."""
    x, targets = logits.float(), targets[:, None]
    own, peak = x.gather(1, targets), x.amax(-1, keepdim=True)
    ahead = (x > own) | ((x == own) & (torch.arange(x.shape[1], device=x.device) < targets))
    weights = (x - peak).exp()
    mass = weights.sum(-1)
    total = peak[:, 0] + mass.log()
    return own[:, 0] - total, 1 + ahead.sum(-1), total - (weights * x).sum(-1) / mass, total


def support(values: torch.Tensor, setting: Setting, exact: bool) -> torch.Tensor:
    """The tokens that may be drawn, found by a full sort of the values before the temperature.

    A bool [rows, V]. Unless `exact`, it admits any way of breaking ties, and rougher sums.
    """
    ordered, ids = values.sort(dim=-1, descending=True, stable=True)
    keep = torch.ones_like(ordered, dtype=torch.bool)
    if top_k := 1 if setting.temperature == 0 else setting.top_k:
        edge = ordered[:, top_k - 1, None]
        keep[:, top_k:] = False if exact else ordered[:, top_k:] >= edge - _NEAR_TIE
    if setting.top_p < 1:
        mass = ((ordered.double() - ordered[:, :1]) / setting.temperature).exp() * keep
        before = (mass.cumsum(-1) - mass) / mass.sum(-1, keepdim=True)
        keep &= before < setting.top_p + (1e-5 if exact else 1e-3)
    if exact:
        return torch.zeros_like(keep).scatter_(1, ids, keep)
    return values >= ordered.gather(1, keep.sum(-1, keepdim=True) - 1) - _NEAR_TIE
