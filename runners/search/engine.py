"""A loaded model, set up to search one question at a time. It knows nothing of the store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from typing import Any, Self

from pts.errors import PtsError
from pts.ingest.prompts import Message
from pts.ingest.questions import Question
from pts.runners.grading.types import Grader, UnsuitableQuestionError, Verdict
from pts.runners.lens.probe import Probe
from pts.runners.lens.windows import ENRICH_VERSION, Source, WindowReader
from pts.runners.links.linking import LINK_VERSION
from pts.runners.models.loading import LanguageModel, current_threads, load_model
from pts.runners.models.sentence_encoder import SentenceEncoder
from pts.runners.models.text import (
    decode_after,
    decode_with_offsets,
    encode_prompt,
    response_text,
    thinking_opened_by,
)
from pts.runners.sampling.background import BackgroundSampler
from pts.runners.sampling.local import LocalSampler, automatic_batch_size
from pts.runners.sampling.types import Prefix, Sampler, TokenIds
from pts.runners.search.effects import search_effects
from pts.runners.search.estimates import Estimate
from pts.runners.search.findings import Findings
from pts.runners.search.meanings import Meanings
from pts.runners.search.reporting import report
from pts.runners.search.rollouts import Grade, RolloutBank
from pts.runners.settings import RunSettings
from pts.schema.categories import get_classifier
from pts.schema.events import CausalReasoningEvent, EmittedEvent
from pts.schema.ids import derive_seed, digest
from pts.schema.records import Record, Rollout, Trace
from pts.schema.scales import reaches

_LINKED_VERSIONS = {"enrich_version": ENRICH_VERSION, "link_version": LINK_VERSION}
RUNNER_VERSION = 1
"""Raise this with any change that alters results, so that old runs are not resumed into."""


class Engine:
    def __init__(
        self,
        model: LanguageModel,
        settings: RunSettings,
        *,
        on_tokens: Callable[[int], None] = lambda count: None,
        owns_model: bool = False,
    ) -> None:
        """A model that the caller owns may serve its grader too, so the two never overlap."""
        has_template = bool(getattr(model.tokenizer, "chat_template", None))
        if settings.prompt_format == "chat" and not has_template:
            raise PtsError(f"{model.model_id} has no chat template; use --prompt-format raw")
        use_chat = has_template and settings.prompt_format != "raw"
        self.model = model
        self.settings = settings.model_copy(update={"prompt_format": "chat" if use_chat else "raw"})
        self.today = datetime.now(UTC)
        self.probe = Probe(model, settings) if "latent" in settings.scales else None
        embeds = "sentence" in settings.scales and not settings.skip_embeddings
        self.encoder = load_encoder(settings) if embeds else None
        self._on_tokens, self._owns_model = on_tokens, owns_model

    @classmethod
    def load(cls, settings: RunSettings, *, on_tokens: Callable[[int], None]) -> Self:
        model = load_model(
            settings.model,
            base=settings.base_model,
            revision=settings.revision,
            device=settings.device,
            dtype=settings.dtype,
            trust_remote_code=settings.trust_remote_code,
        )
        return cls(model, settings, on_tokens=on_tokens, owns_model=True)

    @cached_property
    def sampler(self) -> LocalSampler:
        return LocalSampler(self.model, self.settings.sampling, on_tokens=self._on_tokens)

    @cached_property
    def _for_banks(self) -> Sampler:
        # With torch on several CPU threads, sampling from a second thread takes a third longer.
        # Only a grader of the user's own, which may wait on something, can make up for that.
        is_parallel = self.model.device.type == "cpu" and current_threads() > 1
        is_worth_it = not is_parallel or ":" in self.settings.oracle
        return BackgroundSampler(self.sampler) if self._owns_model and is_worth_it else self.sampler

    def identity(self) -> dict[str, Any]:
        """Return all that affects results, but for the questions and their grader."""
        is_chat = self.settings.prompt_format == "chat"
        return (
            self.settings.affecting_results()
            | {
                "runner_version": RUNNER_VERSION,
                "model_revision": self.model.revision,
                "chat_template": digest(self.model.tokenizer.chat_template) if is_chat else None,
                "dtype": self.model.dtype_name,
                "device_type": self.model.device.type,
                "lexicon": get_classifier().fingerprint,
                "sentence_encoder": self.encoder.revision if self.encoder else None,
            }
            | (self.probe.lens.identity if self.probe else {})
            | (_LINKED_VERSIONS if self.settings.granularity == "all" else {})
        )

    def runtime(self) -> dict[str, Any]:
        """Return the manifest's fields that say where sampling happens."""
        return {
            **self.model.runtime(),
            "sampler_path": self.sampler.decoder.name,
        }

    def prompt(self, query: str, history: Sequence[Message] = ()) -> TokenIds:
        """Encode a question, and check that its longest answer fits the context window."""
        settings, window = self.settings, self.model.context_window
        ids = encode_prompt(
            self.model.tokenizer,
            query,
            use_chat=settings.prompt_format == "chat",
            system_prompt=settings.system_prompt,
            today=self.today,
            history=history,
        )
        if not ids:
            raise UnsuitableQuestionError("the tokenizer gives no tokens for the prompt")
        if window is not None and len(ids) + settings.max_new_tokens > window:
            room = window - len(ids)
            remedy = f"lower --max-new-tokens to {room}" if room > 0 else "shorten the question"
            raise UnsuitableQuestionError(
                f"a prompt of {len(ids)} tokens and {settings.max_new_tokens} new ones do not fit "
                f"the model's context window of {window}; {remedy}"
            )
        return ids

    def longest_prompt(self, questions: Sequence[Question]) -> int:
        """Leave out the questions that do not fit. It is an error if none does."""
        lengths, problems = [], []
        for question in questions:
            try:
                lengths.append(len(self.prompt(question.query, question.history)))
            except UnsuitableQuestionError as error:
                problems.append(error)
        if not lengths:
            raise PtsError(f"no question can be sampled: {problems[0]}")
        return max(lengths)

    def batch_size(self, longest_prompt: int) -> int:
        longest = longest_prompt + self.settings.max_new_tokens
        return self.settings.batch_size or automatic_batch_size(
            self.model, self.settings.sampling, longest
        )

    def bank(
        self,
        question: Question,
        prompt: TokenIds,
        grader: Grader | None,
        *,
        run_id: str,
        question_index: int = 0,
        batch_size: int | None = None,
        stored: Iterable[Mapping[str, Any]] = (),
        keep: Callable[[Sequence[Rollout]], None] = lambda rollouts: None,
    ) -> RolloutBank:
        tokenizer = self.model.tokenizer
        return RolloutBank(
            self._for_banks,
            prompt,
            grading_of(grader, question, tokenizer, prompt) if grader else None,
            text_after=partial(decode_after, tokenizer),
            run_id=run_id,
            question_index=question_index,
            seed=derive_seed(self.settings.seed, question.item_id),
            batch_size=batch_size or self.batch_size(len(prompt)),
            stored=stored,
            keep=keep,
        )

    def sample_traces(self, question: Question, bank: RolloutBank) -> list[Trace]:
        """Return the prompt's first rollouts as traces, if the question is worth searching."""
        settings = self.settings
        if settings.measures_success:
            self.check_baseline(bank)
        (rollouts,) = bank.draw([Prefix()], settings.max_generations)
        return [self.trace(question, rollout) for rollout in rollouts]

    def check_baseline(self, bank: RolloutBank) -> None:
        settings = self.settings
        (rollouts,) = bank.draw([Prefix()], settings.num_samples)
        baseline = Estimate.of(rollouts)
        if not reaches(baseline.rate, settings.min_prob):
            limit = f"under --min-prob {settings.min_prob}"
        elif not reaches(settings.max_prob, baseline.rate):
            limit = f"over --max-prob {settings.max_prob}"
        else:
            return
        truncated = sum(rollout.finish_reason == "length" for rollout in rollouts)
        raise UnsuitableQuestionError(
            f"{baseline.successes} of {baseline.samples} answers were right, {limit}"
            + (f" ({truncated} were cut short by --max-new-tokens)" if truncated else "")
        )

    def trace(self, question: Question, rollout: Rollout) -> Trace:
        token_ids = rollout.prefix_token_ids + rollout.token_ids
        text, offsets = decode_with_offsets(
            self.model.tokenizer, token_ids, start=rollout.prompt_length
        )
        identity = (rollout.run_id, rollout.question_index, rollout.sample_index, token_ids)
        return Trace(
            trace_id=f"trace_{digest(*identity)}",
            run_id=rollout.run_id,
            question_index=rollout.question_index,
            generation_index=rollout.sample_index,
            query=question.query,
            token_ids=token_ids,
            prompt_length=rollout.prompt_length,
            text=text,
            token_offsets=offsets,
            token_probs=rollout.token_probs,
            answer=rollout.answer,
            success=rollout.success,
            finish_reason=rollout.finish_reason,
            seed=rollout.seed,
        )

    def search(
        self,
        traces: Sequence[Trace],
        bank: RolloutBank,
        *,
        model_id: str,
        dataset_id: str | None,
        item_id: str | None,
    ) -> list[Record | CausalReasoningEvent]:
        """Return the events of every scale in the settings, and the rows behind them."""
        settings = self.settings
        findings = [
            Findings(
                trace=trace,
                settings=settings,
                tokenizer=self.model.tokenizer,
                model_id=model_id,
                dataset_id=dataset_id,
                dataset_item_id=item_id,
            )
            for trace in traces
        ]
        events: list[Record | CausalReasoningEvent] = []
        if settings.measures_success:
            meanings = Meanings(self.model.tokenizer, self.encoder.embed) if self.encoder else None
            events += report(findings, search_effects(traces, bank, settings, meanings))
        if self.probe:
            for found in findings:
                ids, start = found.trace.token_ids, found.trace.prompt_length
                positions = range(start, start + found.trace.response_length, settings.probe_stride)
                events += [found.metatoken(m, self.probe) for m in self.probe.read(ids, positions)]
        if self.probe and traces:
            events += _enriched(events, traces, self.probe)
        return events


