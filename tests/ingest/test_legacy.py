import gzip
import io
import json
from pathlib import Path

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pts
from pts.ingest import json_file
from tests.samples import (
    json_values,
    jsonl,
    latent,
    legacy_anchor,
    legacy_token,
    read_jsonl,
    write_jsonl,
)

M, Q, C = "Qwen/Qwen3-0.6B", "What is 17 * 24?", "Let me compute 17 * 24."
RECORDS = [
    legacy_token(),
    legacy_token("né\u2028", steering_vector=[1.5]),
    legacy_anchor(),
    latent("l").to_dict(),
]


def load(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    storage = pts.EventStorage(name)
    assert storage.rejects == []
    return [event.to_dict() for event in storage]


def test_migrated_ids_follow_the_recipe():
    assert pts.from_any_record(legacy_token()).event_id == "token_evt_a78bbf132ffd"
    assert pts.from_any_record(legacy_anchor()).event_id == "sentence_evt_083a70fc8484"
    enriched = pts.make_latent_event(
        Q, C, " verify", 1, 0.8, 18, M, -2, source_event_id="token_evt_a78bbf132ffd"
    )
    assert enriched.event_id == "latent_evt_9f90eb76b03b"
    probed = pts.make_latent_event(Q, C, " verify", 1, 0.8, 18, M, 73)
    assert probed.event_id == "latent_evt_1db04daa653c"


def test_a_legacy_token_maps_field_by_field():
    event = pts.from_any_record(legacy_token(rejected_token=" So", novel={"a": 1}))
    assert (event.label, event.context, event.token_id, event.position) == (" Wait", C, 13824, None)
    assert (event.score, event.category) == (0.5, "self_correction")
    assert (event.intervention_type, event.tags) == ("append_token", ["token_pts", "migrated"])
    assert event.metadata == {
        "rejected_token": " So",
        "novel": {"a": 1},
        "pivot_context": C,
        "pivot_token": " Wait",
        "migrated_from": "v1_pivotal_token",
    }
    assert pts.to_legacy_pivotal_token(event) == legacy_token()


def test_a_legacy_anchor_maps_field_by_field():
    event = pts.from_any_record(legacy_anchor())
    assert (event.prob_before, event.prob_after, event.position) == (1.0, 0.25, 5)
    assert (event.category, event.confidence) == ("verification", 0.5)
    assert event.metadata["causal_dependencies"] == [3, 4]
    assert "importance_score" not in event.metadata
    assert pts.from_any_record(legacy_anchor(sentence_category=None)).category == "self_correction"


def test_defaults_fill_absent_keys_only_and_a_stored_delta_wins():
    bare = pts.from_any_record({"pivot_token": "x"})
    assert (bare.model_id, bare.query, bare.score, bare.prob_delta) == ("unknown", "", 0.0, None)
    nulls = pts.from_any_record(legacy_token(model_id=None, is_positive=None, prob_delta=None))
    assert (nulls.model_id, nulls.is_positive, nulls.prob_delta) == (None, None, 0.5)
    assert pts.from_any_record(legacy_token(prob_delta=0.4)).prob_delta == 0.4
    with pytest.raises(TypeError):
        pts.from_any_record("text")


def as_text(record):
    if isinstance(record, dict):
        return {key: as_text(value) for key, value in record.items()}
    if isinstance(record, list):
        return [as_text(value) for value in record]
    return record if record is None else str(record)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("e.jsonl", "\ufeff\r\n" + jsonl(RECORDS).replace("\n", "\r\n \r\n")),
        ("e.jsonl", jsonl(RECORDS[:2]) + "\ufeff" + jsonl(RECORDS[2:]).rstrip()),
        ("e.jsonl", "\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)),
        ("e.jsonl", "".join(json.dumps(record, indent=2) for record in RECORDS)),
        ("e.jsonl", "\n".join(json.dumps(record, indent=0) for record in RECORDS)),
        ("e.jsonl", jsonl(map(as_text, RECORDS))),
        ("e.jsonl", jsonl({k.upper(): v for k, v in record.items()} for record in RECORDS)),
        ("e.json", json.dumps(RECORDS)),
        ("e.json", json.dumps(RECORDS, indent=4)),
        ("e.json.gz", gzip.compress(json.dumps(RECORDS).encode(), mtime=0)),
    ],
    ids=range(10),
)
def test_files_as_people_save_them_give_the_clean_result(name, content):
    assert load(name, content) == load("clean.jsonl", jsonl(RECORDS))


