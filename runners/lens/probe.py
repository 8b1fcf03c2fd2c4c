"""The strongest tokens that a lens reads at chosen positions, from one forward pass."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from pts.runners.backend import Model
from pts.runners.lens.readout import Lens
from pts.runners.models.loading import LanguageModel, explain_out_of_memory
from pts.runners.models.text import decode
from pts.runners.observer import Observer
from pts.runners.settings import LensSettings
from pts.schema.categories import classify_event_label
from pts.schema.scales import reaches

ENRICH_VERSION = 1
_ROWS_PER_UNEMBEDDING = 256
_SHORTEST_LABEL = 2


class Metatoken(NamedTuple):
    position: int
    """The index, prompt included, of the token whose activation was read."""
    layer: int
    token_id: int
    label: str
    score: float
    rank: int

    @property
    def category(self) -> str | None:
        return classify_event_label(self.label, "latent")


class Probe:
    def __init__(self, model: LanguageModel, settings: LensSettings) -> None:
        self.model, self.settings, self.lens = model, settings, Lens(model, settings)
        self._label = cache(lambda token_id: decode(model.tokenizer, [token_id]))

    @property
    def identity(self) -> dict[str, Any]:
        """What a run's id covers, beside the settings' own values."""
        own = {"workspace_layers": self.lens.layers, "enrich_version": ENRICH_VERSION}
        return self.lens.identity | own

    def read(self, token_ids: Sequence[int], positions: Sequence[int]) -> Iterator[Metatoken]:
        if not positions:
            return
        lens, layers = self.lens, self.lens.layers
        step = max(1, _ROWS_PER_UNEMBEDDING // len(layers))
        with explain_out_of_memory():
            states = lens.anatomy.block_outputs(token_ids, layers=layers, positions=positions)
            places = iter([(position, layer) for position in positions for layer in layers])
            for part in states.split(step, dim=1):
                scores = lens.scores(part, layers)
                top = scores.topk(min(self.settings.readout_top_k, scores.shape[-1]))
                ids, values = (x.transpose(0, 1).flatten(0, 1).tolist() for x in top[::-1])
                for row in zip(ids, values, strict=True):
                    yield from self._strongest(*next(places), *row)

    def event_fields(self, found: Metatoken, **metadata: Any) -> dict[str, Any]:
        """Return the fields of a latent event that do not depend on why its place was read."""
        lens = self.lens
        return {
            "label": found.label,
            "category": found.category,
            "readout_method": lens.method,
            "score": found.score,
            "token_id": found.token_id,
            "layer": found.layer,
            "layer_name": lens.anatomy.layer_name(found.layer),
            "tags": ["latent_pts", "metatoken", lens.method],
            "metadata": {"rank": found.rank, "workspace_layers": lens.layers}
            | lens.identity
            | metadata,
        }

    def _strongest(
        self, position: int, layer: int, ids: list[int], scores: list[float]
    ) -> list[Metatoken]:
        found = [
            Metatoken(position, layer, token_id, self._label(token_id), score, rank)
            for rank, (token_id, score) in enumerate(zip(ids, scores, strict=True), start=1)
            if reaches(score, self.settings.min_readout_score)
            and len(self._label(token_id).strip()) >= _SHORTEST_LABEL
        ]
        return found[: self.settings.keep_per_position]


def probe_of(model: Model, settings: LensSettings, observer: Observer) -> Probe:
    assert isinstance(model, LanguageModel)
    probe = Probe(model, settings)
    if probe.lens.caveat:
        observer.warn(probe.lens.caveat)
    return probe
