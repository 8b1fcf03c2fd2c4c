"""A link's strength: codelion/pts's weighted sum of five terms. It is no measured effect."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache

from pts.runners.links.pairs import Pair
from pts.schema.records import Link
from pts.schema.scales import reaches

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
    similarity = lru_cache(maxsize=1 << 16)(similarity)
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
        if reaches(strength, threshold):
            yield Link(
                run_id=run_id,
                source_event_id=source.event_id,
                target_event_id=target.event_id,
                link_type=_TYPES[source.granularity, target.granularity],
                strength=strength,
                evidence=evidence,
            )


@lru_cache(maxsize=1024)
def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower()))


def _jaccard(first: frozenset[str], second: frozenset[str]) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared) if shared else 0.0
