"""Finds the model, the run and the token ids behind an event, so that it can be measured again."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path, PurePath
from typing import Any

from pts.errors import PtsError, brief
from pts.runners.backend import Model, Run, TokenIds
from pts.runners.checkpoints.layout import is_weights_file
from pts.runners.fields import declaration_of
from pts.runners.models.text import decode, decode_after, encode_exactly
from pts.runners.observer import Observer
from pts.runners.settings import BackendSettings, ModelChoice
from pts.schema.events import EVENT_LATENT, EVENT_SENTENCE, CausalReasoningEvent, DecisiveSpanEvent
from pts.schema.records import Trace
from pts.schema.tables import TABLES
from pts.store.duck import fetch, reading_connection
from pts.store.run_index import run_index
from pts.store.runs import list_runs, run_rows
from pts.store.scans import scan
from pts.store.warehouse import Warehouse

SERVED = "served:"
"""Opens the revision of a model that is behind a server."""


class UnverifiableError(PtsError):
    """The ids that the model saw for this event cannot be recovered."""


@dataclass(frozen=True)
class Place:
    """Where in a stored trace an event is."""

    run: Run
    question_index: int
    prompt_length: int
    trace_ids: TokenIds
    end: int
    """The length of its context."""
    stop: int
    """Where its own tokens end."""

    @property
    def context(self) -> TokenIds:
        return self.trace_ids[: self.end]

    @property
    def own_ids(self) -> TokenIds:
        return self.trace_ids[self.end : self.stop]


@dataclass(frozen=True)
class Placed:
    """An event, with its place if the warehouse has its trace."""

    event: CausalReasoningEvent
    place: Place | None

    @property
    def run(self) -> Run:
        return self.place.run if self.place else {}

    def model_source(self, choice: ModelChoice) -> BackendSettings:
        """Return how to load the chosen model, or else the event's own."""
        name, values = choice.model or self.event.model_id, vars(choice)
        if name in (None, "unknown"):
            raise PtsError("these events do not name their model; give it with --model")
        own = {"model": name} | source_of(self.run, name)
        if values.get("backend") == "openai":
            return BackendSettings.taken_from(values | own | {"base_model": None})
        dtype = self.run.get("dtype") if choice.dtype == "auto" else choice.dtype
        return BackendSettings.taken_from(values | own | {"dtype": dtype})

    def is_of(self, model: Model) -> bool:
        """Say whether this is the event's model: by its revision, or else by its name."""
        revision = self.run.get("model_revision")
        if revision and revision.startswith(SERVED) == model.revision.startswith(SERVED):
            return bool(revision == model.revision)
        return names_same_model(self.event.model_id, model.model_id)

    def refuse_other(self, model: Model, choice: ModelChoice) -> None:
        if self.is_of(model) or choice.allow_model_mismatch:
            return
        then, now = self.run.get("dtype"), getattr(model, "dtype_name", None)
        if then and now and then != now:
            raise PtsError(
                f"these events were measured in {then}, and {model.model_id} is "
                f"another model in {now}; leave out --dtype"
            )
        has_flag = declaration_of(type(choice).model_fields["allow_model_mismatch"]).help
        remedy = "--allow-model-mismatch" if has_flag else "name this one to measure it as it is"
        raise PtsError(
            f"these events were measured on {self.event.model_id} "
            f"{self.run.get('model_revision', '')[:19]}, which is not {model.model_id} "
            f"as it is now; give the right --model, or {remedy}"
        )

    def context_ids(self, model: Model) -> TokenIds:
        """Return the trace's own ids, or else those that the stored context encodes to."""
        event, place = self.event, self.place
        lacks_prompt = (event.query or "").strip() not in event.context
        if event.event_type == EVENT_SENTENCE and place is None and lacks_prompt:
            raise UnverifiableError("its context lacks the prompt, so the model never saw it")
        ids = (
            place.context
            if place and self.is_of(model)
            else encode_exactly(model.tokenizer, event.context)
        )
        if ids is None:
            raise UnverifiableError("its context does not encode back to its text")
        if not ids:
            raise UnverifiableError("its context is empty")
        if model.context_window is not None and len(ids) > model.context_window:
            raise UnverifiableError("its context is longer than the model's window")
        return ids


