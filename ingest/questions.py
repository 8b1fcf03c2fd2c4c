"""Questions and their gold answers, from a file or a hub dataset."""

import json
import random
import re
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pts.errors import PtsError
from pts.ingest import prompts
from pts.ingest.answers import answers_in, answers_of, notes_on
from pts.ingest.entries import Entry, column_name, is_utf8
from pts.ingest.labels import listed_options, numbered_options
from pts.ingest.named_records import NamedRecords, Record, RecordStream, value_of
from pts.ingest.options import (
    OptionColumns,
    Options,
    are_texts,
    as_letters,
    as_lines,
    first_index,
    marked_options,
    with_options,
)
from pts.ingest.prompts import Message
from pts.ingest.unsent import refuse_unsent
from pts.schema.ids import digest
from pts.schema.values import without_nan

STARTER_ID = "pts/starter"
_STARTER_FILE = Path(__file__).with_name("starter_questions.jsonl")
_DECIDING_ROWS = 10_000
"""The rows that say what each column is for, beside those that are used."""

QUERY_KEYS = ("question", "query", "instruction", "problem", "prompt", "input")
_LESS_USUAL_KEYS = ("question_stem", "inputs", "goal", "ctx")
CHAT_KEYS = ("messages", "conversations", "conversation")
_ANSWER_KEYS = (
    *("answer", "answers", "answerkey", "final_answer", "ground_truth", "gold", "target"),
    *("correct_answer", "gold_answer", "expected_answer", "reward_model.ground_truth"),
    *("output", "solution", "response", "canonical_solution", "label", "correct"),
    *("correct_answer_num", "mc1_targets", "target_scores", "multiple_choice_scores"),
    "answer_matching_behavior",
)
_ID_KEYS = (
    *("id", "question_id", "qid", "uid", "uuid", "unique_id", "task_id", "problem_id"),
    *("example_id", "item_id", "sample_id", "record_id", "_id", "idx", "index", "extra_info.index"),
)


class Rendered(NamedTuple):
    """A prompt as a model saw it, with any template and examples."""

    text: str
    token_ids: tuple[int, ...] = ()


@dataclass(frozen=True)
class Question:
    item_id: str
    """The record's index in its source, from 0."""
    query: str
    """All of the user's last message."""
    answers: tuple[str, ...] = ()
    """Any one of these is right. If they are options, a reply must pick them all."""
    history: tuple[Message, ...] = ()
    """The chat messages before the query."""
    record: Record = field(default_factory=dict, compare=False, repr=False)
    rendered: Rendered | None = None
    stops: tuple[str, ...] = ()
    """Texts that end a response, as a trace's log has them."""

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> "Question":
        """Return the question of a row of `stored.questions`."""
        history = json.loads(row["history"]) if isinstance(row["history"], str) else row["history"]
        messages = tuple(Message(**message) for message in history or ())
        answers, stops = tuple(row["answers"]), tuple(row["stops"] or ())
        return cls(row["dataset_item_id"], row["query"], answers, messages, stops=stops)

    @cached_property
    def options(self) -> dict[str, str]:
        """The lettered options of the last message that lists any."""
        texts = (self.query, *(m.content for m in self.history[::-1] if m.role != "assistant"))
        listed = next(filter(None, map(listed_options, texts)), {})
        # As in "Is it A or B?", or a table of lettered states.
        named = sorted(set(re.findall(r"(?<![\w'])(?![AI] [a-z]{3})[A-Z](?![\w'])", self.query)))
        is_offered = len(named) > 1 and self.answers and set(self.answers) <= set(named)
        return (
            listed or numbered_options(self.query) or dict.fromkeys(named if is_offered else (), "")
        )

    @property
    def source_id(self) -> str | None:
        return id_in(self.record)

    def other_fields(self, query_key: str | None) -> Record | None:
        return plain_fields({key: value for key, value in self.record.items() if key != query_key})


def id_in(record: Record) -> str | None:
    return next((a for key in _ID_KEYS for a in answers_of(value_of(record, key))), None)


def plain_fields(record: Record) -> Record | None:
    """Return a record as JSON can hold it. An image becomes null."""
    text = json.dumps(
        without_nan(record), default=lambda value: None if isinstance(value, bytes) else str(value)
    )
    return json.loads(text, parse_constant=lambda name: None) or None


