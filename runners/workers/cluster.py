"""Joins the Ray cluster at RAY_ADDRESS, or starts one that talks to nothing but itself."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from pts.errors import PtsError, first_line

_OF_OUR_OWN = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On every system, 0 makes Ray bind to loopback, and not look for a route to the internet.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process starves them
}
_MOST_THREADS = 8


@dataclass(frozen=True)
class Share:
    """What each worker gets."""

    workers: int
    threads: int
    gpus: int
    address: str | None

    def describe(self) -> str:
        place = f"the Ray cluster at {self.address}" if self.address else "a local Ray cluster"
        each = f"{self.threads} thread{'s' * (self.threads > 1)}{' and a GPU' * self.gpus}"
        return f"Workers: {self.workers} on {place}, each with {each}."


@contextmanager
def connected(workers: int, device: str | None) -> Iterator[Share]:
    if device and ":" in device:
        raise PtsError(f"Ray gives each worker its GPU, so --device {device} cannot be; use cuda")
    address, given = os.environ.get("RAY_ADDRESS"), os.environ.get("OMP_NUM_THREADS", "")
    address = None if address in ("", "local") else address
    threads = int(given) if given.isdecimal() and int(given) else None
    with mock.patch.dict(os.environ, {} if address else _OF_OUR_OWN):
        import ray

        try:
            if address:
                _join(ray, address)
            else:
                threads = threads or max(1, (os.cpu_count() or 1) // workers)
                _start(ray, workers * threads)
            yield _share(ray.cluster_resources(), workers, threads, device, address)
        finally:
            ray.shutdown()


def _join(ray: Any, address: str) -> None:
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise PtsError(f"cannot join RAY_ADDRESS {address}: {first_line(error)}") from error


def _start(ray: Any, cpus: int) -> None:
    """Ray's API server asks cloud metadata addresses who hosts it, with statistics off too.

    No option leaves it out, so its start is patched away. If Ray renames either of these, the
    patch fails and nothing starts. Without "local", `init` would join any cluster that it finds.
    """
    with (
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        ray.init(
            "local",
            num_cpus=cpus,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )


def _share(
    resources: dict[str, float],
    workers: int,
    threads: int | None,
    device: str | None,
    address: str | None,
) -> Share:
    cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
    wants_gpu = gpus > 0 if device in (None, "auto") else str(device).lower() == "cuda"
    threads = threads or min(max(1, cpus // workers), _MOST_THREADS)
    for noun, needed, held in (
        ("GPUs", workers * wants_gpu, gpus),
        ("CPUs", workers * threads, cpus),
    ):
        if needed > held:
            raise PtsError(
                f"{workers} workers need {needed} {noun}, and the cluster has {held}; "
                "lower --workers"
            )
    return Share(workers, threads, int(wants_gpu), address)
