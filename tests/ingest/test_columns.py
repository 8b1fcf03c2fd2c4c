"""Records converted by the column get the rows and the rejects that they get one at a time."""

import json
from pathlib import Path
from unittest import mock

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pts
from pts.ingest import batching, entries, event_columns, parallel
from pts.ingest.entries import Block
from pts.ingest.event_files import arrival
from pts.ingest.import_batch import ImportBatch
from pts.ingest.json_file import line_entries
from pts.schema.categories import EventClassifier
from tests import samples
from tests.benchmarks.importing import write_records
from tests.samples import jsonl, legacy_anchor, legacy_token, read_jsonl

SPAN = {"label": "s", "token_start": 3, "token_end": 9, **samples.COMMON}
EVENTS = [
    *samples.one_of_each(),
    samples.latent("c", -0.5, "jlens_cosine", position=-2, metadata={"rank": 1}),
    pts.DecisiveSpanEvent(event_id="s", prob_before=0, prob_after=1, **SPAN),
    pts.AnswerForkEvent(event_id="f", answer="7", answer_delta=0.5, is_gain=True, **SPAN),
]
SHAPES = [
    legacy_token(),
    legacy_token(rejected_token=" no", rejected_token_id=3, note={"a": [1, None]}),
    legacy_token(steering_vector=[0.5, 1], event_id="own", event_type="thought_anchor"),
    legacy_anchor(),
    legacy_anchor(sentence_category=None, sentence_embedding=[1e-7, 2.0], pivot_token=None),
    {key.title(): value for key, value in legacy_token().items()},
    *(event.to_dict() for event in EVENTS),
]
ODD = [
    *(None, "", " 7", "0.5", "NaN", "é\u2028\0", "\udc80", "2026-12-25 16:57:23", "latent"),
    *(0, 1, 5.0, 5.5, -1, 0.25, 2**31, 2**64, 1798212345, True, False, float("nan")),
    *([], ["a"], ["0.5", 1], {}, {"rank": True}, '{"rank": 2, "x": NaN}', '["a"]', "readout"),
]
OTHER_KEYS = ["extra", "score", "context_end", "run_id", "origin_run_id", "n_before", "loop_index"]


def both_ways(text):
    with mock.patch.object(event_columns, "_FEWEST", 1):
        by_column = event_columns.from_block("f", Block(1, text), "r").read_from(Block(1, text))
    lines = line_entries(Block(1, text).lines())
    return map(contents, (by_column, ImportBatch.of("r", (arrival("f", e) for e in lines))))


def contents(batch):
    rows = {kind: table.to_pylist() for kind, table in batch.tables.items()}
    for row in (row for own in rows.values() for row in own):
        row["metadata"] = json.dumps(json.loads(row["metadata"]))
        row["timestamp"] = None if row["sequence"] in batch.undated else row["timestamp"]
    return rows, batch.problems, batch.undated, list(map(batch.sources.of, range(len(batch))))


@st.composite
def files(draw):
    records = []
    for shape in draw(st.lists(st.sampled_from(SHAPES), min_size=1, max_size=2)):
        keys = draw(st.lists(st.sampled_from([*shape, *OTHER_KEYS]), max_size=2))
        absent = draw(st.lists(st.sampled_from(list(shape)), max_size=2))
        usual = {key: value for key, value in shape.items() if key not in absent}
        for _ in range(draw(st.integers(1, 4))):
            records.append(usual | {k: draw(st.sampled_from([shape.get(k), *ODD])) for k in keys})
    return jsonl(draw(st.permutations(records)))


@settings(max_examples=100)
@given(files())
def test_any_mix_of_odd_records_gives_the_same_rows_and_rejects(text):
    by_column, one_by_one = both_ways(text)
    assert by_column == one_by_one


def test_every_usual_shape_goes_by_the_column(monkeypatch):
    monkeypatch.setattr(event_columns, "arrival", None)
    by_column, one_by_one = both_ways(jsonl(SHAPES * 2))
    assert by_column == one_by_one
    assert sum(map(len, by_column[0].values())) == 2 * len(SHAPES)


