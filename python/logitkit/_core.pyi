from typing import Any

from logitkit._params import SamplingParams

def version() -> str: ...
def set_num_threads(count: int) -> None: ...
def get_num_threads() -> int: ...
def cpu_isas() -> list[str]: ...
def cpu_isa() -> str: ...
def set_cpu_isa(name: str) -> None: ...
def built_with_cuda() -> bool: ...
def cuda_devices() -> list[str]: ...
def validate(params: SamplingParams, /) -> None: ...
def derive_seed(seed: object, index: object, /) -> int: ...
def sample(
    logits: object,
    filters: tuple[object, ...],
    seed: object,
    position: object,
    softcap: object,
    vocab_size: object,
    row_options: tuple[object, ...],
    logprob_options: tuple[object, ...],
    out: object,
    /,
) -> list[Any]: ...
def logprobs(
    logits: object,
    targets: object,
    top_logprobs: object,
    temperature: object,
    softcap: object,
    vocab_size: object,
    out: object,
    /,
) -> list[Any]: ...
def softmax(x: object, axis: object, dtype: object, out: object, /) -> Any: ...
def log_softmax(x: object, axis: object, dtype: object, out: object, /) -> Any: ...
def exp(x: object, dtype: object, out: object, /) -> Any: ...
def linear(
    x: object,
    weight: object,
    bias: object,
    activation: object,
    alpha: object,
    beta: object,
    c: object,
    softcap: object,
    batch_invariant: object,
    dtype: object,
    out: object,
    /,
) -> Any: ...
def tanh(x: object, dtype: object, out: object, /) -> Any: ...
def softcap(x: object, cap: object, dtype: object, out: object, /) -> Any: ...
def sum_exp(x: object, shift: object, exps: object, out: object, /) -> Any: ...
def normalize(exps: object, total: object, dtype: object, out: object, /) -> Any: ...
def log_normalize(
    x: object, shift: object, log_total: object, dtype: object, out: object, /
) -> Any: ...
def sum(x: object, axis: object, keepdims: object, dtype: object, out: object, /) -> Any: ...
def max(x: object, axis: object, keepdims: object, dtype: object, out: object, /) -> Any: ...
def argmax(x: object, axis: object, keepdims: object, dtype: object, out: object, /) -> Any: ...
def logsumexp(x: object, axis: object, keepdims: object, dtype: object, out: object, /) -> Any: ...

class Sampler:
    def __init__(
        self, vocab_size: object, max_slots: object, gpu: int | None, softcap: object, /
    ) -> None: ...
    def start(self, requests: list[tuple[object, ...]], status: object, /) -> list[int]: ...
    def update(self, slot: object, params: SamplingParams, /) -> None: ...
    def step(
        self,
        logits: object,
        slots: object,
        record: object,
        row_options: tuple[object, ...],
        logprob_options: tuple[object, ...],
        out: object,
        /,
    ) -> list[Any]: ...
    def verify(
        self,
        logits: object,
        drafts: object,
        slots: object,
        draft_probs: object,
        record: object,
        row_options: tuple[object, ...],
        logprob_options: tuple[object, ...],
        out: object,
        /,
    ) -> list[Any]: ...
    def process(
        self,
        logits: object,
        slots: object,
        through: object,
        drafts: object,
        dtype: str | None,
        row_options: tuple[object, ...],
        out: object,
        status: object,
        /,
    ) -> Any: ...
    def probs(
        self,
        logits: object,
        slots: object,
        row_options: tuple[object, ...],
        out: object,
        status: object,
        /,
    ) -> Any: ...
    def beam_candidates(
        self,
        logits: object,
        slots: object,
        scores: object,
        n: object,
        row_options: tuple[object, ...],
        out: object,
        /,
    ) -> list[Any]: ...
    def copy(
        self, dst: object, src: object, seeds: object, source: Sampler | None, status: object, /
    ) -> None: ...
    def append(self, slots: object, tokens: object, status: object, /) -> None: ...
    @property
    def vocab_size(self) -> int: ...
    @property
    def max_slots(self) -> int: ...
    @property
    def device(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
