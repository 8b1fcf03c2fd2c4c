"""The pairs of events that may be linked: of one model and trace, and in order in one frame.

Each event is looked up by its place or, where a trace is unknown, by its text. So the time is
linear in the events.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pts.runners.links.by_text import Endings
from pts.runners.links.nodes import Node

_DROPPED_BY_OLD_SPLITTER = re.compile(r"[\s.!?]+")
_LONGEST_TOKEN = 32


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
    on_traces: dict[Any, list[Node]] = defaultdict(list)
    by_text = {has_trace: Endings[Node]() for has_trace in (False, True)}
    is_any_loose = not all(node.trace_id for node in emitted)
    for latent in latents:
        if latent.position is not None and not latent.is_offset:
            place = (latent.model_id, latent.query, latent.position)
            on_traces[*place, latent.trace_id].append(latent)
            if is_any_loose or not latent.trace_id:
                by_text[bool(latent.trace_id)].add(
                    place, latent.context, [len(latent.context)], latent
                )
    for target in emitted if on_traces else ():
        start = target.position if target.granularity == "token" else target.token_start
        if start is None:
            continue
        context = target.context
        for lead in range(window + 1):
            place = (target.model_id, target.query, start - lead)
            if target.trace_id and lead:
                yield from (
                    Pair(own, target, lead) for own in on_traces.get((*place, target.trace_id), ())
                )
            # codelion/pts counts the tokens read, so its lead may be 0.
            ends = range(max(0, len(context) - _LONGEST_TOKEN * (lead + 1)), len(context) + 1)
            for has_trace in (False,) if target.trace_id else (False, True):
                for latent in by_text[has_trace].find(place, context, ends):
                    if latent.context in context and (lead or latent.context):
                        yield Pair(latent, target, lead)


def _token_pairs(emitted: list[Node]) -> Iterator[Pair]:
    tokens = [node for node in emitted if node.granularity == "token"]
    on_traces: dict[Any, list[Node]] = defaultdict(list)
    by_text = {has_trace: Endings[Node]() for has_trace in (False, True)}
    is_any_loose = not all(token.trace_id for token in tokens)
    for node in (node for node in emitted if node.granularity == "sentence"):
        question, head, body = (node.model_id, node.query), _bare(node.context), _bare(node.label)
        on_traces[*question, node.trace_id].append(node)
        if is_any_loose or not node.trace_id:
            ends = range(len(head) + 1, len(head + body) + 1)
            by_text[bool(node.trace_id)].add(question, head + body, ends, node)
    for token in tokens if on_traces else ():
        question, text = (token.model_id, token.query), _bare(token.context + token.label)
        near = by_text[False].find(question, text, [len(text)])
        if token.trace_id:
            near += on_traces.get((*question, token.trace_id), ())
        else:
            near += by_text[True].find(question, text, [len(text)])
        yield from (Pair(token, node, None) for node in near if _is_within(token, node))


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