@pytest.mark.parametrize(
    ("opening", "problem"),
    [
        ('{"query": "twice", ', "two different values"),
        ('{"a": {"b": 1, "b": 2}, ', "two different values"),
        ('{"a": ' + "[" * 101 + "]" * 101 + ", ", "nested more than"),
        ('{"a": "' + "[" * 101 + '", ', None),
        ('\n \n{"pivot_token": "first"}, {', None),
        ("{{", "not valid JSON"),
    ],
)
def test_odd_json_among_usual_lines_is_read_as_it_is_alone(opening, problem):
    line = json.dumps(legacy_token())
    by_column, one_by_one = both_ways(f"{line}\n{opening}{line[1:]}\n{line}")
    assert by_column == one_by_one
    assert [problem in found for found in by_column[1].values()] == [True] * bool(problem)


@given(
    st.lists(
        st.lists(st.sampled_from([*" 12+xé_:\n\v\x1c", "Wait", "case", "answer"]), max_size=5).map(
            "".join
        )
    )
)
def test_many_sentences_get_the_categories_that_each_gets_alone(odd):
    usual = ["Wait, no.", "So THE sum", "1\x1c+\v2", "échecké", "Case 2", "awaits", "\\boxed{1}"]
    texts, classifier = [*odd, *usual * 15], EventClassifier()
    assert classifier.classify_all(texts, "sentence") == [
        classifier.classify(text, "sentence") for text in texts
    ]


@pytest.mark.parametrize("name", ["a.json", "a.parquet"])
def test_arrays_and_parquet_go_by_the_column_too(name, cli, monkeypatch):
    records = [legacy_anchor(sentence_id=n, sentence=f"Line\n{n}") for n in range(9)]
    Path("a.json").write_text(json.dumps(records, indent=2))
    pandas.DataFrame(records).to_parquet("a.parquet")
    monkeypatch.setattr(event_columns, "arrival", None)
    assert "9 added" in cli("import", name).out
    ours = [event.to_dict() for event in pts.EventStorage("warehouse")]
    assert ours == [pts.from_any_record(record).to_dict() for record in records]


def test_other_processes_keep_the_order_and_the_lines_of_rejects(cli, sql, monkeypatch):
    monkeypatch.setattr(batching, "_BATCH_CHARS", 20_000)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    taken = mock.Mock(wraps=parallel._take)
    monkeypatch.setattr(parallel, "_take", taken)
    write_records(Path("many.jsonl"), 200)
    records = read_jsonl("many.jsonl")
    changed = json.dumps(records[3] | {"prob_before": 0.123})
    Path("many.jsonl").write_text(f"{jsonl(records[:60])}\n{changed}\n{{\n{jsonl(records[60:])}")
    assert "200 added, 0 already present, 2 rejected" in cli("import", "many.jsonl").out
    assert taken.called
    assert [e.context for e in pts.EventStorage("warehouse")] == [
        r["pivot_context"] for r in records
    ]
    assert sql("select line, raw from rejects order by line") == [
        {"line": 62, "raw": changed},
        {"line": 63, "raw": "{"},
    ]


@pytest.mark.parametrize(
    ("name", "command"), [("a.jsonl", ["import"]), ("a.csv", ["run", "--dataset"])]
)
def test_a_line_that_is_too_long_is_refused_by_its_number(name, command, cli, monkeypatch):
    monkeypatch.setattr(entries, "MAX_RECORD_CHARS", 2000)
    monkeypatch.setattr(batching, "_BATCH_CHARS", 1000)
    short = json.dumps(legacy_token()) if name == "a.jsonl" else "question,answer"
    Path(name).write_text(f"{short}\n" * 6 + "x" * 5000 + f"\n{short}\n")
    assert f"{name}, line 7: it is over" in cli(*command, name).error
