"""Seeded random logits and settings, weighted toward the awkward ones."""

import numpy as np

import logitkit as lk
from backends import flat_rows, peaked_rows

ROW_KINDS = [
    "peaked",
    "flat",
    "clustered",
    "tied",
    "constant",
    "nearly_constant",
    "offset",
    "holes",
]


# Vocabulary and batch sizes. A GPU has another kernel for batches of over 140 rows.
SIZES = [(1, 4), (2, 5), (7, 8), (33, 8), (257, 8), (1000, 150), (4099, 7), (50257, 3), (128256, 2)]


def rounds(width, rows):
    """How many random batches of this size a test can afford."""
    return 8 if width * rows < 10_000 else 4 if width * rows < 100_000 else 2


def pick(rng, *options):
    return options[rng.integers(len(options))]


def random_row(rng, width, kind=None):
    kind = kind or pick(rng, *ROW_KINDS)
    row = (peaked_rows if kind in ("peaked", "clustered") else flat_rows)(rng, 1, width)[0]
    if kind == "clustered":  # As in real vocabularies, the likely tokens have low ids.
        return -np.sort(-row) + 12
    if kind == "tied":
        return np.round(row / 2)  # Zeros of both signs, too.
    if kind == "constant":
        return np.full(width, pick(rng, 0.0, -3.5), np.float32)
    if kind == "nearly_constant":
        return row * np.float32(1e-3)
    if kind == "offset":
        return row + pick(rng, -100, 100)
    if kind == "holes":
        row[rng.random(width) < pick(rng, 0.5, 0.99)] = pick(rng, -np.inf, -6e4)
    return row


def similar_rows(rng, rows, count):
    """[B, count, V]: each row with a fifth of its values shuffled, so that tokens recur."""
    result = np.repeat(np.asarray(rows)[:, None], count, axis=1)
    for row in result.reshape(-1, result.shape[-1]):
        moved = rng.random(len(row)) < 0.2
        row[moved] = rng.permutation(row[moved])
    return result


def random_drafts(rng, rows, count):
    """[B, count], with repeats. Some end early, and what follows their -1 must be ignored."""
    drafts = np.array([rng.choice(random_tokens(rng, row, 1 + count // 2), count) for row in rows])
    drafts[rng.random(drafts.shape) < 0.4 / (count + 1)] = -1
    return drafts


def random_filters(rng, width):
    return {
        "temperature": pick(rng, 0.0, 0.05, 0.7, 1.0, 1.0, 2.5, 100.0),
        "top_k": int(pick(rng, 0, 0, 0, -1, 1, 2, 50, 50, 300, 1500, rng.integers(1, width + 2))),
        "top_p": pick(rng, 1.0, 1.0, 1.0, 0.0, 0.02, 0.37, 0.9, 0.9, 0.999),
        "min_p": pick(rng, 0.0, 0.0, 0.0, 1e-4, 0.07, 1.0),
    }


def random_tokens(rng, row, count):
    """Half are among the row's best, where a penalty or bias changes the draw."""
    best = np.argsort(-row)[:40]
    anywhere = rng.integers(len(row), size=count)
    return np.where(rng.random(count) < 0.5, rng.choice(best, count), anywhere).tolist()


def random_params(rng, row):
    biased = random_tokens(rng, row, pick(rng, 0, 0, 3, 200))
    return lk.SamplingParams(
        **random_filters(rng, len(row)),
        repetition_penalty=pick(rng, 1.0, 1.0, 1.1, 2.0, 0.8),
        presence_penalty=pick(rng, 0.0, 0.0, 0.31, -0.47),
        frequency_penalty=pick(rng, 0.0, 0.0, 0.29, -0.013),
        penalize_prompt=pick(rng, False, True),
        penalty_window=pick(rng, None, None, None, None, 1, 3, 50, 1000, 4096),
        min_tokens=pick(rng, 0, 1, 5, 10**6),
        stop_token_ids=random_tokens(rng, row, pick(rng, 0, 1, 7)),
        logit_bias={token: pick(rng, -np.inf, rng.normal(0, 3)) for token in biased},
        seed=int(rng.integers(2**64, dtype=np.uint64)),
    )
