"""Steering vectors: the hidden state just before each event, clustered and named for OptiLLM."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pts.errors import PtsError
from pts.exports.settings import Export
from pts.exports.shapes import Record, to_steering
from pts.exports.sources import Source
from pts.runners.backend import backend_named
from pts.schema.arrivals import OTHER_ARRIVALS
from pts.schema.events import CausalReasoningEvent

# The five names that OptiLLM reads, and the categories that vote for each.
_PATTERNS = {
    "depth_and_thoroughness": ("interpretation", "fact_retrieval", "consolidation"),
    "numerical_accuracy": ("computation", "verification"),
    "self_correction": ("self_correction", "backtracking"),
    "exploration": ("exploration", "uncertainty"),
    "organization": ("planning", "decomposition", "final_answer"),
}
_VECTOR_KEYS = (
    "steering_vector",
    "cluster_id",
    "cluster_vector",
    "reasoning_pattern",
    "steering_layer",
)
_ASKS_FOR_NEW_VECTORS = {"model", "layer_nums", "select_layer", "num_clusters", "pca_components"}


def steering_records(selected: Iterable[CausalReasoningEvent], job: Export) -> Iterator[Record]:
    events, settings = [], job.settings
    for event in selected:
        if event.is_positive is False and not settings.include_harmful:
            job.left_out["OptiLLM would steer towards this harmful one; see --include-harmful"] += 1
        else:
            events.append(event)
    wants_new = job.model is not None or settings.model_fields_set & _ASKS_FOR_NEW_VECTORS
    with_vectors = sum(bool(event.metadata.get("steering_vector")) for event in events)
    if not wants_new and with_vectors == len(events):
        return (
            record for event in events for record in _stored_vectors(event, job.sources.of(event))
        )
    if with_vectors:
        job.observer.note(
            f"{with_vectors} of these {len(events)} events have a stored vector, and all are being "
            "read again, so that they cluster together. To get the stored ones, export their --run."
        )
    layer = (
        next(iter(settings.layer_nums or ()), None)
        if settings.select_layer is None
        else settings.select_layer
    )
    if layer is None:
        raise PtsError("name a layer with --layer-nums or --select-layer")
    events, vectors = _read_vectors(events, layer, job)
    if not events:
        return iter(())
    clusters = _cluster(vectors, job)
    shared = {
        cluster: {
            "cluster_id": cluster,
            "cluster_vector": vectors[clusters == cluster].mean(axis=0).tolist(),
            "reasoning_pattern": _pattern([events[i] for i in np.flatnonzero(clusters == cluster)]),
            "steering_layer": layer,
        }
        for cluster in set(clusters.tolist())
    }
    return (
        to_steering(
            event, shared[cluster] | {"steering_vector": vector.tolist()}, job.sources.of(event)
        )
        for event, vector, cluster in zip(events, vectors, clusters.tolist(), strict=True)
    )


def _stored_vectors(event: CausalReasoningEvent, source: Source) -> Iterator[Record]:
    written = []
    for metadata in (event.metadata, *event.metadata.get(OTHER_ARRIVALS, ())):
        vectors = {key: metadata.get(key) for key in _VECTOR_KEYS}
        if vectors["steering_vector"] and vectors not in written:
            written.append(vectors)
            yield to_steering(event, vectors, source)


def _read_vectors(
    events: Sequence[CausalReasoningEvent], layer: int, job: Export
) -> tuple[list[CausalReasoningEvent], NDArray[np.float32]]:
    from pts.runners.lens.activations import ActivationReader
    from pts.runners.places import Places, UnverifiableError

    backend_named(job.settings.backend, {"hidden states": "--format steering"})
    reader, places = ActivationReader(job.settings, job.model, layer), Places(job.warehouse)
    kept, vectors = [], []
    job.observer.start(len(events), unit="events")
    for done, event in enumerate(events, start=1):
        try:
            vectors.append(reader.read(places.of(event)))
            kept.append(event)
        except UnverifiableError as error:
            job.left_out[str(error)] += 1
        job.observer.advance_to(done)
    if len({len(vector) for vector in vectors}) > 1:
        raise PtsError("these models' vectors differ in width; export one --run or file at a time")
    return kept, np.array(vectors)


def _cluster(vectors: NDArray[np.float32], job: Export) -> NDArray[Any]:
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    settings, points = job.settings, vectors
    count = min(settings.num_clusters, len(np.unique(vectors, axis=0)))
    if count > 1 and min(vectors.shape) > settings.pca_components:
        points = PCA(settings.pca_components, random_state=settings.seed % 2**32).fit_transform(
            vectors
        )
    return np.asarray(
        KMeans(count, n_init=10, random_state=settings.seed % 2**32).fit_predict(points)
    )


def _pattern(members: Sequence[CausalReasoningEvent]) -> str:
    votes = Counter(
        name for event in members for name, kinds in _PATTERNS.items() if event.category in kinds
    )
    return votes.most_common(1)[0][0] if votes else "unknown"
