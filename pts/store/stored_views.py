"""The queries behind the `stored` schema: which segments a connection reads.

A retracted run's segments are left out. A damaged segment becomes a branch that fails, which
DuckDB drops from a query on other runs, so no result lacks its rows unsaid.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from pts.schema.tables import EVENT_TABLES, TABLES, Table
from pts.sql import literal
from pts.store.duck import fetch, reading_connection
from pts.store.ledger import Segment
from pts.store.references import EVENTS, needed_by, runs_needed
from pts.store.run_index import OF_RUNS, run_index
from pts.store.scans import scan
from pts.store.warehouse import Warehouse

ALL_KINDS = "events"
READ_TRACES = "read_traces"
RUN_FACTS = "run_facts"
RUN_NAMES = "run_names"
"""No query, but the JSON that `_run_names()` gives to `run_id_of`."""
DERIVED = {
    RUN_FACTS: "One row per run, with its place among the others and its present labels.",
    ALL_KINDS: "One row per stored event.",
    READ_TRACES: "One row per run and trace that it may read: its own, or its source's.",
}
_SMALL_BYTES = 500_000
_OF_TRACES = [
    n for n, t in TABLES.items() if "trace_id" in t.columns and "loop_index" not in t.columns
]


def tables_behind(names: Iterable[str]) -> set[str]:
    """Return these names of the `stored` schema, with the tables that they are made of."""
    parts = {ALL_KINDS: EVENTS, READ_TRACES: ["traces"]}
    return {part for name in names for part in (name, *parts.get(name, ()))}


def _made_from(warehouse: Warehouse, run_ids: Collection[str]) -> set[str]:
    index = run_index(warehouse)
    found = index.with_sources(run_ids)
    if not any(index.may_read_any(run_id) for run_id in found - index.holders(*EVENTS)):
        return found
    # Whether it refers to a damaged run cannot be told.
    held = (s for table in (*EVENTS, "traces") for s in index.by_table[table])
    unknown = {s.run_id for s in held if warehouse.damage(s, by_hash=True)} - index.retracted
    return needed_by(runs_needed(warehouse), found) | unknown


class StoredViews:
    """What is committed at one moment, of the runs that a query on `run_ids` may need.

    Our own queries filter by run, and may be shown more. A user's may not, so `alone` shows only
    these runs and those that they were made from.
    """

    def __init__(
        self, warehouse: Warehouse, run_ids: Collection[str] | None = None, *, alone: bool = False
    ) -> None:
        self.index = run_index(warehouse)
        if alone and run_ids is not None:
            self.shown = _made_from(warehouse, run_ids)
        else:
            self.shown = self.index.read_with(run_ids)
        self._warehouse, self._is_whole = warehouse, run_ids is None
        self._queries: dict[str, str] = {}

    def query(self, name: str) -> str:
        if name not in self._queries:
            self._queries[name] = self._query(name)
        return self._queries[name]

    def small(self) -> list[str]:
        """Name the tables that are sound, and small enough to load for nothing."""
        harmed = {segment.table for segment in self._damaged}
        sizes = {n: sum(s.size for s in self._own(t, self.shown)) for n, t in TABLES.items()}
        is_whole = not self.index.holders("memberships") & self.shown  # or else it may inherit
        small = [name for name, size in sizes.items() if size < _SMALL_BYTES and name not in harmed]
        return [name for name in small if name != "runs" and (is_whole or name not in EVENTS)]

    def _query(self, name: str) -> str:
        if name == ALL_KINDS:
            return " union all by name ".join(f"from stored.{kind}" for kind in EVENTS)
        if name == READ_TRACES:
            return self._read_traces()
        if name == RUN_FACTS:
            return self._run_facts()
        if name == RUN_NAMES:
            return self._run_names()
        if name == "runs":
            return self._runs()
        table = TABLES[name]
        parts = [self._scan(table, self.shown), *self._failing(table, self.shown)]
        if name in EVENTS and (inherited := self.inherited(table, self.shown)):
            parts.append(inherited)
            hidden = self.index.holders(name) - self.shown
            for heir in self._heirs_of_damage(table, hidden):
                parts += self._failing(table, hidden, f"{literal(heir)} as run_id")
        return " union all by name ".join(parts)

    def inherited(self, table: Table, shown: set[str]) -> str | None:
        """An event is stored once. If that run is hidden, the next to bring it shows its own."""
        memberships, hidden = TABLES["memberships"], self.index.holders(table.name) - shown
        if not hidden or not shown & self.index.holders("memberships"):
            return None
        own = ", ".join(
            f"if(json_exists(heir.fields, '{name}'), "
            f"(heir.fields {'->' if kind == 'json' or '[' in kind else '->>'} '{name}')::{kind}, "
            f'first."{name}") as "{name}"'
            for name, kind in table.columns.items()
            if name not in ("run_id", "sequence")
        )
        return f"""(
            select first.* replace (heir.run_id as run_id, heir.sequence as sequence, {own})
            from ({self._scan(table, hidden)}) as first
            inner join (
                select distinct on (event_id) * from ({self._scan(memberships, shown)})
                order by sequence
            ) as heir using (event_id)
            anti join ({self._scan(table, shown)}) using (event_id)
            qualify row_number() over (partition by first.event_id order by first.sequence) = 1
        )"""

    def _heirs_of_damage(self, table: Table, hidden: set[str]) -> list[str]:
        """Return the runs that brought an event which no sound segment holds."""
        if not self._failing(table, hidden):
            return []
        ids = (f"select event_id from ({self._scan(t, self.shown | hidden)})" for t in EVENT_TABLES)
        query = f"""
            select distinct run_id from ({self._scan(TABLES["memberships"], self.shown)})
            anti join ({" union all ".join(ids)}) using (event_id) order by run_id"""
        with reading_connection() as connection:
            return [row["run_id"] for row in fetch(connection, query)]

    def _runs(self) -> str:
        """Retracted runs are listed too. A damaged run gets one more status."""
        listed = set(self.index.run_ids) if self._is_whole else self.shown
        parts = [self._scan(TABLES["runs"], listed)]
        for run_id, segment in {s.run_id: s for s in self._damaged if s.run_id in listed}.items():
            parts.append(
                f"select {literal(run_id)} as run_id, 'damaged' as status, "
                f"{literal(f'{segment.path} {self._damaged[segment]}')} as error"
            )
        return " union all by name ".join(parts)

    def _run_facts(self) -> str:
        index = self.index
        rows = [
            [run_id, run_id in index.retracted, *index.labels.get(run_id, ())]
            for run_id in index.run_ids
        ]
        return f"""
            select
                fact ->> 0 as run_id, run_number, (fact -> 1)::boolean as is_retracted,
                fact ->> 2 as name, coalesce((fact -> 3)::varchar[], []) as tags,
                fact ->> 5 as retracted_for
            from unnest({literal(json.dumps(rows))}::json::json[])
                with ordinality as facts (fact, run_number)"""

    def _run_names(self) -> str:
        index, latest = self.index, self.index.latest
        return json.dumps(
            [
                {
                    "run_id": run_id,
                    "name": index.label(run_id).name,
                    "is_latest": run_id == latest,
                    "is_shown": run_id in self.shown,
                }
                for run_id in index.run_ids
                if self._is_whole or run_id in self.shown
            ]
        )

    def _read_traces(self) -> str:
        """A view joins on `reader_id`, so that a filter on its run reaches the traces' files."""
        table, index = TABLES["traces"], self.index
        holders = index.holders("traces") & self.shown
        loans = {
            reader: holders
            if index.may_read_any(reader)
            else holders & index.with_sources([reader])
            for reader in (index.holders(*_OF_TRACES) & self.shown) - holders
        }
        parts = ["select run_id as reader_id, * exclude (run_id) from stored.traces"]
        if loans := {reader: loans[reader] for reader in sorted(loans) if loans[reader]}:
            # A branch for each reader lets DuckDB drop the join from a query on any other run.
            listed = " union all ".join(
                f"select {literal(reader)} as reader_id, "
                f"unnest([{', '.join(map(literal, sorted(lenders)))}]) as run_id"
                for reader, lenders in loans.items()
            )
            lent = self._scan(table, set().union(*loans.values()))
            parts.append(
                f"select loans.reader_id, traces.* exclude (run_id) from ({lent}) as traces "
                f"inner join ({listed}) as loans using (run_id)"
            )
            for reader, lenders in loans.items():
                parts += self._failing(table, lenders, f"{literal(reader)} as reader_id")
        return " union all by name ".join(parts)

    @cached_property
    def _damaged(self) -> dict[Segment, str]:
        """The small files that say what runs there are must be sure, so those are hashed."""
        is_all = self._is_whole or bool(self.shown & self.index.holders("memberships"))
        return {
            segment: why
            for segment in self.index.segments
            if is_all or segment.run_id in self.shown
            if (why := self._warehouse.damage(segment, by_hash=segment.table in OF_RUNS))
        }

    def _own(self, table: Table, run_ids: Collection[str]) -> Sequence[Segment]:
        return [s for s in self.index.by_table[table.name] if s.run_id in run_ids]

    def _scan(self, table: Table, run_ids: Collection[str]) -> str:
        damaged = {segment.path for segment in self._damaged}
        sound = [s for s in self._own(table, run_ids) if s.path not in damaged]
        files = list(map(self._warehouse.file, sound))
        return scan(table, files, rows=sum(segment.rows for segment in sound))

    def _failing(self, table: Table, run_ids: Collection[str], column: str = "") -> list[str]:
        damaged = {s.run_id: s for s in self._damaged if s.table == table.name}
        return [
            f"select {column or f'{literal(run_id)} as run_id'} "
            f"where error({literal(self._warehouse.complaint(s, self._damaged[s]))})"
            for run_id, s in damaged.items()
            if run_id in run_ids
        ]
