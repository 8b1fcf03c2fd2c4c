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


def without_overlaps(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """A finding gives way to a narrower one of its search that it overlaps.

    A span also gives way to a narrower span of its trace's other scale.
    """
    found = [(n, c) for n, own in enumerate(outcomes) for c in own.candidates if c.is_finding]
    kept: list[tuple[int, Candidate]] = []
    for number, new in sorted(
        found, key=lambda f: (f[1].end - f[1].start, f[1].is_span, -f[1].sign)
    ):
        trace_id = outcomes[number].trace.trace_id
        rivals = (
            c
            for n, c in kept
            if n == number or (new.is_span and c.is_span and outcomes[n].trace.trace_id == trace_id)
        )
        if not any(new.move.overlaps(rival.move) for rival in rivals):
            kept.append((number, new))
    return [
        replace(
            own,
            candidates=[
                replace(c, verdict="narrowed") if c.is_finding and (n, c) not in kept else c
                for c in own.candidates
            ],
        )
        for n, own in enumerate(outcomes)
    ]
