"""`pts study audit`: how far one word of a question predicts its label, with no model.

A fitted rule never sees the world that it is scored on. Without training worlds, each fifth of the
audited ones is scored by the rule fitted on the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa

from pts import sql
from pts.errors import PtsError
from pts.ingest.ruletaker import World, without_depth
from pts.runners.bootstrap import FEWEST_CLUSTERS, mean_interval
from pts.runners.studies.comparison import DRAWS, SEED
from pts.runners.studies.shortcuts import NOT, WordCounts, words_of
from pts.store.duck import blank_connection, fetch

_FOLDS = 5
_SHOWN_WORDS = 10
_NO_WORD = ""  # which no question has, so its rule is the majority label


def audit(worlds: Sequence[World], training: Sequence[World] | None = None) -> dict[str, Any]:
    data = _Audited(worlds, training)
    vocabulary = sorted({word for word, _ in data.counts.words} - {NOT})
    ranked = sorted(vocabulary, key=data.right_answers, reverse=True)[:_SHOWN_WORDS]
    groups = {
        f"{form}_{str(label).lower()}": data.counts.count(NOT, form == "negated", label)
        for form in ("plain", "negated")
        for label in (True, False)
    }
    return {
        "worlds": len(set(data.clusters.tolist())),
        "questions": len(data.labels),
        "questions_without_depth": without_depth(worlds),
        "groups": groups,
        "fitted_on": "the training worlds" if training else f"the other worlds, in {_FOLDS} folds",
        "training_worlds_left_out": data.left_out,
        "not_rule": data.score(NOT, ~data.has(NOT)),
        "not_fitted": data.score(NOT, data.predict(NOT)) | data.fitted_rates(NOT),
        "majority_label": data.score(NOT, data.predict(_NO_WORD)),
        "words_searched": len(vocabulary),
        "other_words": [data.word_report(word, len(vocabulary)) for word in ranked],
    }


@dataclass(frozen=True)
class _Fold:
    scored: WordCounts
    fitted: WordCounts


class _Audited:
    def __init__(self, worlds: Sequence[World], training: Sequence[World] | None) -> None:
        places = {name: n for n, name in enumerate(sorted({w.fingerprint for w in worlds}))}
        questions = [question for world in worlds for question in world.questions]
        self.clusters = np.array([places[w.fingerprint] for w in worlds for _ in w.questions])
        self.labels = np.array([question.label for question in questions])
        self.counts = WordCounts.of(questions)
        self._words = [words_of(question.text) for question in questions]
        apart = [world for world in training or () if world.fingerprint not in places]
        self.left_out = len(training or ()) - len(apart)
        if training and not apart:
            raise PtsError("every training world is also audited; give other worlds, or no --train")
        self._training = WordCounts.of(q for w in apart for q in w.questions) if apart else None
        self._fold_of = self.clusters % (1 if training else _FOLDS)
        self._folds = []
        for fold in range(self._fold_of.max() + 1):
            scored = WordCounts.of(questions[n] for n in np.flatnonzero(self._fold_of == fold))
            self._folds.append(_Fold(scored, self._training or self.counts - scored))

    def has(self, word: str) -> Any:
        return np.array([word in words for words in self._words])

    def predict(self, word: str) -> Any:
        answers = [[f.fitted.majority(word, has) for has in (False, True)] for f in self._folds]
        return np.array(answers)[self._fold_of, self.has(word).astype(int)]

    def right_answers(self, word: str) -> int:
        """Count what `predict` gets right without listing it, so that a search is linear."""
        return sum(
            fold.scored.count(word, has, fold.fitted.majority(word, has))
            for fold in self._folds
            for has in (False, True)
        )

    def fitted_rates(self, word: str) -> dict[str, float]:
        counts = self._training or self.counts
        return {
            "true_rate_with": counts.chance_of_true(word, True),
            "true_rate_without": counts.chance_of_true(word, False),
        }

    def score(self, word: str, predictions: Any) -> dict[str, Any]:
        """Its four groups are the labels, each with and without `word`."""
        right = (predictions == self.labels).astype(float)
        rows = pa.table({"accuracy": right, "group_key": 2 * self.has(word) + self.labels})
        with blank_connection() as connection:
            connection.register("answers", rows)
            connection.execute(sql.definitions(["macro_accuracy"])[0].body)
            query = """
                with one as (select *, 0 as run_id, 0 as model_id, 0 as condition, 0 as split
                    from answers)
                from macro_accuracy('one')"""
            (found,) = fetch(connection, query)
        sums, sizes = np.bincount(self.clusters, right), np.bincount(self.clusters)
        low, high = mean_interval(sums, sizes, draws=DRAWS, seed=SEED)
        return {
            "questions": found["examples"],
            "accuracy": found["accuracy"],
            "accuracy_low": low,
            "accuracy_high": high,
            "four_group_accuracy": found["macro_accuracy"] if found["groups"] == 4 else None,
        }

    def word_report(self, word: str, searched: int) -> dict[str, Any]:
        """A word predicts the label if it beats both chance and the majority label.

        The test is one-sided at 5% over all the words searched, with errors clustered by world.
        """
        predictions, sizes = self.predict(word), np.bincount(self.clusters)
        right, least = predictions == self.labels, NormalDist().inv_cdf(1 - 0.05 / searched)

        def beats(rival: Any) -> bool:
            gains = np.bincount(self.clusters, right.astype(float) - rival)
            spread = np.linalg.norm(gains - sizes * gains.sum() / sizes.sum())
            return bool(gains.sum() > least * spread)

        rivals = (0.5, self.predict(_NO_WORD) == self.labels)
        return {
            "word": word,
            "questions_with": int(self.has(word).sum()),
            **self.score(word, predictions),
            **self.fitted_rates(word),
            "predicts_label": len(sizes) >= FEWEST_CLUSTERS and all(map(beats, rivals)),
        }
