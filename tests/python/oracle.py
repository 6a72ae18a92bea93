"""Sampling as the docs define it: float64, a full sort, and a time for every token."""

from dataclasses import dataclass, field, replace

import numpy as np

import logitkit as lk

WORD = 0xFFFFFFFF
FLOAT_MAX = float(np.finfo(np.float32).max)


def philox(counter, key):
    x, y, z, w = (np.asarray(word, np.uint64) for word in counter)
    low, high = key & WORD, key >> 32 & WORD
    for _ in range(10):
        first, second = x * np.uint64(0xD2511F53), z * np.uint64(0xCD9E8D57)
        x, y, z, w = (second >> 32) ^ y ^ low, second & WORD, (first >> 32) ^ w ^ high, first & WORD
        low, high = (low + 0x9E3779B9) & WORD, (high + 0xBB67AE85) & WORD
    return x, y, z, w


def derive_seed(seed, index):
    x, y, _, _ = philox((0, 3, index & WORD, index >> 32), seed % 2**64)
    return int(y) << 32 | int(x) if index else seed % 2**64


def uniform(word):
    return np.minimum((word + 0.5) / 2**32, 1 - 2**-24)


def race_times(seed, position, tokens):
    def node(level, ids, size):
        x, y, _, _ = philox((ids, level, position & WORD, position >> 32), seed % 2**64)
        return -np.log1p(-uniform(x)) / size, ids * size + (y % size).astype(np.int64)

    tile_time, tile_first = node(0, tokens // 256, 256)
    group_delay, group_first = node(1, tokens // 8, 8)
    leads_tile = tile_first // 8 == tokens // 8
    group_time = np.where(leads_tile, tile_time, tile_time + group_delay)
    group_first = np.where(leads_tile, tile_first, group_first)
    return np.where(group_first == tokens, group_time, group_time + node(2, tokens, 1)[0])


def single(value):
    """Settings reach the kernels as float32."""
    return float(np.float32(value))


def status_of(x):
    """What becomes of a row with these values after stage 6."""
    if np.any(np.isnan(x) | (x == np.inf)):
        return lk.Status.INVALID_LOGITS
    return lk.Status.NO_CANDIDATE if np.all(x == -np.inf) else lk.Status.OK


@dataclass
class Sequence:
    """A plain model of a slot."""

    params: lk.SamplingParams
    seed: int
    prompt: list = field(default_factory=list)
    output: list = field(default_factory=list)
    first_position: int = 0

    @property
    def position(self):
        return self.first_position + len(self.output)

    def after(self, tokens):
        """A copy that has recorded these too."""
        return replace(self, output=[*self.output, *tokens])

    def counts(self, width):
        """How often the penalties see each token: in the prompt, and in the output."""
        history = np.array(self.prompt + self.output, int)
        first = max(0, len(history) - (self.params.penalty_window or len(history)))
        parts = history[first : len(self.prompt)], history[max(first, len(self.prompt)) :]
        return [np.bincount(part, minlength=width) for part in parts]

    def values(self, logits, softcap=None, bias=None, allowed=None):
        """Stages 2 to 6."""
        p = self.params
        x = np.array(logits, np.float64)
        finite = np.isfinite(x)
        banned = x == -np.inf
        if softcap is not None:
            x[finite] = softcap * np.tanh(x[finite] / softcap)
        biases = np.zeros(len(x))
        for token, value in (p.logit_bias or {}).items():
            biases[token] = single(value)
        with np.errstate(invalid="ignore"):
            for added in [biases] if bias is None else [np.array(bias, np.float64), biases]:
                banned |= added == -np.inf
                finite &= np.isfinite(added)
                x += added
        in_prompt, in_output = self.counts(len(x))
        r = single(p.repetition_penalty)
        x = np.where(in_prompt + in_output > 0, np.where(x > 0, x / r, x * r), x)
        count = in_output + in_prompt * p.penalize_prompt
        x = x - single(p.presence_penalty) * (count > 0) - single(p.frequency_penalty) * count
        x[finite] = np.clip(x[finite], -FLOAT_MAX, FLOAT_MAX)
        if len(self.output) < p.min_tokens:
            banned[list(p.stop_token_ids)] = True
        if allowed is not None:
            banned |= ~allowed
        return np.where(banned, -np.inf, x)

    def kept(self, x, looseness=0.0):
        """Stages 7 to 10: the kept tokens, best first, and their log weights."""
        p = self.params
        order = np.argsort(-x, kind="stable")[: np.count_nonzero(x > -np.inf)]
        if p.temperature == 0:
            return order[:1], np.zeros(1)
        if p.top_k > 0:
            order = order[: p.top_k]
        log_weights = (x[order] - x[order[0]]) / single(p.temperature)
        weights = np.exp(log_weights)
        before = (np.cumsum(weights) - weights) / weights.sum()
        keep = (before < single(p.top_p) + looseness) | (p.top_p == 1)
        keep &= weights >= single(p.min_p) * (1 - looseness)
        keep[0] = True
        return order[keep], log_weights[keep]

    def probabilities(self, x, looseness=0.0):
        tokens, log_weights = self.kept(x, looseness)
        result = np.zeros(len(x))
        result[tokens] = np.exp(log_weights) / np.exp(log_weights).sum()
        return result

    def scores(self, x, looseness=0.0):
        tokens, log_weights = self.kept(x, looseness)
        return tokens, log_weights - np.log(race_times(self.seed, self.position, tokens))

    def draw(self, x):
        """(token, status)"""
        if status := status_of(x):
            return -1, status
        tokens, scores = self.scores(x)
        return int(tokens[np.argmax(scores)]), lk.Status.OK

    def is_near_tie(self, x, logits, ours, expected):
        """Whether float32 rounding, and top-p's stated 1e-5, can make `ours` the winner.

        Values that no stage changed are exact, so their ties get no allowance.
        """
        changed = np.isfinite(x) & (x != np.array(logits, np.float64))
        rounding = np.where(changed, 1e-6 * np.maximum(1, np.abs(x)), 0)
        for token, direction in [(ours, 0), (ours, 1), (expected, -1)]:
            nudged = x - direction * rounding
            nudged[token] = x[token] + direction * rounding[token]
            for looseness in [-1e-5, 1e-5]:
                tokens, scores = self.scores(nudged, looseness)
                if np.any(scores[tokens == ours] > scores.max() - 1e-4):
                    return True
        return False


class Judge:
    """Holds each draw to the oracle's, and near-ties to a rare few."""

    def __init__(self):
        self.rows = 0
        self.near_ties = 0

    def check(self, sequence, logits, token, status, **options):
        x = sequence.values(logits, **options)
        expected, expected_status = sequence.draw(x)
        self.rows += 1
        assert status == expected_status, sequence.params
        if token != expected:
            assert 0 <= token < len(x), sequence.params
            assert sequence.is_near_tie(x, logits, token, expected), (token, expected, sequence)
            self.count_near_tie()

    def count_near_tie(self):
        self.near_ties += 1
        assert self.near_ties <= 1 + self.rows // 200
