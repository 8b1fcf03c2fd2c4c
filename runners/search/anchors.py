"""Thought anchors: resample from before and after each sentence.

It costs one estimate per sentence boundary, less those that the 1 − π bound makes needless.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pts.runners.search.estimates import Effect, Estimate, can_move
from pts.runners.search.rollouts import RolloutBank, pooled_prefix
from pts.runners.search.sentences import first_sentence, sentence_spans
from pts.schema.records import Rollout, Trace
from pts.schema.scales import reaches

SAME_MEANING_COSINE = 0.8
_FEWEST_ALTERNATIVES = 5


@dataclass(frozen=True)
class Anchor:
    sentence_index: int
    num_sentences: int
    effect: Effect
    alternatives: Sequence[str] = field(default_factory=tuple)


@dataclass(frozen=True)
class Replacement:
    """What `replace_sentence` needs to tell which rollouts went another way."""

    response_text: Callable[[Sequence[int]], str]
    cosines: Callable[[str, Sequence[str]], Sequence[float]]

    def different(
        self, sentence: str, rollouts: Sequence[Rollout], *, start: int
    ) -> list[tuple[Rollout, str]]:
        """Return the rollouts whose sentence from token `start` (prompt included) differs."""
        texts = [
            first_sentence(self.response_text((r.prefix_token_ids + r.token_ids)[start:])).strip()
            for r in rollouts
        ]
        distinct = list(dict.fromkeys(texts))
        cosines = dict(zip(distinct, self.cosines(sentence.strip(), distinct), strict=True))
        pairs = zip(rollouts, texts, strict=True)
        return [(rollout, text) for rollout, text in pairs if cosines[text] < SAME_MEANING_COSINE]


def find_anchors(
    traces: Sequence[Trace],
    bank: RolloutBank,
    *,
    num_samples: int,
    threshold: float,
    replacement: Replacement | None = None,
) -> list[list[Anchor]]:
    """Return each trace's anchors. With `replacement`, compare against other sentences only."""
    # A likely sentence can still differ greatly from its rare alternatives.
    floor = 0.0 if replacement else threshold
    spans = [sentence_spans(trace) for trace in traces]
    sentences = [
        (n, index, start, end)
        for n, trace in enumerate(traces)
        for index, (start, end) in enumerate(spans[n])
        if can_move(math.prod(trace.token_probs[start:end]), floor)
    ]
    ends = [pooled_prefix(traces[n], cut) for n, _, start, end in sentences for cut in (start, end)]
    drawn = bank.draw(ends, num_samples)
    anchors: list[list[Anchor]] = [[] for _ in traces]
    for (n, index, start, end), before, after in zip(
        sentences, drawn[::2], drawn[1::2], strict=True
    ):
        alternatives: list[str] = []
        if replacement:
            trace = traces[n]
            others = replacement.different(
                trace.text_between(start, end), before, start=trace.prompt_length + start
            )
            if len(others) < min(_FEWEST_ALTERNATIVES, math.ceil(num_samples / 4)):
                continue
            before = [rollout for rollout, _ in others]
            alternatives = list(dict.fromkeys(text for _, text in others))
        effect = Effect(start, end, Estimate.of(before), Estimate.of(after))
        if reaches(abs(effect.delta), threshold):
            anchors[n].append(Anchor(index, len(spans[n]), effect, alternatives))
    return anchors
