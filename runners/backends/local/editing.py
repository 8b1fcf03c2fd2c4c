"""Applies each row's own edit to the outputs of blocks, within one forward pass."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pts.runners.backend import Edit
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel

_NONE = Edit({})


class Editor:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model

    @cached_property
    def _anatomy(self) -> Anatomy:
        return Anatomy(self._model)

    def of_rows(
        self, edits: Sequence[Edit | None], positions: Tensor
    ) -> AbstractContextManager[None]:
        """`positions` are those of the pass's [rows, tokens], or [1, tokens] if all rows agree."""
        if not any(edits):
            return nullcontext()
        numbers = {edit: n for n, edit in enumerate(dict.fromkeys(e or _NONE for e in edits))}
        rows = positions.new_tensor([numbers[edit or _NONE] for edit in edits])
        wanted = positions.new_tensor([-1 if e.position is None else e.position for e in numbers])
        is_edited = (wanted[rows, None] < 0) | (wanted[rows, None] == positions)

        def change(layer: int, hidden: Tensor) -> Tensor:
            zero = torch.zeros(hidden.shape[-1], device=hidden.device)
            shift = torch.stack([e.adds.get(layer, zero).to(zero) for e in numbers])[rows, None]
            if any(layer in edit.ablates for edit in numbers):
                own = [edit.ablates.get(layer, zero[None]).to(zero) for edit in numbers]
                bases = pad_sequence(own, batch_first=True)[rows]  # [rows, directions, width]
                shift = shift - hidden.float() @ bases.mT @ bases
            return (hidden + is_edited[..., None] * shift).to(hidden.dtype)

        layers = {layer for edit in numbers for layer in (*edit.adds, *edit.ablates)}
        return self._anatomy.changing(sorted(layers), change)
