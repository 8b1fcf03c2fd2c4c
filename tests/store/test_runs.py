"""Naming, retracting and listing runs, and keeping one run's files and faults from another's."""

import gc
import json
import shutil
from pathlib import Path

import pytest

import pts
from pts.schema.records import Manifest
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer
from tests.samples import legacy_token, loop_event, read_jsonl, store, token, write_jsonl

A, B, C = (letter * 32 for letter in "abc")
EXPORT = ["export", "--format", "causal_events", "--output-path", "out.jsonl"]


def begin(run_id, **fields):
    return RunWriter(Writer(Warehouse()), Manifest(run_id=run_id, **{"kind": "search"} | fields))


@pytest.fixture
def three():
    """C adds to A."""
    store("warehouse", A, [token("a")])
    store("warehouse", B, [token("b")])
    with begin(C, kind="enrich", source_run_id=A) as run:
        run.add(token("c"), unit=0)


def labels(sql, where="true"):
    return "".join(r["label"] for r in sql(f"select label from events where {where} order by 1"))


def test_a_name_goes_wherever_an_id_does(three, cli, sql):
    assert (
        "named base; tagged x, y"
        in cli("runs", "bb", "--name", "base", "--tag", "x", "--tag", "y").out
    )
    cli("runs", "base", "--untag", "y")
    assert cli("runs", "base").json["tags"] == ["x"]
    assert labels(sql, "run_id = run_id_of('base')") == "b"
    assert sql("select label from events", "--run", "base") == [{"label": "b"}]
    assert [event.label for event in pts.EventStorage("warehouse").filter(run_id="base")] == ["b"]
    assert cli(*EXPORT, "--run", "base").code == 0
    assert [record["label"] for record in read_jsonl("out.jsonl")] == ["b"]
    assert [row["run_id"] for row in cli("runs", "tag:x", "--format", "json").json] == [B]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["aa", "--name", "base"], "has that name"),
        (["aa", "--name", "bb"], "taken for another"),
        (["aa", "--name", "latest"], "taken for another"),
        (["aa", "--name", "b" * 12], "taken for another"),
        (["aa", "--tag", "a b"], "no name or tag"),
        (["aa", "--untag", "z"], "has no tag"),
        (["--retract"], "which run"),
        (["aa", "--reason", "x"], "goes with --retract"),
    ],
)
def test_a_label_that_would_mislead_is_refused(three, cli, arguments, words):
    cli("runs", "bb", "--name", "base")
    assert words in cli("runs", *arguments).error


def test_a_retracted_run_and_its_dependents_leave_every_default_until_restored(three, cli, sql):
    before = {file: file.read_bytes() for file in Path("warehouse").rglob("*.parquet")}
    assert C[:12] in cli("runs", "aa", "--retract", "--reason", "wrong grader").out
    assert all(file.read_bytes() == content for file, content in before.items())
    assert (labels(sql), labels(sql, "run_id = run_id_of('latest')")) == ("b", "b")
    assert cli("runs", "latest").json["run_id"] == B
    assert cli(*EXPORT).code == 0
    assert [record["label"] for record in read_jsonl("out.jsonl")] == ["b"]
    assert [row["run_id"] for row in cli("runs", "--format", "json").json] == [B]
    assert cli("runs", "--all").out.count("retracted") == 2
    assert cli("runs", "aa").json["retracted_for"] == "wrong grader"
    assert sql("select label, run_status from events", "--run", "aa") == [
        {"label": "a", "run_status": "retracted"}
    ]
    assert f"Run {A[:12]} is retracted" in cli("show", "aa").out
    for refused in ([*EXPORT, "--run", "cc"], ["sql", "select run_id_of('aa')"]):
        assert "--restore" in cli(*refused).error
    with pytest.raises(pts.PtsError, match="is retracted"), begin(A):
        pass
    assert "restore that first" in cli("runs", "cc", "--restore").error
    assert cli("verify").code == 0
    cli("runs", "aa", "--restore")
    assert labels(sql) == "abc"


