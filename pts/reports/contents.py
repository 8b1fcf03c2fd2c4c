"""What a report holds, read from the views. Every kind of output is drawn from these pages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Generic, TypeVar

from pts.errors import PtsError, brief
from pts.reports import exhibits as kinds
from pts.reports.exhibits import Exhibit
from pts.reports.headlines import list_traces
from pts.reports.queries import Row, results_of, rows_of, template
from pts.reports.studies import StudyPage, study_page
from pts.runners.studies.fits import KINDS as FIT_KINDS
from pts.schema.events import EVENT_LATENT, MEASURED
from pts.store.catalog import open_views
from pts.store.duck import Connection, fetch
from pts.store.run_index import ADDS_TO_SOURCE, BRINGS_EVENTS, run_index
from pts.store.runs import find_run, list_runs
from pts.store.warehouse import Warehouse
from pts.text import count_of, printable, shorten

_T = TypeVar("_T")

_EXAMPLE_ROLLOUTS = 2
_CHAINS = 5


@dataclass(frozen=True)
class Subset(Generic[_T]):
    items: list[_T]
    total: int


@dataclass(frozen=True)
class RunPage:
    run: Row
    counts: dict[str, int]
    exhibits: list[Exhibit] = field(default_factory=list)


@dataclass(frozen=True)
class Finding:
    """An event, with the rollouts on each side of it and the chains through it."""

    event: Row
    sides: list[Row]
    chains: list[Row]
    exhibits: list[Exhibit]


@dataclass(frozen=True)
class TracePage:
    trace: Row
    tokens: list[str]
    findings: list[Finding]
    exhibits: list[Exhibit]

    @property
    def deciding(self) -> Finding | None:
        wanted = self.trace["deciding"] and self.trace["deciding"]["event_id"]
        return next((found for found in self.findings if found.event["event_id"] == wanted), None)

    @property
    def summary(self) -> str:
        trace = self.trace
        name, subject = (
            trace["outcome"],
            "answer" if trace["source"] == "sampled" else f"{trace['source']} answer",
        )
        yes, no = (
            (f"has the outcome {name}", f"lacks the outcome {name}")
            if name
            else ("is right", "is wrong")
        )
        said = trace["answer"] and f"ends on «{printable(shorten(trace['answer'], 40))}»"
        said = said or (trace["follows"] == "answer" and "has none that can be read")
        outcome = {True: yes, False: no, None: said or "is not graded"}[trace["success"]]
        own_id = f" (id {printable(shorten(trace['source_id'], 60))})" if trace["source_id"] else ""
        return (
            f"Run {trace['run_id'][:12]} is {trace['run_status']}. This {subject}{own_id} {outcome}"
            + (", and was cut off" if trace["finish_reason"] == "length" else "")
            + (" and made to answer" if trace["is_forced"] else "")
        )


@contextmanager
def open_contents(warehouse: Warehouse, names: Sequence[str] = ()) -> Iterator["Contents"]:
    """Read the named runs, with those that belong with them. With no name, read them all."""
    chosen = [
        find_run(warehouse, name, or_retracted=True) for name in run_index(warehouse).select(names)
    ]
    index, ids = run_index(warehouse), [run["run_id"] for run in chosen]
    # Listed first, so that a run which finishes meanwhile is never shown as complete but short.
    is_all = not chosen or any(map(study_of, chosen))
    runs = list_runs(warehouse, None if is_all and not index.retracted.intersection(ids) else ids)
    runs = _with_relatives(chosen, runs) if chosen else runs
    for run in (run for run in runs if run["status"] == "damaged"):
        warehouse.files(segment for segment in index.segments if segment.run_id == run["run_id"])
    shown = [run["run_id"] for run in runs] if chosen else None
    if shown and any(run["kind"] in BRINGS_EVENTS for run in runs):  # an audit may be of them all
        shown += [r for r in index.holders("audits") - index.retracted if index.may_read_any(r)]
    with open_views(warehouse, runs=shown, for_many_queries=True) as connection:
        yield Contents(warehouse, connection, chosen, runs)


def _with_relatives(chosen: Sequence[Row], runs: Sequence[Row]) -> list[Row]:
    """Add the runs that these add to, the runs that add to these, and the rest of their studies."""
    sources = {run["run_id"]: run["source_run_id"] for run in runs if run["kind"] in ADDS_TO_SOURCE}
    below = {run["run_id"] for run in chosen}
    above = set(below)
    for run_id, source in sources.items():  # a source is older than what adds to it
        below |= {run_id} if source in below else set()
    for run_id, source in reversed(sources.items()):
        above |= {source} if run_id in above else set()
    wanted, studies = above | below, {study_of(run) for run in chosen} - {None}
    return [run for run in runs if run["run_id"] in wanted or study_of(run) in studies]


def study_of(run: Row) -> str | None:
    return run["settings"]["study_id"] if run["kind"] in FIT_KINDS else None


class Contents:
    def __init__(
        self, warehouse: Warehouse, connection: Connection, chosen: list[Row], runs: list[Row]
    ) -> None:
        self.warehouse, self.chosen, self._connection = warehouse, chosen, connection
        self.runs = runs
        self.statuses = {run["run_id"]: run["status"] for run in self.runs}
        self.outcomes = {run["run_id"]: run["outcome"] for run in self.runs if run["outcome"]}
        """The names of those that are not a right answer."""
        self._holders: dict[str, set[str]] = defaultdict(set)
        for segment in warehouse.segments():
            self._holders[segment.table].add(segment.run_id)

    def run_pages(self, runs: Sequence[Row]) -> list[RunPage]:
        pages = {run["run_id"]: RunPage(run, self.counts[run["run_id"]]) for run in runs}
        fits = {run["run_id"] for run in runs if study_of(run)}

        def add(kind: kinds.Kind, run_ids: Iterable[str]) -> set[str]:
            found = kind.exhibits(self._connection, {"run_id": set(run_ids)})
            for exhibit in map(self._named, found):
                page = pages[exhibit.key["run_id"]]
                earlier = "memberships" not in kind.needs and page.counts.get("stored_earlier")
                more = (
                    f" It leaves out {count_of(earlier or 0, 'event')} that an earlier run stored."
                )
                page.exhibits.append(
                    replace(exhibit, caption=exhibit.caption + more) if earlier else exhibit
                )
            return {exhibit.key["run_id"] for exhibit in found}

        # With one answer, or a real stop, each loop holds other examples: that makes no curve.
        sweeps = self._having("readout") & (pages.keys() - fits)
        for kind in kinds.OF_A_RUN:
            found = add(kind, self._having(*kind.needs) & (pages.keys() - fits))
            sweeps -= found if "readout" in kind.needs else set()
        for kind in kinds.OF_A_SWEEP:
            add(kind, sweeps)
        for kind in kinds.OF_A_FIT:
            add(kind, fits)
        return list(pages.values())

    @cached_property
    def counts(self) -> dict[str, dict[str, int]]:
        """Each run's events, by kind."""
        counts: dict[str, dict[str, int]] = {run_id: {} for run_id in self.statuses}
        for row in rows_of(self._connection, template("run_counts"), {"run_id": counts}):
            counts[row["run_id"]][row["event_type"]] = row["events"]
        return counts

    def traces(self, most: int, prefixes: Sequence[str] = ()) -> Subset[TracePage]:
        """Return the traces that come first, or else those with these ids."""
        wanted = [f"trace_{prefix.removeprefix('trace_')}" for prefix in prefixes]
        listed = list_traces(self._connection, self._having("traces", "searches"), most, wanted)
        for given, prefix in zip(prefixes, wanted, strict=True):
            if not any(row["trace_id"].startswith(prefix) for row in listed):
                raise PtsError(
                    f"no trace of these runs matches {brief(given)}; "
                    'pts sql "select run_id, trace_id from traces" lists them'
                )
        return Subset(self._trace_pages(listed), listed[0]["total"] if listed else 0)

    def loose_events(self, most: int) -> Subset[Finding]:
        """Return the strongest events of each scale that have no trace, as imported ones."""
        tables = (*MEASURED, EVENT_LATENT, "memberships", "audits")
        within = {"run_id": set(self.statuses) if self._having(*tables) else set()}
        events = rows_of(self._connection, template("loose_events"), within, most=int(most))
        within = {
            "run_id": self._having("latent_metatoken"),
            "source_event_id": {event["event_id"] for event in events},
        }
        windows = _by("source_event_id", kinds.WINDOW.exhibits(self._connection, within))
        return Subset(self._findings(events, windows), events[0]["total"] if events else 0)

    def strongest_findings(self, run_id: str, most: int) -> list[Row]:
        return rows_of(self._connection, template("findings"), {"run_id": [run_id]}, most=int(most))

    def studies(self, most: int) -> Subset[StudyPage]:
        """Return the latest studies."""
        members: dict[str, list[Row]] = defaultdict(list)
        for run in reversed(self.runs):
            if study_id := study_of(run):
                members[study_id].append(run)
        latest = list(members.values())[:most]
        pages = [study_page(runs, self.warehouse, self._connection) for runs in latest]
        return Subset(pages, len(members))

    def traces_read(self, most: int) -> list[str]:
        """Return the first traces that the chosen runs of `pts probe` or `pts attention` read."""
        query = """
            select distinct trace_id
            from (from stored.tracks union all by name from stored.suppressions)
            where list_contains(?, run_id) order by trace_id limit ?"""
        rows = fetch(self._connection, query, [run["run_id"] for run in self.chosen], most)
        return [row["trace_id"] for row in rows]

    def _named(self, exhibit: Exhibit) -> Exhibit:
        if outcome := self.outcomes.get(exhibit.key["run_id"]):
            title = exhibit.title.replace("success", outcome)
            caption = exhibit.caption.replace("P(success)", f"P({outcome})")
            variants = list(map(self._named, exhibit.variants))
            return replace(
                exhibit, outcome=outcome, title=title, caption=caption, variants=variants
            )
        return exhibit

    def _having(self, *tables: str) -> set[str]:
        return self.statuses.keys() & set().union(*(self._holders[table] for table in tables))

    def _trace_pages(self, listed: Sequence[Row]) -> list[TracePage]:
        connection = self._connection
        traces = {"trace_id": {row["trace_id"] for row in listed}}
        within = {"run_id": {row["run_id"] for row in listed}} | traces
        texts = {r["trace_id"]: r for r in rows_of(connection, template("trace_text"), traces)}
        findings: dict[tuple[str, str], list[Finding]] = defaultdict(list)
        for found in self._findings(rows_of(connection, template("trace_findings"), within), {}):
            findings[found.event.pop("run_id"), found.event.pop("trace_id")].append(found)
        drawn = list(map(self._named, kinds.CURVE.exhibits(connection, within)))
        drawn = [curve for curve in drawn if any(not row["event_type"] for row in curve.rows)]
        curves = _by("trace_id", [*drawn, *kinds.ANSWERS.exhibits(connection, within)])
        lenses = {"run_id": self._having("latent_metatoken")} | traces
        inside = kinds.METATOKENS.exhibits(connection, lenses)
        for kind in kinds.OF_A_TRACE:
            inside += kind.exhibits(connection, {"run_id": self._having(*kind.needs)} | traces)
        grids = _by("trace_id", inside)
        pages = []
        for row in listed:
            run_id, trace_id = row["run_id"], row["trace_id"]
            trace = texts[trace_id] | row | {"run_status": self.statuses[run_id]}
            text, offsets = trace.pop("text"), trace.pop("token_offsets")
            own = [curve for curve in curves[trace_id] if curve.key["run_id"] == run_id]
            pages.append(
                TracePage(
                    trace | {"prompt": text[: offsets[0]]},
                    [text[start:end] for start, end in pairwise(offsets)],
                    findings[run_id, trace_id],
                    own + grids[trace_id],
                )
            )
        return pages

    def _findings(self, events: Sequence[Row], exhibits: dict[str, list[Exhibit]]) -> list[Finding]:
        within = {"event_id": {event["event_id"] for event in events}}

        def by_event(name: str, most: int) -> dict[str, list[Row]]:
            found = results_of(self._connection, template(name), within, by=["event_id"], most=most)
            return defaultdict(list, {result.key["event_id"]: result.rows for result in found})

        sides, chains = by_event("sides", _EXAMPLE_ROLLOUTS), by_event("chains", _CHAINS)
        return [
            Finding(event, sides[key := event["event_id"]], chains[key], exhibits.get(key, []))
            for event in events
        ]


def _by(column: str, exhibits: Iterable[Exhibit]) -> dict[str, list[Exhibit]]:
    found = defaultdict(list)
    for exhibit in exhibits:
        found[exhibit.key[column]].append(exhibit)
    return found
