"""The command line that this process is carrying out, for manifests to record."""

from contextvars import ContextVar

TYPED_COMMAND = ContextVar[str | None]("typed_command", default=None)
"""None in a script, whose own arguments say nothing of a run, and may hold secrets."""
