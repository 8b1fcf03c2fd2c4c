"""Two single-thread Ray workers against one, on the same SmolLM2 search, start-up aside."""

import os
import tempfile
import time
from unittest import mock

from pts.runners.driver import run_job
from pts.runners.jobs.search import Search
from pts.runners.observer import Observer
from pts.runners.settings import STARTER_BUDGET, RunSettings
from pts.store.warehouse import Warehouse

SIZE = {"max_examples": 12, "max_generations": 1, "num_samples": 10, "max_rollouts": 100}
SETTINGS = STARTER_BUDGET | SIZE | {"device": "cpu", "batch_size": 64, "questions_at_once": 3}


class Clock(Observer):
    """Runs from the first question's start to the last one's end."""

    def start(self, total, *, done=0, unit):
        self.started, self.tokens = time.perf_counter(), 0

    def count_tokens(self, count):
        self.tokens, self.ended = getattr(self, "tokens", 0) + count, time.perf_counter()


def measure():
    rates = {}
    for workers in (1, 2):
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, OMP_NUM_THREADS="1"),
        ):
            clock = Clock()
            settings = RunSettings(**SETTINGS, executor="ray", workers=workers)
            run_job(Search(settings, Warehouse(folder), clock))
        rates[workers] = clock.tokens / (clock.ended - clock.started)
        print(f"{workers}: {clock.tokens:,} tokens, {rates[workers]:.1f} a second", flush=True)
    print(f"the ratio is {rates[2] / rates[1]:.2f}")
    return {"two workers at 1.7x one": rates[2] >= 1.7 * rates[1]}
