"""`pts import` on each kind of record, against DuckDB's own `read_json` to Parquet."""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

import pts
from tests import samples

WORDS = "we add the numbers so total is then she has apples left".split()  # noqa: SIM905
BARE = """import duckdb, sys
duckdb.read_json(sys.argv[1]).write_parquet(sys.argv[2])"""


def words(chance, count):
    return " ".join(chance.choices(WORDS, k=count))


def vector(chance, width):
    return [chance.gauss(0, 1) for _ in range(width)]


def varied(chance, index):
    """Return a query, a context, a token, a sentence, and the chances before and after."""
    query = f"Question {index // 20}: " + "how many apples does she have now? " * 3
    token, sentence = f" {words(chance, 1)}{chance.randrange(1000)}", f"{words(chance, 14)}."
    sides = chance.randrange(51) / 50, chance.randrange(51) / 50
    return query, f"{query}\n{index} {words(chance, 50)}", token, sentence, *sides


def token(chance, index, **extras):
    query, context, label, _, before, after = varied(chance, index)
    effect = {"prob_delta": after - before, "is_positive": after > before}
    return (
        samples.legacy_token(
            label,
            query=query,
            pivot_context=context,
            prob_before=before,
            prob_after=after,
            **effect,
        )
        | extras
    )


def anchor(chance, index):
    query, context, _, sentence, before, after = varied(chance, index)
    return samples.legacy_anchor(
        query=query,
        sentence=sentence,
        sentence_id=index % 20,
        prefix_context=context,
        suffix_context=words(chance, 30),
        prob_without_sentence=before,
        prob_with_sentence=after,
        prob_delta=after - before,
        is_positive=after > before,
        sentence_category=None,
        alternatives_tested=[words(chance, 10), words(chance, 10)],
    )


def with_vector(make, key, width, chance, index):
    return make(chance, index) | {key: vector(chance, width)}


def event(example, chance, index):
    query, context, label, _, before, after = varied(chance, index)
    record = example | {"event_id": f"evt_{chance.getrandbits(128):032x}", "position": index % 99}
    record |= {"query": query, "context": context, "label": label, "metadata": {"rank": index % 5}}
    effect = {"prob_before": before, "prob_after": after, "prob_delta": after - before}
    if example["prob_delta"] is not None:
        return record | effect | {"score": abs(after - before), "is_positive": after > before}
    return record | ({"score": after} if example["score"] is not None else {})


def kinds():
    """Return how to make a record of each kind, and how many to make."""
    span = {"label": "s", "token_start": 3, "token_end": 9, **samples.COMMON}
    examples = [
        *samples.one_of_each(),
        pts.DecisiveSpanEvent(event_id="s", prob_before=0, prob_after=1, **span),
        pts.AnswerForkEvent(event_id="f", answer="7", answer_delta=0.5, is_gain=True, **span),
    ]
    return {
        "legacy tokens": (token, 1_000_000),
        "legacy tokens with a rejected token": (partial(token, rejected_token=" no"), 400_000),
        "legacy anchors": (anchor, 400_000),
        "legacy anchors with an embedding": (
            partial(with_vector, anchor, "sentence_embedding", 384),
            40_000,
        ),
        "steering records": (partial(with_vector, token, "steering_vector", 576), 30_000),
        **{f"{e.event_type} events": (partial(event, e.to_dict()), 300_000) for e in examples},
    }


def write_records(path, count, make=token):
    chance = random.Random(0)
    with path.open("w") as file:
        file.writelines(json.dumps(make(chance, index)) + "\n" for index in range(count))


def run(*arguments):
    """Return a child's output, its seconds from start to exit, and the peak MB of its processes."""
    started, peak = time.perf_counter(), 0
    child = psutil.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
    while child.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [child, *child.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in family))
        time.sleep(0.05)
    assert child.returncode == 0
    return child.stdout.read(), time.perf_counter() - started, peak / 1e6


def compare(name, make, count):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "records.jsonl"
        write_records(path, count, make)
        _, base, _ = run("-c", BARE, path, Path(folder) / "bare.parquet")
        flags = ["--warehouse", Path(folder) / "w", "--log-level", "WARNING"]
        output, seconds, peak = run("-m", "pts", "import", path, *flags)
        assert f"{count} added" in output, output
        print(
            f"{count:>9,} {name}, of {path.stat().st_size // count} bytes: {count / seconds:,.0f} "
            f"a second, {base / seconds:.2f} of DuckDB's rate, peak {peak:.0f} MB",
            flush=True,
        )
    return base / seconds, peak


def measure():
    results = {name: compare(name, make, n) for name, (make, n) in kinds().items()}
    _, fewer = compare("legacy tokens", token, 250_000)
    return {
        **{f"{name} at a third of DuckDB's rate": r >= 1 / 3 for name, (r, _) in results.items()},
        "memory at 1M within 1.25x that at 250,000": results["legacy tokens"][1] <= 1.25 * fewer,
    }
