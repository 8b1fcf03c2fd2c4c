"""The question and grader for an event that has no run: found by its query."""

from collections.abc import Callable

from pts.ingest.questions import Question, QuestionSet
from pts.runners.grading.choose import choose_graders
from pts.runners.grading.types import Grader
from pts.runners.observer import Observer
from pts.runners.question_sets import read_dataset
from pts.runners.settings import DataSettings

GraderOf = Callable[[str], tuple[Question, Grader] | None]


def graders_by_query(settings: DataSettings, observer: Observer) -> GraderOf:
    if settings.dataset is None:
        return lambda query: _without_answers(query, settings.oracle)
    dataset = read_dataset(settings, whole=True)
    grading = choose_graders(settings.oracle, dataset, required=True)
    observer.note(f"Grader, for questions that no run has graded: {grading.name}.")
    pairs = zip(dataset.questions, grading.graders, strict=True)
    known: dict[str, tuple[Question, Grader] | None] = {}
    for question, grader in pairs:
        if grader:
            # Of two rows with one question and different answers, neither can be told to be meant.
            first = known.setdefault(question.query.strip(), (question, grader))
            if first and first[0].answers != question.answers:
                known[question.query.strip()] = None
    return lambda query: known.get(query.strip())


def _without_answers(query: str, oracle: str) -> tuple[Question, Grader] | None:
    question = Question("", query)
    (grader,) = choose_graders(oracle, QuestionSet(None, [question]), required=False).graders
    return (question, grader) if grader else None
