"""Kills commands at seeded moments, and checks what each leaves behind and what it resumes to."""

import multiprocessing
import os
import random
import sys
import time
from pathlib import Path

import duckdb
import pandas

from pts.store.comparison import compare_run
from pts.store.runs import list_runs
from pts.store.verification import verify
from pts.store.warehouse import Warehouse
from tests import every_kind
from tests.benchmarks.importing import write_records

JOBS = {
    "import": ["import", "many.jsonl"],
    "run": ["run", *every_kind.MARKOV, "--granularity", "all", "--max-generations", 2],
    "sample": ["sample", *every_kind.MARKOV],
    "sweep": [*every_kind.COMMANDS["sweep"], "--batch-size", 1],
}
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        *("tests.kills", "pts.runners.backends.local", "pts.runners.jobs.search"),
        *("pts.runners.jobs.sweep", "transformers.models.llama.modeling_llama"),
        *("transformers.models.auto.modeling_auto", "transformers.models.auto.tokenization_auto"),
    ]
)


def _child(arguments, ready):
    """Commits come at every step here, so that many kills fall inside one."""
    from pts.cli import main
    from pts.ingest import batching, parallel
    from pts.store import run_writer, writer

    run_writer.COMMIT_SECONDS, batching._BATCH_RECORDS, parallel._ALONE = 0, 200, 10**6
    create = writer.Writer._create
    writer.Writer._create = lambda self: (ready.set(), create(self))
    sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    main([*map(str, arguments), "--log-level", "error"])


def start(arguments, warehouse):
    """Return the process, and an event that is set when it first writes."""
    ready = _PROCESSES.Event()
    process = _PROCESSES.Process(
        target=_child, args=([*arguments, "--warehouse", warehouse], ready)
    )
    process.start()
    return process, ready


def finish(arguments, warehouse):
    """Run a command to its end. Return the seconds from its first write."""
    process, ready = start(arguments, warehouse)
    while process.is_alive() and not ready.wait(0.01):
        pass
    started = time.perf_counter()
    process.join()
    assert process.exitcode == 0
    return time.perf_counter() - started


def assert_sound(path):
    warehouse = Warehouse(path)
    assert verify(warehouse).problems == []
    for folder in {file.parents[1] for file in Path(path).rglob("*.parquet")}:
        ((count,),) = duckdb.sql(f"select count(*) from '{folder}/*/*.parquet'").fetchall()
        assert len(pandas.read_parquet(folder)) == count > 0


def assert_equal(whole, resumed):
    sides = Warehouse(whole), Warehouse(resumed)
    runs = [[(run["run_id"], run["status"]) for run in list_runs(side)] for side in sides]
    assert runs[0] == runs[1]
    for run_id, _ in runs[0]:
        assert compare_run(*sides, run_id).difference is None
    assert_sound(resumed)


def write_inputs():
    every_kind.write_inputs()
    write_records(Path("many.jsonl"), 3000)


def kill_and_resume(job, kills, seed=0):
    """Return how many of the kills left a commit half done."""
    arguments, chance, within_commits = JOBS[job], random.Random(f"{job} {seed}"), 0
    seconds = finish(arguments, f"{job}-whole")
    attempts = (f"{job}-{number}" for number in range(10 * kills))
    for _ in range(kills):
        while True:  # until the kill comes before the end
            warehouse = next(attempts)
            process, ready = start(arguments, warehouse)
            assert ready.wait(120)
            time.sleep(chance.uniform(0, seconds))
            process.kill()
            process.join()
            if process.exitcode:
                break
        within_commits += any(Path(warehouse, "staging").iterdir())
        assert_sound(warehouse)
        finish(arguments, warehouse)
        assert_equal(f"{job}-whole", warehouse)
    return within_commits
