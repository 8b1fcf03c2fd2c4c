"""What must be known of the runs before any view can be made: their names, and what reads what."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, proxy

from pts.errors import PtsError, brief
from pts.schema.tables import TABLES
from pts.store.duck import fetch, reading_connection
from pts.store.ledger import Segment
from pts.store.scans import scan
from pts.store.warehouse import Warehouse

ADDS_TO_SOURCE = (
    *("enrich", "link", "intervene", "audit", "pairs", "what_if"),
    *("probe", "attention", "discover"),
)
"""The kinds of run that only add to another's tokens and sentences."""
BRINGS_EVENTS = ("import", "append")
"""Those whose events were measured elsewhere."""
OF_RUNS = ("runs", "run_labels")

_INDEXES = WeakKeyDictionary[Warehouse, "RunIndex"]()


class Label(NamedTuple):
    name: str | None = None
    tags: Sequence[str] = ()
    is_retracted: bool = False
    reason: str | None = None
    revision: int = 0
    dependents: Sequence[str] = ()


class Origin(NamedTuple):
    kind: str | None = None
    source_run_id: str | None = None
    linked: Sequence[str] | None = None
    """The runs that a link was told to read."""

    @property
    def sources(self) -> set[str]:
        return set(filter(None, [self.source_run_id, *(self.linked or ())]))


_ORIGIN = ("kind", "source_run_id", "if(kind = 'link', settings ->> '$.runs[*]', null) as linked")


def run_index(warehouse: Warehouse) -> "RunIndex":
    """Return the index of what is committed now. A handle keeps it until its next commit."""
    segments, index = warehouse.segments(), _INDEXES.get(warehouse)
    if index is None or len(index.segments) != len(segments):
        index = _INDEXES[warehouse] = RunIndex(warehouse, segments, index)
    return index


class RunIndex:
    def __init__(
        self, warehouse: Warehouse, segments: Sequence[Segment], earlier: "RunIndex | None"
    ) -> None:
        self.path, self.segments = warehouse.path, segments
        self._warehouse = proxy(warehouse)  # which is the key that this is kept under
        self._rows: dict[str, list[dict[str, Any]]] = earlier._rows if earlier else {}
        self.by_table: dict[str, list[Segment]] = defaultdict(list)
        for segment in segments:
            self.by_table[segment.table].append(segment)
        self.run_ids = list(dict.fromkeys(s.run_id for s in (*self.by_table["runs"], *segments)))
        """In the order that they started."""

    def holders(self, *tables: str) -> set[str]:
        return {segment.run_id for table in tables for segment in self.by_table[table]}

    @cached_property
    def labels(self) -> dict[str, Label]:
        last = {segment.run_id: segment for segment in self.by_table["run_labels"]}
        # One that is damaged may have retracted its run, whose status is then `damaged`.
        rows = sorted(self._read(last.values(), Label._fields), key=lambda row: row["revision"])
        return {row["run_id"]: Label(*map(row.get, Label._fields)) for row in rows}  # type: ignore[arg-type]

    def label(self, run_id: str) -> Label:
        return self.labels.get(run_id, Label())

    @cached_property
    def origins(self) -> dict[str, Origin]:
        first = {segment.run_id: segment for segment in reversed(self.by_table["runs"])}
        rows = {row["run_id"]: row for row in self._read(first.values(), _ORIGIN)}
        return {
            run_id: Origin(*map(rows.get(run_id, {}).get, Origin._fields))
            for run_id in self.run_ids
        }

    @cached_property
    def retracted(self) -> set[str]:
        """Those retracted, and every run that was made from one."""
        return set().union(*self.retractions.values())

    @cached_property
    def retractions(self) -> dict[str, set[str]]:
        """What each retraction hides."""
        return {
            run_id: self.with_dependents([run_id, *label.dependents])
            for run_id, label in self.labels.items()
            if label.is_retracted
        }

    def with_sources(self, run_ids: Iterable[str]) -> set[str]:
        found = set(run_ids)
        for run_id, origin in reversed(self.origins.items()):  # a source is the older
            if run_id in found:
                found |= origin.sources
        return found

    def with_dependents(self, run_ids: Iterable[str]) -> set[str]:
        found = set(run_ids)
        for run_id, origin in self.origins.items():
            if origin.source_run_id in found:
                found.add(run_id)
        return found

    def read_with(self, run_ids: Collection[str] | None) -> set[str]:
        """Return the runs that a query on these may need. By default, all that are in use."""
        in_use = set(self.run_ids) - self.retracted
        if run_ids is None:
            return in_use
        above = self.with_sources(run_ids)
        if above & self.holders("memberships") or any(map(self.may_read_any, above)):
            return in_use | above
        links = {run_id for run_id, origin in self.origins.items() if origin.kind == "link"}
        below = self.with_dependents({*above, *links})
        return above | (below if above & self.retracted else below & in_use)

    def may_read_any(self, run_id: str) -> bool:
        """Whether it can be of several runs, which its manifest does not name."""
        origin = self.origins.get(run_id, Origin())
        return origin.kind == "append" or (origin.kind in ADDS_TO_SOURCE and not origin.sources)

    def find(self, name: str) -> str:
        """Return the id for a name, a unique prefix of an id, or `latest`."""
        matches = [run_id for run_id, label in self.labels.items() if label.name == name]
        matches = matches or [run_id for run_id in self.run_ids if run_id.startswith(name)]
        if name == "latest":
            matches = list(filter(None, [self.latest]))
        if not name or len(matches) != 1:
            problem = f"{len(matches)} runs match" if matches else "no run matches"
            raise PtsError(f"{problem} {brief(name)} in {self.path}; `pts runs` lists them")
        return matches[0]

    def select(self, names: Iterable[str]) -> list[str]:
        """The same for several, where `tag:NAME` stands for each run in use that has the tag."""
        found = []
        for name in names:
            if not name.startswith("tag:"):
                found.append(self.find(name))
                continue
            in_use = (run_id for run_id in self.run_ids if run_id not in self.retracted)
            if not (tagged := [r for r in in_use if name[4:] in self.label(r).tags]):
                raise PtsError(f"no run in use has the tag {brief(name[4:])}; see `pts runs --all`")
            found += tagged
        return list(dict.fromkeys(found))

    @property
    def latest(self) -> str | None:
        """An export does not change what that means."""
        in_use = (run_id for run_id in reversed(self.run_ids) if run_id not in self.retracted)
        return next((run_id for run_id in in_use if self.origins[run_id].kind != "pairs"), None)

    def refuse_retracted(self, run_id: str) -> None:
        if run_id in self.retracted:
            named = next(other for other, hidden in self.retractions.items() if run_id in hidden)
            raise PtsError(
                f"run {run_id[:12]} is retracted; `pts runs {named[:12]} --restore` undoes that"
            )

    def _read(self, segments: Collection[Segment], columns: Sequence[str]) -> list[dict[str, Any]]:
        """Pass over a damaged segment, whose run is then shown as damaged."""
        new = [
            s
            for s in segments
            if s.path not in self._rows and not self._warehouse.damage(s, by_hash=True)
        ]
        by_run: dict[str, list[dict[str, Any]]] = defaultdict(list)
        if new:
            source = scan(TABLES[new[0].table], list(map(self._warehouse.file, new)))
            with reading_connection() as connection:
                for row in fetch(
                    connection, f"select run_id, {', '.join(columns)} from ({source})"
                ):
                    by_run[row["run_id"]].append(row)
        self._rows |= {segment.path: by_run[segment.run_id] for segment in new}
        return [row for segment in segments for row in self._rows.get(segment.path, ())]
