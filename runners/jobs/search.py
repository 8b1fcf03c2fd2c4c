"""`pts run`: search each question of a dataset at each scale."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pts.ingest.entries import Entry
from pts.ingest.questions import Question, QuestionSet, id_in
from pts.ingest.traces.given import GivenTrace
from pts.runners.backend import Ability, Prefix, Run, TokenIds
from pts.runners.given_traces import Encoded, encode_response, without_a_thought
from pts.runners.grading.gates import Checks
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.job import Description, Task
from pts.runners.links.linking import LINK_VERSION, append_links
from pts.runners.links.nodes import stored_nodes
from pts.runners.observer import Observer
from pts.runners.question_job import Asked, QuestionJob
from pts.runners.question_sets import read_dataset
from pts.runners.rollouts import Rollouts
from pts.runners.scheduling import Records, Steps
from pts.runners.search.cost import with_a_guess
from pts.runners.search.effects import search_effects
from pts.runners.search.findings import Findings
from pts.runners.search.forcing import forced_curves
from pts.runners.search.meanings import load_encoder, meanings_for
from pts.runners.search.reporting import report
from pts.runners.settings import RunSettings
from pts.runners.trace_sets import read_trace_set
from pts.runners.traces import (
    check_baseline,
    given_traces,
    greedy_trace,
    sampled_traces,
    why_too_long,
)
from pts.schema.categories import get_classifier
from pts.schema.records import Reject, Trace
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse

if TYPE_CHECKING:
    from pts.runners.lens.probe import Probe

_MOST_PILOTS = 8


class Search(QuestionJob[RunSettings]):
    kind, settings_type = "search", RunSettings

    def __init__(self, settings: RunSettings, warehouse: Warehouse, observer: Observer) -> None:
        super().__init__(settings, warehouse, observer)
        self.traces_per_unit, self._source = settings.max_generations, Description()
        self._rejects: Sequence[Entry] = ()
        self.read()

    def read(self) -> None:
        settings = self.settings
        if settings.traces is None:
            self._take(read_dataset(settings))
            self.traces_per_unit = 1 if settings.greedy_trace else settings.max_generations
            return
        given = read_trace_set(settings, self.warehouse)
        self._take(given.dataset)
        self.units = [
            unit._replace(traces=traces, is_thoughtless=is_thoughtless)
            for unit, traces, is_thoughtless in zip(
                self.units, given.traces, given.are_thoughtless, strict=True
            )
        ]
        self.traces_per_unit, self._rejects = max(map(len, given.traces)), given.rejects
        name = {"traces": given.dataset.dataset_id}  # which `latest` will not stay
        self._source = Description({}, {"data_hash": given.data_hash}, name)

    def _take(self, dataset: QuestionSet) -> None:
        settings, is_measuring = self.settings, self.settings.measures_success
        is_named = settings.oracle != "auto" or settings.pattern or settings.judge
        if is_measuring and settings.outcome is None:
            has_golds = any(question.answers for question in dataset.questions)
            outcome = "success" if has_golds or is_named else "answer"
            self.settings = settings = RunSettings.checked(**vars(settings) | {"outcome": outcome})
            if settings.follows_answers:
                self.observer.note(
                    "No question has a gold answer, so this follows the chance of each final "
                    "answer (--outcome answer). If there are some, name them with --answer-key."
                )
        checks, reads = Checks() if is_measuring else None, settings.follows_answers
        self.take(dataset, checks, needs_grader=is_measuring, reads_answers=reads)

    def needs(self) -> dict[Ability, str]:
        return {"hidden states": "the latent scale"} if "latent" in self.settings.scales else {}

    def load(self) -> None:
        super().load()
        settings = self.settings
        self._probe: Probe | None = None
        if "latent" in settings.scales:
            from pts.runners.lens.probe import probe_of  # which imports torch

            self._probe = probe_of(self.backend.model, settings, self.observer)
        embeds = "sentence" in settings.scales and not settings.skip_embeddings
        self._encoder = load_encoder(settings) if embeds else None

    def describe(self, runs: Sequence[Run]) -> Description:
        settings, encoder = self.settings, self._encoder
        own: dict[str, Any] = {
            "lexicon": get_classifier().fingerprint,
            "sentence_encoder": encoder.revision if encoder else None,
            **(self._probe.identity if self._probe else {}),
            **({"link_version": LINK_VERSION} if settings.granularity == "all" else {}),
        }
        if settings.measures_success and settings.search == "adaptive":
            own["max_rollouts"] = settings.rollouts_per_trace
        return super().describe(runs) | Description(own) | self._source

    def stages(self, run: RunWriter) -> Iterator[Sequence[Asked]]:
        if self.settings.dry_run:
            yield self.units[: self.at_once() if self._backend_type.is_lockstep else _MOST_PILOTS]
            return
        yield self.units
        if self.settings.granularity == "all":
            append_links(run, stored_nodes(self.warehouse, [run.run_id]), self.settings)

    def prompt(self, unit: Asked) -> TokenIds:
        prompt = super().prompt(unit)
        if unit.is_thoughtless:
            return without_a_thought(self.backend.model.tokenizer, prompt)
        return prompt

    def steps(self, task: Task[Asked]) -> Steps[Records]:
        (question, grader, *_), settings, rollouts = task.unit, self.settings, None
        rejects = list(self._rejects) if task.number == 0 else []
        try:
            if grader is None and settings.measures_success:
                raise UnsuitableQuestionError(
                    "its answer is too long for a built-in grader"
                    if question.answers
                    else "it has no answer to grade by; --outcome answer needs none"
                )
            rollouts = self.rollouts_of(task, self.prompt(task.unit))
            traces = yield from self.traces(task.unit, rollouts, rejects)
            search = self._search(self.item_id(question), traces, rollouts)
            found = yield from with_a_guess(search, traces, rollouts, settings)
            rows = [*traces, *found, self.record(task, rollouts)]
        except UnsuitableQuestionError as error:
            rows = [self.record(task, rollouts, str(error))]
        return [*(self._reject(task, *numbered) for numbered in enumerate(rejects)), *rows]

    def traces(self, unit: Asked, rollouts: Rollouts, rejects: list[Entry]) -> Steps[list[Trace]]:
        """A given trace that cannot be searched is added to `rejects`."""
        query, settings = unit.question.query, self.settings
        if unit.traces:
            given = dict(self._encoded(unit.traces, rollouts.prompt, rejects))
            if not given:
                raise UnsuitableQuestionError(str(rejects[-1].problem))
            traces = yield from self.of_given(query, rollouts, list(given.values()))
            fields = (unit.traces[number].fields for number in given)
            return [
                replace(trace, source_id=id_in(own), source_fields=own or None)
                for trace, own in zip(traces, fields, strict=True)
            ]
        rollouts.traces = 0 if settings.greedy_trace else settings.max_generations
        yield from self._begin_on(rollouts)
        if settings.greedy_trace:
            return (yield from greedy_trace(query, rollouts, self.backend))
        return (yield from sampled_traces(query, rollouts, settings))

    def of_given(self, query: str, rollouts: Rollouts, given: list[Encoded]) -> Steps[list[Trace]]:
        rollouts.longest_given = max(len(own.token_ids) for own in given)
        yield from self._begin_on(rollouts)
        return (yield from given_traces(query, rollouts, self.backend, given))

    def _begin_on(self, rollouts: Rollouts) -> Steps[None]:
        if self.settings.measures_success:
            rollouts.least_pilot = max(rollouts.least_pilot, rollouts.traces)
            yield from check_baseline(rollouts, self.settings)
        elif self.settings.greedy_trace:
            yield from rollouts.draw([Prefix()], 1)
        elif rollouts.longest_given:
            rollouts.limit_to(rollouts.longest_given)
        else:
            rollouts.least_pilot = 0

    def _encoded(
        self, traces: Sequence[GivenTrace], prompt: TokenIds, rejects: list[Entry]
    ) -> Iterator[tuple[int, Encoded]]:
        for number, trace in enumerate(traces):
            own = encode_response(self.backend.model, prompt, trace.response)
            needs_room = self.settings.measures_success
            problem = why_too_long(self.prompter, prompt, own.token_ids, needs_room=needs_room)
            if problem or not own.token_ids:
                rejects.append(trace.entry._replace(problem=problem or "its response is empty"))
            else:
                yield number, own

    def _reject(self, task: Task[Asked], number: int, entry: Entry) -> Reject:
        return Reject(
            run_id=self.run.run_id,
            record_index=(task.number << 32) + number,
            file=str(self.run.dataset_id),
            line=entry.line,
            reason=str(entry.problem),
            raw=entry.raw,
        )

    def item_id(self, question: Question) -> str | None:
        return question.item_id

    def _search(
        self, item_id: str | None, traces: list[Trace], rollouts: Rollouts
    ) -> Steps[Records]:
        """Return the events of every scale in the settings, and the rows behind them."""
        settings, tokenizer, run = self.settings, self.backend.model.tokenizer, self.run
        findings = [Findings(t, settings, tokenizer, run, item_id) for t in traces]
        records: list[Any] = []
        if settings.measures_success:
            meanings = meanings_for(traces, tokenizer, self._encoder)
            effects = yield from search_effects(traces, rollouts, settings, meanings)
            records += report(findings, effects)
        if settings.forced_curve:
            records += yield from forced_curves(traces, rollouts, settings.num_samples)
        if self._probe:
            from pts.runners.lens.windows import before_findings

            read = self._probe.read([found.passage() for found in findings])
            for found, own in zip(findings, read, strict=True):
                records += found.metatokens(self._probe, own)
            records += before_findings(records, traces, self._probe)
        return records