def test_an_import_keeps_the_events_that_it_shares_with_a_retracted_one(cli, sql):
    write_jsonl(
        "bad.jsonl",
        [legacy_token("x", dataset_id="bad", note=1), legacy_token("y"), legacy_token("z")],
    )
    write_jsonl("other.jsonl", [legacy_token("x"), legacy_token("w")])
    cli("import", "bad.jsonl", "other.jsonl")
    bad, other = (row["run_id"] for row in sql("from runs order by run_number"))
    assert sql("select label from events order by 1", "--run", other) == [
        {"label": "w"},
        {"label": "x"},
    ]
    assert len(pts.Run.open(other).df("pivotal_tokens")) == 2
    cli("runs", bad, "--retract")
    assert labels(sql) == labels(sql, f"run_id = '{other}'") == "wx"
    storage = pts.EventStorage("warehouse")
    assert [event.label for event in storage.filter(run_id=other)] == ["x", "w"]
    own = pts.from_any_record(legacy_token("x"))
    assert storage.get(own.event_id).to_dict() == own.to_dict()
    assert cli("compact", "--drop", bad, "--to", "copy").code == 0
    assert [event.label for event in pts.EventStorage("copy").filter(run_id=other)] == ["x", "w"]
    write_jsonl("mended.jsonl", [legacy_token("y", prob_before=0.5)])
    assert "1 added" in cli("import", "mended.jsonl").out
    assert "stored some of these events again" in cli("runs", bad, "--restore").error
    assert cli("verify").code == cli("verify", "--warehouse", "copy").code == 0


def test_an_imported_export_outlives_the_search_that_it_came_from(every_run, cli):
    run_id = every_run()["token"]
    cli(*EXPORT, "--run", run_id)
    cli("import", "out.jsonl")
    cli("runs", run_id, "--retract")
    cli("compact", "--keep", "latest", "--to", "copy")
    assert cli("verify", "--warehouse", "copy").code == 0
    for folder in ("warehouse", "copy"):
        events = pts.EventStorage(folder).filter(run_id="latest")
        assert [event.to_dict() for event in events] == [
            pts.from_any_record(r).to_dict() for r in read_jsonl("out.jsonl")
        ]


def test_a_retraction_takes_the_runs_that_read_it_among_others(every_run, cli, sql):
    run_ids = every_run()
    assert {row["kind"] for row in sql("from runs", "--run", run_ids["audit"])} == {
        "audit",
        "import",
    }
    (paired,) = sql("select events.run_id from pairs join events using (event_id) limit 1")
    for run_id in (paired["run_id"], run_ids["enrich"]):
        cli("runs", run_id, "--retract")
    hidden = {row["run_id"] for row in sql("from runs where status = 'retracted'")}
    assert {run_ids["pairs"], run_ids["link"]} < hidden
    assert run_ids["token"] not in hidden
    assert cli("import", "warehouse", "--warehouse", "merged").code == 0
    assert cli("verify", "--warehouse", "merged").code == 0


def test_the_list_gives_what_differs_and_folds_a_study(cli):
    for run_id, temperature in ((A, 0.6), (B, 1.0)):
        settings = {"temperature": temperature, "top_k": 20, "batch_size": temperature}
        with begin(run_id, settings=settings):
            pass
    for number in range(4):
        with begin(f"{number}" * 32, kind="fit", settings={"study_id": "s"}):
            pass
    _, _, first, second, study = cli("runs").out.splitlines()
    assert (first.split()[-1], second.split()[-1]) == ("temperature=0.6", "temperature=1.0")
    assert "top_k" not in first
    assert study.split()[1:4] == ["study", "4", "complete"]
    assert len(cli("runs", "--format", "json").json) == 6


def test_a_run_that_was_interrupted_or_killed_has_not_failed(cli, sql):
    with pytest.raises(KeyboardInterrupt), begin(A):
        raise KeyboardInterrupt
    begin(B).mark("failed", "interrupted")  # as the first release stored it
    begin(C).mark("running")
    with pytest.raises(ZeroDivisionError), begin("d" * 32):
        print(1 / 0)
    with begin("e" * 32):
        statuses = [row["status"] for row in cli("runs", "--format", "json").json]
    assert statuses == [*["interrupted"] * 3, "failed", "running"]
    assert sql(f"select status, error from runs where run_id = '{B}'") == [
        {"status": "interrupted", "error": None}
    ]


def test_a_run_from_python_records_the_command_that_repeats_it(
    markov_flags, markov_folder, cli, monkeypatch
):
    monkeypatch.setattr("sys.argv", ["train.py", "--key", "secret"])
    run = pts.run(
        model=markov_folder,
        dataset="questions.jsonl",
        max_examples=1,
        max_generations=1,
        temperature=1,
        top_k=0,
        top_p=1,
        min_p=0,
        name="first",
        tag=["x"],
    )
    program, *words = run.manifest["command"].split()
    assert (program, words[0], "secret" in words) == ("pts", "run", False)
    assert f"Run {run.run_id[:12]} is already complete" in cli(*words).err
    assert (run.manifest["name"], run.manifest["tags"]) == ("first", ["x"])


