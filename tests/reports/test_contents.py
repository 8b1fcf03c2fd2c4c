"""What a report holds: its numbers, its runs and its subsets."""

import json
from pathlib import Path

import pytest

import pts
from pts.reports import html_report
from pts.reports.contents import open_contents
from pts.schema.records import Audit
from pts.store.duck import fetch
from pts.store.warehouse import Warehouse
from tests.reports import warehouses
from tests.reports.warehouses import data_of, pivot, records_of, store_run, trace
from tests.samples import latent, legacy_token, token, write_jsonl


def rounded(row):
    return {name: round(value, 9) if type(value) is float else value for name, value in row.items()}


def test_each_exhibit_is_just_what_its_sql_gives(cli):
    warehouses.copy_every_kind()
    warehouses.store_hostile()
    with open_contents(Warehouse()) as contents:
        pages = contents.run_pages(contents.runs)
        pages += contents.traces(99).items + contents.loose_events(99).items
    exhibits = [e for page in pages for own in page.exhibits for e in (own, *own.variants)]
    # The last of each kind is a hostile one, where there is one.
    chosen = {e.name: e for e in exhibits[::-1]}, {e.name: e for e in exhibits}
    assert len(chosen[0]) == 26
    connection = pts.connect()
    for exhibit in {e.sql: e for kinds in chosen for e in kinds.values()}.values():
        expected = [rounded(exhibit.key | row) for row in exhibit.rows]
        assert list(map(rounded, fetch(connection, exhibit.sql))) == expected, exhibit.sql
    assert cli("sql", chosen[0]["curve"].sql).code == 0


def test_a_chain_that_two_runs_found_is_shown_once(every_run, cli):
    run_id = every_run()["all"]

    def chains():
        with open_contents(Warehouse(), [run_id]) as contents:
            return [len(f.chains) for page in contents.traces(9).items for f in page.findings]

    before = chains()
    assert cli("link", "--run", run_id).code == 0
    assert chains() == before and any(before)


def test_the_rollouts_of_each_side_give_the_events_own_rates():
    warehouses.copy_every_kind()  # adaptive, bisected and regraded
    with open_contents(Warehouse()) as contents:
        findings = [found for page in contents.traces(99).items for found in page.findings]
    assert len(findings) == 14
    for found in findings:
        assert [side["side"] for side in found.sides] == ["before", "after"]
        for side in found.sides:
            assert side["rollouts"] == found.event[f"n_{side['side']}"]
            assert side["successes"] / side["rollouts"] == found.event[f"prob_{side['side']}"]
            right, wrong = side["successes"], side["rollouts"] - side["successes"]
            outcomes = [True] * min(2, right) + [False] * min(2, wrong)
            assert [example["success"] for example in side["examples"]] == outcomes


def test_a_trace_page_has_its_tokens_marks_chain_and_a_grid_for_each_scale():
    warehouses.store_hostile()
    with open_contents(Warehouse()) as contents:
        page, other = contents.traces(9).items
    assert (tuple(page.tokens), other.tokens) == (warehouses.TOKENS, ["Plain", " words"])
    spans = [
        (f.event["event_id"], f.event["token_start"], f.event["token_end"]) for f in page.findings
    ]
    assert spans == [("sentence", 2, 7), ("up", 4, 5), ("down", 7, 8)]
    (chain,) = page.findings[1].chains
    assert (chain["lead"], chain["token_prob_delta"], chain["sentence_prob_delta"]) == (
        1,
        0.75,
        0.3,
    )
    assert [exhibit.chart for exhibit in page.exhibits] == [
        "curve",
        "readout_cosine",
        "readout_score",
    ]
    assert {row["token"] for row in page.exhibits[2].rows} == {" So"}


def test_an_enrichments_offsets_are_placed_by_their_source():
    on = trace(1, "abcdef")
    store_run("a1", [on, pivot(on, 4, "p", 0, 1)])
    before = {"trace_id": on.trace_id, "metadata": {"source_event_id": "p"}}
    store_run("e1", [latent("l", position=-3, **before)], kind="enrich", source_run_id="a1")
    store_run("z9", [token("unrelated")])
    for name in ("a1", "e1"):
        with open_contents(Warehouse(), [name]) as contents:
            assert list(contents.statuses) == ["a1", "e1"]
            assert contents.loose_events(9).items == []
            ((grid,),) = (page.exhibits for page in contents.traces(9).items)
        assert [(row["position"], row["token"]) for row in grid.rows] == [(3, "b")]


def test_an_import_shows_the_events_that_an_earlier_one_stored(cli):
    write_jsonl("a.jsonl", [legacy_token(" One"), legacy_token(" Two")])
    write_jsonl("b.jsonl", [legacy_token(" Two")])
    cli("import", "a.jsonl", "b.jsonl")
    assert cli("report", "latest").code == 0
    data = data_of()
    assert [found["event"]["label"] for found in data["events"]] == [" Two"]
    assert [run["counts"] for run in data["runs"]] == [{"stored_earlier": 1}]
    assert [row["label"] for row in records_of(data["exhibits"][0])] == [" Two"]
    cli("import", write_jsonl("c.jsonl", [legacy_token(" Two"), legacy_token(" Three")]))
    cli("report", "latest")
    pivots, *others = data_of()["exhibits"]
    assert pivots["caption"].startswith("2 distinct effects") and others
    assert all("leaves out 1 event that an earlier run" in other["caption"] for other in others)


