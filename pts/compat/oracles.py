"""Oracles: our graders behind `check_success(query, response)`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

from pts.errors import PtsError, brief
from pts.ingest.answers import answers_of
from pts.ingest.questions import Question, QuestionSet, read_questions
from pts.runners.grading.built_in import GRADER_VERSION, ExactGrader, MathGrader, ShortAnswerGrader
from pts.runners.grading.canonical.words import words
from pts.runners.grading.choose import choose_graders
from pts.runners.grading.code import passes_tests
from pts.runners.grading.custom import FunctionGrader
from pts.runners.grading.golds import gold_values
from pts.runners.grading.types import Forcing, Grader


class Oracle(ABC):
    @abstractmethod
    def check_success(self, query: str, response: str) -> bool:
        """Judge `response`, which is generated text without the prompt."""

    def knows(self, query: str) -> bool:
        """Say whether this oracle can judge answers to `query` at all."""
        return True


class DummyOracle(Oracle):
    """Accepts everything. It is never used unless you pass it."""

    def check_success(self, query: str, response: str) -> bool:
        return True


class _AnswerKey(Oracle):
    def __init__(self, answers: Mapping[str, Any] | None, debug_mode: bool) -> None:
        self.answers, self.debug_mode = dict(answers or {}), debug_mode

    def knows(self, query: str) -> bool:
        return bool(answers_of(self.answers.get(query)))

    def check_success(self, query: str, response: str) -> bool:
        question = Question("", query, answers_of(self.answers.get(query)))
        return self.knows(query) and self._is_right(question, response)

    @abstractmethod
    def _is_right(self, question: Question, response: str) -> bool: ...


class MathOracle(_AnswerKey):
    """`dataset_format` changes nothing: every way of marking an answer is always read."""

    def __init__(
        self,
        answers: Mapping[str, Any] | None = None,
        tolerance: float = 1e-6,
        exact_match: bool = False,
        dataset_format: str | None = None,
        *,
        debug_mode: bool = False,
    ) -> None:
        super().__init__(answers, debug_mode)
        self.tolerance, self.exact_match = tolerance, exact_match
        self.dataset_format = dataset_format

    def _is_right(self, question: Question, response: str) -> bool:
        verdict = MathGrader(self.tolerance).grade(question, response)
        if self.exact_match:
            return any(verdict.answer in gold_values(answer) for answer in question.answers)
        return bool(verdict.success)


class QAOracle(_AnswerKey):
    def __init__(
        self,
        answers: Mapping[str, Any] | None = None,
        fuzzy_match: bool = True,
        similarity_threshold: float = 0.8,
        *,
        debug_mode: bool = False,
    ) -> None:
        super().__init__(answers, debug_mode)
        self.fuzzy_match, self.similarity_threshold = fuzzy_match, similarity_threshold

    def _is_right(self, question: Question, response: str) -> bool:
        if not self.fuzzy_match:
            return bool(ExactGrader().grade(question, response).success)
        verdict = ShortAnswerGrader().grade(question, response)
        given = set(words(verdict.answer or ""))
        golds = [set(words(answer)) for answer in question.answers]
        return verdict.success or any(
            len(given & gold) >= self.similarity_threshold * len(given | gold) > 0 for gold in golds
        )


class OptiBenchOracle(_AnswerKey):
    """Takes {query: answer}, {query: {"answer": ...}} or a list of examples, of mixed kinds."""

    def __init__(
        self,
        examples_with_categories: Mapping[str, Any] | Iterable[Mapping[str, Any]],
        *,
        debug_mode: bool = False,
    ) -> None:
        examples = examples_with_categories
        by_query = examples if isinstance(examples, Mapping) else {e["query"]: e for e in examples}
        answers = {q: e.get("answer") if isinstance(e, Mapping) else e for q, e in by_query.items()}
        super().__init__(answers, debug_mode)
        questions = [Question("", query, answers_of(answer)) for query, answer in answers.items()]
        grading = choose_graders("auto", QuestionSet("the examples", questions), required=True)
        self._graders = {q: g for q, g in zip(answers, grading.graders, strict=True) if g}

    def knows(self, query: str) -> bool:
        return query in self._graders

    def _is_right(self, question: Question, response: str) -> bool:
        return bool(self._graders[question.query].grade(question, response).success)


class CodeOracle(Oracle):
    """Runs the model's code with your rights, in a child process that is no sandbox."""

    def __init__(
        self,
        test_cases: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
        language: str = "python",
        timeout: float = 5,
    ) -> None:
        if language.lower() != "python":
            raise PtsError(f"CodeOracle runs only Python, not {brief(language)}")
        self.test_cases, self.language, self.timeout = dict(test_cases or {}), language, timeout

    def knows(self, query: str) -> bool:
        return bool(self.test_cases.get(query))

    def check_success(self, query: str, response: str) -> bool:
        return passes_tests(response, self.test_cases.get(query, ()), timeout=self.timeout)


def load_dataset(
    dataset_name: str | None = None,
    split: str = "train",
    config: str | None = None,
    sample_size: int | None = None,
    filter_fn: Callable[[dict[str, Any]], bool] | None = None,
    seed: int = 42,
    query_key: str | None = None,
    answer_key: str | None = None,
    prompt_template: str | None = None,
) -> list[dict[str, Any]]:
    """Read a hub dataset or a local file; by default, the starter questions."""
    dataset = read_questions(
        dataset_name and str(dataset_name),
        config=config,
        split=split,
        query_key=query_key,
        answer_key=answer_key,
        prompt_template=prompt_template,
        keep=filter_fn,
        sample_size=sample_size,
        seed=seed,
    )
    if any(question.history for question in dataset.questions):
        raise PtsError("a searcher takes one message, and these questions have more; use `pts run`")
    return [
        {
            "query": question.query,
            "answer": list(question.answers)
            if question.answers[1:]
            else next(iter(question.answers), None),
            "dataset_id": dataset.dataset_id,
            "item_id": str(index),
            "metadata": question.record,
        }
        for index, question in enumerate(dataset.questions)
    ]


def create_oracle_from_dataset(
    examples: Iterable[Mapping[str, Any]], debug_mode: bool = False
) -> Oracle:
    """Return an oracle that picks each example's grader from its answer, as `pts run` does."""
    return OptiBenchOracle(examples, debug_mode=debug_mode)


def as_grader(oracle: Any, query: str, *, is_stored: bool = False) -> Grader | None:
    """Wrap anything with `check_success`. A query that it does not know has no grader."""
    if isinstance(oracle, Oracle) and not oracle.knows(query):
        return None
    grader = FunctionGrader(
        lambda query, response: oracle.check_success(query, response),
        type(oracle).__name__,
        _fingerprint(oracle, query) if is_stored else "",
    )
    if isinstance(oracle, _AnswerKey):
        grader.forcing = Forcing()
    return grader


def _fingerprint(oracle: Any, query: str) -> str:
    """Hash its state and its code. One that cannot be pickled is never taken for an earlier one."""
    from datasets.fingerprint import Hasher

    if isinstance(oracle, _AnswerKey):  # of which one answer counts, and not thousands
        oracle = copy(oracle)
        oracle.answers = {query: oracle.answers.get(query)}
        vars(oracle).pop("_graders", None)
    try:
        classes = [c for c in type(oracle).__mro__ if c.__module__ != "builtins"]
        code = [f.__code__ for c in classes for f in vars(c).values() if hasattr(f, "__code__")]
        return str(Hasher.hash([oracle, code, GRADER_VERSION]))
    except Exception:  # noqa: BLE001 - pickling runs the user's code
        return os.urandom(8).hex()
