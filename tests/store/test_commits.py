import errno
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow.parquet as pq
import pytest

import pts
from pts.schema.records import Link
from pts.store.catalog import open_views
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer
from tests.samples import anchor, one_of_each, store, token

ROOT = Path(__file__).parents[2]


def ids(path="w"):
    with open_views(Warehouse.open(path), ["events"]) as connection:
        return sorted(row[0] for row in connection.sql("select event_id from events").fetchall())


def python(program):
    return subprocess.Popen([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": ROOT})


def test_stock_readers_open_the_segments():
    store("w", "r1", one_of_each())
    store("w", "r2", [token("u", 0.0, 0.4)])
    pattern = "w/events/pivotal_token/*/*.parquet"
    assert duckdb.sql(f"select prob_after from '{pattern}' order by 1").fetchall() == [
        (0.4,),
        (0.75,),
    ]
    assert sorted(pandas.read_parquet("w/events/pivotal_token").run_id) == ["r1", "r2"]
    assert polars.read_parquet(pattern).height == 2
    assert polars.read_parquet("w/events/readout/*/*.parquet")["seed"][0] == 2**64 - 1
    assert not any("score" in pq.read_schema(file).names for file in Path("w").rglob("*.parquet"))


def test_the_ledger_lists_every_segment_with_its_hash():
    store("w", "r", one_of_each())
    on_disk = {
        file.relative_to("w").as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in Path("w").rglob("*.parquet")
    }
    assert {segment.path: segment.sha256 for segment in Warehouse("w").segments()} == on_disk


def test_repeats_are_dropped_within_a_batch_and_against_the_store():
    writer = Writer(Warehouse("w"))
    link = Link(
        run_id="r",
        source_event_id="a",
        target_event_id="b",
        link_type="t",
        strength=1.0,
        evidence={},
    )
    assert writer.append("r", [token("a"), token("a"), link, link]) == 2
    assert writer.append("r", [token("a", timestamp="2027-01-01"), token("b"), link]) == 1
    assert ids() == ["a", "b"]


def test_a_changed_measurement_under_a_known_id_is_refused():
    writer = Writer(Warehouse("w"))
    writer.append("r", [token("a")])
    with pytest.raises(pts.PtsError, match=r"prob_after 0\.75, not 0\.5"):
        writer.append("r", [token("b"), token("a", after=0.5)])
    assert ids() == ["a"]


@pytest.mark.parametrize("step", range(1, 11))
def test_a_crash_at_any_step_leaves_a_commit_whole_or_absent(step):
    Writer(Warehouse("w")).append("r", [token("first")])
    crash = python(f"""
import itertools, os
from tests.samples import *
steps, fsync = itertools.count(1), os.fsync
os.fsync = lambda file: os._exit(9) if next(steps) == {step} else fsync(file)
Writer(Warehouse("w")).append("r", [token("t"), anchor("a"), latent("l")])
""")
    assert crash.wait() == 9
    assert ids() in (["first"], ["a", "first", "l", "t"])
    assert duckdb.sql("from read_parquet('w/**/*.parquet', union_by_name = true)").fetchall()
    Writer(Warehouse("w")).append("r", [token("t"), anchor("a"), one_of_each()[2]])
    assert ids() == ["a", "first", "l", "t"]
    assert len(list(Path("w").rglob("*.parquet"))) == 4
    assert not list(Path("w/staging").iterdir())


def test_a_torn_ledger_line_is_no_commit():
    store("w", "r", [token("a")])
    with Path("w/ledger.jsonl").open("a") as ledger:
        ledger.write('{"segments": [{"tab')
    assert ids() == ["a"]
    store("w", "s", [token("b")])
    assert ids() == ["a", "b"]


def test_a_full_disk_is_named_and_loses_nothing_committed(monkeypatch):
    store("w", "r", [token("a")])

    def full(descriptor):
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch, pytest.raises(pts.PtsError, match="No space left"):
        patch.setattr(os, "fsync", full)
        store("w", "s", [token("b")])
    assert ids() == ["a"]
    assert not list(Path("w/staging").iterdir())


def test_a_newer_format_is_refused():
    store("w", "r", [token("a")])
    Path("w/format.json").write_text(json.dumps({"format": 99}))
    for action in (lambda: pts.connect("w"), lambda: store("w", "s", [])):
        with pytest.raises(pts.PtsError, match=r"format 99.*upgrade pts"):
            action()


@pytest.mark.parametrize("name", ["st[1]", "st*", "st?", "it's", "run_id=9", "st1/../s?"])
def test_odd_folder_names_read_their_own_store(name):
    store("st1", "r", [token("other")])
    store(name, "r", [token("own")])
    assert pts.connect(name).sql("select event_id, run_id from events").fetchall() == [("own", "r")]
    storage = pts.EventStorage(name)
    assert (storage.get("own").event_id, storage.get("other")) == ("own", None)


def test_a_mistyped_path_is_not_an_empty_warehouse():
    Path("other").mkdir()
    Path("other/notes.txt").touch()
    for path in ("absent", "other"):
        with pytest.raises(pts.PtsError, match="no warehouse at"):
            pts.connect(path)