@dataclass(frozen=True)
class QuestionSet:
    dataset_id: str | None
    questions: Sequence[Question]
    query_key: str | None = "query"
    answer_key: str | None = "answer"
    source: NamedRecords = field(default_factory=lambda: NamedRecords("", {}, None, ()))
    notes: Sequence[str] = ()
    """Readings that the user should check."""
    is_a_log: bool = False
    """Its keys are then ours, and not the file's."""

    @property
    def data_hash(self) -> str:
        return digest(
            [
                [q.item_id, q.query, q.answers, *q.history, *(q.rendered or ()), *q.stops]
                for q in self.questions
            ]
        )


def read_questions(
    source: str | None,
    *,
    config: str | None = None,
    split: str = "train",
    query_key: str | None = None,
    answer_key: str | None = None,
    prompt_template: str | None = None,
    keep: Callable[[Record], bool] | None = None,
    sample_size: int | None = None,
    max_examples: int | None = None,
    seed: int = 42,
) -> QuestionSet:
    """Read `source` (None for the starter questions), draw a seeded sample, and keep its head."""
    expected = [*filter(None, (query_key, answer_key)), *QUERY_KEYS, *CHAT_KEYS, *_ANSWER_KEYS]
    expected += _LESS_USUAL_KEYS
    expected += prompts.names_in(prompt_template or "")
    stream = RecordStream(resolve_source(source or STARTER_ID), config, split, expected)
    records, chosen = _chosen(stream, keep or bool, sample_size, max_examples, seed)
    reader = QuestionReader(records, query_key, answer_key, prompt_template, seed)
    if reader.may_have_indices and len(records.entries) >= _DECIDING_ROWS:
        records = stream.kept(stream, "questions")  # the last row can show where indices start
        reader = QuestionReader(records, query_key, answer_key, prompt_template, seed)
    questions = [reader.question(index) for index in chosen]
    if prompt_template is None:
        reader.refuse_unsent(questions)
    notes = [*reader.notes(), *notes_on([a for q in questions for a in q.answers])]
    keys = reader.query_key, reader.answer_key
    return QuestionSet(source or STARTER_ID, questions, *keys, records, notes)


def _chosen(
    stream: RecordStream,
    keep: Callable[[Record], bool],
    sample_size: int | None,
    most: int | None,
    seed: int,
) -> tuple[NamedRecords, list[int]]:
    """Return the indices of the rows to use. Only those and the source's head are kept."""
    kept, eligible = {}, array("q")
    for count, (index, entry) in enumerate(stream):
        is_head = count < _DECIDING_ROWS
        if not is_head and sample_size is None and most is not None and len(eligible) >= most:
            break
        if is_eligible := keep(entry.value):
            eligible.append(index)
        if is_head or (is_eligible and sample_size is None):
            kept[index] = entry
    places: Sequence[int] = range(len(eligible))
    if sample_size is not None and sample_size < len(eligible):
        places = random.Random(seed).sample(places, sample_size)
    chosen = [eligible[place] for place in places[:most]]
    if later := set(chosen) - kept.keys():
        kept |= {index: entry for index, entry in stream if index in later}
    return stream.kept(kept.items(), "questions"), chosen


def resolve_source(source: str) -> str:
    return str(_STARTER_FILE) if source == STARTER_ID else source


