"""What a search for a pivot's partner returns. Nothing here needs torch."""

from dataclasses import dataclass

from pts.errors import PtsError
from pts.schema.events import CausalReasoningEvent


class NoPartnerError(PtsError):
    """This pivot has no pair. Its message is counted in the export's summary."""


@dataclass(frozen=True)
class Partner:
    label: str
    token_id: int | None
    prob: float
    pivot_prob: float
    """The pivot's own success rate, under the same sampler and grader as `prob`."""


def helps(event: CausalReasoningEvent) -> bool:
    return (event.prob_delta or 0) > 0
