"""The logit lens: softmax(unembed(h)) for a block's output h, from one forward pass per trace."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from pts.errors import PtsError
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel, explain_out_of_memory
from pts.runners.models.text import decode
from pts.runners.settings import RunSettings
from pts.schema.scales import reaches

_MOST_LAYERS = 4
_ROWS_PER_UNEMBEDDING = 256
_SHORTEST_LABEL = 2


class Metatoken(NamedTuple):
    position: int
    """The index, prompt included, of the token whose activation was read."""
    layer: int
    token_id: int
    label: str
    probability: float
    rank: int


def workspace_layers(count: int, fraction: tuple[float, float] = (0.38, 0.92)) -> list[int]:
    """Return up to four evenly spaced blocks within `fraction` of the depth, short of the last."""
    low, high = round(fraction[0] * count), min(count - 2, round(fraction[1] * count))
    if high <= low:
        return [max(0, min(count - 2, count // 2))]
    steps = min(_MOST_LAYERS, high - low + 1) - 1
    return [round(low + (high - low) * step / steps) for step in range(steps + 1)]


class Probe:
    def __init__(self, model: LanguageModel, settings: RunSettings) -> None:
        self.anatomy = Anatomy(model)
        count = self.anatomy.num_layers
        chosen = settings.workspace_layers
        self.layers = sorted(
            set(chosen or workspace_layers(count, settings.workspace_layer_fraction))
        )
        if self.layers[-1] >= count:
            raise PtsError(
                f"{model.model_id} has no layer {self.layers[-1]}; "
                f"choose --workspace-layers from 0 to {count - 1}"
            )
        self._settings = settings
        self._label = cache(lambda token_id: decode(model.tokenizer, [token_id]))

    def read(self, token_ids: Sequence[int], positions: Sequence[int]) -> Iterator[Metatoken]:
        if not positions:
            return
        with explain_out_of_memory():
            states = self.anatomy.block_outputs(token_ids, layers=self.layers, positions=positions)
            places = iter([(position, layer) for position in positions for layer in self.layers])
            for rows in states.transpose(0, 1).flatten(0, 1).split(_ROWS_PER_UNEMBEDDING):
                probs = self.anatomy.unembed(rows).softmax(dim=-1)
                if probs.isnan().any():
                    raise PtsError("the model's hidden states are not finite; try --dtype fp32")
                top = probs.topk(min(self._settings.readout_top_k, probs.shape[-1]))
                for ids, values in zip(top.indices.tolist(), top.values.tolist(), strict=True):
                    yield from self._strongest(*next(places), ids, values)

    def _strongest(
        self, position: int, layer: int, ids: list[int], probs: list[float]
    ) -> list[Metatoken]:
        found = [
            Metatoken(position, layer, token_id, self._label(token_id), prob, rank)
            for rank, (token_id, prob) in enumerate(zip(ids, probs, strict=True), start=1)
            if reaches(prob, self._settings.min_readout_score)
            and len(self._label(token_id).strip()) >= _SHORTEST_LABEL
        ]
        return found[: self._settings.keep_per_position]
