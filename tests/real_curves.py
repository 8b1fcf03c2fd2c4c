"""Outcome curves of real models, replayed as traces whose truth is known, and their scoring.

A curve moves if it differs by 0.3 between some two boundaries, and w is the fewest steps in which
it does. A finding is true if its range moves by 0.1 the stated way. It explains its trace if that
is 0.2, and it is at most 2w + 2 steps wide.
"""

import json
import random
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pts.runners.backend import Completion
from tests import simulation

CURVES = Path(__file__).parents[2] / "shared" / "data" / "forks" / "curves.jsonl"
ANSWERS, FILLER = "ABCDE", -9


@dataclass
class Replayed:
    """`values[i]` is the chance of each answer after `positions[i]` tokens."""

    track: str
    row: int
    gold: int
    positions: list
    values: np.ndarray
    probs: list | None
    rollout_tokens: list

    @property
    def final(self):
        """Its own answer, unless it was cut off."""
        return int(self.values[-1].argmax()) if self.values[-1].max() == 1 else None

    @cached_property
    def token_probs(self):
        probs = [1.0] * self.positions[-1]
        for step, at in enumerate(self.positions[:-1]):
            probs[at] = self.probs[step] if self.probs else simulation.NEVER
        return probs

    @property
    def trace(self):
        trace = simulation.trace_of(range(self.positions[-1]), self.token_probs)
        starts = tuple(len(simulation.PROMPT) + at for at in self.positions[:-1])
        trace = replace(trace, source="greedy", step_starts=None if self.probs else starts)
        if self.final is None:
            return trace
        return replace(trace, success=self.final == self.gold, answer=ANSWERS[self.final])

    def boundary(self, length):
        return bisect_left(self.positions, length)

    def leave(self, length, rng):
        """Return how far a rollout follows the trace, its answer, and its number of tokens."""
        at = first = self.boundary(length)
        while at < len(self.positions) - 1 and rng.random() < self.token_probs[self.positions[at]]:
            at += 1
        chances = self.values[at]
        if at < len(self.positions) - 1:
            stays = self.token_probs[self.positions[at]]
            chances = np.maximum(chances - stays * self.values[at + 1], 0)
        (answer,) = rng.choices(range(len(chances)), chances)
        return self.positions[at], answer, round(self.rollout_tokens[first])

    def sample(self, requests, preview):
        completions = []
        for request in requests:
            start = request.prefix.length
            reach, answer, tokens = self.leave(start, random.Random(request.seed))
            last = simulation.answer_token(answer, is_right=answer == self.gold)
            ids = (*range(start, reach), *[FILLER] * (tokens - reach + start - 1), last)
            completions.append(Completion(ids, np.full(len(ids), 0.5), "stop"))
        return completions

    def cost(self, lengths):
        """In full rollouts, of those from prefixes of these lengths."""
        tokens = sum(self.rollout_tokens[self.boundary(length)] for length in lengths)
        return tokens / self.rollout_tokens[0]

    def truth(self, outcome):
        return self.values if outcome == "answer" else self.values[:, [self.gold]]

    def fewest_steps(self, outcome):
        truth = self.truth(outcome)
        moves = (abs(truth[w:] - truth[:-w]).max() for w in range(1, len(truth)))
        return next((w for w, move in enumerate(moves, 1) if move >= 0.3 - 1e-9), None)

    def score(self, outcome, findings):
        """Each finding is its first and last boundary, its sign, and its answer or None."""
        w, tally = (
            self.fewest_steps(outcome),
            {"findings": len(findings), "true": 0, "explained": 0},
        )
        for first, last, sign, answer in findings:
            curve = self.values[:, self.gold if answer is None else ANSWERS.index(answer.upper())]
            move = sign * (curve[last] - curve[first]) + 1e-9
            tally["true"] += int(move >= 0.1)
            tally["explained"] |= bool(w and move >= 0.2 and last - first <= 2 * w + 2)
        is_quiet = np.ptp(self.truth(outcome), axis=0).max() < 0.1
        return tally | {"traces": 1, "moving": int(bool(w)), "quiet": int(is_quiet)}


def read_curves():
    rows = map(json.loads, CURVES.read_text().splitlines())
    return [Replayed(**row | {"values": np.array(row["values"])}) for row in rows]
