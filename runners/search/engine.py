"""A loaded model, set up to search one question at a time. It knows nothing of the store."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any, Self

from pts.errors import PtsError
from pts.ingest.questions import Question
from pts.runners.grading.types import Grader, UnsuitableQuestionError, Verdict
from pts.runners.lens.probe import Probe
from pts.runners.models.loading import LanguageModel, load_model
from pts.runners.models.sentence_encoder import SentenceEncoder
from pts.runners.models.text import decode, decode_with_offsets, encode_prompt
from pts.runners.sampling.local import LocalSampler, automatic_batch_size
from pts.runners.sampling.types import Prefix, TokenIds
from pts.runners.search.anchors import Replacement, find_anchors
from pts.runners.search.bisection import find_pivots
from pts.runners.search.estimates import Estimate
from pts.runners.search.findings import Findings
from pts.runners.search.rollouts import RolloutBank
from pts.runners.settings import RunSettings
from pts.schema.categories import get_classifier
from pts.schema.events import CausalReasoningEvent
from pts.schema.ids import derive_seed, digest
from pts.schema.records import Rollout, Trace
from pts.schema.scales import reaches

RUNNER_VERSION = 1
"""Raise this with any change that alters results, so that old runs are not resumed into."""

_OPENS_THINKING = re.compile(r"<think>\s*$")


class Engine:
    def __init__(
        self,
        model: LanguageModel,
        settings: RunSettings,
        *,
        on_tokens: Callable[[int], None] = lambda count: None,
    ) -> None:
        has_template = bool(getattr(model.tokenizer, "chat_template", None))
        if settings.prompt_format == "chat" and not has_template:
            raise PtsError(f"{model.model_id} has no chat template; use --prompt-format raw")
        use_chat = has_template and settings.prompt_format != "raw"
        self.model = model
        self.settings = settings.model_copy(update={"prompt_format": "chat" if use_chat else "raw"})
        self.today = datetime.now(UTC)
        self.probe = Probe(model, settings) if "latent" in settings.scales else None
        replaces = "sentence" in settings.scales and settings.intervention == "replace_sentence"
        self.encoder = SentenceEncoder() if replaces else None
        self._on_tokens = on_tokens

    @classmethod
    def load(cls, settings: RunSettings, *, on_tokens: Callable[[int], None]) -> Self:
        model = load_model(
            settings.model,
            revision=settings.revision,
            device=settings.device,
            dtype=settings.dtype,
            trust_remote_code=settings.trust_remote_code,
        )
        return cls(model, settings, on_tokens=on_tokens)

    @cached_property
    def sampler(self) -> LocalSampler:
        return LocalSampler(self.model, self.settings.sampling, on_tokens=self._on_tokens)

    def identity(self) -> dict[str, Any]:
        """Return all that affects results, but for the questions and their grader."""
        is_chat = self.settings.prompt_format == "chat"
        return self.settings.affecting_results() | {
            "runner_version": RUNNER_VERSION,
            "model_revision": self.model.revision,
            "chat_template": digest(self.model.tokenizer.chat_template) if is_chat else None,
            "dtype": self.model.dtype_name,
            "device_type": self.model.device.type,
            "lexicon": get_classifier().fingerprint,
            "sentence_encoder": self.encoder.revision if self.encoder else None,
        }

    def prompt(self, query: str) -> TokenIds:
        """Encode a question, and check that its longest answer fits the context window."""
        settings, window = self.settings, self.model.context_window
        ids = encode_prompt(
            self.model.tokenizer,
            query,
            use_chat=settings.prompt_format == "chat",
            system_prompt=settings.system_prompt,
            today=self.today,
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

    def batch_size(self, longest_prompt: int) -> int:
        longest = longest_prompt + self.settings.max_new_tokens
        return self.settings.batch_size or automatic_batch_size(
            self.model, self.settings.sampling, longest
        )

    def response_text(self, token_ids: Sequence[int]) -> str:
        has_stop = bool(token_ids) and token_ids[-1] in self.model.stop_ids
        return decode(self.model.tokenizer, token_ids[:-1] if has_stop else token_ids)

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
        # Where the template opens the thinking block, a response without </think> is still in it.
        is_thinking = _OPENS_THINKING.search(decode(self.model.tokenizer, prompt[-16:]))

        @cache
        def grade(generated: TokenIds) -> Verdict:
            assert grader is not None
            opening = "<think>" if is_thinking else ""
            return grader.grade(question, opening + self.response_text(generated))

        return RolloutBank(
            self.sampler,
            prompt,
            grade if grader else None,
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
    ) -> list[CausalReasoningEvent]:
        """Return the events of every scale in the settings, all from the same traces."""
        settings = self.settings
        findings = [
            Findings(
                trace=trace,
                settings=settings,
                model_id=model_id,
                dataset_id=dataset_id,
                dataset_item_id=item_id,
            )
            for trace in traces
        ]
        budget: dict[str, Any] = {
            "num_samples": settings.num_samples,
            "threshold": settings.prob_threshold,
        }
        events: list[CausalReasoningEvent] = []
        if "token" in settings.scales:
            for found, pivots in zip(findings, find_pivots(traces, bank, **budget), strict=True):
                events += [found.pivot(e, self._token_text(found.trace, e.start)) for e in pivots]
        if "sentence" in settings.scales:
            replacement = (
                Replacement(self.response_text, self.encoder.cosines) if self.encoder else None
            )
            by_trace = find_anchors(traces, bank, replacement=replacement, **budget)
            for found, anchors in zip(findings, by_trace, strict=True):
                events += [found.anchor(anchor) for anchor in anchors]
        if self.probe:
            for found in findings:
                ids, start = found.trace.token_ids, found.trace.prompt_length
                positions = range(start, start + found.trace.response_length, settings.probe_stride)
                events += [found.metatoken(m, self.probe) for m in self.probe.read(ids, positions)]
        return events

    def _token_text(self, trace: Trace, index: int) -> str:
        """Return a token as it reads in its trace, or alone if it is only part of a character."""
        return trace.text_between(index, index + 1) or decode(
            self.model.tokenizer, [trace.generated_ids[index]]
        )
