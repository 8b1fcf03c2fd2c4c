"""Final answers, read with no gold one."""

import pytest

from pts.ingest.questions import Question
from pts.runners.grading.any_answer import AnyAnswer
from pts.runners.grading.canonical.answers import canonical_answer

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
