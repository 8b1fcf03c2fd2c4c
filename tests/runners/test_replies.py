"""Whole replies with known verdicts, each under the grader that `--oracle auto` picks."""

import json
from pathlib import Path

import pytest

from pts.ingest.questions import Question, QuestionSet
from pts.runners.grading.choose import choose_graders
from tests import toys

# Model-labelled. A case that the graders get wrong has `is_missed`.
REPLIES = [
    json.loads(line) for line in Path(__file__).with_name("replies.jsonl").read_bytes().splitlines()
]
LARGEST = "Which planet is the largest?"
WITH_OPTIONS = f"{LARGEST}\nA. Earth\nB. Jupiter\nC. Mars\nD. Saturn"
PRIMES = "Which are prime? Select all that apply.\nA. 2\nB. 4\nC. 5\nD. 9"
THOUGHTS = [
    "<think>{}</think>",
    "{}</think>",
    "<|channel>thought\n{}<channel|>",
    "[THINK]{}[/THINK]",
    "<|START_THINKING|>{}<|END_THINKING|>",
    "<mm:think>{}</mm:think>",
    "<|inner_prefix|>{}<|inner_suffix|>",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
]


def verdict(query, gold, response):
    question = Question("0", query, tuple(gold) if isinstance(gold, list) else (gold,))
    (grader,) = choose_graders("auto", QuestionSet("d", [question]), required=True).graders
    return grader.grade(question, response)


def test_labelled_replies_get_their_verdicts():
    wrong = [
        case
        for case in REPLIES
        if (verdict(case["question"], case["gold"], case["response"]).success == case["is_right"])
        == case.get("is_missed", False)
    ]
    assert wrong == []


@pytest.mark.parametrize(("query", "gold"), [(LARGEST, "Jupiter"), (WITH_OPTIONS, "Jupiter")])
@pytest.mark.parametrize(
    ("response", "is_right"),
    [
        ("Jupiter is not the largest", False),
        ("Earth, Jupiter, Mars, Saturn", False),
        ("A. Earth\nB. Jupiter\nC. Mars\nD. Saturn", False),
        ("It is Jupiter, 11 times larger than Earth", True),
    ],
)
def test_a_mention_is_an_answer_only_if_it_is_asserted(query, gold, response, is_right):
    assert verdict(query, gold, response).success is is_right


@pytest.mark.parametrize(
    ("gold", "response", "is_right"),
    [
        ("9 (apples)", "She has 9 apples left.", True),
        ("9 (apples)", r"\boxed{9}", True),
        ("9 (apples)", "She has 8 apples left.", False),
        ("8", "8 apples, after buying 3", True),
        ("3", "8 apples, after buying 3", False),
        ("100 200", "The answer is 100 and 200.", True),
        ("100 200", "The answer is 100200.", False),
        ("(3)", "The answer is 3.", True),
        ("(3)", "The answer is -3.", False),
    ],
)
def test_a_number_is_read_without_its_remarks(gold, response, is_right):
    assert verdict("How many?", gold, response).success is is_right


@pytest.mark.parametrize("gold", ["AC", "A, C", ["A", "C"]])
def test_select_all_means_all_and_no_other(gold):
    replies = ["The answer is A and C.", "Answer: C, A", "Answer: A", "Answer: A, B, C"]
    assert [verdict(PRIMES, gold, r).success for r in replies] == [True, True, False, False]


@pytest.mark.parametrize("thought", THOUGHTS)
def test_a_thought_is_never_the_answer(thought):
    closed = thought.format(r"The answer is \boxed{8}.")
    assert verdict("q", "8", f"{closed}It is 9.") == (False, "9")
    assert verdict("q", "9", f"{closed}It is 9.") == (True, "9")
    assert verdict("q", "8", closed) == (False, None)
    if opening := thought.partition("{}")[0]:
        assert verdict("q", "8", f"{opening}The answer is 8.") == (False, None)


@pytest.mark.parametrize("response", ["It is 18 or 19.", "I cannot tell.", "First we add 18 and"])
def test_an_unclear_reply_has_no_answer(response):
    assert verdict("How many?", "18", response) == (False, None)


def test_the_summary_counts_rollouts_with_no_answer(cli, sql, tmp_path):
    chain = toys.CHAIN | {"Thus": {"unsure": 1.0}, "unsure": {toys.EOS: 1.0}}
    model = toys.save(toys.markov_model(chain), tmp_path / "model")
    Path("q.jsonl").write_text(json.dumps({"question": "Which?", "answer": 8}))
    result = cli("run", "--model", model, "--dataset", "q.jsonl", *toys.UNTRUNCATED)
    ((stored, unsure),) = map(
        dict.values,
        sql("select count(*) as n, count(*) filter (text like '%unsure%') as m from rollouts"),
    )
    assert 0 < unsure < stored
    assert sql("select unanswered_rollouts as n from questions") == [{"n": unsure}]
    assert f"{unsure:,} of {stored:,} rollouts gave no readable answer" in result.out + result.err


def test_a_run_of_earlier_graders_is_regraded_before_it_is_sampled_from(
    cli, sql, markov_flags, monkeypatch
):
    search = ["run", *markov_flags, "--max-examples", 1, "--max-generations", 2]
    pairs = ["export", "--run", "latest", "--format", "dpo", "--output-path", "pairs.jsonl"]
    with monkeypatch.context() as patch:
        patch.setattr("pts.runners.grading.choose.GRADER_VERSION", 1)
        cli(*search)
    assert "grader_version" in cli("replay").error
    assert "pts regrade" in cli(*pairs).error
    assert cli("regrade").code == cli(*pairs).code == 0
    latest = sql("select kind from runs where run_id = run_id_of('latest')")
    assert latest == [{"kind": "regrade"}]
    assert "Starting run" in cli(*search).err
    assert [run["kind"] for run in sql("from runs order by run_number")] == [
        *("search", "regrade", "pairs", "search")
    ]
