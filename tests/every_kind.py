"""Fills ./warehouse with a small run of every kind, and so with rows of every table."""

import contextlib
import io
from pathlib import Path

from pts.cli import main
from tests import toys
from tests.samples import write_jsonl

MARKOV = ["--model", "markov", "--dataset", "questions.jsonl", *toys.UNTRUNCATED]
SEARCH = ["run", *MARKOV, "--max-generations", 2, "--num-samples", 20, "--max-examples", 1]
DRIFTED = ["run", "--traces", "drifted.jsonl", "--model", "drifting", *toys.UNTRUNCATED]
PLANTED = ["--model", "planted", "--dataset", "many.jsonl", *toys.UNTRUNCATED]
CHECKS = """
def ends_on_it(response, answer):
    return response.split()[-1:] == [answer]

def is_short(response):
    return len(response) < 45

def words(response):
    return len(response.split())
"""
COMMANDS = {
    "token": SEARCH,
    "sentence": [*SEARCH, "--granularity", "sentence", "--skip-embeddings"],
    "latent": [*SEARCH, "--granularity", "latent", "--probe-stride", 3],
    "given": ["run", "--traces", "lost.jsonl", *MARKOV[:2], *toys.UNTRUNCATED, "--forced-curve"],
    "bisect": [*SEARCH, "--search", "bisect"],
    "all": [*SEARCH, "--granularity", "all", "--seed", 1],
    "pairs": ["export", "--format", "dpo", "--max-pairs", 1, "--output-path", "pairs.jsonl"],
    "edit": ["what-if", "--replace", "drop", "--num-samples", 20],
    "remeasure": [
        *("what-if", "--max-findings", 2, "--num-samples", 20, "--temperature", 0.8, "--top-k", 5),
        *("--top-p", 0.99, "--min-p", 0.01, "--system-prompt", "We"),
    ],
    "regrade": ["regrade", "--oracle", "checks.py:ends_on_it"],
    "import": ["import", "legacy.jsonl", "again.jsonl"],
    "audit": ["audit", "--model", "markov", "--temperature", 1],
    "enrich": ["enrich", "--input-path", "legacy.jsonl", "--model", "markov"],
    "spans": DRIFTED,
    "forks": [*DRIFTED, "--outcome", "answer"],
    "intervene": [
        *("intervene", "--max-events", 1, "--num-samples", 5, "--random-directions", 1),
        *MARKOV,
    ],
    "long": ["run", "--traces", "long.jsonl", *MARKOV[:2], "--granularity", "latent"],
    "heads": ["attention"],
    "planted": ["run", *PLANTED, "--max-examples", 5, "--max-generations", 3, "--min-prob", 0],
    "probe": ["probe", "--track", "Hence"],
    "attention": ["attention", "--max-traces", 2],
    "discover": [
        *("discover", *PLANTED, "--run", "latest", "--layers", 1, 2, "--fractions", 0.4),
        *("--random-null", 1, "--eval-samples", 4, "--output-dir", "discovered"),
    ],
    "link": ["link", "--link-threshold", 0.3],
    "sample": ["sample", *MARKOV, "--gate", "checks.py:is_short", "--by", "topic"],
    "benchmark": ["benchmark", *MARKOV, "--diagnostic", "checks.py:words"],
    "sweep": ["loop", "sweep", "--model", "tiny", "--tasks", "test.jsonl", "--terminal"],
    "looped": [
        *("loop", "sweep", "--model", "markov", "--tasks", "own.jsonl", "--loop-layers", 1, 3),
        *("--loops", 3, "--stop-policy", "stability"),
    ],
    "lens": [
        *("loop", "sweep", "--model", "markov", "--tasks", "own.jsonl", "--loop-layers", 1, 3),
        *("--loops", 2, "--lens"),
    ],
    "baseline": ["loop", "baseline", "--model", "markov", "--tasks", "test.jsonl", "--limit", 2],
}


def command(*arguments):
    """Run a command that must succeed."""
    with contextlib.redirect_stdout(output := io.StringIO()):
        main([*map(str, arguments)])
    return output.getvalue()


def write_inputs():
    toys.save(toys.markov_model(), "markov")
    questions = [{"question": f"Question {n}?", "answer": 8, "topic": n % 2} for n in range(3)]
    Path("checks.py").write_text(CHECKS)
    pivot = {
        "model_id": "markov",
        "query": "<unk>",
        "pivot_context": "<unk> We think first. Then",
        "pivot_token": " carry",
        "prob_before": 0.5,
        "prob_after": 0.9,
    }
    ending = {
        "pivot_context": "<unk> We think first. Then carry properly.",
        "pivot_token": " Hence",
    }
    write_jsonl("legacy.jsonl", [pivot, pivot | ending])
    write_jsonl("again.jsonl", [pivot | {"note": "seen twice"}, pivot | {"prob_after": 7}])
    write_jsonl("questions.jsonl", [*questions, {"question": "<unk>", "answer": 8, "topic": 1}])
    lost = {"question": "Go?", "answer": 8, "response": "We think first. Then drop badly. Thus 7"}
    write_jsonl("lost.jsonl", [lost])
    write_jsonl("long.jsonl", [lost | {"response": "We think first. " * 9 + "Thus 7"}])
    write_jsonl("drifted.jsonl", [lost | {"response": toys.DRIFTED}])
    toys.save(toys.markov_model(toys.drifting_chain()), "drifting")
    toys.save(toys.planted_model(), "planted")
    write_jsonl("many.jsonl", [{"question": f"Go {n}?", "answer": 8} for n in range(15)])
    task = {"example_id": "t", "prompt": "Hence", "answers": ["7", "8"], "final_target": "8"}
    write_jsonl("own.jsonl", [task | {"task_depth": 1}])
    command("loop", "train", "--output", "tiny", "--steps", 1)
    command("tasks", "pointer", "--seed", 1, "--output", ".", "--train-rows", 1, "--test-rows", 8)


def build():
    """Return the id of each command's run."""
    from pts.store.runs import list_runs
    from pts.store.warehouse import Warehouse

    write_inputs()
    run_ids = {}
    for name, arguments in COMMANDS.items():
        with contextlib.suppress(SystemExit) if name == "import" else contextlib.nullcontext():
            command(*arguments)  # the import has a reject
        run_ids[name] = list_runs(Warehouse())[-1]["run_id"]
    command("runs", run_ids["token"], "--tag", "first")
    return run_ids
