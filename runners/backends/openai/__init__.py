"""`--backend openai`: a model behind a server. Only its tokenizer loads here."""

import asyncio
import threading
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from queue import SimpleQueue
from typing import Any, TypeVar

from pts.errors import PtsError
from pts.runners.backend import Backend, Completion, Preview, Request, Run
from pts.runners.backends.openai.client import Connection
from pts.runners.backends.openai.handshake import handshake
from pts.runners.backends.openai.model import ServedModel
from pts.runners.backends.openai.replies import LLAMA_CPP, SGLANG, VLLM
from pts.runners.backends.openai.sampler import ServerSampler
from pts.runners.observer import Observer, SaysOnce
from pts.runners.places import SERVED
from pts.runners.settings import USUAL_ORDER, BackendSettings, Cut, SamplingSettings
from pts.schema.ids import digest

_T = TypeVar("_T")
_IN_FLIGHT = 256
_LEAST_TEMPERATURE = 0.01


class OpenAi(Backend):
    """One client lives on a thread of its own, so that grading and fitting hold up no request."""

    is_lockstep = False
    model: ServedModel

    def __init__(self, settings: BackendSettings, observer: Observer) -> None:
        super().__init__(settings, SaysOnce(observer))
        self._finished = SimpleQueue[tuple[Request, Completion] | BaseException]()
        self._failure: BaseException | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop, model = asyncio.new_event_loop(), ServedModel.load(settings)
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="pts-client", daemon=True
        )
        self._connection = Connection(settings)
        self._thread.start()
        try:
            self._wait_for(self._connection.open())
            self._sampler: ServerSampler = self._wait_for(
                handshake(self._connection, model, settings, self.observer)
            )
        except BaseException:
            self.close()
            raise
        self._server = self._sampler.server
        self.model = replace(
            model, context_window=self._server.context_window or model.context_window
        )

    def identity(self, runs: Sequence[Run]) -> dict[str, Any]:
        """Weights cannot be hashed from here. They are an earlier run's if they answer alike."""
        server, probe = self._server, self._sampler.fingerprint
        said = {
            name: getattr(server, name)
            for name in ("kind", "model", "weights", "gives_ids", "probs")
        }
        name = f"{SERVED}{digest(said['model'], said['weights'], self.model.rules)[:16]}+"
        known = (
            (run["model_revision"], run["settings"]["fingerprint"])
            for run in runs
            if (run["model_revision"] or "").startswith(name) and "fingerprint" in run["settings"]
        )
        own = probe.as_stored()
        revision, stored = next(
            (k for k in known if probe.matches(k[1])), (name + digest(own)[:16], own)
        )
        self.model = replace(self.model, revision=revision)
        return {"model_revision": revision, "fingerprint": stored, "server": said}

    def runtime(self, sampling: SamplingSettings) -> dict[str, Any]:
        server, path = self._server, "openai"
        if not server.gives_ids:
            path = "openai_encoded_again"
        elif not server.tells_probs(sampling):
            path = "openai_without_bound"
        if path != "openai":
            hint = " Start it with --logprobs-mode processed_logprobs." * (server.kind == VLLM)
            self.observer.warn(
                "The server does not give probabilities after temperature and truncation, so the "
                f"search goes without the 1 − π bound, and takes more rollouts.{hint}"
            )
        return {"hardware": f"a server ({server.kind})", "sampler_path": path}

    def usual_batch_size(self, sampling: SamplingSettings, longest_prompt: int) -> int:
        return 2 * self._server.slots if self._server.slots else _IN_FLIGHT

    def truncation_order(self, sampling: SamplingSettings) -> tuple[Cut, ...]:
        kind, is_nucleus = self._server.kind, sampling.top_p < 1
        if kind == VLLM and 0 < sampling.temperature < _LEAST_TEMPERATURE:
            raise PtsError(
                f"vLLM would raise this --temperature to {_LEAST_TEMPERATURE}; give that, or 0"
            )
        if kind == LLAMA_CPP:
            return super().truncation_order(sampling)
        if kind == VLLM and is_nucleus and sampling.min_p:
            return ("min_p", "top_k", "top_p")
        return (
            ("top_p", "top_k", "min_p")
            if kind == SGLANG and is_nucleus and sampling.top_k
            else USUAL_ORDER
        )

    def submit(self, request: Request, *, follows: bool = False) -> None:
        self._loop.call_soon_threadsafe(self._start, request)

    def collect(self, preview: Preview) -> list[tuple[Request, Completion]]:
        """All that finished before a failure is handed over first."""
        finished: list[tuple[Request, Completion]] = []
        while not self._finished.empty() or not (finished or self._failure):
            if isinstance(item := self._finished.get(), BaseException):
                self._failure = self._failure or item
            else:
                finished.append(item)
        if self._failure and not finished:
            raise self._failure
        return finished

    def close(self) -> None:
        if self._thread.is_alive():
            self._wait_for(self._cancel())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _wait_for(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _start(self, request: Request) -> None:
        self._connection.places.allow(self.batch_size)
        task = self._loop.create_task(self._complete(request))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _complete(self, request: Request) -> None:
        try:
            self._finished.put((request, await self._sampler.complete(request)))
        except Exception as error:  # noqa: BLE001 - `collect` raises it
            self._finished.put(error)
            for other in self._tasks - {asyncio.current_task()}:
                other.cancel()

    async def _cancel(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._connection.close()
