"""What stands behind a search's events: decisions, curves, sentence measures and regrading."""

import json
import math
import shutil
from pathlib import Path

import pytest

import pts
from pts.reports.queries import rows_of, template
from pts.runners.backends.local.sampler import LocalSampler
from tests import toys
from tests.samples import write_jsonl

MEASURED = "event_type, trace_id, position, prob_before, prob_after, n_before, delta_low"
GRADERS = """
def seven(response): return "7" in response
def thinks(response): return "think" in response
def broken(response): raise RuntimeError("judge is down")
"""


@pytest.fixture
def run(cli, markov_flags):
    def run(*flags):
        result = cli("run", *markov_flags, "--max-examples", 1, *flags)
        assert result.code == 0, result.err
        return result

    Path("graders.py").write_text(GRADERS)
    return run


@pytest.fixture
def measured(sql):
    both = "(from pivotal_tokens union all by name from thought_anchors)"
    return lambda: sql(
        f"select {MEASURED} from {both} where run_id = run_id_of('latest') order by all"
    )


def test_each_event_can_be_worked_out_from_the_batches_that_its_decision_names(run, sql):
    run("--num-samples", 30)
    rows = sql("""
        with batches as (
            select prefix_id, avg(success::int) as rate, count(*) as n
            from rollouts where purpose = 'estimate' group by all
        )
        select prob_before = b.rate and prob_after = a.rate and a.n = 30 and b.n = 30 as agrees,
            verdict, e_value > 20 as is_strong, decisions.label = pivotal_tokens.label as is_same
        from pivotal_tokens inner join decisions using (event_id)
        inner join batches as b on b.prefix_id = before_prefix_id
        inner join batches as a on a.prefix_id = after_prefix_id""")
    assert len(rows) == len(sql("from pivotal_tokens")) >= 10
    assert {tuple(row.values()) for row in rows} == {(True, "confirmed", True, True)}
    (question,) = sql("from questions")
    (spent,) = sql("select sum(rollouts) as n from searches")
    searched = len(sql("from rollouts where purpose = 'search'"))
    assert (question["baseline_samples"], searched) == (30, 30 + spent["n"])


def test_the_stored_curve_follows_the_chain(run, sql):
    run("--num-samples", 300)
    points = sql("from success_curves inner join traces using (trace_id) where label != ' <eos>'")
    assert len(points) == 10 * 8
    for point in points:
        truth = toys.success_probability(point["label"].strip())
        assert list(toys.CHAIN)[point["token_ids"][point["position"]]] == point["label"].strip()
        assert point["prob"] == pytest.approx(truth, abs=0.06)
        assert point["prob_low"] <= truth <= point["prob_high"]


def test_a_trace_out_of_budget_is_unresolved_and_the_run_says_so(run, sql):
    out = run("--max-rollouts", 103, "--max-generations", 1).out
    assert "and 1 unresolved" in out and "1 of 1 trace may hold more" in out
    assert "--max-rollouts" in out
    assert sql("select status, events, rollouts from searches") == [
        {"status": "unresolved", "events": 0, "rollouts": 3}
    ]


def test_the_sentence_measures_have_the_chains_values(run, sql):
    run("--granularity", "sentence", "--num-samples", 1000, "--measure-sentences", "all")
    assert len(sql("from sentence_importance")) == len(sql("from sentences")) == 30
    row = sql("from sentence_importance where label = ' Then carry properly.'")[0]
    expected = {
        "smoothed_resampling_kl": 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1),
        "smoothed_counterfactual_kl": 0.8 * math.log(9),
        "resampling_importance_accuracy": 0.4,
        "resampling_importance_kl": 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1),
        "counterfactual_importance_accuracy": -0.8,
        "counterfactual_importance_kl": 0.8 * math.log(9),
        "different_trajectories_fraction": 0.5,
        "overdeterminedness": 0.998,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=0.17)
    first = sql("from sentence_importance where sentence_index = 0")[0]
    assert (first["event_id"], first["resampling_importance_kl"]) == (
        None,
        pytest.approx(0, abs=0.01),
    )
    pairs = {
        (r["label"], r["later_label"]): r["dependence"] for r in sql("from sentence_dependence")
    }
    assert pairs[" We think first.", " Then carry properly."] == pytest.approx(0, abs=0.07)
    assert pairs[" Then carry properly.", " Hence 8"] == pytest.approx(0.45, abs=0.08)
    within = {"run_id": [row["run_id"]]}
    shifts = rows_of(pts.connect(), template("sentence_shifts"), within)
    sizes = [shift["smoothed_resampling_kl"] for shift in shifts]
    assert sizes == sorted(sizes, reverse=True) and sizes[0] > 0.4 > 0.01 > sizes[-1]


