"""Traces of one Markov chain, searched under another, against each token's exact effect."""

import contextlib
import random
import tempfile
from collections import Counter
from itertools import pairwise

import pts
from tests import toys
from tests.samples import write_jsonl
from tests.scale.mock_server import MockServer

SEEDS, TRACES = range(2000, 2040), 3


def written_by(chain, chance):
    words = ["<unk>"]
    while words[-1] not in ("7", "8"):
        words += chance.choices(list(chain[words[-1]]), list(chain[words[-1]].values()))
    return words


def counts_of(seed, is_served):
    chance = random.Random(seed)
    writer, chain = toys.random_chain(chance), toys.random_chain(chance)
    traces = [written_by(writer, chance) for _ in range(TRACES)]
    records = [{"question": "Go?", "answer": 8, "response": " ".join(t[1:])} for t in traces]
    flags = {
        "model": toys.save(toys.markov_model(chain), "markov"),
        "traces": write_jsonl("t.jsonl", records),
    }
    with (
        MockServer(chain, tokens_in_an_event=32)
        if is_served
        else contextlib.nullcontext() as server
    ):
        at = server and {"backend": "openai", "base_url": server.url}
        run = pts.run(**flags, **at or {}, temperature=1, top_k=0, top_p=1)
    query = """select generation_index, position, is_positive
        from pivotal_tokens join traces using (trace_id)"""
    signs = {(n, at): 1 if up else -1 for n, at, up in pts.connect().sql(query).fetchall()}
    counts = Counter(rollouts=len(run.view("rollouts")))
    for number, words in enumerate(traces):
        for at, (before, word) in enumerate(pairwise(words), start=1):  # the prompt is one token
            move = toys.success_probability(word, chain) - toys.success_probability(before, chain)
            sign, is_clear = signs.get((number, at), 0), abs(move) >= 0.3
            counts.update(tokens=1, undrawable=word not in chain[before], reported=sign != 0)
            counts.update(
                true=sign * move >= 0.2, clear=is_clear, found=is_clear and sign * move > 0
            )
    return counts


def measure():
    targets = {}
    for place in ("local", "server"):
        total = Counter()
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                total.update(counts_of(seed, place == "server"))
        print(
            "{place}: {true} of {reported} reported are true, "
            "{found} of {clear} clear moves are found, "
            "{undrawable} of {tokens} tokens are undrawable, {rollouts:,} rollouts".format(
                place=place, **total
            ),
            flush=True,
        )
        targets[f"{place}: precision of 0.98"] = total["true"] >= 0.98 * total["reported"]
        targets[f"{place}: recall of 0.9"] = total["found"] >= 0.9 * total["clear"]
    return targets
