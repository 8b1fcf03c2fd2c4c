"""Spans and forks, from a file of traces to every command that takes a pivot."""

from pathlib import Path

import pytest

import pts
from tests import thinker, toys
from tests.samples import read_jsonl, write_jsonl
from tests.scale.mock_server import MockServer

CHAIN = toys.drifting_chain()
LOST = {"question": "What is 3 + 5?", "response": toys.DRIFTED}
GOLD = {"answer": 8}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return toys.save(toys.markov_model(CHAIN), tmp_path_factory.mktemp("drifting"))


@pytest.fixture
def explain(cli, folder):
    def run(record, *flags):
        traces = write_jsonl("t.jsonl", [record])
        result = cli("run", "--traces", traces, "--model", folder, *thinker.SAMPLER, *flags)
        assert result.code == 0, result.err
        return result

    return run


def fall_over(row):
    return 0.1 * row["label"].count("Down")


@pytest.mark.parametrize("scale", ["token", "sentence"])
def test_a_drift_is_where_a_wrong_answer_was_lost(explain, sql, cli, scale):
    result = explain(LOST | GOLD, "--granularity", scale, "--skip-embeddings")
    (span,), (place,) = sql("from findings"), sql("from where_decided")
    assert span["event_type"] == "decisive_span" and fall_over(span) >= 0.3
    assert span["delta_low"] < -fall_over(span) < span["delta_high"]
    assert (place["event_id"], place["is_lost"]) == (span["event_id"], True)
    assert (place["conclusion"], place["prob_at_start"]) == (
        "explained",
        pytest.approx(0.5, abs=0.1),
    )
    assert "1 decisive span." in result.out and "1 explained, 0 still" in result.out
    text = "select trace_text(traces, token_start, token_end) as text"
    assert sql(f"{text} from findings join traces using (trace_id)") == [{"text": span["label"]}]
    rates = sql("select avg(is_hit::int) as p from effect_rollouts group by side order by side")
    assert [row["p"] for row in rates] == [span["prob_after"], span["prob_before"]]
    shown = cli("show").out
    assert "⟨" in shown and "this is where it was lost" in shown
    opening = shown.splitlines()[0]
    assert opening.startswith("The answer was lost over") and opening in result.out.split("\n\n")[1]


@pytest.mark.slow
def test_a_span_is_regraded_enriched_exported_and_replayed(explain, sql, cli):
    explain(LOST | GOLD)
    (span,) = sql("from decisive_spans")
    assert cli("replay").out == "exact\n"
    assert cli("enrich").code == 0
    assert {row["source_event_id"] for row in sql("from latent_metatokens")} == {span["event_id"]}
    run = ["--run", span["run_id"], "--output-path", "out.jsonl"]
    assert "it is a decisive_span" in cli("export", "--format", "pivotal_tokens", *run).error
    assert cli("export", "--format", "causal_events", *run).code == 0
    assert cli("import", "out.jsonl", "--warehouse", "copy").code == 0
    for storage in map(pts.EventStorage, ("warehouse", "copy", "out.jsonl")):
        (event,) = storage.most_important(5)
        assert (event.token_end, event.prob_delta) == (span["token_end"], span["prob_delta"])
        assert not storage.filter(event_type="decisive_span", min_prob_delta=0.9).events
    assert cli("regrade", span["run_id"], "--pattern", "7").code == 0
    (again,) = sql("from decisive_spans where run_id = run_id_of('latest')")
    assert again["is_positive"] and again["label"] == span["label"]
    assert cli("regrade", span["run_id"], "--pattern", "first").code == 0
    assert sql("select conclusion from searches where run_id = run_id_of('latest')") == [
        {"conclusion": "still"}
    ]
    assert cli("verify").code == 0


def test_a_run_on_success_has_answer_curves_in_which_spellings_are_one(explain, sql):
    explain(LOST | GOLD)
    curves = sql("from answer_curves where generated_tokens = 0 order by answer")
    assert [(row["answer"], row["is_own"]) for row in curves] == [
        ("7", True),
        ("8", False),
        (None, False),
    ]
    assert [row["prob"] for row in curves] == pytest.approx([0.49, 0.5, 0.01], abs=0.12)
    totals = sql("select sum(prob) as total from answer_curves group by generated_tokens")
    assert [row["total"] for row in totals] == pytest.approx([1] * 10, abs=1e-5)
    assert not sql("from answer_curves where prob not between prob_low and prob_high")
    assert not sql("from answer_forks")


def test_with_no_gold_it_follows_answers_and_measures_no_success(explain, sql, cli):
    result = explain(LOST, "--forced-curve")
    assert "--outcome answer" in result.err and "1 answer fork." in result.out
    (fork,), (place,) = sql("from answer_forks"), sql("from where_decided")
    sign = {"7": 1, "8": -1}[fork["answer"]]
    assert (
        fork["delta_low"] < sign * fall_over(fork) < fork["delta_high"] and fall_over(fork) >= 0.3
    )
    assert (place["event_id"], place["success"], place["is_lost"]) == (
        fork["event_id"],
        None,
        False,
    )
    assert not sql("from rollouts where success is not null") + sql("from success_curves")
    assert not sql("from findings") + sql("from forced_answers where prob_high is not null")
    rates = sql("select avg(is_hit::int) as p from effect_rollouts group by side order by side")
    assert [row["p"] for row in rates] == [fork["answer_after"], fork["answer_before"]]
    assert "P(7)" in cli("show").out and cli("replay").out == "exact\n"
    assert "answers-" in cli("plot", "--format", "svg").out
    assert (
        cli("report", "--output", "r.md").code == 0 and "answer_delta" in Path("r.md").read_text()
    )


