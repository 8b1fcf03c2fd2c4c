import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pts
from pts.ingest.questions import Question, QuestionSet
from pts.runners.grade import Grade
from pts.runners.grading import symbolic
from pts.runners.grading.built_in import ChoiceGrader, ExactGrader, MathGrader, ShortAnswerGrader
from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.grading.choose import choose_graders
from pts.runners.grading.custom import FunctionGrader
from pts.runners.grading.types import GraderError, UndecidableError
from tests import toys


def grade(grader, gold, response, query="q"):
    return grader.grade(Question("0", query, (gold,)), response)


@pytest.mark.parametrize(
    ("gold", "response", "is_right"),
    [
        ("1250", "She pays $1,250.00.", True),
        ("1250", "She pays $1,250.50.", False),
        ("1.25E+03", "She pays 1250.", True),
        ("１２", "It is 12.", True),
        ("−4", "It is -4.", True),
        ("31", "<think>The example ended #### 8.</think> #### 31", True),
        ("8", "<think>The example ended #### 8.</think> #### 31", False),
        ("31", "<think>It is surely #### 31", False),
        ("31", "", False),
        ("215", r"So \boxed{215}. Checking again, \boxed{215}", True),
        ("215", r"So \boxed{215}. No, \boxed{216}", False),
        ("8", "The answer is 18 apples.", False),
        ("8", "2 + 3 = 5. 5 + 3 = 8. The answer is 8.", True),
        ("8", "The answer is 5 + 3 = 8 apples, up from 5.", True),
        ("8", "The answer is 8. He began with 5.", True),
        ("8", "**Answer:** 8\nThat took 2 steps.", True),
        ("8", "#### 1. Add them\n5 + 3 = 8", True),
        ("8", "#### Step 1\n5 + 3 = 8", True),
        ("8", "The answer is 8 or 9.", False),
        ("3", "That leaves 5-2 = 3", True),
        ("-3", "It drops by 5-3", False),
        ("-3", "The balance is -$3.", True),
        ("3", "The balance is −3.", False),
        ("8", r"So it is $\frac{3}{8}$.", False),
        ("0.375", r"So it is $\frac{3}{8}$.", True),
        ("0.375", "So it is 3/8 of them.", True),
        ("2.5", "It takes 2 1/2 hours.", True),
        ("8", r"\boxed{8 \text{ apples}}", True),
        ("1250", r"\boxed{\$1{,}250}", True),
        ("12", "The area is 12 cm^2.", True),
        ("25", "That is 25%.", True),
        ("0.25", "That is 25%.", True),
        ("0.0000001", "It is 0.", False),
        ("1000000", "It is 1000001.", False),
        ("5 + 3 = <<5+3=8>>8\n#### 8", "It is 8.", True),
        (r"We get $\boxed{\frac{\sqrt{2}}{2}}$.", r"\boxed{\frac{1}{\sqrt{2}}}", True),
        ("x^2 + 2x + 1", "The answer is (x+1)^2.", True),
        ("x^2 + 2x + 1", "The answer is $(x-1)^2$.", False),
        ("(1, 2)", r"\boxed{(1,2)}", True),
        ("8", r"\boxed{no idea}", False),
        ("18", "Here is my step-by-step answer:\n\nStep 1: 16-7=9\n\nShe makes $18.", True),
        ("18", "Answer: Janet has 16 eggs. She sells 9. So she makes 18 dollars.", True),
        ("18", "Answer:\n1. She has 16 eggs.\n2. She sells 9.\nSo she makes $18.", True),
        ("18", "Answer: 18. She began with 16.", True),
        ("18", "**Final Answer:** After 3 days, she has 18 apples.", True),
        ("18", "The answer is 18. To check the answer: 18 / 2 = 9.", True),
        ("18", "The answer is 18, since 20 - 18 = 2.", True),
        ("18", " 18\n\nQ: What is 2+2?\nA: 4", True),
        ("8", "Tom has 5 and buys 3.\nQuestion: how many?\nAnswer: 8", True),
        ("18", "<answer>18</answer> in 2 steps", True),
        ("18", '{"answer": "18", "steps": 2}', True),
        ("18", "The answer is not 18.", False),
        ("18", "The answer is $18 or $19.", False),
        ("0.5", "The answer is 0.5 or 50%.", True),
        ("3", "The answer is –3.", False),
        ("-3", "The answer is negative 3.", True),
        ("300000", "The answer is 3 × 10^5.", True),
        ("2000000", "The answer is 2 million.", True),
        ("2", "The answer is 2x.", False),
        ("2", r"The answer is 2 \pi.", False),
        ("24", "It covers 24cm^2.", True),
        ("2.5", "It takes 2½ hours.", True),
        ("5", "The answer is five.", True),
        ("18 dollars", "It costs $18.", True),
        ("5", r"\boxed{x = 5}", True),
        ("5", r"\boxed{x = 3 \text{ or } x = 5}", False),
        ("5", r"\boxed{x >= 5}", False),
        (r"So $\boxed{x = 5}$.", "It is 5.", True),
        (r"So $\boxed{x^2+y^2=1}$.", r"\boxed{x+y=1}", False),
        (r"So $\boxed{x^2+y^2=1}$.", r"\boxed{y^2+x^2=1}", True),
        ("2x + 3", "The derivative is 3 + 2x.", True),
        ("(3, 4)", "The point is (3, 4).", True),
        ("(3, 4)", "The point is (4, 3).", False),
        ("3:4", "The ratio is 3:4.", True),
        (r"2\sqrt{2}", "The side is 2√2.", True),
    ],
)
def test_maths(gold, response, is_right):
    assert grade(MathGrader(), gold, response).success is is_right


