"""Keeps many units going at once, so that the backend always has work.

On a backend whose results depend on its batches, a fixed group of units advances in rounds: each
asks, and then all are answered. A call is committed with all that follows it up, such as forced
answers, so a resumed run finds whole calls stored and forms the same remaining ones. On any other
backend, a unit goes on as soon as its own rollouts are there, and another starts whenever the
queue runs low.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from pts.runners.backend import Asking, Backend, Completion, Request
from pts.schema.events import CausalReasoningEvent
from pts.schema.records import Record

_T = TypeVar("_T")

Records = Sequence[Record | CausalReasoningEvent]

_BATCHES_QUEUED = 4
_GRADED_TOGETHER = 32


class Ask(NamedTuple):
    """What a unit waits for."""

    rollouts: Sequence[Asking[Record | None]] = ()
    """Each makes its requests in turn, and returns its row unless that is stored already."""
    commits: bool = False
    """Whether they must be on disk before the unit goes on."""
    expects: float | None = None
    """Ends the unit's pilot, with a guess at all the tokens that the unit will have sampled."""


Steps = Generator[Ask, None, _T]


class Output(NamedTuple):
    """Records that are committed together."""

    units: tuple[int, int]
    """The first and the last that they are of."""
    records: Records = ()
    is_final: bool = False
    """Whether they end their unit. Others are rollouts."""
    commits: bool = False
    expects: float | None = None


@dataclass(eq=False)
class _Unit:
    number: int
    steps: Steps[Records]
    ask: Ask = field(default_factory=Ask)
    missing: int = 0


def schedule(
    units: Iterable[tuple[int, Steps[Records]]],
    backend: Backend,
    *,
    at_once: int,
    pilots_only: bool = False,
) -> Iterator[Output]:
    scheduler = _Scheduler(backend, pilots_only)
    started = (_Unit(*unit) for unit in units)
    if backend.is_lockstep:
        for _, group in groupby(started, key=lambda unit: unit.number // at_once):
            yield from scheduler.in_rounds(list(group))
    else:
        yield from scheduler.freely(started, at_once)


def answered(askings: Iterable[Asking[_T]], backend: Any) -> list[_T]:
    """Return what each returns, outside any run. Those that make no request need no backend."""
    results: dict[int, _T] = {}

    def kept(number: int, asking: Asking[_T]) -> Asking[None]:
        results[number] = yield from asking

    def steps() -> Steps[Records]:
        yield Ask([kept(*numbered) for numbered in enumerate(askings)])
        return ()

    list(_Scheduler(backend, pilots_only=False).in_rounds([_Unit(0, steps())]))
    return [results[number] for number in range(len(results))]


@dataclass
class _Scheduler:
    backend: Backend
    pilots_only: bool
    open: list[_Unit] = field(default_factory=list)
    waiters: dict[Request, list[tuple[_Unit, Asking[Record | None]]]] = field(default_factory=dict)
    urgent: dict[Request, Backend] = field(default_factory=dict)
    """What is waited for before anything else."""
    ended: list[tuple[int, Record]] = field(default_factory=list)

    def in_rounds(self, units: list[_Unit]) -> Iterator[Output]:
        """All pilots end first, so that a dry run's batches are those of the real one."""
        self.open = units
        while self.open:
            for unit in [unit for unit in self.open if unit.ask.expects is None] or list(self.open):
                yield from self._step(unit)
            while self.waiters:
                yield from self._collect()

    def freely(self, waiting: Iterator[_Unit], at_once: int) -> Iterator[Output]:
        enough = _BATCHES_QUEUED * self.backend.batch_size
        while True:
            if unit := next((unit for unit in self.open if not unit.missing), None):
                yield from self._step(unit)
            elif (
                len(self.open) < at_once
                and len(self.waiters) < enough
                and (unit := next(waiting, None))
            ):
                self.open.append(unit)
            elif self.open:
                yield from self._collect()
            else:
                return

    def _step(self, unit: _Unit) -> Iterator[Output]:
        own = unit.number, unit.number
        if unit.ask.commits:
            yield Output(own, commits=True)
        try:
            unit.ask = next(unit.steps)
        except StopIteration as end:
            self.open.remove(unit)
            yield Output(own, end.value, is_final=True)
            return
        if unit.ask.expects is not None:
            yield Output(own, expects=unit.ask.expects)
            if self.pilots_only:
                self.open.remove(unit)
        unit.missing = len(unit.ask.rollouts)
        for rollout in unit.ask.rollouts:
            self._advance(unit, rollout, None)
        yield from self._output()

    def _advance(self, unit: _Unit, rollout: Asking[Record | None], reply: Any) -> None:
        try:
            request = rollout.send(reply)
        except StopIteration as end:
            unit.missing -= 1
            self.ended += [(unit.number, end.value)] if end.value else []
            return
        if request not in self.waiters:
            backend, follows = request.backend or self.backend, reply is not None
            backend.submit(request, follows=follows)
            if backend is not self.backend or (follows and backend.is_lockstep):
                self.urgent[request] = backend
        self.waiters.setdefault(request, []).append((unit, rollout))

    def _collect(self) -> Iterator[Output]:
        is_free = not self.backend.is_lockstep
        for request, completion in next(iter(self.urgent.values()), self.backend).collect(_preview):
            self.urgent.pop(request, None)
            for unit, rollout in self.waiters.pop(request):
                self._advance(unit, rollout, completion)
            if is_free and len(self.ended) >= _GRADED_TOGETHER:
                yield from self._output()
        if is_free or not self.urgent:
            yield from self._output()

    def _output(self) -> Iterator[Output]:
        if self.ended:
            numbers, records = zip(*self.ended, strict=True)
            self.ended = []
            yield Output((min(numbers), max(numbers)), records)


def _preview(request: Request, completion: Completion) -> None:
    if request.preview:
        request.preview(completion)
