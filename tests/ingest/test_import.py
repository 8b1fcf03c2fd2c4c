import json
import tempfile
from pathlib import Path

import pandas
import pytest
from hypothesis import given, settings

import pts
from pts.ingest import batching, importer, parallel
from pts.ingest.import_batch import ImportBatch
from pts.store import writer
from tests.samples import (
    event_lists,
    jsonl,
    latent,
    legacy_anchor,
    legacy_token,
    one_of_each,
    read_jsonl,
    write_jsonl,
)

EVERYTHING = ["--format", "causal_events", "--min-prob-delta", 0]
BAD_LINES = {
    '{"pivot_token": "cut sh': "cut short",
    json.dumps(legacy_token("x", prob_after=1.5)): "prob_after is 1.5",
    json.dumps(latent("l").to_dict() | {"prob_delta": 0.1}): "cannot have prob_delta",
    json.dumps(legacy_token(prob_after=0.5)): "already has prob_after 0.75, not 0.5",
    "  not json ": "not valid JSON",
    "[1, 2]": "not an object",
    '{"chosen": "a", "rejected": "b"}': "DPO pair",
    '{"pivot_token": "x", "deep": ' + "[" * 200 + "]" * 200 + "}": "nested",
}


@pytest.fixture(autouse=True)
def _in_one_process(monkeypatch):
    monkeypatch.setattr(parallel, "_ALONE", 10**6)


def parquet_files():
    return sorted(Path("warehouse").rglob("*.parquet"))


def test_the_real_legacy_files(cli, sql, outside_data):
    folder = outside_data("legacy")
    assert (
        "11 added, 12 already present, 0 rejected"
        in cli("import", folder / "pivotal_tokens.jsonl").out
    )
    assert "0 added, 4 already present" in cli("import", folder / "steering.jsonl").out
    assert len(sql("from events")) == 11
    original = read_jsonl(folder / "steering.jsonl")
    vectors = [e.metadata.get("steering_vector") for e in pts.EventStorage("warehouse")]
    assert all(record["steering_vector"] in vectors for record in original)
    whole = ["--format", "steering", "--include-harmful", "--output-path", "s.jsonl"]
    assert cli("export", "--run", "latest", *whole).code == 0
    first = {(r["pivot_context"], r["pivot_token"]): r for r in reversed(original)}
    exported = read_jsonl("s.jsonl")
    assert len(exported) == len(first)
    for record in exported:
        assert record.items() >= first[record["pivot_context"], record["pivot_token"]].items()
    assert "1 added" in cli("import", folder / "thought_anchors.jsonl").out
    assert "DPO pair" in cli("import", folder / "dpo.jsonl").error


@settings(max_examples=3)
@given(event_lists)
def test_jsonl_to_warehouse_to_jsonl_returns_every_field(cli, events):
    records = [event.to_dict() for event in (*events, *one_of_each())]
    records[0]["run_id"] = "elsewhere"
    with tempfile.TemporaryDirectory() as folder:
        # The second file overlaps the first, and gives the same events other unmeasured fields.
        twins = [
            r | {"tags": ["\udc80"], "metadata": {"k": 1}, "category": "c"} for r in records[1::2]
        ]
        for content in (records, twins[::-1]):
            write_jsonl("in.jsonl", content)
            assert "0 rejected" in cli("import", "in.jsonl", "--warehouse", folder).out
        for run, content in zip(
            cli("runs", "--warehouse", folder, "--format", "json").json,
            (records, twins[::-1]),
            strict=True,
        ):
            flags = ["--warehouse", folder, "--run", run["run_id"], "--output-path", "out.jsonl"]
            assert cli("export", *EVERYTHING, *flags).code == 0
            assert read_jsonl("out.jsonl") == content


@pytest.mark.parametrize("batch", [2, 10_000])
def test_bad_lines_are_kept_verbatim_and_the_rest_import(cli, sql, monkeypatch, batch):
    monkeypatch.setattr(batching, "_BATCH_RECORDS", batch)
    monkeypatch.setattr(writer, "_INDEX_FROM", 1 if batch == 2 else 1000)
    lines = [json.dumps(legacy_token()), *BAD_LINES, json.dumps(legacy_anchor())]
    Path("e.jsonl").write_bytes("\n".join(lines).encode() + b'\n{"pivot_token": "\xe9"}')
    assert (
        f"2 added, 0 already present, {len(BAD_LINES) + 1} rejected" in cli("import", "e.jsonl").out
    )
    *rejects, undecodable = sql("from rejects order by line")
    assert [(r["file"], r["line"], r["raw"]) for r in rejects] == [
        ("e.jsonl", number, line) for number, line in enumerate(BAD_LINES, start=2)
    ]
    for reject in rejects:
        assert BAD_LINES[reject["raw"]] in reject["reason"]
    assert "UTF-8" in undecodable["reason"]
    before = parquet_files()
    assert "0 added, 2 already present" in cli("import", "e.jsonl").out
    assert parquet_files() == before


def test_strict_stores_nothing_if_any_line_of_any_file_is_bad(cli, monkeypatch):
    monkeypatch.setattr(batching, "_BATCH_RECORDS", 1)
    monkeypatch.setattr(writer, "_INDEX_FROM", 1)
    write_jsonl("good.jsonl", [legacy_token(), legacy_anchor()])
    write_jsonl("clash.jsonl", [legacy_token("x"), legacy_token(prob_before=0.5)])
    assert "clash.jsonl, line 2" in cli("import", "good.jsonl", "clash.jsonl", "--strict").error
    assert parquet_files() == []
    assert not list(Path("warehouse/staging").iterdir())
    assert "2 added" in cli("import", "good.jsonl", "--strict").out


