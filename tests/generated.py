"""The committed files that are generated from the source. `make docs` rewrites them."""

import inspect
import json
import re
from pathlib import Path

import typer

import pts
from pts import sql
from pts.cli import build_app
from pts.runners.studies.folder import SAME_RESULTS, code_hashes
from pts.schema.ids import digest
from pts.schema.json_schema import event_json_schema
from pts.store.catalog import connect_views
from pts.store.warehouse import Warehouse

ROOT = Path(__file__).parents[1]
NOTICE = "`make docs` generates this page from the source."
SHARED = ("--warehouse", "--log-level")


def commands(group=None, name="pts"):
    """Yield each command that can be run, with its whole name."""
    for word, command in (group or typer.main.get_command(build_app())).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} {word}")
        else:
            yield f"{name} {word}", command


def examples_of(command):
    return [line.strip() for line in command.help.partition("\b")[2].splitlines()[2:]]


def table_of(command, *, shared):
    context, rows = command.make_context("pts", [], resilient_parsing=True), []
    for parameter in command.params:
        if (record := parameter.get_help_record(context)) and (
            parameter.opts[0] in SHARED
        ) == shared:
            usage, meaning = (" ".join(text.split()).replace("|", "\\|") for text in record)
            usage = usage if parameter.param_type_name == "option" else parameter.metavar
            meaning = re.sub("([$<])", r"\\\1", meaning)
            rows.append(f"| `{usage}` | {meaning} |")
    return rows and "\n".join(["| Argument | Meaning |", "|---|---|", *rows])


def command_reference():
    found = dict(commands())
    parts = [
        "# Commands",
        f"{NOTICE} A run is its name, the start of its id, or `latest`. A command about one run "
        "takes it as an argument; one that reads events takes `--run`, or `--input-path` for a "
        "file. Data goes to stdout, and progress to stderr. Every command takes `--log-level`, and "
        "each that uses a warehouse `--warehouse`:",
        table_of(found["pts sql"], shared=True),
    ]
    for name, command in found.items():
        parts += [f"## {name}", command.help.partition("\b")[0].strip()]
        parts += [
            "\n".join(["```sh", *examples_of(command), "```"]),
            table_of(command, shared=False),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def view_reference():
    connection = connect_views(Warehouse(ROOT / "no warehouse"))
    public = sorted(d for d in sql.definitions() if not d.name.startswith("_"))
    how_to = "[The how-to](../how-to/read-results.md#sql) says how to query them."
    parts = ["# Views and macros", f"{NOTICE} {how_to}"]
    for view in (d for d in public if d.kind == "view"):
        columns = ", ".join(f"`{name}`" for name in connection.sql(f"from {view.name}").columns)
        parts += [f"## {view.name}", view.comment, columns]
    parts.append("# Macros")
    for macro in (d for d in public if d.kind != "view"):
        arguments = re.search(r"\((.*?)\) as\b", macro.body, re.DOTALL)[1]
        parts += [
            f"## {macro.name}",
            f"`{macro.name}({' '.join(arguments.split())})`",
            macro.comment,
        ]
    return "\n\n".join(parts) + "\n"


def call_of(name, function):
    parameters = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def python_reference():
    parts = [
        "# Python names",
        f"{NOTICE} These names of `pts`, and `pts.cli.main`, are the whole Python API. "
        "[The schema](warehouse.md) and [codelion/pts](codelion-pts.md) explain them, and give "
        "their attributes.",
        "Constants: " + ", ".join(f"`{name}`" for name in pts.__all__ if name.isupper()) + ".",
    ]
    for name in (name for name in pts.__all__ if not name.isupper()):
        value = getattr(pts, name)
        about = inspect.cleandoc(value.__doc__ or "")
        parts += [f"## {name}", "" if about.startswith(f"{name}(") else about]
        if not inspect.isclass(value):
            parts.append(f"- {call_of(name, value)}")
            continue
        base = next((b for b in value.__mro__[1:] if b.__name__ in pts.__all__), None)
        calls = [
            f"- {call_of(name if key == '__init__' else f'.{key}', member)}"
            for key, member in inspect.getmembers(value, inspect.isroutine)
            if (getattr(member, "__module__", None) or "").startswith("pts.")
            and (key == "__init__" or not key.startswith("_"))
            and inspect.getattr_static(value, key) is not inspect.getattr_static(base, key, None)
        ]
        parts += [base and f"A kind of `{base.__name__}`.", "\n".join(calls)]
    return "\n\n".join(filter(None, parts)) + "\n"


def same_results():
    """Vouches that the study code computes what these releases' did. A test holds it to that."""
    listed = json.loads(SAME_RESULTS.read_bytes()) | {"code": digest(code_hashes())}
    return json.dumps(listed, indent=2) + "\n"


GENERATED = {
    SAME_RESULTS: same_results,
    ROOT / "schema" / "event.schema.json": event_json_schema,
    ROOT / "docs" / "reference" / "commands.md": command_reference,
    ROOT / "docs" / "reference" / "views.md": view_reference,
    ROOT / "docs" / "reference" / "python.md": python_reference,
}

if __name__ == "__main__":
    for path, generate in GENERATED.items():
        path.write_text(generate(), encoding="utf-8")
