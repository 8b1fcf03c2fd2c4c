"""Each test starts its own local cluster, in a process of its own."""

import ipaddress
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from pts.store.runs import list_runs
from pts.store.warehouse import Warehouse
from tests import every_kind, kills, toys
from tests.samples import store, token, write_jsonl

ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "RAY_ADDRESS"} | {"OMP_NUM_THREADS": "1"}
RAY = ["--executor", "ray", "--workers", 2]
GRADER = """
import os, pathlib, signal, time

def check(query, response, answer):
    if query == "Question 1?" and response.startswith("We") and pathlib.Path("die").exists():
        os.unlink("die")
        os.kill(os.getpid(), signal.SIGKILL)
    while query == "Question 2?" and response.startswith("We") and pathlib.Path("wait").exists():
        time.sleep(0.1)
    return response.split()[-1:] == [answer]
"""
SEARCH = [*kills.JOBS["run"], "--batch-size", 32, "--oracle", "grader:check", "--skip-embeddings"]
AT_ONCE = """
from pts.store import run_writer; run_writer.COMMIT_SECONDS = 0
from pts.cli import main; main()"""

IN_ONE_CLUSTER = """
import contextlib, json, sys
from pts.cli import main
from pts.runners.workers import opening
with opening.connected(1, "cpu") as share:
    opening.connected = lambda *_: print("on Ray", file=sys.stderr) or contextlib.nullcontext(share)
    for command in json.loads(sys.argv[1]):
        main(command)"""


def start(*arguments):
    command = [sys.executable, "-c", AT_ONCE, *map(str, arguments)]
    return psutil.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def finish(*arguments):
    process = start(*arguments)
    said = process.communicate(timeout=400)[1].decode()
    assert process.returncode == 0, said
    return said


@pytest.fixture(autouse=True)
def _one_thread():
    from pts.runners.models.loading import using_threads

    with using_threads(1):
        yield


@pytest.mark.slow
def test_two_workers_equal_a_local_run_though_a_worker_and_then_the_driver_are_killed(cli):
    every_kind.write_inputs()
    Path("grader.py").write_text(GRADER)
    assert cli(*SEARCH, "--warehouse", "local").code == 0
    Path("die").touch()
    Path("wait").touch()
    driver, warehouse = start(*SEARCH, *RAY), Warehouse()
    try:
        while sum(s.rows for s in warehouse.segments() if s.table == "questions") < 2:
            assert driver.poll() is None, driver.stderr.read()
            time.sleep(0.2)
        family = [driver, *driver.children(recursive=True)]
        assert_private(family)
    finally:
        driver.kill()
    assert not Path("die").exists()
    Path("wait").unlink()
    assert "Resuming" in finish(*SEARCH, *RAY)
    kills.assert_equal("local", "warehouse")
    deadline = time.monotonic() + 120
    while any(map(is_running, family)):
        assert time.monotonic() < deadline, "the cluster outlived its driver"
        time.sleep(0.2)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_private(processes):
    """Every socket is on loopback, and the process that asks cloud metadata is not there."""
    addresses, commands = [], []
    for process in processes:
        with suppress(psutil.Error):
            commands += process.cmdline()
            addresses += [a.ip for c in process.net_connections() for a in (c.laddr, c.raddr) if a]
    assert any(word.endswith("raylet") for word in commands)
    assert not any(word.endswith("dashboard.py") for word in commands)
    plain = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in addresses}
    assert plain and all(address.is_loopback for address in plain), plain


@pytest.mark.slow
def test_the_other_jobs_equal_local_ones(cli):
    """They share one cluster, as its start takes longer than they do."""
    every_kind.write_inputs()
    alike = ["--batch-size", 8, "--questions-at-once", 1]
    commands = [[*every_kind.COMMANDS[name], *alike] for name in ("pairs", "sample", "benchmark")]
    commands.append([*every_kind.COMMANDS["sweep"], "--batch-size", 2])
    cli(*every_kind.SEARCH)
    shutil.copytree("warehouse", "local")
    assert [cli(*command, "--warehouse", "local").code for command in commands] == [0] * 4
    one = ["--executor", "ray", "--workers", 1]
    replay = ["replay", list_runs(Warehouse())[0]["run_id"]]
    spread = json.dumps([list(map(str, [*command, *one])) for command in (*commands, replay)])
    done = subprocess.run(
        [sys.executable, "-c", IN_ONE_CLUSTER, spread],
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert done.stdout.endswith("exact\n") and done.stderr.count("on Ray") == 5, done.stderr
    kills.assert_equal("local", "warehouse")


@pytest.mark.slow
def test_a_lens_equals_a_local_one(cli):
    toys.save(toys.random_model("llama"), "model")
    texts = [{"text": " ".join(f"w{2 + n * k % 60}" for n in range(22))} for k in range(1, 6)]
    fit = ["fit-jlens", "--model", "model", "--calibration-file", write_jsonl("t.jsonl", texts)]
    cli(*fit, "--output-path", "local")
    finish(*fit, "--output-path", "spread", *RAY)
    local, spread = (np.load(f"{name}/jlens.npz") for name in ("local", "spread"))
    assert list(local) and all(np.array_equal(local[name], spread[name]) for name in local)


@pytest.mark.slow
def test_ray_data_reads_the_warehouse():
    store("warehouse", "r1", [token("a", 0.0, 0.5)])
    store("warehouse", "r2", [token("b", 0.5, 0.25)])
    program = """
from pts.runners.workers.cluster import connected
with connected(2, "cpu"):
    import ray
    rows = ray.data.read_parquet("warehouse/events/pivotal_token").take_all()
print(sorted((row["run_id"], row["label"], float(row["prob_delta"])) for row in rows))"""
    done = subprocess.run([sys.executable, "-c", program], env=ENVIRONMENT, capture_output=True)
    assert done.stdout.splitlines()[-1:] == [b"[('r1', 'a', 0.5), ('r2', 'b', -0.25)]"], done.stderr


def test_mistakes_are_named_before_a_cluster_starts(cli, markov_flags):
    assert "go together" in cli("run", *markov_flags, "--workers", 2).error
    assert "use cuda" in cli("run", *markov_flags, *RAY, "--device", "cuda:1").error