def _enriched(
    records: Sequence[Record | CausalReasoningEvent], traces: Sequence[Trace], probe: Probe
) -> list[Record | CausalReasoningEvent]:
    by_id, sources = {trace.trace_id: trace for trace in traces}, []
    for event in records:
        if isinstance(event, EmittedEvent):
            trace = by_id[event.trace_id or ""]
            start = getattr(event, "token_start", event.position) or 0
            sources.append(Source(event, trace.token_ids, start, trace.prompt_length, True))
    first = traces[0]
    reader = WindowReader(probe=probe, run_id=first.run_id, question_index=first.question_index)
    return list(reader.read(sources))


def load_encoder(settings: RunSettings) -> SentenceEncoder:
    try:
        return SentenceEncoder()
    except PtsError as error:
        if settings.replaces_sentences:
            raise
        raise PtsError(f"{error}. With --skip-embeddings, sentences do not need it") from error


def grading_of(grader: Grader, question: Question, tokenizer: Any, prompt: TokenIds) -> Grade:
    """Return a function that grades each distinct response to `prompt` once."""
    opening = thinking_opened_by(tokenizer, prompt)

    @cache
    def grade(generated: TokenIds, finish_reason: str) -> Verdict:
        return grader.grade(question, opening + response_text(tokenizer, generated, finish_reason))

    return grade
