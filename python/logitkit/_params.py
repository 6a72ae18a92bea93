"""One request's sampling settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from logitkit import _core


@dataclass(frozen=True)
class SamplingParams:
    """How one request draws its tokens. A bad value raises here, on construction.

    Attributes:
        temperature: Divides the logits; 0 is greedy.
        top_k: Keeps exactly the first k tokens, ties to the lower id; 0 and -1 keep all.
        top_p: Keeps a token if the mass before it, among what top-k kept, is under p.
        min_p: Keeps the probabilities that are at least this times the largest.
        repetition_penalty: Divides a positive logit, and multiplies any other, of each token
            in the prompt or the output.
        presence_penalty: Subtracted from each token in the output.
        frequency_penalty: Subtracted from a token each time it stands in the output.
        penalize_prompt: Makes presence and frequency count the prompt too.
        penalty_window: From 1 to 4096; the three penalties then see only so many of the latest
            tokens, of prompt and output together.
        min_tokens: Bans `stop_token_ids` until this many tokens are generated.
        stop_token_ids: See `min_tokens`. `verify` also keeps no token after one. Ending the
            request is the caller's job.
        logit_bias: Added to the logits, by token id; -inf is a ban.
        seed: Any integer, taken mod 2**64; None takes fresh entropy.
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    penalize_prompt: bool = False
    penalty_window: int | None = None
    min_tokens: int = 0
    stop_token_ids: Iterable[int] = ()
    logit_bias: Mapping[int, float] | None = field(default=None, hash=False)
    seed: int | None = None

    def __post_init__(self) -> None:
        # Copies, so that what was validated cannot change under the caller's hands.
        if not isinstance(self.stop_token_ids, Iterable):
            raise _type_error("stop_token_ids", "a list of token ids", self.stop_token_ids)
        object.__setattr__(self, "stop_token_ids", tuple(self.stop_token_ids))
        if self.logit_bias is not None:
            if not isinstance(self.logit_bias, Mapping):
                raise _type_error("logit_bias", "a dict from token id to bias", self.logit_bias)
            object.__setattr__(self, "logit_bias", dict(self.logit_bias))
        _core.validate(self)


def _type_error(name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"SamplingParams: {name} must be {expected}, got {type(value).__name__}")
