"""Questions and their gold answers, from a file or a hub dataset."""

import math
import random
import re
import string
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from pts.errors import PtsError, brief
from pts.ingest.csv_file import CsvFile, column_name, plain_spelling
from pts.ingest.entries import Entry, is_utf8
from pts.ingest.sources import CSV_SUFFIXES, format_suffix, is_local_file, read_source
from pts.schema.ids import digest
from pts.schema.values import to_json

STARTER_ID = "pts/starter"
_STARTER_FILE = Path(__file__).with_name("starter_questions.jsonl")

_QUERY_KEYS = ("question", "query", "instruction", "problem", "prompt")
_ANSWER_KEYS = (
    *("answer", "output", "solution", "response", "canonical_solution"),
    *("answers", "answerkey", "final_answer", "target", "gold", "ground_truth"),
)
_OPTION_KEYS = ("choices", "options")

Record = dict[str, Any]


@dataclass(frozen=True)
class Question:
    item_id: str
    """The record's index in its source, from 0."""
    query: str
    answers: tuple[str, ...] = ()
    """Any one of these is right."""
    record: Record = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class QuestionSet:
    dataset_id: str | None
    questions: Sequence[Question]
    query_key: str = "query"
    answer_key: str | None = "answer"
    columns: Sequence[str] = ()

    @property
    def data_hash(self) -> str:
        return digest([[q.item_id, q.query, q.answers] for q in self.questions])


def read_questions(
    source: str | None,
    *,
    config: str | None = None,
    split: str = "train",
    query_key: str | None = None,
    answer_key: str | None = None,
    keep: Callable[[Record], bool] | None = None,
    sample_size: int | None = None,
    max_examples: int | None = None,
    seed: int = 42,
) -> QuestionSet:
    """Read `source` (None for the starter questions), draw a seeded sample, and keep its head."""
    name = str(_STARTER_FILE) if source is None or source == STARTER_ID else source
    query_keys = (query_key,) if query_key else _QUERY_KEYS
    entries, delimiter = _entries(name, config, split, query_keys)
    columns = list(dict.fromkeys(key for entry in entries for key in entry.value))
    found_query = _find_column(name, columns, query_keys, "--query-key", required=True)
    assert found_query is not None
    answer_keys = (answer_key,) if answer_key else _ANSWER_KEYS
    found_answer = _find_column(name, columns, answer_keys, "--answer-key", bool(answer_key))

    chosen = [index for index, entry in enumerate(entries) if keep is None or keep(entry.value)]
    if sample_size is not None and sample_size < len(chosen):
        chosen = random.Random(seed).sample(chosen, sample_size)
    answers_are_indices = _answers_are_indices(entries, found_answer)
    questions = []
    for index in chosen[:max_examples]:
        entry = entries[index]
        try:
            query = _query(_value(entry.value, found_query), found_query)
            answers = answers_of(_value(entry.value, found_answer))
            if delimiter:
                answers = tuple(plain_spelling(answer, delimiter) for answer in answers)
            if options := _options(entry.value):
                query, answers = _multiple_choice(query, answers, options, answers_are_indices)
            if not is_utf8(query + "".join(answers)):
                raise PtsError("it holds a null character or half of a surrogate pair")
        except PtsError as error:
            raise PtsError(f"{name}, line {entry.line}: {error}") from error
        questions.append(Question(str(index), query, answers, entry.value))
    return QuestionSet(source or STARTER_ID, questions, found_query, found_answer, columns)


def _entries(
    name: str, config: str | None, split: str, query_keys: Sequence[str]
) -> tuple[list[Entry], str | None]:
    stream: Iterable[Entry]
    delimiter = None
    if is_local_file(name) and format_suffix(Path(name)) in CSV_SUFFIXES:
        wanted = {column_name(key) for key in query_keys}
        stream = CsvFile(Path(name), lambda names: not wanted.isdisjoint(names))
        delimiter = stream.delimiter
    else:
        stream = read_source(name, config=config, split=split)
    entries = []
    for entry in stream:
        if entry.problem or not isinstance(entry.value, dict):
            problem = entry.problem or f"{brief(entry.value)} is not an object with named fields"
            raise PtsError(f"{name}, line {entry.line}: {problem}")
        if any(value not in (None, "") for value in entry.value.values()):
            entries.append(entry)
    if len(entries) == 1 and all(_value(entries[0].value, key) is None for key in query_keys):
        entries = _unwrapped(entries[0])
    if not entries:
        raise PtsError(f"{name} has no questions: it is empty")
    return entries, delimiter