class Places:
    def __init__(self, warehouse: Warehouse | None) -> None:
        self._warehouse = warehouse
        self._traces_of = lru_cache(maxsize=1)(self._read_traces)

    def of(self, event: CausalReasoningEvent) -> Placed:
        home = self._homes.get(event.trace_id or "")
        end = getattr(event, "token_start", None)
        if event.position_frame == "token" and event.position is not None:
            end = event.position + (event.event_type == EVENT_LATENT)  # as its context has it
        if home is None and event.trace_id and event.origin_run_id is None:
            self._refuse_damage(event.run_id or "")
        if home is None or end is None:
            return Placed(event, None)
        # A regraded event stands on its source's trace, but on its own run's outcomes.
        own = self.runs.get(event.origin_run_id or event.run_id or "", {})
        run = own if own.get("kind") == "regrade" else self.runs[home[0]]
        trace, stop = self._traces_of(*home)[event.trace_id], getattr(event, "token_end", None)
        return Placed(event, Place(run, home[1], *trace, end, stop or end + 1))

    def of_trace(self, trace: Trace, run_id: str) -> Placed:
        """A place need be no finding, so a span that is never stored stands for the response."""
        span = DecisiveSpanEvent(
            event_id=trace.trace_id,
            run_id=run_id,
            trace_id=trace.trace_id,
            model_id=self.runs[run_id]["model_id"],
            query=trace.query,
            label="",
            token_start=trace.prompt_length,
            token_end=len(trace.token_ids),
        )
        return self.of(span)

    def traces_beside(self, event: CausalReasoningEvent) -> list[tuple[int, TokenIds]]:
        """Return the prompt's length and the ids of each stored trace of the event's question."""
        home = self._homes.get(event.trace_id or "")
        return list(self._traces_of(*home).values()) if home else []

    @cached_property
    def runs(self) -> dict[str, Run]:
        return {run["run_id"]: run for run in list_runs(self._warehouse)} if self._warehouse else {}

    @cached_property
    def _homes(self) -> dict[str, tuple[str, int]]:
        if self._warehouse is None:
            return {}
        index, damage = run_index(self._warehouse), self._warehouse.damage
        in_use = (s for s in index.by_table["traces"] if s.run_id not in index.retracted)
        files = [self._warehouse.file(s) for s in in_use if not damage(s, by_hash=True)]
        query = f"select trace_id, run_id, question_index from ({scan(TABLES['traces'], files)})"
        with reading_connection() as connection:
            rows = fetch(connection, query)
        return {row["trace_id"]: (row["run_id"], row["question_index"]) for row in rows}

    def _refuse_damage(self, run_id: str) -> None:
        if self._warehouse is not None:
            index = run_index(self._warehouse)
            holders = index.with_sources([run_id])
            own = (segment for segment in index.by_table["traces"] if segment.run_id in holders)
            self._warehouse.files(own, by_hash=True)

    def _read_traces(self, run_id: str, index: int) -> dict[str | None, tuple[int, TokenIds]]:
        assert self._warehouse is not None
        columns = "trace_id, token_ids, prompt_length"
        rows = run_rows(self._warehouse, run_id, "traces", columns, question=index)
        return {row["trace_id"]: (row["prompt_length"], tuple(row["token_ids"])) for row in rows}


def of_one_model(
    events: Iterable[CausalReasoningEvent], choice: ModelChoice, observer: Observer, *, noun: str
) -> Iterator[CausalReasoningEvent]:
    """Yield the events of the chosen model, or else of the first event's, and note the others."""
    name, others, has_any = choice.model, Counter[str](), False
    for event in events:
        name = name or event.model_id or "unknown"
        if (choice.model and choice.allow_model_mismatch) or names_same_model(event.model_id, name):
            has_any = True
            yield event
        else:
            others[str(event.model_id)] += 1
    described = ", ".join(f"{count} of {name}" for name, count in others.most_common(5))
    if others and not has_any:
        raise PtsError(
            f"no {noun} is of {choice.model}: there are {described}. "
            "Give that --model, or --allow-model-mismatch"
        )
    if others:
        observer.warn(f"Leaving out those of other models: {described}.")


def source_of(run: Run, name: str | None) -> dict[str, Any]:
    """Return the base model and the hub commit to load `name` with, so that it is the run's."""
    settings, revision = run.get("settings", {}), run.get("model_revision") or "sha256:"
    if is_weights_file(Path(name or "")):
        return {"base_model": settings.get("base_model"), "revision": settings.get("revision")}
    if revision.startswith(SERVED):
        return {"base_model": None, "revision": settings.get("revision")}
    is_pinned = name == run.get("model_id") and not revision.startswith("sha256:")
    return {"base_model": None, "revision": revision.partition("+")[0] if is_pinned else None}


def token_id_of(model: Model, label: str, claimed: int | None, context: TokenIds) -> int:
    """Return the token that reads as `label` after `context`, checking the id that a file gives."""
    encoded = encode_exactly(model.tokenizer, label) or ()
    for token_id in (claimed,) if claimed is not None else encoded if len(encoded) == 1 else ():
        if 0 <= token_id < len(model.tokenizer) and label in (
            decode(model.tokenizer, [token_id]),
            decode_after(model.tokenizer, context, [token_id]),
        ):
            return token_id
    which = "one token" if claimed is None else f"token {claimed}"
    raise UnverifiableError(f"its label {brief(label)} is not {which} of this tokenizer")


def names_same_model(recorded: str | None, given: str) -> bool:
    """Compare two names that may each be a hub id or a folder. An unnamed model passes."""
    if recorded in (None, "unknown", given):
        return True
    name = PurePath(str(recorded).replace("\\", "/")).name.lower()
    folders = [part.lower().rpartition("--")[2] for part in PurePath(given).parts]
    return name == folders[-1] or folders[-3:-1] == [name, "snapshots"]
