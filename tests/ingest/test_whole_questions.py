"""A question reaches the model whole, or reading stops and says why."""

import json
from pathlib import Path

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pts
from pts.ingest.labels import LABELS
from pts.ingest.questions import read_questions
from tests import toys
from tests.samples import write_jsonl

STORY = "Ann has 5 pears and buys 3 more at the market."


def questions(rows, **options):
    if isinstance(rows, str):
        Path("q.csv").write_text(rows)
        return read_questions("q.csv", **options).questions
    return read_questions(str(write_jsonl("q.jsonl", rows)), **options).questions


def read(rows, **options):
    return [(q.query, *q.answers) for q in questions(rows, **options)]


@pytest.mark.parametrize("column", ["Body", "passage", "context", "story", "Article"])
def test_a_story_comes_before_its_question(column):
    rows = [{"Question": "How many?", column: STORY, "Answer": 8}]
    assert read(rows) == [(f"{STORY}\n\nHow many?", "8")]


def test_an_input_follows_its_instruction_where_there_is_one():
    rows = [
        {"instruction": "Add.", "input": "5, 3", "output": "8"},
        {"instruction": "2 + 2?", "input": "", "output": "4"},
    ]
    assert read(rows) == [("Add.\n\n5, 3", "8"), ("2 + 2?", "4")]


def test_a_passage_is_not_given_twice_and_may_have_parts():
    assert read([{"question": f"{STORY} How many?", "context": STORY, "answer": 8}]) == [
        (f"{STORY} How many?", "8")
    ]
    context = {"title": ["T1", "T2"], "sentences": [["a.", "b."], ["c."]]}
    assert read([{"question": "Q?", "context": context}]) == [("T1\na.\nb.\nT2\nc.\n\nQ?",)]


@pytest.mark.parametrize(
    "row",
    [
        {"options": "A) 5 B) 6", "answer": "B"},
        {"options": "a ) 5 , b ) 6", "correct": "b"},
        {"options": "(A) 5\n(B) 6", "answer": "(B)"},
        {"options": "5|6", "answer": "B. 6"},
        {"options": ["A)5", "B)6"], "correct": "B", "rationale": STORY},
        {"A": 5, "B": 6, "target": "B"},
        {"a": "5", "b": "6", "label": "b"},
        {"option1": "5", "option2": "6", "answer": "2"},
        {"answerA": "5", "answerB": "6", "label": "2"},
        {"ending0": "5", "ending1": "6", "label": 1},
        {"choices": [{"label": "A", "text": "5"}, {"label": "B", "text": "6"}], "answerKey": "B"},
        {"choices": ["5", "6"], "answer": 1.0},
        {"choices": ["5", "6"], "answer": "1.0"},
        {"choices": [5, 6], "answer": 6.0},
    ],
)
def test_options_in_any_layout_join_the_question(row):
    assert read([{"question": "Q?"} | row]) == [("Q?\nA. 5\nB. 6", "B")]


def test_columns_a_and_b_may_be_a_sums_terms():
    assert read([{"question": "5 + 3?", "a": 5, "b": 3, "answer": 8}]) == [("5 + 3?", "8")]


@given(st.integers(2, 80), st.data())
def test_every_option_is_sent_and_the_gold_one_keeps_its_text(count, data):
    texts = [f"intent {n}" for n in range(count)]
    gold = data.draw(st.integers(0, count - 1))
    (question,) = questions([{"question": "Q?", "choices": texts, "answer": gold}])
    assert question.options == dict(zip(LABELS, texts, strict=False))
    assert [question.options[letter] for letter in question.answers] == [texts[gold]]