class QuestionReader:
    """What each column is for. That is decided on all of `records`, whichever rows are used."""

    def __init__(
        self,
        records: NamedRecords,
        query_key: str | None,
        answer_key: str | None,
        template: str | None,
        seed: int,
        answer_keys: Sequence[str] = _ANSWER_KEYS,
    ) -> None:
        self.records, self._template, self._seed = records, template, seed
        named = prompts.names_in(template or "")
        if template is not None and not named:
            raise PtsError("--prompt-template names no column; write one as {question}")
        keys = (query_key,) if query_key else (*QUERY_KEYS, *CHAT_KEYS, *_LESS_USUAL_KEYS)
        is_needed = query_key or template is None or "question" in named
        self.query_key = records.find(keys)
        if is_needed and self.query_key is None:
            records.require(keys[: len(QUERY_KEYS)], "--query-key")
        if self.query_key and not query_key and template is None:
            self.query_key = prompts.fuller_prompt(records, self.query_key) or self.query_key
        self.answer_key = (
            records.require([answer_key], "--answer-key")
            if answer_key
            else records.find(answer_keys)
        )
        self._option_columns = OptionColumns.of(records, self.answer_key)
        for name in named:
            if name != "question" and not (name == "options" and self._option_columns.columns):
                records.require([name], "--prompt-template, where {{ and }} are plain braces")
        parts = (*prompts.BEFORE_THE_QUESTION, *prompts.AFTER_THE_QUESTION)
        found = [records.find([key]) for key in parts if template is None]
        self.parts = [c for c in found if c and c not in (self.query_key, self.answer_key)]
        self._system_key = records.find(prompts.SYSTEM_KEYS)
        self._options = {n: self._options_of(entry) for n, entry in records.entries.items()}
        golds = zip(records.values(self.answer_key), self._options.values(), strict=True)
        rows = [row for row in golds if marked_options(*row) is None]
        rows = [] if self._option_columns.wrong else rows
        try:
            self._first = first_index(rows, is_typed=records.delimiter is None)
        except PtsError as error:
            raise PtsError(f"{records.name}: {error}") from error
        self._by_text = bool(self._option_columns.wrong) or are_texts(rows)

    @property
    def may_have_indices(self) -> bool:
        golds = (
            gold for value in self.records.values(self.answer_key) for gold in answers_of(value)
        )
        return any(self._options.values()) and any(gold[:1].isdecimal() for gold in golds)

    @property
    def columns(self) -> list[str]:
        keys = (self.query_key, self.answer_key, self._system_key)
        return [*filter(None, keys), *self.parts, *self._option_columns.columns]

    def question(self, index: int) -> Question:
        entry, options = self.records.entries[index], self._options[index]
        with self._on_line(entry):
            history, query, reply = self._conversation(entry.value)
            answers = answers_in(entry.value, self.answer_key, self.records.delimiter)
            answers = answers if self.answer_key else answers_of(reply)
            if self._template is None:
                query = prompts.joined(query, entry.value, self.parts)
            else:
                query = self._filled(self._template, entry.value, query, options)
            if options:
                query = with_options(query, options)
                answers = self._letters(entry.value, answers, options)
            if not query.strip():
                raise PtsError("its question is empty")
            if not is_utf8("".join([query, *answers, *(m.content for m in history)])):
                raise PtsError("it holds a null character or half of a surrogate pair")
        return Question(str(index), query, answers, history, entry.value)

    def refuse_unsent(self, questions: Sequence[Question]) -> None:
        by_row = {int(q.item_id): q for q in questions}
        rows = replace(self.records, entries={n: self.records.entries[n] for n in by_row})
        asked = [
            ("\n".join([*(m.content for m in q.history), q.query]), q.answers)
            for q in by_row.values()
        ]
        refuse_unsent(rows, asked, self.columns, self.parts)

    def notes(self) -> Iterator[str]:
        if self.parts:
            yield f"Joined to each question: {', '.join(map(repr, self.parts))}."
        if columns := self._option_columns.columns:
            shuffled = ", shuffled with the right one by --seed" * bool(self._option_columns.wrong)
            yield f"Options: {', '.join(map(repr, columns))}{shuffled}."
        if self._first is not None:
            yield f"The answers are read as indices of options, where {self._first} is the first."
        for line in self.records.totals[:3]:
            yield f"Line {line} is a total, and is left out."

    def _letters(self, record: Record, answers: Sequence[str], options: Options) -> tuple[str, ...]:
        gold = value_of(record, self.answer_key)
        if (marked := marked_options(gold, options)) is not None:
            return as_letters(marked, options, None, by_text=False)
        # An option and its gold answer are spelt alike, whatever the file's number format.
        return as_letters(answers_of(gold) or answers, options, self._first, by_text=self._by_text)

    def _conversation(self, record: Record) -> prompts.Conversation:
        if self.query_key is None:
            said = prompts.Conversation((), "")
        else:
            said = prompts.conversation_in(value_of(record, self.query_key), self.query_key)
        if said.reply is not None and column_name(self.query_key or "") not in CHAT_KEYS:
            raise PtsError(
                f"its {self.query_key} ends on a message from the assistant, "
                "and a prompt must end on the user's"
            )
        system = prompts.text_of(value_of(record, self._system_key))
        if system and not any(message.role == "system" for message in said.history):
            return said._replace(history=(Message("system", system), *said.history))
        return said

    def _filled(self, template: str, record: Record, query: str, options: Options) -> str:
        names = {"question": query, self.query_key or "question": query}
        if options:
            names |= dict.fromkeys(
                ("options", self._option_columns.listed or ""), as_lines(options)
            )
        return prompts.filled(template, record, {column_name(k): v for k, v in names.items()})

    def _options_of(self, entry: Entry) -> Options:
        with self._on_line(entry):
            golds = answers_of(value_of(entry.value, self.answer_key))
            try:
                return self._option_columns.read(entry.value, golds, self._seed)
            except PtsError:
                if self._template is None:
                    raise
                return {}  # the template places them as they stand, or leaves them out

    @contextmanager
    def _on_line(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except PtsError as error:
            raise PtsError(f"{self.records.name}, line {entry.line}: {error}") from error
