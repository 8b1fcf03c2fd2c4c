import sys
from pathlib import Path

import pytest

from pts.runners.user_code import load_function

LAYOUTS = {
    "beside": {"mine.py": "from rules_a import LAST", "rules_a.py": "LAST = 1"},
    "at depth": {
        "mine.py": "from rules_b import LAST",
        "rules_b.py": "from deeper_b import LAST",
        "deeper_b.py": "LAST = 1",
    },
    "in a package": {
        "mine.py": "from rules_c import LAST",
        "rules_c/__init__.py": "from .inner import LAST",
        "rules_c/inner.py": "LAST = 1",
    },
    "in a folder": {"mine.py": "from rules_d.inner import LAST", "rules_d/inner.py": "LAST = 1"},
    "by name": {
        "mine.py": "import importlib\nLAST = importlib.import_module('rules_e').LAST",
        "rules_e.py": "LAST = 1",
    },
}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("spec", ["mine.py:last", "mine:last"])
def test_an_edit_to_an_imported_module_changes_the_hash_and_the_function(files, spec):
    write(files | {"mine.py": f"{files['mine.py']}\ndef last(): return LAST", "other.py": ""})
    before = set(sys.modules)
    try:
        function, _, first = load_function(spec, "grader")
        write({"other.py": "unrelated = True"})
        assert (function(), load_function(spec, "grader")[2]) == (1, first)
        write({list(files)[-1]: "LAST = 22"})
        function, _, second = load_function(spec, "grader")
        assert function() == 22 and second != first
    finally:
        for name in set(sys.modules) - before:
            del sys.modules[name]


def test_an_import_inside_the_function_counts_too():
    write({"mine.py": "def check():\n    import later_on", "later_on.py": ""})
    first = load_function("mine.py:check", "grader")[2]
    write({"later_on.py": "edited = True"})
    assert load_function("mine.py:check", "grader")[2] != first


def test_such_an_edit_starts_a_new_run(cli, sql, markov_flags):
    check = "def check(response, answer): return ending.of(response) == answer"
    write({"mine.py": f"import ending\n{check}"})
    flags = ["sample", *markov_flags, "--oracle", "mine.py:check", "--skip-calibration"]
    for body in ("text.split()[-1]", "text.split()[-1]", "None"):
        write({"ending.py": f"def of(text): return {body}"})
        assert cli(*flags).code == 0
    rates = sql("select bool_or(success) as some_right from samples group by run_id order by 1")
    assert rates == [{"some_right": False}, {"some_right": True}]
