"""A pool of Ray actors. They return Arrow tables, and only the driver touches the warehouse."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Generic

import ray
from ray.util import ActorPool

from pts.errors import PtsError, first_line
from pts.runners.observer import Observer, SaysOnce
from pts.runners.pools.cluster import Share
from pts.runners.pools.pool import Emit, R, Recipe, U, W
from pts.runners.user_code import IMPORTED
from pts.schema.batches import RecordBatch
from pts.store.provenance import provenance
from pts.store.run_writer import RunWriter

_RESTARTS = 3


class _Messages(Observer):
    """What a worker has to say, carried back with its result."""

    def __init__(self) -> None:
        self.said: list[tuple[str, str]] = []
        self.tokens = 0

    def note(self, message: str) -> None:
        self.said.append(("note", message))

    def warn(self, message: str) -> None:
        self.said.append(("warn", message))

    def count_tokens(self, count: int) -> None:
        self.tokens += count


class _Actor:
    def __init__(self, recipe: Recipe[Any], folder: Path) -> None:
        with suppress(OSError):  # relative paths then mean the same, where there is such a folder
            os.chdir(folder)
        self._recipe, self._messages = recipe, _Messages()
        self._loaded: tuple[Any, Any] | None = None

    def run(self, task: Callable[[Any, Observer], Any]) -> tuple[Any, ...]:
        """The model loads on the first task, so that a failure arrives as that task's error."""
        messages = self._messages
        if self._loaded is None:
            worker = self._recipe.build(messages)
            self._loaded = worker, (self._recipe.identify(worker), _code())
        result = task(self._loaded[0], messages)
        said, tokens, messages.said, messages.tokens = messages.said, messages.tokens, [], 0
        return result, self._loaded[1], said, tokens


class RayPool(Generic[W]):
    """A worker that dies is started again by Ray, which repeats its unit."""

    def __init__(self, recipe: Recipe[W], share: Share, observer: Observer) -> None:
        self._observer, self._once = observer, SaysOnce(observer)
        self._identity: Any = None
        for name in (
            IMPORTED.keys() & sys.modules.keys()
        ):  # a user's grader need not be on the workers
            ray.cloudpickle.register_pickle_by_value(sys.modules[name])
        options = {"max_restarts": _RESTARTS, "max_task_retries": _RESTARTS}
        actor: Any = ray.remote(_Actor)
        actor = actor.options(num_cpus=share.threads, num_gpus=share.gpus, **options)
        self._actors = [actor.remote(recipe, Path.cwd()) for _ in range(share.workers)]
        with _explained():
            for answer in ray.get([a.run.remote(lambda *_: None) for a in self._actors]):
                self._unpack(answer)

    def call(self, task: Callable[[W], R]) -> R:
        with _explained():
            answer = ray.get(self._actors[0].run.remote(lambda worker, _: task(worker)))
        result: R = self._unpack(answer)
        return result

    def map(self, task: Callable[[W, U, Observer], R], units: Iterable[U]) -> Iterator[R]:
        pool, early, turn = ActorPool(self._actors), dict[int, R](), 0
        waiting = (partial(_numbered, task, *unit) for unit in enumerate(units))
        while True:
            while pool.has_free() and (work := next(waiting, None)):
                with _explained():
                    pool.submit(lambda actor, value: actor.run.remote(value), work)
            while turn in early:
                yield early.pop(turn)
                turn += 1
            if not pool.has_next():
                return
            with _explained():
                answer = pool.get_next_unordered()
            number, early[number] = self._unpack(answer)

    def fill(
        self,
        run: RunWriter,
        task: Callable[[W, U, Observer, Emit], None],
        units: Iterable[tuple[int, U]],
    ) -> Iterator[int]:
        for number, batch in self.map(partial(_as_arrow, task, run.run_id), units):
            run.add_tables(batch, unit=number)
            yield number

    def _unpack(self, answer: Any) -> Any:
        result, identity, said, tokens = answer
        self._identity = self._identity or identity
        if identity[1] != _code():
            raise PtsError("a worker has another version of pts; install this one on every node")
        if identity != self._identity:
            raise PtsError("the workers differ in their model, device or dtype; make them alike")
        for level, message in said:
            getattr(self._once, level)(message)
        self._observer.count_tokens(tokens)
        return result


def _numbered(task: Any, number: int, unit: Any, worker: Any, observer: Observer) -> Any:
    return number, task(worker, unit, observer)


def _as_arrow(task: Any, run_id: str, worker: Any, unit: Any, observer: Observer) -> Any:
    batch = RecordBatch(run_id)
    task(worker, unit[1], observer, batch.add)
    return unit[0], batch.tables()


def _code() -> str:
    return str(provenance()["code_revision"]).rpartition("source:")[2]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, PtsError):
            raise PtsError(str(error.cause)) from error
        raise
    except ray.exceptions.RayError as error:
        raise PtsError(
            f"a worker was lost for good: {first_line(error)} What was committed is safe; "
            "repeat the command, with a smaller --batch-size if memory ran out"
        ) from error
    except TypeError as error:
        if "serialize" not in str(error):
            raise
        raise PtsError(
            "the grader cannot be sent to the workers; open files and connections inside its "
            "function, and not at the top of its module"
        ) from error
