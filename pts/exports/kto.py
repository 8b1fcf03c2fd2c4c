"""Unpaired preferences: a finding that helps is desirable, and one that hurts is not."""

import random
from collections.abc import Iterable, Iterator

from pts.exports.settings import Export
from pts.exports.shapes import Record, about_finding
from pts.runners.places import Places
from pts.runners.search.pairs import helps
from pts.schema.events import EVENT_SENTENCE, CausalReasoningEvent

_SIZE = ("prob_before", "prob_after", "delta_low", "delta_high")


def unpaired_preferences(events: Iterable[CausalReasoningEvent], job: Export) -> Iterator[Record]:
    settings, places, usable = job.settings, Places(job.warehouse), []
    for event in events:
        lacks_prompt = (event.query or "").strip() not in event.context
        if not event.prob_delta:
            job.left_out["it has no measured effect"] += 1
        elif event.event_type == EVENT_SENTENCE and lacks_prompt and not places.of(event).place:
            job.left_out["its context lacks the prompt, so the model never saw it"] += 1
        else:
            usable.append(event)
    most, order = settings.max_pairs or len(usable), list(range(len(usable)))
    random.Random(settings.seed).shuffle(order)
    sides = [[index for index in order if helps(usable[index]) == side] for side in (False, True)]
    each = min(most // 2, *map(len, sides))
    kept = sides[0][:each] + sides[1][:each] if settings.balance else order[:most]
    if len(kept) < len(usable):
        job.left_out[f"of --{'balance' if settings.balance else 'max-pairs'}"] += len(usable) - len(
            kept
        )
    for event in (usable[index] for index in sorted(kept)):
        place = places.of(event).place
        yield {
            "prompt": event.context,
            "completion": event.label,
            "label": helps(event),
            "prompt_ids": place and place.context,
            "completion_ids": place and place.own_ids,
            "metadata": about_finding(event, job.sources)
            | {name: getattr(event, name, None) for name in _SIZE}
            | job.sources.of(event)._asdict(),
        }
