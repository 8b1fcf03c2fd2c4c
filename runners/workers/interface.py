"""What the driver asks of its workers, and the worker that is this process."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

W = TypeVar("W")
U = TypeVar("U")
R = TypeVar("R")


class Workers(Generic[W]):
    """Each holds a `W`: a loaded job, or a model."""

    are_remote = False

    def __init__(self, held: W) -> None:
        self._held = held

    def call(self, function: Callable[[W], R]) -> R:
        return function(self._held)

    def stream(
        self, function: Callable[[W, U], Iterable[R]], chunks: Iterable[Callable[[], U]]
    ) -> Iterator[R]:
        """Yield the results of each chunk as they come. If its worker is lost, it is made anew."""
        for chunk in chunks:
            yield from function(self._held, chunk())


class InOrder(Generic[R]):
    """Holds back each numbered result until those before it have come."""

    def __init__(self, first: int) -> None:
        self._next, self._early = first, dict[int, R]()

    @property
    def count(self) -> int:
        return self._next + len(self._early)

    def has(self, number: int) -> bool:
        return number < self._next or number in self._early

    def add(self, number: int, result: R) -> list[R]:
        self._early[number], ready = result, []
        while self._next in self._early:
            ready.append(self._early.pop(self._next))
            self._next += 1
        return ready