@pytest.mark.filterwarnings("ignore:'epoch' date format")
@pytest.mark.parametrize("how", ["epoch", "iso", "nan", "parquet"])
def test_a_pandas_round_trip_of_a_mixed_file_gives_the_clean_result(how):
    clean = load("clean.jsonl", jsonl(RECORDS))
    frame = pandas.read_json(io.StringIO(jsonl(RECORDS)), lines=True)
    name = "e.parquet" if how == "parquet" else "e.jsonl"
    if how == "parquet":
        frame.drop(columns="metadata").to_parquet(name)
    elif how == "nan":
        Path(name).write_text(
            "\n".join(json.dumps(r, default=str) for r in frame.to_dict("records"))
        )
    else:
        frame.to_json(name, orient="records", lines=True, date_format=how)
    found = load(name, Path(name).read_bytes())
    for event in (*clean, *found):  # a table cannot tell an anchor's absent extras from null ones
        event["metadata"] = {k: v for k, v in event["metadata"].items() if v is not None}
    assert found == clean


@pytest.mark.parametrize(
    "spelling",
    [
        *("2026-12-25 16:57:23", "2026/12/25 16:57:23", "25.12.2026 16:57:23", "20261225T165723"),
        *("12/25/2026 4:57:23 PM", "Dec 25, 2026 16:57:23", "2026-12-25T16:57:23.000"),
        *(1798217843, 1798217843000, "1798217843"),
    ],
)
def test_timestamp_spellings(spelling):
    assert pts.from_any_record(legacy_token(timestamp=spelling)).timestamp == "2026-12-25T16:57:23"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"timestamp": "01/02/2026"}, "more than one date"),
        ({"timestamp": "soon"}, "not a date"),
        ({"timestamp": "2026-13-45T00:00:00"}, "not a date"),
        ({"prob_after": 75}, "prob_after is 75"),
        ({"prob_after": "0,75"}, "prob_after is '0,75'"),
        ({"prob_after": True}, "not a number"),
        ({"pivot_token_id": 1.5}, "token_id is 1.5"),
        ({"pivot_token_id": 2**40}, "token_id is"),
        ({"pivot_token": 7}, "not text"),
    ],
)
def test_a_doubtful_value_is_refused_by_name(fields, cause):
    with pytest.raises(pts.PtsError, match=cause):
        pts.from_any_record(legacy_token(**fields))


@given(
    st.lists(st.dictionaries(st.text(max_size=3), json_values), min_size=1),
    st.sampled_from([None, 1]),
)
def test_an_array_gives_back_its_records(records, indent):
    Path("a.json").write_text(json.dumps(records, indent=indent))
    assert [entry.value for entry in json_file.read_json(Path("a.json"))] == records


def test_loading_leaves_the_file_alone_and_saving_keeps_its_bad_lines(caplog):
    content = jsonl([legacy_token()]) + '{"pivot_token": "cut\n' + jsonl([legacy_anchor()])
    Path("e.jsonl").write_text(content)
    storage = pts.EventStorage(filepath="e.jsonl")
    assert (len(storage), Path("e.jsonl").read_text()) == (2, content)
    assert "line 2" in caplog.text
    storage.save()
    assert json.loads(Path("e.jsonl.rejects.jsonl").read_text())["raw"] == '{"pivot_token": "cut'


def test_a_second_save_keeps_the_first_ones_rejects():
    write_jsonl("e.jsonl", [legacy_token()])
    for line in ('{"cut A', '{"cut B'):
        Path("e.jsonl").write_text(Path("e.jsonl").read_text() + line)
        pts.EventStorage("e.jsonl").save()
    assert [r["raw"] for r in read_jsonl("e.jsonl.rejects.jsonl")] == ['{"cut A', '{"cut B']


def test_a_steering_row_keeps_its_id_and_kind():
    event = pts.from_any_record(legacy_token("So.", event_id="own", event_type="thought_anchor"))
    assert (event.event_id, event.granularity) == ("own", "sentence")


def test_the_reading_example_follows_links_and_tolerates_absent_ones():
    first = pts.make_latent_event(Q, C, " verify", 1, 0.83, 18, M, -2)
    pivot = pts.make_token_event(Q, C, " Wait", 1, 0.35, 0.67, M, schema_version="2.0")
    pivot.link_to(first.event_id, follows=True)
    pivot.link_to("absent", follows=True)
    storage = pts.EventStorage(filepath=write_jsonl("e.jsonl", [first.to_dict(), pivot.to_dict()]))
    (found,) = storage.filter(granularity="token", min_prob_delta=0.3, is_positive=True)
    assert [storage.get(other) for other in found.follows_event_ids] == [first, None]
