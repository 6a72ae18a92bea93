"""What the sampling calls return."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, TypeAlias, TypeVar

from logitkit._arrays import as_list, in_kind_of

LogprobsMode: TypeAlias = Literal["raw", "processed"]


class Status(IntEnum):
    """What became of a row. Unless it is `OK`, the token is -1 and the slot is unchanged."""

    OK = 0
    SKIPPED = 1
    INVALID_LOGITS = 2
    NO_CANDIDATE = 3
    INVALID_ARGUMENT = 4


_CAUSES = {
    Status.INVALID_LOGITS: "a token that is not banned has a logit of NaN or +inf",
    Status.NO_CANDIDATE: "every token is banned or -inf",
    Status.INVALID_ARGUMENT: "a draft's probability is negative or not finite, or a device array "
    "gives it a bad parameter, beam score, token id, row number or slot (out of range, never "
    "started, or named twice)",
}


class _Result:
    """Arrays of the logits' kind, on their device. Pass a result as `out=` to reuse them.

    Integer arrays are int32; those you make yourself may also be int64.
    """

    __slots__ = ()
    status: Any

    def check(self) -> None:
        """Waits for the result, and raises `ValueError` if a row failed."""
        codes = as_list(self.status)
        if max(codes, default=0) <= Status.SKIPPED:
            return
        failed = [row for row, code in enumerate(codes) if code > Status.SKIPPED]
        status = Status(codes[failed[0]])
        others = f" ({len(failed)} rows failed in all)" if len(failed) > 1 else ""
        raise ValueError(f"row {failed[0]} failed with {status.name}: {_CAUSES[status]}{others}")


@dataclass(slots=True, eq=False)
class Sampled(_Result):
    """One token and one `Status` a row. Fields that the call did not ask for are None.

    From `verify`, all but `status` and `counts` have an axis of positions after the first.

    Attributes:
        tokens: `[B]`; -1 for a row that is not `OK`.
        status: `[B]`.
        logprobs: float32 `[B]`, of `tokens`.
        top_tokens: `[B, n]`, best first, padded with -1.
        top_logprobs: float32 `[B, n]`, padded with -inf.
        counts: `[B]`, from `verify`: how many tokens each request got.
    """

    tokens: Any
    status: Any
    logprobs: Any = None
    top_tokens: Any = None
    top_logprobs: Any = None
    counts: Any = None


@dataclass(slots=True, eq=False)
class Scored(_Result):
    """What `logprobs` finds of each row's target.

    Attributes:
        logprobs: float32 `[M]`; 0 for a skipped row, and NaN for a failed one.
        ranks: `[M]`; the best is 1, and ties go to the lower id.
        entropy: float32 `[M]`, of the whole row, in nats.
        status: `[M]`.
        top_tokens: `[M, n]`, best first, padded with -1; or None.
        top_logprobs: float32 `[M, n]`, padded with -inf; or None.
    """

    logprobs: Any
    ranks: Any
    entropy: Any
    status: Any
    top_tokens: Any = None
    top_logprobs: Any = None


@dataclass(slots=True, eq=False)
class BeamCandidates(_Result):
    """Each request's best continuations, best first, padded with -1 and -inf.

    Attributes:
        parents: `[B, n]`: the beam that each continues, from 0 to W - 1.
        tokens: `[B, n]`.
        scores: float32 `[B, n]`: the parent's score plus the token's logprob.
        status: `[B]`.
    """

    parents: Any
    tokens: Any
    scores: Any
    status: Any


_Kind = TypeVar("_Kind", Sampled, Scored, BeamCandidates)


def new_result(kind: type[_Kind], logits: object, arrays: list[Any]) -> _Kind:
    if type(arrays[0]) is not type(logits):
        arrays = [in_kind_of(logits, array) for array in arrays]
    return kind(*arrays)
