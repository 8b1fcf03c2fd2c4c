import gzip
import json
import random
from pathlib import Path

import pandas
import pytest

import pts
from pts.ingest import entries
from pts.ingest.questions import read_questions
from tests.samples import jsonl, write_jsonl

ROWS = [{"question": 'Say "né",\nthen 1; 2', "answer": "007"}, {"question": "Two?", "answer": "T"}]
CLEAN = [(row["question"], (row["answer"],)) for row in ROWS]
QUOTED = '"Say ""né"",\nthen 1; 2"'


def read(name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(q.query, q.answers) for q in read_questions(name, **options).questions]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.jsonl", jsonl(ROWS)),
        ("q.jsonl", "\ufeff\r\n" + jsonl(ROWS).replace("\n", "\r\n\r\n")),
        ("q.jsonl", jsonl(ROWS).replace("question", "Problem").replace("answer", "Final Answer")),
        ("q.jsonl", "\n".join(json.dumps(row, indent=2) for row in ROWS)),
        ("q.jsonl.gz", gzip.compress(jsonl(ROWS).encode(), mtime=0)),
        ("q.json", json.dumps(ROWS)),
        ("q.json", json.dumps({"version": 1, "data": ROWS}, indent=1)),
        ("q.csv", f"question,answer\n{QUOTED},007\nTwo?,T\n"),
        ("Q.CSV", f"\ufeffANSWER; Question \n007;{QUOTED}\n;\nT;Two?".replace("\n", "\r\n")),
        ("q.csv", f"sep=;\nQuestion\n\nquestion;answer;\n{QUOTED};007;\nTwo?;T;\n\n"),
        ("q.tsv", f"question\tanswer\n{QUOTED}\t007\nTwo?\tT\n"),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(name, content):
    assert read(name, content) == CLEAN


def test_parquet_and_a_datasets_folder_give_the_clean_result():
    Path("folder").mkdir()
    pandas.DataFrame(ROWS).to_parquet("folder/test.parquet")
    for source in ("folder/test.parquet", "folder"):
        assert [
            (q.query, q.answers) for q in read_questions(source, split="test").questions
        ] == CLEAN
    with pytest.raises(pts.PtsError, match="--split"):
        read_questions("folder")


def test_numbers_become_the_text_that_a_person_would_write():
    rows = [{"query": "q", "answer": answer} for answer in (8.0, 100.0, 1e-7, 0, ["a", 2], None)]
    answers = [("8",), ("100",), ("0.0000001",), ("0",), ("a", "2"), ()]
    assert [found for _, found in read("q.jsonl", jsonl(rows))] == answers
    assert read("q.csv", "question;answer\nq;2,5\nr;1\xa0250,75") == [
        ("q", ("2.5",)),
        ("r", ("1250.75",)),
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"choices": ["x", "y"], "answer": 1},
        {"options": ["A) x", "B) y"], "answer": "B"},
        {"choices": ["x", "y"], "answer": "y"},
        {"choices": ["x", "y"], "answer": 2},
        {"choices": "['x' 'y']", "answer": "b"},
        {"A": "x", "B": "y", "answer": "B"},
        {"choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"},
    ],
)
def test_options_in_their_own_column_join_the_question(row):
    assert read("q.jsonl", jsonl([{"question": "Q?"} | row])) == [("Q?\nA. x\nB. y", ("B",))]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.jsonl", "", "it is empty"),
        ("q.json", "[]", "it is empty"),
        ("q.csv", "question,answer\n", "it is empty"),
        ("q.jsonl", '{"text": "q"}', r"columns are \['text'\].*--query-key"),
        ("q.csv", "text;gold\nq;1", r"columns are \['text', 'gold'\]"),
        ("q.jsonl", '{"question": "q"}\n{"question": "r', "line 2: the JSON is cut short"),
        ("q.jsonl", '{"question": "q"}\n{"answer": 1}', "line 2: its question is empty"),
        ("q.jsonl", '{"question": "q", "question": "r"}', "two different values"),
        ("q.jsonl", '{"question": ' + "[" * 5000, "nested more than 100"),
        ("q.json", '{"question": {"0": "q"}}', "not text"),
        ("q.csv", "question,answer\nOne, two?,3", "line 2: it has 3 cells"),
        ("q.csv", 'question,answer\n"Open,3\nq,4', "line 2: a quoted cell"),
        ("q.csv", "question;answer\nq;1,250", "decimals or thousands"),
        ("q.csv", "question,answer\nné,1".encode("cp1252"), "not UTF-8"),
        ("q.csv", "question,answer\nq,1".encode("utf-16"), "not UTF-8"),
        ("q.parquet", "text", "as Parquet"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(name, content, cause):
    with pytest.raises(pts.PtsError, match=cause):
        read(name, content)


def test_the_gold_column_outranks_a_models_output_and_may_be_an_object():
    rows = [{"question": "q", "response": "wrong", "answers": {"text": ["a", "a", "b"]}}]
    assert read("q.jsonl", jsonl(rows)) == [("q", ("a", "b"))]


def test_a_record_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(entries, "MAX_RECORD_CHARS", 100)
    with pytest.raises(pts.PtsError, match="line 1: it is over"):
        read("q.jsonl", jsonl([{"question": "q" * 200}]))


def test_a_sample_is_seeded_and_keeps_source_indices():
    Path("q.jsonl").write_text(jsonl({"question": f"q{n}"} for n in range(50)))
    first, again, other = (
        read_questions("q.jsonl", sample_size=9, max_examples=5, seed=seed) for seed in (1, 1, 2)
    )
    assert first.data_hash == again.data_hash != other.data_hash
    assert [q.query for q in first.questions] == [f"q{q.item_id}" for q in first.questions]
    assert len(first.questions) == 5


def test_a_large_file_is_read_only_as_far_as_it_is_needed(monkeypatch):
    monkeypatch.setattr("pts.ingest.questions._DECIDING_ROWS", 5)
    rows = [{"question": f"Q{n}?", "answer": n} for n in range(60)]
    write_jsonl("q.jsonl", rows)
    sample = read_questions("q.jsonl", sample_size=4, seed=1)
    assert [int(q.item_id) for q in sample.questions] == random.Random(1).sample(range(60), 4)
    assert [q.answers for q in sample.questions] == [(q.item_id,) for q in sample.questions]
    assert len(sample.source.entries) <= 5 + 4
    write_jsonl("q.jsonl", [*rows, "never read"])
    head = read_questions("q.jsonl", max_examples=8)
    assert [q.query for q in head.questions] == [f"Q{n}?" for n in range(8)]


def test_where_indices_start_is_decided_on_every_row_of_a_large_file(monkeypatch):
    monkeypatch.setattr("pts.ingest.questions._DECIDING_ROWS", 5)
    row = {"question": "Which?", "choices": ["red", "green", "blue"]}
    write_jsonl("q.jsonl", [*[row | {"answer": 1}] * 20, row | {"answer": 3}])
    assert read_questions("q.jsonl", max_examples=1).questions[0].answers == ("A",)