def test_right_and_wrong_answers_in_columns_are_shuffled_by_seed():
    wrong = {f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}
    rows = [{"Question": f"Q{n}?", "Correct Answer": "B"} | wrong for n in range(40)]
    first, again, other = (questions(rows, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert {q.answers[0] for q in first} == set("ABCD")
    for question in first:
        assert question.options[question.answers[0]] == "B"
        assert sorted(question.options.values()) == ["B", *wrong.values()]


@pytest.mark.parametrize("gold", [["A", "C"], "AC", "C, A", [0, 2], ["x", "z"]])
def test_several_right_options_are_one_answer(gold):
    assert read([{"question": "Q?", "choices": list("xyz"), "answer": gold}])[0][1:] == ("A, C",)


@pytest.mark.parametrize("index", [1, 1.0])
def test_an_index_is_one_among_numeric_options_too(index):
    rows = [{"question": "Q?", "choices": ["1", "2", "3"], "answer": index}]
    assert read(rows)[0][1] == "B"
    assert "0 is the first" in " ".join(read_questions("q.jsonl").notes)
    assert read("question,choices,answer\nQ?,\"['1', '2', '3']\",1.0")[0][1] == "B"
    with pytest.raises(pts.PtsError, match="texts or their indices"):
        read("question,choices,answer\nQ?,\"['1', '2', '3']\",1")


def test_a_missing_index_is_no_answer_and_a_bad_one_names_its_own_line():
    rows = [{"question": "Q?", "choices": ["x", "y"], "answer": n} for n in (1, float("nan"), 0)]
    assert [q.answers for q in questions(rows)] == [("B",), (), ("A",)]
    rows = [{"question": "Q?", "choices": ["x", "y"], "answer": n} for n in (2, 1, 7, 2)]
    with pytest.raises(pts.PtsError, match="line 3: its answer '7'"):
        read(rows)


@pytest.mark.parametrize("template", ["{blurb}\n{question}", r"{Blurb}\n{question}"])
def test_a_template_places_the_rest(template):
    rows = [{"problem": "How many?", "blurb": STORY, "context": "Unused.", "answer": 8}]
    assert read(rows, prompt_template=template) == [(f"{STORY}\nHow many?", "8")]


def test_a_template_keeps_latex_and_places_options():
    rows = [{"s": {"one": "S"}, "choices": ["x", "y"], "answer": "y"}]
    template = r"{s.one} \neq {{1}}\n{choices}\nUse \boxed{} or \boxed{answer}."
    assert read(rows, prompt_template=template) == [
        ("S \\neq {1}\nA. x\nB. y\nUse \\boxed{} or \\boxed{answer}.", "B")
    ]
    with pytest.raises(pts.PtsError, match="no column pasage"):
        read(rows, prompt_template="{pasage}")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"question": "How many?", "blurb": STORY, "answer": 8}], "'blurb'.*holds text"),
        ([{"question": "Double it.", "n": n, "answer": 2 * n} for n in (1, 2)], "'n'.*tells apart"),
        ([{"question": "Q?", "hint": STORY, "context": "C.", "answer": 8}], "'{context}.n{hint}"),
        ([{"question": "Find x.", "images": ["x.png"], "answer": 8}], "more than text"),
        ([{"question": "Q?", "prompt": "In base 3: Q?", "answer": 8}], "with --query-key"),
        ([{"question": "Q?", "answer": {"x": 1}}], "is an object"),
        ([{"question": q, "label": n} for n, q in enumerate("PQ")], "are 0 and 1"),
        ([{"question": "Q?", "answer": a, "label": n} for n, a in enumerate("xy")], "candidate"),
        ([{"question": "Q?", "choices": list("xyz"), "answer": "1"}], "from 0 or from 1"),
        ([{"question": f"{n}?", "choices": [n, 5, 3, 7], "answer": n} for n in (2, 4)], "texts or"),
        ([{"question": "Q?", "options": "red, green", "answer": "A"}], "are not a list"),
        ([{"question": "Q?", "answer": letter} for letter in "BA"], "'B' has no options"),
        ([{"question": "Q? A) x B) y", "answer": "C"}], "'C' is none of A, B"),
        ([{"question": "Q?\nA. x\nB. y\nC. z", "answer": 1}], "'1' is none of A, B, C"),
    ],
)
@pytest.mark.parametrize("command", [["calibrate"], ["run", "--skip-calibration"]])
def test_a_part_that_would_be_left_behind_stops_the_command(cli, rows, cause, command):
    write_jsonl("q.jsonl", rows)
    with pytest.raises(pts.PtsError, match=cause):
        raise pts.PtsError(cli(*command, "--dataset", "q.jsonl").error)


