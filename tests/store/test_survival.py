import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pts
from pts.store.verification import verify
from pts.store.warehouse import Warehouse
from tests import kills
from tests.benchmarks.importing import write_records
from tests.samples import legacy_token, store, token, write_jsonl

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "PYTHON": sys.executable}


@pytest.mark.parametrize("job", kills.JOBS)
def test_a_killed_command_leaves_a_sound_store_and_resumes_to_the_same(job):
    kills.write_inputs()
    kills.kill_and_resume(job, 1)


@pytest.mark.slow
def test_two_copies_of_one_run_store_it_once():
    kills.write_inputs()
    kills.finish(kills.JOBS["run"], "alone")
    copies = [kills.start(kills.JOBS["run"], "shared") for _ in range(2)]
    for process, _ in copies:
        process.join()
        assert process.exitcode == 0
    kills.assert_equal("alone", "shared")


@pytest.mark.slow
def test_four_writers_of_overlapping_events_beside_a_reader():
    store("w", "r", [token("first")])
    program = """
import sys, pts
from tests.samples import token
storage = pts.EventStorage("w")
for n in range(int(sys.argv[1]), int(sys.argv[1]) + 20):
    storage.add_events([token(f"{n:02d}")])
"""
    writers = [
        subprocess.Popen([sys.executable, "-c", program, str(start)], env=ENVIRONMENT)
        for start in (0, 0, 10, 20)
    ]
    query, counts = "select event_id, sequence from stored.pivotal_token order by 1", []
    while any(writer.poll() is None for writer in writers):
        rows = pts.connect("w").sql(query).fetchall()
        time.sleep(0.1)
        assert len({name for name, _ in rows}) == len({place for _, place in rows}) == len(rows)
        counts.append(len(rows))
    assert [writer.returncode for writer in writers] == [0] * 4
    assert counts == sorted(counts)
    names = [name for name, _ in pts.connect("w").sql(query).fetchall()]
    assert names == [*(f"{n:02d}" for n in range(40)), "first"]
    assert verify(Warehouse("w")).problems == []


def with_own_mounts(script):
    """Run a script whose mounts no other process sees. In it, `pts` is the command."""
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    try:
        subprocess.run([*shell, "mount -t tmpfs none ."], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this machine allows no private mounts")
    script = f'pts() {{ "$PYTHON" -m pts "$@" --warehouse w; }}\n{script}'
    return subprocess.run([*shell, script], env=ENVIRONMENT, capture_output=True, text=True)


@pytest.mark.slow
def test_a_disk_that_fills_loses_nothing_and_the_import_goes_on_later():
    write_jsonl("one.jsonl", [legacy_token()])
    write_records(Path("many.jsonl"), 5000)
    count = 'pts sql "select count(*) from events" --format csv | tail -1'
    result = with_own_mounts(f"""
        mkdir w && mount -t tmpfs -o size=128k none w && pts import one.jsonl > /dev/null
        pts import many.jsonl; echo $?; {count}; pts verify | cut -c1-2
        mount -o remount,size=20m w && pts import many.jsonl > /dev/null; {count}""")
    assert result.stdout.split() == ["1", "1", "ok", "5001"], result.stderr
    assert "No space left on device. What was stored before is safe" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_read_only_warehouse_refuses_writes_and_answers_queries():
    store("w", "r", [token("kept")])
    write_jsonl("one.jsonl", [legacy_token()])
    result = with_own_mounts("""
        mount --bind w w && mount -o remount,bind,ro w
        pts import one.jsonl; echo $?
        pts sql "select label from events" --format csv; pts verify | cut -c1-2""")
    assert result.stdout.split() == ["1", "label", "kept", "ok"], result.stderr
    assert "Read-only file system" in result.stderr
    assert "Traceback" not in result.stderr
