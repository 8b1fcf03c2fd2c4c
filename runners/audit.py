"""Checks imported pivots against the 1 − π bound: one forward pass each, and no sampling."""

from collections.abc import Iterable
from dataclasses import replace

from pts.errors import PtsError
from pts.runners.models.loading import LanguageModel, current_threads, using_threads
from pts.runners.observer import Observer
from pts.runners.origins import Origins, UnverifiableError, of_one_model, token_id_of
from pts.runners.sampling.distribution import next_tokens
from pts.runners.settings import ModelChoice, RunSettings
from pts.schema.events import CausalReasoningEvent
from pts.schema.ids import digest
from pts.schema.records import Audit, Manifest
from pts.store.provenance import provenance
from pts.store.run_writer import RunWriter
from pts.store.runs import earlier_attempt, is_complete
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

AUDIT_VERSION = 1
ASSUMPTION = (
    "The verdicts assume that few of the old rollouts were truncated: "
    "the bound needs the same total length budget before and after the token."
)
_AFFECTING_RESULTS = {"temperature", "top_k", "top_p", "min_p", "prob_threshold"}


def audit_pivots(
    pivots: Iterable[CausalReasoningEvent],
    warehouse: Warehouse,
    choice: ModelChoice,
    settings: RunSettings,
    *,
    source_run_id: str | None,
    observer: Observer,
) -> str:
    """Append a verdict for each imported pivot of the chosen model, and return the run's id.

    `pivots` is read twice, so that it need not be held in memory.
    """
    origins = Origins(None, choice)
    wanted, first = _select(pivots, choice, observer)
    model = origins.model(first)
    identity = settings.model_dump(include=_AFFECTING_RESULTS) | {"audit_version": AUDIT_VERSION}
    data_hash = digest(list(wanted))
    manifest = Manifest(
        run_id=digest(identity, data_hash, model.revision, model.dtype_name, model.device.type),
        kind="audit",
        source_run_id=source_run_id,
        model_id=model.model_id,
        model_revision=model.revision,
        data_hash=data_hash,
        **model.runtime(),
        threads=current_threads(),
        settings=identity
        | {"assumption": ASSUMPTION, "allow_model_mismatch": choice.allow_model_mismatch},
        **provenance(),
    )
    if is_complete(warehouse, manifest.run_id, observer.note):
        return manifest.run_id
    threads = earlier_attempt(warehouse, manifest.run_id).get("threads") or manifest.threads
    manifest = replace(manifest, threads=threads)
    with using_threads(threads), RunWriter(Writer(warehouse), manifest) as run:
        done = {row["event_id"] for row in run.stored("audits", "event_id")}
        observer.start(len(wanted), done=len(done), unit="pivots")
        for event in pivots:
            if event.event_id in wanted and event.event_id not in done:
                probability, reason = None, None
                try:
                    probability = _probability(event, origins, model, settings)
                except UnverifiableError as error:
                    reason = str(error)
                verdict = Audit(
                    run_id=manifest.run_id,
                    event_id=event.event_id,
                    token_prob=probability,
                    threshold=settings.prob_threshold,
                    reason=reason,
                )
                run.add(verdict, unit=wanted[event.event_id])
                observer.advance_to(wanted[event.event_id] + 1)
    return manifest.run_id


def _select(
    pivots: Iterable[CausalReasoningEvent], choice: ModelChoice, observer: Observer
) -> tuple[dict[str, int], CausalReasoningEvent]:
    """Number the imported pivots that belong to the model, and return the first of them."""
    wanted: dict[str, int] = {}
    first = None
    imported = (e for e in pivots if e.origin_run_id is not None)  # our search applied the bound
    for event in of_one_model(imported, choice, observer, noun="imported pivot"):
        wanted[event.event_id] = len(wanted)
        first = first or event
    if first is None:
        raise PtsError("there are no imported pivotal tokens to audit; `pts import` some first")
    return wanted, first


def _probability(
    event: CausalReasoningEvent, origins: Origins, model: LanguageModel, settings: RunSettings
) -> float:
    context = origins.context_ids(event, model)
    token_id = token_id_of(model, event.label, event.token_id, context)
    probability = next_tokens(model, context, settings.sampling).get(token_id)
    if probability is None:
        raise UnverifiableError("this sampler never draws its token, so the settings may differ")
    return probability
