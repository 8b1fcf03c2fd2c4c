"""What a search decided about one trace at one scale, before any size is estimated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pts.runners.search.estimates import Effect
from pts.runners.search.tree import Move
from pts.schema.records import Ruling, SearchStatus, Trace


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """Generated tokens `start` up to `end`. The rest describes its test on fresh rollouts."""

    start: int
    end: int
    sign: int
    verdict: Ruling
    answer: str | None = None
    """The answer whose chance it moves, or None for success."""
    is_span: bool = False
    pairs: int | None = None
    successes_with: int | None = None
    successes_without: int | None = None
    e_value: float | None = None

    @classmethod
    def selected(cls, effect: Effect) -> "Candidate":
        sign = 1 if effect.delta > 0 else -1
        return cls(start=effect.start, end=effect.end, sign=sign, verdict="selected")

    @property
    def move(self) -> Move:
        return Move(self.start, self.end, self.sign, self.answer)

    @property
    def is_finding(self) -> bool:
        return self.verdict in ("confirmed", "selected")


@dataclass(frozen=True, kw_only=True)
class Outcome:
    trace: Trace
    scale: str
    status: SearchStatus
    candidates: Sequence[Candidate]
    rollouts: int | None = None
    expected_missed: float | None = None


def without_overlaps(candidates: Sequence[Candidate]) -> list[Candidate]:
    """A finding that overlaps a narrower one gives way to it."""
    kept: list[Move] = []
    findings = (candidate for candidate in candidates if candidate.is_finding)
    for found in sorted(findings, key=lambda c: (c.is_span, c.end - c.start, -c.sign)):
        if not any(found.move.overlaps(move) for move in kept):
            kept.append(found.move)
    return [
        replace(c, verdict="narrowed") if c.is_finding and c.move not in kept else c
        for c in candidates
    ]
