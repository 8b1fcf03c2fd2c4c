"""`pts run`: search each question of a dataset at each scale."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pts.ingest.questions import Question
from pts.runners.backend import Ability, Run, TokenIds
from pts.runners.grading.gates import Checks
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.job import Description, Task
from pts.runners.links.linking import LINK_VERSION, append_links
from pts.runners.links.nodes import stored_nodes
from pts.runners.observer import Observer
from pts.runners.question_job import Asked, QuestionJob
from pts.runners.question_sets import read_dataset
from pts.runners.rollouts import Rollouts, Steps, grading_of
from pts.runners.scheduling import Records
from pts.runners.search.effects import search_effects
from pts.runners.search.findings import Findings
from pts.runners.search.meanings import Meanings, load_encoder
from pts.runners.search.reporting import report
from pts.runners.settings import RunSettings
from pts.runners.traces import sampled_traces
from pts.schema.categories import get_classifier
from pts.schema.records import Trace
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse

if TYPE_CHECKING:
    from pts.runners.lens.probe import Probe


class Search(QuestionJob[RunSettings]):
    kind, settings_type = "search", RunSettings

    def __init__(self, settings: RunSettings, warehouse: Warehouse, observer: Observer) -> None:
        super().__init__(settings, warehouse, observer)
        self.traces_per_unit, self.expected_rollouts = settings.max_generations, _cost(settings)
        self.read()

    def read(self) -> None:
        self.take(read_dataset(self.settings), Checks() if self.settings.measures_success else None)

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
        return super().describe(runs) | Description(own)

    def stages(self, run: RunWriter) -> Iterator[Sequence[Asked]]:
        yield self.units
        if self.settings.granularity == "all":
            append_links(run, stored_nodes(self.warehouse, [run.run_id]), self.settings)

    def steps(self, task: Task[Asked]) -> Steps[Records]:
        (question, grader), prompt = task.unit, None
        try:
            if grader is None and self.settings.measures_success:
                raise UnsuitableQuestionError(
                    "its answer is too long for a built-in grader"
                    if question.answers
                    else "it has no answer"
                )
            prompt = self.prompt(question)
            rollouts = self.rollouts_after(task, prompt)
            traces = yield from self.traces(question.query, rollouts)
            found = yield from self._search(self.item_id(question), traces, rollouts)
        except UnsuitableQuestionError as error:
            return [self.record(task, prompt, str(error))]
        return [*traces, *found, self.record(task, prompt, None)]

    def rollouts_after(self, task: Task[Asked], prompt: TokenIds) -> Rollouts:
        (question, grader), tokenizer = task.unit, self.backend.model.tokenizer
        grade = grading_of(grader, question, tokenizer, prompt) if grader else None
        traces = self.settings.max_generations
        return self.rollouts(task, question.item_id, prompt, self.sampling, grade, traces=traces)

    def item_id(self, question: Question) -> str | None:
        return question.item_id

    def traces(self, query: str, rollouts: Rollouts) -> Steps[list[Trace]]:
        return sampled_traces(query, rollouts, self.settings)

    def _search(
        self, item_id: str | None, traces: list[Trace], rollouts: Rollouts
    ) -> Steps[Records]:
        """Return the events of every scale in the settings, and the rows behind them."""
        settings, tokenizer, run = self.settings, self.backend.model.tokenizer, self.run
        findings = [Findings(t, settings, tokenizer, run, item_id) for t in traces]
        records: list[Any] = []
        if settings.measures_success:
            meanings = Meanings(tokenizer, self._encoder.embed) if self._encoder else None
            effects = yield from search_effects(traces, rollouts, settings, meanings)
            records += report(findings, effects)
        if self._probe:
            from pts.runners.lens.windows import before_findings

            records += (event for found in findings for event in found.metatokens(self._probe))
            records += before_findings(records, traces, self._probe)
        return records


def _cost(settings: RunSettings) -> float:
    """Guess a question's rollouts, for the time left while the first is still running."""
    estimates = {
        "token": math.log2(settings.max_new_tokens),
        "sentence": settings.max_new_tokens / 20,
    }
    per_trace = sum(estimates[scale] for scale in settings.effect_scales) * settings.num_samples
    if settings.search == "adaptive":
        per_trace = settings.rollouts_per_trace / 5
    return settings.max_generations * (1 + per_trace)
