"""`pts import` on legacy pivotal tokens, against parsing the same lines and doing nothing else."""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.samples import legacy_token

WORDS = [
    "we",
    "add",
    "the",
    "numbers",
    "so",
    "total",
    "is",
    "wait",
    "check",
    "she",
    "has",
    "apples",
]
PARSE_ONLY = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def write_records(path, count, **extras):
    chance = random.Random(0)
    with path.open("w") as file:
        for index in range(count):
            query = f"Question {index // 20}: " + "how many apples does she have now? " * 3
            before, after = chance.randrange(51) / 50, chance.randrange(51) / 50
            record = legacy_token(
                f" {chance.choice(WORDS)}{chance.randrange(1000)}",
                query=query,
                pivot_context=f"{query}\n{index} " + " ".join(chance.choices(WORDS, k=50)),
                prob_before=before,
                prob_after=after,
                prob_delta=after - before,
                is_positive=after > before,
                **extras,
            )
            file.write(json.dumps(record) + "\n")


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


def measure():
    results = {}
    # An extra key takes a record off the path that converts by the column.
    for count, extras in ((100_000, {}), (1_000_000, {}), (200_000, {"rejected_token": " no"})):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "tokens.jsonl"
            write_records(path, count, **extras)
            _, base, _ = run("-c", PARSE_ONLY, path)
            flags = ["--warehouse", Path(folder) / "w", "--log-level", "WARNING"]
            output, seconds, peak = run("-m", "pts", "import", path, *flags)
            assert f"{count} added" in output
            results[count] = count / seconds, peak
            print(
                f"{count:>9,} records of {path.stat().st_size // count} bytes"
                f"{' with an extra key' if extras else ''}: "
                f"{count / seconds:,.0f} a second, {seconds / base:.1f}x the time of json.loads "
                f"alone, peak {peak:.0f} MB"
            )
    rate, peak = results[1_000_000]
    return {
        "1M records at 20,000 a second or more": rate >= 20_000,
        "under 500 MB": peak < 500,
        "memory at 1M within 1.25x that at 100,000": peak <= 1.25 * results[100_000][1],
    }