def _unwrapped(entry: Entry) -> list[Entry]:
    """Open a wrapper such as {"data": [{...}, ...]}."""
    lists = [
        value
        for value in entry.value.values()
        if isinstance(value, list) and all(isinstance(item, dict) for item in value)
    ]
    return [Entry(entry.line, item) for item in lists[0]] if len(lists) == 1 else [entry]


def _find_column(
    name: str, columns: Sequence[str], keys: Sequence[str], flag: str, required: bool
) -> str | None:
    for key in keys:
        matches = [column for column in columns if column_name(column) == column_name(key)]
        if matches:
            return key if key in matches else matches[0]
    if not required:
        return None
    raise PtsError(
        f"{name} has no column {' or '.join(keys)}; its columns are "
        f"{brief(list(columns), 200)}. Name the right one with {flag}"
    )


def _value(record: Record, key: str | None) -> Any:
    if key is None or key in record:
        return record.get(key or "")
    return next((v for k, v in record.items() if column_name(k) == column_name(key)), None)


def _query(value: Any, key: str) -> str:
    if isinstance(value, str) and value.strip():
        return value
    if value is None or isinstance(value, str):
        raise PtsError(f"its {key} is empty")
    raise PtsError(f"its {key} is {brief(value)}, not text; give one question per record")


def answers_of(value: Any) -> tuple[str, ...]:
    if isinstance(value, list):
        return tuple(answer for item in value for answer in answers_of(item))
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ()
    if isinstance(value, float):
        return (format(Decimal(repr(value)).normalize(), "f"),)
    text = to_json(value) if isinstance(value, bool | dict) else str(value).strip()
    return (text,) if text else ()


def _options(record: Record) -> dict[str, str]:
    """Return a multiple-choice record's options by their own labels (MMLU's, ARC's or letters)."""
    value = next((v for key in _OPTION_KEYS if (v := _value(record, key)) is not None), None)
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        labels = value.get("label") or string.ascii_uppercase
        value = dict(zip(labels, value["text"], strict=False))
    elif isinstance(value, list):
        value = dict(zip(string.ascii_uppercase, value, strict=False))
    if not isinstance(value, dict) or len(value) < 2:
        return {}
    texts = {str(label): "".join(answers_of(text)) for label, text in value.items()}
    return {
        label: re.sub(rf"^\(?{re.escape(label)}[).:]\s*", "", text) for label, text in texts.items()
    }


def _answers_are_indices(entries: Sequence[Entry], answer_key: str | None) -> bool:
    """Decide once for the whole source, as `2` can be an option's index or its text."""
    pairs = [
        (answer, options)
        for entry in entries
        if (options := _options(entry.value))
        for answer in answers_of(_value(entry.value, answer_key))
    ]
    return all(answer.isdigit() for answer, _ in pairs) and not all(
        answer in options or answer in options.values() for answer, options in pairs
    )


def _multiple_choice(
    query: str, answers: Sequence[str], options: dict[str, str], are_indices: bool
) -> tuple[str, tuple[str, ...]]:
    letters = string.ascii_uppercase[: len(options)]
    by_text = dict(zip(options.values(), letters, strict=False))
    by_label = dict(zip(options, letters, strict=False))
    by_index = {str(index): letter for index, letter in enumerate(letters)}
    meanings = by_index if are_indices else by_text | by_label
    for answer in answers:
        if answer not in meanings:
            raise PtsError(
                f"its answer {brief(answer)} is not an option's letter, text or index from 0"
            )
    lines = [f"{letter}. {text}" for letter, text in zip(letters, options.values(), strict=False)]
    is_listed = all(
        re.search(rf"\b{letter}[).:]\s*{re.escape(text)}", query)
        for text, letter in by_text.items()
    )
    return query if is_listed else "\n".join([query, *lines]), tuple(meanings[a] for a in answers)
