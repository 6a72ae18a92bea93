"""Whatever the calls and their order, slots follow the plain model of one."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mirror import Mirror
from random_arguments import random_logprob_options
from random_cases import (
    pick,
    random_drafts,
    random_params,
    random_row,
    random_tokens,
    similar_rows,
)

SLOTS = 4
ACTIONS = ["start", "update", "append", "step", "peek", "copy", "verify", "process"]


def act(mirror, action, logits):
    rng, slot = mirror.rng, int(mirror.rng.integers(SLOTS))
    live = mirror.with_gaps(rng.permutation(np.fromiter(mirror.sequences, int)))
    rows, params = logits[live], random_params(rng, logits[slot])
    if action == "start":
        prompt = random_tokens(rng, logits[slot], pick(rng, 0, 20, 20, 4090))
        mirror.start(slot, params, prompt, random_tokens(rng, logits[slot], pick(rng, 0, 0, 5)))
    elif action == "update":
        mirror.update(pick(rng, *mirror.sequences), pick(rng, params, replace(params, seed=None)))
    elif action == "append":
        mirror.append(live, rng.integers(-1, mirror.width, (len(live), pick(rng, 1, 3, 40))))
    elif action == "copy":
        dst = mirror.with_gaps(rng.permutation(SLOTS)[: slot + 1])
        seeds = rng.integers(2**64, size=len(dst), dtype=np.uint64).tolist()
        mirror.copy(dst, rng.choice(live, len(dst)), pick(rng, None, seeds))
    elif action == "verify":
        positions = similar_rows(rng, rows, pick(rng, 2, 5))
        mirror.verify(live, positions, pick(rng, False, True), record=pick(rng, True, True, False))
    elif action == "process":
        mirror.process(live, similar_rows(rng, rows, 3), "bans", random_drafts(rng, rows, 2))
    else:
        mirror.step(live, rows, action == "step", **pick(rng, {}, random_logprob_options(rng)))


@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    actions=st.lists(st.sampled_from(ACTIONS), min_size=8, max_size=25),
)
def test_slots_after_any_sequence_of_calls(backend, seed, actions):
    rng = np.random.default_rng(seed)
    width = pick(rng, 9, 600)
    logits = np.stack([random_row(rng, width, "flat") for _ in range(SLOTS)])
    mirror = Mirror(backend, rng, width, SLOTS, tables=pick(rng, False, True))
    for action in ["start", "start", *actions]:
        act(mirror, action, logits)
    mirror.check_slots()
