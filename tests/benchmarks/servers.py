"""One `pts run` on a loopback server: how full it keeps it, and its memory on long rollouts."""

import contextlib
import random
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil

import pts
from pts.store.comparison import compare_run
from pts.store.runs import find_run
from pts.store.warehouse import Warehouse
from tests import toys
from tests.samples import write_jsonl
from tests.scale.mock_server import MockServer, Token

SLOTS, TOKEN_SECONDS, QUESTIONS = 128, 0.02, 120
LONG, LONG_QUESTIONS = 16_000, 16
FILLERS = [f"f{letter}" for letter in "abcdefgh"]
ONE_TRACE = ["--max-generations", 1, "--min-prob", 0, "--max-prob", 1, *toys.UNTRUNCATED]


class Thinker(MockServer):
    """A third of its fillers are in doubt. "carry" or "drop", midway, decides the answer."""

    tokens_in_an_event = 500

    def draw(self, prompt, body, room):
        if room < 100 and len(prompt) < 100:  # the handshake
            return super().draw(prompt, body, room)
        ids, chance = self.ids, np.random.default_rng(body["seed"])
        places = np.arange(len(prompt), LONG)
        is_open = (places % 3 == 0) & (places < LONG - 2) | (places == LONG // 2)
        words = ids["fa"] + places % 7 + is_open * (chance.random(len(places)) < 0.5)
        words[places == LONG // 2] = ids[chance.choice(["carry", "drop"])]
        words[places == 2], words[places == LONG - 2] = ids["<think>"], ids["</think>"]
        tokens = [
            Token(w, p, {}) for w, p in zip(words.tolist(), (1 - is_open / 2).tolist(), strict=True)
        ]
        is_carried = ids["carry"] in prompt or ids["carry"] in words
        if len(prompt) <= LONG:
            is_usual = chance.random() < 0.9
            tokens.append(
                Token(ids["8" if is_carried == is_usual else "7"], 0.9 if is_usual else 0.1, {})
            )
        return [*tokens, Token(ids[toys.EOS], 1.0, {})]


def search(server, warehouse, questions, *flags):
    """Return the run's seconds, and the peak memory of its processes."""
    write_jsonl("q.jsonl", [{"question": f"Question {n}?", "answer": 8} for n in range(questions)])
    flags = [
        "--model",
        "markov",
        "--dataset",
        "q.jsonl",
        "--max-examples",
        questions,
        *ONE_TRACE,
        *flags,
    ]
    flags += ["--backend", "openai", "--base-url", server.url, "--warehouse", warehouse]
    command = [sys.executable, "-m", "pts", "run", *map(str, flags), "--log-level", "warning"]
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (run, *run.children())))
            time.sleep(0.1)
    assert run.returncode == 0
    return time.perf_counter() - started, peak


def fullness(busy):
    """Return the share of slot time in use, leaving out the first and last tenth of the time."""
    starts, ends = np.array(busy).T
    first, last = np.interp([0.1, 0.9], [0, 1], [starts.min(), ends.max()])
    return (ends.clip(first, last) - starts.clip(first, last)).sum() / (SLOTS * (last - first))


def full_and_equal():
    chain, size = toys.random_chain(random.Random(0), length=26), ["--max-new-tokens", 32]
    toys.save(toys.markov_model(chain), "markov")
    with MockServer(chain, slots=SLOTS, token_seconds=TOKEN_SECONDS) as server:
        seconds, _ = search(server, "full", QUESTIONS, *size)
    share, run_id = fullness(server.busy), find_run(Warehouse("full"), "latest")["run_id"]
    print(
        f"{len(server.busy):,} requests in {seconds:.0f} s kept the slots {share:.1%} full",
        flush=True,
    )
    differences = []
    for name, delay, flags in (("alone", 0, ["--batch-size", 1]), ("shuffled", 0.3, [])):
        with MockServer(chain, most_delay=delay, tokens_in_an_event=32) as server:
            search(server, name, QUESTIONS, *size, *flags)
        differences.append(compare_run(Warehouse("full"), Warehouse(name), run_id).difference)
        print(
            f"{name}, at most {server.most_in_flight} in flight: {differences[-1] or 'equal'}",
            flush=True,
        )
    return {
        "the server is 90% full": share >= 0.9,
        "its rows equal those with one in flight, and with shuffled replies": not any(differences),
    }


def long_rollouts():
    chain = toys.CHAIN | {word: {"We": 1.0} for word in (*FILLERS, "<think>", "</think>")}
    toys.save(toys.markov_model(chain), "markov")
    with Thinker(chain, slots=SLOTS) as server:
        server.card["max_model_len"], server.requests = 2 * LONG, Uncounted()
        seconds, peak = search(server, "long", LONG_QUESTIONS, "--max-new-tokens", LONG + 10)
    query = """
        select count(*), sum(len(token_ids)),
            (select count(*) from pivotal_tokens where trim(label) in ('carry', 'drop'))
        from rollouts"""
    ((rollouts, tokens, found),) = pts.connect("long").sql(query).fetchall()
    print(
        f"{rollouts:,} rollouts, {tokens:,} tokens, {seconds:.0f} s, "
        f"{peak / 1e9:.2f} GB; {found} planted pivots found"
    )
    return {"16 questions of 16,000 tokens in under 4 GB": peak < 4e9}


class Uncounted(list):
    def append(self, request):
        pass


def measure():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return full_and_equal() | long_rollouts()
