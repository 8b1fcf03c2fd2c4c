"""How a runner tells its caller what it is doing."""

from functools import cache


class Observer:
    """Ignores everything. The CLI's subclass draws the progress bar."""

    def note(self, message: str) -> None:
        """A choice was made on the user's behalf."""

    def warn(self, message: str) -> None:
        """The results need this said beside them."""

    def start(self, total: int, *, done: int = 0, unit: str) -> None:
        """There are `total` units of work, of which an earlier attempt finished `done`."""

    def advance_to(self, done: float) -> None:
        """This many units are finished; a fraction is an estimate."""

    def count_tokens(self, count: int) -> None:
        """This many tokens were just sampled."""


class SaysOnce(Observer):
    """Passes on notes and warnings, each the first time only."""

    def __init__(self, observer: Observer) -> None:
        self._note, self._warn = cache(observer.note), cache(observer.warn)

    def note(self, message: str) -> None:
        self._note(message)

    def warn(self, message: str) -> None:
        self._warn(message)
