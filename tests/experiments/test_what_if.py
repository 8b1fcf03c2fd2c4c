"""`pts what-if` on chains, whose effects are known."""

import json
from pathlib import Path

import pytest

from pts.ingest.edits import read_edits
from tests import planted, thinker, toys
from tests.samples import write_jsonl
from tests.scale.mock_server import MockServer
from tests.toys import CHAIN

LOST = "We think first. Then drop badly. Thus 7"
LATEST = "where run_id = run_id_of('latest') order by experiment_index"


@pytest.fixture
def search(cli, markov_folder):
    def run(*flags, **trace):
        write_jsonl("t.jsonl", [{"question": "Go?", "answer": 8, "response": LOST} | trace])
        result = cli(
            "run", "--traces", "t.jsonl", "--model", markov_folder, *toys.UNTRUNCATED, *flags
        )
        assert result.code == 0, result.err

    return run


@pytest.fixture
def what_if(cli, sql):
    def run(*flags, view="experiments"):
        result = cli("what-if", "--num-samples", 400, *flags)
        assert result.code == 0, result.err
        run.out = result.out
        return sql(f"from {view} {LATEST}")

    return run


def other_model(name, changes, order=list):
    chain = CHAIN | changes
    return toys.save(toys.markov_model({word: chain[word] for word in order(chain)}), name)


@pytest.mark.slow
@pytest.mark.parametrize("is_served", [False, True])
def test_intervals_cover_the_exact_effects(is_served):
    found = planted.measured_and_true(3, is_served=is_served, questions=2, edits=12, samples=20)
    rows = [row for own in found.values() for row in own]
    assert all(found.values()) and sum(abs(row["truth"]) > 0.2 for row in rows) > 8
    assert sum(map(planted.is_covered, rows)) >= 0.85 * len(rows)


def test_an_edit_at_the_strongest_finding_gives_the_difference_and_both_sides_answers(
    search, what_if, sql, cli
):
    search()
    (row,) = what_if("--replace", "carry")
    assert (row["before_text"], row["after_text"], row["verdict"]) == (" drop", " carry", "raises")
    assert (row["prob_before"], row["prob_after"]) == pytest.approx((0.1, 0.9), abs=0.05)
    assert row["delta_low"] < 0.8 < row["delta_high"] and row["answer_delta"] is None
    shares = {(a["side"], a["answer"]): a["share"] for a in sql("from experiment_answers")}
    assert (shares["before", "8"], shares["after", "8"]) == (row["prob_before"], row["prob_after"])
    assert shares["after", "7"] == pytest.approx(1 - row["prob_after"])
    assert "Then« carry»" in what_if.out and "«7» " in what_if.out
    assert cli("show").out == what_if.out
    assert "already complete" in cli("what-if", "--num-samples", 400, "--replace", "carry").err
    assert cli("export", "--run", "latest", "--format", "kto", "--output", "k.jsonl").code == 0


def test_a_file_gives_many_edits_and_one_that_cannot_be_made_spoils_no_other(search, what_if):
    search(id="mine")
    Path("edits.csv").write_text(
        "My edits\n\nName;Trace;At;Replace;Insert After;Delete;Keep through\n"
        "swap;mine;drop;carry;;;\nlate;mine;badly.;;Hence;;\ncut;mine;drop;;;TRUE;\n"
        "kept;mine;drop;carry;;;badly.\nsame;mine;drop;drop;;;\nodd;mine;drop;zebra;;;\n"
    )
    rows = {row["name"]: row for row in what_if("--edits", "edits.csv")}
    effects = {name: rows[name]["prob_delta"] for name in ("swap", "late", "cut", "kept")}
    assert effects == pytest.approx({"swap": 0.8, "late": 0.8, "cut": 0.4, "kept": 0}, abs=0.08)
    assert (rows["kept"]["after_text"], rows["kept"]["verdict"]) == (" carry badly.", "small")
    assert rows["swap"]["before_prefix_id"] == rows["cut"]["before_prefix_id"]
    assert "changes nothing" in rows["same"]["reason"] and "cannot write" in rows["odd"]["reason"]
    assert "2 not measured" in what_if.out