def test_an_open_connection_sees_later_runs_and_a_transaction_does_not(cli):
    store("warehouse", A, [token("a")])
    connection = pts.connect()
    query = "select count(*), min(label) filter (run_id = run_id_of('latest')) from pivotal_tokens"
    relation, cursor = connection.sql(query), pts.connect().cursor()
    gc.collect()
    connection.begin()
    assert connection.execute(query).fetchall() == [(1, "a")]
    store("warehouse", B, [token("b")])
    for _ in range(20):
        assert cursor.execute(query).fetchall() == [(2, "b")]
    assert connection.execute(query).fetchall() == [(1, "a")]
    connection.commit()
    assert relation.fetchall() == cursor.execute(query).fetchall() == [(2, "b")]
    cli("runs", "bb", "--retract")
    assert connection.execute(query).fetchall() == [(1, "a")]


def files_of(run_id, but=()):
    return [f for f in Path("warehouse").rglob(f"r-{run_id}/*") if f.parts[1] not in but]


def test_a_query_on_one_run_opens_no_file_of_another(every_run):
    run_ids = every_run()
    views = ["findings", "where_decided", "success_curves", "rollouts", "events", "decisions"]
    wanted = [(run_ids["all"], view) for view in (*views, "sentences")]
    wanted += [
        (run_ids["sweep"], view) for view in ("accuracy_heatmap", "repair_damage", "survival")
    ]
    connection = pts.connect()

    def counts():
        query = "from {} where run_id = run_id_of('{}')"
        return [
            len(connection.execute(query.format(view, run_id)).fetchall())
            for run_id, view in wanted
        ]

    before = counts()
    assert 0 not in before
    for name in run_ids.keys() - {"all", "sweep"}:
        for file in files_of(run_ids[name], but=["runs", "run_labels"]):
            file.write_bytes(bytes(file.stat().st_size))
    assert counts() == before


HARMS = {
    "cut": lambda files: files[0].write_bytes(b"PAR1"),
    "zeroed": lambda files: files[0].write_bytes(bytes(files[0].stat().st_size)),
    "deleted": lambda files: [shutil.rmtree(folder) for folder in {f.parent for f in files_of(A)}],
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_run_stops_only_what_needs_it(harm, cli, sql):
    store("warehouse", A, [token("a")])
    store("warehouse", B, [token("b")])
    HARMS[harm](files_of(A, but=["runs"]))
    assert labels(sql, f"run_id = '{B}'") == labels(sql, "run_id = run_id_of('latest')") == "b"
    assert cli(*EXPORT, "--run", B).code == cli("report", "--run", B).code == 0
    store("warehouse", C, [token("c")])
    for needs_it in (["sql", "select count(label) from pivotal_tokens"], EXPORT, ["report"]):
        assert f"run {A[:12]} is damaged" in cli(*needs_it).error
    with pytest.raises(Exception, match=A):
        pts.connect().sql("select count(label) from events").fetchall()
    statuses = [row["status"] for row in cli("runs", "--format", "json").json]
    assert statuses == ["damaged", "complete", "complete"]
    assert cli("compact", "--drop", A, "--to", "copy").code == 0
    assert cli("runs", A, "--retract").code == cli("verify").code == 0
    assert labels(sql) == "bc"


def test_a_run_is_linked_and_read_though_another_is_damaged(every_run, cli, sql):
    run_ids = every_run()
    chains = "select * exclude (run_id) from chains where run_id = run_id_of('{}') order by all"
    expected = sql(chains.format(run_ids["all"]))
    for file in files_of(run_ids["token"], but=["runs", "run_labels"]):
        file.write_bytes(b"PAR1")
    linked = cli("link", "--run", run_ids["all"])
    assert linked.code == 0 and "2 links" in linked.out
    assert sql(chains.format("latest"), "--run", "latest") == expected != []
    assert "is damaged" in cli("link").error


def test_named_sweeps_are_compared_though_another_is_damaged(cli, sql):
    for run_id in (A, B, C):
        store("warehouse", run_id, [loop_event(pts.ReadoutEvent, run_id, task_depth=1)])
    files_of(C, but=["runs"])[0].write_bytes(b"PAR1")
    assert sql("select run_id from compare_to_reference('aa', ['bb'])") == [{"run_id": B}]
    assert sql("select loops from compare_sweeps('aa', 'bb')") == [{"loops": 1}]
    assert "is damaged" in cli("sql", "from compare_to_reference('aa')").error


def test_a_damaged_manifest_is_a_damaged_run(three, cli, sql):
    for file in Path("warehouse/runs", f"r-{B}").iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    assert sql("select distinct run_status from events where label = 'b'") == [
        {"run_status": "damaged"}
    ]
    assert json.loads(cli("runs", "aa").out)["status"] == "complete"
