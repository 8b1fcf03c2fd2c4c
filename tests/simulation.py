"""Traces with a known success curve, and a sampler for them that needs no model."""

import random
from dataclasses import dataclass
from types import SimpleNamespace

from pts.ingest.questions import Question
from pts.runners.backend import Backend, Completion
from pts.runners.grade import Grade
from pts.runners.grading.types import Verdict
from pts.runners.observer import Observer
from pts.runners.rollouts import Rollouts
from pts.runners.scheduling import schedule
from pts.runners.settings import BackendSettings, SamplingSettings
from pts.schema.records import Trace

PROMPT, RIGHT, WRONG = (5, 6), -1, -2
NEVER = 1e-9  # a token that the 1 − π bound cannot rule out, and that no rollout repeats


class ScriptedSampler:
    """Ends each rollout at once, with the chance of success that `curve` gives its prefix."""

    def __init__(self, curve):
        self.curve, self.seen = curve, []

    def sample(self, requests, preview):
        self.seen += [request.context for request in requests]
        wins = [random.Random(r.seed).random() < self.curve(r.prefix.length) for r in requests]
        return [Completion((RIGHT if win else WRONG,), (0.5,), "stop") for win in wins]


@dataclass
class World:
    """`curve[i]` is V after i tokens, and `probs[i]` the chance of token i."""

    curve: list
    probs: list
    is_finished: bool = False

    @property
    def moves(self):
        return [after - before for before, after in zip(self.curve, self.curve[1:], strict=False)]

    @property
    def trace(self):
        outcome = bool(self.curve[-1]) if self.is_finished else None
        return trace_of(range(len(self.probs)), self.probs, success=outcome)

    def sample(self, requests, preview):
        return [self._rollout(r.prefix.length, random.Random(r.seed)) for r in requests]

    def _rollout(self, start, rng):
        at, curve = start, self.curve
        while at < len(self.probs) and rng.random() < self.probs[at]:
            at += 1
        chance = curve[at]
        if at < len(self.probs):
            chance = (curve[at] - self.probs[at] * curve[at + 1]) / (1 - self.probs[at])
        ids = (*range(start, at), RIGHT if rng.random() < chance else WRONG)
        return Completion(ids, (0.5,) * len(ids), "stop")


def answer_token(number, *, is_right):
    """Return the token that gives one of the answers A to E."""
    return -10 * (number + 1) + (RIGHT if is_right else WRONG)


def _verdict(_, response):
    number, token = divmod(-int(response), 10)
    return Verdict(
        number >= 0 and -token == RIGHT, " ABCDE"[number].strip() if 0 < number < 6 else None
    )


class LastToken(Grade):
    def response(self, generated, finish_reason):
        return str(generated[-1])


def rollouts_of(seed=5, max_new_tokens=10**5, stop_ids=()):
    grader = SimpleNamespace(grade=_verdict)
    grade = LastToken(grader, Question("0", "q"), None, PROMPT, when_cut="as_it_stands")
    mute = SimpleNamespace(decode=lambda *_, **__: "")
    model = SimpleNamespace(tokenizer=mute, stop_ids=frozenset(stop_ids))
    sampling = SamplingSettings(max_new_tokens=max_new_tokens)
    options = {"run_id": "r", "number": 0, "seed": seed}
    return Rollouts(model=model, prompt=PROMPT, sampling=sampling, grade=grade, **options)


def finished(steps, sampler=None, batch_size=64):
    """Return what the steps return, once `sampler` has answered all that they ask."""
    backend = Backend(BackendSettings(), Observer())
    backend.sample, backend.batch_size = sampler and sampler.sample, batch_size
    *_, last = schedule([(0, steps)], backend, at_once=1)
    return last.records


def trace_of(ids, probs=None, text="", offsets=(), success=None):
    return Trace(
        trace_id="t",
        run_id="r",
        question_index=0,
        generation_index=0,
        query="q",
        token_ids=(*PROMPT, *ids),
        prompt_length=len(PROMPT),
        text=text,
        token_offsets=offsets or (0,) * (len(ids) + 1),
        token_probs=tuple(probs or [0.5] * len(ids)),
        answer=None,
        success=success,
        finish_reason="length",
        seed=0,
    )


def steps(rng, jumps=None, length=200):
    """From a level in 0.2 to 0.8, 0 to 3 jumps to a uniform level at least 0.3 away."""
    places = rng.sample(range(length), rng.randint(0, 3) if jumps is None else jumps)
    curve = [rng.uniform(0.2, 0.8)]
    for index in range(length):
        level = curve[-1]
        while index in places and abs(level - curve[-1]) < 0.3:
            level = rng.random()
        curve.append(level)
    return World(curve, [NEVER] * length)


def flat(rng, length=200):
    return steps(rng, jumps=0, length=length)


def ramp(rng, length=200):
    """A rise of 0.4 over 20 tokens, none of which is a pivot."""
    low, start = rng.uniform(0.1, 0.5), rng.randrange(length - 20)
    curve = [low + 0.02 * min(max(index - start, 0), 20) for index in range(length + 1)]
    return World(curve, [NEVER] * length)


def one_move(rng, length, width):
    """A rise or a fall of 0.4 to 0.6, over `width` tokens."""
    size, start = rng.uniform(0.4, 0.6), rng.randrange(length - width + 1)
    low, is_rise = rng.uniform(0, 1 - size), rng.random() < 0.5
    shares = (min(max(index - start, 0), width) / width for index in range(length + 1))
    return World([low + size * (s if is_rise else 1 - s) for s in shares], [NEVER] * length)