def test_small_batches_do_not_each_scan_all_that_came_before(cli, monkeypatch):
    monkeypatch.setattr(batching, "_BATCH_RECORDS", 2)
    monkeypatch.setattr(writer, "_INDEX_FROM", 3)
    monkeypatch.setattr(writer.Writer, "_matching", None)
    write_jsonl("e.jsonl", [legacy_token(str(n)) for n in range(8)])
    monkeypatch.setattr(writer.Writer, "unstored", lambda self, table, run_id, rows, units: rows)
    assert "8 added" in cli("import", "e.jsonl").out


def test_an_interrupted_import_resumes_without_duplicates(cli, sql, monkeypatch):
    monkeypatch.setattr(batching, "_BATCH_RECORDS", 2)
    write_jsonl("e.jsonl", [legacy_token(str(n)) for n in range(5)])
    commit = ImportBatch.commit

    def interrupted(*arguments, first_index):
        if first_index:
            raise KeyboardInterrupt
        commit(*arguments, first_index=first_index)

    with monkeypatch.context() as patch:
        patch.setattr(ImportBatch, "commit", interrupted)
        assert cli("import", "e.jsonl").code == 130
    assert sql("select distinct run_status from events") == [{"run_status": "interrupted"}]
    assert "3 added, 2 already present" in cli("import", "e.jsonl").out
    assert [e.label for e in pts.EventStorage("warehouse")] == list("01234")


def test_later_files_add_their_links_and_vectors_to_a_known_event(cli):
    event = pts.from_any_record(legacy_token())
    write_jsonl("a.jsonl", [legacy_token()])
    write_jsonl("b.jsonl", [legacy_token(steering_vector=[1.0], prob_delta=0.5 + 1e-11)])
    write_jsonl("c.jsonl", [event.to_dict() | {"linked_event_ids": ["absent"], "category": "own"}])
    cli("import", "a.jsonl", "b.jsonl", "c.jsonl")
    storage = pts.EventStorage("warehouse")
    (whole,) = storage
    assert (whole.metadata["steering_vector"], whole.linked_event_ids) == ([1.0], ["absent"])
    assert storage.summary()["num_links"] == 1
    assert len(storage.filter(category="own")) == 0
    assert len(storage.filter(run_id="latest", category="own")) == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("e.jsonl", "\n", "it is empty"),
        ("e.jsonl", '{"question": "q", "answer": 1}', "it is a question"),
        ("e.jsonl", '{"a": 1}', "the keys ['a']"),
        ("e.jsonl", "<html>", "not valid JSON"),
        ("e.csv", "pivot_token\nx", "looks like CSV"),
        ("e.jsonl.gz", "plain", "Not a gzipped file"),
    ],
)
def test_a_file_with_no_usable_record_says_what_it_looks_like(cli, name, content, cause):
    Path(name).write_text(content)
    assert cause in cli("import", name).error
    assert parquet_files() == []


def test_an_array_that_is_cut_short_keeps_its_whole_records(cli, sql):
    Path("e.json").write_text(json.dumps([legacy_token(), legacy_anchor()], indent=1)[:-40])
    assert "1 added, 0 already present, 1 rejected" in cli("import", "e.json").out
    assert sql("select line from rejects") == [{"line": 17}]


def test_a_folder_and_a_datasets_source_import(cli, sql, monkeypatch):
    Path("results/deep").mkdir(parents=True)
    write_jsonl("results/a.jsonl", [legacy_token()])
    pandas.DataFrame([legacy_anchor()]).to_parquet("results/deep/b.parquet")
    assert cli("import", "results").out.count("1 added") == 2
    # Without the folder rule, the same name goes through `datasets` as a hub name would.
    Path("hub").mkdir()
    write_jsonl("hub/train.jsonl", [legacy_token(), legacy_token("new")])
    monkeypatch.setattr(importer, "_RECORD_SUFFIXES", ())
    assert "1 added, 1 already present" in cli("import", "hub").out
    assert sql("select distinct timestamp from events") == [{"timestamp": "2026-12-25T16:57:23"}]


def test_migrate_writes_what_loading_gives_and_keeps_rejects(cli):
    records = [
        legacy_token("\ud83d"),
        legacy_anchor(),
        legacy_token("\ud83d", steering_vector=[2.0]),
    ]
    Path("old.jsonl").write_text(jsonl(records) + "oops\n")
    result = cli("migrate", "--input-path", "old.jsonl", "--output-path", "new/e.jsonl")
    assert "2 events, with 1 repeat" in result.out
    migrated = read_jsonl("new/e.jsonl")
    assert migrated == [event.to_dict() for event in pts.EventStorage("old.jsonl")]
    assert (migrated[0]["label"], migrated[0]["metadata"]["steering_vector"]) == ("\ud83d", [2.0])
    assert read_jsonl("new/e.jsonl.rejects.jsonl")[0]["raw"] == "oops"
    assert not Path("warehouse").exists()
    assert (
        "never changed"
        in cli("migrate", "--input-path", "old.jsonl", "--output-path", "old.jsonl").error
    )


def test_a_run_refuses_to_store_ids_that_were_imported(cli, markov_flags):
    cli("run", *markov_flags, "--warehouse", "first", "--output-path", "e.jsonl")
    assert "0 added" in cli("import", "e.jsonl", "--warehouse", "first").out
    cli("import", "e.jsonl")
    assert "already imported" in cli("run", *markov_flags).error
