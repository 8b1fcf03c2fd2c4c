"""Training records: their tokens, their labels and their splits. `make test-trl` trains on them."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pts.exports.splits import held_out_path, is_held_out
from pts.runners.models import loading
from tests import toys
from tests.samples import legacy_anchor, legacy_token, read_jsonl, write_jsonl

WORDS = list(toys.CHAIN)


def words_of(ids, words=WORDS):
    return [words[token] for token in ids]


@pytest.fixture
def export(cli):
    def run(form, *flags):
        result = cli("export", "--format", form, "--output-path", "out.jsonl", *flags)
        assert result.code == 0 and "pts.trl_trainer(" in result.err, result.err
        return read_jsonl("out.jsonl")

    return run


@pytest.fixture
def runs(every_run, monkeypatch):
    """With `monkeypatch`, nothing can load weights."""
    run_ids = every_run()
    monkeypatch.delattr(loading, "load_model")
    return {name: ["--run", run_id] for name, run_id in run_ids.items()}


def test_sentences_and_spans_get_confirmed_partners_with_their_ids(every_run, export):
    run_ids = every_run()
    (pair, *_) = export("dpo", "--run", run_ids["all"], "--granularity", "sentence")
    assert (pair["chosen"], pair["rejected"]) == (" Then carry properly.", " Then drop badly.")
    for key in ("prompt", "chosen", "rejected"):
        assert words_of(pair[f"{key}_ids"]) == pair[key].split()
    chain = toys.drifting_chain()
    spans = export("dpo", "--run", run_ids["spans"], "--granularity", "span", "--num-samples", 200)
    for pair in spans:
        chosen, rejected = (
            words_of(pair[f"{key}_ids"], list(chain)) for key in ("chosen", "rejected")
        )
        assert len(chosen) == len(rejected) > 1 and pair["rejected"] in toys.DRIFTED
        rates = [toys.success_probability(words[-1], chain) for words in (chosen, rejected)]
        assert rates[0] >= rates[1] + 0.19 and pair["metadata"]["event_type"] == "decisive_span"
        assert [pair["metadata"][f"prob_{key}"] for key in ("chosen", "rejected")] == pytest.approx(
            rates, abs=0.1
        )


def test_kto_labels_each_finding_by_its_direction(runs, export):
    rows = export("kto", *runs["all"]) + export("kto", *runs["given"])
    assert {row["metadata"]["event_type"] for row in rows} == {"pivotal_token", "thought_anchor"}
    for row in rows:
        prompt, completion = words_of(row["prompt_ids"]), words_of(row["completion_ids"])
        assert (prompt, completion) == (row["prompt"].split(), row["completion"].split())
        assert row["label"] == (
            toys.success_probability(completion[-1]) > toys.success_probability(prompt[-1])
        )


def test_kto_of_a_file_has_no_ids_and_can_be_balanced(export):
    hurts = legacy_token("b", prob_before=0.9, prob_after=0.1, prob_delta=-0.8)
    write_jsonl("old.jsonl", [legacy_token("a"), legacy_token("c"), hurts, legacy_anchor()])
    rows = export("kto", "--input-path", "old.jsonl", "--balance")
    assert sorted((row["label"], row["prompt_ids"]) for row in rows) == [
        (False, None),
        (True, None),
    ]


def test_steps_take_the_chance_after_them_from_the_curve(runs, export, cli):
    (row,) = export("stepwise", *runs["given"], "--step-threshold", 0.3)
    assert row["completions"] == [" We think first.", " Then drop badly.", " Thus 7"]
    assert row["labels"] == [True, False, False]
    assert row["values"] == pytest.approx([0.5, 0.1, 0], abs=0.08)
    assert row["value_lows"][1] < 0.1 < row["value_highs"][1]
    assert [words_of(ids) for ids in row["completions_ids"]] == [
        c.split() for c in row["completions"]
    ]
    (row,) = export("stepwise", *runs["given"], "--granularity", "token")
    assert row["labels"] == [value >= 0.5 for value in row["values"]] and len(row["labels"]) == 8
    assert export("stepwise", *runs["regrade"])[0]["metadata"]["grader"].endswith("ends_on_it")
    flags = ["export", "--format", "stepwise", "--output", "no.jsonl"]
    assert "models differ" in cli(*flags).error and not Path("no.jsonl").exists()
    assert "no trace was searched" in cli(*flags, *runs["sample"]).error


def test_a_users_own_steps_are_the_steps(cli, export, markov_folder):
    steps = ["We think first. Then", "carry properly. Hence 8"]
    write_jsonl("t.jsonl", [{"problem": "Go?", "answer": 8, "steps": steps, "id": "x"}])
    cli("run", "--traces", "t.jsonl", "--model", markov_folder, *toys.UNTRUNCATED)
    (row,) = export("stepwise")
    assert ([text.strip() for text in row["completions"]], row["metadata"]["source_id"]) == (
        steps,
        "x",
    )


def test_a_split_keeps_each_question_on_one_side(cli, export):
    tokens = [
        legacy_token(label, query=f"Q {n}", pivot_context=f"Q {n}")
        for n in range(200)
        for label in "ab"
    ]
    flags = ["--input-path", write_jsonl("old.jsonl", tokens)]
    train, test = export("kto", *flags, "--test-share", 0.25), read_jsonl("out.test.jsonl")
    sides = [{row["metadata"]["original_query"] for row in rows} for rows in (train, test)]
    assert (len(train) + len(test), sides[0] & sides[1]) == (400, set())
    assert 35 <= len(sides[1]) <= 65
    command = ["export", "--format", "kto", "--output", "out.jsonl", *flags]
    assert "all of 200 questions in the train split" in cli(*command, "--test-share", 1e-9).error
    assert "even those of out.test.jsonl" in cli(*command).err
    assert held_out_path(Path("a.b.jsonl.gz")).name == "a.b.test.jsonl.gz"


def test_a_template_moves_no_question_to_the_other_side(cli, export, markov_flags):
    write_jsonl("questions.jsonl", [{"question": f"Q{n}?", "answer": 8} for n in range(8)])
    for template in ("{question}", "Say: {question} Be brief."):
        cli(
            "run",
            *markov_flags,
            "--max-generations",
            1,
            "--num-samples",
            20,
            "--prompt-template",
            template,
        )
    sides = export("stepwise", "--test-share", 0.5), read_jsonl("out.test.jsonl")
    train, test = (
        {re.search(r"Q\d", r["metadata"]["original_query"])[0] for r in own} for own in sides
    )
    assert train and test and not train & test


@given(st.text("abc ?", max_size=20), st.floats(0, 1), st.floats(0, 1))
def test_a_question_that_is_held_out_stays_so_when_respaced_or_in_a_larger_share(text, a, b):
    assert is_held_out(text, min(a, b)) <= is_held_out(f" {text.upper()}\n", max(a, b))
