"""Tries a grader and its gates on answers whose verdicts are known, with no model.

A gold answer passes if some usual phrasing of it does. Wrong answers are then tried in that same
phrasing, so that they fail for what they say and not for their form.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from pts.errors import PtsError, brief
from pts.ingest.answers import answers_in
from pts.ingest.questions import Question, QuestionSet
from pts.runners.grading.behaviour import BehaviourGrader
from pts.runners.grading.built_in import ChoiceGrader, gold_labels
from pts.runners.grading.canonical.numbers import quantity
from pts.runners.grading.choose import Grading
from pts.runners.grading.gates import Checks, Judgement
from pts.runners.grading.golds import gold_text, gold_values, is_mathematical
from pts.runners.grading.types import Grader, GraderError
from pts.runners.observer import Observer
from pts.runners.settings import QuestionSettings

_PHRASINGS = (
    *("The answer is {answer}.", "{answer}", "\\boxed{{answer}}", "#### {answer}"),
    *("Answer: {answer}", "<answer>{answer}</answer>"),
)
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_NONSENSE = "quillfrost"


@dataclass(frozen=True)
class Finding:
    dataset_item_id: str
    response: str
    problem: str

    def __str__(self) -> str:
        return f"row {self.dataset_item_id}: {brief(self.response)} {self.problem}"


@dataclass
class Calibration:
    rows: int = 0
    rows_without_gold: int = 0
    gold_answers: int = 0
    gold_accepted: int = 0
    wrong_answers: int = 0
    wrong_rejected: int = 0
    tried: Counter[str] = field(default_factory=Counter)
    """How many gold answers met the grader, and each gate."""
    passed: Counter[str] = field(default_factory=Counter)
    diagnostics: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    failures: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)

    @property
    def status(self) -> str:
        return "failed" if self.failures else "passed" if self.gold_answers else "no_gold_answers"

    def summary(self) -> dict[str, Any]:
        return {
            "status": self.status,
            **{name: value for name, value in vars(self).items() if isinstance(value, int)},
            "gates": {k: {"passed": self.passed[k], "of": n} for k, n in self.tried.items()},
            "diagnostics": {name: fmean(values) for name, values in self.diagnostics.items()},
        }

    def report(self) -> dict[str, Any]:
        findings = {"failures": self.failures, "warnings": self.warnings}
        return self.summary() | {name: list(map(vars, rows)) for name, rows in findings.items()}

    def refuse_failure(self, remedy: str) -> None:
        if self.failures:
            count = len({failure.dataset_item_id for failure in self.failures})
            raise PtsError(
                f"calibration failed on {count} of {self.rows} rows, such as {self.failures[0]}.\n"
                f"Mend the grader or the data, or show its form with --gold-template{remedy}"
            )


def calibrate(
    dataset: QuestionSet,
    grading: Grading,
    checks: Checks,
    *,
    template: str | None = None,
    wrong_key: str | None = None,
) -> Calibration:
    column = dataset.source.require([wrong_key], "--wrong-key") if wrong_key else None
    result = Calibration(rows=len(dataset.questions))
    for question, grader in zip(dataset.questions, grading.graders, strict=True):
        if grader is None or not question.answers:
            result.rows_without_gold += 1
            continue
        trial = _Trial(question, grader, checks, result)
        is_choice = isinstance(grader, ChoiceGrader)
        golds = [", ".join(sorted(gold_labels(question)))] if is_choice else question.answers
        forms = [trial.gold(gold, [template] if template else _PHRASINGS) for gold in golds]
        trial.wrong(forms[0], answers_in(question.record, column, dataset.source.delimiter))
    return result


def calibrate_first(
    dataset: QuestionSet,
    grading: Grading,
    checks: Checks,
    settings: QuestionSettings,
    observer: Observer,
) -> dict[str, Any]:
    """Stop a run whose grader fails. Return what its manifest keeps of the calibration."""
    if settings.skip_calibration:
        return {"status": "skipped"}
    if isinstance(grading.graders[0], BehaviourGrader):
        return {"status": "no_gold_answers"}
    result = calibrate(dataset, grading, checks, template=settings.gold_template)
    result.refuse_failure("; `pts calibrate` lists the rows, and --skip-calibration goes on")
    for warning in result.warnings[:1]:
        observer.warn(f"Warning: {warning}. `pts calibrate` lists {len(result.warnings)} such.")
    if grading.name and not result.gold_answers:
        observer.note("There are no gold answers, so the grader is not calibrated.")
    return result.summary()


@dataclass(frozen=True)
class _Trial:
    question: Question
    grader: Grader
    checks: Checks
    result: Calibration

    def gold(self, gold: str, phrasings: Sequence[str]) -> str:
        """Count one gold answer, and return the phrasing in which it did best."""
        attempts: list[tuple[float, str, str, Judgement | GraderError]] = []
        for phrasing in phrasings:
            response = phrasing.replace("{answer}", gold if phrasing == "{answer}" else _core(gold))
            judged = self._judge(response)
            faults = math.inf if isinstance(judged, GraderError) else len(judged.failures)
            attempts.append((faults, phrasing, response, judged))
            if not faults:
                break
        faults, phrasing, response, judged = min(attempts, key=lambda attempt: attempt[0])
        result = self.result
        result.gold_answers += 1
        result.gold_accepted += not faults
        if isinstance(judged, GraderError):
            self._record(result.failures, response, f"is right, but {judged}")
            return phrasing
        passes = {"grader": judged.success is True} | judged.gates
        result.tried.update(passes.keys())
        result.passed.update(name for name, has_passed in passes.items() if has_passed)
        for name, value in self.checks.diagnose(self.question, response).items():
            if value is not None:
                result.diagnostics[name].append(value)
        if faults:
            self._record(result.failures, response, f"is right, but fails {_listed(judged)}")
        return phrasing

    def wrong(self, phrasing: str, known: Sequence[str]) -> None:
        golds, result = [_core(gold) for gold in self.question.answers], self.result
        responses = [
            phrasing.replace("{answer}", text) for text in (*_unlike(self.question, golds), *known)
        ]
        for response in ("", *responses):
            judged = self._judge(response)
            result.wrong_answers += 1
            if isinstance(judged, GraderError):
                findings = result.failures if response else result.warnings
                self._record(findings, response, f"would stop a run: {judged}")
            elif judged.success:
                self._record(result.failures, response, f"passes, but {golds[0]} is the answer")
            else:
                result.wrong_rejected += 1
        for text in _containing(golds):
            response = phrasing.replace("{answer}", text)
            if getattr(self._judge(response), "success", False):
                problem = f"passes for {golds[0]}, so the grader may match part of a number"
                self._record(result.warnings, response, problem)

    def _judge(self, response: str) -> Judgement | GraderError:
        try:
            return self.checks.judge(self.question, self.grader, response)
        except GraderError as error:
            return error

    def _record(self, findings: list[Finding], response: str, problem: str) -> None:
        findings.append(Finding(self.question.item_id, response, problem))


def _listed(judged: Judgement) -> str:
    return " and ".join(judged.failures)


def _core(gold: str) -> str:
    """Reduce a worked solution to its value."""
    return gold_values(gold)[0] if is_mathematical(gold) else gold


def _unlike(question: Question, golds: Sequence[str]) -> list[str]:
    """Return answers of the golds' kind that are none of them, and hold none of them."""
    if right := gold_labels(question):
        # Where several options are right, one of them alone is not.
        other = next((label for label in question.options if label not in right), _NONSENSE)
        return [other, *sorted(right)[: len(right) > 1]]
    opposite = _OPPOSITES.get(gold_text(golds[0]).lower())
    if opposite and len(golds) == 1:
        return [opposite]
    values = [number.value for number in map(quantity, golds) if number]
    for digit in "7395" if all(map(is_mathematical, golds)) else "":
        number = digit * (len(str(int(min(max(map(abs, values), default=99), 10**30)))) + 1)
        if not any(gold in number for gold in golds):
            return [number]
    return [_NONSENSE]


def _containing(golds: Sequence[str]) -> Iterator[str]:
    if len(golds) == 1 and golds[0].isdecimal():
        yield f"1{golds[0]}"
