"""`pts attention` on a trace of 4,000 tokens, in a process of its own, for its peak memory."""

import contextlib
import resource
import subprocess
import sys
import tempfile
import time

import pts
from tests.every_kind import command
from tests.samples import write_jsonl

STEPS = 10


def measure():
    steps = [
        " ".join(f"She has {n} apples and buys {(n + step) % 7} more." for n in range(10, 44))
        for step in range(STEPS)
    ]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_jsonl("t.jsonl", [{"problem": "Count the apples.", "steps": steps}])
        command("run", "--traces", "t.jsonl", "--granularity", "latent", "--probe-stride", 1000)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pts", "attention"], check=True, capture_output=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        query = (
            "select max(len(token_ids)), (select count(*) from attention_suppression) from traces"
        )
        tokens, cells = pts.connect().sql(query).fetchall()[0]
    print(
        f"{tokens:,} tokens in {STEPS} steps, {cells} cells: {peak:.2f} GB, "
        f"{time.perf_counter() - started:.0f} s"
    )
    return {"under 4 GB": peak < 4 and tokens >= 4000}
