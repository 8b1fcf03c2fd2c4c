"""`pts benchmark`: a timed bank. Its quality comes from the views, and its speed from here."""

import json
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil

from pts.runners.backend import Run
from pts.runners.driver import run_job
from pts.runners.job import Description, Task
from pts.runners.job_settings import BankSettings
from pts.runners.jobs.sample import Bank
from pts.runners.observer import Observer, Relay
from pts.runners.question_job import Asked
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.runs import find_run
from pts.store.warehouse import Warehouse

_SAMPLING = (
    "wall-clock time of the sampler's calls, one for each question, prefill included; "
    "without loading, the sampler's start-up check, tokenizing, grading or storing"
)
_CHECKPOINT = (
    *("model_id", "model_revision", "dataset_id", "data_hash", "device", "hardware", "dtype"),
    *("batch_size", "threads", "sampler_path", "packages"),
)
_QUALITY = {
    "acceptance": (
        "samples that pass every hard gate",
        *("samples", "accepted", "acceptance_rate", "skipped_questions"),
    ),
    "accuracy": ("graded samples, accepted or not", "graded", "correct", "accuracy"),
    "diversity": (
        "pairs of samples over the whole bank, by their token bigrams",
        *("unique_samples", "uniqueness", "pairs", "all_pairs", "diversity"),
    ),
}


class TimedBank(Bank):
    """It samples one question at a time, and again what is stored."""

    kind, repeats = "benchmark", True

    def load(self) -> None:
        started = time.perf_counter()
        super().load()
        self.observer.timed(time.perf_counter() - started, 0, 0)
        if (device := _cuda_device(self)) is not None:
            sys.modules["torch"].cuda.reset_peak_memory_stats(device)

    def describe(self, runs: Sequence[Run]) -> Description:
        described = super().describe(runs)
        shapes = {name: described.fields.get(name) for name in ("batch_size", "threads")}
        return described | Description(shapes, notes={"questions_at_once": 1})

    def task(self, number: int, unit: Asked) -> Task[Asked]:
        return Task(number, unit)

    def at_once(self) -> int:
        return 1


class _Stopwatch(Relay):
    def __init__(self, observer: Observer) -> None:
        super().__init__(observer)
        self.loading, self.calls = 0.0, list[tuple[float, int, int]]()

    def timed(self, seconds: float, samples: int, tokens: int) -> None:
        self.loading = self.loading if samples else max(self.loading, seconds)
        self.calls += [(seconds, samples, tokens)] if samples else []


def benchmark(settings: BankSettings, warehouse: Warehouse, observer: Observer) -> dict[str, Any]:
    stopwatch = _Stopwatch(observer)
    bank = TimedBank(settings, warehouse, stopwatch)
    run = find_run(warehouse, run_job(bank))
    memory = _peak_memory(_cuda_device(bank))  # before the views take any
    seconds, samples, tokens = np.array(stopwatch.calls).T
    return {
        "run_id": run["run_id"],
        **{name: run[name] for name in _CHECKPOINT},
        "calibration": {"scope": "the grid's gold answers, with no model"}
        | (bank.calibration or {}),
        **_quality(warehouse, run["run_id"]),
        "loading": {"scope": "reading the model, with any download", "seconds": stopwatch.loading},
        "throughput": {
            "scope": _SAMPLING,
            "seconds": seconds.sum(),
            "tokens": int(tokens.sum()),
            "tokens_per_second": tokens.sum() / seconds.sum(),
            "samples_per_second": samples.sum() / seconds.sum(),
        },
        "latency": {
            "scope": f"one such call, for a question's {settings.num_samples} samples",
            "calls": len(seconds),
            "median_seconds": np.median(seconds),
            "p95_seconds": np.quantile(seconds, 0.95),
            "max_seconds": seconds.max(),
        },
        "peak_memory": memory,
    }


def _quality(warehouse: Warehouse, run_id: str) -> dict[str, Any]:
    views = {
        "bank_summary": "*",
        "bank_checks": "* exclude (run_id, run_status)",
        "bank_conditions": "* exclude (run_id, run_status)",
    }
    with open_views(warehouse, list(views), [run_id]) as connection:
        (summary,), checks, conditions = (
            fetch(connection, f"select {columns} from {view} where run_id = ? order by all", run_id)
            for view, columns in views.items()
        )
    return {
        name: {"scope": scope} | {column: summary[column] for column in columns}
        for name, (scope, *columns) in _QUALITY.items()
    } | {
        "checks": checks,
        "conditions": [row | {"condition": json.loads(row["condition"])} for row in conditions],
    }


def _cuda_device(bank: Bank) -> Any:
    """Return the GPU that this process samples on, if it does."""
    device = hasattr(bank, "backend") and getattr(bank.backend.model, "device", None)
    return device if device and device.type == "cuda" else None


def _peak_memory(device: Any) -> dict[str, Any]:
    if sys.platform == "win32":
        resident = psutil.Process().memory_info().peak_wset
    else:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    cuda = None if device is None else sys.modules["torch"].cuda
    return {
        "scope": "resident: this process since it began, loading included; CUDA: after loading",
        "resident_bytes": resident,
        "cuda_allocated_bytes": cuda and cuda.max_memory_allocated(device),
        "cuda_reserved_bytes": cuda and cuda.max_memory_reserved(device),
    }
