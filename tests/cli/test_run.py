import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pts
from pts.runners.backends.local.sampler import LocalSampler
from tests import toys

TABLES = [
    "select * exclude (timestamp, sequence) from stored.pivotal_token",
    "select * exclude (timestamp, sequence) from stored.thought_anchor",
    "select * exclude (timestamp, sequence) from stored.latent_metatoken",
    *("from traces", "from rollouts", "from questions", "from searches", "from decisions"),
    *("from success_curves", "from sentence_importance"),
]


def contents(warehouse):
    connection = pts.connect(warehouse)
    return [connection.sql(f"{query} order by all").fetchall() for query in TABLES]


def files(folder="warehouse"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_planted_token_and_sentence_are_found_at_their_true_size(cli, sql, markov_flags):
    result = cli("run", *markov_flags, "--granularity", "all", "--num-samples", 400)
    assert result.code == 0, result.err
    assert "Grader: math" in result.err
    assert "first.« Then" in result.out

    traces = {row["trace_id"]: row for row in sql("from traces")}
    tokens, anchors = sql("from pivotal_tokens"), sql("from thought_anchors")
    assert len(traces) == 30
    for event in tokens + anchors:
        trace, words = traces[event["trace_id"]], event["label"].split()
        assert trace["text"].startswith(event["context"] + event["label"])
        before = toys.success_probability(event["context"].split()[-1])
        after = toys.success_probability(words[-1])
        assert abs(after - before) >= 0.39
        assert (event["prob_before"], event["prob_after"]) == pytest.approx(
            (before, after), abs=0.08
        )
        assert event["delta_low"] < event["prob_delta"] < event["delta_high"]
        assert (event["n_before"], event["n_after"]) == (400, 400)
    for event in tokens:
        assert traces[event["trace_id"]]["token_ids"][event["position"]] == event["token_id"]
    planted = [e["trace_id"] for e in tokens if e["label"] in (" carry", " drop")]
    assert sorted(planted) == sorted(traces)
    planted = {(e["position"], e["label"]) for e in anchors if "Then" in e["label"]}
    assert planted == {(1, " Then carry properly."), (1, " Then drop badly.")}


def test_a_latent_run_needs_no_answers_and_reads_the_stated_position(cli, sql, markov_folder):
    Path("q.csv").write_text("prompt\nGo on\n")
    flags = ["--granularity", "latent", "--probe-stride", 1, "--workspace-layers", 0, 2]
    flags += ["--max-new-tokens", 16]
    assert cli("run", "--model", markov_folder, "--dataset", "q.csv", *flags).code == 0
    rows = sql("from latent_metatokens inner join traces using (trace_id)")
    assert {(row["layer_name"], row["success"]) for row in rows} == {
        ("model.layers.0", None),
        ("model.layers.2", None),
    }
    for row in rows:
        word = list(toys.CHAIN)[row["token_ids"][row["position"]]]
        assert row["context"].endswith(word)
        assert row["readout_score"] == pytest.approx(toys.CHAIN[word][row["label"]], abs=1e-4)
    event = pts.EventStorage("warehouse").get(rows[0]["event_id"])
    assert (event.context, event.score) == (rows[0]["context"], rows[0]["readout_score"])


def test_replace_sentence_compares_with_sentences_of_another_meaning(cli, sql, markov_flags):
    flags = ["--granularity", "sentence", "--intervention", "replace_sentence"]
    assert cli("run", *markov_flags, *flags, "--num-samples", 400, "--max-examples", 1).code == 0
    event = sql("from thought_anchors where label = ' Then carry properly.'")[0]
    assert event["prob_delta"] == pytest.approx(0.8, abs=0.08)
    assert 150 < event["n_before"] < 250
    assert event["metadata"]["alternatives_tested"] == ["Then drop badly."]
    before = sql(f"from effect_rollouts where event_id = '{event['event_id']}' and side = 'before'")
    assert len(before) == event["n_before"]
    assert sum(row["success"] for row in before) / len(before) == event["prob_before"]
    assert all("drop badly." in row["text"] for row in before)


def test_a_finished_run_adds_nothing_even_from_other_paths(cli, markov_flags, markov_folder):
    cli("run", *markov_flags)
    before = files()
    shutil.copytree(markov_folder, "moved")
    shutil.copy("questions.jsonl", "moved.jsonl")
    again = cli("run", *markov_flags, "--model", "moved", "--dataset", "moved.jsonl")
    assert "already complete" in again.err
    assert "pivotal tokens" in again.out
    assert files() == before


def test_the_manifest_says_how_to_run_it_again(cli, markov_flags):
    cli("run", *markov_flags, "--seed", 7)
    manifest = cli("runs", "latest").json
    expected = {"status": "complete", "seed": 7, "dtype": "float32", "grader": "math"}
    assert manifest.items() >= expected.items()
    assert manifest["model_revision"].startswith("sha256:")
    assert manifest["settings"]["prompt_format"] == "raw"
    assert {"torch", "transformers", "python"} <= manifest["packages"].keys()
    assert all(manifest[key] for key in ("command", "data_hash", "code_revision", "threads"))
    assert cli("runs", manifest["run_id"][:5]).json == manifest
    assert manifest["run_id"][:12] in cli("runs").out


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_uninterrupted_result(cli, sql, monkeypatch):
    model = toys.save(toys.random_model("llama"), "llama")
    Path("q.jsonl").write_text("\n".join(json.dumps({"query": f"w{n} w9"}) for n in (2, 3, 4)))
    Path("parity.py").write_text("def is_even(response): return len(response) % 2 == 0")
    flags = ["run", "--model", model, "--dataset", "q.jsonl", "--oracle", "parity:is_even"]
    flags += ["--granularity", "all", "--max-new-tokens", 10, "--num-samples", 20]
    flags += ["--max-generations", 2, "--min-prob", 0, "--max-prob", 1, "--max-rollouts", 400]
    sample, batches, stops = LocalSampler.sample, [], []

    def counting(self, requests, **options):
        if len(batches) in stops:
            stops.remove(len(batches))
            raise KeyboardInterrupt
        batches.append([(request.context, request.seed) for request in requests])
        return sample(self, requests, **options)

    monkeypatch.setattr(LocalSampler, "sample", counting)
    assert cli(*flags, "--batch-size", 16, "--warehouse", "whole").code == 0
    whole = batches.copy()
    batches.clear()
    stops += [3, len(whole) * 2 // 3]
    assert cli(*flags, "--batch-size", 16).code == 130
    assert sql("select status, error from runs") == [{"status": "interrupted", "error": None}]
    assert cli(*flags).code == 130
    assert "Resuming" in cli(*flags).err
    assert batches == whole
    assert contents("warehouse") == contents("whole")
    assert all(contents("whole"))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.slow
def test_a_killed_process_keeps_its_rollouts_and_resumes(how, cli, sql, markov_flags):
    program = f"""
import os, sys
from pts.cli import main
from pts.runners.jobs import search
from pts.store import run_writer
run_writer.COMMIT_SECONDS = {0 if how == signal.SIGKILL else 1000}
search.search_effects = lambda *_, **__: os.kill(os.getpid(), {int(how)})
main(sys.argv[1:])
"""
    done = subprocess.run(
        [sys.executable, "-c", program, "run", *markov_flags], capture_output=True
    )
    assert done.returncode == (-9 if how == signal.SIGKILL else 130), done.stderr
    status = "running" if how == signal.SIGKILL else "interrupted"
    assert sql("select run_status, count(*) as n from rollouts group by all") == [
        {"run_status": status, "n": 3 * 50}
    ]
    cli("run", *markov_flags)
    cli("run", *markov_flags, "--warehouse", "whole")
    assert contents("warehouse") == contents("whole")


def test_skipped_questions_say_why(cli, sql, markov_flags):
    rows = [("Fine?", 8), ("Hard?", 3), ("long " * 600, 8), ("Open?", None)]
    Path("questions.jsonl").write_text(
        "\n".join(json.dumps({"question": q, "answer": a}) for q, a in rows)
    )
    out = cli("run", *markov_flags).out
    reasons = [row["skip_reason"] for row in sql("from questions order by question_index")]
    assert reasons[0] is None
    causes = ["0 of 50 answers were right", "context window of 512", "no answer"]
    for reason, cause in zip(reasons[1:], causes, strict=True):
        assert cause in reason
        assert reason in out


def test_truncated_rollouts_are_recorded_and_the_prompt_is_never_graded(cli, sql, markov_flags):
    Path("questions.jsonl").write_text(json.dumps({"question": "#### 8 so?", "answer": 8}))
    out = cli("run", *markov_flags, "--max-new-tokens", 3).out
    assert "50 were cut short" in out
    assert sql("select distinct finish_reason, answer, success from rollouts") == [
        {"finish_reason": "length", "answer": None, "success": False}
    ]


def test_a_thinking_block_that_the_template_opens_must_be_closed(cli, sql, markov_flags):
    model = toys.markov_model({"<think>": {"We": 1.0}} | toys.CHAIN)
    model.tokenizer.chat_template = "{{ messages[0].content }} <think>"
    cli("run", *markov_flags, "--model", toys.save(model, "thinker"))
    assert sql("select distinct answer, success from rollouts") == [
        {"answer": None, "success": False}
    ]


def test_a_failing_grader_fails_the_run_and_stores_no_wrong_answer(cli, sql, markov_flags):
    """It passes calibration, and fails on the model's own words."""
    Path("broken.py").write_text(
        "def check(response, answer):\n"
        "    if response.startswith('We'): raise RuntimeError('judge is down')\n"
        "    return response.rstrip('.').split()[-1:] == [answer]"
    )
    assert "judge is down" in cli("run", *markov_flags, "--oracle", "broken.py:check").error
    assert sql("select status from runs") == [{"status": "failed"}]
    assert sql("from rollouts") == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", "./absent"], "not a folder with a config.json"),
        (["--model", "not a model"], "cannot load the model not a model"),
        (["--query-key", "text"], "no column text"),
        (["--answer-key", "text"], "no column text"),
        (["--dataset", "absent.jsonl"], "no file or folder absent.jsonl"),
        (["--max-new-tokens", 600], "context window of 512; lower --max-new-tokens to 510"),
        (["--device", "cuda:99"], "'cuda:99' is not available"),
        (["--dtype", "int4"], "'int4' is not one of"),
        (["--oracle", "vibes"], "no grader 'vibes'"),
        (["--prompt-format", "chat"], "no chat template"),
        (["--num-samples", 0], "num_samples is 0"),
        (["--max-rollouts", 100], "leaves nothing to search with"),
        (["--max-rollouts", 500, "--search", "bisect"], "bisect has no budget"),
        (["--temperature", "nan"], "temperature is nan"),
        (["--granularity", "word"], "'token', 'sentence', 'latent' or 'all'"),
        (["--granularity", "latent", "--workspace-layers", 4], "no layer 4"),
        (["--warehouse", "questions.jsonl"], "a warehouse is a folder"),
    ],
)
def test_bad_input_gets_a_short_message_and_stores_nothing(flags, cause, cli, markov_flags):
    assert cause in cli("run", *markov_flags, *flags).error
    assert not Path("warehouse").exists()


@pytest.mark.slow
def test_with_no_model_or_dataset_it_says_what_it_uses(cli, sql):
    small = ["--max-examples", 1, "--max-generations", 1, "--max-new-tokens", 12]
    result = cli("run", "--granularity", "latent", *small)
    assert "SmolLM2-135M-Instruct" in result.err
    assert "starter questions" in result.err
    (trace,) = sql("from traces")
    assert trace["text"].count("<|im_start|>") == 3
    assert len(trace["token_ids"]) == trace["prompt_length"] + 12
    assert {row["layer"] for row in sql("from latent_summary")} == {11, 17, 22, 28}