def test_a_repeated_box_is_one_answer():
    assert grade(MathGrader(), "215", r"\boxed{215} \boxed{215}").answer == "215"


@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from(["{}", "{:,}", "{:,}.00"]),
    st.sampled_from(["So it is {}.", "#### {}", r"\boxed{{{}}}", "The answer is **{}**", "${}$"]),
)
def test_a_number_equals_itself_and_not_its_neighbour(number, spelling, frame):
    response = frame.format(spelling.format(number))
    assert grade(MathGrader(), str(number), response).success
    assert not grade(MathGrader(), str(number + 1), response).success


def test_the_maths_grader_agrees_with_gsm8k_labels(outside_data):
    folder = outside_data("gsm8k")
    golds = (folder / "test_first500.jsonl").read_text().splitlines()
    solutions = (folder / "model_solutions_first500.jsonl").read_text().splitlines()
    agreements = [
        grade(MathGrader(), json.loads(gold)["answer"], item["solution"]).success
        == item["is_correct"]
        for gold, line in zip(golds, solutions, strict=True)
        for item in json.loads(line).values()
        if isinstance(item, dict)
    ]
    assert len(agreements) == 2000
    assert all(agreements)


def test_worker_threads_grade_as_the_main_thread_does():
    def verdict(n):
        return grade(MathGrader(), "0.375", rf"\boxed{{\frac{{{3 * n}}}{{{8 * n}}}}}").success

    with ThreadPoolExecutor(4) as pool:
        assert [verdict(1), *pool.map(verdict, range(2, 6))] == [True] * 5


def test_an_endless_comparison_is_an_error_and_the_next_one_works(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UndecidableError):
        patch.setattr(symbolic, "TIME_LIMIT_SECONDS", 1)
        grade(MathGrader(), "8", r"\boxed{9^{9^{9^{9}}}}")
    assert grade(MathGrader(), "8", r"\boxed{2^{3}}").success


@pytest.mark.parametrize(
    "function", [lambda response: 1 / 0, lambda response: None, lambda response: "no"]
)
def test_a_failing_grader_is_never_a_wrong_answer(function):
    with pytest.raises(GraderError, match="the grader mine"):
        grade(FunctionGrader(function, "mine"), "8", "8")


@pytest.mark.parametrize(
    ("gold", "response", "exact", "short"),
    [
        ("Paris", "paris.", True, True),
        ("The Hague", "I recall it.\nAnswer: Hague", True, True),
        ("Paris", "The capital is Paris.", False, True),
        ("Paris", "It is Parisian.", False, False),
        ("Paris", "It is not Paris.", False, False),
        ("Paris", "Paris or Lyon", False, False),
        ("Paris", "Maybe Paris. The answer is Lyon.", False, False),
        ("C++", "C", False, False),
        ("true", "Yes, there is no doubt.", False, True),
        ("no", "Yes, there is no doubt.", False, False),
        ("true", "That is not true.", False, False),
        ("yes", "I don't think that's true.", False, False),
        ("John F. Kennedy", "The answer is John F. Kennedy. He won in 1960.", True, True),
        ("J. K. Rowling", "Answer: J. K. Rowling", True, True),
        (
            "Paris",
            "It is Paris.\n\nIt lies on the Seine.\n\nLet me know if you need more!",
            False,
            True,
        ),
        ("Paris", "Maybe Paris.\nNo, it is Lyon.", False, False),
        ("Paris", "The capital is not in Paris.", False, False),
        ("Shakespeare", "It is Shakespeare's.", False, True),
        ("Brasília", "Brasilia", True, True),
        ("北京", "中国的首都是北京。", False, True),
        ("Vitamin A", "It is vitamin C.", False, False),
        ("H2O", "The formula of water is H₂O.", False, True),
    ],
)
def test_text_answers(gold, response, exact, short):
    assert grade(ExactGrader(), gold, response).success is exact
    assert grade(ShortAnswerGrader(), gold, response).success is short


