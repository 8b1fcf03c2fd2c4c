"""The events of a warehouse as a lazy query: SQL where it can answer, else a stream."""

import glob
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pts import sql
from pts.schema.arrivals import absorb
from pts.schema.edges import Edge, attach_links, edges_by_event
from pts.schema.events import CausalReasoningEvent
from pts.schema.rows import Row, escape_surrogates, from_row
from pts.schema.tables import EVENT_TABLES
from pts.store.catalog import connect_views
from pts.store.duck import explain_read_errors, fetch
from pts.store.filters import EventFilter
from pts.store.run_index import run_index
from pts.store.scans import scan
from pts.store.selection import Selection
from pts.store.warehouse import Warehouse

_CHUNK_ROWS = 5000
_SNAPSHOTS_KEPT = 4
_ALL_RUNS = "select *, sequence as place from everything"
# A run's events are its own, and those that it brought after another run had stored them.
_ONE_RUN = f"""
    {_ALL_RUNS} where run_id = ?
    union all
    select everything.*, arrivals.place
    from everything
    inner join (
        select event_id, run_id, min(sequence) as place
        from stored.memberships where run_id = ? group by all
    ) as arrivals
    on arrivals.event_id = everything.event_id and arrivals.run_id <> everything.run_id
"""
# If a later arrival differs in one of these, the stored column may not be what Python sees.
_QUERIED_FIELDS = [
    *("category", "is_positive", "layer", "query", "model_id", "readout_method", "prob_delta"),
    *("answer_delta", "score", "linked_event_ids", "trace_id"),
]


class Snapshot:
    """A connection to what was committed at one moment."""

    def __init__(self, warehouse: Warehouse, run_id: str | None) -> None:
        index, runs = run_index(warehouse), [run_id] if run_id else None
        self._shown = index.read_with(runs)
        segments = [segment for segment in index.segments if segment.run_id in self._shown]
        self.segment_count = len(index.segments)
        self.tables = {segment.table for segment in segments}
        self._event_segments = [s for s in segments if s.path.startswith("events/")]
        self._inherits = bool(index.retracted) and "memberships" in self.tables
        views = ["stored.events", "stored.memberships", "stored.traces", "stored.links"]
        views += ["_as_confirmed", "_as_forked", "_passes"]
        self._warehouse, self._connection = warehouse, connect_views(warehouse, views, runs)
        self._connection.execute("set global parquet_metadata_cache = true")  # files never change

    def fetch(self, query: str, *parameters: Any) -> list[Row]:
        with (
            self._connection.cursor() as cursor,
            explain_read_errors(self._warehouse, self.tables, self._shown),
        ):
            return fetch(cursor, query, *parameters)

    @cached_property
    def _event_files(self) -> dict[str, list[str]]:
        return {
            table.name: self._warehouse.files(
                s for s in self._event_segments if s.table == table.name
            )
            for table in EVENT_TABLES
        }

    def events_near(self, event_id: str) -> str:
        """Return a query for only the segments that may hold this id.

        Asking their Bloom filters takes a third of the time that opening each for a scan does.
        """
        if self._inherits:
            return Stored.source
        query = """
            select parse_filename(file_name) as name from parquet_bloom_probe(?, 'event_id', ?)
            where not bloom_filter_excludes"""
        paths = [glob.escape(file) for files in self._event_files.values() for file in files]
        # DuckDB may respell a folder, so files are told by their names.
        likely = tuple(row["name"] for row in self.fetch(query, paths, event_id)) if paths else ()
        return " union all by name ".join(
            scan(table, [file for file in self._event_files[table.name] if file.endswith(likely)])
            for table in EVENT_TABLES
        )

    @cached_property
    def runs_with_changed_arrivals(self) -> set[str]:
        query = "select distinct run_id from stored.memberships where json_keys(fields) && ?"
        return {row["run_id"] for row in self.fetch(query, _QUERIED_FIELDS)}


