"""Rules that answer from one word of a question, and never see its world."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from pts.ingest.ruletaker import Statement

NOT = "not"
FIXED = "not_rule"
SHORTCUTS = (FIXED, "not_fitted")


def words_of(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def is_negated(text: str) -> bool:
    return NOT in words_of(text)


@dataclass
class WordCounts:
    """Questions by label, and by word and label."""

    labels: Counter[bool] = field(default_factory=Counter)
    words: Counter[tuple[str, bool]] = field(default_factory=Counter)

    @classmethod
    def of(cls, questions: Iterable[Statement]) -> Self:
        counts = cls()
        for question in questions:
            counts.labels[question.label] += 1
            counts.words.update((word, question.label) for word in words_of(question.text))
        return counts

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.labels - other.labels, self.words - other.words)

    def count(self, word: str, has_word: bool, label: bool) -> int:
        having = self.words[word, label]
        return having if has_word else self.labels[label] - having

    def chance_of_true(self, word: str, has_word: bool) -> float:
        """Half a question of each label is added, which keeps the majority and a finite NLL."""
        true, false = (self.count(word, has_word, label) for label in (True, False))
        if not true + false:
            true, false = self.labels[True], self.labels[False]
        return (true + 0.5) / (true + false + 1)

    def majority(self, word: str, has_word: bool) -> bool:
        """A tie is false."""
        return self.chance_of_true(word, has_word) > 0.5
