"""Sampling with state, kept by slot."""

from collections.abc import Iterable, Sequence, Sized
from typing import Any, Literal, overload

from logitkit import _core
from logitkit._arrays import (
    Array,
    Floats,
    Integers,
    IntegerTable,
    as_list,
    dtype_name,
    gpu_index,
    returned,
)
from logitkit._params import SamplingParams
from logitkit._result import BeamCandidates, LogprobsMode, Sampled, new_result


class Sampler:
    """Keeps each running sequence's settings, token counts and position in a slot, on one device.

    One `step` serves any mix of settings. Calls may run at once if they name different slots.
    GPU work goes on PyTorch's current stream, and no call waits for it.

    Args:
        vocab_size: V, from 1 to 2**20. Logits may be wider; the rest is padding.
        max_slots: How many sequences can run at once.
        device: "cpu", "cuda", "cuda:N" or a `torch.device`.
        softcap: Maps each finite logit x to `softcap * tanh(x / softcap)` first.
    """

    def __init__(
        self, vocab_size: int, max_slots: int, device: object = "cpu", softcap: float | None = None
    ) -> None:
        self._core = _core.Sampler(vocab_size, max_slots, gpu_index("Sampler", device), softcap)

    @property
    def vocab_size(self) -> int:
        return self._core.vocab_size

    @property
    def max_slots(self) -> int:
        return self._core.max_slots

    @property
    def device(self) -> str:
        return self._core.device

    @property
    def nbytes(self) -> int:
        """The memory that the slots take on the device."""
        return self._core.nbytes

    @overload
    def start(
        self,
        slot: int,
        params: SamplingParams,
        prompt: Integers = (),
        output: Integers = (),
        *,
        status: Array | None = None,
    ) -> int: ...

    @overload
    def start(
        self,
        slot: Sequence[int] | Array,
        params: SamplingParams | Sequence[SamplingParams],
        prompt: Sequence[Integers] | Array = (),
        output: Sequence[Integers] | Array = (),
        *,
        status: Array | None = None,
    ) -> list[int]: ...

    def start(
        self,
        slot: Any,
        params: Any,
        prompt: Any = (),
        output: Any = (),
        *,
        status: Array | None = None,
    ) -> int | list[int]:
        """Begins a request, or resumes one exactly after its `output`. Returns the seed in use.

        Nothing of the slot's last request remains. Given a list of slots, it takes one of
        everything else a slot (or one `params` for all), and returns a list of seeds.

        Args:
            slot: From 0 to `max_slots - 1`, on the host.
            params: The request's settings.
            prompt: Token ids; -1 is padding.
            output: The tokens generated so far; -1 is padding.
            status: An array, one element a slot, that reports bad ids in arrays on the GPU.
                Without it, such a slot's steps report them.
        """
        _check_on_host("Sampler.start", slot)
        if not _is_list(slot):
            request = (slot, _checked("Sampler.start", params), prompt, output)
            return self._core.start([request], status)[0]
        slots = as_list(slot)
        if isinstance(params, SamplingParams):
            params = [params] * len(slots)
        requests = zip(
            slots,
            [_checked("Sampler.start", one) for one in _one_each("params", params, len(slots))],
            _histories("prompt", prompt, len(slots)),
            _histories("output", output, len(slots)),
            strict=True,
        )
        return self._core.start(list(requests), status)

    def update(self, slot: int, params: SamplingParams) -> None:
        """Replaces the settings. History and position stay, and the seed unless one is given."""
        _check_on_host("Sampler.update", slot)
        self._core.update(slot, _checked("Sampler.update", params))

    def step(
        self,
        logits: Floats,
        slots: Integers | None = None,
        *,
        record: bool = True,
        mask: Array | None = None,
        bias: Floats | None = None,
        logit_rows: Integers | None = None,
        mask_rows: Integers | None = None,
        bias_rows: Integers | None = None,
        logprobs: bool = False,
        top_logprobs: int = 0,
        logprobs_mode: LogprobsMode = "raw",
        out: Sampled | None = None,
    ) -> Sampled:
        """Draws one token from each row of `logits`, `[B, >= V]`, and records it.

        A row that fails gets its status, and neither raises nor changes its slot.

        Args:
            logits: float32, float16 or bfloat16, on the sampler's device. They are never changed.
            slots: The slot of each row; -1 skips a row. By default row i is slot i.
            record: Whether the token joins its slot's history and advances its position.
            mask: An int32 bitmask `[rows, ceil(V / 32)]`; a set bit allows its token.
            bias: Added to the logits: `[>= V]` or `[rows, >= V]`.
            logit_rows: The row of `logits` for each row of the call.
            mask_rows: The same for `mask`; -1 is none.
            bias_rows: The same for `bias`; -1 is none.
            logprobs: Whether to add the drawn token's logprob to the result.
            top_logprobs: How many of the best tokens to add, with their logprobs; up to 1024.
            logprobs_mode: "raw" is the logits' own log-softmax, after any softcap; "processed" is
                that of the distribution drawn from.
            out: An earlier result, to write into.
        """
        arrays = self._core.step(
            logits,
            slots,
            record,
            (mask, bias, logit_rows, mask_rows, bias_rows),
            (logprobs, top_logprobs, logprobs_mode),
            out,
        )
        return new_result(Sampled, logits, arrays) if out is None else out

    def verify(
        self,
        logits: Floats,
        drafts: IntegerTable,
        slots: Integers | None = None,
        *,
        draft_probs: Floats | None = None,
        record: bool = True,
        mask: Array | None = None,
        bias: Floats | None = None,
        logit_rows: IntegerTable | None = None,
        mask_rows: IntegerTable | None = None,
        bias_rows: IntegerTable | None = None,
        logprobs: bool = False,
        top_logprobs: int = 0,
        logprobs_mode: LogprobsMode = "raw",
        out: Sampled | None = None,
    ) -> Sampled:
        """Speculative decoding: keeps the drafts as far as they hold, and draws one token more.

        Returns `tokens` `[B, n + 1]`, padded with -1, and their `counts`. A stop token ends them.
        The other options are those of `step`, with a row for each position.

        Args:
            logits: The target model's, `[B, n + 1, >= V]`.
            drafts: `[B, n]`, with n up to 255; -1 ends a request's drafts.
            slots: The slot of each request; -1 skips one. By default request i is slot i.
            draft_probs: `[B, n, >= V]`, the distributions that the drafts were drawn from. With
                them, the tokens follow the target's distribution. Without, they are the very
                tokens that `step` would have drawn.
        """
        arrays = self._core.verify(
            logits,
            drafts,
            slots,
            draft_probs,
            record,
            (mask, bias, logit_rows, mask_rows, bias_rows),
            (logprobs, top_logprobs, logprobs_mode),
            out,
        )
        return new_result(Sampled, logits, arrays) if out is None else out

    def process(
        self,
        logits: Floats,
        slots: Integers | None = None,
        *,
        through: Literal["bans", "temperature", "filters"] = "temperature",
        drafts: IntegerTable | None = None,
        dtype: object = None,
        mask: Array | None = None,
        bias: Floats | None = None,
        logit_rows: IntegerTable | None = None,
        mask_rows: IntegerTable | None = None,
        bias_rows: IntegerTable | None = None,
        out: Array | None = None,
        status: Array | None = None,
    ) -> Any:
        """Returns the logits as a draw sees them, with -inf in the padding. No slot changes.

        The slots and row options are those of `step`.

        Args:
            logits: `[B, >= V]`, or with drafts `[B, n + 1, >= V]`.
            through: "bans" applies the biases, penalties and bans. "temperature" then divides by
                T, or by 1 if T is 0. "filters" also gives -inf to what top-k, top-p and min-p drop.
            drafts: `[B, n]`. Position j counts those before j as history; -1 ends them.
            dtype: The result's; by default that of `out`, or else of `logits`.
            out: Where to write, which may be `logits`. Skipped rows are left as they are.
            status: An array with one element a row, for each one's `Status`.
        """
        result = self._core.process(
            logits,
            slots,
            through,
            drafts,
            dtype_name(dtype),
            (mask, bias, logit_rows, mask_rows, bias_rows),
            out,
            status,
        )
        return returned(logits, result, out)

    def probs(
        self,
        logits: Floats,
        slots: Integers | None = None,
        *,
        mask: Array | None = None,
        bias: Floats | None = None,
        logit_rows: IntegerTable | None = None,
        mask_rows: IntegerTable | None = None,
        bias_rows: IntegerTable | None = None,
        out: Array | None = None,
        status: Array | None = None,
    ) -> Any:
        """Returns the distribution that `step` would draw from, as float32 `[B, V]`.

        A row that is not `OK` is all zeros, and `status`, an array `[B]`, can say why. The slots
        and row options are those of `step`. No slot changes.
        """
        result = self._core.probs(
            logits, slots, (mask, bias, logit_rows, mask_rows, bias_rows), out, status
        )
        return returned(logits, result, out)

    def beam_candidates(
        self,
        logits: Floats,
        slots: IntegerTable,
        scores: Floats,
        n: int,
        *,
        mask: Array | None = None,
        bias: Floats | None = None,
        logit_rows: IntegerTable | None = None,
        mask_rows: IntegerTable | None = None,
        bias_rows: IntegerTable | None = None,
        out: BeamCandidates | None = None,
    ) -> BeamCandidates:
        """Finds each request's `n` best of a beam's score plus a token's logprob.

        Logprobs are taken after the penalties and the temperature, with 0 acting as 1, and with no
        top-k, top-p or min-p. The row options are those of `step`, with a row for each beam. No
        slot changes: follow with `copy` and `append`.

        Args:
            logits: `[B, W, >= V]`.
            slots: `[B, W]`; -1 leaves a beam out.
            scores: `[B, W]`; so does -inf.
            n: From 1 to 1024.
        """
        arrays = self._core.beam_candidates(
            logits, slots, scores, n, (mask, bias, logit_rows, mask_rows, bias_rows), out
        )
        return new_result(BeamCandidates, logits, arrays) if out is None else out

    def copy(
        self,
        dst: Integers,
        src: Integers,
        seeds: Integers | None = None,
        source: "Sampler | None" = None,
        *,
        status: Array | None = None,
    ) -> None:
        """Makes slot `dst[i]` what `src[i]` was before the call: for beams, forks and compaction.

        Args:
            dst: Distinct slots; -1 here or in `src` skips a pair.
            src: As many slots, which may repeat, or be among `dst`.
            seeds: One for each copy. Without them, a slot that was given its seed keeps it, and
                any other gets a fresh one.
            source: Another sampler that `src` names slots of, with this device and vocabulary.
            status: An array, one element a pair, that reports bad slots in arrays on the GPU.
        """
        if source is not None and not isinstance(source, Sampler):
            raise TypeError(f"Sampler.copy: source must be a Sampler, got {type(source).__name__}")
        self._core.copy(dst, src, seeds, None if source is None else source._core, status)

    def append(
        self,
        slots: Integers,
        tokens: IntegerTable,
        *,
        status: Array | None = None,
    ) -> None:
        """Records tokens chosen elsewhere, and advances each slot's position by as many.

        Args:
            slots: `[B]`, in which -1 skips a row; or one slot, which takes all of `tokens`.
            tokens: `[B]` or `[B, n]`; -1 is padding.
            status: An array `[B]` that reports bad slots and ids in arrays on the GPU.
        """
        self._core.append(slots, tokens, status)


