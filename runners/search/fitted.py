"""A trace's curves, fitted to every rollout once its searches are over."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from pts.runners.rollouts import Draw
from pts.runners.search.curve import CLEAR, Curve
from pts.runners.search.curve_model import DRAWS, CurveModel, Outcomes
from pts.runners.search.prior import Array
from pts.runners.search.tree import Move, branches, token_steps
from pts.schema.records import AnswerCurve, SuccessCurve, Trace

STILL_AT = 0.1
"""A trace is still if this is at most its chance of a clear move, between any two prefixes."""

_BLOCKS = 150


class Fitted:
    def __init__(
        self, trace: Trace, rollouts: Sequence[Draw], threshold: float, found: Sequence[Move] = ()
    ) -> None:
        self._trace, self._placed = trace, list(branches(trace, rollouts))
        self._model = CurveModel(trace, token_steps(trace), threshold=threshold, blocks=_BLOCKS)
        self._model.add(self._placed)
        self._model.blocks.cut_at(branch.start for branch in self._placed)
        self._answers = self._model.answers(move.answer for move in found)
        self.band = round(CLEAR * threshold, 9)

    def move_chance(self, *, of_answers: bool) -> float | None:
        """Return the chance that the curve, or any of the answers, leaves a band so wide."""
        curves = self._of_answers if of_answers else [self._of_success]
        rng = np.random.default_rng(0)
        draws = (curve.draw(2 * DRAWS, rng) for curve in curves)
        chances = ((np.ptp(d.levels[d.on], axis=1) >= self.band).mean() for d in draws)
        return max(map(float, chances), default=None)

    def success_curve(self) -> SuccessCurve:
        """It also counts the rollouts at each prefix."""
        curve, changes = self._of_success, np.zeros((len(self._trace.generated_ids) + 2, 2), int)
        for branch in self._placed:
            changes[branch.start] += 1, branch.has(None)
            changes[branch.reach + 1] -= 1, branch.has(None)
        samples, successes = map(tuple, changes.cumsum(axis=0)[:-1].T.tolist())
        return SuccessCurve(
            run_id=self._trace.run_id,
            trace_id=self._trace.trace_id,
            **self._by_token(curve, curve.mean()),
            samples=samples,
            successes=successes,
        )

    def answer_curves(self, spellings: Mapping[str, str]) -> Iterator[AnswerCurve]:
        """Each is fitted alone, and then all are scaled to sum to 1."""
        means = np.array([curve.mean() for curve in self._of_answers])
        for index, curve in enumerate(self._of_answers):
            name = self._answers[index] if index < len(self._answers) else None
            yield AnswerCurve(
                run_id=self._trace.run_id,
                trace_id=self._trace.trace_id,
                answer_index=index,
                answer=name and spellings.get(name, name),
                canonical_answer=name,
                **self._by_token(curve, means[index] / means.sum(axis=0)),
            )

    @cached_property
    def _of_success(self) -> Curve:
        return self._model.curves([self._model.outcomes(None)])[1][0]

    @cached_property
    def _of_answers(self) -> list[Curve]:
        """Last comes the pool of rare answers and missing ones, if any rollout is in it."""
        if not (named := [self._model.outcomes(answer) for answer in self._answers]):
            return []
        own = None if named[0].own is None else not any(outcomes.own for outcomes in named)
        pool = Outcomes(1 - np.sum([outcomes.hits for outcomes in named], axis=0), own)
        return self._model.curves([*named, pool] if pool.hits.any() or own else named)[1]

    def _by_token(self, curve: Curve, mean: Array) -> dict[str, tuple[float, ...]]:
        (low, high), length = curve.band(), len(self._trace.generated_ids)
        lines = {"probs": mean, "lows": np.minimum(low, mean), "highs": np.maximum(high, mean)}
        return {k: tuple(self._model.blocks.spread(v, length).tolist()) for k, v in lines.items()}
