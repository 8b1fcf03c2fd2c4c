"""How a runner tells its caller what it is doing."""

import logging
from functools import cache


class Observer:
    """Ignores everything. The CLI's subclass draws the progress bar."""

    def note(self, message: str) -> None:
        """A choice was made on the user's behalf."""

    def warn(self, message: str) -> None:
        """The results need this said beside them."""

    def start(self, total: int, *, done: int = 0, unit: str) -> None:
        """There are `total` units of work, of which an earlier attempt finished `done`."""

    def advance_to(self, done: float, tokens_left: float | None = None) -> None:
        """This many units are finished, and the others may take so many tokens."""

    def count_tokens(self, count: int) -> None:
        """This many tokens were just sampled."""

    def timed(self, seconds: float, samples: int, tokens: int) -> None:
        """A benchmark sampled one question."""


class Relay(Observer):
    """Passes everything on."""

    def __init__(self, observer: Observer) -> None:
        for name in vars(Observer):
            if not name.startswith("_") and getattr(type(self), name) is getattr(Observer, name):
                setattr(self, name, getattr(observer, name))


class SaysOnce(Relay):
    """Passes on each note and warning the first time only."""

    def __init__(self, observer: Observer) -> None:
        super().__init__(observer)
        vars(self).update(note=cache(observer.note), warn=cache(observer.warn))


class Logged(Observer):
    """For callers in Python."""

    def note(self, message: str) -> None:
        logging.getLogger("pts").info("%s", message)

    def warn(self, message: str) -> None:
        logging.getLogger("pts").warning("%s", message)
