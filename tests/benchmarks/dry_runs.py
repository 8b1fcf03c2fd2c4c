"""What `--dry-run` estimates, over what the same run then takes."""

import contextlib
import random
import tempfile

import pts
from tests import toys
from tests.samples import write_jsonl

SEEDS = range(3200, 3208)


def ratio(name, **flags):
    estimate = pts.run(**flags, dry_run=True).estimate
    run = pts.run(**flags)
    ((tokens, seconds),) = run.view("run_costs").select("tokens, seconds").fetchall()
    size = sum(file.stat().st_size for file in run.warehouse.glob(f"**/r-{run.run_id}/*"))
    ((cut, rollouts),) = run.view("questions").sum("truncated_rollouts, rollouts").fetchall()
    spent = {"tokens": tokens, "seconds": seconds, "bytes": size}
    ratios = ", ".join(f"{key} {estimate[key] / spent[key]:.2f}" for key in spent)
    print(
        f"{name}: {tokens:,} tokens, {seconds:.0f} s, {cut / rollouts:.1%} cut; {ratios}",
        flush=True,
    )
    return estimate["tokens"] / tokens


def on_chains():
    write_jsonl("q.jsonl", [{"question": f"Question {n}?", "answer": 8} for n in range(3)])
    for seed in SEEDS:
        model = toys.save(toys.markov_model(toys.random_chain(random.Random(seed))), "markov")
        yield ratio(
            f"chain {seed}", model=model, dataset="q.jsonl", temperature=1, top_k=0, top_p=1
        )


def measure():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        ratios = [*on_chains(), ratio("the starter questions")]
    return {"tokens within a factor of two": all(0.5 <= own <= 2 for own in ratios)}
