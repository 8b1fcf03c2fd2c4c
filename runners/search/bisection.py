"""The pivotal token search of the Phi-4 report, over the tokens that could be pivots.

A span is halved while its ends differ by the threshold. All traces go down one level together, so
their prefixes share batches. It costs about log2(candidates) estimates per pivot, and cannot see
a rise and a fall that cancel within one span.
"""

from collections.abc import Sequence

from pts.runners.rollouts import Rollouts
from pts.runners.scheduling import Steps
from pts.runners.search.estimates import Effect, Estimate, can_move
from pts.runners.search.tree import pooled_prefix
from pts.schema.records import Trace


def find_pivots(
    traces: Sequence[Trace], rollouts: Rollouts, *, num_samples: int, threshold: float
) -> Steps[list[list[Effect]]]:
    """Return each trace's pivotal tokens, in order."""
    candidates = [
        [index for index, prob in enumerate(trace.token_probs) if can_move(prob, threshold)]
        for trace in traces
    ]
    pivots: list[list[Effect]] = [[] for _ in traces]
    spans = [(n, 0, len(trace.token_probs)) for n, trace in enumerate(traces) if candidates[n]]
    while spans:
        ends = [pooled_prefix(traces[n], cut) for n, start, end in spans for cut in (start, end)]
        estimates = list(map(Estimate.of, (yield from rollouts.draw(ends, num_samples))))
        narrower = []
        for (n, start, end), before, after in zip(
            spans, estimates[::2], estimates[1::2], strict=True
        ):
            effect = Effect(start, end, before, after)
            if not effect.reaches(threshold):
                continue
            inside = [index for index in candidates[n] if start <= index < end]
            if end - start == 1:
                pivots[n].append(effect)
            elif len(inside) == 1:
                narrower.append((n, inside[0], inside[0] + 1))
            else:
                middle = inside[len(inside) // 2]
                narrower += [(n, start, middle), (n, middle, end)]
        spans = narrower
    return [sorted(found, key=lambda effect: effect.start) for found in pivots]
