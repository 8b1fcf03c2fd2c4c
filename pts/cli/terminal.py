"""Messages to the user, on stderr, which carries all that is not data."""

import logging
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from pts.text import printable

LOG = logging.getLogger("pts")
"""Its level, which --log-level sets, decides how much is said."""


def say(message: str) -> None:
    print(printable(message, keep_lines=True), file=sys.stderr, flush=True)


def note(message: str) -> None:
    if LOG.isEnabledFor(logging.INFO):
        say(message)


def warn_of_unfinished(runs: Iterable[Mapping[str, Any]]) -> None:
    for run in runs:
        if run["status"] != "complete":
            say(f"Run {run['run_id'][:12]} is {run['status']}, so its events are only a part.")