@pytest.mark.parametrize(
    ("response", "letter"),
    [
        ("B", "B"),
        ("(b)", "B"),
        ("B. Mars\nIt has iron oxide.", "B"),
        ("A planet that is red. The answer is B.", "B"),
        ("The answer is a red planet.", None),
        ("The answer is **C** because it is blue.", "C"),
        (r"\boxed{\text{A}}", "A"),
        ("It is Mars.", "B"),
        ("The answer is A or B.", None),
        ("A. Venus is hot\nB. Mars is red", None),
        ("I think it is a planet.", None),
        ("B. Mars\n\nIt is redder than Earth.", "B"),
        ("B. Mars\n\nOption A is too yellow.", "B"),
        ("Option A is too yellow.\nI choose B", "B"),
        ("Answer: B\n\nExplanation:\nA: Venus is yellow.", "B"),
        ("It is not option B.", None),
        ('The answer is "B".', "B"),
        ("Answer: [B]", "B"),
        ("<answer>B</answer>", "B"),
        ('{"answer": "B"}', "B"),
        ("I think B is correct.", "B"),
    ],
)
def test_multiple_choice(response, letter):
    query = "Which is red?\nA. Venus\nB. Mars\nC. Earth"
    assert grade(ChoiceGrader(), "B", response, query) == (letter == "B", letter)


@pytest.mark.parametrize(
    ("answers", "name"),
    [
        (
            ["8", "18 dollars", "2x + 3", "1,250", "$3.50", r"\frac{1}{2}", "Add them.\n#### 8"],
            "math",
        ),
        (["A", "(c)"], "choice"),
        (["Paris", "Apollo 11", "2020-01-02", "true", "H2O", "K2", "C++", "2nd"], "short"),
        (["8", "9", "Paris"], "math (2), short (1)"),
    ],
)
def test_the_grader_is_chosen_from_the_answers(answers, name):
    query = "Which? (A) x (B) y (C) z" if name == "choice" else "q"
    dataset = QuestionSet("d", [Question("0", query, (answer,)) for answer in answers])
    assert choose_graders("auto", dataset, required=True).name == name


def test_essays_get_no_word_overlap_grader():
    dataset = QuestionSet("d", [Question("0", "q", ("many words make up this answer " * 3,))])
    with pytest.raises(pts.PtsError, match="--oracle module:function"):
        choose_graders("auto", dataset, required=True)


def test_a_users_grader_must_name_its_parameters():
    Path("unnamed_grader.py").write_text("def check(a, b): return True")
    with pytest.raises(pts.PtsError, match="name its parameters"):
        choose_graders("unnamed_grader:check", QuestionSet("d", []), required=False)


def test_the_grader_never_sees_the_token_that_ended_a_response():
    """A server may stop on a special token that is not among the model's own stop tokens."""
    tokenizer, question = toys.markov_model().tokenizer, Question("0", "q", ("We",))
    (grader,) = choose_graders("exact", QuestionSet(None, [question]), required=True).graders
    grade, ids = Grade(grader, question, tokenizer, (0,)), tuple(tokenizer.encode("We <unk>"))
    assert [grade.response(ids, reason) for reason in ("stop", "length")] == ["We", "We <unk>"]


def test_an_answer_has_one_canonical_name_and_no_two_share_one():
    alike = [
        ["1,000", "1000.0", "$1000", "1e3", "1000 apples", "x = 1000"],
        ["0.5", "1/2", r"\frac{1}{2}", ".50"],
        ["50%", "50 percent"],
        ["-0.5"],
        [r"2\sqrt{3}", "2 sqrt(3)"],
        ["x + 1", "x+1"],
        ["x - 1"],
        ["The Pacific Ocean", "pacific ocean."],
        ["A"],
        ["A, C"],
        ["(3, 5)", "(3,5)"],
        ["(5, 3)"],
    ]
    names = [set(map(canonical_answer, spellings)) for spellings in alike]
    assert [len(own) for own in names] == [1] * len(alike)
    assert len(set().union(*names)) == len(alike)
