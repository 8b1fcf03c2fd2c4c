"""A grader that the user wrote, named as `module:function` or `path/to/file.py:function`."""

import inspect
from collections.abc import Callable
from typing import Any

from pts.errors import PtsError, brief, first_line
from pts.ingest.questions import Question
from pts.runners.grading.types import Forcing, GraderError, Verdict
from pts.runners.user_code import load_function

_PARAMETERS = ("query", "response", "answer")


class FunctionGrader:
    """Calls a function with whichever of `query`, `response` and `answer` it names."""

    def __init__(
        self, function: Callable[..., Any], name: str, source_hash: str = "", role: str = "grader"
    ) -> None:
        self.name, self.source_hash, self.role, self._function = name, source_hash, role, function
        parameters = inspect.signature(function).parameters
        self._wanted = [name for name in _PARAMETERS if name in parameters]
        # It may want a reply in a form of its own, which only the model knows.
        self.forcing = Forcing("reply", "answer" if self.needs_answers else None)
        required = {
            p.name
            for p in parameters.values()
            if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        if "response" not in self._wanted or not required <= set(self._wanted):
            raise PtsError(
                f"the {role} {name} takes ({', '.join(parameters)}); "
                "name its parameters response and, as needed, query and answer"
            )

    @property
    def needs_answers(self) -> bool:
        return "answer" in self._wanted

    def grade(self, question: Question, response: str) -> Verdict:
        result = self.call(question, response)
        if not isinstance(result, int | float) or result not in (0, 1):
            raise GraderError(
                f"the {self.role} {self.name} returned {brief(result)}, not True or False, "
                f"on the response {brief(response)}"
            )
        return Verdict(bool(result), None)

    def call(self, question: Question, response: str) -> Any:
        answers = question.answers
        values = {
            "query": question.query,
            "response": response,
            "answer": answers[0] if len(answers) == 1 else list(answers),
        }
        try:
            result = self._function(**{name: values[name] for name in self._wanted})
        except GraderError:
            raise
        except (Exception, SystemExit) as error:
            raise GraderError(
                f"the {self.role} {self.name} raised {type(error).__name__}: {first_line(error)}, "
                f"on the response {brief(response)}"
            ) from error
        return result.item() if getattr(result, "shape", None) == () else result


def load_function_grader(spec: str) -> FunctionGrader:
    return FunctionGrader(*load_function(spec, "grader"))
