"""The tokens that a lens reads at chosen positions of a question's traces, in one pass for each.

A readout's surprise is the lesser of two: against a reference text, which discounts what is common
everywhere, and against the question's other traces, which discounts what all of them are about.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pts.runners.backend import Model, TokenIds
from pts.runners.lens.readout import Lens
from pts.runners.lens.usual import Usual
from pts.runners.models.loading import LanguageModel, explain_out_of_memory
from pts.runners.models.reference import reference_ids
from pts.runners.models.text import decode
from pts.runners.observer import Observer
from pts.runners.settings import LensSettings
from pts.schema.categories import classify_event_label

ENRICH_VERSION = 2
_LEAST_SURPRISE = 2
_FEWEST_STATES = 16
"""A trace with fewer positions to read lends so many to its question's usual levels."""


class Passage(NamedTuple):
    token_ids: TokenIds
    prompt_length: int
    positions: Sequence[int] = ()
    """Those to read, in order."""
    following: str = ""
    """The token after its last, if that is known."""


class Metatoken(NamedTuple):
    position: int
    """The index, prompt included, of the token whose activation was read."""
    layer: int
    token_id: int
    label: str
    score: float
    rank: int
    surprise: float
    is_shared: bool

    @property
    def category(self) -> str | None:
        return classify_event_label(self.label, "latent")


class _Candidates(NamedTuple):
    """A passage's strongest readouts. Each tensor has one item for each."""

    layers: Tensor
    positions: Tensor
    ranks: Tensor
    token_ids: Tensor
    scores: Tensor


class Probe:
    def __init__(self, model: LanguageModel, settings: LensSettings) -> None:
        self.model, self.settings, self.lens = model, settings, Lens(model, settings)
        self._label = cache(lambda token_id: decode(model.tokenizer, [token_id]))

    @property
    def identity(self) -> dict[str, Any]:
        """What a run's id covers, beside the settings' own values."""
        own = {"workspace_layers": self.lens.layers, "enrich_version": ENRICH_VERSION}
        return self.lens.identity | own

    @torch.inference_mode()
    def read(self, passages: Sequence[Passage]) -> list[list[Metatoken]]:
        """Return what each holds. A state that several of them pass through counts once."""
        distinct = list(dict.fromkeys(passage.token_ids for passage in passages))
        wanted: dict[TokenIds, set[int]] = defaultdict(set)
        for passage in passages:
            wanted[passage.token_ids].update(passage.positions)
        if not any(wanted.values()):
            return [[] for _ in passages]
        everyone, read, starts = Usual(), {}, {p.token_ids: p.prompt_length for p in passages}
        for number, ids in enumerate(distinct):
            known = max((_shared_length(ids, other) for other in distinct[:number]), default=0)
            lent = _spread(starts[ids], len(ids)) if distinct[1:] else ()
            positions = sorted({*wanted[ids], *(lent if len(wanted[ids]) < _FEWEST_STATES else ())})
            found, own, new = self._scan(ids, positions, known, is_summed=bool(distinct[1:]))
            everyone += new
            read[ids] = found, own.at(found.layers, found.token_ids)
        shared = _shared_length(*distinct) if distinct[1:] else 0
        return [list(self._kept(p, *read[p.token_ids], everyone, shared)) for p in passages]

    def event_fields(self, found: Metatoken, **metadata: Any) -> dict[str, Any]:
        """Return the fields of a latent event that do not depend on why its place was read."""
        lens = self.lens
        return {
            "label": found.label,
            "category": found.category,
            "readout_method": lens.method,
            "score": found.score,
            "readout_surprise": found.surprise,
            "is_shared": found.is_shared,
            "token_id": found.token_id,
            "layer": found.layer,
            "layer_name": lens.anatomy.layer_name(found.layer),
            "tags": ["latent_pts", "metatoken", lens.method],
            "metadata": {"rank": found.rank, "workspace_layers": lens.layers}
            | lens.identity
            | metadata,
        }

    @cached_property
    def _reference(self) -> Usual:
        ids = reference_ids(self.model)
        return self._scan(ids, range(1, len(ids), 3), 0, is_summed=True)[1]

    def _scan(
        self, ids: TokenIds, positions: Sequence[int], known: int, *, is_summed: bool
    ) -> tuple[_Candidates, Usual, Usual]:
        """Return the candidates, the sums of all the states, and of those from `known` on."""
        lens, settings, own, new = self.lens, self.settings, Usual(), Usual()
        empty = torch.zeros(0, dtype=torch.long, device=self.model.device)
        parts = [(empty, empty, empty, empty, empty.float())]
        with explain_out_of_memory():
            for at, _, scores in lens.along(ids, positions):
                top = scores.topk(min(settings.readout_top_k, scores.shape[-1]))
                is_strong = top.values >= settings.min_readout_score - 1e-9
                layers, rows, ranks = is_strong.nonzero().T
                parts.append(
                    (layers, at[rows], ranks + 1, top.indices[is_strong], top.values[is_strong])
                )
                if is_summed:
                    old = int((at < known).sum())
                    later = Usual.of(scores[:, old:])
                    own, new = own + Usual.of(scores[:, :old]) + later, new + later
        return _Candidates(*map(torch.cat, zip(*parts, strict=True))), own, new

    def _kept(
        self, passage: Passage, found: _Candidates, own: Usual, everyone: Usual, shared: int
    ) -> Iterator[Metatoken]:
        place, ids, settings = (found.layers, found.token_ids), passage.token_ids, self.settings
        surprises = self._reference.at(*place).surprise(found.scores)
        if (others := everyone.at(*place) - own).count > 0:
            surprises = torch.minimum(surprises, others.surprise(found.scores))
        cells: dict[tuple[int, int], list[Metatoken]] = defaultdict(list)
        wanted, wants_all = set(passage.positions), settings.keep == "strongest"
        columns = (column.tolist() for column in (*found, surprises))
        for layer, position, rank, token_id, score, surprise in zip(*columns, strict=True):
            if position not in wanted or not (wants_all or surprise >= _LEAST_SURPRISE):
                continue
            label, written = (
                self._label(token_id),
                [*map(self._label, ids[position : position + 2])],
            )
            written += [passage.following] * (len(written) < 2)
            is_plain = word_of(label) in map(word_of, written) and not wants_all
            if label.strip(" \t\r\n\ufffd") and not is_plain:
                at = position, self.lens.layers[layer]
                cells[at].append(
                    Metatoken(*at, token_id, label, score, rank, surprise, position < shared)
                )
        for _, cell in sorted(cells.items()):
            cell.sort(key=lambda metatoken: metatoken.rank if wants_all else -metatoken.surprise)
            yield from cell[: settings.keep_per_position]


def word_of(label: str) -> str:
    """Tokens that differ only in spacing or letter case are one word."""
    return label.strip().casefold()


def _shared_length(*sequences: TokenIds) -> int:
    return len(list(takewhile(lambda ids: len(set(ids)) == 1, zip(*sequences, strict=False))))


def _spread(start: int, end: int) -> range:
    """The last token's state leads nowhere."""
    return range(start, end - 1, max(1, (end - start) // _FEWEST_STATES))


def probe_of(model: Model, settings: LensSettings, observer: Observer) -> Probe:
    assert isinstance(model, LanguageModel)
    probe = Probe(model, settings)
    if probe.lens.caveat:
        observer.warn(probe.lens.caveat)
    return probe