def test_a_row_that_reads_like_a_total_is_an_edit():
    Path("e.csv").write_text("name,trace,at,replace\nsum,3f2a,9 - 8,9 + 8\n,3f2a,mean,7\n")
    assert [row.replace for _, row in read_edits("e.csv", pytest.fail)] == ["9 + 8", "7"]


def test_what_cannot_be_meant_is_refused_by_its_cause(search, cli):
    search(response=LOST.replace("think", "think think"))
    write_jsonl("float.jsonl", [{"at": "7", "replace": 8.0}])
    write_jsonl("empty.jsonl", [{"at": "7", "replace": "8"}, {"at": "7", "replace": ""}])
    for flags, cause in {
        ("--at", "think", "--delete"): "holds 'think' 2 times",
        ("--at", "Go?", "--delete"): "does not hold",
        ("--tokens", 0, 1, "--delete"): "they count the prompt",
        ("--replace", "8", "--delete"): "give one of",
        ("--replace", ""): "use --delete",
        ("--at", "drop", "--delete", "--keep-through", "We"): "does not follow",
        ("--at", toys.EOS, "--insert-after", "We"): "has ended",
        ("--at", "7", "--replace", "8", "--max-new-tokens", 4): "past --max-new-tokens",
        ("--trace", "1"): "no searched trace",
        ("--trace", "nope"): "no searched trace is 'nope'",
        ("token_evt_nope",): "no finding",
        ("--edits", "float.jsonl"): "line 1: its replace is 8.0, not text",
        ("--edits", "empty.jsonl"): "line 2: it has no edit",
        ("--checkpoints", "."): "no folder",
    }.items():
        assert cause in cli("what-if", "--num-samples", 2, *flags).error, flags


def test_no_effect_there_differs_from_never_visited(search, what_if):
    search("--num-samples", 400)
    mended = other_model("mended", {"Thus": CHAIN["Hence"]})
    (row,) = (r for r in what_if("--model", mended, view="remeasured") if r["label"] == " drop")
    assert (row["verdict"], row["change_low"] > 0.2) == ("small", True)
    assert (row["visit_share"], row["written_share"]) == pytest.approx((0.5, 0.5), abs=0.08)
    assert "differs from what was found" in what_if.out

    # Its vocabulary is in another order, so the stored ids would be other words.
    elsewhere = other_model("elsewhere", {"We": {"ponder": 1.0}}, order=sorted)
    (row,) = (r for r in what_if("--model", elsewhere, view="remeasured") if r["label"] == " drop")
    assert (row["verdict"], row["visit_share"]) == ("lowers", 0)
    assert row["change_low"] < 0 < row["change_high"]
    assert (row["chance_at_start"], row["chance_otherwise"]) == pytest.approx((0.5, 0.9), abs=0.07)


@pytest.mark.slow
def test_checkpoints_are_a_series_in_the_order_of_their_steps(search, what_if, cli, sql):
    search()
    for step, carries in ((1000, 0.9), (200, 0.7), (30, 0.5)):
        other_model(f"out/checkpoint-{step}", {"Then": {"carry": carries, "drop": 1 - carries}})
    what_if("--at", "drop", "--model", "out/checkpoint-1000")
    what_if("--at", "drop", "--checkpoints", "out")
    rows = sql("from remeasured order by prob_delta desc")
    assert [row["condition"] for row in rows] == [f"out/checkpoint-{n}" for n in (30, 200, 1000)]
    assert [row["prob_delta"] for row in rows] == pytest.approx([-0.4, -0.56, -0.72], abs=0.08)
    assert cli("plot", "--figure", "series", "--output", "series.svg").code == 0
    drawn = Path("series.svg").read_text()
    assert (
        drawn.index(">out/checkpoint-30<")
        < drawn.index(">out/checkpoint-200<")
        < drawn.index(">out/checkpoint-1000<")
    )


