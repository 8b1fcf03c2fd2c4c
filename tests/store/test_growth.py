"""A later release, made by a recipe of docs/architecture.md, meets the first one's warehouse."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import pts
from tests.samples import store, token
from tests.store.test_format_1 import FIXTURE, ROWS

DECLARATIONS = {
    "schema/tables.py": {
        '_columns("token_prob double")': '_columns("token_prob double, surprise double")',
        "EVENT_TABLES = (": "EVENT_TABLES = ("
        "Table('hunch', _EVENT | _columns('hunch_size double'), ('event_id',)),",
        "_SIDE_TABLES = (": "_SIDE_TABLES = ("
        "Table('notes', _columns('run_id varchar, note varchar'), ('note',)),",
    },
    "schema/events.py": {
        "EventType = Literal[": "EventType = Literal['hunch', ",
        "    token_prob: Probability": "    surprise: Finite | None = None\n"
        "    token_prob: Probability",
        "EVENT_KINDS: dict[str, type[CausalReasoningEvent]] = {": """
class HunchEvent(CausalReasoningEvent):
    event_type: Literal["hunch"] = "hunch"
    granularity: Literal["token"] = "token"
    visibility: Literal["latent"] = "latent"
    hunch_size: Finite

EVENT_KINDS = {"hunch": HunchEvent,""",
    },
}
PROGRAM = """
import json, pathlib, pts
from pts.schema.events import HunchEvent, PivotalTokenEvent
from pts.schema.records import Manifest
from pts.store.copying import compact
from pts.store.run_writer import RunWriter
from pts.store.verification import verify
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

def seen(path):
    views, events = pts.connect(path), pts.EventStorage(path)
    ask = lambda query: views.sql(query).fetchall()
    return {
        "rows": {t: ask(f"select count(*) from stored.{t}")[0][0] for t in TABLES},
        "surprises": sorted(ask("select surprise, count() from stored.pivotal_token group by 1"),
                            key=str),
        "hunches": ask("select event_id from events where event_type = 'hunch'"),
        "sizes": [e.hunch_size for e in events if e.event_type == "hunch"],
        "events": len(list(events)),
        "problems": verify(Warehouse(path)).problems,
    }

before = seen("warehouse")
common = dict(model_id="m", query="q", label="x")
with RunWriter(Writer(Warehouse()), Manifest(run_id="later", kind="later")) as run:
    pivot = PivotalTokenEvent(event_id="p", surprise=2.5, prob_delta=0.5, **common)
    run.add(pivot, HunchEvent(event_id="h", hunch_size=3, **common), unit=0)
compact(Warehouse(), pathlib.Path("copy"))
print(json.dumps([before, seen("warehouse"), seen("copy")]))
"""


def later_release():
    shutil.copytree(Path(pts.__file__).parent, "pts", ignore=shutil.ignore_patterns("*.pyc"))
    for name, edits in DECLARATIONS.items():
        text = Path("pts", name).read_text()
        for old, new in edits.items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        Path("pts", name).write_text(text)


@pytest.mark.slow
def test_a_new_column_table_and_event_kind_rewrite_nothing(cli, sql):
    shutil.copytree(FIXTURE, "warehouse")
    later_release()
    program = f"TABLES = {[*ROWS, 'notes', 'hunch']}\n{PROGRAM}"
    printed = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True)
    before, after, copy = json.loads(printed.stdout)

    assert before == {
        "rows": ROWS | {"notes": 0, "hunch": 0},
        "surprises": [[None, 10]],
        "hunches": [],
        "sizes": [],
        "events": 199,
        "problems": [],
    }
    assert after == copy
    assert after == {
        "rows": ROWS | {"notes": 0, "hunch": 1, "pivotal_token": 11, "runs": 36},
        "surprises": [[2.5, 1], [None, 10]],
        "hunches": [["h"]],
        "sizes": [3],
        "events": 201,
        "problems": [],
    }
    for file in FIXTURE.rglob("*.parquet"):
        assert Path("warehouse", file.relative_to(FIXTURE)).read_bytes() == file.read_bytes()
    # A reader that takes its columns from one file finds them all in a compacted copy.
    assert pq.read_table("copy/events/pivotal_token")["surprise"].null_count == 10

    # This release is now the older one: it reads what it knows, and numbers its rows past the rest.
    store("warehouse", "earlier", [token("new")])
    (hunch,) = pq.read_table("warehouse/events/hunch")["sequence"].to_pylist()
    assert sql("select sequence from stored.events where run_id = 'earlier'")[0]["sequence"] > hunch
    assert len(sql("from pivotal_tokens")) == 12
    assert cli("verify").code == 0
