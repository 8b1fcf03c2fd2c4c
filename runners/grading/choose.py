"""Turns `--oracle` into a grader for each question."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pts.errors import PtsError, brief
from pts.ingest.questions import Question, QuestionSet
from pts.runners.grading.any_answer import AnyAnswer
from pts.runners.grading.behaviour import behaviour_grader
from pts.runners.grading.built_in import (
    GRADER_VERSION,
    ChoiceGrader,
    ExactGrader,
    MathGrader,
    ShortAnswerGrader,
    gold_labels,
)
from pts.runners.grading.custom import load_function_grader
from pts.runners.grading.golds import gold_text, is_mathematical, is_phrase
from pts.runners.grading.types import Grader
from pts.runners.settings import Behaviour
from pts.schema.ids import digest

_BUILT_IN: dict[str, Grader] = {
    grader.name: grader
    for grader in (MathGrader(), ExactGrader(), ShortAnswerGrader(), ChoiceGrader())
}
OF_PYTHON = "python:object"
"""What a run stores as its --oracle if a program gave it an object."""
_LETTERS = re.compile(r"\(?[A-Za-z][).]?|[A-Z](?:, ?[A-Z])+")


@dataclass(frozen=True)
class Grading:
    graders: Sequence[Grader | None]
    """One for each question; None where it has no answer that can be graded."""
    source_hash: str = ""

    @property
    def identity(self) -> list[Any]:
        return [
            [grader and grader.name for grader in self.graders],
            self.source_hash or GRADER_VERSION,
        ]

    @property
    def settings(self) -> dict[str, Any]:
        """What a manifest keeps, to tell two graders of one name apart."""
        version = None if self.source_hash else GRADER_VERSION
        return {"grader_source_hash": self.source_hash or None, "grader_version": version}

    def reading_answers(self) -> "Grading":
        """Every question's answers can be followed, with or without a grader."""
        return replace(self, graders=[AnyAnswer(grader) for grader in self.graders])

    def judged_by(self, revision: str) -> "Grading":
        return replace(self, source_hash=digest(self.source_hash, revision))

    @property
    def name(self) -> str | None:
        counts = Counter(grader.name for grader in self.graders if grader)
        if len(counts) > 1:
            return ", ".join(f"{name} ({count})" for name, count in counts.most_common())
        return next(iter(counts), None)


def choose_graders(
    oracle: str, dataset: QuestionSet, *, required: bool, behaviour: Behaviour | None = None
) -> Grading:
    questions = dataset.questions
    if own := behaviour and behaviour_grader(behaviour):
        return Grading([own] * len(questions), own.source_hash)
    if ":" in oracle:
        custom = load_function_grader(oracle)
        graders = [custom if q.answers or not custom.needs_answers else None for q in questions]
        grading = Grading(graders, custom.source_hash)
    elif oracle == "auto":
        grading = Grading([_automatic_grader(question) for question in questions])
        _refuse_stray_golds(dataset)
        _refuse_class_numbers(dataset)
    elif oracle in _BUILT_IN:
        grading = Grading([_BUILT_IN[oracle] if q.answers else None for q in questions])
        for question in questions if oracle == "choice" else ():
            if question.answers and not gold_labels(question):
                raise _names_no_option(dataset, question)
    else:
        raise PtsError(
            f"there is no grader {brief(oracle)}; "
            f"choose auto, {', '.join(_BUILT_IN)} or your own module:function"
        )
    if ":" not in oracle:
        _refuse_objects(dataset)
    if required and grading.name is None:
        raise PtsError(_why_ungradable(dataset))
    return grading


def describe_data(dataset: QuestionSet, grading: Grading) -> str:
    answers = f", answers from {dataset.answer_key!r}" if dataset.answer_key else ""
    columns = "" if dataset.is_a_log else f", from {dataset.query_key or 'the template'!r}{answers}"
    return (
        f"Questions: {len(dataset.questions)} of {dataset.dataset_id}{columns}. "
        f"Grader: {grading.name or 'none'}."
    ) + "".join(f"\n{note}" for note in dataset.notes)