def test_columns_about_the_answer_stop_nothing_and_a_template_can_leave_any_out():
    row = {"question": "How many?", "answer": 8}
    assert read([row | {"solution": STORY, "Explanation": STORY, "topic": "sums"}])
    assert read([row | {"blurb": STORY}], prompt_template="{question}") == [("How many?", "8")]


@pytest.mark.parametrize(
    "row",
    [
        {"input": "Q?", "label": 8},
        {"question": None, "input": "Q?", "answer": "", "correct": 8},
        {"question": "Q?", "answer": 8, "label": "easy", "correct": True},
        {"prompt": [{"role": "user", "content": "Q?"}], "reward_model": {"ground_truth": "8"}},
        {"messages": [{"role": "user", "content": "Q?"}, {"role": "assistant", "content": "8"}]},
        {"conversations": [{"from": "human", "value": "Q?"}, {"from": "gpt", "value": "8"}]},
        {"prompt": [{"role": "user", "content": [{"type": "text", "text": "Q?"}]}], "gold": 8},
    ],
)
def test_the_likeliest_column_that_holds_values_is_read(row):
    assert read([row]) == [("Q?", "8")]


def test_dotted_keys_reach_into_objects_in_every_format():
    rows = [{"task": {"ask": "Q?"}, "meta": {"truth": [7, 8]}}]
    keys = {"query_key": "task.ask", "answer_key": "meta.truth.1"}
    assert read(rows, **keys) == read(pandas.DataFrame(rows).to_csv(), **keys) == [("Q?", "8")]


