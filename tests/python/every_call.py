"""One call of each kind on the same slots, for what must hold of them all."""

import dataclasses
import types

import numpy as np

import logitkit as lk
from backends import BF16, pack_mask
from random_cases import random_params, random_row, random_tokens, similar_rows

POSITIONS = 3
RAW = {"logprobs": True, "top_logprobs": 5}
PROCESSED = {"logprobs": True, "top_logprobs": 70, "logprobs_mode": "processed"}


class Requests:
    """Seeded requests. `arguments` picks some of them, and `CALLS` takes what it returns."""

    def __init__(self, backend, width, count):
        rng = np.random.default_rng(0)
        self.backend, self.width, self.count = backend, width, count
        rows = np.stack([random_row(rng, width) for _ in range(count)])
        self.params = [random_params(rng, row) for row in rows]
        for at, window in enumerate([None, 4096]):  # These have the longest prompts.
            self.params[at] = dataclasses.replace(
                self.params[at], repetition_penalty=1.3, penalty_window=window
            )
        self.prompts = [random_tokens(rng, row, 12_000 >> at % 12) for at, row in enumerate(rows)]
        self.logits = similar_rows(rng, rows, POSITIONS).astype(BF16)
        self.allowed = rng.random((2, width)) < 0.8
        self.drafts = self.logits[:, :-1].astype(np.float32).argmax(axis=-1)
        self.draft_probs = (rng.random((count, POSITIONS - 1, width)) * 2 / width).astype(BF16)
        self.scores = -rng.random((count, POSITIONS)).astype(np.float32)

    def started(self, chosen=None, slots=None):
        chosen = range(self.count) if chosen is None else chosen
        slots = range(len(chosen)) if slots is None else slots
        sampler = self.backend.sampler(self.width, len(chosen))
        sampler.start(
            list(slots), [self.params[at] for at in chosen], [self.prompts[at] for at in chosen]
        )
        return sampler

    def arguments(self, chosen=None, slots=None, spell=None):
        """`spell` makes the small arrays, which by default are on the device too."""
        chosen = np.arange(self.count) if chosen is None else np.asarray(chosen)
        slots = np.arange(len(chosen)) if slots is None else slots
        small = {
            "slots": slots,
            "rotated": np.roll(slots, 1),
            "beams": np.repeat(slots[:, None], POSITIONS, axis=1),
            "drafts": self.drafts[chosen],
            "targets": self.drafts[chosen, 0],
            "scores": self.scores[chosen],
            "mask_rows": chosen % 3 - 1,
        }
        return Arguments(
            logits=self.backend.array(self.logits[chosen]),
            draft_probs=self.backend.array(self.draft_probs[chosen]),
            mask=self.backend.array(pack_mask(self.allowed)),
            seeds=self.backend.array(chosen),
            **{name: (spell or self.backend.array)(values) for name, values in small.items()},
        )


class Arguments(types.SimpleNamespace):
    @property
    def rows(self):
        return self.logits[:, 0]

    @property
    def masks(self):
        return {"mask": self.mask, "mask_rows": self.mask_rows}


CALLS = {
    "step_raw": lambda s, a: s.step(a.rows, a.slots, **a.masks, **RAW),
    "step_processed": lambda s, a: s.step(a.rows, a.slots, **a.masks, **PROCESSED),
    "sample": lambda s, a: lk.sample(a.rows, top_p=0.9, seed=a.seeds, position=1, **PROCESSED),
    "logprobs": lambda s, a: lk.logprobs(a.rows, a.targets, top_logprobs=5, temperature=0.7),
    "process": lambda s, a: s.process(a.logits, a.slots, drafts=a.drafts, **a.masks),
    "filters": lambda s, a: s.process(a.rows, a.slots, through="filters", dtype="float32"),
    "probs": lambda s, a: s.probs(a.rows, a.slots, **a.masks),
    "beams": lambda s, a: s.beam_candidates(a.logits, a.beams, a.scores, 6, **a.masks),
    "verify": lambda s, a: s.verify(a.logits, a.drafts, a.slots, **a.masks, **RAW),
    "verify_probs": lambda s, a: s.verify(
        a.logits, a.drafts, a.slots, draft_probs=a.draft_probs, **PROCESSED
    ),
}


def arrays_of(backend, result):
    """A result's arrays on the host, with floats as their bits."""
    arrays = [result]
    if dataclasses.is_dataclass(result):
        arrays = [getattr(result, field.name) for field in dataclasses.fields(result)]
    arrays = [backend.host(array) for array in arrays if array is not None]
    return [array.view(f"i{array.itemsize}") for array in arrays]


def assert_same(ours, expected):
    for one, other in zip(ours, expected, strict=True):
        assert one.shape == other.shape
        assert np.array_equal(one, other), np.argwhere(one != other)[:5]
