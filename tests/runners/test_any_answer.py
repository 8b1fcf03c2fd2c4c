"""Final answers, read with no gold one."""

from pathlib import Path

import pytest

from pts.ingest.questions import Question
from pts.runners.grading.any_answer import AnyAnswer
from pts.runners.grading.canonical.answers import canonical_answer
from tests.samples import read_jsonl

CHOICE = "Which is a fruit?\nA. Leek\nB. Pear\nC. Kale"
ALIKE = [
    ("What is 1 / 2?", "1/2", ["It is 0.5.", "The answer is 1/2", "So \\boxed{\\frac{1}{2}}"]),
    ("How many legs do two cats have?", "8", ["Each has 4, so they have 8 legs.", "Eight."]),
    ("Expand (x + 1)^2.", "x^2+2x+1", ["We get \\boxed{x^2 + 2x + 1}."]),
    (CHOICE, "B", ["The answer is (B).", "Pear", "<think>A? No.</think>B. Pear"]),
    ("Can penguins fly?", "no", ["No, they cannot.", "Penguins swim, but they cannot fly."]),
    ("Is 7 a prime?", "yes", ["Yes. It has 2 divisors."]),
    ("What is the capital of France?", "Paris", ["The capital of France is Paris.", "**Paris**"]),
    ("Who won the cup in 1998?", "France", ["France won the cup in 1998.", "Answer: France"]),
    ("When did it land?", "July 20, 1969", ["Answer: July 20, 1969", "On 20 July 1969."]),
    ("What day is it 10 days after Monday?", "Thursday", ["3 more days.\nAnswer: Thursday"]),
    ("Solve x^2 - 5x + 6 = 0.", "2, 3", ["\\boxed{3, 2}", "So x = 2 or x = 3."]),
    ("Find the derivative of x^3.", "3x^2", ["It is 3x²", "\\boxed{3x^{2}}"]),
    ("Who wrote 1984?", "George Orwell", ["It was written by George Orwell in 1949."]),
    ("Is a whale a fish or a mammal?", "mammal", ["The answer is mammal."]),
]


def read(query, response):
    verdict = AnyAnswer().grade(Question("0", query), response)
    assert verdict.success is None
    return canonical_answer(verdict.answer)


@pytest.mark.parametrize(("query", "answer", "responses"), ALIKE)
def test_each_way_to_give_an_answer_is_the_same_answer(query, answer, responses):
    assert {read(query, response) for response in responses} == {canonical_answer(answer)}


@pytest.mark.parametrize("response", ["", "<think>It may be 4", "It is either 4 or 5."])
def test_a_reply_that_settles_on_nothing_has_no_answer(response):
    assert read("What is 2 + 2?", response) is None


def test_most_model_labelled_replies_are_read_as_labelled():
    """The labels have no units, so `65%` and `10:20 p.m.` count as misses."""
    cases = read_jsonl(Path(__file__).with_name("replies_without_gold.jsonl"))
    right = sum(
        read(case["question"], case["response"])
        in (
            canonical_answer(case["answer"]),
            case["answer"] and read(case["question"], f"Answer: {case['answer']}"),
        )
        for case in cases
    )
    assert right >= 103 and len(cases) == 120
