"""`pts run` on checkpoints of random Markov chains, against each token's exact effect."""

import contextlib
import io
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import pts
from pts.cli import main
from tests import toys

SEEDS = range(1000, 1060)  # the search's constants were chosen on seeds under 100
EDGES = (0.0, 0.1, 0.15, 0.2, 0.25, 0.3)


def moves_and_reports(chain, folder, search):
    """Yield the true move and the reported sign, or 0, of each distinct prefix and token."""
    model, warehouse = toys.save(toys.markov_model(chain), folder / "model"), folder / search
    (folder / "q.jsonl").write_text(json.dumps({"question": "Go?", "answer": 8}))
    flags = ["--model", model, "--dataset", folder / "q.jsonl", "--warehouse", warehouse]
    flags += [*toys.UNTRUNCATED, "--max-new-tokens", 32, "--min-prob", 0, "--max-prob", 1]
    with contextlib.redirect_stdout(io.StringIO()):
        main(["run", *map(str, flags), "--search", search, "--log-level", "warning"])
    connection, words = pts.connect(warehouse), list(chain)
    signs = "select trace_id, token_start, sign from decisions where event_id is not null"
    signs += " and not is_span"
    reported = {(trace, at): sign for trace, at, sign in connection.sql(signs).fetchall()}
    seen = {}
    traces = connection.sql("select trace_id, token_ids, prompt_length from traces").fetchall()
    for trace, ids, start in traces:
        for at in range(start, len(ids) - 1):
            before, after = (
                toys.success_probability(words[i], chain) for i in ids[at - 1 : at + 1]
            )
            seen[tuple(ids[: at + 1])] = after - before, reported.get((trace, at), 0)
    ((rollouts,),) = connection.sql("select count(*) from rollouts").fetchall()
    return seen.values(), rollouts / len(traces)


def measure():
    results = {}
    for search in ("adaptive", "bisect"):
        tokens, reports, right, costs = Counter(), Counter(), 0, []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                chain = toys.random_chain(random.Random(seed))
                found, cost = moves_and_reports(chain, Path(folder), search)
            costs.append(cost)
            for move, sign in found:
                edge = max(edge for edge in EDGES if abs(move) >= edge)
                tokens[edge] += 1
                reports[edge] += sign != 0
                right += sign * move >= 0.2
        results[search] = right / reports.total(), reports[0.3] / tokens[0.3]
        print(
            f"{search}: precision {results[search][0]:.3f}, recall {results[search][1]:.3f}, "
            f"{sum(costs) / len(costs):.0f} rollouts per trace in all. Reported, by true size:",
            ", ".join(f"from {edge}: {reports[edge]} of {tokens[edge]}" for edge in EDGES),
            flush=True,
        )
    precision, recall = results["adaptive"]
    return {
        "precision of 0.99, where a move under 0.2 is false": precision >= 0.99,
        "recall of 0.93 for moves of 0.3 or more": recall >= 0.93,
    }
