"""Compares two formulas with math-verify, in a child process that can be killed.

math-verify's own time limit uses signals, which only work on a main thread and cannot stop a
computation such as 9^9^9^9 inside C code. A child process gives every thread the same answer.
"""

import atexit
import json
import logging
import signal
import subprocess
import sys
import threading
from functools import lru_cache
from typing import Any

from pts.errors import brief, first_line
from pts.runners.grading.types import GraderError, UndecidableError

TIME_LIMIT_SECONDS = 20.0
_NEAR = 1e-4


class _Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def ask(self, gold: str, answer: str) -> bool:
        with self._lock:
            try:
                reply = self._exchange(json.dumps([gold, answer]))
            except BaseException:
                self._stop()  # its next reply would belong to this question
                raise
            if not reply:
                self._stop()
        result = json.loads(reply) if reply else f"no verdict in {TIME_LIMIT_SECONDS:g} s"
        if isinstance(result, str):
            raise UndecidableError(
                f"the maths grader could not compare {brief(answer)} with {brief(gold)}: {result}"
            )
        return bool(result)

    def _exchange(self, request: str) -> str:
        if self._process is None or self._process.poll() is not None:
            self._start()
        process = self._process
        assert process is not None and process.stdin is not None and process.stdout is not None
        timer = threading.Timer(TIME_LIMIT_SECONDS, process.kill)
        timer.start()
        try:
            print(request, file=process.stdin, flush=True)
            return process.stdout.readline()
        finally:
            timer.cancel()

    def _start(self) -> None:
        self._stop()
        program = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m._serve()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._process.stdout is not None
        if not self._process.stdout.readline():
            raise GraderError("the maths grader could not start; is math-verify installed?")

    def _stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None


_WORKER = _Worker()


@lru_cache(maxsize=1 << 16)
def are_equal(gold: str, answer: str) -> bool:
    return _WORKER.ask(gold, answer)


def _are_near(gold: list[Any], answer: list[Any]) -> bool:
    """Rule out two numbers that differ by a part of their size.

    math-verify's slack is absolute, so to it any two tiny numbers are equal. It also raises on
    1/0, which is simply not the answer.
    """
    import sympy

    if not gold or not answer:
        return True
    a, b = gold[0], answer[0]
    if not all(isinstance(v, sympy.Expr) and v.is_number for v in (a, b)):
        return True
    if any(v.has(sympy.UnevaluatedExpr, sympy.oo, -sympy.oo) for v in (a, b)):  # a percentage
        return True
    a, b = (v.doit().evalf(30) for v in (a, b))
    if not (a.is_finite and b.is_finite):
        return not b.has(sympy.nan, sympy.zoo)
    return not a or not b or bool(abs(a - b) <= _NEAR * max(abs(a), abs(b)))


def _serve() -> None:
    from math_verify import LatexExtractionConfig, parse, verify

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable(logging.WARNING)
    print("ready", flush=True)
    for line in sys.stdin:
        result: bool | str
        try:
            gold, answer = (
                parse(
                    rf"\boxed{{{text}}}",
                    [LatexExtractionConfig()],
                    extraction_mode="first_match",
                    parsing_timeout=None,
                    raise_on_error=True,
                )
                for text in json.loads(line)
            )
            result = _are_near(gold, answer) and bool(
                verify(
                    gold,
                    answer,
                    allow_set_relation_comp=True,
                    timeout_seconds=None,
                    raise_on_error=True,
                )
            )
        except Exception as error:  # noqa: BLE001 - the parent raises it
            result = first_line(error)
        print(json.dumps(result), flush=True)
