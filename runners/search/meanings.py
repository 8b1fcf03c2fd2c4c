"""Which sentences of a rollout say the same as a trace's, by the Thought Anchors paper's rule."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pts.errors import PtsError
from pts.runners.models.text import response_text
from pts.runners.prose import first_sentence, split_sentences
from pts.runners.rollouts import Draw
from pts.runners.settings import RunSettings
from pts.schema.records import Trace

if TYPE_CHECKING:
    from pts.runners.models.sentence_encoder import SentenceEncoder

SAME_MEANING_COSINE = 0.8
"""`_means_other.sql` has the same."""

Embed = Callable[[Sequence[str]], NDArray[np.float32]]
"""Returns [texts, width] unit vectors."""


def load_encoder(settings: RunSettings) -> "SentenceEncoder":
    from pts.runners.models.sentence_encoder import SentenceEncoder  # which imports torch

    try:
        return SentenceEncoder()
    except PtsError as error:
        if settings.replaces_sentences:
            raise
        raise PtsError(f"{error}. With --skip-embeddings, sentences do not need it") from error


def meanings_for(
    traces: Sequence[Trace], tokenizer: Any, encoder: "SentenceEncoder | None"
) -> "Meanings | None":
    has_steps = any(trace.step_starts for trace in traces)
    return Meanings(tokenizer, encoder.embed, by_paragraph=has_steps) if encoder else None


def _paragraphs(text: str) -> list[str]:
    return [part.strip() for part in text.split("\n\n") if part.strip()]


class Meanings:
    """Make one for each question: it keeps every vector. Token indices count generated tokens."""

    def __init__(self, tokenizer: Any, embed: Embed, *, by_paragraph: bool = False) -> None:
        """A user's steps are set against paragraphs, and not sentences."""
        self._tokenizer, self._embed, self._by_paragraph = tokenizer, embed, by_paragraph
        self._vectors: dict[str, NDArray[np.float32]] = {}

    def next_sentences(self, rollouts: Sequence[Draw], *, start: int) -> list[str]:
        texts = (self._text_from(rollout, start) for rollout in rollouts)
        if self._by_paragraph:
            return [text.strip().partition("\n\n")[0] for text in texts]
        return [first_sentence(text).strip() for text in texts]

    def cosines(self, sentence: str, others: Sequence[str]) -> list[float]:
        vectors = self._encode([sentence.strip(), *others])
        return [float(cosine) for cosine in vectors[1:] @ vectors[0]]

    def closest(
        self, sentences: Sequence[str], rollouts: Sequence[Draw], *, start: int
    ) -> NDArray[np.float32]:
        """Return [rollouts, sentences]: the best cosine of each, anywhere from `start` on."""
        best = np.full((len(rollouts), len(sentences)), -1, np.float32)
        if not sentences:
            return best
        split = _paragraphs if self._by_paragraph else split_sentences
        written = [split(self._text_from(rollout, start)) for rollout in rollouts]
        wanted = [sentence.strip() for sentence in sentences]
        targets = self._encode([*wanted, *(text for texts in written for text in texts)])
        for row, texts in zip(best, written, strict=True):
            if texts:
                row[:] = (self._encode(texts) @ targets[: len(wanted)].T).max(axis=0)
        return best

    def _text_from(self, rollout: Draw, start: int) -> str:
        written = [*rollout.prefix.generated_ids, *rollout.token_ids.tolist()][start:]
        return response_text(self._tokenizer, written, rollout.finish_reason)

    def _encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            self._vectors.update(zip(new, self._embed(new), strict=True))
        return np.stack([self._vectors[text] for text in texts])
