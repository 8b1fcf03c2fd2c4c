"""What a trace's rollouts say of its moves, and what is left to settle."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from pts.runners.search.confirmation import Confirmation
from pts.runners.search.prior import Array
from pts.runners.search.stretches import SIGNS
from pts.runners.search.tree import Branch, Move, Step

MISSED_PER_TRACE = 0.06
CONFIRM_AT = 0.95
"""The curve, too, must give a confirmed step this chance of reaching the threshold."""
CONFIRM_A_SPAN_AT = 0.85

_NAME_AT = 0.5

Tests = Mapping[Move, Confirmation]


@dataclass(frozen=True)
class Belief:
    """Both arrays are [followed, steps, 2], with up and then down."""

    followed: Sequence[str | None]
    """Answers, or None for success. The trace's own comes first, and is tested if it can be."""
    steps: Sequence[Step]
    reaches: Array
    """The chance that the step moves V that way by the threshold."""
    is_clear: Array
    """The same, for `CLEAR` thresholds."""

    def within(self, moves: Iterable[Move]) -> np.ndarray:
        """Say which steps any of these covers."""
        starts, covered = np.array([s.start for s in self.steps]), np.zeros(len(self.steps), bool)
        for move in moves:
            covered |= (move.start <= starts) & (starts < move.end)
        return covered

    def place(self, move: Move) -> tuple[int, int, int]:
        index = int(self.within([move]).argmax())
        return self.followed.index(move.answer), index, SIGNS.index(move.sign)

    def unsettled(self, tests: Tests) -> tuple[Array, list[Move]]:
        """Return the chance of each clear step that is not settled, and the steps to test now.

        A step that moves several answers is one finding, and is tested for one of them at a time.
        """
        is_open = np.ones(self.reaches.shape, bool)
        is_open &= np.array([s.is_target or s.width > 1 for s in self.steps], bool)[:, None]
        worths = self.reaches.copy()
        worths[0] *= 2
        for move, test in tests.items():
            if not test.is_span:
                is_open[self.place(move)] &= test.is_open
                is_open[:, self.place(move)[1]] &= not test.is_confirmed
                worths[self.place(move)] += 2
        may_be_clear = (self.reaches >= _NAME_AT) & (self.is_clear > MISSED_PER_TRACE / 2)
        worths *= is_open & (may_be_clear | (self.reaches >= CONFIRM_AT))
        pursued = []
        for index in np.flatnonzero(worths.any(axis=(0, 2))).tolist():
            if (step := self.steps[index]).is_target:
                which, side = divmod(int(worths[:, index].argmax()), 2)
                pursued.append(Move(step.start, step.end, SIGNS[side], self.followed[which]))
        return self.is_clear * is_open, pursued


def standing(tests: Tests) -> list[Move]:
    """Return the confirmed moves, less any span in which a step is confirmed too."""
    found = [move for move, test in tests.items() if test.is_confirmed]
    steps = [move for move in found if not tests[move].is_span]
    return [move for move in found if move in steps or not any(map(move.overlaps, steps))]


def expected(doubts: Array) -> float:
    """Return how many steps move. One that moves an answer up moves others down."""
    return float(doubts.sum(axis=2).max(axis=0, initial=0).sum())


class Outlook(NamedTuple):
    """What is left of the moves that no single step holds."""

    doubt: float = 0
    """The chance of a clear one, apart from what is found or being tested."""
    pursued: Sequence[Move] = ()
    """Stretches whose tests should go on."""
    proposed: Move | None = None


class Fit(Protocol):
    @property
    def belief(self) -> Belief: ...

    def chance(self, move: Move) -> float:
        """Return the chance that it reaches the threshold."""
        ...

    def outlook(self, tests: Tests, steps: Sequence[Move], doubts: Array) -> Outlook:
        """`steps` are being tested, and `doubts` are those of all single steps."""
        ...

    def surest(self, tests: Tests) -> Move | None:
        """Return a stretch that likely holds a clear move with no finding, however wide it is."""
        ...

    def gains(self, doubts: Array, taken: Sequence[Move] | None) -> Array:
        """Return the worth of a rollout from before each step, and from the trace's end.

        That is what it tells of the steps in doubt, and of any stretch outside those `taken`.
        """
        ...


class Contrast(Protocol):
    """What each step of a trace is compared with, and what is believed of the difference."""

    def add(self, branches: Sequence[Branch]) -> None: ...

    def fit(self, tested: Iterable[Move] = ()) -> Fit: ...

    def step_of(self, move: Move) -> Step | None:
        """Return its steps as one, if its ends are ends of steps."""
        ...

    def sides(self, move: Move, branches: Sequence[Branch]) -> tuple[list[bool], list[bool]]:
        """Return the outcomes of the rollouts with its text, and of those without it."""
        ...

    def other_share(self, move: Move) -> float:
        """Return the share of the rollouts from before it that are on the side without it."""
        ...

    def scale(self, move: Move) -> float:
        """Return what turns the difference between the sides into its effect."""
        ...
