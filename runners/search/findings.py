"""What the searches found in one trace, as events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pts.runners.models.text import decode
from pts.runners.search.estimates import Effect
from pts.runners.search.meanings import SAME_MEANING_COSINE
from pts.runners.search.sentences import sentence_spans
from pts.runners.settings import RunSettings
from pts.runners.thinking import mark_left_open, thought_spans
from pts.schema.categories import classify_event_label
from pts.schema.events import (
    EVENT_FORK,
    EVENT_LATENT,
    EVENT_SENTENCE,
    EVENT_SPAN,
    EVENT_TOKEN,
    AnswerForkEvent,
    DecisiveSpanEvent,
    LatentMetatokenEvent,
    PivotalTokenEvent,
    ThoughtAnchorEvent,
)
from pts.schema.ids import event_id
from pts.schema.records import Manifest, Sentence, Trace

if TYPE_CHECKING:
    from pts.runners.lens.probe import Metatoken, Passage, Probe


@dataclass(frozen=True)
class Findings:
    """Events hold an offset into the trace's text in place of their context."""

    trace: Trace
    settings: RunSettings
    tokenizer: Any
    run: Manifest
    dataset_item_id: str | None

    def pivot(self, effect: Effect, sign: int) -> PivotalTokenEvent:
        trace = self.trace
        position = trace.prompt_length + effect.start
        # A token that is only part of a character has no text in its trace.
        label = trace.text_between(effect.start, effect.end) or decode(
            self.tokenizer, [trace.token_ids[position]]
        )
        return PivotalTokenEvent(
            **self._common(EVENT_TOKEN, label, position),
            **self._measured(effect, sign, "token_pts"),
            intervention_type="append_token",
            token_id=trace.token_ids[position],
            token_prob=trace.token_probs[effect.start] or None,
            metadata={"prob_threshold": self.settings.prob_threshold},
        )

    def anchor(
        self, effect: Effect, sign: int, sentence: Sentence, count: int
    ) -> ThoughtAnchorEvent:
        trace = self.trace
        resampled = zip(sentence.resampled or (), sentence.cosines or (), strict=True)
        is_replaced = self.settings.replaces_sentences
        others = [
            text for text, cosine in resampled if is_replaced and cosine < SAME_MEANING_COSINE
        ]
        label = trace.text_between(effect.start, effect.end)
        return ThoughtAnchorEvent(
            **self._common(EVENT_SENTENCE, label, sentence.sentence_index),
            **self._measured(effect, sign, "sentence_pts", "thought_anchor"),
            intervention_type=self.settings.intervention,
            token_start=trace.prompt_length + effect.start,
            token_end=trace.prompt_length + effect.end,
            metadata={
                "prob_threshold": self.settings.prob_threshold,
                "num_sentences": count,
                "alternatives_tested": list(dict.fromkeys(others)),
            },
        )

    def span(self, effect: Effect, sign: int) -> DecisiveSpanEvent:
        return DecisiveSpanEvent(
            **self._stretch(EVENT_SPAN, effect), **self._measured(effect, sign, "span_pts")
        )

    def fork(self, effect: Effect, sign: int, canonical: str, answer: str) -> AnswerForkEvent:
        return AnswerForkEvent(
            **self._stretch(EVENT_FORK, effect, canonical, sign),
            **self._sized(effect, "fork_pts"),
            answer=answer,
            canonical_answer=canonical,
            answer_before=effect.before.rate,
            answer_after=effect.after.rate,
            answer_delta=effect.delta,
            is_gain=sign > 0,
            tags=["fork_pts"],
        )

    def sentence_category(self, start: int, end: int) -> str:
        """Return that of the sentence which holds the middle of these generated tokens."""
        for first, after in self._sentences:
            if (start + end - 1) // 2 < after:
                return classify_event_label(self.trace.text_between(first, after)) or "unknown"
        return "stop"

    @cached_property
    def _sentences(self) -> list[tuple[int, int]]:
        return sentence_spans(self.trace)

    def passage(self) -> "Passage":
        """Return the positions of its trace that a latent run reads."""
        from pts.runners.lens.probe import Passage  # which imports torch

        trace, start = self.trace, self.trace.prompt_length
        positions = range(start, start + trace.response_length, self.settings.probe_stride)
        return Passage(trace.token_ids, start, positions)

    def metatokens(
        self, probe: "Probe", read: Iterable["Metatoken"]
    ) -> Iterator[LatentMetatokenEvent]:
        trace, start = self.trace, self.trace.prompt_length
        for found in read:
            identity = (probe.lens.method, found.layer, found.token_id)
            yield LatentMetatokenEvent(
                **self._common(EVENT_LATENT, found.label, found.position, *identity)
                | probe.event_fields(found),
                context_end=trace.token_offsets[found.position - start + 1],
                search_method="latent_pts",
            )

    @cached_property
    def _thoughts(self) -> list[tuple[int, int]]:
        """Their characters in the trace's text."""
        text, start = self.trace.text, self.trace.token_offsets[0]
        opening = mark_left_open(text[max(0, start - 200) : start])
        shift = start - len(opening)
        return [(a + shift, b + shift) for a, b in thought_spans(opening + text[start:])]

    def _part(self, effect: Effect) -> str:
        start, end = (self.trace.token_offsets[at] for at in (effect.start, effect.end))
        return (
            "thought"
            if any(a < max(end, start + 1) and start < b for a, b in self._thoughts)
            else "reply"
        )

    def _common(self, kind: str, label: str, position: int, *identity: Any) -> dict[str, Any]:
        trace = self.trace
        return {
            "event_id": event_id(kind, trace.run_id, trace.trace_id, position, *identity),
            "run_id": trace.run_id,
            "trace_id": trace.trace_id,
            "model_id": self.run.model_id,
            "dataset_id": self.run.dataset_id,
            "dataset_item_id": self.dataset_item_id,
            "task_type": self.settings.task_type,
            "query": trace.query,
            "label": label,
            "position": position,
            "category": classify_event_label(label),
        }

    def _stretch(self, kind: str, effect: Effect, *identity: Any) -> dict[str, Any]:
        trace = self.trace
        start, end = trace.prompt_length + effect.start, trace.prompt_length + effect.end
        label = trace.text_between(effect.start, effect.end) or decode(
            self.tokenizer, trace.token_ids[start:end]
        )
        return self._common(kind, label, start, end, *identity) | {
            "token_start": start,
            "token_end": end,
            "metadata": {"prob_threshold": self.settings.prob_threshold},
        }

    def _measured(
        self, effect: Effect, sign: int, search_method: str, *tags: str
    ) -> dict[str, Any]:
        """`sign` is the direction that the search decided on, and `effect` only the size."""
        return self._sized(effect, search_method) | {
            "prob_before": effect.before.rate,
            "prob_after": effect.after.rate,
            "prob_delta": effect.delta,
            "is_positive": sign > 0,
            "tags": [search_method, *tags, "positive" if sign > 0 else "negative"],
        }

    def _sized(self, effect: Effect, search_method: str) -> dict[str, Any]:
        low, high = effect.interval()
        return {
            "context_end": self.trace.token_offsets[effect.start],
            "search_method": search_method,
            "n_before": effect.before.samples,
            "n_after": effect.after.samples,
            "delta_low": low,
            "delta_high": high,
            "part": self._part(effect),
            "forced_before": effect.before.forcing.rate,
            "forced_after": effect.after.forcing.rate,
        }
