"""Outcome curves, real or generated, replayed as traces whose truth is known, and their scoring.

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
from pts.runners.search.effects import search_effects
from pts.runners.search.findings import Findings
from pts.runners.search.reporting import report
from pts.runners.settings import RunSettings
from pts.runners.traces import check_baseline
from pts.schema.records import Decision, Manifest, Search, SuccessCurve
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
        """Of rollouts from prefixes of these lengths. `cost` is in full rollouts."""
        tokens = sum(self.rollout_tokens[self.boundary(length)] for length in lengths)
        return {"cost": tokens / self.rollout_tokens[0], "tokens": tokens, "rollouts": len(lengths)}

    def truth(self, outcome):
        return self.values if outcome == "answer" else self.values[:, [self.gold]]

    def fewest_steps(self, outcome):
        truth = self.truth(outcome)
        moves = (abs(truth[w:] - truth[:-w]).max() for w in range(1, len(truth)))
        return next((w for w, move in enumerate(moves, 1) if move >= 0.3 - 1e-9), None)

    def score(self, outcome, findings, conclusion=None):
        """Each finding is its first token and its end, its sign, and its answer or None."""
        w, true, explained = self.fewest_steps(outcome), 0, False
        for start, end, sign, answer in findings:
            first, last = self.boundary(start), self.boundary(end)
            curve = self.values[:, self.gold if answer is None else ANSWERS.index(answer.upper())]
            move = sign * (curve[last] - curve[first]) + 1e-9
            true += int(move >= 0.1)
            explained |= bool(w and move >= 0.2 and last - first <= 2 * w + 2)
        is_quiet, is_still = np.ptp(self.truth(outcome), axis=0).max() < 0.1, conclusion == "still"
        flags = {
            "moving": w,
            "explained": explained,
            "quiet": is_quiet,
            "moving but still": w and is_still,
            "quiet and still": is_quiet and is_still,
            "unresolved": conclusion == "unresolved",
        }
        counts = {"traces": 1, "findings": len(findings), "true": true}
        return counts | {name: int(bool(flag)) for name, flag in flags.items()}

    def score_curve(self, *lines):
        """They are the fit, and its band's two edges, after each number of tokens."""
        truth, (fit, low, high) = self.values[:, self.gold], np.array(lines)[:, self.positions]
        is_covered = (low <= truth + 1e-6) & (truth <= high + 1e-6)
        return {"error": np.sqrt(((fit - truth) ** 2).mean()), "covered": is_covered.mean()}


def read_curves():
    rows = map(json.loads, CURVES.read_text().splitlines())
    return [Replayed(**row | {"values": np.array(row["values"])}) for row in rows]


def search(world, seed, outcome="success", **options):
    """Search it as `pts run --greedy-trace` would. Return the rows to store, and their cost."""
    settings = RunSettings(granularity=world.track, outcome=outcome, greedy_trace=True, **options)
    trace, rollouts = world.trace, simulation.rollouts_of(1000 * seed + world.row)
    simulation.finished(check_baseline(rollouts, settings), world)
    effects = simulation.finished(search_effects([trace], rollouts, settings, None), world)
    manifest = Manifest(run_id="r", kind="search")
    rows = list(
        report([Findings(trace, settings, rollouts.model.tokenizer, manifest, None)], effects)
    )
    lengths = [0, *(draw.prefix.length for draw in rollouts.drawn)]  # the first wrote the trace
    return rows, world.cost(lengths)


def searched(world, seed, outcome="success", **options):
    """Search it, and score that."""
    trace, (rows, cost) = world.trace, search(world, seed, outcome, **options)
    (end,) = (row for row in rows if isinstance(row, Search))
    (curve,) = (row for row in rows if isinstance(row, SuccessCurve))
    standing = {row.event_id for row in rows if getattr(row, "is_set_aside", True) is False}
    found = [
        (
            row.token_start - trace.prompt_length,
            row.token_end - trace.prompt_length,
            row.sign,
            row.canonical_answer,
        )
        for row in rows
        if isinstance(row, Decision) and row.event_id in standing
    ]
    return (
        world.score(outcome, found, end.conclusion)
        | world.score_curve(curve.probs, curve.lows, curve.highs)
        | cost
    )


def drift(rng, length=60):
    """A sentence-like curve of up to three moves: each a jump, or a drift of up to 15 steps."""
    values = np.full(length + 1, rng.uniform(0.15, 0.85))
    for start in sorted(rng.sample(range(0, length, 20), rng.randint(0, 3))):
        level, width = values[start], rng.choice([1, 4, 8, 15])
        target = rng.uniform(level + 0.45, 1) if level < 0.5 else rng.uniform(0, level - 0.45)
        values[start + 2 :] = np.interp(range(length - start - 1), [0, width], [level, target])
    others = rng.uniform(0.5, 0.9)
    shares = np.stack([values, (1 - values) * others, (1 - values) * (1 - others)], axis=1)
    positions, tokens = list(range(length + 1)), [4 + length - at for at in range(length + 1)]
    return Replayed("sentence", rng.randrange(1000), 0, positions, shares, None, tokens)
