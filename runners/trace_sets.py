"""The given traces that a command's settings choose, under their questions."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from pts.errors import PtsError
from pts.ingest.entries import Entry, column_name
from pts.ingest.questions import Question, QuestionSet
from pts.ingest.traces import TraceFile, read_traces
from pts.ingest.traces.given import GivenTrace, Response, distinct
from pts.ingest.traces.where import satisfying
from pts.runners.grading.choose import choose_graders
from pts.runners.grading.types import UndecidableError
from pts.runners.question_sets import read_dataset
from pts.runners.settings import RunSettings
from pts.runners.thinking import THINK, family_in, written
from pts.schema.ids import digest
from pts.store.warehouse import Warehouse
from pts.text import count_of

_UNGRADED = "--only passed over {} with no outcome: cut off, or with no gold answer to grade by."
_DISPUTES_CHECKED = 100
_KINDS = (re.compile(r"-?[\d.,/]+"), re.compile("[A-Za-z]"), re.compile("(?i)yes|no"))


@dataclass(frozen=True)
class TraceSet:
    dataset: QuestionSet
    traces: Sequence[Sequence[GivenTrace]]
    """Those of each question. They share its rollouts."""
    are_thoughtless: Sequence[bool]
    """Whether those were written with no thought, and so follow a prompt that closes it."""
    rejects: Sequence[Entry]

    @property
    def data_hash(self) -> str:
        responses = [
            [
                [r.text, r.thought, r.steps, r.token_ids, r.is_cut, r.token_limit]
                for r in (trace.response for trace in own)
            ]
            for own in self.traces
        ]
        return digest(self.dataset.data_hash, responses)


def read_trace_set(settings: RunSettings, warehouse: Warehouse) -> TraceSet:
    names = {
        "config",
        "split",
        "query_key",
        "answer_key",
        "response_key",
        "prompt_template",
        "seed",
    }
    # With --dataset, those of its names that a trace file could have too are the dataset's.
    given = settings.model_dump(include={"response_key", "seed"} if settings.dataset else names)
    file = read_traces(str(settings.traces), warehouse, **given)
    traces = list(_with_golds(file.traces, settings)) if settings.dataset else list(file.traces)
    _refuse_predictions_as_golds(file, settings)
    traces = distinct(satisfying(traces, settings.where) if settings.where else traces)
    if settings.sample_size:
        random.Random(settings.seed).shuffle(traces)
    most = min(settings.max_examples, settings.sample_size or settings.max_examples)
    chosen, ungraded = _of_one_outcome(traces, most, settings) if settings.only else (traces, 0)
    chosen, notes = chosen[:most], [_UNGRADED.format(count_of(ungraded, "trace"))] * bool(ungraded)
    if not chosen:
        none = f"none of the {len(distinct(file.traces)):,} traces of {file.name} is as asked for"
        raise PtsError("\n".join([none, *notes]))
    if file.format.startswith(("responses", "steps")) and not settings.prompt_template:
        file.reader.refuse_unsent([t.question for t in chosen if not t.question.rendered])
    groups = _by_prompt(chosen)
    questions = [replace(own[0].question, record={}) for own in groups.values()]
    reader, notes = file.reader, [*_notes(file, len(chosen)), *notes]
    dataset = QuestionSet(
        file.name,
        questions,
        reader.query_key,
        reader.answer_key,
        reader.records,
        notes,
        file.is_a_log,
    )
    return TraceSet(dataset, list(groups.values()), [key[1] for key in groups], file.rejects)


def _by_prompt(traces: Sequence[GivenTrace]) -> dict[tuple[Question, bool], list[GivenTrace]]:
    """Group them by their question, and by whether they are thoughtless.

    One that was cut may be all thought, with its opening mark in the prompt. It is taken to be,
    unless its question's finished traces all have none.
    """
    asked = [(replace(trace.question, item_id=""), trace) for trace in traces]
    thinking = {question for question, trace in asked if _has_a_thought(trace.response)}
    thoughtless = {question for question, trace in asked if not trace.response.is_cut} - thinking
    groups: dict[tuple[Question, bool], list[GivenTrace]] = {}
    for question, trace in asked:
        response = trace.response
        has_none = question in thoughtless if response.is_cut else not _has_a_thought(response)
        groups.setdefault((question, has_none and not question.rendered), []).append(trace)
    return groups


def _has_a_thought(response: Response) -> bool:
    return bool(response.thought or family_in(response.text))


def as_read(response: Response) -> str:
    """Return its text for a grader, where no model says how its thought is marked."""
    return written(response.text, response.thought, family_in(response.text) or THINK)


def _with_golds(traces: Iterable[GivenTrace], settings: RunSettings) -> Iterator[GivenTrace]:
    golds: dict[str, tuple[str, ...]] = {}
    for question in read_dataset(settings, whole=True).questions:
        if golds.setdefault(question.query.strip(), question.answers) != question.answers:
            golds[question.query.strip()] = ()  # neither can be told to be meant
    for trace in traces:
        answers = golds.get(trace.question.query.strip()) or trace.question.answers
        yield trace._replace(question=replace(trace.question, answers=answers))


def _grades(traces: Sequence[GivenTrace], settings: RunSettings) -> Iterator[bool | None]:
    """One that was cut off has no outcome."""
    dataset = QuestionSet(settings.traces, [trace.question for trace in traces])
    grading = choose_graders(settings.oracle, dataset, required=bool(settings.only))
    for trace, grader in zip(traces, grading.graders, strict=True):
        verdict = None
        with suppress(UndecidableError):
            if grader and not trace.response.is_cut:
                verdict = grader.grade(trace.question, as_read(trace.response))
        yield verdict.success if verdict else None


def _of_one_outcome(
    traces: Sequence[GivenTrace], most: int, settings: RunSettings
) -> tuple[list[GivenTrace], int]:
    """Also count those passed with no outcome. Only as many are graded as it takes."""
    chosen, ungraded = [], 0
    for trace, success in zip(traces, _grades(traces, settings), strict=True):
        ungraded += success is None
        chosen += [trace] * (success == (settings.only == "right"))
        if len(chosen) == most:
            break
    return chosen, ungraded


def _refuse_predictions_as_golds(file: TraceFile, settings: RunSettings) -> None:
    """Some files keep the model's own answer in `answer`, and then every trace is graded right."""
    is_guessed = not (settings.answer_key or settings.dataset or file.is_a_log)
    is_used = not (settings.pattern or settings.judge or ":" in settings.oracle)
    if not (is_guessed and is_used and column_name(file.reader.answer_key or "") == "answer"):
        return
    disputed = list(islice(filter(_disputed_by, file.traces), _DISPUTES_CHECKED))
    if disputed and all(_grades(disputed, settings)):
        raise PtsError(
            f"{file.name}, line {disputed[0].entry.line}: its response agrees with its answer, but "
            f"its {_disputed_by(disputed[0])} does not, so 'answer' may be the model's own. Name "
            "the gold answers' column with --answer-key, even if it is 'answer'"
        )


def _disputed_by(trace: GivenTrace) -> str | None:
    """Return a field that calls the trace wrong, or that could be another gold answer."""
    if trace.response.is_cut or trace.response.steps:  # whose label is a step's number
        return None
    for key in ("correct", "is_correct", "label"):
        said, answer = trace.field_text(key), trace.question.answers
        is_alike = any(kind.fullmatch(said) and all(map(kind.fullmatch, answer)) for kind in _KINDS)
        if said.lower() in ("false", "0") or (is_alike and said not in ("1", "-1", *answer)):
            return key
    return None


def _notes(file: TraceFile, chosen: int) -> Iterator[str]:
    yield f"Traces: {chosen:,} of {len(distinct(file.traces)):,}, read as {file.format}."
    yield from file.reader.notes()
    for entry in file.rejects[:1]:
        yield (
            f"Left out: {count_of(len(file.rejects), 'record')}, which `rejects` will hold. "
            f"On line {entry.line}, {entry.problem}."
        )
