"""What is timed, and the project's bar for each figure."""

from dataclasses import dataclass, replace

from bench.record import MODELS

VOCAB_SIZE = 128_256
BATCHES = (1, 8, 64, 256)

# The project's bars for what a Python call may add, in microseconds.
CPU_PYTHON_BAR = 2.0
GPU_PYTHON_BAR = 5.0

# Selects `step`'s further options and the other calls, whatever their table.
FEATURES = "features"


@dataclass(frozen=True)
class Setting:
    temperature: float
    top_k: int = 0
    top_p: float = 1.0
    repetition: float = 1.0
    presence: float = 0.0
    frequency: float = 0.0
    history: int = 0  # Tokens in a synthetic row's history. Only penalties need any.
    window: int | None = None
    softcap: float | None = None
    top_logprobs: int = 0  # With any, the drawn token's logprob is asked for too.
    logprobs_mode: str = "raw"

    @property
    def penalized(self) -> bool:
        return self.history > 0


@dataclass(frozen=True)
class Case:
    key: str
    label: str
    setting: Setting
    rows: str = "peaked"  # Or "flat", "ties", "huge-ties", "none", or a recorded model's name.
    cpu_bar: float | None = None  # In max passes.
    gpu_bars: tuple[float, ...] = ()  # In microseconds on an H100, at each of BATCHES.
    group: str = "main"
    vocab_size: int = VOCAB_SIZE  # Of synthetic rows.

    @property
    def names(self) -> set[str]:
        """What `--settings` selects it by."""
        featured = self.group == "options" or self.setting.top_logprobs
        return {self.key, self.group, *([FEATURES] if featured else [])}

    @property
    def has_rivals(self) -> bool:
        return self.group in ("main", "real")

    def gpu_bar(self, batch: int) -> float | None:
        return self.gpu_bars[BATCHES.index(batch)] if self.gpu_bars and batch in BATCHES else None


_TOP_K = Setting(0.7, top_k=50, top_p=0.9)
_TOP_P = Setting(0.8, top_p=0.95)
_CHAT = replace(_TOP_K, repetition=1.1, presence=0.3, frequency=0.3, history=1024)
_LONG_TOP_P = replace(_CHAT, top_k=0, history=30_000)
_LOGPROBS = replace(_CHAT, top_logprobs=5)

CHAT = Case("chat", "chat", _CHAT, "peaked", 2.7, (11, 12, 18, 42))
TOP_K = Case("top-k", "T 0.7, top-k 50, top-p 0.9", _TOP_K, "peaked", 2, (9, 10, 16, 35))
_MAIN = [
    Case("greedy", "greedy", Setting(0), "peaked", 1.4, (4.2, 4.8, 10, 27)),
    Case("temperature", "T 0.8", Setting(0.8), "peaked", 2.5, (6.5, 8.5, 16, 36)),
    TOP_K,
    Case("top-p", "T 0.8, top-p 0.95", _TOP_P, "peaked", 6, (9, 12, 25, 46)),
    Case("top-p-flat", "T 0.8, top-p 0.95, flat", _TOP_P, "flat", 16, (25, 38, 70, 125)),
    CHAT,
]
PLAIN = {case.key: case for case in _MAIN}

_FEATURED = [
    Case("chat-logprobs", "chat + top-5 logprobs", _LOGPROBS, gpu_bars=(15, 16, 26, 58)),
    *(
        Case(f"chat-{key}", f"chat{label}", setting, group="options")
        for key, label, setting in [
            (
                "processed",
                " + top-5 logprobs, processed",
                replace(_LOGPROBS, logprobs_mode="processed"),
            ),
            ("window-64", ", `penalty_window` 64", replace(_CHAT, window=64)),
            ("window-1024", ", `penalty_window` 1,024", replace(_CHAT, window=1024)),
            ("softcap", ", softcap 30", replace(_CHAT, softcap=30)),
        ]
    ),
]


def _worst(key: str, label: str, setting: Setting, rows: str) -> Case:
    gpu_bars = tuple(5 * bar for bar in CHAT.gpu_bars)
    return Case(f"{key}-{rows}", f"{label}, {rows}", setting, rows, None, gpu_bars, "worst")


_WORST = [
    _worst("chat", "chat", _CHAT, "ties"),
    _worst("top-p", "T 0.8, top-p 0.95", _TOP_P, "ties"),
    *(
        _worst(key, label, setting, rows)
        for key, label, setting in [
            ("large-k", "T 0.8, top-k 20,000", Setting(0.8, top_k=20_000)),
            ("large-k-p", "T 0.8, top-k 20,000, top-p 0.9", Setting(0.8, 20_000, 0.9)),
            ("large-p", "T 0.8, top-p 0.999", Setting(0.8, top_p=0.999)),
            ("history", "chat, 30,000 tokens of history", replace(_CHAT, history=30_000)),
        ]
        for rows in ("peaked", "flat")
    ),
    _worst("large-k-p", "T 0.8, top-k 20,000, top-p 0.9", Setting(0.8, 20_000, 0.9), "ties"),
    _worst("top-p", "T 0.8, top-p 0.95", _TOP_P, "huge-ties"),
    _worst("small-p", "T 0.8, top-p 0.1", Setting(0.8, top_p=0.1), "ties"),
    _worst("tiny-p", "T 0.8, top-p 0.001", Setting(0.8, top_p=0.001), "ties"),
    _worst("small-p", "T 0.8, top-p 0.1", Setting(0.8, top_p=0.1), "flat"),
    _worst("hot-small-p", "T 20, top-p 0.1", Setting(20, top_p=0.1), "flat"),
    *(
        _worst("history-p", "chat without top-k, 30,000 tokens of history", _LONG_TOP_P, rows)
        for rows in ("peaked", "flat")
    ),
]

_RECORDED = [
    Case(f"{case.key}-{name}".lower(), f"{case.label}, {name}", case.setting, name, group="real")
    for name in MODELS
    for case in _MAIN
    if case.rows == "peaked"
]

CASES = _MAIN + _FEATURED + _WORST + _RECORDED
GROUPS = {
    "main": "Synthetic logits",
    "options": "Further options of `step`",
    "real": "Logits from real models",
    "worst": "Worst cases",
    "calls": "Other calls",
}
