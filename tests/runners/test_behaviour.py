"""Outcomes with no gold answer: a pattern, and a judge behind either backend."""

from pathlib import Path

import pytest

from tests import thinker, toys
from tests.samples import read_jsonl, write_jsonl
from tests.scale.mock_server import MockServer

# With this prompt, a judge's last word is the response's last, and decides its verdict.
ASKED = ["--judge", "Is it eight? {response}", "--outcome-name", "eight"]
VERDICTS = {"yes": {toys.EOS: 1.0}, "no": {toys.EOS: 1.0}, "hmm": {toys.EOS: 1.0}}
JUDGE = toys.CHAIN | {"8": {"yes": 1.0}, "7": {"no": 1.0}, "<unk>": {"hmm": 1.0}} | VERDICTS


@pytest.fixture
def search(cli, markov_flags):
    write_jsonl("questions.jsonl", [{"prompt": "Go?"}])
    return lambda *flags: cli("run", *markov_flags, "--max-generations", 4, *flags)


def signs(sql, run="latest"):
    rows = sql(f"from pivotal_tokens where run_id = run_id_of('{run}')")
    return {row["label"].strip(): row["is_positive"] for row in rows if len(row["label"]) > 2}


def test_a_pattern_is_the_outcome_and_output_names_it(search, cli, sql):
    assert "--pattern or a --judge" in search("--outcome", "success").error
    printed = search("--pattern", "badly", "--outcome-name", "blunder").out
    assert signs(sql) == {"carry": False, "drop": True}
    shown = cli("show").out
    cli("plot", "--figure", "curve", "--top", 1, "--output", "curve.svg")
    assert "P(blunder)" in printed and "P(blunder)" in shown and "outcome blunder" in shown
    assert not any(word in printed + shown for word in ("wrong", "right", "success"))
    assert "success" not in Path("curve.svg").read_text()
    assert cli("replay").out == "exact\n"


def test_a_pattern_reads_a_cut_text_as_it_stands_unless_it_is_to_read_the_reply(cli, sql):
    write_jsonl("q.jsonl", [{"question": "Go?"}])
    flags = ["--model", thinker.save(thinker.chain_of(length=40)), "--dataset", "q.jsonl"]
    flags += [*thinker.SAMPLER, "--max-new-tokens", 30, "--min-prob", 1, "--max-prob", 1]
    cut = "from rollouts where finish_reason = 'length' and run_id = run_id_of('latest')"
    cli("run", *flags, "--pattern", "carrying")
    assert {(r["success"], r["is_forced"]) for r in sql(cut)} == {(True, False), (False, False)}
    cli("run", *flags, "--pattern", "carrying|Hence", "--read", "reply")
    assert {(r["success"], r["forced_text"].split()[1]) for r in sql(cut)} == {(True, "Hence")}


@pytest.mark.slow
def test_a_judge_gives_the_same_rows_here_and_on_a_server(search, cli, sql, monkeypatch):
    judged = [*ASKED, "--judge-model", toys.save(toys.markov_model(JUDGE), "judge")]
    assert search(*judged).code == 0
    assert signs(sql) == {"carry": True, "drop": False}
    rows = (
        "select seed, text, success, judge_reply from rollouts where run_id = run_id_of('latest')"
    )
    local = sql(f"{rows} order by seed")
    assert all(row["judge_reply"] == ("yes" if row["success"] else "no") for row in local)
    assert cli("replay").out == "exact\n"
    cli("export", "--format", "dpo", "--max-pairs", 1, "--output-path", "pairs.jsonl")
    (pair,) = read_jsonl("pairs.jsonl")
    assert pair["chosen"].strip() in ("carry", "8")
    with MockServer(JUDGE) as server:
        served = ["--judge-base-url", server.url, "--judge-served-model", "markov"]
        assert search(*judged, *served).code == 0
    assert sql(f"{rows} order by seed") == local
    assert "--judge-base-url" in cli("replay").error
    assert search(*judged, "--judge", "Eight? {response}", "--dry-run").code == 0
    assert len(sql("from runs where kind = 'search'")) == 3


def test_one_servers_key_never_goes_to_another(search, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    judged = [*ASKED, "--judge-model", toys.save(toys.markov_model(JUDGE), "judge"), "--dry-run"]
    with MockServer(toys.CHAIN, key="secret") as own, MockServer(JUDGE, key="secret") as other:
        flags = ["--backend", "openai", "--base-url", own.url, "--served-model", "markov"]
        flags += ["--judge-base-url", other.url, "--judge-served-model", "markov"]
        assert "PTS_JUDGE_API_KEY" in search(*judged, *flags).error
        monkeypatch.setenv("PTS_JUDGE_API_KEY", "secret")
        assert search(*judged, *flags).code == 0


def test_a_judges_failure_is_no_outcome(search, sql):
    mute = toys.save(toys.markov_model(JUDGE | {"7": {"hmm": 1.0}}), "judge")
    assert "neither yes nor no" in search(*ASKED, "--judge-model", mute).out
    assert {row["success"] for row in sql("from rollouts")} == {True, None}
    assert not sql("from events")


def test_a_run_is_regraded_by_a_pattern_or_a_judge(cli, sql, markov_flags):
    cli("run", *markov_flags, "--max-examples", 1, "--max-generations", 4)
    cli("regrade", "--pattern", "7$")
    assert signs(sql) == {"carry": False, "drop": True}
    said = cli("regrade", *ASKED, "--judge-model", toys.save(toys.markov_model(JUDGE), "judge"))
    assert "P(eight)" in said.out and "\n0 of " in said.out


def test_calibrate_gives_the_agreement_with_a_users_labels(cli):
    marks = [("8", True)] * 4 + [("8", "no")] + [("7", 0)] * 3 + [("7", "TRUE")] * 2
    rows = [{"question": "Go?", "response": f"Hence {d}", "mine": mark} for d, mark in marks]
    rows += [{"question": "Go?", "response": "Hence 8"}, rows[0] | {"response": "Eh"}]
    flags = ["--traces", write_jsonl("t.jsonl", rows), "--label-key", "mine"]
    judge = ["--judge-model", toys.save(toys.markov_model(JUDGE), "judge")]
    report = cli("calibrate", *flags, *ASKED, *judge, "--format", "json").json
    counts = [report[name] for name in ("traces", "agreed", "false_yes", "false_no", "unlabelled")]
    assert counts == [10, 7, 1, 2, 1] and report["kappa"] == pytest.approx(0.4)
    assert [row["line"] for row in report["disagreements"] + report["failures"]] == [5, 9, 10, 12]
    assert "7 of 11 labels" in cli("calibrate", *flags, "--pattern", "8").out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--pattern", "("], "no regular expression"),
        (["--pattern", "a", "--judge", "b"], "one outcome"),
        (["--read", "reply"], "is for --pattern"),
        (["--pattern", "a", "--forced-curve"], "--read reply"),
    ],
)
def test_mistakes_are_named(search, flags, words):
    assert words in search(*flags).error
