"""The adaptive search: all of a question's traces and scales, in rounds that share a batch.

Each round refits a trace's curve to every rollout of the question that starts on it. A step that
probably moves V becomes a candidate, and so does a stretch that moves it where no step does. Each
is tested on the rollouts drawn from then on. Other rollouts go where, for their tokens, they tell
most about what is still in doubt. A search ends when few clear moves are expected to be left.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pts.runners.backend import Prefix, TokenIds
from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.rollouts import Draw, Rollouts
from pts.runners.scheduling import Steps
from pts.runners.search.beliefs import (
    CONFIRM_A_SPAN_AT,
    CONFIRM_AT,
    MISSED_PER_TRACE,
    Contrast,
    Fit,
    expected,
    standing,
)
from pts.runners.search.confirmation import Confirmation, next_share
from pts.runners.search.lengths import Lengths
from pts.runners.search.outcomes import Candidate, Outcome, without_overlaps
from pts.runners.search.prior import Array
from pts.runners.search.tree import Move, Step, branches, pooled_prefix
from pts.schema.records import Ruling, Trace

_ROUND = 32  # rollouts that a trace spends on its doubts in a round
_PAIRS = 12  # and about how many pairs on each candidate
_FOCUS = 2
_DOUBT_BESIDE_A_CANDIDATE = 3 * MISSED_PER_TRACE  # its own test will settle much of the rest
_DOUBT_OF_A_STRETCH = 0.06
_DOUBT_OF_A_FURTHER_STRETCH = 0.3  # once a trace has a finding
_HURRY_AT = 0.6
_OVERHEAD = 0.1  # what any rollout costs, as a share of the longest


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
    tests: dict[Move, Confirmation] = field(default_factory=dict)
    """Traces that agree through a move's end hold the same test of it, and of a fork if they
    also end on one answer."""
    lengths: Lengths = field(default_factory=Lengths)
    spent: int = 0

    @property
    def found(self) -> list[Move]:
        return standing(self.tests)

    @property
    def is_hurried(self) -> bool:
        """Whether so little is left that a wide span now is better than a narrow one later."""
        return self.budget.left < _HURRY_AT * self.spent


def search_all(
    searches: Sequence[TraceSearch], rollouts: Rollouts, *, threshold: float, estimate_cost: int
) -> Steps[list[Outcome]]:
    """Search until each is resolved or out of budget. Each find keeps `estimate_cost` back."""
    rounds = _Rounds(searches, threshold, estimate_cost)
    rounds.observe(rollouts.drawn)
    while wishes := rounds.plan():
        rounds.observe((yield from rollouts.draw_more(wishes)))
    return without_overlaps([rounds.outcome(search) for search in searches])


class _Rounds:
    def __init__(
        self, searches: Sequence[TraceSearch], threshold: float, estimate_cost: int
    ) -> None:
        self._searches, self._threshold, self._estimate_cost = searches, threshold, estimate_cost
        self._fits: dict[TraceSearch, Fit] = {}
        self._holders: dict[Confirmation, tuple[Move, list[TraceSearch]]] = {}

    def observe(self, rollouts: Sequence[Draw]) -> None:
        placed = {search: list(branches(search.trace, rollouts)) for search in self._searches}
        for search, own in placed.items():
            search.contrast.add(own)
            search.lengths.add(own)
            if own:
                self._fits.pop(search, None)
        for test, (move, (search, *_)) in self._holders.items():
            if test.is_open:
                test.add(*search.contrast.sides(move, placed[search]))
        # One discovery lowers the bar for the trace's others.
        while any(self._confirm(test) for test in self._holders if test.is_open):
            pass

    def _fit(self, search: TraceSearch) -> Fit:
        if search not in self._fits:
            self._fits[search] = search.contrast.fit(search.tests)
        return self._fits[search]

    def _confirm(self, test: Confirmation) -> bool:
        move, holders = self._holders[test]
        # A span may yet give way to a step within it, so only steps count as discoveries.
        found = min(len({m.start for m in s.found if not s.tests[m].is_span}) for s in holders)
        for search in holders if test.passes(found) else ():
            is_wanted = not test.is_span or move in self._agenda(search)[1]
            least = CONFIRM_A_SPAN_AT if test.is_span else CONFIRM_AT
            is_likely = is_wanted and self._fit(search).chance(move) >= least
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
        return list(requests.values())

    def outcome(self, search: TraceSearch) -> Outcome:
        belief, (_, pursued, _) = self._fit(search).belief, self._agenda(search)
        doubts, steps = belief.unsettled(search.tests)
        candidates = []
        for move, test in sorted(search.tests.items()):
            is_doubtful = not test.is_span and doubts[belief.place(move)] > MISSED_PER_TRACE
            verdict: Ruling = (
                "undecided" if move in (*pursued, *steps) or is_doubtful else "rejected"
            )
            candidates.append(
                Candidate(
                    **move._asdict(),
                    is_span=test.is_span,
                    verdict="confirmed" if test.is_confirmed else verdict,
                    pairs=test.pairs,
                    successes_with=test.successes_with,
                    successes_without=test.successes_without,
                    e_value=test.e_value,
                )
            )
        is_resolved = expected(doubts) <= MISSED_PER_TRACE and not steps
        return Outcome(
            trace=search.trace,
            scale=search.scale,
            status="resolved" if is_resolved else "unresolved",
            candidates=candidates,
            rollouts=search.spent,
            expected_missed=expected(doubts),
        )

    def _agenda(self, search: TraceSearch) -> tuple[Array, list[Move], bool]:
        """Return the doubts of untested steps, the moves to test, and whether to seek a stretch."""
        fit = self._fit(search)
        doubts, steps = fit.belief.unsettled(search.tests)
        if search.is_hurried and (surest := fit.surest(search.tests)):
            return np.zeros_like(doubts), [surest], False
        outlook = fit.outlook(search.tests, steps, doubts)
        doubts[:, fit.belief.within(steps)] = 0
        pursued = [*steps, *outlook.pursued]
        is_wanted = outlook.doubt > (
            _DOUBT_OF_A_FURTHER_STRETCH if pursued or search.found else _DOUBT_OF_A_STRETCH
        )
        if is_wanted and outlook.proposed:
            return doubts, [*pursued, outlook.proposed], False
        return doubts, pursued, is_wanted and not pursued

    def _wishes(self, search: TraceSearch) -> dict[int, int]:
        """Return how many rollouts the search wants from each length of prefix."""
        contrast, fit, wishes = search.contrast, self._fit(search), dict[int, int]()
        doubts, pursued, seeks_a_stretch = self._agenda(search)
        for move in pursued:
            step, share = contrast.step_of(move), contrast.other_share(move)
            assert step
            if move not in search.tests:
                self._name(search, move, step)
            # Rollouts from before it fall on both sides; top up the side with it.
            before = math.ceil(_PAIRS * max(contrast.scale(move), 0.5) / share)
            after = math.ceil(before * (share - step.prob))
            for length, count in ((move.start, before), (move.end, after)):
                wishes[length] = max(wishes.get(length, 0), count)
        tolerated = _DOUBT_BESIDE_A_CANDIDATE if wishes else MISSED_PER_TRACE
        if seeks_a_stretch or expected(doubts) > tolerated:
            lengths = [*(step.start for step in fit.belief.steps), len(search.trace.generated_ids)]
            gains = fit.gains(doubts, search.found if seeks_a_stretch else None)
            tokens = search.lengths.at(lengths, lengths[-1])
            counts = _spread(gains / (tokens + _OVERHEAD * tokens.max() + 1), _ROUND)
            for place in counts.nonzero()[0]:
                wishes[lengths[place]] = wishes.get(lengths[place], 0) + int(counts[place])
        return wishes

    def _name(self, search: TraceSearch, move: Move, step: Step) -> None:
        path, kind = search.trace.generated_ids[: move.end], (step.is_target, step.width)
        holders = [
            other
            for other in self._searches
            if other.scale == search.scale and other.trace.generated_ids[: move.end] == path
            if move.answer is None or _answer_of(other) == _answer_of(search)
            if (own := other.contrast.step_of(move)) and (own.is_target, own.width) == kind
        ]
        test = Confirmation(
            sign=move.sign,
            scale=search.contrast.scale(move),
            threshold=self._threshold,
            share=next_share(max(len(holder.tests) for holder in holders)),
            is_span=step.width > 1,
        )
        self._holders[test] = move, holders
        for holder in holders:
            holder.tests[move] = test
            self._fits.pop(holder, None)


def _answer_of(search: TraceSearch) -> str | None:
    return canonical_answer(search.trace.answer)


def _spread(gains: Array, count: int) -> np.ndarray:
    """Share `count` among the boundaries, favouring the best. Neighbours tell much the same."""
    weights = (np.maximum(gains, 0) / max(gains.max(), 1e-300)) ** _FOCUS + 1e-300
    totals: Array = np.floor(weights.cumsum() / weights.sum() * count + 0.5)
    return np.diff(totals, prepend=0.0)
