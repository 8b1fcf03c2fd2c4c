"""The `pts` command. Each command parses its arguments, calls the library and prints.

Commands import the library when they run, so that `pts --help` and `pts sql` start quickly.
"""

import io
import logging
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Annotated

import typer

from pts.cli import (
    banks,
    checkpoints,
    data,
    export,
    latent,
    looking,
    looped,
    query,
    search,
    studies,
    tasks,
    trust,
)
from pts.cli.options import join_repeated_values
from pts.cli.terminal import LOG, say
from pts.errors import PtsError
from pts.version import VERSION

app = typer.Typer(
    help="Find where a model's reasoning was decided; store it in Parquet; query it in SQL.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(search.run, search.regrade, query.sql, query.runs),
    *(looking.show, looking.report, looking.plot, looking.publish),
    *(latent.fit_jlens, latent.enrich, latent.link, latent.intervene),
    *(data.import_, data.migrate, data.audit, export.export, export.push),
    *(banks.calibrate, checkpoints.snapshot, checkpoints.status, banks.sample, banks.benchmark),
    *(trust.replay, trust.verify, trust.compact, studies.compare),
):
    app.command(command.__name__.rstrip("_").replace("_", "-"))(command)
for name, summary, commands in (
    ("tasks", "Make tasks for looped models.", (tasks.pointer, tasks.terminal, tasks.steps)),
    (
        "loop",
        "Train and evaluate looped models.",
        (looped.demo, looped.train, looped.sweep, looped.baseline),
    ),
    (
        "study",
        "Frozen studies: is it reasoning, or a shortcut?",
        (
            *(studies.audit, studies.generate, studies.plan, studies.run),
            *(studies.freeze, studies.prepare, studies.train, studies.report),
        ),
    ),
):
    group = typer.Typer(help=summary, rich_markup_mode=None)
    for member in commands:
        group.command()(member)
    app.add_typer(group, name=name)


@app.callback(invoke_without_command=True)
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


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. Success returns; a failure is a short message and `SystemExit`."""
    # A scheduler's SIGTERM then commits what is buffered, as Ctrl-C does.
    is_main = threading.current_thread() is threading.main_thread()
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's text must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    level = LOG.level
    try:
        app(join_repeated_values(sys.argv[1:] if argv is None else argv), prog_name="pts")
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
        if handler is not None:
            signal.signal(signal.SIGTERM, handler)
