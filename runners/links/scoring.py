"""Which pairs are linked, and how strongly. Strength is codelion/pts's weighted sum of five terms.

Two of those are the same for nearly every pair, so a latent event also needs evidence of its own.
None of this is a measured effect.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from pts.runners.links.nodes import Node
from pts.runners.links.pairs import Pair
from pts.schema.records import Link
from pts.schema.scales import STANDS_OUT, reaches

WEIGHTS = {
    "same_query": 0.30,
    "context_overlap": 0.25,
    "category_match": 0.20,
    "temporal_proximity": 0.15,
    "semantic_similarity": 0.10,
}
_TYPES = {
    ("latent", "token"): "latent_precedes_token",
    ("latent", "sentence"): "latent_precedes_sentence",
    ("latent", "span"): "latent_precedes_span",
    ("latent", "fork"): "latent_precedes_fork",
    ("token", "sentence"): "token_expands_into_sentence",
}
_MOST_LINKS = 5
_ALIKE = 0.5
_WORD = re.compile(r"[^\W_]{3,}")


def label_similarity(first: str, second: str) -> float:
    if _words(first) and _words(second):
        return _jaccard(_words(first), _words(second))
    return _jaccard(frozenset(first.strip().lower()), frozenset(second.strip().lower()))


def scored_links(
    pairs: Iterable[Pair],
    *,
    run_id: str,
    window: int,
    threshold: float,
    weights: Mapping[str, float] = WEIGHTS,
    similarity: Callable[[str, str], float] = label_similarity,
) -> Iterator[Link]:
    """A threshold of 0 or less links every pair."""
    similarity, passing = lru_cache(maxsize=1 << 16)(similarity), list[tuple[Node, Link]]()
    for source, target, lead in pairs:
        evidence = {
            "same_query": 1.0,
            # An offset was read from its source's own context.
            "context_overlap": 1.0
            if source.is_offset
            else _jaccard(_words(source.context), _words(target.context)),
            "category_match": float(
                source.category not in (None, "unknown") and source.category == target.category
            ),
            "temporal_proximity": 0.0 if lead is None else 1 - lead / (window + 1),
            "semantic_similarity": 1.0 if lead is None else similarity(source.label, target.label),
        }
        strength = round(sum(weights[name] * value for name, value in evidence.items()), 4)
        has_evidence = (
            evidence["category_match"]
            or evidence["semantic_similarity"] >= _ALIKE
            or (source.readout_surprise or 0) >= STANDS_OUT
        )
        if threshold <= 0 or (
            reaches(strength, threshold) and has_evidence and not source.is_shared
        ):
            link = Link(
                run_id=run_id,
                source_event_id=source.event_id,
                target_event_id=target.event_id,
                link_type=_TYPES[source.granularity, target.granularity],
                strength=strength,
                evidence=evidence,
            )
            passing.append((source, link))
    kept = _best(passing) if threshold > 0 else range(len(passing))
    return (passing[number][1] for number in sorted(kept))


def _best(passing: Sequence[tuple[Node, Link]]) -> Iterator[int]:
    """A token's sentence comes first. Each lens then fills a finding's links, a word once."""
    inside = Counter(
        event_id
        for source, link in passing
        if source.granularity != "latent"
        for event_id in (link.source_event_id, link.target_event_id)
    )
    words: dict[Any, set[str]] = {}

    def order(number: int) -> tuple[float, float, str]:
        source, link = passing[number]
        return -(source.readout_surprise or 0), -link.strength, source.event_id

    for number in sorted(range(len(passing)), key=order):
        source, link = passing[number]
        own = words.setdefault((link.target_event_id, source.run_id, source.readout_method), set())
        if source.granularity != "latent":
            yield number
        elif source.label not in own and len(own) + inside[link.target_event_id] < _MOST_LINKS:
            own.add(source.label)
            yield number


@lru_cache(maxsize=1024)
def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower()))


def _jaccard(first: frozenset[str], second: frozenset[str]) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared) if shared else 0.0