def test_a_fork_is_on_a_scale_of_its_own_wherever_events_go(explain, sql, cli):
    explain(LOST)
    (fork,) = sql("from answer_forks")
    assert cli("export", "--format", "causal_events", "--output-path", "out.jsonl").code == 0
    assert read_jsonl("out.jsonl")[0]["prob_delta"] is None
    assert cli("import", "out.jsonl", "--warehouse", "copy").code == 0
    for storage in map(pts.EventStorage, ("warehouse", "copy", "out.jsonl")):
        (event,) = storage.filter(min_prob_delta=0.99, min_answer_delta=0.1)
        assert (event.answer, event.answer_delta) == (fork["answer"], fork["answer_delta"])
        assert not storage.most_important() and not len(storage.filter(min_answer_delta=0.99))
    assert len(sql("from filter_events(min_prob_delta := 0.99)")) == 1
    assert not sql("from filter_events(min_answer_delta := 0.99)")
    assert "fork" in cli("show", "--warehouse", "copy").out
    assert cli("enrich").code == 0 and sql("from latent_metatokens")
    few = ["--max-events", 1, "--num-samples", 5, "--random-directions", 1]
    assert "--dataset" in cli("intervene", *few).error
    assert "0 of" in cli("regrade", fork["run_id"]).out
    assert len(sql("from answer_forks")) == 2
    assert cli("regrade", fork["run_id"], "--pattern", "8").code == 0
    (span,) = sql("from findings")
    assert (span["label"], span["is_positive"]) == (fork["label"], False)
    assert cli("verify").code == 0


def test_answers_can_be_followed_beside_a_gold_one_and_on_a_server(explain, sql):
    with MockServer(CHAIN, tokens_in_an_event=32) as server:
        at = ["--backend", "openai", "--base-url", server.url, "--served-model", "markov"]
        explain(LOST | GOLD, "--outcome", "answer", *at)
    assert len(sql("from answer_forks")) == 1 and sql("from success_curves")
    assert sql("select follows, success from searches") == [{"follows": "answer", "success": False}]


def test_a_question_that_always_gets_one_answer_is_skipped(cli):
    chain = {"<unk>": {"8": 1.0}, "8": {toys.EOS: 1.0}, toys.EOS: {toys.EOS: 1.0}}
    flags = ["--model", toys.save(toys.markov_model(chain), "sure")]
    flags += ["--dataset", write_jsonl("q.jsonl", [{"question": LOST["question"]}])]
    assert "50 of 50 answers were '8', over --max-prob" in cli("run", *flags).out
    assert "--search bisect cannot go with" in cli("run", *flags, "--search", "bisect").error
    assert "has no answers" in cli("run", *flags, "--outcome", "success").error


def explain_on(cli, chain, responses, *flags, **fields):
    chain |= {word: {toys.EOS: 1.0} for word in ("7", "8", "9", "um", toys.EOS)}
    records = [LOST | fields | {"response": response} for response in responses]
    flags = ["--model", toys.save(toys.markov_model(chain), "own"), *thinker.SAMPLER, *flags]
    assert cli("run", "--traces", write_jsonl("t.jsonl", records), *flags).code == 0


def test_a_step_that_two_answers_gain_from_decides_the_traces_of_both(cli, sql):
    chain = {"<unk>": {"go": 0.05, "stay": 0.95}, "go": {"7": 0.6, "8": 0.4}, "stay": {"9": 1.0}}
    explain_on(cli, chain, ["go 8", "go 7"])
    gains = sql("select answer from answer_forks where trim(label) = 'go' order by answer")
    assert gains == [{"answer": "7"}, {"answer": "8"}]


def test_a_fork_loses_an_answer_only_if_success_falls_across_it(cli, sql):
    chain = {"<unk>": {"left": 0.9, "right": 0.1}, "left": {"8": 0.9, "7": 0.1}}
    chain["right"] = {"so": 1.0}
    chain["so"] = {"9": 0.95, "7": 0.05}
    explain_on(cli, chain, ["left 7", "right so 7"], "--outcome", "answer", answer=8)
    rows = sql("from where_decided join traces using (trace_id) order by generation_index")
    assert [(row["label"], row["is_lost"]) for row in rows] == [(" 7", True), (" 7", False)]


def test_a_trace_that_turns_to_giving_no_answer_is_not_still(cli, sql):
    chain = {"<unk>": {"go": 0.55, "7": 0.15, "8": 0.15, "9": 0.15}, "go": {"um": 1.0}}
    explain_on(cli, chain, ["go um"])
    assert sql("select conclusion from searches") != [{"conclusion": "still"}]
