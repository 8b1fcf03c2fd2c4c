"""`pts.run`: `pts run` from Python."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pts.collection.event_storage import EventStorage
from pts.errors import PtsError, brief
from pts.runners.forecast import Forecast
from pts.runners.observer import Logged, Observer
from pts.runners.settings import RunSettings, with_starter_budget
from pts.store.catalog import connect, open_views
from pts.store.duck import fetch
from pts.store.labels import check_words
from pts.store.run_index import Label
from pts.store.runs import find_run
from pts.store.warehouse import PathLike, Warehouse
from pts.text import count_of


@dataclass(frozen=True)
class Run:
    """A stored run. `run_id` names it to any command, and `warehouse` is its folder."""

    run_id: str
    warehouse: Path
    estimate: dict[str, float] | None = None
    """After `dry_run`: the `tokens`, `seconds` and `bytes` that the whole run is likely to take."""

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
    with open_views(warehouse, ["run_costs"]) as connection:
        (cost,) = fetch(connection, "from run_costs where run_id = ?", run_id) or [{}]
    tokens, own = cost.get("tokens") or 0, [s for s in warehouse.segments() if s.run_id == run_id]
    growth = 1 + (forecast.tokens_left or 0) / max(1, tokens)
    return {
        "tokens": round(tokens * growth),
        "seconds": (cost.get("seconds") or 0) * growth,
        "bytes": round(sum(s.size * (growth if s.table == "rollouts" else 1) for s in own)),
    }
