"""The `pts` command. Each command parses its arguments, calls the library and prints.

Only the module of the command that is run is imported, and a command imports its model code when it
runs, so that `pts sql` and `pts --help` start quickly.
"""

import errno
import io
import logging
import os
import shlex
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Annotated, ClassVar

import typer

from pts.cli.help import FIRST, Command, Group, name_values
from pts.cli.options import join_repeated_values, with_log_level
from pts.cli.terminal import LOG, say
from pts.errors import PtsError
from pts.store.typed_command import TYPED_COMMAND
from pts.version import VERSION

_COMMANDS = {
    FIRST: "search.run reports.show reports.report runs.runs export.export",
    "Read results": "query.sql reports.plot studies.compare",
    "Go on from a finding": "experiments.what_if search.regrade",
    "Look inside the model": (
        "inside.probe inside.attention latent.enrich latent.link latent.intervene latent.fit_jlens"
    ),
    "Steer": "steering.discover steering.build_vector steering.steer",
    "Bring in and share": (
        "data.import_ data.migrate data.audit trust.compact export.push reports.publish"
    ),
    "Check": "trust.replay trust.verify banks.calibrate",
    "Follow a training run": "checkpoints.snapshot checkpoints.status banks.sample banks.benchmark",
}
_GROUPS = {
    "tasks": ("Make tasks for looped models.", "tasks", "pointer terminal steps"),
    "loop": ("Train and evaluate looped models.", "looped", "demo train sweep baseline"),
    "study": (
        "Frozen studies: is it reasoning, or a shortcut?",
        "studies",
        "audit generate plan run freeze prepare train report",
    ),
}


def _name_of(path: str) -> str:
    return path.partition(".")[2].rstrip("_").replace("_", "-")


class _Root(Group):
    tasks: ClassVar[Mapping[str, Sequence[str]]] = {
        **{task: list(map(_name_of, paths.split())) for task, paths in _COMMANDS.items()},
        "Looped models and studies": list(_GROUPS),
    }


def build_app(wanted: str | None = None) -> typer.Typer:
    """Return the application with the `wanted` command, or with all if it is none of them."""
    app = typer.Typer(
        cls=_Root,
        help="Find where a model's answer was decided.\n\n\b\nFor example:\n"
        "  pts run --traces trace.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct\n  pts show",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback(invoke_without_command=True)(_root)
    commands = {_name_of(path): path for paths in _COMMANDS.values() for path in paths.split()}
    names = [str(wanted)] if wanted in (*commands, *_GROUPS) else [*commands, *_GROUPS]
    for name in filter(commands.__contains__, names):
        _add(app, commands[name])
    for name in filter(_GROUPS.__contains__, names):
        summary, module, members = _GROUPS[name]
        group = typer.Typer(cls=Group, help=summary, rich_markup_mode=None)
        for member in members.split():
            _add(group, f"{module}.{member}")
        app.add_typer(group, name=name)
    return app


def _add(app: typer.Typer, path: str) -> None:
    module, _, function = path.partition(".")
    command = with_log_level(getattr(import_module(f"pts.cli.{module}"), function))
    name_values(command)
    app.command(_name_of(path), cls=Command)(command)


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(VERSION)
        raise typer.Exit
    if context.invoked_subcommand is None:
        say(context.get_help())
        raise typer.Exit(1)


def _run(arguments: Sequence[str]) -> None:
    try:
        try:
            build_app(next(iter(arguments), None))(arguments, prog_name="pts")
        finally:
            sys.stdout.flush()  # here, where a failure can be told
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE):
            raise
        # Python flushes again as it exits, and would report the same failure.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:
            raise SystemExit(1) from None
        place = error.filename or "the output"
        raise PtsError(f"cannot write {place}, which is cut short: {error.strerror}") from error


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. Success returns; a failure is a short message and `SystemExit`."""
    # A scheduler's SIGTERM then commits what is buffered, as Ctrl-C does.
    is_main = threading.current_thread() is threading.main_thread()
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's text must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    level, words = LOG.level, list(sys.argv[1:] if argv is None else argv)
    typed = TYPED_COMMAND.set(shlex.join(["pts", *words]))
    try:
        _run(join_repeated_values(words))
    except SystemExit as exit_:
        if exit_.code == 130:
            say("Interrupted. What was committed is safe; repeat the command to go on.")
        if exit_.code:
            raise
    except PtsError as error:
        if LOG.level == logging.DEBUG:
            raise
        say(f"error: {error}")
        raise SystemExit(1) from None
    finally:
        LOG.setLevel(level)
        TYPED_COMMAND.reset(typed)
        if handler is not None:
            signal.signal(signal.SIGTERM, handler)
