"""`pts.run`, which is `pts run` from Python, and the `Run` that it returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pts.collection.event_storage import EventStorage
from pts.errors import PtsError, brief
from pts.runners.forecast import Forecast
from pts.runners.observer import Logged, Observer
from pts.runners.settings import RunSettings, with_starter_budget
from pts.schema.events import MEASURED
from pts.store.catalog import connect, open_views
from pts.store.duck import fetch
from pts.store.labels import check_words
from pts.store.run_index import Label
from pts.store.runs import find_run
from pts.store.warehouse import PathLike, Warehouse
from pts.text import count_of
from pts.viewing import Finding, Trace


@dataclass(frozen=True)
class Run:
    """A stored run, which displays in a notebook. `run_id` names it to any command, and
    `warehouse` is its folder."""

    run_id: str
    warehouse: Path
    estimate: dict[str, float] | None = None
    """After `dry_run`: the `tokens`, `seconds` and `bytes` that the whole run is likely to take."""

    @classmethod
    def open(cls, name: str = "latest", warehouse: PathLike | None = None) -> Self:
        """Return a run that is already stored, named as it is to any command."""
        opened = Warehouse.open(warehouse)
        return cls(find_run(opened, name)["run_id"], opened.path.absolute())

    @property
    def manifest(self) -> dict[str, Any]:
        """Its row of `runs`."""
        return find_run(Warehouse.open(self.warehouse), self.run_id)

    @property
    def events(self) -> EventStorage:
        return EventStorage(self.warehouse).filter(run_id=self.run_id)

    def view(self, name: str) -> Any:
        """Return its rows of a view, such as `rollouts`, as a DuckDB relation."""
        if not name.isidentifier():
            raise PtsError(f"{brief(name)} is not the name of a view")
        return connect(self.warehouse, run=self.run_id).sql(
            f"from {name} where run_id = ?", params=[self.run_id]
        )

    def df(self, view: str = "where_decided") -> Any:
        """Return its rows of a view as a DataFrame."""
        return self.view(view).df()

    def traces(self, top: int = 10) -> list[Trace]:
        """Return its first traces, as `pts show` does: lost answers, then the largest effects."""
        return self._traces(top, ())

    def trace(self, trace_id: str | None = None) -> Trace:
        """Return the trace whose id starts so, or else the first."""
        found = self._traces(1, [trace_id] if trace_id else ())
        if len(found) != 1:
            start = f" whose ids start with {brief(trace_id)}" if trace_id else ""
            raise PtsError(f"run {self.run_id[:12]} has {count_of(len(found), 'trace')}{start}")
        return found[0]

    def finding(self, event_id: str) -> Finding:
        """Return the finding or fork with this id, as `findings` and `events` give it."""
        event = self.events.get(event_id)
        if event and event.trace_id and event.event_type in MEASURED:
            for found in self.trace(event.trace_id).findings:
                if found.event_id == event_id:
                    return found
        raise PtsError(f"no trace of run {self.run_id[:12]} has the finding {brief(event_id)}")

    def _traces(self, top: int, prefixes: Sequence[str]) -> list[Trace]:
        from pts.reports.contents import open_contents

        with open_contents(Warehouse.open(self.warehouse), [self.run_id]) as contents:
            return [
                Trace(page, Run(page.trace["run_id"], self.warehouse).view)
                for page in contents.traces(top, prefixes).items
            ]

    def _repr_html_(self) -> str:
        from pts.reports.contents import open_contents
        from pts.reports.inline import run_html

        with open_contents(Warehouse.open(self.warehouse), [self.run_id]) as contents:
            return str(run_html(contents, self.estimate))


def run(
    *,
    warehouse: PathLike | None = None,
    output_path: PathLike | None = None,
    name: str | None = None,
    tag: str | Sequence[str] = (),
    **flags: Any,
) -> Run:
    """Do what `pts run` does, with its flags as keywords, and return the run."""
    given = {
        k: os.fspath(v) if isinstance(v, Path) else v for k, v in flags.items() if v is not None
    }
    observer = Logged()
    settings = RunSettings.checked(**with_starter_budget(given, observer.note))
    label = Label(name, [tag] if isinstance(tag, str) else tag)
    return search(
        settings, Warehouse(warehouse), output_path and Path(output_path), observer, label
    )


def search(
    settings: RunSettings, warehouse: Warehouse, output_path: Any, observer: Observer, label: Label
) -> Run:
    """The output file is read before the search, so that a bad one costs no sampling."""
    check_words(label.name, label.tags)
    if output_path and (output_path.is_dir() or not output_path.suffix):
        raise PtsError(
            f"--output-path takes a .jsonl file, not {output_path}; see also --warehouse"
        )
    earlier = EventStorage(output_path, autoload=output_path.exists()) if output_path else None

    from pts.runners.driver import run_job
    from pts.runners.jobs.search import Search

    job = Search(settings, warehouse, observer)
    run_id = run_job(job, label)
    estimate = _estimate(job.forecast, warehouse, run_id) if settings.dry_run else None
    done = Run(run_id, warehouse.path.absolute(), estimate)
    if earlier is not None and not settings.dry_run:
        earlier.add_events(done.events)
        earlier.save()
        observer.note(f"{output_path} now holds {count_of(len(earlier), 'event')}.")
    return done


def _estimate(forecast: Forecast, warehouse: Warehouse, run_id: str) -> dict[str, float]:
    """Time and disk are taken to grow with the tokens, as they have so far."""
    with open_views(warehouse, ["run_costs"], [run_id]) as connection:
        (cost,) = fetch(connection, "from run_costs where run_id = ?", run_id) or [{}]
    tokens, own = cost.get("tokens") or 0, [s for s in warehouse.segments() if s.run_id == run_id]
    growth = 1 + (forecast.tokens_left or 0) / max(1, tokens)
    return {
        "tokens": round(tokens * growth),
        "seconds": (cost.get("seconds") or 0) * growth,
        "bytes": round(sum(s.size * (growth if s.table == "rollouts" else 1) for s in own)),
    }
