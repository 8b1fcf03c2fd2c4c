"""Experiments on random Markov chains, each beside its exact effect."""

import random
from contextlib import ExitStack

import pts
from tests import toys
from tests.every_kind import command
from tests.samples import write_jsonl
from tests.scale.mock_server import MockServer, shaped

TEMPERATURE = 0.5


def reweighted(chain, rng):
    """Another checkpoint: the same words may follow each, with other chances."""
    weights = {word: {w: rng.uniform(0.05, 1) for w in after} for word, after in chain.items()}
    return {word: shaped(after, 1) for word, after in weights.items()}


def random_edit(trace, chain, rng):
    """Return a row of an edits file, and the last words of the original and the edited trace."""
    words = trace["text"].split()
    at = rng.randrange(trace["prompt_length"], len(words) - 3)
    row = {"trace": trace["trace_id"], "token_start": at, "token_end": at + 1}
    new = rng.choice(
        [
            word
            for word in chain
            if word[1:2] == words[at][1] and word != words[at] and len(word) == 3
        ]
    )
    return rng.choice(
        [
            (row | {"replace": new}, words[at], new),
            (row | {"insert": new}, words[at - 1], new),
            (row | {"insert_after": new}, words[at], new),
            (row | {"delete": True}, words[at], words[at - 1]),
        ]
    )


def measured_and_true(seed, *, is_served, questions, edits, samples=100):
    """Return, for each kind of experiment, rows with their `truth`. It writes in this folder."""
    rng = random.Random(seed)
    chain = toys.random_chain(rng, length=8)
    later, cooler = reweighted(chain, rng), {w: shaped(p, TEMPERATURE) for w, p in chain.items()}
    for name, own in (("first", chain), ("later", later)):
        toys.save(toys.markov_model(own), name)
    write_jsonl("q.jsonl", [{"question": f"Go {n}?", "answer": 8} for n in range(questions)])

    def rows(query):
        return pts.connect().sql(query).to_arrow_table().to_pylist()

    def what_if(*flags):
        command("what-if", "--num-samples", samples, *flags)
        return rows("from experiments where run_id = run_id_of('latest') order by experiment_index")

    def with_truth(row, own, before, after):
        effect = toys.success_probability(after, own) - toys.success_probability(before, own)
        return row | {"truth": effect}

    with ExitStack() as stack:
        at = {"first": [], "later": []}
        for name, own in (("first", chain), ("later", later)) if is_served else ():
            server = stack.enter_context(MockServer(own))
            server.card["id"], at[name] = name, ["--backend", "openai", "--base-url", server.url]
        search = ["--max-generations", 1, "--min-prob", 0, "--max-prob", 1, "--seed", seed]
        command(
            "run",
            "--model",
            "first",
            "--dataset",
            "q.jsonl",
            *toys.UNTRUNCATED,
            *search,
            *at["first"],
        )
        traces = {row["trace_id"]: row for row in rows("from traces order by question_index")}
        asked = [random_edit(trace, chain, rng) for trace in traces.values() for _ in range(edits)]
        write_jsonl("edits.jsonl", [row for row, *_ in asked])
        edited = what_if("--edits", "edits.jsonl", "--seed", seed, *at["first"])
        found = {
            "edits": [
                with_truth(row, chain, *own[1:]) for row, own in zip(edited, asked, strict=True)
            ]
        }
        for name, own, flags in (
            ("another model", later, ["--model", "later", *at["later"]]),
            ("another temperature", cooler, ["--temperature", TEMPERATURE, *at["first"]]),
        ):
            found[name] = []
            for row in (
                what_if("--seed", seed, *flags)
                if rows("from findings where effect_size > 0")
                else ()
            ):
                words = traces[row["trace_id"]]["text"].split()
                ends = (words[row[edge] - 1] for edge in ("token_start", "token_end"))
                found[name].append(with_truth(row, own, *ends))
    return found


def is_covered(row):
    return row["delta_low"] - 1e-9 <= row["truth"] <= row["delta_high"] + 1e-9