class Reader:
    """Keeps a snapshot until something new is committed."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self._snapshots: dict[str | None, Snapshot] = {}

    def snapshot(self, run_id: str | None) -> Snapshot:
        kept = self._snapshots.get(run_id)
        if kept is None or kept.segment_count != len(self.warehouse.segments()):
            kept = Snapshot(self.warehouse, run_id)
            self._snapshots = dict([*self._snapshots.items(), (run_id, kept)][-_SNAPSHOTS_KEPT:])
        return kept


@dataclass(frozen=True)
class Stored(Selection):
    reader: Reader
    run_id: str | None = None
    filters: tuple[EventFilter, ...] = ()
    linked_by: str | None = None
    """The one run whose links fill the events' fields. By default, all do."""
    source: str = "from stored.events"

    def narrowed(self, condition: EventFilter) -> "Stored":
        return replace(self, filters=(*self.filters, condition))

    def of_run(self, name: str) -> "Stored":
        index = run_index(self.reader.warehouse)
        run_id = index.find(name)
        index.refuse_retracted(run_id)
        if self.run_id in (None, run_id):
            return replace(self, run_id=run_id)
        other = Stored(self.reader, run_id)
        return self.narrowed(EventFilter(predicate=lambda e: other.get(e.event_id) is not None))

    def __iter__(self) -> Iterator[CausalReasoningEvent]:
        snapshot = self.reader.snapshot(self.run_id)
        query = f"select distinct place // {_CHUNK_ROWS} as chunk from selected order by chunk"
        for row in self._fetch(query, snapshot=snapshot):
            start = row["chunk"] * _CHUNK_ROWS
            span = f"place between {start} and {start + _CHUNK_ROWS - 1}"
            yield from self._events(f"where {span} order by place", snapshot=snapshot)

    def get(self, event_id: str) -> CausalReasoningEvent | None:
        snapshot, stored_id = self.reader.snapshot(self.run_id), escape_surrogates(event_id)
        near = replace(self, source=snapshot.events_near(stored_id))
        return next(near._events("where event_id = ?", stored_id, snapshot=snapshot), None)

    def count(self) -> int:
        if not self._sql_is_exact():
            return super().count()
        return int(self._fetch("select count(*) as n from selected")[0]["n"])

    def queries(self) -> list[str]:
        if not self._sql_is_exact():
            return super().queries()
        query = """
            select query, arg_min_null(verbatim, place) as verbatim
            from selected where query is not null group by query order by min(place)
        """
        return [
            json.loads(row["verbatim"] or "{}").get("query", row["query"])
            for row in self._fetch(query)
        ]

    def most_important(self, n: int) -> list[CausalReasoningEvent]:
        if not self._sql_is_exact():
            return super().most_important(n)
        return self._top(
            "granularity in ('token', 'sentence', 'span') and not is_set_aside",
            "coalesce(effect_size, 0)",
            n,
        )

    def most_surfaced(self, n: int) -> list[CausalReasoningEvent]:
        if not self._sql_is_exact():
            return super().most_surfaced(n)
        return self._top("granularity = 'latent'", "coalesce(readout_score, readout_cosine)", n)

    def mixes_readout_scales(self) -> bool:
        if not self._sql_is_exact():
            return super().mixes_readout_scales()
        query = (
            "select count(readout_score) > 0 and count(readout_cosine) > 0 as mixed from selected"
        )
        return bool(self._fetch(query)[0]["mixed"])

    def figures(self) -> dict[str, Any]:
        if not self._sql_is_exact():
            return super().figures()
        (figures,) = self._fetch(sql.query("summary"))
        if "links" in self.reader.snapshot(self.run_id).tables and figures["total_events"]:
            figures["num_links"] += self._fetch(sql.query("unlisted_links"))[0]["links"]
        return figures

    def _top(self, kind: str, size: str, n: int) -> list[CausalReasoningEvent]:
        return list(self._events(f"where {kind} order by {size} desc, place limit ?", max(n, 0)))

    def _sql_is_exact(self) -> bool:
        has_predicate = any(condition.predicate for condition in self.filters)
        return not has_predicate and self._columns_are_current(self.reader.snapshot(self.run_id))

    def _columns_are_current(self, snapshot: Snapshot) -> bool:
        changed = snapshot.runs_with_changed_arrivals
        return self.run_id not in changed if self.run_id else not changed

    def _fetch(self, query: str, *parameters: Any, snapshot: Snapshot | None = None) -> list[Row]:
        """Run a query over `selected`."""
        snapshot = snapshot or self.reader.snapshot(self.run_id)
        # Without a run, a later arrival only adds metadata and links, which no filter reads.
        can_filter = self.run_id is None or self._columns_are_current(snapshot)
        conditions = [c for f in self.filters for c in f.conditions()] if can_filter else []
        where = " and ".join(f"({clause})" for clause, _ in conditions) or "true"
        return snapshot.fetch(
            f"with source as not materialized ({self.source}), "
            "everything as not materialized (from _as_confirmed('source')), selected as ("
            f"select * from ({_ONE_RUN if self.run_id else _ALL_RUNS}) where {where})\n{query}",
            *([self.run_id] * 2 if self.run_id else []),
            *(value for _, values in conditions for value in values),
            *parameters,
        )

    def _events(
        self, clause: str, *parameters: Any, snapshot: Snapshot | None = None
    ) -> Iterator[CausalReasoningEvent]:
        snapshot = snapshot or self.reader.snapshot(self.run_id)
        rows = self._fetch(f"select * from selected {clause}", *parameters, snapshot=snapshot)
        texts = _trace_texts(snapshot, rows)
        arrivals, links = self._later_arrivals(snapshot, rows), self._links(snapshot, rows)
        for row in rows:
            fields = from_row(row)
            if fields["context"] is None:
                fields["context"] = texts.get(row["trace_id"], "")[: row["context_end"]]
            later = arrivals.get(row["event_id"], [])
            if self.run_id and row["run_id"] != self.run_id:
                fields |= later.pop(0) | {"run_id": self.run_id}
            for arrival in later:
                absorb(fields, arrival)
            event = CausalReasoningEvent.from_dict(fields)
            attach_links(event, links.get(row["event_id"], ()))
            if all(condition.accepts(event) for condition in self.filters):
                yield event

    def _links(self, snapshot: Snapshot, rows: Sequence[Row]) -> dict[str, list[Edge]]:
        query = """
            with wanted as (select unnest($1::varchar[]) as event_id),
            edges as not materialized (from stored.links where $2 is null or run_id = $2)
            select source_event_id, target_event_id, link_type
            from (
                from edges where source_event_id in (from wanted)
                union all from edges where target_event_id in (from wanted)
            )
            group by all order by max(strength) desc, source_event_id, target_event_id
        """
        if not rows or "links" not in snapshot.tables:
            return {}
        found = snapshot.fetch(query, [row["event_id"] for row in rows], self.linked_by)
        return edges_by_event(Edge(**row) for row in found)

    def _later_arrivals(self, snapshot: Snapshot, rows: Sequence[Row]) -> dict[str, list[Row]]:
        query = """
            select event_id, fields, verbatim from stored.memberships
            where event_id in (select unnest($1::varchar[])) and ($2 is null or run_id = $2)
            order by sequence
        """
        arrivals: dict[str, list[Row]] = {}
        if rows and "memberships" in snapshot.tables:
            for row in snapshot.fetch(query, [row["event_id"] for row in rows], self.run_id):
                exact = json.loads(row["verbatim"] or "{}").get("fields")
                arrivals.setdefault(row["event_id"], []).append(exact or json.loads(row["fields"]))
        return arrivals


def _trace_texts(snapshot: Snapshot, rows: Sequence[Row]) -> dict[str, str]:
    ids = list({row["trace_id"] for row in rows if row["context"] is None})
    query = (
        "select trace_id, text from stored.traces where trace_id in (select unnest(?::varchar[]))"
    )
    return {row["trace_id"]: row["text"] for row in snapshot.fetch(query, ids)} if ids else {}
