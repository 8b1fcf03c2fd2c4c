import subprocess
import sys
from pathlib import Path

import pytest

from pts.runners.backends.local.distribution import next_tokens
from pts.runners.settings import SamplingSettings
from pts.store.comparison import compare_run
from pts.store.warehouse import Warehouse
from tests import toys
from tests.samples import read_jsonl
from tests.scale.mock_server import FAULTS, MockServer
from tests.toys import CHAIN

TRUNCATED = ["--temperature", 0.9, "--top-k", 5]
UNSEARCHED = ["--min-prob", 1, "--max-prob", 1]


def at(server):
    return ["--backend", "openai", "--base-url", server.url, "--served-model", "markov"]


@pytest.fixture
def search(cli, markov_flags):
    def run(server, *flags, is_named=True):
        size = ["--max-examples", 1, "--max-generations", 2, "--batch-size", 8]
        return cli("run", *markov_flags, *size, *at(server)[: 6 if is_named else 4], *flags)

    return run


def assert_planted_pivots(sql):
    pivots = sql("from pivotal_tokens")
    words = {word for row in sql("from traces") for word in row["text"].split()}
    assert {row["label"].strip() for row in pivots} >= words & {"carry", "drop"} != set()
    for row in pivots:
        before, word = row["context"].split()[-1], row["label"].strip()
        truth = toys.success_probability(word) - toys.success_probability(before)
        assert abs(truth) > 0.3 and row["prob_delta"] == pytest.approx(truth, abs=0.25)


def test_faults_of_every_kind_change_no_row(search, sql):
    with MockServer(CHAIN, most_delay=0.002) as calm:
        assert search(calm, "--warehouse", "calm").code == 0
    with MockServer(CHAIN, fault_rate=0.05) as rough:
        assert search(rough, "--request-timeout", 1.5).code == 0
    assert set(rough.injected) == set(FAULTS)
    assert 1 < calm.most_in_flight <= 8
    assert_planted_pivots(sql)
    (run,) = sql("from runs")
    assert compare_run(Warehouse("calm"), Warehouse(), run["run_id"]).difference is None
    assert (run["sampler_path"], run["device"], run["dtype"]) == ("openai", None, None)


def test_the_rows_are_the_same_with_one_request_in_flight_and_with_shuffled_replies(search, sql):
    flags = [
        "--max-examples",
        3,
        "--max-generations",
        1,
        "--granularity",
        "sentence",
        "--skip-embeddings",
    ]
    with MockServer(CHAIN) as plain, MockServer(CHAIN, most_delay=0.2) as shuffling:
        alone = ["--batch-size", 1, "--questions-at-once", 1, "--warehouse", "alone"]
        assert search(plain, *flags, *alone).code == 0
        assert search(shuffling, *flags, "--batch-size", 256).code == 0
    assert plain.most_in_flight == 1 and shuffling.most_in_flight > 2 * 50
    (run,) = sql("from runs")
    assert sql("from thought_anchors")
    assert compare_run(Warehouse("alone"), Warehouse(), run["run_id"]).difference is None


def test_a_slow_rollout_holds_up_no_other_question(search, sql):
    """One of the first question's rollouts stalls, and all of the second's are done meanwhile."""
    Path("questions.jsonl").write_text('{"query": "a", "answer": 8}\n{"query": "a b", "answer": 8}')
    with MockServer(CHAIN) as server:
        server.fault_of = lambda body: "stall" * (body["max_tokens"] == 16 and not server.injected)
        assert search(server, "--max-examples", 2, "--request-timeout", 1.5).code == 0
    seeds = [(body["prompt"], body["seed"]) for body in server.requests if body["seed"] > 9]
    again = next(n for n, own in enumerate(seeds) if own in seeds[:n])
    assert all(prompt[:2] != [0, 0] for prompt, _ in seeds[again:])
    assert {row["query"] for row in sql("from pivotal_tokens")} == {"a", "a b"}


def test_a_long_rollout_and_a_long_queue_are_not_silence(search):
    with MockServer(CHAIN, slots=4, token_seconds=0.0) as server:
        draw = server.draw

        def slowly(prompt, body, room):
            server.token_seconds = 0.15 * (room == 16)  # 1.2 s a rollout, and 2.4 s for the last
            return draw(prompt, body, room)

        server.draw = slowly
        flags = ["--num-samples", 8, "--request-timeout", 0.8, "--max-retries", 0]
        assert search(server, *UNSEARCHED, *flags).code == 0
        server.fault_rate, server.faults = 1, ["stall"]
        assert "was silent for 0.8 s" in search(server, *flags).error


