"""Sampling and scoring with no state."""

from collections.abc import Sequence

from logitkit import _core
from logitkit._arrays import Array, Floats, Integers
from logitkit._result import LogprobsMode, Sampled, Scored, new_result


def sample(
    logits: Floats,
    *,
    temperature: float | Sequence[float] | Array = 1.0,
    top_k: Integers = 0,
    top_p: float | Sequence[float] | Array = 1.0,
    min_p: float | Sequence[float] | Array = 0.0,
    seed: Integers | None = None,
    position: Integers | None = None,
    softcap: float | None = None,
    vocab_size: int | None = None,
    mask: Array | None = None,
    bias: Floats | None = None,
    logit_rows: Integers | None = None,
    mask_rows: Integers | None = None,
    bias_rows: Integers | None = None,
    logprobs: bool = False,
    top_logprobs: int = 0,
    logprobs_mode: LogprobsMode = "raw",
    check: bool | None = None,
    out: Sampled | None = None,
) -> Sampled:
    """Draws one token from each row of `logits`, `[B, >= V]` or one row `[>= V]`.

    A row with seed s at position t draws what a `Sampler` slot with seed s draws there.

    Args:
        logits: float32, float16 or bfloat16, on the CPU or a GPU. They are never changed.
        temperature: A scalar or one value a row, as are the next five. See `SamplingParams`.
        top_k: Keeps exactly the first k tokens; 0 and -1 keep all.
        top_p: Keeps a token if the mass before it is under p.
        min_p: Keeps the probabilities that are at least this times the largest.
        seed: A scalar s gives row i the seed `derive_seed(s, i)`. None takes fresh entropy.
        position: The step's number; required with a seed.
        softcap: Maps each finite logit x to `softcap * tanh(x / softcap)` first.
        vocab_size: Columns from here on are padding. The default is the width of `logits`.
        mask: An int32 bitmask `[rows, ceil(V / 32)]`; a set bit allows its token.
        bias: Added to the logits: `[>= V]` or `[rows, >= V]`.
        logit_rows: The row of `logits` for each row of the call.
        mask_rows: The same for `mask`; -1 is none.
        bias_rows: The same for `bias`; -1 is none.
        logprobs: Whether to add the drawn token's logprob to the result.
        top_logprobs: How many of the best tokens to add, with their logprobs; up to 1024.
        logprobs_mode: "raw" is the logits' own log-softmax, after any softcap; "processed" is
            that of the distribution drawn from.
        check: Whether to wait, and raise if a row failed. The default is to do so on the CPU only.
        out: An earlier result, to write into.
    """
    arrays = _core.sample(
        logits,
        (temperature, top_k, top_p, min_p),
        seed,
        position,
        softcap,
        vocab_size,
        (mask, bias, logit_rows, mask_rows, bias_rows),
        (logprobs, top_logprobs, logprobs_mode),
        out,
    )
    result = new_result(Sampled, logits, arrays) if out is None else out
    if not getattr(logits, "is_cuda", False) if check is None else check:
        result.check()
    return result


def logprobs(
    logits: Floats,
    targets: Integers,
    *,
    top_logprobs: int = 0,
    temperature: float | Sequence[float] | Array = 1.0,
    softcap: float | None = None,
    vocab_size: int | None = None,
    out: Scored | None = None,
) -> Scored:
    """Scores one given token in each row of `logits`, `[M, >= V]`, with its rank and the entropy.

    A row that fails gets its status, and does not raise.

    Args:
        logits: float32, float16 or bfloat16, on the CPU or a GPU. They are never changed.
        targets: `[M]` token ids; -1 skips a row.
        top_logprobs: How many of the best tokens to add, with their logprobs; up to 1024.
        temperature: Divides the logits: a scalar or one value a row. 0 acts as 1.
        softcap: Maps each finite logit x to `softcap * tanh(x / softcap)` first.
        vocab_size: Columns from here on are padding. The default is the width of `logits`.
        out: An earlier result, to write into.
    """
    arrays = _core.logprobs(logits, targets, top_logprobs, temperature, softcap, vocab_size, out)
    return new_result(Scored, logits, arrays) if out is None else out


def derive_seed(seed: int, i: int) -> int:
    """The seed of the `i`-th independent stream under `seed`; `i = 0` gives `seed` mod 2**64."""
    return _core.derive_seed(seed, i)
