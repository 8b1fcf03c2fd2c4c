"""Runs a response's first fenced block against test cases, in a child process.

The child is no sandbox: the model's code runs with the user's rights.
"""

import json
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pts.errors import brief
from pts.runners.grading.types import GraderError
from pts.runners.thinking import reply_of

_FENCED = re.compile(r"```[^\n`]*\n(.*?)```", re.DOTALL)
# Only reaching the last line passes, so that exit(0) in the model's code does not.
_HARNESS = """
import json, sys
code, case, proof = json.load(sys.stdin)
names = {"__name__": "solution"}
exec(code, names)
exec(case.get("setup") or "", names)
if case.get("function_call"):
    result = names["result"] = eval(case["function_call"], names)
    if "expected_output" in case:
        expected = case["expected_output"]
        if not (str(result) == str(expected) or result == expected):
            sys.exit(1)
check = (case.get("assertion") or "True").strip()
if check.startswith(("assert ", "assert(")):
    exec(check, names)
elif not eval(check, names):
    sys.exit(1)
open(proof, "w").close()
"""


def passes_tests(response: str, cases: Sequence[Mapping[str, Any]], *, timeout: float) -> bool:
    for case in cases:
        if not case.get("assertion") and not case.get("function_call"):
            raise GraderError(f"the test case {brief(case)} has no function_call and no assertion")
    text = reply_of(response)
    fenced = _FENCED.search(text)
    return bool(cases) and all(_passes(fenced[1] if fenced else text, c, timeout) for c in cases)


def _passes(code: str, case: Mapping[str, Any], timeout: float) -> bool:
    with tempfile.TemporaryDirectory(prefix="pts-") as folder:
        proof = Path(folder) / secrets.token_hex(8)
        try:
            subprocess.run(
                [sys.executable, "-I", "-c", _HARNESS],
                input=json.dumps([code, dict(case), str(proof)], default=str).encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            return False
        return proof.exists()