def test_a_pivot_that_any_audit_ruled_out_is_flagged(cli):
    store_run("a1", [token("likely", 0, 0.9), token("rare")], kind="import")
    verdicts = [
        Audit(run_id="b2", event_id=name, token_prob=chance, threshold=0.2, reason=None)
        for name, chance in (("likely", 0.99), ("rare", 0.1))
    ]
    store_run("b2", verdicts, kind="audit")
    for run in ("b2", "a1"):
        cli("report", run)
        assert [found["event"]["is_ruled_out"] for found in data_of()["events"]] == [True, None]
    assert "ruled out the 1 marked" in data_of()["exhibits"][0]["caption"]
    assert cli("show", "a1").out.count("An audit ruled this pivot out") == 1


@pytest.mark.parametrize(
    ("model", "depths", "loops"),
    [
        ({"train_max_depth": 2}, [3, 4], [3, 4]),
        ({"train_max_depth": 3, "train_depths": [1, 3]}, [2, 4], [4]),
        ({}, [], []),
    ],
)
def test_held_out_depths_and_loops_come_from_the_training(cli, model, depths, loops):
    rows = [f"e{d},{d},{t},T,,T" for d in range(1, 5) for t in range(1, 5)]
    header = "example_id,task_depth,loop,prediction,intermediate_target,final_target"
    Path("trajectories.csv").write_text("\n".join([header, *rows]))
    Path("summary.json").write_text(json.dumps({"status": "complete", "model": model}))
    assert cli("import", "trajectories.csv").code == cli("report").code == 0
    exhibits = {exhibit["name"]: exhibit for exhibit in data_of()["exhibits"]}
    cells = records_of(exhibits["heatmap"])
    assert sorted({cell["task_depth"] for cell in cells if cell["held_out_depth"]}) == depths
    assert sorted({cell["loop_index"] for cell in cells if cell["held_out_loop"]}) == loops
    assert ("does not record its training" in exhibits["heatmap"]["caption"]) == (not model)
    assert "not repair or damage" in exhibits["repair"]["caption"]


def test_a_large_run_shows_its_strongest_and_says_so(cli, monkeypatch):
    traces = [trace(n, "ab") for n in range(6)]
    pivots = [pivot(on, 0, f"p{n}", 0, n / 10) for n, on in enumerate(traces)]
    store_run("a1", [*traces, *pivots, *(token(f"t{n}", 0, n / 30) for n in range(25))])
    store_run("a2", [weak := trace(9, "ab", "a2"), pivot(weak, 0, "weak", 0, 0.01)])
    monkeypatch.setattr(html_report, "MOST_TRACES", 3)
    monkeypatch.setattr(html_report, "MOST_EVENTS", 2)
    told, data = cli("report").err, data_of()
    assert [page["findings"][0]["event"]["event_id"] for page in data["traces"]] == [
        "p5",
        "weak",
        "p4",
    ]
    assert [found["event"]["label"] for found in data["events"]] == ["t24", "t23"]
    assert "3 of 7 traces" in data["subsets"]["traces"] in told
    assert "2 of 25 events" in data["subsets"]["events"] in told
    assert any("20 largest of 26 distinct" in exhibit["caption"] for exhibit in data["exhibits"])
    cli("report", "--trace", "0001")
    assert [page["trace"]["trace_id"] for page in data_of()["traces"]] == ["trace_0001"]
    assert "no trace of these runs matches 'ff'" in cli("report", "--trace", "ff").error


def test_what_does_not_fit_is_left_out_and_counted(cli, monkeypatch):
    long, short = trace(1, "a" * 5000), trace(2, "ab")
    store_run("a1", [long, short, pivot(long, 0, "p", 0, 1)])
    monkeypatch.setitem(html_report._BYTES, "traces", 5000)
    assert "1 of 2 traces" in cli("report").err
    assert [page["tokens"] for page in data_of()["traces"]] == [["a", "b"]]


def test_a_long_traces_grid_keeps_the_positions_before_its_findings():
    on = trace(1, "a" * 200)
    lens = {"trace_id": on.trace_id}
    latents = [latent(f"l{n}", n / 300, position=n, **lens) for n in range(2, 202)]
    store_run("a1", [on, pivot(on, 20, "p", 0, 1), *latents])
    with open_contents(Warehouse()) as contents:
        ((grid,),) = (page.exhibits for page in contents.traces(1).items)
    assert [row["position"] for row in grid.rows] == [*range(14, 22), *range(90, 202)]
    assert "120 of 200 positions" in grid.caption


def test_mistakes_are_named(cli):
    assert "no warehouse" in cli("report").error
    warehouses.store_hostile()
    assert ".html or .md" in cli("report", "--output", "report.pdf").error
    assert "no run matches 'zz'" in cli("report", "zz").error
    assert not list(Path().glob("report*"))