def _is_list(value: object) -> bool:
    return isinstance(value, Sized) and getattr(value, "ndim", 1) != 0


def _check_on_host(op: str, slot: object) -> None:
    if getattr(slot, "is_cuda", False):
        raise ValueError(
            f"{op}: slot must be on the host, got a GPU tensor: reading it would wait for the GPU"
        )


def _checked(op: str, params: object) -> SamplingParams:
    if not isinstance(params, SamplingParams):
        raise TypeError(f"{op}: params must be a SamplingParams, got {type(params).__name__}")
    return params


def _one_each(name: str, values: Any, count: int) -> Iterable[Any]:
    if not _is_list(values):
        raise TypeError(
            f"Sampler.start: {name} must be a list with one item a slot, "
            f"got {type(values).__name__}"
        )
    if len(values) != count:
        raise ValueError(
            f"Sampler.start: {name} must have one item for each of {count} slots, got {len(values)}"
        )
    return list(values)


def _histories(name: str, values: Any, count: int) -> Iterable[object]:
    if values is None or (isinstance(values, tuple | list) and not values):
        return [None] * count
    histories = _one_each(name, values, count)
    if not all(one is None or _is_list(one) for one in histories):
        raise ValueError(
            f"Sampler.start: {name} must hold a list of token ids for each slot, got single ids"
        )
    return histories
