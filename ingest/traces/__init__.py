"""Traces that users already have. Each format has a module, and is told by its columns."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pts.errors import PtsError, first_line
from pts.ingest.entries import Entry, column_name, is_utf8
from pts.ingest.named_records import NamedRecords, Record, named_records
from pts.ingest.questions import CHAT_KEYS, QUERY_KEYS, QuestionReader, plain_fields
from pts.ingest.sources import format_suffix, is_local_file
from pts.ingest.traces import inspect_log, lighteval, lm_eval, stored
from pts.ingest.traces.given import Exchange, Format, GivenTrace, Response
from pts.ingest.traces.plain import RESPONSE_KEYS, plain_format
from pts.store.runs import find_run, list_runs
from pts.store.warehouse import Warehouse

# Beside any other of these, `answer` is what the model said. `label` and `correct` are about that.
_GOLD_KEYS = (
    *("target", "gold", "gold_answer", "ground_truth", "gts", "correct_answer", "expected_answer"),
    *("reward_model.ground_truth", "answer", "answers", "answerkey"),
)


@dataclass(frozen=True)
class TraceFile:
    name: str
    """Its path, or its run's id."""
    format: str
    traces: Sequence[GivenTrace]
    """With any repeats, whose fields may differ."""
    rejects: Sequence[Entry]
    reader: QuestionReader
    is_a_log: bool
    """A tool's own format, and not columns that a user named."""


def read_traces(
    source: str,
    warehouse: Warehouse,
    *,
    config: str | None = None,
    split: str = "train",
    query_key: str | None = None,
    answer_key: str | None = None,
    response_key: str | None = None,
    prompt_template: str | None = None,
    seed: int = 42,
) -> TraceFile:
    rejects: list[Entry] = []
    named = list(filter(None, (query_key, answer_key, response_key)))
    records, form = _opened(source, warehouse, config, split, named, rejects)
    is_a_log = form is not None
    if form and (named or prompt_template):
        raise PtsError(f"{source} is {form.name}, whose columns are known; name none of them")
    form, exchanges = form or plain_format(records, response_key, query_key), {}
    for index, entry in records.entries.items():
        try:
            exchanges[index] = form.read(entry.value)
        except PtsError as error:
            rejects.append(entry._replace(problem=str(error)))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            problem = f"it is not as in {form.name} ({type(error).__name__}: {first_line(error)})"
            rejects.append(entry._replace(problem=problem))
    _refuse_none(source, exchanges, rejects)
    asked = {n: records.entries[n]._replace(value=own.asked) for n, own in exchanges.items()}
    reader = QuestionReader(
        replace(records, entries=asked), query_key, answer_key, prompt_template, seed, _GOLD_KEYS
    )
    traces: list[GivenTrace] = []
    for index, exchange in exchanges.items():
        entry = records.entries[index]
        try:
            question = replace(
                reader.question(index), rendered=exchange.rendered, stops=exchange.stops
            )
        except PtsError as error:
            rejects.append(entry._replace(problem=str(error.__cause__)))
            continue
        fields = _fields(exchange, reader.query_key, is_text=bool(records.delimiter))
        for number, response in enumerate(exchange.responses):
            if flaw := _problem_in(response):
                which = f"in generation {number}, " * (len(exchange.responses) > 1)
                rejects.append(entry._replace(problem=which + flaw))
                continue
            # lm-evaluation-harness repeats each document for each of its filters.
            key = fields["id"] if form is lm_eval.FORMAT else index, question.query, number
            traces.append(GivenTrace(question, response, fields | response.fields, entry, key))
    _refuse_none(source, traces, rejects)
    rejects.sort(key=lambda entry: entry.line)
    return TraceFile(records.name, form.name, traces, rejects, reader, is_a_log)


def _opened(
    source: str,
    warehouse: Warehouse,
    config: str | None,
    split: str,
    named: Sequence[str],
    rejects: list[Entry],
) -> tuple[NamedRecords, Format | None]:
    """Return the records, and their format if it is a tool's own."""
    runs = [] if Path(source).exists() or not warehouse.exists() else list_runs(warehouse)
    if runs and (
        source == "latest"
        or any(r["run_id"].startswith(source) or r["name"] == source for r in runs)
    ):
        run = find_run(warehouse, source)
        entries = dict(enumerate(stored.traces_of(warehouse, run)))
        return NamedRecords(run["run_id"], entries, None, ()), stored.FORMAT
    if not (format_suffix(Path(source)) == ".eval" and is_local_file(source)):
        keys = [*named, *QUERY_KEYS, *CHAT_KEYS, *RESPONSE_KEYS, *_GOLD_KEYS, "target"]
        records = named_records(source, config, split, keys, noun="traces", rejects=rejects)

        def has(columns: Sequence[str]) -> bool:
            return all(records.find([column]) for column in columns)

        if has(lm_eval.COLUMNS):
            return records, lm_eval.FORMAT
        if any(map(has, lighteval.COLUMNS)):
            return records, lighteval.FORMAT
        is_inspects = any({*own} <= {*records.columns} for own in inspect_log.COLUMNS)
        if not (is_inspects and format_suffix(Path(source)) == ".json"):
            return records, None
    entries = dict(enumerate(inspect_log.samples_in(Path(source))))
    return NamedRecords(source, entries, None, ()), inspect_log.FORMAT


def _fields(exchange: Exchange, query_key: str | None, *, is_text: bool) -> Record:
    """A CSV file's numbers and truth values become what they are in JSON."""
    given = exchange.asked if exchange.fields is None else exchange.fields
    own = {k: v for k, v in given.items() if column_name(k) != column_name(query_key or "")}
    for name, cell in own.items() if is_text else ():
        with suppress(ValueError, AttributeError, RecursionError):
            own[name] = json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
    return plain_fields(own) or {}


def _problem_in(response: Response) -> str | None:
    text = response.text + (response.thought or "")
    if not text.strip():
        return "its response is empty or missing"
    return None if is_utf8(text) else "it holds a null character or half of a surrogate pair"


def _refuse_none(source: str, usable: Any, rejects: Sequence[Entry]) -> None:
    if not usable:
        why = "".join(f": on line {entry.line}, {entry.problem}" for entry in rejects[:1])
        raise PtsError(f"{source} has no trace that can be used{why}")
