"""`pts import` of a warehouse, and `pts compact` of chosen runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pts
from pts.schema.records import Manifest
from pts.store.comparison import compare_run
from pts.store.run_writer import RunWriter
from pts.store.runs import list_runs, units_done
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer
from tests.samples import anchor, legacy_token, store, token, write_jsonl

A, B = "a" * 32, "b" * 32


def state(folder="warehouse"):
    return sorted(Path(folder).rglob("*.parquet"))


def labels(folder="warehouse", **only):
    return "".join(event.label for event in pts.EventStorage(folder).filter(**only))


def test_every_kind_of_run_merges_whole_and_once_and_replays(every_run, cli):
    run_ids = every_run()
    Path("warehouse").rename("theirs")
    store("warehouse", A, [token("own")])
    theirs = list_runs(Warehouse("theirs"))
    assert f"{len(theirs)} runs added, 0 already present" in cli("import", "theirs").out
    assert cli("verify").code == 0
    ours = list_runs(Warehouse())
    assert [run | {"run_number": 0} for run in ours[1:]] == [r | {"run_number": 0} for r in theirs]

    def rows(warehouse):
        return sum(s.rows for s in Warehouse(warehouse).segments() if s.run_id != A)

    assert rows("warehouse") == rows("theirs")
    for name in ("all", "regrade", "sweep"):
        assert compare_run(Warehouse("theirs"), Warehouse(), run_ids[name]).difference is None
    assert cli("replay", run_ids["regrade"]).out == cli("replay", run_ids["token"]).out == "exact\n"
    before = state()
    assert f"0 runs added, {len(theirs)} already present" in cli("import", "theirs").out
    assert state() == before


def test_a_kept_run_brings_what_it_needs_and_a_dropped_one_takes_what_needs_it(every_run, cli):
    run_ids = every_run()
    source = cli("runs", run_ids["regrade"]).json["source_run_id"]
    cli("compact", "--keep", run_ids["regrade"], "--keep", "tag:first", "--to", "kept")
    kept = [run["run_id"] for run in list_runs(Warehouse("kept"))]
    assert kept == [run_ids["token"], source, run_ids["regrade"]]
    cli("compact", "--drop", source, "--to", "rest")
    rest = {run["run_id"] for run in list_runs(Warehouse("rest"))}
    assert (run_ids["token"] in rest, rest & {source, run_ids["regrade"]}) == (True, set())
    for folder in ("kept", "rest"):
        store(folder, A, [token("last")])
        assert cli("verify", "--warehouse", folder).code == 0
        assert list(pts.EventStorage(folder))[-1].label == "last"


def test_events_that_both_sides_imported_or_appended_are_stored_once(cli):
    write_jsonl("ours.jsonl", [legacy_token("x"), legacy_token("y")])
    write_jsonl("theirs.jsonl", [legacy_token("z"), legacy_token("x", note="theirs")])
    for folder, file, label in (("warehouse", "ours.jsonl", "p"), ("theirs", "theirs.jsonl", "q")):
        cli("import", file, "--warehouse", folder)
        pts.EventStorage(folder).add_events([token("s"), token(label)])
    run_id = list_runs(Warehouse("theirs"))[0]["run_id"]
    assert "2 runs added" in cli("import", "theirs").out
    assert (labels(), labels(run_id=run_id)) == ("xyspzq", "zx")
    assert next(iter(pts.EventStorage("warehouse"))).metadata["note"] == "theirs"
    before = state()
    assert "0 runs added" in cli("import", "theirs").out
    assert (state(), cli("verify").code) == (before, 0)


def test_a_run_that_went_further_there_is_finished_here(cli):
    for folder, units in (("warehouse", 1), ("theirs", 3)):
        with RunWriter(Writer(Warehouse(folder)), Manifest(run_id=A, kind="search")) as run:
            for unit in range(units):
                run.add(token(f"{unit}"), anchor("abc"[unit]), unit=unit)
            run.stopped_by = "--max-tokens" if units == 1 else None
    assert "1 run added" in cli("import", "theirs").out
    assert (labels(), units_done(Warehouse(), A)) == ("0a1b2c", 3)
    assert (cli("runs", A).json["status"], cli("verify").code) == ("complete", 0)


def test_what_cannot_be_merged_is_refused_whole_with_a_way_out(cli):
    store("theirs", B, [token("b")])
    store("theirs", A, [token("a")])
    store("warehouse", A, [token("a", before=0.5)])
    before = state()
    assert "with other results" in cli("import", "theirs").error
    assert "itself" in cli("import", "warehouse").error
    assert state() == before
    cli(
        "export",
        "--format",
        "causal_events",
        "--output",
        "b.jsonl",
        "--run",
        B,
        "--warehouse",
        "theirs",
    )
    cli("import", "b.jsonl")
    cli("compact", "--drop", A, "--to", "part", "--warehouse", "theirs")
    assert "--retract" in cli("import", "part").error
    cli("runs", "latest", "--retract")
    assert "1 run added" in cli("import", "part").out
    assert (labels(run_id=B), cli("verify").code) == ("b", 0)


def test_labels_come_along_and_retracted_runs_do_not(cli):
    for folder, run_id in (("warehouse", A), ("theirs", B), ("theirs", "c" * 32)):
        store(folder, run_id, [token(run_id[0])])
    cli("runs", A, "--name", "base")
    cli("runs", B, "--name", "base", "--tag", "x", "--warehouse", "theirs")
    cli("runs", "cc", "--retract", "--warehouse", "theirs")
    store("theirs", A, [token("a")])
    cli("runs", A, "--name", "mine", "--tag", "y", "--warehouse", "theirs")
    assert "loses its name base" in cli("import", "theirs").err
    assert [(run["name"], run["tags"]) for run in list_runs(Warehouse())] == [
        ("base", ["y"]),
        (None, ["x"]),
    ]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("step", [2, 4, 5, 9])
def test_a_kill_at_any_step_of_a_merge_loses_nothing(step, cli, monkeypatch):
    store("warehouse", A, [token("a")])
    store("theirs", B, [token("b"), anchor("c")])
    steps, fsync = iter(range(1, 99)), os.fsync

    def die(descriptor):
        if next(steps) == step:
            patch.setattr(Writer, "_settle", None)  # a killed process tidies nothing
            raise Killed
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", die)
        with pytest.raises((Killed, TypeError)):
            cli("import", "theirs")
    assert (labels() in ("a", "abc"), labels("theirs"), cli("verify").code) == (True, "bc", 0)
    assert cli("import", "theirs").code == 0
    assert (labels(), cli("verify").code) == ("abc", 0)


KILLED_WRITER = """
import os, pathlib
from pts.store.files import new_folder
with new_folder(pathlib.Path("copy")) as folder:
    (folder / "half").touch()
    os.kill(os.getpid(), 9)
"""


def test_the_next_write_removes_a_killed_ones_folder_and_not_a_live_ones(cli):
    from pts.store.files import new_folder

    store("warehouse", A, [token("a")])
    with new_folder(Path("live")) as live:
        subprocess.run([sys.executable, "-c", KILLED_WRITER], check=False)
        assert len(list(Path().glob(".*"))) == 2
        assert cli("compact", "--to", "copy").code == 0
        assert [folder.absolute() for folder in Path().glob(".*")] == [live.parent]
    assert sorted(path.name for path in Path().iterdir()) == ["copy", "live", "warehouse"]
