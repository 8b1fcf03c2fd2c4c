"""A query on one run among 300, against the same on a warehouse that has only that run."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import pts
from pts.schema.tables import TABLES
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer
from tests import every_kind

RUNS = 300


def renamed(rows, number):
    """Return a run's rows with other ids."""
    for name in {"run_id", "event_id", "trace_id"} & set(rows.column_names):
        ids = pc.replace_substring_regex(rows[name], ".{4}$", f"{number:04x}")
        rows = rows.set_column(rows.schema.get_field_index(name), name, ids)
    return rows


def build():
    """Search a toy model into `one`, and store that run 300 times in `many`. Return its id."""
    every_kind.write_inputs()
    every_kind.command(*every_kind.COMMANDS["all"], "--warehouse", "one", "--log-level", "error")
    one, writer = Warehouse("one"), Writer(Warehouse("many"))
    segments = [(s, pq.read_table(one.file(s))) for s in one.segments()]
    for number in range(RUNS):
        with writer.transaction():
            for segment, stored in segments:
                rows = stored if number == RUNS // 2 else renamed(stored, number)
                if (place := rows.schema.get_field_index("sequence")) >= 0:
                    numbers = pa.array(
                        range(writer.next_sequence, writer.next_sequence + len(rows))
                    )
                    rows = rows.set_column(place, "sequence", numbers)
                writer.copy_in(
                    TABLES[segment.table], rows["run_id"][0].as_py(), rows, segment.units
                )
    return segments[0][0].run_id


def actions(folder, run_id):
    query = f"select label, context, prob_delta from pivotal_tokens where run_id = '{run_id}'"
    connection, of_the_run = pts.connect(folder), pts.connect(folder, run=run_id)

    def command(*words):
        arguments = [sys.executable, "-m", "pts", *words, "--warehouse", folder]
        return subprocess.run(arguments, check=True, capture_output=True).stdout

    return {
        "pts sql": lambda: command("sql", query),
        "pts show": lambda: command("show", run_id),
        "connect and query": lambda: pts.connect(folder).execute(query).fetchall(),
        "a query on an open connection": lambda: connection.execute(query).fetchall(),
        "the same, opened with run=": lambda: of_the_run.execute(query).fetchall(),
    }


def seconds_of(action):
    started = time.perf_counter()
    assert action()
    return time.perf_counter() - started


def measure():
    targets = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        run_id = build()
        print(f"{RUNS} runs, {len(list(Path('many').rglob('*.parquet'))):,} segments; medians of 7")
        alone, among = actions("one", run_id), actions("many", run_id)
        for name in alone:
            pairs = [(seconds_of(alone[name]), seconds_of(among[name])) for _ in range(7)]
            base, ours = map(statistics.median, zip(*pairs, strict=True))
            print(f"{name}: {ours:.3f} s, {ours / base:.1f}x {base:.3f} s")
            targets[f"{name} within 2x"] = ours <= 2 * base
    return targets
