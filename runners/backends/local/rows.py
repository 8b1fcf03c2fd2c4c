"""Our attention function, and the keys and values that it keeps for a batch of rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface

from pts.runners.backend import Edit
from pts.runners.backends.local.editing import Editor
from pts.runners.backends.local.plain import last_logits
from pts.runners.models.loading import LanguageModel

_NAME = "pts_shared_prefix"
_TAIL_GROWTH = 64
# Any other argument to attention changes its result in a way that we do not reproduce.
_HARMLESS_ARGUMENTS = {"position_ids", "use_cache", "dropout", "output_attentions", "is_causal"}

KeysAndValues = list[tuple[Tensor, Tensor]]
"""For each attention call of a forward pass, two tensors of [kv_heads, tokens, head_width]."""


class UnsupportedAttentionError(Exception):
    pass


class Trunk(NamedTuple):
    states: KeysAndValues
    edit: Edit | None = None
    """That under which they were computed, and so that of every row on it."""


class Rows:
    """Rows that advance together. Each sees its part of one trunk, and its own tail."""

    def __init__(
        self,
        trunks: Sequence[Trunk],
        trunk_positions: Tensor,  # [trunks, columns], padded
        windows: Sequence[int | None],
        model: LanguageModel,
        editor: Editor,
    ) -> None:
        self._trunks, self._windows, self._model = [t.states for t in trunks], windows, model
        self._edits, self._editor = [trunk.edit for trunk in trunks], editor
        self.on_weights: Callable[[int, Tensor], None] | None = None
        """Hears each attention call's number, and its [rows, heads, queries, keys] weights."""
        self._trunk_positions = trunk_positions.to(model.device)
        self._columns = trunk_positions.shape[1]
        self._visible = torch.empty(0, self._columns, dtype=torch.bool, device=model.device)
        self._starts = torch.empty(0, dtype=torch.long, device=model.device)
        self.tails: list[list[Tensor]] = []  # keys and values of [rows, kv_heads, room, width]
        self._trunk_of: list[int] = []
        self._lengths: list[int] = []  # how much of its tail each row has filled
        self._length = 0  # the longest of them

    def add(self, trunks: Sequence[int], visible: Tensor, starts: Tensor) -> None:
        """Add rows that see [rows, columns] of their trunks, with tails that begin at `starts`."""
        self._visible = torch.cat([self._visible, visible.to(self._model.device)])
        self._starts = torch.cat([self._starts, starts.to(self._model.device)])
        self._trunk_of += trunks
        self._lengths += [0] * len(starts)

    def forward(
        self, token_ids: Sequence[Sequence[int]], *, every_position: bool = False
    ) -> Tensor:
        """Return each row's last logits, or all of a single row's."""
        ids = torch.tensor(token_ids, device=self._model.device)  # [rows, queries]
        self._length = max(self._lengths)
        steps = torch.arange(self._length + ids.shape[1], device=ids.device)
        self._slots = ids.new_tensor(self._lengths)[:, None] + steps[: ids.shape[1]]
        self._row_numbers = torch.arange(len(ids), device=ids.device)[:, None]
        self._tail_positions = self._starts[:, None] + steps
        self._query_positions = self._starts[:, None] + self._slots
        self._by_trunk = ids.new_tensor(self._trunk_of).argsort(stable=True)
        self._back, self._counts = self._by_trunk.argsort(), sorted(Counter(self._trunk_of).items())
        self._masks: dict[int | None, Tensor] = {}
        self._calls = 0
        config, edits = self._model.config, [self._edits[trunk] for trunk in self._trunk_of]
        editing = self._editor.of_rows(edits, self._query_positions)
        implementation, active = config._attn_implementation, _ACTIVE_ROWS.set(self)
        try:
            config._attn_implementation = _NAME
            inputs = {"input_ids": ids, "position_ids": self._query_positions, "use_cache": False}
            with editing:
                logits: Tensor = (
                    self._model.module(**inputs).logits[0]
                    if every_position
                    else last_logits(self._model, **inputs)[0]
                )
        finally:
            config._attn_implementation = implementation
            _ACTIVE_ROWS.reset(active)
        if not self._calls:
            raise UnsupportedAttentionError("the model does not use the attention interface")
        self._length += ids.shape[1]
        self._lengths = [length + ids.shape[1] for length in self._lengths]
        return logits

    def states(self, length: int) -> KeysAndValues:
        """Return those of the first row's first tokens."""
        return [(keys[0, :, :length], values[0, :, :length]) for keys, values in self.tails]

    def reorder(self, parents: Sequence[int]) -> None:
        index = self._starts.new_tensor(parents)
        self._lengths = [self._lengths[parent] for parent in parents]
        self._trunk_of = [self._trunk_of[parent] for parent in parents]
        self._visible, self._starts = self._visible[index], self._starts[index]
        moved = (index != torch.arange(len(index), device=index.device)).nonzero()[:, 0]
        if len(moved):
            sources = index[moved]
            for pair in self.tails:
                for side, tail in enumerate(pair):
                    pair[side] = tail = self._with_room(tail, len(parents), self._length)
                    tail[moved, :, : self._length] = tail[sources, :, : self._length]

    def attend(
        self,
        query: Tensor,  # [rows, heads, queries, width]
        key: Tensor,  # [rows, kv_heads, queries, width]
        value: Tensor,
        *,
        scaling: float | None = None,
        sliding_window: int | None = None,
        softcap: float | None = None,
        s_aux: Tensor | None = None,
        **others: Any,
    ) -> Tensor:
        # Calls are told apart by their order, not their layer, so a looped block has a cache
        # for each loop.
        call, self._calls = self._calls, self._calls + 1
        unknown = [k for k, v in others.items() if v is not None and k not in _HARMLESS_ARGUMENTS]
        if unknown or (call < len(self._windows) and sliding_window != self._windows[call]):
            raise UnsupportedAttentionError(f"attention depends on {unknown or 'its mask'}")
        rows, heads, queries, width = query.shape
        kv_heads = key.shape[1]
        keys, values = self._extend_tail(call, key, value)
        query = (query * (scaling or width**-0.5)).reshape(rows, kv_heads, -1, width)
        scores = query @ keys.mT  # [rows, kv_heads, group * queries, tail]
        if self._columns:
            scores = torch.cat([self._times_trunks(query, call, 0), scores], dim=-1)
        if softcap:
            scores = torch.tanh(scores / softcap) * softcap
        scores = scores.view(rows, heads, queries, -1).float() + self._mask(sliding_window)
        if s_aux is not None:  # attention sinks take weight and give no value
            sinks = s_aux.float().view(1, heads, 1, 1).expand(rows, -1, queries, -1)
            weights = torch.cat([scores, sinks], dim=-1).softmax(dim=-1)[..., :-1]
        else:
            weights = scores.softmax(dim=-1)
        if self.on_weights:
            self.on_weights(call, weights)
        weights = weights.to(value.dtype).reshape(rows, kv_heads, -1, scores.shape[-1])
        output = weights[..., self._columns :] @ values
        if self._columns:
            output += self._times_trunks(weights[..., : self._columns], call, 1)
        return output.view(rows, heads, queries, -1).transpose(1, 2).contiguous()

    def _times_trunks(self, per_row: Tensor, call: int, side: int) -> Tensor:
        """Multiply [rows, kv_heads, m, a] by each row's keys or values, with no copy for each."""
        rows, kv_heads, m, _ = per_row.shape
        flat = per_row.transpose(0, 1).index_select(1, self._by_trunk).flatten(1, 2)
        width = self._trunks[0][call][1].shape[2] if side else self._columns
        product, start = flat.new_zeros(kv_heads, rows * m, width), 0
        for trunk, count in self._counts:
            own, shared = slice(start, start := start + count * m), self._trunks[trunk][call][side]
            if side:
                product[:, own] = flat[:, own, : shared.shape[1]] @ shared
            else:
                product[:, own, : shared.shape[1]] = flat[:, own] @ shared.mT
        return product.view(kv_heads, rows, m, width).transpose(0, 1).index_select(0, self._back)

    def _mask(self, window: int | None) -> Tensor:
        """Return the additive mask, [rows, 1, queries, columns + tail]."""
        if window not in self._masks:
            positions = torch.cat([self._trunk_positions[self._trunk_of], self._tail_positions], 1)
            own = torch.ones_like(self._tail_positions, dtype=torch.bool)
            distance = self._query_positions[:, :, None] - positions[:, None]
            allowed = torch.cat([self._visible, own], dim=1)[:, None] & (distance >= 0)
            if window is not None:
                allowed &= distance < window
            self._masks[window] = torch.where(allowed, 0.0, -torch.inf)[:, None]
        return self._masks[window]

    def _extend_tail(self, call: int, key: Tensor, value: Tensor) -> list[Tensor]:
        rows, end = len(key), self._length + key.shape[2]
        if call == len(self.tails):
            self.tails.append([key[:, :, :0], value[:, :, :0]])
        pair = self.tails[call]
        for side, new in enumerate((key, value)):
            pair[side] = self._with_room(pair[side], rows, end)
            pair[side][self._row_numbers, :, self._slots] = new.transpose(1, 2)
        return [tail[:rows, :, :end] for tail in pair]

    def _with_room(self, tail: Tensor, rows: int, length: int) -> Tensor:
        old_rows, kv_heads, room, width = tail.shape
        if rows <= old_rows and length <= room:
            return tail
        if length > room:  # a moment to give back the rows that have finished
            room, old_rows = length + max(_TAIL_GROWTH, length // 4), min(rows, old_rows)
        # A short row's unfilled slots get no weight, which would not cancel a NaN in them.
        grown = tail.new_zeros(rows + rows // 4, kv_heads, room, width)
        grown[:old_rows, :, : self._length] = tail[:old_rows, :, : self._length]
        return grown


def _attention(
    _module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise UnsupportedAttentionError("the model builds an attention mask of its own")
    return _ACTIVE_ROWS.get().attend(query, key, value, **options), None


_ACTIVE_ROWS: ContextVar[Rows] = ContextVar("rows")
AttentionInterface.register(_NAME, _attention)
