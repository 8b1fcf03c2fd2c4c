"""Which questions a bank samples, and the condition that each stands for."""

import math
import random
from dataclasses import dataclass, replace

from pts.errors import PtsError, brief
from pts.ingest.answers import answers_of
from pts.ingest.entries import column_name
from pts.ingest.named_records import value_of
from pts.ingest.questions import Question, QuestionSet
from pts.runners.job_settings import BankSettings
from pts.runners.question_sets import read_dataset
from pts.schema.ids import derive_seed

Condition = dict[str, str | None]


@dataclass(frozen=True)
class Grid:
    dataset: QuestionSet
    conditions: list[Condition]
    """One for each question."""


def build_grid(settings: BankSettings) -> Grid:
    dataset = read_dataset(settings, whole=settings.grid != "fixed")
    columns = [dataset.source.require([by], "--by") for by in settings.by]
    pairs = [(question, _condition(question, columns)) for question in dataset.questions]
    cells: dict[tuple[str | None, ...], list[int]] = {}
    for index, (_, condition) in enumerate(pairs):
        cells.setdefault(tuple(condition.values()), []).append(index)
    notes = list(dataset.notes)
    if settings.grid == "stratified":
        count = settings.rows_per_condition
        chosen = [
            index
            for cell, rows in cells.items()
            for index in random.Random(derive_seed(settings.seed, cell)).sample(
                rows, min(count, len(rows))
            )
        ]
        pairs = [pairs[index] for index in sorted(chosen)]
        if short := sum(len(rows) < count for rows in cells.values()):
            notes.append(f"{short} of {len(cells)} conditions have fewer than {count} rows.")
    possible = math.prod(len(set(values)) for values in zip(*cells, strict=True))
    if possible > len(cells):
        notes.append(f"{possible - len(cells)} of the {possible} combinations have no row.")
    questions = [question for question, _ in pairs]
    return Grid(replace(dataset, questions=questions, notes=notes), [c for _, c in pairs])


def _condition(question: Question, columns: list[str]) -> Condition:
    """Values are text, so that a CSV file's 3 is a JSON file's."""
    condition: Condition = {}
    for column in columns:
        value = value_of(question.record, column)
        if isinstance(value, list | dict):
            raise PtsError(
                f"row {question.item_id} has {brief(value)} as its {column}, not a plain value"
            )
        condition[column_name(column)] = next(iter(answers_of(value)), None)
    return condition or {"dataset_item_id": question.item_id}
