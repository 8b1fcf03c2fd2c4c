"""Chooses between this process and Ray."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from pts.errors import PtsError
from pts.runners.fields import Settings
from pts.runners.observer import Observer
from pts.runners.settings import Execution
from pts.runners.workers.cluster import connected
from pts.runners.workers.interface import W, Workers


@contextmanager
def open_workers(
    settings: Settings, load: Callable[[Observer], W], observer: Observer
) -> Iterator[Workers[W]]:
    if not isinstance(settings, Execution) or settings.workers is None:
        yield Workers(load(observer))
        return
    if find_spec("ray") is None:
        raise PtsError("--executor ray needs Ray; install this package with its [ray] extra")
    is_served = getattr(settings, "backend", None) == "openai"
    with connected(settings.workers, "cpu" if is_served else vars(settings).get("device")) as share:
        from pts.runners.workers.actors import RayWorkers

        observer.note(share.describe())
        yield RayWorkers(load, share, observer)
