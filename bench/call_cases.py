"""What is timed of the calls other than `step`, and how each one's bar is computed."""

from dataclasses import dataclass, replace

from bench.cases import CHAT, FEATURES, PLAIN, VOCAB_SIZE, Case, Setting
from bench.timing import Times

POSITIONS = 4  # Of a request in `verify`: one more than its drafts.
BEAMS, CANDIDATES = 4, 8

# The baselines.
STEP, READ, COPY, SLOT_COPY, FILL, F32_FILL = (
    "step",
    "read",
    "copy",
    "byte copy",
    "fill",
    "f32 fill",
)


@dataclass(frozen=True)
class Bar:
    multiple: float  # Of the first baseline. Any other counts once.
    added: float = 0  # Microseconds.


@dataclass(frozen=True)
class Call:
    name: str
    label: str
    baselines: tuple[str, ...] = ()
    bar: Bar | None = None
    rows_each: int = 1  # The rows of a request, and so the least of a call.
    sizes: tuple[int, ...] = ()  # If given, the only numbers of rows that are timed.
    host_time: bool = False

    def batches(self, chosen: list[int] | None) -> list[int]:
        """Without a choice, a call has one request."""
        if chosen is None:
            return list(self.sizes or [self.rows_each])
        batches = sorted({max(batch, self.rows_each) for batch in chosen})
        return [batch for batch in batches if batch in self.sizes or not self.sizes]

    def bar_from(self, times: Times) -> float | None:
        parts = [times[name] for name in self.baselines]
        if self.bar is None or None in parts:
            return None
        return self.bar.multiple * sum(parts[:1]) + sum(parts[1:]) + self.bar.added


@dataclass(frozen=True)
class CallCase:
    call: Call
    case: Case

    @property
    def key(self) -> str:
        return f"{self.call.name}-{self.case.key}"

    @property
    def names(self) -> set[str]:
        """What `--settings` selects it by."""
        return {self.key, self.call.name, self.call.name.split("-")[0], "calls", FEATURES}


def _plain(*keys: str) -> list[Case]:
    return [PLAIN[key] for key in keys]


def _slots(history: int, label: str) -> Case:
    return Case(
        str(history), f"{history:,} {label}", replace(CHAT.setting, history=history), "none"
    )


_NEAR_COPY, _NEAR_STEP = Bar(1.25, 3), Bar(1.5)
_EACH_FILTER = _plain("chat", "greedy", "temperature", "top-p", "top-p-flat")
_ONLY_PENALTIES = [
    Case(
        f"{vocab_size}-{history}",
        f"chat at T 1, V {vocab_size:,}, {history:,} tokens of history",
        replace(CHAT.setting, temperature=1, history=history),
        vocab_size=vocab_size,
    )
    for history in (256, 4096)
    for vocab_size in (VOCAB_SIZE, 262_144)
]

_TABLE = [
    (Call("process", "`process`", (COPY,), _NEAR_COPY), [CHAT]),
    (Call("process-in-place", "`process` in place", (COPY,), _NEAR_COPY), [CHAT]),
    (Call("process-mask", "`process` with a mask", (COPY,), _NEAR_COPY), [CHAT]),
    (Call("process-history", "`process` in place", (COPY,)), _ONLY_PENALTIES),
    (Call("process-filters", "`process` through the filters", (STEP, FILL)), _EACH_FILTER),
    (Call("probs", "`probs`", (STEP, F32_FILL), _NEAR_STEP), _EACH_FILTER),
    (Call("verify", "`verify`", (STEP,), _NEAR_STEP, POSITIONS), _EACH_FILTER),
    (
        Call("verify-q", "`verify` with `draft_probs`", (STEP,), None, POSITIONS),
        _plain("chat", "temperature"),
    ),
    (Call("beams", "`beam_candidates`", (STEP,), _NEAR_STEP, BEAMS), _plain("chat", "temperature")),
    (
        Call("logprobs", "`lk.logprobs`", (READ,)),
        [Case(f"top-{n}", f"top {n}", Setting(1, top_logprobs=n)) for n in (0, 5)],
    ),
    (
        Call("copy", "`copy`", (SLOT_COPY,), rows_each=4, sizes=(4, 256)),
        [_slots(history, "tokens of history") for history in (16, 1024, 30_000)],
    ),
    *(
        (
            Call(
                f"start-{key}", f"`start` from {label}", bar=Bar(0, 50), sizes=(1,), host_time=True
            ),
            [_slots(4096, "tokens of prompt")],
        )
        for key, label in [("list", "a list"), ("array", "NumPy"), ("tensor", "a GPU tensor")]
    ),
]

CALL_CASES = [CallCase(call, case) for call, cases in _TABLE for case in cases]
