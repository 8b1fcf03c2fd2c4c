"""Ray actors. They send results as they have them, and only the driver touches the warehouse."""

import os
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray

from pts.errors import PtsError, first_line
from pts.runners.observer import Observer, SaysOnce
from pts.runners.user_code import IMPORTED
from pts.runners.workers.cluster import Share
from pts.runners.workers.interface import R, U, W, Workers
from pts.store.provenance import provenance

_RESTARTS = 3


class _Messages(Observer):
    """What a worker has to say, carried back with its results."""

    def __init__(self) -> None:
        self.said: deque[tuple[str, tuple[Any, ...]]] = deque()

    def note(self, message: str) -> None:
        self.said.append(("note", (message,)))

    def warn(self, message: str) -> None:
        self.said.append(("warn", (message,)))

    def count_tokens(self, count: int) -> None:
        self.said.append(("count_tokens", (count,)))

    def timed(self, seconds: float, samples: int, tokens: int) -> None:
        self.said.append(("timed", (seconds, samples, tokens)))


class _Actor:
    def __init__(self, load: bytes, folder: Path, code: str) -> None:
        with suppress(OSError):  # relative paths then mean the same, where there is such a folder
            os.chdir(folder)
        self._load, self._code, self._messages = load, code, _Messages()
        self._held: Any = None

    def run(self, function: Callable[..., Iterable[Any]], *arguments: Any) -> Iterator[Any]:
        """The model loads on the first task, so that a failure arrives as that task's error."""
        if _code() != self._code:
            raise PtsError("a worker has another version of pts; install this one on every node")
        if self._held is None:
            self._held = ray.cloudpickle.loads(self._load)(self._messages)
        said = self._messages.said
        for result in function(self._held, *arguments):
            yield result, [said.popleft() for _ in range(len(said))]


class RayWorkers(Workers[W]):
    are_remote = True

    def __init__(self, load: Callable[[Observer], W], share: Share, observer: Observer) -> None:
        self._observer = SaysOnce(observer)
        for name in IMPORTED.keys() & sys.modules.keys():  # they need not be on the workers
            ray.cloudpickle.register_pickle_by_value(sys.modules[name])
        try:
            sent = ray.cloudpickle.dumps(load)
        except TypeError as error:
            raise PtsError(
                "the grader cannot be sent to the workers; open files and connections inside its "
                "function, and not at the top of its module"
            ) from error
        actor: Any = ray.remote(_Actor)
        actor = actor.options(num_cpus=share.threads, num_gpus=share.gpus, max_restarts=_RESTARTS)
        self._actors = [actor.remote(sent, Path.cwd(), _code()) for _ in range(share.workers)]
        list(self.stream(lambda *_: [None], [lambda: None] * share.workers))

    def call(self, function: Callable[[W], R]) -> R:
        (result,) = self.stream(lambda held, _: [function(held)], [lambda: None])
        return result

    def stream(
        self, function: Callable[[W, U], Iterable[R]], chunks: Iterable[Callable[[], U]]
    ) -> Iterator[R]:
        waiting, idle = deque(chunks), list(self._actors)
        running: dict[Any, tuple[Any, Callable[[], U]]] = {}
        losses = Counter[Any]()
        while waiting or running:
            while waiting and idle:
                actor, chunk = idle.pop(0), waiting.popleft()
                running[actor.run.remote(function, chunk())] = actor, chunk
            (results,), _ = ray.wait(list(running))
            actor, chunk = running[results] = running.pop(results)  # so that all get their turn
            with _explained():
                try:
                    reference = next(results, None)
                    answer = reference and ray.get(reference)
                except ray.exceptions.RayActorError:
                    losses[actor] += 1
                    if losses[actor] > _RESTARTS:
                        raise
                    _wait_for(actor)
                    waiting.appendleft(chunk)
                    answer = None
            if answer is None:
                idle.append(running.pop(results)[0])
                continue
            for method, arguments in answer[1]:
                getattr(self._observer, method)(*arguments)
            yield answer[0]


def _wait_for(actor: Any) -> None:
    """Ray refuses calls to an actor that is starting again, unless they may be retried."""
    ray.get(actor.__ray_ready__.options(max_task_retries=-1).remote())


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