def test_a_conversation_reaches_the_model_turn_by_turn(cli, sql, smollm):
    turns = [("system", "Be brief."), ("user", "5 + 3?"), ("assistant", "7"), ("user", "Sure?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    write_jsonl("q.jsonl", [{"prompt": messages, "answer": 8}])
    flags = ["sample", "--dataset", "q.jsonl", "--num-samples", 1, "--max-new-tokens", 1]
    assert cli(*flags).code == 0
    (row,) = sql("select prompt_token_ids from stored.samples")
    assert smollm.tokenizer.decode(row["prompt_token_ids"]) == (
        "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns)
        + "<|im_start|>assistant\n"
    )
    assert sql("select query, history from questions") == [
        {"query": "Sure?", "history": messages[:-1]}
    ]


def test_an_earlier_turn_is_part_of_the_data_and_an_image_is_refused():
    def data(first):
        roles = zip(("user", "assistant", "user"), (first, "7", "Sure?"), strict=True)
        write_jsonl("q.jsonl", [{"prompt": [{"role": r, "content": c} for r, c in roles]}])
        return read_questions("q.jsonl").data_hash

    assert data("5 + 3?") != data("5 + 2?")
    with pytest.raises(pts.PtsError, match="more than text"):
        data([{"type": "image", "image": "x.png"}])


def test_the_users_id_and_columns_are_there_for_sql_and_survive_a_regrade(cli, sql, markov_folder):
    row = {"uid": 17, "question": "Q?", "answer": 8, "topic": "sums", "w": float("nan")}
    Path("q.jsonl").write_text(json.dumps(row))
    flags = ["--model", markov_folder, "--dataset", "q.jsonl", "--max-generations", 1]
    assert cli("run", *flags, *toys.UNTRUNCATED).code == 0
    assert cli("regrade").code == 0
    query = "select source_id, source_fields ->> 'topic' as topic, dataset_item_id from questions"
    assert sql(query) == [{"source_id": "17", "topic": "sums", "dataset_item_id": "0"}] * 2


@pytest.mark.parametrize(
    "content",
    [
        ",question,answer,type\n0,What is 9+8?,17,problem\n",
        "Problem, set 1\nquestion,answer\nWhat is 9+8?,17\n",
        "question,answer\nWhat is 9+8?,17\nTotal,17\n",
        "id,question,answer\n1,What is 9+8?,17\nGrand total:,,17\n",
        "question,answer\nWhat is 9+8?,17\nTOTAL\n",
    ],
)
def test_neither_a_row_nor_a_title_is_the_header_and_a_total_is_no_question(content):
    assert read(content) == [("What is 9+8?", "17")]


@pytest.mark.parametrize("gold", ["100 200", "(3)", "2,5", "007", "1-2", "3-", "1,250"])
def test_text_that_is_not_plainly_a_number_stays_as_typed(gold):
    assert read(f'question,answer\nQ?,"{gold}"\n') == [("Q?", gold)]


def test_a_record_of_nulls_keeps_its_index():
    rows = [{"question": "A?"}, {"question": None}, {"question": "C?"}]
    pandas.DataFrame(rows).to_parquet("q.parquet")
    found = [questions(rows), questions(pandas.DataFrame(rows).to_csv())]
    for source in (*found, read_questions("q.parquet").questions):
        assert [q.item_id for q in source] == ["0", "2"]


@pytest.mark.parametrize(
    "row",
    [
        {"choices": ["x", "y", "z"], "label": [0, 1, 0]},
        {"mc1_targets": {"choices": ["x", "y", "z"], "labels": [0, 1, 0]}},
        {"target_scores": {"x": 0, "y": 1, "z": 0}},
        {"mc_answer1": "x", "mc_answer2": "y", "mc_answer3": "z", "correct_answer_num": "2"},
        {"(A)": "x", "(B)": "y", "(C)": "z", "answer": "y"},
    ],
)
def test_options_that_are_marked_or_numbered_give_their_gold(row):
    assert read([{"question": "Q?"} | row]) == [("Q?\nA. x\nB. y\nC. z", "B")]


def test_a_gold_text_that_is_also_a_letter_is_read_as_the_other_rows_are():
    rows = [
        {"question": "Which vitamin?", "options": {"A": "C", "B": "K", "C": "D"}, "answer": "C"},
        {"question": "Which planet?", "options": {"A": "Venus", "B": "Mars"}, "answer": "Mars"},
    ]
    assert [question.answers for question in questions(rows)] == [("A",), ("B",)]


@pytest.mark.parametrize(
    ("gold", "answers"),
    [
        ({"target": ["Paris", "Lutetia"]}, ("Paris", "Lutetia")),
        ({"number": "3", "date": {"day": ""}, "spans": []}, ("3",)),
        ({"number": "", "spans": ["Smith", "Jones"]}, ("Smith, Jones",)),
        ("{'text': ['Mars'], 'answer_start': [0]}", ("Mars",)),
    ],
)
def test_a_gold_in_an_object_is_taken_out(gold, answers):
    assert questions([{"question": "Q?", "answer": gold}])[0].answers == answers


def test_nothing_that_a_question_needs_is_lost():
    row = {"question": "Who?", "context": {"Ann": "Rome", "Bob": "Oslo"}, "answer": "Ann"}
    assert read([row]) == [("Ann: Rome\nBob: Oslo\n\nWho?", "Ann")]
    chat = [{"role": "user", "content": "In base 3, Q?"}]
    assert read([{"question": "Q?", "prompt": chat, "answer": 11}]) == [("In base 3, Q?", "11")]
    task = {"task_prefix": "Reverse it.", "examples": [{"input": "cat", "target": "tac"}]}
    assert read([task]) == [("Reverse it.\n\ncat", "tac")]
    with pytest.raises(pts.PtsError, match="merged cells"):
        read(f'passage,question,answer\n"{STORY}",How many?,8\n,And before?,5')
