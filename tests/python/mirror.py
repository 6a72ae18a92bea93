"""A sampler beside a plain model of its slots, which holds each call's result to the oracle."""

from dataclasses import replace

import numpy as np

import logitkit as lk
from backends import FLOAT_TYPES, LAYOUTS
from oracle import Judge, Sequence
from oracle_beams import assert_candidates, unfiltered
from oracle_rows import Row, assert_draw_logprobs
from oracle_verify import Request
from random_arguments import (
    UNWRITTEN,
    blank,
    indices,
    random_logits,
    random_out,
    random_tables,
    stored,
)
from random_cases import pick, random_params, random_row, random_tokens

LOGPROB_FIELDS = ["logprobs", "top_tokens", "top_logprobs"]


def sampled_fields(shape, logprobs=False, top_logprobs=0, logprobs_mode="raw"):
    """The shape and type of each field of a `Sampled`, for rows [B] or [B, P]."""
    fields = {"tokens": (shape, int), "status": (shape[:1], int)}
    if len(shape) == 2:
        fields["counts"] = shape[:1], int
    if logprobs:
        fields["logprobs"] = shape, np.float32
    if top_logprobs:
        fields["top_tokens"] = (*shape, top_logprobs), int
        fields["top_logprobs"] = (*shape, top_logprobs), np.float32
    return fields


def checked_call(rng, backend, call, result_type, fields, **arguments):
    """Calls with or without `out=`, and returns the result's fields on the host."""
    out = random_out(rng, backend, result_type, fields)
    result = call(**arguments, out=out)
    assert type(result) is result_type
    assert out is None or result is out
    assert all(getattr(result, name, None) is None for name in {*LOGPROB_FIELDS} - {*fields})
    arrays = {name: backend.host(getattr(result, name)) for name in fields}
    for name, (shape, dtype) in fields.items():
        assert arrays[name].shape == shape
        assert out is not None or arrays[name].dtype == (np.int32 if dtype is int else dtype)
    return arrays


def assert_place(row, result, at, options):
    own = {name: result[name][at] for name in LOGPROB_FIELDS if name in result}
    if own:
        assert_draw_logprobs(row, result["tokens"][at], options.get("logprobs_mode", "raw"), **own)


def real(tokens):
    return [int(token) for token in tokens if token >= 0]


def random_draft_probs(rng, p, spread):
    """(draft, q): near p, or a one-hot, or not normalised, or with garbage in it."""
    q = p * np.exp(spread * rng.standard_normal(len(p))) + spread * pick(rng, 0, 0.3) / len(p)
    q /= q.sum()
    draft = int(rng.choice(len(q), p=q))
    if rng.random() < spread / 2:
        garbage = np.where(rng.random(len(q)) < 0.3, pick(rng, np.nan, -1, np.inf), q)
        garbage[draft] = q[draft]
        q = pick(rng, np.eye(1, len(q), draft)[0], 3 * q, q / 2, garbage)
    return draft, q


