"""A block's output at the last token of an event's context."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pts.errors import PtsError
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel, explain_out_of_memory, local_model
from pts.runners.places import Placed
from pts.runners.settings import ModelChoice


class ActivationReader:
    def __init__(self, choice: ModelChoice, loaded: LanguageModel | None, layer: int) -> None:
        self._choice, self._model, self._layer = choice, loaded, layer
        self._anatomy = lru_cache(maxsize=1)(Anatomy)
        self._load = lru_cache(maxsize=1)(local_model)
        self._revision: str | None = None

    def read(self, placed: Placed) -> NDArray[np.float32]:
        model = self._model or self._load(placed.model_source(self._choice))
        placed.refuse_other(model, self._choice)
        if self._revision not in (None, model.revision):
            raise PtsError("vectors of different models cannot be clustered; choose one with --run")
        self._revision, anatomy = model.revision, self._anatomy(model)
        if self._layer >= anatomy.num_layers:
            raise PtsError(
                f"{model.model_id} has no layer {self._layer}; "
                f"choose --select-layer from 0 to {anatomy.num_layers - 1}"
            )
        ids = placed.context_ids(model)
        with explain_out_of_memory():
            state = anatomy.block_outputs(ids, layers=[self._layer], positions=[len(ids) - 1])
        if not state.isfinite().all():
            raise PtsError("the model's hidden states are not finite; try --dtype fp32")
        return state[0, 0].float().cpu().numpy()
