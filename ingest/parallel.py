"""Shares work on large items between this process and others, in bounded memory."""

import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pts.store.files import explain_write_errors, temporary_folder

_T = TypeVar("_T")
_R = TypeVar("_R")

_ALONE = 2
"""So few items are done before another process has started."""
_MOST_HELPERS = 5
"""This process uses each result, and more would wait for it."""


def in_order(work: Callable[[_T], _R], items: Iterable[_T]) -> Iterator[tuple[_T, _R]]:
    """Yield each item with its result. This process takes an item whenever the others are busy."""
    items = iter(items)
    yield from ((item, work(item)) for item in islice(items, _ALONE))
    import loky

    if (helpers := min(loky.cpu_count() - 1, _MOST_HELPERS)) < 1:
        yield from ((item, work(item)) for item in items)
        return
    pool = loky.ProcessPoolExecutor(helpers, initializer=_start, initargs=(os.getpid(),))
    waiting: deque[tuple[_T, Future[Path] | _R]] = deque()

    def is_busy(result: object) -> bool:
        return isinstance(result, Future) and not result.done()

    def first() -> tuple[_T, _R]:
        item, result = waiting.popleft()
        with explain_write_errors(folder):
            return item, _take(result.result()) if isinstance(result, Future) else result

    with temporary_folder() as folder:
        try:
            for number, item in enumerate(items):
                if sum(is_busy(result) for _, result in waiting) < 2 * helpers:
                    with explain_write_errors(folder):
                        file = _put(folder / str(number), item)
                    waiting.append((item, pool.submit(_work_on, work, file)))
                else:
                    waiting.append((item, work(item)))
                while waiting and (not is_busy(waiting[0][1]) or len(waiting) > 2 * helpers + 2):
                    yield first()
            while waiting:
                yield first()
        finally:
            pool.shutdown(kill_workers=True)


def _put(file: Path, value: object) -> Path:
    """A pipe is read 64 KB at a time, and each read would wait for Python's lock."""
    with file.open("wb") as stream:
        pickle.dump(value, stream, protocol=5)
    return file


def _take(file: Path) -> Any:
    with file.open("rb") as stream:
        value = pickle.load(stream)
    file.unlink()
    return value


def _work_on(work: Callable[[Any], Any], file: Path) -> Path:
    return _put(file, work(_take(file)))


def _start(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
