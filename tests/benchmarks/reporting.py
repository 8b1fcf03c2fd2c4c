"""`pts report` on three warehouses of 1M events, against a bare DuckDB read of the same files."""

import tempfile
from pathlib import Path

from tests.benchmarks import importing, loop_views
from tests.benchmarks.importing import run

EVENTS = 1_000_000
COPIES_PER_COMMIT = 50
IDS = ("event_id", "trace_id", "source_event_id", "target_event_id", "query")
READ_ALL = """
import duckdb, pathlib, sys
for folder in {file.parents[1] for file in pathlib.Path(sys.argv[1]).glob("**/r-*/*.parquet")}:
    duckdb.sql(f"select sum(hash(t)) from '{folder}/*/*.parquet' as t").fetchall()
"""


def multiply(source, folder, events):
    """Store a search of one question again and again as other questions, with all its rows."""
    import pts
    from pts.schema.records import Manifest
    from pts.schema.rows import arrow_schema
    from pts.schema.tables import TABLES
    from pts.store.run_writer import RunWriter
    from pts.store.runs import find_run
    from pts.store.warehouse import Warehouse
    from pts.store.writer import Writer

    connection, original = pts.connect(source), find_run(Warehouse(source), "latest")
    ((each,),) = connection.sql("select count(*) from events").fetchall()
    manifest = Manifest(**{name: original[name] for name in Manifest.__dataclass_fields__})
    copies, writer = -(-events // each), Writer(Warehouse(folder))
    with RunWriter(writer, manifest):
        for start in range(0, copies, COPIES_PER_COMMIT):
            tables, end = {}, min(copies, start + COPIES_PER_COMMIT)
            for name in TABLES.keys() - {"runs", "link_tests"}:
                changes = {column: f"{column} || '-' || n" for column in IDS}
                changes |= {"question_index": "n", "trace_id": "'trace_' || md5(trace_id || n)"}
                columns = [f'{changes.get(c, f"t.{c}")} as "{c}"' for c in TABLES[name].columns]
                rows = connection.sql(
                    f"select {', '.join(columns)} from stored.{name} as t, "
                    f"range({start}, {end}) as copies (n) order by n"
                )
                tables[name] = rows.to_arrow_table().cast(arrow_schema(name))
            writer.append_tables(manifest.run_id, tables, units=(start, end - 1))


def searched(folder):
    flags = ("--granularity", "all", "--max-examples", "1", "--log-level", "WARNING")
    run("-m", "pts", "run", *flags, "--warehouse", folder.with_name("one"))
    multiply(folder.with_name("one"), folder, EVENTS)


def imported(folder):
    importing.write_records(folder.with_name("legacy.jsonl"), EVENTS)
    run("-m", "pts", "import", folder.with_name("legacy.jsonl"), "--warehouse", folder)


def looped(folder):
    loop_views.build(folder, 26 * loop_views.PER_COMMIT, with_transitions=True)


def measure():
    import pts

    targets = {}
    for build in (searched, imported, looped):
        with tempfile.TemporaryDirectory() as scratch:
            folder, page = Path(scratch) / "warehouse", Path(scratch) / "report.html"
            build(folder)
            ((events,),) = pts.connect(folder).sql("select count(*) from events").fetchall()
            _, base, _ = run("-c", READ_ALL, folder)
            _, seconds, peak = run("-m", "pts", "report", "--warehouse", folder, "--output", page)
            size = page.stat().st_size / 1e6
        print(
            f"{build.__name__}, {events:,} events: {seconds:.1f} s, {seconds / base:.1f}x a bare "
            f"read of every row, {size:.1f} MB, peak {peak:.0f} MB",
            flush=True,
        )
        targets[f"{build.__name__}: under 30 s and 20 MB"] = (
            events >= EVENTS and seconds < 30 and size < 20
        )
    return targets
