"""The adaptive search: all of a question's traces and scales, in rounds that share a batch.

Each round refits a trace's curve to every rollout of the question that starts on it. A step that
probably moves V becomes a candidate, and is tested on the rollouts drawn from then on. Other
rollouts go where they tell most about the steps still in doubt. A trace is resolved when the
expected number of clear moves that it has not settled is small.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from pts.runners.backend import Prefix, TokenIds
from pts.runners.rollouts import Draw, Rollouts
from pts.runners.scheduling import Steps
from pts.runners.search.confirmation import Confirmation, next_share
from pts.runners.search.curve import Array, Belief
from pts.runners.search.outcomes import Candidate, Outcome
from pts.runners.search.tree import Branch, Step, branches, pooled_prefix
from pts.schema.records import Ruling, Trace

MISSED_PER_TRACE = 0.06
CONFIRM_AT = 0.95
"""The curve, too, must give a confirmed step this chance of reaching the threshold."""
SIGNS = (1, -1)

_NAME_AT = 0.5
_ROUND = 32  # rollouts that a trace spends on its doubts in a round
_PAIRS = 12  # and about how many pairs on each candidate
_FOCUS = 2
_DOUBT_BESIDE_A_CANDIDATE = 3 * MISSED_PER_TRACE  # its own test will settle much of the rest


class Fit(Protocol):
    @property
    def belief(self) -> Belief: ...

    def gains(self, doubts: Array) -> Array:
        """Return the worth of a rollout from before each step, and from the trace's end."""
        ...

    def shrink(self) -> None:
        """Give up all but the belief, since many searches wait for their rollouts at once."""
        ...


class Contrast(Protocol):
    """What each step of a trace is compared with, and what is believed of the difference."""

    steps: Sequence[Step]

    def add(self, branches: Sequence[Branch]) -> None: ...

    def fit(self) -> Fit: ...

    def sides(self, index: int, branches: Sequence[Branch]) -> tuple[list[bool], list[bool]]:
        """Return the outcomes of the rollouts with step `index`, and of those without it."""
        ...

    def other_share(self, index: int) -> float:
        """Return the share of the rollouts from before a step that are on the side without it."""
        ...

    def scale(self, index: int) -> float:
        """Return what turns the difference between the sides into the step's effect."""
        ...


@dataclass(eq=False)
class Budget:
    """What one trace may still draw, over all its scales."""

    left: int


@dataclass(eq=False)
class TraceSearch:
    """The search of one trace at one scale."""

    trace: Trace
    scale: str
    contrast: Contrast
    budget: Budget
    tests: dict[tuple[int, int], Confirmation] = field(default_factory=dict)
    """By step index and sign. Traces that agree through a step hold the same test of it."""
    spent: int = 0


def search_all(
    searches: Sequence[TraceSearch], rollouts: Rollouts, *, threshold: float, estimate_cost: int
) -> Steps[list[Outcome]]:
    """Search until each is resolved or out of budget. Each find keeps `estimate_cost` back."""
    rounds = _Rounds(searches, threshold, estimate_cost)
    rounds.observe(rollouts.drawn)
    while wishes := rounds.plan():
        rounds.observe((yield from rollouts.draw_more(wishes)))
    return [rounds.outcome(search) for search in searches]


