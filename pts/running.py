"""`pts.run`: `pts run` from Python."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pts.collection.event_storage import EventStorage
from pts.errors import PtsError, brief
from pts.runners.observer import Logged, Observer
from pts.runners.settings import RunSettings, with_starter_budget
from pts.store.catalog import connect
from pts.store.runs import find_run
from pts.store.warehouse import PathLike, Warehouse
from pts.text import count_of


@dataclass(frozen=True)
class Run:
    """A stored run. `run_id` names it to any command, and `warehouse` is its folder."""

    run_id: str
    warehouse: Path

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
        return connect(self.warehouse).sql(f"from {name} where run_id = ?", params=[self.run_id])


def run(
    *, warehouse: PathLike | None = None, output_path: PathLike | None = None, **flags: Any
) -> Run:
    """Do what `pts run` does, with its flags as keywords, and return the run."""
    given = {
        k: os.fspath(v) if isinstance(v, Path) else v for k, v in flags.items() if v is not None
    }
    observer = Logged()
    settings = RunSettings.checked(**with_starter_budget(given, observer.note))
    return search(settings, Warehouse(warehouse), output_path and Path(output_path), observer)


def search(
    settings: RunSettings, warehouse: Warehouse, output_path: Any, observer: Observer
) -> Run:
    """The output file is read before the search, so that a bad one costs no sampling."""
    if output_path and (output_path.is_dir() or not output_path.suffix):
        raise PtsError(
            f"--output-path takes a .jsonl file, not {output_path}; see also --warehouse"
        )
    earlier = EventStorage(output_path, autoload=output_path.exists()) if output_path else None

    from pts.runners.driver import run_job
    from pts.runners.jobs.search import Search

    done = Run(run_job(Search(settings, warehouse, observer)), warehouse.path.absolute())
    if earlier is not None:
        earlier.add_events(done.events)
        earlier.save()
        observer.note(f"{output_path} now holds {count_of(len(earlier), 'event')}.")
    return done