class Mirror:
    """Arguments take a random type, layout and device, and with `tables` random row options."""

    def __init__(self, backend, rng, width, max_slots, softcap=None, tables=True):
        self.backend, self.rng, self.width = backend, rng, width
        self.softcap, self.tables = softcap, tables
        self.sampler = backend.sampler(width, max_slots, softcap=softcap)
        self.sequences, self.judge = {}, Judge()

    @classmethod
    def random(cls, backend, rng, width, count, kind=None, tables=True, **settings):
        """(mirror, slots, rows): requests in shuffled slots, with a row of logits for each."""
        softcap = pick(rng, None, None, None, 30.0) if tables else None
        mirror = cls(backend, rng, width, count + 2, softcap, tables)
        slots = rng.permutation(count + 2)[:count]
        rows = np.stack([random_row(rng, width, kind) for _ in slots])
        for slot, row in zip(slots.tolist(), rows, strict=True):
            prompt = random_tokens(rng, row, pick(rng, 0, 3, 60, 60, 1500, 9000 * (count < 100)))
            output = random_tokens(rng, row, pick(rng, 0, 0, 4, 300))
            mirror.start(slot, replace(random_params(rng, row), **settings), prompt, output)
        return mirror, slots, rows

    def indices(self, values):
        return indices(self.rng, self.backend, values)

    def with_gaps(self, slots):
        """Some of the slots as -1."""
        return np.where(self.rng.random(np.shape(slots)) < 0.1, -1, slots)

    def start(self, slot, params, prompt=(), output=()):
        seed = self.sampler.start(slot, params, self.indices(prompt), self.indices(output))
        self.sequences[slot] = Sequence(params, seed, real(prompt), real(output))

    def update(self, slot, params):
        self.sampler.update(slot, params)
        old = self.sequences[slot]
        seed = old.seed if params.seed is None else params.seed
        self.sequences[slot] = replace(old, params=params, seed=seed)

    def record(self, slot, tokens):
        self.sequences[slot] = self.sequences[slot].after(real(tokens))

    def append(self, slots, tokens):
        self.sampler.append(self.indices(slots), self.indices(tokens))
        for slot, added in zip(slots, tokens, strict=True):
            if slot >= 0:
                self.record(slot, added)

    def copy(self, dst, src, seeds=None, source=None):
        status = pick(self.rng, None, blank(self.rng, self.backend, len(dst)))
        spelled = seeds and pick(self.rng, seeds, self.backend.array(seeds, np.uint64))
        other = source and source.sampler
        self.sampler.copy(self.indices(dst), self.indices(src), spelled, other, status=status)
        before, skipped = dict((source or self).sequences), np.minimum(dst, src) < 0
        for pair in np.flatnonzero(~skipped):
            original = before[src[pair]]
            seed = seeds[pair] if seeds else original.seed
            self.sequences[int(dst[pair])] = replace(original, seed=seed)
        assert status is None or status.tolist() == (skipped * lk.Status.SKIPPED).tolist()

    def inputs(self, values, may_gather=True):
        """The call's arguments, its rounded rows, and a function from a row's number to a `Row`."""
        rounded, arguments = random_logits(self.rng, self.backend, values, may_gather)
        options, per_row = {}, [{}] * len(rounded)
        if self.tables:
            options, per_row = random_tables(self.rng, self.backend, values.shape[:-1], self.width)

        def row(index, sequence):
            return Row(sequence, rounded[index, : self.width], self.softcap, **per_row[index])

        return arguments | options, rounded, row

    def call(self, method, result_type, fields, **arguments):
        return checked_call(self.rng, self.backend, method, result_type, fields, **arguments)

    def step(self, slots, values, record=True, **options):
        arguments, _, row_of = self.inputs(values)
        arguments |= {"slots": self.indices(slots), "record": record, **options}
        fields = sampled_fields((len(slots),), **options)
        result = self.call(self.sampler.step, lk.Sampled, fields, **arguments)
        for at, slot in enumerate(slots):
            token, status = int(result["tokens"][at]), result["status"][at]
            row = row_of(at, self.sequences[slot]) if slot >= 0 else None
            if row:
                Request([row]).check(self.judge, real([token]), status)
            else:
                assert (token, status) == (-1, lk.Status.SKIPPED)
            assert_place(row, result, at, options)
            if row and record:
                self.record(slot, [token])

    def process(self, slots, values, through="temperature", drafts=None, into=None):
        rng, backend = self.rng, self.backend
        into = into or pick(rng, "new", "dtype", "out", "logits")
        arguments, rounded, row_of = self.inputs(values, may_gather=into != "logits")
        shape = (*values.shape[:-1], rounded.shape[-1])
        dtype = pick(rng, *FLOAT_TYPES) if into in ("dtype", "out") else rounded.dtype
        skipped, given = np.full(rounded.shape, -np.inf), backend.host(arguments["logits"])
        if into == "dtype":
            arguments["dtype"] = pick(rng, dtype, dtype.name)
        elif into == "out":
            arguments["out"], skipped[:] = blank(rng, backend, shape, dtype), UNWRITTEN
        elif into == "logits":
            arguments["out"], skipped[:] = arguments["logits"], rounded
        if drafts is not None:
            arguments["drafts"] = self.indices(drafts)
        status = pick(rng, None, blank(rng, backend, shape[:-1]))
        result = self.sampler.process(
            slots=self.indices(slots), through=through, status=status, **arguments
        )
        assert result is arguments.get("out", result)
        assert backend.poison_is_intact(result)
        assert into == "logits" or backend.host(arguments["logits"]).tobytes() == given.tobytes()
        ours, statuses = backend.host(result), []
        assert (ours.shape, ours.dtype) == (shape, dtype)
        for index, line in enumerate(ours.reshape(rounded.shape)):
            request, at = divmod(index, len(rounded) // len(slots))
            before = [] if drafts is None else list(drafts[request][:at])
            if slots[request] < 0 or -1 in before:
                np.testing.assert_array_equal(line.astype(np.float64), skipped[index])
                statuses.append(lk.Status.SKIPPED)
                continue
            row = row_of(index, self.sequences[slots[request]].after(before))
            row.assert_processed(line[: self.width], through)
            assert np.all(line[self.width :].astype(np.float32) == -np.inf)
            statuses.append(row.status if through == "filters" else lk.Status.OK)
        assert status is None or backend.host(status).ravel().tolist() == statuses

    def probs(self, slots, values):
        rng, backend = self.rng, self.backend
        arguments, _, row_of = self.inputs(values)
        out = pick(rng, None, blank(rng, backend, values.shape, np.float32))
        status = pick(rng, None, blank(rng, backend, len(slots)))
        result = self.sampler.probs(slots=self.indices(slots), out=out, status=status, **arguments)
        assert out is None or (result is out and backend.poison_is_intact(out))
        ours, statuses = backend.host(result), [lk.Status.SKIPPED] * len(slots)
        assert (ours.shape, ours.dtype) == (values.shape, np.float32)
        for at, slot in enumerate(slots):
            if slot < 0:
                assert np.all(ours[at] == 0)
                continue
            row = row_of(at, self.sequences[slot])
            row.assert_probs(ours[at])
            statuses[at] = row.status
        assert status is None or status.tolist() == statuses

    def beam_candidates(self, slots, values, scores, n):
        arguments, _, row_of = self.inputs(values)
        scores = np.asarray(scores, np.float32)
        on_device = self.backend.laid_out(scores, pick(self.rng, *LAYOUTS))
        arguments["scores"] = pick(self.rng, scores.tolist(), scores, on_device, on_device)
        arguments |= {"slots": self.indices(slots), "n": n}
        requests, beams = scores.shape
        fields = dict.fromkeys(["parents", "tokens"], ((requests, n), int))
        fields |= {"scores": ((requests, n), np.float32), "status": ((requests,), int)}
        result = self.call(self.sampler.beam_candidates, lk.BeamCandidates, fields, **arguments)
        for at, own in enumerate(slots):
            rows = [
                row_of(at * beams + beam, unfiltered(self.sequences[slot])) if slot >= 0 else None
                for beam, slot in enumerate(own)
            ]
            assert_candidates(rows, scores[at].tolist(), **{k: v[at] for k, v in result.items()})
        return result

    def drafted(self, row_of, first, sequence, drafts, draft_probs, spread):
        """Fills in one request's drafts, which stray from the target by `spread`. Its `Row`s."""
        rng, rows = self.rng, [row_of(first, sequence)]
        for at in range(len(drafts)):
            row = rows[-1]
            if rng.random() < spread / 8:
                drafts[at] = -1
                break
            if row.status == lk.Status.OK and draft_probs is not None:
                p = row.sequence.probabilities(row.x)
                drafts[at], draft_probs[at, : self.width] = random_draft_probs(rng, p, spread)
            elif row.status == lk.Status.OK and rng.random() > spread / 3:
                drafts[at] = row.sequence.draw(row.x)[0]
            rows.append(row_of(first + at + 1, row.sequence.after([int(drafts[at])])))
        return rows

    def verify(self, slots, values, with_probs=False, spread=0.5, record=True, **options):
        """Makes up drafts that mostly hold. Returns the counts."""
        arguments, _, row_of = self.inputs(values)
        requests, positions = values.shape[:2]
        drafts = self.rng.integers(self.width, size=(requests, positions - 1))
        q = np.full((*drafts.shape, self.width + pick(self.rng, 0, 3)), np.nan)
        rows = {}
        for at in np.flatnonzero(np.asarray(slots) >= 0):
            own = drafts[at], q[at] if with_probs else None
            rows[at] = self.drafted(row_of, at * positions, self.sequences[slots[at]], *own, spread)
        if with_probs:
            q, arguments["draft_probs"] = stored(self.rng, self.backend, q)
        arguments |= {"slots": self.indices(slots), "drafts": self.indices(drafts), **options}
        fields = sampled_fields((requests, positions), **options)
        result = self.call(self.sampler.verify, lk.Sampled, fields, record=record, **arguments)
        for at, slot in enumerate(slots):
            count, status = result["counts"][at], result["status"][at]
            tokens = result["tokens"][at, :count].tolist()
            assert np.all(result["tokens"][at, count:] == -1)
            if slot < 0:
                assert (count, status) == (0, lk.Status.SKIPPED)
            else:
                request = Request(rows[at], q[at, :, : self.width] if with_probs else None)
                request.check(self.judge, tokens, status)
            for place in range(positions):
                row = rows[at][place] if place < count else None
                assert_place(row, result, (at, place), options)
            if slot >= 0 and record:
                self.record(slot, tokens)
        return result["counts"]

    def check_slots(self, slots=None):
        """Processed logits show a slot's settings and history, and a draw its seed and position."""
        slots = list(self.sequences) if slots is None else slots
        logits = self.rng.standard_normal((len(slots), self.width)).astype(np.float32)
        on_device = self.backend.array(logits)
        processed = self.backend.host(self.sampler.process(on_device, slots))
        drawn = self.sampler.step(on_device, slots, record=False)
        tokens, statuses = drawn.tokens.tolist(), drawn.status.tolist()
        for at, slot in enumerate(slots):
            row = Row(self.sequences[slot], logits[at], self.softcap)
            row.assert_processed(processed[at], "temperature")
            Request([row]).check(self.judge, real([tokens[at]]), statuses[at])
