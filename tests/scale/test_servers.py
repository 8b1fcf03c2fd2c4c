from pathlib import Path

import pytest

from pts.runners.backend import Prefix
from pts.runners.backends.openai import client
from pts.runners.backends.openai.replies import LLAMA_CPP
from pts.runners.backends.openai.sampler import Server, ServerSampler
from pts.runners.observer import Observer
from pts.runners.settings import RunSettings
from pts.store.comparison import compare_run
from pts.store.warehouse import Warehouse
from tests import toys
from tests.scale.mock_server import FAULTS, MockServer

TRUNCATED = ["--temperature", 0.9, "--top-k", 5]


@pytest.fixture(scope="module")
def model():
    return toys.markov_model()


@pytest.fixture
def search(cli, markov_flags):
    def run(server, *flags, is_named=True):
        size = ["--max-examples", 1, "--max-generations", 2, "--batch-size", 8]
        where = ["--backend", "openai", "--base-url", server.url]
        named = ["--served-model", "markov"] if is_named else []
        return cli("run", *markov_flags, *size, *where, *named, *flags)

    return run


def assert_planted_pivots(sql):
    pivots = sql("from pivotal_tokens")
    words = {word for row in sql("from traces") for word in row["text"].split()}
    assert {row["label"].strip() for row in pivots} >= words & {"carry", "drop"} != set()
    for row in pivots:
        before, word = row["context"].split()[-1], row["label"].strip()
        truth = toys.success_probability(word) - toys.success_probability(before)
        assert abs(truth) > 0.3 and row["prob_delta"] == pytest.approx(truth, abs=0.25)


def test_faults_of_every_kind_change_no_row(search, sql, model):
    with MockServer(model) as calm:
        assert search(calm, "--warehouse", "calm").code == 0
    with MockServer(model, fault_rate=0.05) as rough:
        assert search(rough, "--request-timeout", 1.5).code == 0
    assert set(rough.injected) == set(FAULTS)
    assert 1 < calm.most_in_flight <= 8
    assert_planted_pivots(sql)
    (run,) = sql("from runs")
    assert compare_run(Warehouse("calm"), Warehouse(), run["run_id"]).difference is None
    assert (run["sampler_path"], run["device"], run["dtype"]) == ("openai", None, None)


def test_requests_hold_the_stored_ids_and_every_setting(search, cli, sql, model):
    with MockServer(model) as server:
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
        ("vllm_processed", TRUNCATED, "openai", None),
        ("vllm_old", TRUNCATED, "openai_without_bound", "--logprobs-mode processed_logprobs"),
        ("sglang", TRUNCATED, "openai_without_bound", "without the 1 − π bound"),
        ("sglang_old", [], "openai_encoded_again", "returns no token ids"),
    ],
)
def test_what_a_server_lacks_is_said_and_recorded(search, sql, model, style, flags, path, words):
    with MockServer(model, style) as server:
        result = search(server, *flags, "--max-generations", 1)
    assert result.code == 0, result.err
    assert words in result.err if words else "bound" not in result.err
    assert sql("select sampler_path from runs") == [{"sampler_path": path}]
    assert_planted_pivots(sql)
    probs = {p for row in sql("from rollouts") for p in row["token_probs"]}
    assert (probs == {None}) == bool(words)
    assert {row["token_prob"] is None for row in sql("from pivotal_tokens")} == {bool(words)}


@pytest.mark.parametrize(
    ("fault", "words"), [("500", "answered 500"), ("cut_length", "short on each try")]
)
def test_lasting_failure_stops_the_run_and_is_no_wrong_answer(search, sql, model, fault, words):
    with MockServer(model, faults=[fault]) as server:
        complete = server.complete

        def fail_later(body):
            server.fault_rate = len(server.requests) > 100
            return complete(body)

        server.complete = fail_later
        assert words in search(server, "--max-retries", 2).error
        assert server.injected[fault] <= 3 * 8
        assert sql("select status from runs") == [{"status": "failed"}]
        assert {row["finish_reason"] for row in sql("from rollouts")} == {"stop"}
        server.complete, server.fault_rate, server.card["max_model_len"] = complete, 0, 48
        assert "Resuming" in search(server).err
    assert_planted_pivots(sql)


@pytest.mark.parametrize("has_tokenize", [True, False])
def test_another_tokenizer_is_refused(search, has_tokenize):
    shuffled = toys.markov_model({"<unk>": {}} | dict(reversed(toys.CHAIN.items())))
    with MockServer(shuffled) as server:
        server.has_tokenize = has_tokenize
        assert "has another tokenizer" in search(server).error


def test_a_model_of_another_name_must_be_confirmed(search, markov_folder, model):
    with MockServer(model) as server:
        server.card["id"] = "other-8B"
        assert "confirm with --served-model" in search(server, is_named=False).error
        server.card["root"] = str(markov_folder)
        assert search(server, "--min-prob", 1, "--max-prob", 1, is_named=False).code == 0


def test_ignored_seeds_and_another_order_of_truncation_are_said(search, model):
    with MockServer(model, "sglang") as server:
        complete = server.complete
        server.complete = lambda body: complete(body | {"seed": len(server.requests)})
        said = search(server, "--top-k", 5, "--top-p", 0.9, "--min-prob", 1, "--max-prob", 1).err
    assert "--enable-deterministic-inference" in said and "whole distribution" in said


def test_the_key_is_sent_and_never_shown_or_stored(search, cli, model, monkeypatch):
    with MockServer(model, key="right-key") as server:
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
def test_mistakes_are_named_before_anything_is_stored(search, model, flags, words):
    with MockServer(model) as server:
        error = search(server, *flags).error
    assert words in error and "secret" not in error
    assert not Path("warehouse").exists()


def test_a_character_whose_ids_llama_cpp_leaves_out_is_encoded_again(smollm, monkeypatch):
    rocket, stop = smollm.tokenizer(" 🚀")["input_ids"], smollm.tokenizer.eos_token_id
    entries = [(rocket[-1], " 🚀", 0.6), (stop, "", 0.25)]
    content = [dict(zip(("id", "token", "prob"), entry, strict=True)) for entry in entries]
    choice = {"text": " 🚀", "finish_reason": "stop", "logprobs": {"content": content}}

    async def complete(*_):
        return {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 4}}

    monkeypatch.setattr(client.Connection, "complete", complete)
    observer, warnings = Observer(), []
    observer.warn = warnings.append
    server = Server(LLAMA_CPP, "m", None, None, has_sampler_probs=True)
    settings = RunSettings(backend="openai", base_url="http://127.0.0.1:1")
    (found,) = ServerSampler(server, smollm, settings, observer).sample((28,), [(Prefix(), 0)])
    assert (found.token_ids, found.token_probs) == ((*rocket, stop), (0, 0, 0, 0.25))
    assert "encoded again" in warnings[0]
