"""The given traces that a command's settings choose, under their questions."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from pts.errors import PtsError
from pts.ingest.entries import Entry
from pts.ingest.questions import Question, QuestionSet
from pts.ingest.traces import TraceFile, read_traces
from pts.ingest.traces.given import GivenTrace, Response
from pts.ingest.traces.where import satisfying
from pts.runners.grading.choose import choose_graders
from pts.runners.grading.types import UndecidableError
from pts.runners.question_sets import read_dataset
from pts.runners.settings import RunSettings
from pts.runners.thinking import THINK, family_in, written
from pts.schema.ids import digest
from pts.store.warehouse import Warehouse
from pts.text import count_of


@dataclass(frozen=True)
class TraceSet:
    dataset: QuestionSet
    traces: Sequence[Sequence[GivenTrace]]
    """Those of each question. They share its rollouts."""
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
    if settings.where:
        traces = satisfying(traces, settings.where)
    if settings.sample_size:
        random.Random(settings.seed).shuffle(traces)
    most = min(settings.max_examples, settings.sample_size or settings.max_examples)
    chosen = list(islice(_of_one_outcome(traces, settings) if settings.only else traces, most))
    if not chosen:
        raise PtsError(f"none of the {len(file.traces):,} traces of {file.name} is as asked for")
    if file.format.startswith(("responses", "steps")) and not settings.prompt_template:
        file.reader.refuse_unsent([t.question for t in chosen if not t.question.rendered])
    groups: dict[tuple[Question, bool], list[GivenTrace]] = {}
    for trace in chosen:
        key = replace(trace.question, item_id=""), has_a_thought(trace.response)
        groups.setdefault(key, []).append(trace)
    questions = [replace(own[0].question, record={}) for own in groups.values()]
    reader, notes = file.reader, list(_notes(file, len(chosen)))
    dataset = QuestionSet(
        file.name,
        questions,
        reader.query_key,
        reader.answer_key,
        reader.records,
        notes,
        file.is_a_log,
    )
    return TraceSet(dataset, list(groups.values()), file.rejects)


def has_a_thought(response: Response) -> bool:
    """One that was cut may be all thought, with its opening mark in the prompt."""
    return bool(response.thought or response.is_cut or family_in(response.text))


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


def _of_one_outcome(traces: Sequence[GivenTrace], settings: RunSettings) -> Iterator[GivenTrace]:
    """Only as many are graded as it takes. One that was cut off has no outcome."""
    dataset = QuestionSet(settings.traces, [trace.question for trace in traces])
    grading = choose_graders(settings.oracle, dataset, required=True)
    for trace, grader in zip(traces, grading.graders, strict=True):
        try:
            verdict = grader and grader.grade(trace.question, as_read(trace.response))
        except UndecidableError:
            continue
        if verdict and not trace.response.is_cut and verdict.success == (settings.only == "right"):
            yield trace


def _notes(file: TraceFile, chosen: int) -> Iterator[str]:
    yield f"Traces: {chosen:,} of {len(file.traces):,}, read as {file.format}."
    yield from file.reader.notes()
    for entry in file.rejects[:1]:
        yield (
            f"Left out: {count_of(len(file.rejects), 'record')}, which `rejects` will hold. "
            f"On line {entry.line}, {entry.problem}."
        )
