from pathlib import Path

import pytest

from tests.samples import write_jsonl

CHECKS = """
def always(response): return True
def never(response): return False
def contains(response, answer): return answer in response
def tagged(response, answer): return response == f"[[{answer}]]"
def one_digit(response): return sum(map(str.isdigit, response)) == 1
def length(response): return len(response)
def crashes(response, answer): return answer in response or 1 / 0
def same_parity(response, answer):
    return response.isdigit() and int(response) % 2 == 0 == int(answer) % 2
"""


@pytest.fixture
def calibrate(cli):
    Path("mine.py").write_text(CHECKS)
    rows = [{"question": f"Q{n}?", "answer": n, "wrong": n + 2} for n in (4, 8, 12)]
    write_jsonl("data.jsonl", rows)
    return lambda *flags: cli("calibrate", "--dataset", "data.jsonl", "--format", "json", *flags)


def report(result):
    assert "calibration failed" in result.error
    result.code = 0
    return result.json


def test_the_built_in_grader_passes_with_counts_for_each_gate(calibrate):
    found = calibrate("--wrong-key", "wrong", "--diagnostic", "mine.py:length").json
    assert (found["status"], found["gold_accepted"], found["wrong_rejected"]) == ("passed", 3, 9)
    names = ("grader", "finished", "not_empty", "has_answer")
    assert found["gates"] == {name: {"passed": 3, "of": 3} for name in names}
    assert found["diagnostics"]["mine:length"] == pytest.approx(len("The answer is 4.") + 1 / 3)


def test_a_gate_that_fails_a_gold_answer_names_its_row(calibrate):
    found = report(calibrate("--gate", "mine.py:one_digit"))
    assert found["gates"]["mine:one_digit"] == {"passed": 2, "of": 3}
    assert [(f["dataset_item_id"], f["response"]) for f in found["failures"]] == [
        ("2", "The answer is 12.")
    ]


def test_the_same_check_as_a_diagnostic_decides_nothing(calibrate):
    assert calibrate("--diagnostic", "mine.py:never").json["status"] == "passed"


@pytest.mark.parametrize(
    ("name", "counts"), [("always", (3, 0)), ("never", (0, 6)), ("crashes", (3, 0))]
)
def test_a_grader_that_ignores_the_answer_fails(calibrate, name, counts):
    found = report(calibrate("--oracle", f"mine.py:{name}"))
    assert (found["gold_accepted"], found["wrong_rejected"]) == counts


def test_known_wrong_answers_catch_what_made_up_ones_miss(calibrate):
    flags = ["--oracle", "mine.py:same_parity"]
    assert calibrate(*flags).code == 0
    assert len(report(calibrate(*flags, "--wrong-key", "wrong"))["failures"]) == 3


def test_wrong_answers_are_spelled_as_the_gold_ones_are(cli):
    Path("data.csv").write_text("question;answer;wrong;none\nHow much?;2,5;2,50;\n")
    command = ["calibrate", "--dataset", "data.csv", "--wrong-key"]
    assert "'The answer is 2.50.' passes" in cli(*command, "wrong").error
    assert "no column none that holds values" in cli(*command, "none").error


def test_a_marker_of_a_missing_answer_is_named(cli):
    Path("data.csv").write_text("question,answer\nA?,8\nB?,NULL\n")
    assert (
        "such as 'NULL', are graded as they stand" in cli("calibrate", "--dataset", "data.csv").err
    )
    Path("data.csv").write_text("question,answer\nA?,8\nB?,#N/A\n")
    assert (
        "line 3: its answer is the spreadsheet" in cli("calibrate", "--dataset", "data.csv").error
    )


def test_matching_part_of_a_number_is_a_warning(calibrate):
    found = calibrate("--oracle", "mine.py:contains").json
    assert "part of a number" in found["warnings"][0]["problem"]


def test_a_template_shows_the_form_that_a_grader_wants(calibrate):
    assert "--gold-template" in calibrate("--oracle", "mine.py:tagged").error
    assert calibrate("--oracle", "mine.py:tagged", "--gold-template", "[[{answer}]]").code == 0


@pytest.mark.parametrize("name", ["run", "sample"])
def test_a_run_stops_before_it_loads_a_model(cli, calibrate, name):
    flags = [name, "--dataset", "data.jsonl", "--oracle", "mine.py:always", "--model", "./absent"]
    assert "calibration failed on 3 of 3 rows" in cli(*flags).error
    assert "cannot load the model" in cli(*flags, "--skip-calibration").error
    assert not Path("warehouse").exists()


def test_the_starter_questions_pass(cli):
    assert cli("calibrate").out.startswith("passed: 12 of 12 gold answers")


def test_every_gsm8k_gold_answer_passes(cli, outside_data):
    data = outside_data("gsm8k/test_first500.jsonl")
    found = cli("calibrate", "--dataset", data, "--format", "json").json
    assert (found["gold_accepted"], found["wrong_rejected"]) == (500, 1000)