@pytest.mark.slow
def test_every_command_that_only_samples_works_on_a_server(cli, search, sql, markov_flags):
    with MockServer(CHAIN) as server:
        assert search(server, "--max-generations", 4).code == 0
        dpo = ["export", "--format", "dpo", "--output-path", "pairs.jsonl"]
        for command in (dpo, ["sample", *markov_flags], ["benchmark", *markov_flags]):
            asked = len(server.requests)
            assert cli(*command, *at(server)).code == 0
            assert len(server.requests) > asked + 30
        for run in sql("from runs"):
            assert cli("replay", run["run_id"], "--base-url", server.url).out == "exact\n"
        assert cli("run", *markov_flags, "--granularity", "latent").code == 0
        latent = sql("from latent_metatokens")[0]["event_id"]
        assert "has no edits of activations" in cli("intervene", latent, *at(server)).error
    assert ("carry", "drop") in {
        (pair["chosen"].strip(), pair["rejected"].strip()) for pair in read_jsonl("pairs.jsonl")
    }
    assert len(sql("from runs where hardware like 'a server%'")) == 4


def test_a_server_run_never_imports_torch(markov_flags):
    program = "import sys, pts.cli; pts.cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    with MockServer(CHAIN) as server:
        flags = [*markov_flags, *at(server), "--max-examples", 1, "--max-generations", 1]
        command = [sys.executable, "-c", program, "run", *map(str, flags)]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_requests_hold_the_stored_ids_and_every_setting(search, cli, sql):
    with MockServer(CHAIN) as server:
        search(server, *TRUNCATED, "--top-p", 0.99, "--min-p", 0.01)
        rollouts = [row for row in sql("from rollouts") if row["token_ids"]]
        sent = server.requests[-len(rollouts) :]
        assert "--base-url" in cli("replay").error
        assert cli("replay", "--base-url", server.url).out == "exact\n"
    assert sorted((body["prompt"], body["seed"]) for body in sent) == sorted(
        (row["prefix_token_ids"], row["seed"] % 2**31) for row in rollouts
    )
    names = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty")
    assert {tuple(body[name] for name in names) for body in sent} == {(0.9, 5, 0.99, 0.01, 1, 0)}
    assert {len(body["prompt"]) + body["max_tokens"] for body in sent} == {2 + 16}
    assert cli("regrade", "--oracle", "exact").code == 0
    assert cli("enrich", "--run", sql("from runs where kind = 'search'")[0]["run_id"]).code == 0
    assert sql("from links")


@pytest.mark.parametrize(
    ("style", "flags", "path", "words"),
    [
        ("vllm", [], "openai", None),
        ("vllm", TRUNCATED, "openai", None),
        ("vllm_processed", TRUNCATED, "openai", None),
        ("sglang", TRUNCATED, "openai", None),
        ("llamacpp", TRUNCATED, "openai", None),
        ("vllm_old", TRUNCATED, "openai_without_bound", "--logprobs-mode processed_logprobs"),
        ("sglang_old", [], "openai_encoded_again", "returns no token ids"),
    ],
)
def test_what_a_server_lacks_is_said_and_recorded(search, sql, style, flags, path, words):
    with MockServer(CHAIN, style) as server:
        result = search(server, *flags, "--max-generations", 1)
    assert result.code == 0, result.err
    assert words in result.err if words else "bound" not in result.err
    assert sql("select sampler_path from runs") == [{"sampler_path": path}]
    assert_planted_pivots(sql)
    probs = {p for row in sql("from traces") for p in row["token_probs"]}
    assert (probs == {None}) == bool(words)
    assert {row["token_prob"] is None for row in sql("from pivotal_tokens")} == {bool(words)}


@pytest.mark.parametrize(
    ("style", "flags", "expected"),
    [
        # Of 0.4, 0.3, 0.2 and 0.1. Each server's order keeps other words than the usual one's.
        ("vllm", ["--min-p", 0.6, "--top-p", 0.55], [1]),
        ("vllm_processed", ["--min-p", 0.6, "--top-p", 0.55], [1]),
        ("sglang", ["--top-k", 3, "--top-p", 0.75], [4 / 9, 3 / 9, 2 / 9]),
        ("llamacpp", ["--top-k", 3, "--top-p", 0.75], [4 / 7, 3 / 7]),
        ("sglang", ["--top-k", 2, "--temperature", 0.5], [16 / 25, 9 / 25]),
        ("vllm", ["--top-k", 2, "--temperature", 0.5], [16 / 25, 9 / 25]),
    ],
)
def test_the_distribution_sampled_is_the_one_recorded(search, sql, style, flags, expected):
    first = {"We": 0.4, "think": 0.3, "ponder": 0.2, "Then": 0.1}
    with MockServer(CHAIN | {"<unk>": first}, style) as server:
        size = ["--max-generations", 30, "--search", "bisect", "--num-samples", 1]
        assert search(server, *flags, *size, "--min-prob", 0, "--max-prob", 1).code == 0
    stored = sql("select distinct round(token_probs[1], 4) as p from traces order by p desc")
    assert [row["p"] for row in stored] == pytest.approx(expected, abs=1e-4)
    (run,) = sql("from runs")
    settings = SamplingSettings.taken_from(run["settings"])
    here = next_tokens(toys.markov_model(CHAIN | {"<unk>": first}), (0,), settings)
    assert list(here.values()) == pytest.approx(expected, abs=1e-4)


def test_a_drafted_tokens_made_up_probability_rules_out_no_pivot(search, sql):
    with MockServer(CHAIN, "llamacpp", drafts=True) as server:
        assert "speculative decoding" in search(server).err
    assert_planted_pivots(sql)
    assert {row["token_prob"] for row in sql("from pivotal_tokens")} == {None}


