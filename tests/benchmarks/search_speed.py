"""Seconds for each confirmed finding of `pts run` on SmolLM2, from its start to its exit.

The baselines are the last release, from git, and llama-server on the same weights and threads.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pts
from pts.runners.models.loading import current_threads, load_model
from pts.runners.settings import DEFAULT_MODEL
from tests.generated import ROOT
from tests.scale.llama_server import serving, write_gguf

RELEASE = "28d3318"
WHOLE = ["--max-examples", "12", "--max-new-tokens", "64", "--device", "cpu"]
AS_THEN = ["--when-cut", "as_it_stands"]
SMALL = ["--max-examples", "2", "--max-generations", "1", "--max-new-tokens", "64", *AS_THEN]
COUNTS = """
    select (select count(distinct (context, label)) from pivotal_tokens), sum(len(token_ids))
    from rollouts"""


def seconds_for_each(name, source, *flags):
    """Each version chooses for itself how its threads wait."""
    environment = {
        k: v for k, v in os.environ.items() if k not in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pts", "run", "--warehouse", f"{folder}/w", *flags]
        started = time.perf_counter()
        subprocess.run(command, cwd=source, env=environment, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        ((findings, tokens),) = pts.connect(f"{folder}/w").sql(COUNTS).fetchall()
    each = seconds / findings if findings else float("inf")
    print(
        f"{name}: {seconds:.0f} s, {tokens:,} tokens, {findings} findings, {each:.1f} s each",
        flush=True,
    )
    return each


def measure():
    print(f"{DEFAULT_MODEL}, float32, {current_threads()} threads")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["git", "archive", "--output", f"{folder}/old.tar", RELEASE], cwd=ROOT, check=True
        )
        subprocess.run(["tar", "xf", "old.tar"], cwd=folder, check=True)
        ratio = seconds_for_each("now", ROOT, *WHOLE, *AS_THEN)
        ratio /= seconds_for_each(RELEASE, folder, *WHOLE)
        print(f"the ratio is {ratio:.2f}", flush=True)
        targets = {f"three quarters of {RELEASE}'s time for a finding": ratio <= 0.75}
        if not (program := shutil.which(os.environ.get("LLAMA_SERVER", "llama-server"))):
            print("skipped: there is no llama-server; name one with LLAMA_SERVER")
            return targets
        file = Path(folder) / "SmolLM2-135M-Instruct.gguf"
        write_gguf(load_model(DEFAULT_MODEL, device="cpu"), file)
        local = seconds_for_each("two questions, here", ROOT, *SMALL, "--device", "cpu")
        with serving(program, file, "--threads", current_threads()) as url:
            flags = [*SMALL, "--backend", "openai", "--base-url", url]
            ratio = local / seconds_for_each("two questions, on llama-server", ROOT, *flags)
    print(f"the ratio is {ratio:.2f}")
    return targets | {"half of llama-server's time for a finding": ratio <= 0.5}