def _automatic_grader(question: Question) -> Grader | None:
    """Pick by the gold answer's form. Nothing built in can judge a long free-text answer."""
    answers = question.answers
    if not answers:
        return None
    if gold_labels(question):
        return _BUILT_IN["choice"]
    if all(map(is_mathematical, answers)):
        return _BUILT_IN["math"]
    if any(is_phrase(answer, question.query) for answer in answers):
        return _BUILT_IN["short"]
    return None


def _refuse_stray_golds(dataset: QuestionSet) -> None:
    """Refuse a letter, or an index, that stands for an option which its question does not give.

    One letter among other kinds of answer is a word, such as the K of potassium.
    """
    graded = [question for question in dataset.questions if question.answers]
    lettered = [q for q in graded if all(_LETTERS.fullmatch(gold_text(a)) for a in q.answers)]
    lettered = [q for q in lettered if not _is_a_variable(q.answers[0], q.query)]
    indexed = [q for q in graded if q.options and all(re.fullmatch(r"\d", a) for a in q.answers)]
    for kind in (lettered, indexed):
        for question in kind if len(kind) > len(graded) / 2 else ():
            # Parts (a) and (b) of a problem are no options.
            if not gold_labels(question) and (kind is lettered or len(question.options) > 2):
                raise _names_no_option(dataset, question)


def _refuse_class_numbers(dataset: QuestionSet) -> None:
    """Refuse a `label` of 0 or 1 that stands for an answer, such as no or yes."""
    golds = {answer for question in dataset.questions for answer in question.answers}
    is_explained = any(
        re.search(r"\d", question.query[-200:]) for question in dataset.questions[:1]
    )
    if (dataset.answer_key or "").lower() == "label" and golds == {"0", "1"} and not is_explained:
        raise PtsError(
            f"the labels of {dataset.dataset_id} are 0 and 1, and nothing says what they stand for."
            "\nWrite them as a reply would (no and yes), or grade the numbers with --oracle math"
        )


def _refuse_objects(dataset: QuestionSet) -> None:
    for question in dataset.questions:
        for answer in (a for a in question.answers if re.match(r"""\{\s*(["']).+?\1\s*:""", a)):
            raise PtsError(
                f"row {question.item_id} of {dataset.dataset_id}: the gold answer {brief(answer)} "
                f"is an object.\nName its field, as in --answer-key {dataset.answer_key}.FIELD, "
                "or a grader of your own with --oracle module:function"
            )


def _is_a_variable(gold: str, query: str) -> bool:
    is_named = gold.islower() and gold != "a" and gold in re.findall(r"[\w']+", query)
    return is_named or bool(re.search(r"(?i)\bwhat is (?:the|its) (?:\w+ )?symbol", query))


def _names_no_option(dataset: QuestionSet, question: Question) -> PtsError:
    offered = f"is none of {', '.join(question.options)}" if question.options else "has no options"
    return PtsError(
        f"row {question.item_id} of {dataset.dataset_id}: the gold answer "
        f"{brief(', '.join(question.answers))} {offered} to choose from.\n"
        "Put lettered options in the question with --prompt-template, or, if the answer is no "
        "option, grade it with --oracle short or math"
    )


def _why_ungradable(dataset: QuestionSet) -> str:
    example = next((q.answers[0] for q in dataset.questions if q.answers), None)
    if example is not None:
        return (
            f"no built-in grader suits long answers such as {brief(example)}; name a column of "
            "short ones with --answer-key, or a grader with --oracle module:function"
        )
    return (
        f"{dataset.dataset_id} has no answers (its columns are "
        f"{brief(dataset.source.columns, 200)}); name their column with --answer-key.\n"
        "`pts run` needs none with --outcome answer, a --pattern or a --judge"
    )
