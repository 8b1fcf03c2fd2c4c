"""Samples on a second thread, so that grading a finished rollout never holds up the others.

The caller's thread does the grading, because graders may use signals, which only the main one gets.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue
from threading import Event

from pts.runners.backend import Completion, Preview, Request
from pts.runners.backends.local.sampler import LocalSampler


class _AbandonedError(Exception):
    pass


def in_the_background(
    sampler: LocalSampler, requests: Sequence[Request], batch_size: int, preview: Preview
) -> list[Completion]:
    queue: SimpleQueue[Mapping[int, Completion] | None] = SimpleQueue()
    abandoned = Event()

    def pass_on(finished: Mapping[int, Completion]) -> None:
        if abandoned.is_set():
            raise _AbandonedError
        if finished:
            queue.put(finished)

    with ThreadPoolExecutor(1, "pts-sampler") as thread:
        future = thread.submit(sampler.sample, requests, batch_size=batch_size, on_step=pass_on)
        try:
            future.add_done_callback(lambda _: queue.put(None))
            while (finished := queue.get()) is not None:
                for index, completion in finished.items():
                    preview(requests[index], completion)
        finally:
            abandoned.set()
            wait([future])  # one more step at most, after which the model is as it was
    return future.result()
