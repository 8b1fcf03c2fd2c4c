"""`pts import` on legacy pivotal tokens, against parsing the same lines and doing nothing else."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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


def write_records(path, count):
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
            )
            file.write(json.dumps(record) + "\n")


def run(*arguments):
    """Return a child's output, its seconds from start to exit, and its peak resident MB."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return (
        output,
        time.perf_counter() - started,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
    )


def measure():
    results = {}
    for count in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "tokens.jsonl"
            write_records(path, count)
            _, base, _ = run("-c", PARSE_ONLY, path)
            flags = ["--warehouse", Path(folder) / "w", "--log-level", "WARNING"]
            output, seconds, peak = run("-m", "pts", "import", path, *flags)
            assert f"{count} added" in output
            results[count] = count / seconds, peak
            print(
                f"{count:>9,} records of {path.stat().st_size // count} bytes: "
                f"{count / seconds:,.0f} a second, {seconds / base:.1f}x the time of json.loads "
                f"alone, peak {peak:.0f} MB"
            )
    rate, peak = results[1_000_000]
    return {
        "1M records at 20,000 a second or more": rate >= 20_000,
        "under 500 MB": peak < 500,
        "memory at 1M within 1.25x that at 100,000": peak <= 1.25 * results[100_000][1],
    }
