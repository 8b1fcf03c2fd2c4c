"""Shows a run's progress on stderr: a bar in a terminal, and occasional lines in a log."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from pts.cli.terminal import LOG, note, say
from pts.runners.observer import Observer

if TYPE_CHECKING:
    from pts.runners.job import Job

_LOG_EVERY_SECONDS = 20.0
_IMPORT_EVERY_SECONDS = 5.0


class ProgressDisplay(Observer):
    def __init__(self, *, shows_notes: bool = True) -> None:
        self._shows_notes = shows_notes
        self._console = Console(stderr=True)
        self._live = Live(self, console=self._console, refresh_per_second=2, redirect_stdout=False)
        self._total, self._unit, self._tokens = 0, "", 0
        self._done = self._done_before = 0.0
        self._tokens_in_all: float | None = None
        self._started = self._advanced = self._logged = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._live.is_started:
            self._live.stop()
        elif self._total and error is None:
            note(self._status())

    def note(self, message: str) -> None:
        if self._shows_notes:
            note(message)

    def warn(self, message: str) -> None:
        say(message)

    def start(self, total: int, *, done: int = 0, unit: str) -> None:
        self._total, self._unit, self._done, self._done_before = total, unit, done, done
        self._started = self._logged = time.monotonic()
        if self._console.is_terminal and LOG.isEnabledFor(logging.INFO):
            self._live.start()

    def advance_to(self, done: float, tokens_left: float | None = None) -> None:
        self._done, self._advanced = max(self._done, done), time.monotonic()
        if tokens_left is not None:
            self._tokens_in_all = self._tokens + tokens_left
        self._log()

    def count_tokens(self, count: int) -> None:
        self._tokens += count
        self._log()

    def __rich__(self) -> Table:
        line = Table.grid(padding=(0, 1))
        whole, done = self._total or 1, self._done
        if self._tokens_in_all and done < whole:
            done = whole * min(0.95, self._tokens / self._tokens_in_all)
        line.add_row(ProgressBar(whole, done, width=10), Text(self._status(), no_wrap=True))
        return line

    def _log(self) -> None:
        is_due = self._total and time.monotonic() - self._logged > _LOG_EVERY_SECONDS
        if is_due and not self._console.is_terminal:
            self._logged = time.monotonic()
            note(self._status())

    def _status(self) -> str:
        elapsed = max(time.monotonic() - self._started, 1e-9)
        parts = [f"{int(self._done):,}/{self._total:,} {self._unit}"]
        if self._tokens:
            parts.append(f"{self._tokens / elapsed:,.0f} tokens/s")
        parts.append(f"{timedelta(seconds=round(elapsed))} elapsed")
        if self._tokens_in_all and self._tokens and self._done < self._total:
            # Questions differ too much, and end too much together, for their count to tell.
            left = elapsed * max(0.05, self._tokens_in_all / self._tokens - 1)
            parts.append(f"~{timedelta(seconds=round(left))} left")
        elif self._done_before < self._done < self._total:
            pace = (self._advanced - self._started) / (self._done - self._done_before)
            left = pace * (self._total - self._done)
            parts.append(f"~{timedelta(seconds=round(left))} left")
        return ", ".join(parts)


def shown(job: "Job[Any, Any]") -> str:
    """Run a job that was given a `ProgressDisplay`. Return the run's id."""
    from pts.runners.driver import run_job

    assert isinstance(job.observer, ProgressDisplay)
    with job.observer:
        return run_job(job)


def import_progress() -> Callable[[str, Any], None]:
    """Return a callback that says, every few seconds, how far an import is."""
    last = time.monotonic()

    def report(source: str, tally: Any) -> None:
        nonlocal last
        if time.monotonic() - last > _IMPORT_EVERY_SECONDS:
            last = time.monotonic()
            note(f"{source}: {tally.records:,} records so far")

    return report
