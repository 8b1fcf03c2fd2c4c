"""The fixed batches on either side of a step, and what their rollouts wrote in a sentence's place.

The `sentence_importance` and `sentence_dependence` views compute the measures from these rows.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from pts.runners.backend import TokenIds
from pts.runners.rollouts import Draw
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.meanings import SAME_MEANING_COSINE, Meanings
from pts.runners.search.sentences import sentence_spans
from pts.runners.search.tree import pooled_prefix
from pts.schema.records import Sentence, Trace


class Batches:
    """The first `size` rollouts of each prefix, among those of one purpose."""

    def __init__(self, rollouts: Sequence[Draw], purpose: str, size: int) -> None:
        self.rollouts = rollouts
        self._by_prefix: dict[TokenIds, list[Draw]] = {}
        for rollout in sorted(rollouts, key=lambda rollout: rollout.sample_index):
            if rollout.purpose == purpose and rollout.sample_index < size:
                self._by_prefix.setdefault(rollout.prefix.generated_ids, []).append(rollout)

    def at(self, trace: Trace, length: int) -> list[Draw]:
        return self._by_prefix[pooled_prefix(trace, length).generated_ids]

    def effect(
        self,
        trace: Trace,
        start: int,
        end: int,
        replaced: Sentence | None = None,
        answer: str | None = None,
    ) -> Effect | None:
        """With `replaced`, count only rollouts that say something else; there may be none."""
        before: Iterable[Draw] = self.at(trace, start)
        if replaced:
            cosines = replaced.cosines or ()
            before = [r for r, c in zip(before, cosines, strict=True) if c < SAME_MEANING_COSINE]
        sides = (Estimate.of(side, answer) for side in (before, self.at(trace, end)))
        return Effect(start, end, *sides) if before else None


def resampled_sentences(
    trace: Trace,
    batches: Batches,
    meanings: Meanings | None,
    *,
    measured: Container[tuple[str, int]],
) -> Iterator[Sentence]:
    """Yield every sentence of a trace. `measured` has (trace id, start) of those with batches."""
    spans = sentence_spans(trace)
    texts = [trace.text_between(*span) for span in spans]
    for index, (start, end) in enumerate(spans):
        fields: dict[str, Any] = {}
        if (trace.trace_id, start) in measured:
            before, after = batches.at(trace, start), batches.at(trace, end)
            fields = {
                "before_prefix_id": before[0].prefix_id,
                "after_prefix_id": after[0].prefix_id,
                "purpose": before[0].purpose,
                "samples": len(before),
            }
            if meanings:
                written = meanings.next_sentences(before, start=start)
                from_before = meanings.closest(texts[index:], before, start=start)
                from_after = meanings.closest(texts[index + 1 :], after, start=end)
                fields |= {
                    "resampled": tuple(written),
                    "cosines": tuple(meanings.cosines(texts[index], written)),
                    "matches_before": _matches(from_before[:, 1:]),
                    "matches_after": _matches(from_after),
                    "closest_cosines": tuple(from_before[:, 0].tolist()),
                }
        yield Sentence(
            run_id=trace.run_id,
            trace_id=trace.trace_id,
            sentence_index=index,
            token_start=trace.prompt_length + start,
            token_end=trace.prompt_length + end,
            **fields,
        )


def _matches(closest: Any) -> tuple[int, ...]:
    return tuple((closest >= SAME_MEANING_COSINE).sum(axis=0).tolist())
