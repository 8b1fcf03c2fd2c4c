"""Naming, tagging and retracting a run. Each appends a row, so each can be undone."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from pts.errors import PtsError, brief
from pts.schema.records import RunLabel
from pts.schema.tables import EVENT_TABLES
from pts.store.duck import fetch, reading_connection
from pts.store.references import needing, runs_needed
from pts.store.run_index import RunIndex, run_index
from pts.store.scans import scan
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

_WORD = re.compile(r"\w[\w.+=-]{0,79}")


def check_words(name: str | None, tags: Sequence[str]) -> None:
    for word in (*tags, *filter(None, [name])):
        if not _WORD.fullmatch(word):
            raise PtsError(
                f"{brief(word)} is no name or tag: use up to 80 letters, digits and . _ + = -"
            )
    if name and (name.lower() == "latest" or re.fullmatch(r"[0-9a-f]{8,}", name)):
        raise PtsError(f"{brief(name)} would be taken for another run; choose another name")


def refuse_taken(index: RunIndex, name: str | None, run_id: str) -> None:
    for other in (o for o in index.run_ids if name and o.startswith(name) and o != run_id):
        raise PtsError(f"{brief(name)} would be taken for another run, {other[:12]}")
    for other, label in index.labels.items():
        if name and label.name == name and other != run_id:
            raise PtsError(
                f"run {other[:12]} has that name; free it with `pts runs {name} --name ''`"
            )


def label_run(
    writer: Writer,
    run_id: str,
    *,
    name: str | None = None,
    tags: Sequence[str] = (),
    untag: Sequence[str] = (),
    is_retracted: bool | None = None,
    reason: str | None = None,
) -> None:
    """What is None stays as it is. An empty name removes the name."""
    check_words(name, tags)
    with writer.transaction():
        index = run_index(writer.warehouse)
        old = index.label(run_id)
        refuse_taken(index, name, run_id)
        for tag in set(untag) - set(old.tags):
            raise PtsError(f"run {run_id[:12]} has no tag {brief(tag)}")
        if is_retracted is False:
            _check_restoring(writer.warehouse, index, run_id)
        now_retracted = old.is_retracted if is_retracted is None else is_retracted
        new = old._replace(
            name=old.name if name is None else name or None,
            tags=[tag for tag in dict.fromkeys((*old.tags, *tags)) if tag not in untag],
            is_retracted=now_retracted,
            reason=(reason or old.reason) if now_retracted else None,
            dependents=list(old.dependents) if now_retracted else [],
        )
        if now_retracted and not old.is_retracted:
            taken = needing(runs_needed(writer.warehouse), {run_id}) - {run_id}
            new = new._replace(dependents=sorted(taken))
        if new != old._replace(tags=list(old.tags), dependents=list(old.dependents)):
            own = (s for s in index.by_table["run_labels"] if s.run_id == run_id)
            fields: dict[str, Any] = new._asdict() | {
                "revision": 1 + sum(segment.rows for segment in own)
            }
            record = RunLabel(run_id=run_id, recorded_at=datetime.now(UTC), **fields)
            # Each revision is a unit of its own, so that a damaged earlier one is not read.
            writer.append(run_id, [record], units=(record.revision, record.revision))


def _check_restoring(warehouse: Warehouse, index: RunIndex, run_id: str) -> None:
    """An event is stored once among the runs in use, and one may have stored these again."""
    others = {other: hidden for other, hidden in index.retractions.items() if other != run_id}
    for source in (other for other, hidden in others.items() if run_id in hidden):
        raise PtsError(f"run {run_id[:12]} was made from {source[:12]}; restore that first")
    still = set().union(*others.values())

    def events_of(run_ids: set[str]) -> str:
        return " union all ".join(
            f"select run_id, event_id from ({scan(table, files)})"
            for table in EVENT_TABLES
            for own in [[s for s in index.by_table[table.name] if s.run_id in run_ids]]
            for files in [[warehouse.file(s) for s in own if not warehouse.damage(s)]]
        )

    query = f"""
        select run_id from ({events_of(index.read_with(None))})
        semi join ({events_of(index.retracted - still)}) using (event_id) limit 1"""
    with reading_connection() as connection:
        for row in fetch(connection, query):
            raise PtsError(
                f"run {row['run_id'][:12]} has stored some of these events again; retract it first"
            )