def test_another_prompt_comes_before_the_same_text(search, what_if, sql):
    search()
    what_if("--at", "drop", "--system-prompt", "ponder", "--prompt-template", "{question} Thus")
    query = "select distinct prefix_token_ids as ids from rollouts where purpose = 'experiment'"
    texts = {" ".join(list(CHAIN)[token] for token in row["ids"]) for row in sql(query)}
    ends = ("", " We think first. Then", " We think first. Then drop")
    assert texts == {f"ponder <unk> Thus{end}" for end in ends}


def test_weights_that_changed_under_their_name_are_not_taken_for_the_runs(search, cli):
    search("--model", other_model("m", {}))
    other_model("m", {"Thus": CHAIN["Hence"]})
    assert "not m as it is now" in cli("what-if").error
    assert cli("what-if", "--model", "m").code == 0


def test_with_no_gold_answer_it_follows_an_answer_on_that_scale(search, what_if):
    search(answer=None)
    row = what_if(view="remeasured")[0]
    assert row["prob_delta"] is None and row["found_delta"] is not None
    (row,) = what_if("--at", "drop", "--replace", "carry")
    assert (row["canonical_answer"], row["answer_delta"]) == ("7", pytest.approx(-0.8, abs=0.07))
    (row,) = what_if("--at", "drop", "--replace", "carry", "--answer", "8.0")
    assert (row["canonical_answer"], row["answer_delta"]) == ("8", pytest.approx(0.8, abs=0.07))


@pytest.mark.slow
def test_a_regrades_findings_keep_its_grader(search, what_if, cli):
    search()
    assert cli("regrade", "--pattern", "7").code == 0
    (row,) = what_if("--at", "drop", "--replace", "carry")
    assert row["prob_delta"] == pytest.approx(-0.8, abs=0.07) and "P(match)" in what_if.out
    assert json.loads(cli("runs", "latest").out)["outcome"] == "match"


def test_a_long_edit_has_the_originals_room_and_a_cut_is_never_an_effect(search, what_if, cli):
    search("--pattern", "Hence", answer=None)
    (row,) = what_if("--at", "first.", "--insert-after", "We think first. " * 4)
    assert (row["verdict"], row["forced_after"]) == ("small", 0)
    (row,) = what_if("--at", "Then", "--replace", "We", "--max-new-tokens", 9)
    assert (row["prob_after"], row["verdict"]) == (0, "forced")
    assert "matches the run's --pattern" in cli("what-if", "--at", "We", "--insert", "Hence").error
    assert "read no answer" in cli("what-if", "--at", "drop", "--answer", 8).error


def test_a_servers_run_is_not_measured_on_local_weights_unasked(search, cli):
    with MockServer(CHAIN) as server:
        served = ["--backend", "openai", "--base-url", server.url, "--served-model", "markov"]
        search(*served)
        assert ": raises it" in cli("what-if", "--replace", "carry", *served).out
        assert "sampled on a server" in cli("what-if").error
        assert "one model" in cli("what-if", *served, "--model", "a", "--model", "b").error


@pytest.mark.slow
def test_a_place_in_a_thought_is_found_under_another_familys_marks(search, what_if):
    first, second = list(thinker.MARKS)[:2]
    for family in (first, second):
        thinker.save(thinker.chain_of(family, length=40), family)
    opening, closing = thinker.MARKS[first]
    thought = " ".join(["briefly drop", *(f"w{n}{'.' * (n == 10)}" for n in range(17, 0, -1))])
    search(
        "--model", first, "--max-new-tokens", 64, response=f"{opening} {thought} {closing} Hence 7"
    )
    (row,) = what_if("--at", "drop", "--model", second)
    assert (row["after_text"].strip(), row["prob_delta"]) == ("drop", pytest.approx(-0.4, abs=0.1))