class _Rounds:
    def __init__(
        self, searches: Sequence[TraceSearch], threshold: float, estimate_cost: int
    ) -> None:
        self._searches, self._threshold, self._estimate_cost = searches, threshold, estimate_cost
        self._fits: dict[TraceSearch, Fit] = {}
        self._holders: dict[Confirmation, list[tuple[TraceSearch, int]]] = {}

    def observe(self, rollouts: Sequence[Draw]) -> None:
        placed = {search: list(branches(search.trace, rollouts)) for search in self._searches}
        for search, own in placed.items():
            if own or search not in self._fits:
                search.contrast.add(own)
                self._fits[search] = search.contrast.fit()
        for test, holders in self._holders.items():
            if test.is_open:
                search, index = holders[0]
                test.add(*search.contrast.sides(index, placed[search]))
        # One discovery lowers the bar for the trace's others.
        while any(self._confirm(test) for test in self._holders if test.is_open):
            pass

    def _confirm(self, test: Confirmation) -> bool:
        holders = self._holders[test]
        found = min(sum(t.is_confirmed for t in search.tests.values()) for search, _ in holders)
        for search, index in holders if test.passes(found) else ():
            is_likely = (
                self._fits[search].belief.reaches[index, SIGNS.index(test.sign)] >= CONFIRM_AT
            )
            if is_likely and search.budget.left >= self._estimate_cost:
                search.budget.left -= self._estimate_cost
                test.is_confirmed = True
                break
        return test.is_confirmed

    def plan(self) -> list[tuple[Prefix, int]]:
        requests: dict[TokenIds, tuple[Prefix, int]] = {}
        for search in self._searches:
            for length, count in self._wishes(search).items():
                prefix = pooled_prefix(search.trace, length)
                first, asked = requests.get(prefix.generated_ids, (prefix, 0))
                # What another trace has asked for serves this one too, and costs it nothing.
                extra = min(count - asked, search.budget.left - self._estimate_cost)
                if extra > 0:
                    search.spent += extra
                    search.budget.left -= extra
                    requests[prefix.generated_ids] = (first, asked + extra)
        for fit in self._fits.values():
            fit.shrink()
        return list(requests.values())

    def outcome(self, search: TraceSearch) -> Outcome:
        doubts, pursued = self._unsettled(search)
        is_resolved = doubts.sum() <= MISSED_PER_TRACE and not pursued.any()
        candidates = []
        for (index, sign), test in sorted(search.tests.items()):
            step, place = search.contrast.steps[index], (index, SIGNS.index(sign))
            is_live = pursued[place] or doubts[place] > MISSED_PER_TRACE
            verdict: Ruling = "undecided" if is_live else "rejected"
            candidates.append(
                Candidate(
                    start=step.start,
                    end=step.end,
                    sign=sign,
                    verdict="confirmed" if test.is_confirmed else verdict,
                    pairs=test.pairs,
                    successes_with=test.successes_with,
                    successes_without=test.successes_without,
                    e_value=test.e_value,
                )
            )
        return Outcome(
            trace=search.trace,
            scale=search.scale,
            status="resolved" if is_resolved else "unresolved",
            candidates=candidates,
            rollouts=search.spent,
            expected_missed=float(doubts.sum()),
        )

    def _unsettled(self, search: TraceSearch) -> tuple[Array, np.ndarray]:
        """Return [steps, 2]: the chance of a clear move not yet settled, and which to test now."""
        belief = self._fits[search].belief
        is_open = np.ones(belief.reaches.shape, bool)
        for (index, sign), test in search.tests.items():
            is_open[index, SIGNS.index(sign)] = test.is_open
        may_be_clear = (belief.reaches >= _NAME_AT) & (belief.is_clear > MISSED_PER_TRACE / 2)
        return belief.is_clear * is_open, is_open & (may_be_clear | (belief.reaches >= CONFIRM_AT))

    def _wishes(self, search: TraceSearch) -> dict[int, int]:
        """Return how many rollouts the search wants from each length of prefix."""
        contrast, (doubts, pursued) = search.contrast, self._unsettled(search)
        wishes: dict[int, int] = {}
        for index, side in np.argwhere(pursued).tolist():
            if (index, SIGNS[side]) not in search.tests:
                self._name(search, index, SIGNS[side])
            # Rollouts from before the step fall on both sides; top up the side with it.
            step, share = contrast.steps[index], contrast.other_share(index)
            before = math.ceil(_PAIRS * max(contrast.scale(index), 0.5) / share)
            after = math.ceil(before * (share - step.prob))
            for length, count in ((step.start, before), (step.end, after)):
                wishes[length] = max(wishes.get(length, 0), count)
        doubts[pursued] = 0
        if doubts.sum() > (_DOUBT_BESIDE_A_CANDIDATE if wishes else MISSED_PER_TRACE):
            lengths = [*(step.start for step in contrast.steps), len(search.trace.generated_ids)]
            counts = _spread(self._fits[search].gains(doubts), _ROUND)
            for place in counts.nonzero()[0]:
                wishes[lengths[place]] = wishes.get(lengths[place], 0) + int(counts[place])
        return wishes

    def _name(self, search: TraceSearch, index: int, sign: int) -> None:
        step = search.contrast.steps[index]
        path = search.trace.generated_ids[: step.end]
        holders = [
            (other, n)
            for other in self._searches
            if other.scale == search.scale and other.trace.generated_ids[: step.end] == path
            for n, own in enumerate(other.contrast.steps)
            if (own.start, own.end, own.is_target) == (step.start, step.end, True)
        ]
        test = Confirmation(
            sign=sign,
            scale=search.contrast.scale(index),
            threshold=self._threshold,
            share=next_share(max(len(holder.tests) for holder, _ in holders)),
        )
        self._holders[test] = holders
        for holder, n in holders:
            holder.tests[n, sign] = test


def _spread(gains: Array, count: int) -> np.ndarray:
    """Share `count` among the boundaries, favouring the best. Neighbours tell much the same."""
    weights = (np.maximum(gains, 0) / max(gains.max(), 1e-300)) ** _FOCUS + 1e-300
    totals: Array = np.floor(weights.cumsum() / weights.sum() * count + 0.5)
    return np.diff(totals, prepend=0.0)
