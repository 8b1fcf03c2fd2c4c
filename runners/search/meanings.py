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


class Meanings:
    """Make one for each question: it keeps every vector. Token indices count generated tokens."""

    def __init__(self, tokenizer: Any, embed: Embed) -> None:
        self._tokenizer, self._embed = tokenizer, embed
        self._vectors: dict[str, NDArray[np.float32]] = {}

    def next_sentences(self, rollouts: Sequence[Draw], *, start: int) -> list[str]:
        return [first_sentence(self._text_from(rollout, start)).strip() for rollout in rollouts]

    def cosines(self, sentence: str, others: Sequence[str]) -> list[float]:
        vectors = self._encode([sentence.strip(), *others])
        return [float(cosine) for cosine in vectors[1:] @ vectors[0]]

    def count_matches(
        self, sentences: Sequence[str], rollouts: Sequence[Draw], *, start: int
    ) -> tuple[int, ...]:
        """Return, for each sentence, how many rollouts say the same anywhere from `start` on."""
        if not sentences:
            return ()
        written = [split_sentences(self._text_from(rollout, start)) for rollout in rollouts]
        wanted = [sentence.strip() for sentence in sentences]
        targets = self._encode([*wanted, *(text for texts in written for text in texts)])
        counts = np.zeros(len(wanted), int)
        for texts in filter(None, written):
            cosines = self._encode(texts) @ targets[: len(wanted)].T
            counts += (cosines >= SAME_MEANING_COSINE).any(axis=0)
        return tuple(counts.tolist())

    def _text_from(self, rollout: Draw, start: int) -> str:
        written = [*rollout.prefix.generated_ids, *rollout.token_ids.tolist()][start:]
        return response_text(self._tokenizer, written, rollout.finish_reason)

    def _encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            self._vectors.update(zip(new, self._embed(new), strict=True))
        return np.stack([self._vectors[text] for text in texts])
