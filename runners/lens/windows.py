"""The latent events in the window before each finding or fork of one question.

Events whose ids begin the same sequence share a forward pass. The same pass reads the control
windows of the permutation test: those before other tokens of a pivot's category.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from pts.runners.backend import TokenIds
from pts.runners.lens.probe import Metatoken, Passage, Probe
from pts.runners.links.permutation import NEAREST_LEAD
from pts.runners.models.text import decode_with_offsets
from pts.schema.categories import classify_event_label
from pts.schema.events import (
    EVENT_LATENT,
    EVENT_TOKEN,
    CausalReasoningEvent,
    LatentMetatokenEvent,
    MeasuredEvent,
)
from pts.schema.ids import derive_seed, event_id
from pts.schema.records import Trace, Window

MOST_CONTROLS = 20
"""For each trace and category."""


class Source(NamedTuple):
    event: CausalReasoningEvent
    token_ids: TokenIds
    """Its context and, where that is known, the rest of its trace."""
    start: int
    """The length of its context, in tokens."""
    prompt_length: int
    has_trace: bool
    """Whether the warehouse holds its text."""


@dataclass(kw_only=True)
class WindowReader:
    probe: Probe
    run_id: str
    question_index: int = 0
    model_id: str | None = None
    """The model to name, where it is not each source's own."""
    _counted: set[Any] = field(default_factory=set)

    def read(
        self, sources: Sequence[Source], traces: Sequence[Passage] = ()
    ) -> Iterator[LatentMetatokenEvent | Window]:
        """`traces` are all of the question's, if they are known."""
        pivots = {_key(s.token_ids, s.start, s.event.label) for s in sources if _is_pivot(s)}
        plans, passages = [], []
        for ids, own in _passages(sources):
            text, offsets = decode_with_offsets(self.probe.model.tokenizer, ids, start=0)
            tested = self._tested(ids, [text[a:b] for a, b in pairwise(offsets)], own, pivots)
            wanted = {p for source in own for p in self._window(source.start, 1)}
            wanted |= {p for start, *_ in tested for p in self._window(start, NEAREST_LEAD)}
            # The prompt and its template are the same for every answer, so they foretell nothing.
            first, last = max(source.prompt_length for source in own), own[-1]
            following = last.event.label * (last.start == len(ids))
            passages.append(Passage(ids, first, sorted(p for p in wanted if p >= first), following))
            plans.append((own, text, offsets, tested))
        read = self.probe.read([*passages, *traces])
        for index, (own, text, offsets, tested) in enumerate(plans):
            found: dict[int, list[Metatoken]] = defaultdict(list)
            for metatoken in read[index]:
                found[metatoken.position].append(metatoken)
            for source in own:
                for position in self._window(source.start, 1):
                    end = offsets[position + 1]
                    yield from (self._event(source, m, text, end) for m in found[position])
            for start, category, pivot_id in tested:
                yield self._counts(index, start, category, pivot_id, found)

    def _window(self, start: int, nearest: int) -> range:
        return range(max(0, start - self.probe.settings.window_before), start - nearest + 1)

    def _tested(
        self, ids: TokenIds, labels: list[str], sources: Sequence[Source], pivots: set[Any]
    ) -> list[tuple[int, str, str | None]]:
        """Return (position, category, pivot id or None). A prefix that traces share counts once."""
        tested: list[tuple[int, str, str | None]] = []
        for source in filter(_is_pivot, sources):
            key = _key(ids, source.start, source.event.label)
            if (category := classify_event_label(source.event.label)) and key not in self._counted:
                self._counted.add(key)
                tested.append((source.start, category, source.event.event_id))
        for category in sorted({category for _, category, _ in tested}):
            keys = {
                position: key
                for position in range(max(source.prompt_length for source in sources), len(ids))
                if classify_event_label(labels[position]) == category
                and (key := _key(ids, position, labels[position])) not in pivots
                and key not in self._counted
            }
            chance = random.Random(derive_seed(ids, category))
            for position in chance.sample(list(keys), min(len(keys), MOST_CONTROLS)):
                self._counted.add(keys[position])
                tested.append((position, category, None))
        return tested

    def _counts(
        self,
        passage_index: int,
        start: int,
        category: str,
        pivot_id: str | None,
        found: Mapping[int, list[Metatoken]],
    ) -> Window:
        seen = [
            m.category for position in self._window(start, NEAREST_LEAD) for m in found[position]
        ]
        return Window(
            run_id=self.run_id,
            question_index=self.question_index,
            passage_index=passage_index,
            position=start,
            category=category,
            event_id=pivot_id,
            latents=len(seen),
            matches=seen.count(category),
        )

    def _event(self, source: Source, found: Metatoken, text: str, end: int) -> LatentMetatokenEvent:
        event, offset = source.event, found.position - source.start
        place = (event.event_id, offset, found.layer, found.token_id)
        return LatentMetatokenEvent(
            event_id=event_id(EVENT_LATENT, self.run_id, *place),
            run_id=self.run_id,
            trace_id=event.trace_id,
            model_id=self.model_id or event.model_id,
            dataset_id=event.dataset_id,
            dataset_item_id=event.dataset_item_id,
            task_type=event.task_type,
            query=event.query,
            context="" if source.has_trace else text[:end],
            context_end=end if source.has_trace else None,
            position=offset,
            search_method="latent_pts_enrichment",
            **self.probe.event_fields(
                found,
                source_event_id=event.event_id,
                source_event_type=event.event_type,
                source_model_id=event.model_id,
                position_offset_from_linked_event=offset,
            ),
        )


def before_findings(
    records: Sequence[object], traces: Sequence[Trace], probe: Probe
) -> list[LatentMetatokenEvent | Window]:
    """Read before the findings and forks among the records of one question's search."""
    by_id, sources = {trace.trace_id: trace for trace in traces}, []
    for event in (record for record in records if isinstance(record, MeasuredEvent)):
        trace, start = by_id[event.trace_id or ""], getattr(event, "token_start", event.position)
        sources.append(Source(event, trace.token_ids, start or 0, trace.prompt_length, True))
    first = traces[0]
    reader = WindowReader(probe=probe, run_id=first.run_id, question_index=first.question_index)
    return list(reader.read(sources, [Passage(t.token_ids, t.prompt_length) for t in traces]))


def _passages(sources: Sequence[Source]) -> list[tuple[TokenIds, list[Source]]]:
    """Group sources under the longest sequence that each begins."""
    passages: list[tuple[TokenIds, list[Source]]] = []
    for source in sorted(sources, key=lambda source: source.token_ids, reverse=True):
        ids = source.token_ids
        if not passages or passages[-1][0][: len(ids)] != ids:
            passages.append((ids, []))
        passages[-1][1].append(source)
    return [(ids, sorted(own, key=lambda source: source.start)) for ids, own in passages]


def _is_pivot(source: Source) -> bool:
    return source.event.event_type == EVENT_TOKEN


def _key(ids: TokenIds, position: int, label: str) -> tuple[int, str]:
    return hash(ids[:position]), label.strip()
