"""Hard gates, which decide whether a response is accepted, and diagnostics, which decide nothing.

Accepted means well formed. Whether it is right is the grader's verdict, which is kept apart.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pts.errors import PtsError, brief
from pts.ingest.questions import Question
from pts.runners.grading.custom import FunctionGrader
from pts.runners.grading.finding.reading import answering_part
from pts.runners.grading.finding.statements import statements
from pts.runners.grading.types import Grader, GraderError, UndecidableError
from pts.runners.user_code import load_function


class Judgement(NamedTuple):
    answer: str | None
    success: bool | None
    """None without a grader, or if it cannot decide."""
    gates: dict[str, bool]

    @property
    def failures(self) -> list[str]:
        passes = {"the grader": self.success is True} | self.gates
        return [name for name, has_passed in passes.items() if not has_passed]


class Checks:
    """The built-in gates and diagnostics, and the user's, named as `module:function`."""

    def __init__(self, gates: Sequence[str] = (), diagnostics: Sequence[str] = ()) -> None:
        self._gates, self._diagnostics = _load(gates, "gate"), _load(diagnostics, "diagnostic")
        self.source_hashes = [
            [check.role, check.name, check.source_hash]
            for check in (*self._gates, *self._diagnostics)
        ]

    def judge(
        self, question: Question, grader: Grader | None, response: str, *, is_finished: bool = True
    ) -> Judgement:
        gates = {"finished": is_finished, "not_empty": bool(answering_part(response).strip())}
        try:
            success, answer = grader.grade(question, response) if grader else (None, None)
        except UndecidableError:
            success, answer = None, None
        if grader and not isinstance(grader, FunctionGrader):  # which names no answer
            gates["has_answer"] = answer is not None
        gates |= {gate.name: bool(gate.grade(question, response).success) for gate in self._gates}
        return Judgement(answer, success, gates)

    def diagnose(self, question: Question, response: str) -> dict[str, float | None]:
        words = response.split()
        triples = list(zip(words, words[1:], words[2:], strict=False))
        return {
            "marked_answer": float(bool(statements(answering_part(response)))),
            "repetition": 1 - len(set(triples)) / len(triples) if triples else None,
        } | {check.name: _number(check, question, response) for check in self._diagnostics}


def _load(specs: Sequence[str], role: str) -> list[FunctionGrader]:
    for spec in specs:
        if ":" not in spec:
            raise PtsError(f"name the {role} {brief(spec)} as module:function or file.py:function")
    checks = [FunctionGrader(*load_function(spec, role), role=role) for spec in specs]
    if len({check.name for check in checks}) < len(checks):
        raise PtsError(f"two of the {role}s have one name; rename a file or a function")
    return checks


def _number(check: FunctionGrader, question: Question, response: str) -> float | None:
    value = check.call(question, response)
    if value is not None and not isinstance(value, int | float):
        raise GraderError(
            f"the diagnostic {check.name} returned {brief(value)}, not a number or None"
        )
    return float(value) if value is not None and math.isfinite(value) else None
