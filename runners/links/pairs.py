"""The pairs of events that may be linked: of one model and trace, and in order in one frame.

Each event is looked up by its place, so the time is linear in the events. Only where a trace is
unknown are a question's tokens and sentences compared with each other, by their text.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pts.runners.links.nodes import Node

_DROPPED_BY_OLD_SPLITTER = re.compile(r"[\s.!?]+")


class Pair(NamedTuple):
    source: Node
    target: Node
    lead: int | None
    """How many tokens before its target a latent event was read."""


def ordered_pairs(nodes: Sequence[Node], window: int) -> Iterator[Pair]:
    emitted = [node for node in nodes if node.granularity not in ("latent", "loop")]
    latents = [node for node in nodes if node.granularity == "latent"]
    enriched: set[Any] = set()
    has_probes = any(not latent.is_offset for latent in latents)
    for pair in _enriched_pairs(latents, emitted, window):
        if has_probes:
            enriched.add(_reading(pair))
        yield pair
    # A run that probes and enriches can read one state twice. It is linked once.
    yield from (p for p in _probed_pairs(latents, emitted, window) if _reading(p) not in enriched)
    yield from _token_pairs(emitted)


def _reading(pair: Pair) -> Any:
    latent = pair.source
    place = (pair.target.event_id, pair.lead, latent.layer)
    return (*place, latent.run_id, latent.readout_method, latent.label)


def _enriched_pairs(latents: list[Node], emitted: list[Node], window: int) -> Iterator[Pair]:
    by_id = {node.event_id: node for node in emitted}
    for latent in latents:
        target = by_id.get(latent.source_event_id or "") if latent.is_offset else None
        lead = -(latent.position or 0)
        if target and lead <= window and target.model_id in (latent.model_id, None, "unknown"):
            yield Pair(latent, target, lead)


def _probed_pairs(latents: list[Node], emitted: list[Node], window: int) -> Iterator[Pair]:
    index = _Index()
    for node in emitted:
        start = node.position if node.granularity == "token" else node.token_start
        if start is not None:
            index.add(node, start)
    for latent in latents:
        if latent.position is None or latent.is_offset:
            continue
        for lead in range(window + 1):
            for target in index.find(latent, latent.position + lead):
                if latent.trace_id and target.trace_id:
                    is_before = lead > 0
                else:  # codelion/pts counts the tokens read, so its lead may be 0
                    is_before = latent.context in target.context and bool(lead or latent.context)
                if is_before:
                    yield Pair(latent, target, lead)


def _token_pairs(emitted: list[Node]) -> Iterator[Pair]:
    index = _Index()
    for node in emitted:
        if node.granularity == "sentence":
            index.add(node, None)
    for token in emitted:
        for sentence in index.find(token, None) if token.granularity == "token" else ():
            if _is_within(token, sentence):
                yield Pair(token, sentence, None)


def _is_within(token: Node, sentence: Node) -> bool:
    start, end, position = sentence.token_start, sentence.token_end, token.position
    if token.trace_id and sentence.trace_id and not (start is None or end is None):
        # A regraded run shares its source's traces, but not its grader.
        return token.run_id == sentence.run_id and position is not None and start <= position < end
    # A sentence index is no token index, so the text must show that the token is inside.
    text, head, body = map(_bare, (token.context + token.label, sentence.context, sentence.label))
    return bool(_bare(token.label)) and any(
        text.endswith(body[:count]) and text.endswith(head, 0, len(text) - count)
        for count in range(1, len(body) + 1)
        if text.endswith(body[count - 1])
    )


@lru_cache(maxsize=1024)
def _bare(text: str) -> str:
    return _DROPPED_BY_OLD_SPLITTER.sub("", text)


class _Index:
    """Events by model, question, place and trace. An unknown trace may be any."""

    def __init__(self) -> None:
        self._nodes: dict[Any, dict[str | None, list[Node]]] = defaultdict(dict)

    def add(self, node: Node, place: int | None) -> None:
        self._nodes[node.model_id, node.query, place].setdefault(node.trace_id, []).append(node)

    def find(self, node: Node, place: int | None) -> list[Node]:
        by_trace = self._nodes.get((node.model_id, node.query, place))
        if not by_trace:
            return []
        traces = (node.trace_id, None) if node.trace_id else by_trace
        return [other for trace in traces for other in by_trace.get(trace, ())]
