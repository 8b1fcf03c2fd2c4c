"""What each readout method makes of a block's output h.

logit_lens     softmax(unembed(h))
jlens          softmax(unembed(J h))
jlens_cosine   cos(Jᵀ w, h), for each row w of the unembedding
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pts.errors import PtsError
from pts.runners.lens.files import JacobianLens, load_lens
from pts.runners.lens.fingerprint import difference
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel
from pts.runners.places import names_same_model
from pts.runners.settings import WORKSPACE_FRACTION, LayerChoice, LensChoice
from pts.schema.scales import is_cosine

_VOCABULARY_CHUNK = 8192
_ROWS_PER_UNEMBEDDING = 256


def workspace_layers(
    count: int, fraction: tuple[float, float] = WORKSPACE_FRACTION, most: int = 4
) -> list[int]:
    """Return evenly spaced blocks within `fraction` of the depth, short of the last."""
    low, high = round(fraction[0] * count), min(count - 2, round(fraction[1] * count))
    if high <= low:
        return [max(0, min(count - 2, count // 2))]
    steps = min(most, high - low + 1) - 1
    if not steps:
        return [round((low + high) / 2)]
    return [round(low + (high - low) * step / steps) for step in range(steps + 1)]


def chosen_layers(
    model: LanguageModel, anatomy: Anatomy, choice: LayerChoice, *, most: int = 4
) -> list[int]:
    count = anatomy.num_layers
    automatic = workspace_layers(count, choice.workspace_layer_fraction, most)
    layers = sorted(set(choice.workspace_layers or automatic))
    if layers[-1] >= count:
        raise PtsError(
            f"{model.model_id} has no layer {layers[-1]}; "
            f"choose --workspace-layers from 0 to {count - 1}"
        )
    return layers


class Lens:
    def __init__(self, model: LanguageModel, settings: LensChoice, *, most_layers: int = 4) -> None:
        model.refuse_train_mode()
        self.method, self.anatomy = settings.readout_method, Anatomy(model)
        self.layers = chosen_layers(model, self.anatomy, settings, most=most_layers)
        self.identity: dict[str, Any] = {}
        """What a run and its events record of a fitted lens."""
        self.caveat: str | None = None
        self._model = model
        self._matrix = cache(self._read_matrix)
        self._row_norms = cache(self._compute_row_norms)
        self._fitted = load_lens(settings.jlens_path) if settings.jlens_path else None
        if self._fitted:
            self._check(self._fitted, f"the lens {settings.jlens_path}")
            self.layers = _fitted_layers(self._fitted, self.layers, settings)

    def along(
        self, token_ids: Sequence[int], positions: Sequence[int]
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield a few positions at a time, with their states and scores, from one forward pass."""
        if positions:
            states = self.anatomy.block_outputs(token_ids, layers=self.layers, positions=positions)
            step = max(1, _ROWS_PER_UNEMBEDDING // len(self.layers))
            places = torch.tensor(positions, device=states.device).split(step)
            for at, part in zip(places, states.split(step, dim=1), strict=True):
                yield at, part, self.scores(part, self.layers)

    @torch.inference_mode()
    def scores(self, states: Tensor, layers: Sequence[int]) -> Tensor:
        """Turn [layers, rows, width] into [layers, rows, vocabulary] probabilities or cosines."""
        carried = states
        if self._fitted:
            pairs = zip(states.float(), layers, strict=True)
            carried = torch.stack([rows @ self._matrix(layer).T for rows, layer in pairs])
        if is_cosine(self.method):
            sizes = states.float().norm(dim=-1, keepdim=True)
            norms = torch.stack([self._row_norms(layer) for layer in layers])[:, None]
            dots = torch.cat([carried @ w.T for w in self._unembedding_chunks()], dim=-1)
            scores: Tensor = (
                dots.div_(sizes.clamp_min(1e-15)).div_(norms.clamp_min(1e-15)).clamp_(-1, 1)
            )
        else:
            logits = self.anatomy.unembed(carried.flatten(0, 1).to(states.dtype))
            scores = logits.softmax(dim=-1).unflatten(0, states.shape[:2])
        if scores.sum().isnan():
            raise PtsError("the model's hidden states are not finite; try --dtype fp32")
        return scores

    def direction(self, layer: int, token_id: int) -> Tensor:
        """Return the unit vector at `layer` along which this lens reads the token."""
        if is_cosine(self.method):
            row = self._unembedding()[token_id].float()
        else:
            row = self.anatomy.unembedding_direction(token_id)
        vector = row @ self._matrix(layer) if self._fitted else row
        return torch.nn.functional.normalize(vector, dim=0)

    def _read_matrix(self, layer: int) -> Tensor:
        assert self._fitted is not None
        if layer not in self._fitted.matrices:
            raise PtsError(f"the lens has no layer {layer}")
        return self._fitted.matrices[layer].to(self._model.device, torch.float32)

    def _compute_row_norms(self, layer: int) -> Tensor:
        matrix = self._matrix(layer)
        return torch.cat([(w @ matrix).norm(dim=-1) for w in self._unembedding_chunks()])

    def _unembedding_chunks(self) -> "map[Tensor]":
        return map(Tensor.float, self._unembedding().split(_VOCABULARY_CHUNK))

    def _unembedding(self) -> Tensor:
        weight = getattr(self._model.module.get_output_embeddings(), "weight", None)
        if weight is None or weight.shape[1] != self.anatomy.width:
            raise PtsError(f"{self._model.model_id} has no unembedding of its blocks' width")
        rows: Tensor = weight.detach()
        return rows

    def _check(self, lens: JacobianLens, name: str) -> None:
        model, config = self._model, lens.config
        width, count = self.anatomy.width, self.anatomy.num_layers
        if shapes := {tuple(m.shape) for m in lens.matrices.values()} - {(width, width)}:
            problem = f"the lens has matrices of shape {min(shapes)}, and its width is {width}"
        elif max(lens.matrices) >= count or config.num_layers not in (None, count):
            problem = f"the lens is for another number of blocks than its {count}"
        else:
            problem = (config.fingerprint and difference(config.fingerprint, model)) or ""
        if problem:
            raise PtsError(
                f"{name} was fitted to {config.model_id or 'another model'}, not to "
                f"{model.model_id} as it is now: {problem}. `pts fit-jlens` makes one for it"
            )
        self.identity = {"jlens_hash": lens.hash, "jlens_verified": bool(config.fingerprint)}
        if not config.fingerprint:
            is_other = not names_same_model(config.model_id, model.model_id)
            self.caveat = f"Warning: {name} has no model fingerprint, and is marked unverified." + (
                f" It names {config.model_id}, not {model.model_id}." if is_other else ""
            )


def _fitted_layers(lens: JacobianLens, wanted: list[int], choice: LayerChoice) -> list[int]:
    """Unless layers were asked for, a lens that lacks the usual ones is read at its own."""
    if lens.matrices.keys() >= set(wanted):
        return wanted
    if choice.model_dump(include=set(LayerChoice.model_fields), exclude_defaults=True):
        raise PtsError(
            f"the lens has no layer {min(set(wanted) - lens.matrices.keys())}; choose "
            f"--workspace-layers among {', '.join(map(str, sorted(lens.matrices)))}"
        )
    return sorted(lens.matrices)