def test_a_sentence_that_comes_back_is_resilient_and_counts_once_it_stays_away(run, sql):
    """Put off, the carrying still comes three times in four. Without it the answer is mostly 7."""
    carry = {"Carry": {"the": 1.0}, "the": {"one.": 1.0}, "one.": {"8": 1.0}}
    chain = {"<unk>": {"Carry": 0.5, "Hmm.": 0.5}, "Hmm.": {"Carry": 0.75, "7": 0.2, "8": 0.05}}
    chain |= carry | {word: {toys.EOS: 1.0} for word in ("7", "8", toys.EOS)}
    write_jsonl("t.jsonl", [{"question": "Question 0?", "response": "Carry the one. 8"}])
    flags = ["--model", toys.save(toys.markov_model(chain), "m"), "--traces", "t.jsonl"]
    flags += ["--granularity", "sentence", "--measure-sentences", "all"]
    query = "from sentence_importance where sentence_index = 0 order by samples"
    run(*flags, "--num-samples", 1500)
    run(*flags, "--num-samples", 12)
    few, many = sql(query)
    expected = {
        "counterfactual_importance_accuracy": -0.2,
        "counterfactual_pp_accuracy": -0.8,
        "return_share": 0.75,
        "resilience": 4,
        "answered_absent": 1500 / 8,
    }
    assert {name: many[name] for name in expected} == pytest.approx(expected, rel=0.2)
    assert many["smoothed_counterfactual_pp_kl"] > 3 * many["smoothed_counterfactual_kl"] > 0
    assert (
        few["counterfactual_pp_kl"]
        is few["counterfactual_pp_accuracy"]
        is few["resilience"]
        is None
    )


def test_answers_are_told_apart_by_value_and_missing_ones_are_left_out(cli, sql, markov_flags):
    ends = {word: {toys.EOS: 1.0} for word in ("8", "1000", "$1,000.00", "dunno", toys.EOS)}
    chain = {
        "<unk>": {"Yes.": 0.5, "No.": 0.5},
        "Yes.": {"8": 0.5, "1000": 0.5},
        "No.": {"8": 0.25, "$1,000.00": 0.25, "dunno": 0.5},
    }
    flags = ["--model", toys.save(toys.markov_model(chain | ends), "m"), "--num-samples", 1000]
    flags += ["--granularity", "sentence", "--measure-sentences", "all", "--skip-embeddings"]
    cli("run", *markov_flags, *flags, "--max-examples", 1)
    row = sql("from sentence_importance where label = ' No.'")[0]
    assert (row["answered_after"], row["accuracy_after"]) == pytest.approx((500, 0.5), rel=0.1)
    assert row["resampling_importance_kl"] < 0.01
    assert row["counterfactual_importance_kl"] is row["answered_different"] is None
    assert sql("from sentence_dependence") == []


@pytest.mark.parametrize("search", ["adaptive", pytest.param("bisect", marks=pytest.mark.slow)])
@pytest.mark.parametrize("intervention", ["remove_sentence", "replace_sentence"])
def test_regrading_samples_nothing(search, intervention, run, cli, sql, measured, monkeypatch):
    run("--granularity", "all", "--search", search, "--intervention", intervention)
    source, events = cli("runs", "latest").json, measured()
    monkeypatch.delattr(LocalSampler, "sample")

    assert "\n0 of " in cli("regrade", "--oracle", "short").out
    assert measured() == events

    assert cli("regrade", "--oracle", "graders.py:seven").code == 0
    manifest = cli("runs", "latest").json
    assert (manifest["kind"], manifest["source_run_id"]) == ("regrade", source["run_id"])
    assert len(events) >= 20
    for new, old in zip(measured(), events, strict=True):
        assert (new["trace_id"], new["position"]) == (old["trace_id"], old["position"])
        assert new["prob_after"] == pytest.approx(1 - old["prob_after"])
        assert new["prob_before"] == pytest.approx(1 - old["prob_before"])
    assert "already complete" in cli("regrade", "--oracle", "graders.py:seven").err
    assert len(sql("from traces")) == 10


def test_regrading_drops_what_no_longer_matters_and_flags_what_now_may(run, cli, sql, measured):
    run("--num-samples", 200)
    out = cli("regrade", "--oracle", "graders.py:thinks").out
    assert measured() == []
    assert "run the search with this grader" in out
    latest = "where run_id = run_id_of('latest')"
    verdicts = {row["label"]: row["verdict"] for row in sql(f"from decisions {latest}")}
    assert verdicts.items() >= {(" think", "undecided"), (" carry", "rejected")}
    assert {row["status"] for row in sql(f"from searches {latest}")} == {"unresolved"}


@pytest.mark.slow
def test_pairs_of_a_regraded_run_follow_its_own_grader(run, cli):
    run("--num-samples", 200)
    cli("regrade", "--oracle", "graders.py:seven")
    cli("export", "--format", "dpo", "--run", "latest", "--output-path", "pairs.jsonl")
    pairs = [json.loads(line) for line in Path("pairs.jsonl").read_text().splitlines()]
    assert {(p["chosen"], p["rejected"]) for p in pairs} - {(" 7", " 8")} == {(" drop", " carry")}


def test_regrading_says_what_stops_it(run, cli, sql, markov_folder):
    shutil.copytree(markov_folder, "mine")
    run("--model", "mine")
    shutil.move("mine", "moved")
    other = toys.save(toys.random_model("gpt2"), "other")
    assert "cannot load the model mine" in cli("regrade", "--oracle", "short").error
    assert (
        "does not give this run's text"
        in cli("regrade", "--oracle", "short", "--model", other).error
    )
    assert (
        "judge is down" in cli("regrade", "--oracle", "graders.py:broken", "--model", "moved").error
    )
    assert "no grader 'vibes'" in cli("regrade", "--oracle", "vibes").error
    assert cli("regrade", "--oracle", "short", "--model", "moved").code == 0
    assert len(sql("select distinct run_id from rollouts")) == 2
