"""Tasks for looped models: pointer tasks, or the user's own."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from pts.errors import PtsError, brief
from pts.ingest.entries import column_name
from pts.ingest.pointer import SYMBOLS, TERMINAL_VARIANT, Pointer, terminal_record
from pts.ingest.questions import Question
from pts.ingest.sources import read_source
from pts.schema.events import Loop
from pts.schema.ids import digest
from pts.schema.values import Seed, describe

Record = dict[str, Any]

_NULLABLE = "settled_from_loop"  # where null means "never", and not "the default"
_OTHER_NAMES = {"depth": "task_depth", "targets": "step_targets", "steps": "task_depth"}


class Task(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    example_id: str
    prompt: str = Field(min_length=1)
    answers: tuple[str, ...] = Field(
        min_length=2, validation_alias=AliasChoices("answers", "allowed_answers")
    )
    """What the model may answer. A tie goes to the earliest."""
    final_target: str
    step_targets: tuple[str, ...] = ()
    task_depth: Loop
    settled_from_loop: Loop | None = None
    cluster_id: str | None = None
    split: str | None = None
    family: str | None = None
    seed: Seed | None = None
    initial_state: str | None = None

    @model_validator(mode="after")
    def _check_targets(self) -> Self:
        if len(set(self.answers)) < len(self.answers):
            raise ValueError("its answers repeat")
        for target in {self.final_target, *self.step_targets} - set(self.answers):
            raise ValueError(f"its target {brief(target)} is not among its answers")
        steps = self.step_targets
        if steps and (len(steps), steps[-1]) != (self.task_depth, self.final_target):
            raise ValueError("its step_targets must number task_depth, and end on final_target")
        if set(steps[(self.settled_from_loop or len(steps) + 1) - 1 :]) - {self.final_target}:
            raise ValueError("its step_targets still change after settled_from_loop")
        return self


def read_task_records(source: str, change: Callable[[Record], Iterable[Any]]) -> Iterator[Any]:
    """Stream `change` of each record, naming the line of any that it refuses."""
    if Path(source, "depth_test.jsonl").exists():
        raise PtsError(f"{source} holds several task files; name one, such as its test.jsonl")
    for index, entry in enumerate(read_source(source)):
        try:
            if not isinstance(entry.value, dict):
                raise PtsError(entry.problem or "it is not an object with named fields")
            record = {
                column_name(k): v for k, v in entry.value.items() if v is not None or k == _NULLABLE
            }
            yield from change({"example_id": str(index)} | record)
        except PtsError as error:
            raise PtsError(f"{source}, line {entry.line}: {error}") from error


def read_tasks(source: str, *, terminal: bool = False, limit: int | None = None) -> list[Task]:
    stream = read_task_records(source, lambda record: [as_task(record, terminal=terminal)])
    tasks = list(islice(stream, limit))
    if not tasks:
        raise PtsError(f"{source} has no tasks: it is empty")
    seen: set[str] = set()
    for task in tasks:
        if task.example_id in seen:
            raise PtsError(f"{source} has two tasks with the example_id {brief(task.example_id)}")
        seen.add(task.example_id)
    return tasks


def as_task(record: Mapping[str, Any], *, terminal: bool = False) -> Task:
    if "mapping" in record:
        fields = _pointer_fields(record, terminal)
    elif terminal:
        raise PtsError("--terminal is for pointer tasks; give your own a settled_from_loop")
    elif misspelt := _misspelt(record):
        raise PtsError(f"it has the key {brief(misspelt[0])}; is that {misspelt[1]}?")
    elif isinstance(steps := record.get("step_targets"), list) and steps:
        fields = {"task_depth": len(steps), "final_target": steps[-1]} | dict(record)
    else:  # one fixed answer, which is right from the first loop
        fields = {"task_depth": 1, "settled_from_loop": 1} | dict(record)
    try:
        return Task.model_validate(fields)
    except ValidationError as error:
        raise PtsError(describe(error)) from error


def choice_task(question: Question) -> Task:
    """Return a multiple-choice question as a task whose answers are its options' labels."""
    name, labels = f"question {question.item_id}, {brief(question.query)},", tuple(question.options)
    if len(labels) < 2:
        raise PtsError(f"{name} lists no options; a sweep scores only multiple choice")
    if len(question.answers) != 1 or question.answers[0] not in labels:
        raise PtsError(
            f"{name} needs one of {', '.join(labels)} as its answer, "
            f"and has {brief(' | '.join(question.answers))}"
        )
    if question.history:
        raise PtsError(f"{name} has earlier messages, which a sweep does not send")
    return Task(
        example_id=question.item_id,
        prompt=f"{question.query}\nAnswer:",
        answers=labels,
        final_target=question.answers[0],
        task_depth=1,
        settled_from_loop=1,
        cluster_id=digest(question.query),
        family="multiple_choice",
    )


def _misspelt(record: Mapping[str, Any]) -> tuple[str, str] | None:
    """Find a near miss of an optional key, whose default would change what counts as damage."""
    absent = [
        key for key in ("step_targets", "task_depth", "settled_from_loop") if key not in record
    ]
    for key in sorted(record.keys() - Task.model_fields.keys()):
        if close := _OTHER_NAMES.get(key) or next(
            iter(get_close_matches(key, absent, 1, 0.8)), None
        ):
            return (key, close) if close in absent else None
    return None


def _pointer_fields(record: Mapping[str, Any], terminal: bool) -> Record:
    pointer = Pointer.parse(str(record.get("prompt")))
    for key, value in pointer.fields().items():
        if key in record and record[key] not in (value, str(value)):
            raise PtsError(f"its {key} does not agree with its prompt")
    if record.get("task_variant") == TERMINAL_VARIANT:
        terminal = True
        if pointer.absorbing() != pointer:
            raise PtsError(f"it is marked {TERMINAL_VARIANT}, but its final state is not absorbing")
    fields = dict(record) | (terminal_record(record) if terminal else pointer.fields())
    return fields | {
        "answers": SYMBOLS,
        "final_target": fields["final_state"],
        "step_targets": fields["intermediate_states"],
        "settled_from_loop": pointer.steps if terminal else None,
    }
