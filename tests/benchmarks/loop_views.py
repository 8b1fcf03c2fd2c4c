"""The looped views at 10M readouts, against a bare DuckDB group-by on the same files."""

import statistics
import sys
import tempfile
import time

from tests.benchmarks.importing import run

EXAMPLES, LOOPS, PER_COMMIT = 312_500, 32, 625
BARE = """
    select task_depth, loop_index, count(*), avg(final_correct::integer),
        avg(intermediate_correct::integer)
    from read_parquet('{folder}/events/readout/*/*.parquet') group by all
"""
TRANSITIONS = f"""
    select
        * replace ('transition_evt_' || md5(event_id) as event_id, 'transition' as event_type),
        lead(prediction) over loops as next_prediction,
        lead(final_correct) over loops as next_final_correct,
        lead(final_margin) over loops as next_final_margin
    from readouts window loops as (partition by example_id order by loop_index)
    qualify loop_index < {LOOPS} order by sequence
"""
VIEWS = ("accuracy_heatmap", "repair_damage", "survival")


def build(folder, examples=EXAMPLES, *, with_transitions=False):
    """Store readouts in segments of 20,000."""
    import duckdb

    from pts.schema.records import Manifest
    from pts.schema.rows import arrow_schema
    from pts.schema.tables import TABLES
    from pts.store.run_writer import RunWriter
    from pts.store.scans import scan
    from pts.store.warehouse import Warehouse
    from pts.store.writer import Writer

    writer, run_id = Writer(Warehouse(folder)), "0" * 32
    with RunWriter(writer, Manifest(run_id=run_id, kind="sweep")):
        for unit, start in enumerate(range(0, examples, PER_COMMIT)):
            rows = duckdb.sql(f"""
                {scan(TABLES["readout"], [])} union all by name
                select
                    'readout_evt_' || md5(i::varchar) as event_id, 'readout' as event_type,
                    '{run_id}' as run_id, i as sequence, 'tiny' as model_id, 'test' as split,
                    'pointer' as family, '{{}}' as metadata, 'loop' as granularity,
                    'latent' as visibility, '1.0' as schema_version, 'generic' as task_type,
                    '2026-01-01T00:00:00+00:00' as timestamp, []::varchar[] as tags,
                    tags as linked_event_ids, tags as precedes_event_ids, tags as follows_event_ids,
                    repeat(md5((i // {LOOPS})::varchar), 4) as query, '' as context,
                    'A' as final_target,
                    printf('test-%06d-%016x', i // {LOOPS}, hash(i // {LOOPS})) as example_id,
                    1 + i // {LOOPS} % 8 as task_depth, task_depth as settled_from_loop,
                    1 + i % {LOOPS} as loop_index, hash(i) % 10 < 8 as final_correct,
                    if(final_correct, 'A', 'B') as prediction, prediction as label,
                    hash(i) % 1000 / 100 as final_margin,
                    if(loop_index <= task_depth, final_correct, null) as intermediate_correct,
                    if(loop_index <= task_depth, hash(i) / 1e19, null) as intermediate_loss
                from range({start * LOOPS}, {(start + PER_COMMIT) * LOOPS}) as numbers (i)
            """)
            tables = {"readout": rows.to_arrow_table()}
            if with_transitions:
                steps = duckdb.from_arrow(tables["readout"]).query("readouts", TRANSITIONS)
                tables["transition"] = steps.to_arrow_table()
            for name, table in tables.items():
                tables[name] = table.select(list(TABLES[name].columns)).cast(arrow_schema(name))
            writer.append_tables(run_id, tables, units=(unit, unit))


def time_query(folder, name):
    import duckdb

    import pts

    queries = {duckdb.connect(): BARE.format(folder=folder), pts.connect(folder): f"from {name}"}
    seconds = {connection: [] for connection in queries}
    for connection, query in [*queries.items()] * 7:  # in turns, so that both meet the same load
        started = time.perf_counter()
        assert connection.execute(query).fetchall()
        seconds[connection].append(time.perf_counter() - started)
    print(*map(statistics.median, seconds.values()))


def measure():
    targets = {}
    with tempfile.TemporaryDirectory() as folder:
        build(folder)
        print(f"{EXAMPLES * LOOPS:,} readouts; medians of seven")
        for name in VIEWS:
            output, _, peak = run("-m", __name__, folder, name)
            base, ours = map(float, output.split())
            print(f"{name}: {ours:.2f} s, {ours / base:.1f}x {base:.2f} s, peak {peak:.0f} MB")
            targets[f"{name} within 3x and 1.5 GB"] = ours <= 3 * base and peak < 1500
    return targets


if __name__ == "__main__":
    time_query(*sys.argv[1:])
