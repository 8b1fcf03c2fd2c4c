"""format_1/ is what the first release stored, and is never made again: every later one opens it.

It is `tests.every_kind.build()`, compacted.
"""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import pts
from pts import sql as definitions
from pts.store.comparison import columns_as_stored
from tests.samples import store, token

FIXTURE = Path(__file__).with_name("format_1")
ROWS = {
    "pivotal_token": 10,
    "thought_anchor": 6,
    "latent_metatoken": 58,
    "readout": 68,
    "transition": 57,
    "runs": 34,
    "questions": 14,
    "traces": 10,
    "rollouts": 530,
    "searches": 14,
    "decisions": 14,
    "curves": 10,
    "sentences": 18,
    "links": 102,
    "windows": 1,
    "link_tests": 4,
    "interventions": 1,
    "samples": 32,
    "assessments": 32,
    "rejects": 1,
    "audits": 2,
    "memberships": 1,
}


@pytest.fixture(autouse=True)
def _copy():
    shutil.copytree(FIXTURE, "warehouse")


def every_view(path):
    connection = pts.connect(path)
    connection.execute("set threads = 1")  # or the order of a sum can change its last bit
    names = [d.name for d in definitions.definitions() if d.kind == "view"]
    rows = {name: connection.sql(f"from {name}").fetchall() for name in names}
    return {name: sorted(map(repr, found)) for name, found in rows.items()}


def test_every_table_opens_whole(cli):
    assert cli("verify").code == 0
    connection = pts.connect()
    assert {name: len(connection.sql(f"from stored.{name}").fetchall()) for name in ROWS} == ROWS
    events = sum(count for name, count in ROWS.items() if Path("warehouse/events", name).exists())
    assert len(list(pts.EventStorage("warehouse"))) == events


def test_it_takes_new_rows_and_compacts_to_the_same_rows(cli, sql):
    store("warehouse", "new", [token("new")])
    assert sql("select label from pivotal_tokens where run_id = 'new'") == [{"label": "new"}]
    assert cli("compact", "--to", "copy").code == 0
    assert cli("verify", "--warehouse", "copy").code == 0
    assert len(list(Path("copy").rglob("*.parquet"))) < len(
        list(Path("warehouse").rglob("*.parquet"))
    )
    (file,) = next(Path("copy/decisions").iterdir()).iterdir()
    schema = pq.read_schema(file)  # replay must know which columns the run never had
    assert "is_span" in set(schema.names) - columns_as_stored(schema)
    sides = [pts.connect(folder) for folder in ("copy", "warehouse")]
    for name in ROWS:
        copied, original = (side.sql(f"from stored.{name} order by all") for side in sides)
        assert copied.fetchall() == original.fetchall()


def test_every_view_reads_it():
    assert sum(map(bool, every_view("warehouse").values())) > 50
