"""Thought Anchors' two measures of attention, a few hundred queries at a time.

Masking a sentence hides its keys from every later query, and changes nothing before it. So each
masked pass starts after that sentence, on the stored keys of what precedes it, with the positions
as they were. No pass holds more than one layer's weights for one chunk.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pts.errors import PtsError
from pts.runners.backend import TokenIds
from pts.runners.backends.local.rows import Rows, Trunk
from pts.runners.backends.local.sampler import LocalSampler
from pts.runners.backends.local.shared_prefix import SharedPrefixDecoder, in_chunks
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel

PROXIMITY = 4
"""A sentence's vertical score leaves out the attention of those that are nearer than this."""
TEMPERATURE = 0.6
_LEAST_KL = 1e-9


class AttentionReader:
    def __init__(self, model: LanguageModel) -> None:
        self._model, self._anatomy, self._sampler = model, Anatomy(model), LocalSampler(model)
        if not isinstance(decoder := self._sampler.decoder, SharedPrefixDecoder):
            raise PtsError(
                f"the attention of {model.model_id} cannot be read: it keeps a state of its own, "
                "or does not use transformers' attention interface"
            )
        self._decoder = decoder

    def read(self, ids: TokenIds, spans: Sequence[tuple[int, int]]) -> tuple[Tensor, list[Tensor]]:
        """`spans` are the sentences, which follow each other to the end of `ids`.

        Return the [layers, heads, sentences] vertical scores and, for each sentence, the mean
        log KL at each later one when it is masked.
        """
        with self._sampler.running():
            rows, vertical, states = self._plain_pass(ids, spans)
            suppressed = []
            for number, (start, end) in enumerate(spans[:-1]):
                masked = self._decoder.row_after(Trunk(rows.states(start)), position=end)
                kls = torch.cat(list(self._log_kls(masked, ids[end:], states[end:])))
                later = kls.split([b - a for a, b in spans[number + 1 :]])
                suppressed.append(torch.stack([own.mean() for own in later]).cpu())
        return vertical.cpu(), suppressed

    def _plain_pass(
        self, ids: TokenIds, spans: Sequence[tuple[int, int]]
    ) -> tuple[Rows, Tensor, Tensor]:
        """Return the row, the vertical scores, and the last block's [tokens, width] output."""
        device, scored = self._model.device, max(0, len(spans) - PROXIMITY)
        # A token of the prompt is in no sentence, and has no weight.
        sentences = torch.zeros(len(ids), dtype=torch.long, device=device)
        shares = torch.zeros(len(ids), device=device)
        for number, (start, end) in enumerate(spans):
            sentences[start:end], shares[start:end] = number, 1 / max(1, end - start)
        numbers, sums, states = torch.arange(len(spans), device=device), dict[int, Tensor](), []

        def hear(layer: int, weights: Tensor) -> None:
            queries, keys = weights.shape[2:]
            own = slice(keys - queries, keys)
            is_far = sentences[own, None] >= sentences[:keys] + PROXIMITY
            by_key = (
                torch.einsum("hqk,qk->hk", weights[0], is_far * shares[own, None]) * shares[:keys]
            )
            by_sentence = by_key @ (sentences[:keys, None] == numbers).float()
            sums[layer] = sums.get(layer, 0) + by_sentence

        def keep(_layer: int, hidden: Tensor) -> Tensor:
            states.append(hidden[0])
            return hidden

        rows = self._decoder.row_after(Trunk([]))
        rows.on_weights = hear
        with self._anatomy.changing([self._anatomy.num_layers - 1], keep):
            for chunk in in_chunks(ids):
                rows.forward([chunk])
        vertical = torch.stack(list(sums.values()))[..., :scored] / (scored - numbers[:scored])
        return rows, vertical, torch.cat(states)

    def _log_kls(self, masked: Rows, ids: TokenIds, states: Tensor) -> Iterator[Tensor]:
        """Yield ln KL(plain ‖ masked) of the prediction that is made at each token."""
        for chunk in in_chunks(ids):
            own, states = states[: len(chunk)], states[len(chunk) :]
            sides = self._anatomy.unembed(own), masked.forward([chunk], every_position=True)
            plain, other = ((logits.float() / TEMPERATURE).log_softmax(dim=-1) for logits in sides)
            kls = (plain.exp() * (plain - other)).nan_to_num(nan=0).sum(dim=-1)
            yield (kls.clamp_min(0) + _LEAST_KL).log()
