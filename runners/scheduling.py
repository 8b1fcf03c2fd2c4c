"""Keeps many units going at once, so that the backend always has work.

On a backend whose results depend on its batches, a fixed group of units advances in rounds: each
asks, and then all are answered. A resumed run finds whole calls stored, and so forms the same
remaining ones. On any other, a unit goes on as soon as its own rollouts are there, and another
starts whenever the queue runs low.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from pts.runners.backend import Backend, Completion, Request
from pts.runners.rollouts import Ask, Steps
from pts.schema.events import CausalReasoningEvent
from pts.schema.records import Record

Records = Sequence[Record | CausalReasoningEvent]

_BATCHES_QUEUED = 4
_GRADED_TOGETHER = 32


class Output(NamedTuple):
    """Records that are committed together."""

    units: tuple[int, int]
    """The first and the last that they are of."""
    records: Records
    is_final: bool = False
    """Whether they end their unit. Others are rollouts."""
    commits: bool = False
    under_way: float = 0
    """How many units' work has been done in those that have not ended."""


@dataclass(eq=False)
class _Unit:
    number: int
    steps: Steps[Records]
    ask: Ask | None = None
    missing: int = 0
    sampled: int = 0


def schedule(
    units: Iterable[tuple[int, Steps[Records]]],
    backend: Backend,
    *,
    at_once: int,
    expected_rollouts: float,
) -> Iterator[Output]:
    """Run the numbered units. `expected_rollouts` of each is a guess, for showing progress."""
    scheduler = _Scheduler(backend, expected_rollouts)
    started = (_Unit(*unit) for unit in units)
    if backend.is_lockstep:
        for _, group in groupby(started, key=lambda unit: unit.number // at_once):
            yield from scheduler.in_rounds(list(group))
    else:
        yield from scheduler.freely(started, at_once)


@dataclass
class _Scheduler:
    backend: Backend
    expected_rollouts: float
    open: list[_Unit] = field(default_factory=list)
    owners: dict[Request, tuple[_Unit, Ask]] = field(default_factory=dict)

    def in_rounds(self, units: list[_Unit]) -> Iterator[Output]:
        self.open = units
        while self.open:
            for unit in list(self.open):
                yield from self._step(unit)
            while self.owners:
                yield self._received(self.backend.collect(self._preview))

    def freely(self, waiting: Iterator[_Unit], at_once: int) -> Iterator[Output]:
        enough = _BATCHES_QUEUED * self.backend.batch_size
        while True:
            if unit := next((unit for unit in self.open if not unit.missing), None):
                yield from self._step(unit)
            elif (
                len(self.open) < at_once
                and len(self.owners) < enough
                and (unit := next(waiting, None))
            ):
                self.open.append(unit)
            elif self.open:
                finished = self.backend.collect(self._preview)
                for start in range(0, len(finished), _GRADED_TOGETHER):
                    yield self._received(finished[start : start + _GRADED_TOGETHER])
            else:
                return

    def _step(self, unit: _Unit) -> Iterator[Output]:
        own = unit.number, unit.number
        if unit.ask and unit.ask.commits:
            yield Output(own, (), commits=True)
        try:
            ask = unit.ask = next(unit.steps)
        except StopIteration as end:
            self.open.remove(unit)
            yield Output(own, end.value, is_final=True, under_way=self._under_way())
            return
        unit.missing = len(ask.requests)
        for request in ask.requests:
            self.owners[request] = unit, ask
            self.backend.submit(request)
        if ask.ready:
            yield Output(own, ask.ready, under_way=self._under_way())

    def _preview(self, request: Request, completion: Completion) -> None:
        self.owners[request][1].preview(request, completion)

    def _received(self, finished: Sequence[tuple[Request, Completion]]) -> Output:
        records, numbers = [], []
        for request, completion in finished:
            unit, ask = self.owners.pop(request)
            records.append(ask.receive(request, completion))
            numbers.append(unit.number)
            unit.missing, unit.sampled = unit.missing - 1, unit.sampled + 1
        return Output((min(numbers), max(numbers)), records, under_way=self._under_way())

    def _under_way(self) -> float:
        return sum(min(0.9, unit.sampled / self.expected_rollouts) for unit in self.open)