def test_slots_that_share_a_context_get_fewer_requests_and_the_same_rows(search, sql):
    with MockServer(CHAIN, "llamacpp") as roomy:
        assert search(roomy, "--warehouse", "roomy").code == 0
    with MockServer(CHAIN, "llamacpp", fit_together=3, most_delay=0.002) as tight:
        assert search(tight, "--max-retries", 0).code == 0
    assert 0 < tight.injected["overfull"] < len(tight.requests) / 4
    (run,) = sql("from runs")
    assert compare_run(Warehouse("roomy"), Warehouse(), run["run_id"]).difference is None


def test_a_servers_own_token_cap_is_named(search):
    longer = CHAIN | {"We": {"We": 0.95, "think": 0.05}}
    with MockServer(longer, token_cap=13) as server:
        assert "after 13 of 16 tokens each time: it has a cap of its own" in search(server).error


def test_other_weights_under_one_name_are_another_run(search, sql):
    tuned = CHAIN | {"<unk>": {"We": 0.97, "Then": 0.03}}
    for chain, words in ((CHAIN, "Starting"), (tuned, "Starting"), (CHAIN, "already complete")):
        with MockServer(chain) as server:
            assert words in search(server, *UNSEARCHED).err
    assert len(sql("select distinct model_revision from runs")) == 2


def test_weights_that_change_during_a_run_stop_it(search):
    with MockServer(CHAIN, "sglang") as server:
        draw = server.draw

        def update(*arguments):
            server.weight_version = str(len(server.requests) > 100)
            return draw(*arguments)

        server.draw = update
        assert "weights have changed during the run" in search(server).error


@pytest.mark.parametrize(
    ("fault", "words"), [("500", "answered 500"), ("cut_length", "short on each try")]
)
def test_lasting_failure_stops_the_run_and_is_no_wrong_answer(search, sql, fault, words):
    with MockServer(CHAIN, faults=[fault]) as server:
        draw = server.draw

        def fail_later(*arguments):
            server.fault_rate = len(server.requests) > 120
            return draw(*arguments)

        server.draw = fail_later
        assert words in search(server, "--max-retries", 1).error
        assert sql("select status from runs") == [{"status": "failed"}]
        stored = sql("from rollouts")
        assert {row["finish_reason"] for row in stored} == {"stop"}
        sent = {body["seed"] for body in server.requests[:120] if body["seed"] > 9}
        assert len(sent - {row["seed"] % 2**31 for row in stored}) < 8  # those in flight
        server.draw, server.fault_rate, server.card["max_model_len"] = draw, 0, 48
        assert "Resuming" in search(server).err
    assert_planted_pivots(sql)


@pytest.mark.parametrize("has_tokenize", [True, False])
def test_another_tokenizer_is_refused(search, has_tokenize):
    shuffled = {"<unk>": {}} | dict(reversed(CHAIN.items()))
    with MockServer(shuffled) as server:
        server.has_tokenize = has_tokenize
        assert "has another tokenizer" in search(server).error


def test_a_model_of_another_name_must_be_confirmed(search, markov_folder):
    with MockServer(CHAIN) as server:
        server.card["id"] = "other-8B"
        assert "confirm with --served-model" in search(server, is_named=False).error
        server.card["root"] = str(markov_folder)
        assert search(server, *UNSEARCHED, is_named=False).code == 0


def test_ignored_seeds_are_said(search):
    with MockServer(CHAIN | {"We": {"We": 0.5, "<unk>": 0.5}}, "sglang") as server:
        draw = server.draw
        server.draw = lambda ids, body, room: draw(ids, body | {"seed": len(server.requests)}, room)
        assert "--enable-deterministic-inference" in search(server, *UNSEARCHED).err


def test_the_key_is_sent_and_never_shown_or_stored(search, cli, monkeypatch):
    with MockServer(CHAIN, key="right-key") as server:
        monkeypatch.setenv("OPENAI_API_KEY", "wrong-key")
        error = search(server).error
        assert "OPENAI_API_KEY" in error and "wrong-key" not in error
        monkeypatch.setenv("OPENAI_API_KEY", "right-key")
        result = search(server, "--log-level", "debug", "--max-generations", 1)
    assert result.code == 0
    assert "right-key" not in result.out + result.err + cli("runs", "latest").out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--granularity", "all"], "needs local weights"),
        (["--dtype", "bf16"], "--dtype is for --backend local"),
        (["--backend", "local"], "--base-url is for --backend openai"),
        (["--base-url", "http://me:secret@127.0.0.1:1/v1"], "no password"),
        (["--base-url", "http://127.0.0.1:99999/v1"], "needs a --base-url"),
        (["--served-model", "other"], "choose one with --served-model"),
        (["--max-new-tokens", 63], "context window of 64"),
    ],
)
def test_mistakes_are_named_before_anything_is_stored(search, flags, words):
    with MockServer(CHAIN) as server:
        error = search(server, *flags).error
    assert words in error and "secret" not in error
    assert not Path("warehouse").exists()
