"""Decoding in which all rows attend to one stored copy of their prefixes.

A model's own cache holds the prefix once per row and reads it once per row. Here an attention
function, registered through transformers' `AttentionInterface`, keeps the keys and values itself:
a trunk for each question (its prompt and the traces being searched) that its rows read in one
matmul, each through its own mask, and a tail per row for what it has generated. Rows in a batch can
therefore start from different places in different questions, and at different times.

Every prefill has a shape fixed by its prompt or trace alone, so a batch's result does not depend
on what was sampled before it. That is what makes a resumed run equal an uninterrupted one.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from pts.runners.backend import Edit, Prefix, TokenIds
from pts.runners.backends.local.editing import Editor
from pts.runners.backends.local.rows import KeysAndValues, Rows, Trunk, UnsupportedAttentionError
from pts.runners.models.loading import LanguageModel

_PREFILL_CHUNK = 256
_CACHED_PREFILLS = 32


class Start(NamedTuple):
    prompt: TokenIds
    prefix: Prefix
    token: int | None = None
    """One more, by which a sample has left the trace."""
    edit: Edit | None = None

    @property
    def known(self) -> int:
        """How many of the trace's tokens are read from the trunk. The last token is fed."""
        return self.prefix.length - (self.token is None)

    @property
    def last(self) -> int:
        if self.token is not None:
            return self.token
        return self.prefix.trace[self.known] if self.prefix.length else self.prompt[-1]


class SharedPrefixDecoder:
    name = "shared_prefix"

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._editor = model, Editor(model)
        layers: list[Any] = DynamicCache(config=model.module.config).layers
        if not model.module.is_backend_compatible() or any(
            type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers
        ):
            raise UnsupportedAttentionError("the model keeps state outside its attention calls")
        self._windows = [getattr(layer, "sliding_window", None) for layer in layers]
        self._prompt_states = lru_cache(_CACHED_PREFILLS)(
            lambda prompt, edit: self._prefill(prompt, Trunk([], edit))
        )
        self._trace_states = lru_cache(_CACHED_PREFILLS)(
            lambda prompt, edit, trace: self._prefill(
                trace, Trunk(self._prompt_states(prompt, edit), edit)
            )
        )

    def start(self, starts: Sequence[Start], later: Sequence[Start] = ()) -> Tensor:
        """Begin a row for each, and return the [rows, vocabulary] logits that follow.

        `later` are those that `admit` may be given.
        """
        reach: dict[tuple[TokenIds, Edit | None], dict[TokenIds, int]] = {}
        for start in (*starts, *later):
            own, trace = reach.setdefault((start.prompt, start.edit), {}), start.prefix.trace
            if start.known > 0:
                own[trace] = max(own.get(trace, 0), start.known)
        trunks, positions, owners = [], [], []
        for (prompt, edit), own in reach.items():
            parts = [(self._prompt_states(prompt, edit), len(prompt))]
            parts += [(self._trace_states(prompt, edit, trace), n) for trace, n in own.items()]
            trunks.append(Trunk(_joined(parts), edit))
            after = (len(prompt) + torch.arange(count) for count in own.values())
            positions.append(torch.cat([torch.arange(len(prompt)), *after]))
            counts = torch.tensor([count for _, count in parts])
            owners.append(torch.arange(len(parts)).repeat_interleave(counts))
        self._numbers = {
            key: (number, {trace: part for part, trace in enumerate(own, start=1)})
            for number, (key, own) in enumerate(reach.items())
        }
        self._positions = pad_sequence(positions, batch_first=True)  # [trunks, columns]
        self._owners = pad_sequence(owners, batch_first=True, padding_value=-1)
        self._rows = Rows(trunks, self._positions, self._windows, self._model, self._editor)
        return self.step(self.admit(starts))

    def admit(self, starts: Sequence[Start]) -> list[int]:
        """Add a row for each. Return the tokens that the next step must give them."""
        numbers = [self._numbers[start.prompt, start.edit] for start in starts]
        trunks = torch.tensor([number for number, _ in numbers])
        parts = [own.get(s.prefix.trace, 0) for s, (_, own) in zip(starts, numbers, strict=True)]
        ends = torch.tensor([len(start.prompt) + start.known for start in starts])
        owners = self._owners[trunks]
        on_path = (owners == 0) | (owners == torch.tensor(parts)[:, None])
        self._rows.add(trunks.tolist(), on_path & (self._positions[trunks] < ends[:, None]), ends)
        return [start.last for start in starts]

    def step(self, tokens: Sequence[int]) -> Tensor:
        return self._rows.forward([[token] for token in tokens])

    def reorder(self, parents: Sequence[int]) -> None:
        """Make row i a copy of the former row `parents[i]`, and drop all others."""
        self._rows.reorder(parents)

    def logits_along(
        self, prompt: TokenIds, trace: TokenIds, edit: Edit | None
    ) -> Iterator[Tensor]:
        """Yield the [tokens, vocabulary] logits after each of a trace's tokens, in chunks."""
        rows = self.row_after(Trunk(self._prompt_states(prompt, edit), edit))
        for chunk in in_chunks(trace):
            yield rows.forward([chunk], every_position=True)

    def row_after(self, trunk: Trunk, position: int | None = None) -> Rows:
        """Return one row that sees all of a trunk, and goes on from its end or from `position`."""
        known = trunk.states[0][0].shape[1] if trunk.states else 0
        rows = Rows([trunk], torch.arange(known)[None], self._windows, self._model, self._editor)
        rows.add([0], torch.ones(1, known, dtype=torch.bool), torch.tensor([position or known]))
        return rows

    def _prefill(self, token_ids: TokenIds, before: Trunk) -> KeysAndValues:
        rows = self.row_after(before)
        for chunk in in_chunks(token_ids):
            rows.forward([chunk])
        return rows.states(len(token_ids))


def in_chunks(token_ids: TokenIds) -> Iterator[TokenIds]:
    return (token_ids[at : at + _PREFILL_CHUNK] for at in range(0, len(token_ids), _PREFILL_CHUNK))


def _joined(parts: Sequence[tuple[KeysAndValues, int]]) -> KeysAndValues:
    def column(call: int, side: int) -> Tensor:
        return torch.cat([states[call][side][:, :count] for states, count in parts], dim=1)

    return [(column(call, 0), column(call, 1)) for call in range(len(parts[0][0]))]
