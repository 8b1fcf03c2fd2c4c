"""What one fit of a trace's curves says of stretches, and where rollouts would tell most."""

from collections.abc import Sequence

import numpy as np

from pts.runners.search.beliefs import Belief, Outlook, Tests, standing
from pts.runners.search.curve import CLEAR, NEARLY_CLEAR, Draws
from pts.runners.search.prior import Array
from pts.runners.search.stretches import Narrowest, best_stretch, floors_of, holds, narrowest
from pts.runners.search.tree import Move

_NAME_AT, _DROP_AT = 0.8, 0.5
"""The chances of holding a move at which a stretch's test begins, and ends."""
_STEP_DOUBT_IN_A_SPAN = 0.3


class CurveFit:
    """It keeps little, since many searches wait for their rollouts at once."""

    def __init__(
        self, belief: Belief, draws: Sequence[Draws], steps_before: np.ndarray, threshold: float
    ) -> None:
        self.belief, self._draws = belief, draws
        self._steps_before, self._threshold = steps_before, threshold
        self._known: dict[tuple[bytes, float], list[Narrowest]] = {}

    def chance(self, move: Move) -> float:
        if self._width(move) == 1:
            return float(self.belief.reaches[self.belief.place(move)])
        return float((self._moves(move) >= self._threshold).mean())

    def outlook(self, tests: Tests, steps: Sequence[Move], doubts: Array) -> Outlook:
        found, pursued = standing(tests), list[Move]()
        for move in (move for move, test in tests.items() if test.is_span and test.is_open):
            # Its test goes on inside a wider span, whose place it would take.
            others = [m for m in found if not (tests[m].is_span and m.contains(move))]
            others += [*steps, *pursued]
            if not any(map(move.overlaps, others)):
                moves, width = self._moves(move)[:, None], np.array(self._width(move))
                if holds(moves, width, self._fewest(others), self._threshold)[0] >= _DROP_AT:
                    pursued.append(move)
        taken = [*found, *steps, *pursued]
        doubt = max(float(own.exists.mean()) for own in self._narrowest(taken, CLEAR))
        if pursued or not (best := self._best(taken, tests, self._fewest(taken), NEARLY_CLEAR)):
            return Outlook(doubt, pursued)
        inside = doubts[:, self.belief.within([best])].sum(axis=(1, 2)).max()
        return Outlook(doubt, (), best if inside <= _STEP_DOUBT_IN_A_SPAN else None)

    def surest(self, tests: Tests) -> Move | None:
        found, clear = standing(tests), CLEAR * self._threshold
        chances = [
            ((self._moves(move) >= clear).mean(), move)
            for move, test in tests.items()
            if test.is_span and test.is_open and not any(map(move.overlaps, found))
        ]
        if chances and max(chances)[0] >= _DROP_AT:
            return max(chances)[1]
        best = self._best(found, tests, np.full(len(self._draws[0].on), np.inf), CLEAR)
        return best if best and (self._moves(best) >= clear).mean() >= _DROP_AT else None

    def gains(self, doubts: Array, taken: Sequence[Move] | None) -> Array:
        """That is the squared covariance of its outcome with "a clear move covers this step"."""
        stays = np.array([step.prob for step in self.belief.steps], np.float32)
        gains = np.zeros(len(stays) + 1)
        for number, draws in enumerate(self._draws):
            on, off = (draws.levels.astype(np.float32)[own] for own in (draws.on, draws.off))
            moves, count = (1 - stays) * (on[:, 1:] - off), len(on)
            is_large = np.stack([moves, -moves], axis=2) >= NEARLY_CLEAR * self._threshold
            share = doubts[number] / np.maximum(is_large.mean(axis=0), 1 / count)
            covers = is_large * np.sqrt(np.minimum(share, 1), dtype=np.float32)
            if taken is not None:
                covers = np.maximum(
                    covers, self._narrowest(taken, CLEAR)[number].covers(len(stays))
                )
            covers, outcomes = covers.reshape(count, -1), np.concatenate([off, on[:, -1:]], axis=1)
            mean = outcomes.mean(axis=0)
            squares = (covers.T @ (outcomes - mean) / count) ** 2
            gains += 1 / (1.01 - (covers > 0).mean(axis=0)) @ squares / (mean * (1 - mean) + 0.01)
        # So far they are of a rollout that leaves the trace there, and one may follow it instead.
        for step in reversed(range(len(stays))):
            gains[step] = (1 - stays[step]) * gains[step] + stays[step] * gains[step + 1]
        return gains

    def _narrowest(self, taken: Sequence[Move], size: float) -> list[Narrowest]:
        floors = floors_of(self.belief.within(taken))
        if (key := (floors.tobytes(), size)) not in self._known:
            self._known[key] = [
                narrowest(draws, self._steps_before, floors, size * self._threshold)
                for draws in self._draws
            ]
        return self._known[key]

    def _fewest(self, taken: Sequence[Move]) -> np.ndarray:
        """Return each draw's w, for the answer that moves most sharply."""
        widths = (own.width for own in self._narrowest(taken, NEARLY_CLEAR))
        return min(widths, key=lambda width: float(np.median(width)))

    def _best(
        self, taken: Sequence[Move], tests: Tests, fewest: np.ndarray, aim: float
    ) -> Move | None:
        floors, steps, options = floors_of(self.belief.within(taken)), self.belief.steps, []
        for answer, draws in zip(self.belief.followed, self._draws, strict=True):
            tried = [self._boundaries(move) for move in tests if move.answer == answer]
            sizes = self._threshold, aim * self._threshold
            best = best_stretch(draws, self._steps_before, floors, fewest, sizes, tried)
            if best and best.chance >= _NAME_AT:
                move = Move(steps[best.first].start, steps[best.last - 1].end, best.sign, answer)
                options.append((best.worth + 0.1 * (answer == self.belief.followed[0]), move))
        return max(options)[1] if options else None

    def _boundaries(self, move: Move) -> tuple[int, int]:
        covered = self.belief.within([move]).nonzero()[0]
        return covered[0], covered[-1] + 1

    def _width(self, move: Move) -> int:
        first, last = self._boundaries(move)
        return int(self._steps_before[last] - self._steps_before[first])

    def _moves(self, move: Move) -> Array:
        draws = self._draws[self.belief.followed.index(move.answer)]
        before, after = draws.levels[draws.on[:, self._boundaries(move)]].T
        moves: Array = move.sign * (after - before)
        return moves
