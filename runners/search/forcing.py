"""What forced answers tell about a trace, and what they may falsely add to a finding."""

from collections.abc import Iterable, Sequence

from pts.runners.backend import Prefix
from pts.runners.rollouts import Draw, Rollouts
from pts.runners.scheduling import Steps
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.sentences import sentence_spans
from pts.runners.search.tree import Move, branches
from pts.schema.records import ForcedPoint, Trace


def rests_on_forcing(trace: Trace, move: Move, rollouts: Iterable[Draw]) -> bool:
    """It is judged on the search's own rollouts, so that those which give a size decide nothing."""
    deciding = [rollout for rollout in rollouts if rollout.purpose == "search"]
    if not any(rollout.is_forced for rollout in deciding):
        return False
    placed, (start, end, _, answer) = list(branches(trace, deciding)), move
    other = Estimate.of((branch.rollout for branch in placed if branch.avoids(move)), answer)
    own = Estimate.of((branch.rollout for branch in placed if branch.passes(end)), answer)
    return bool(other.samples and own.samples) and Effect(start, end, other, own).rests_on_forcing


def forced_curves(
    traces: Sequence[Trace], rollouts: Rollouts, count: int
) -> Steps[list[ForcedPoint]]:
    """Stop the model after each sentence, and have it answer `count` times."""
    places = [
        (trace, index, span) for trace in traces for index, span in enumerate(sentence_spans(trace))
    ]
    prefixes = [Prefix(trace.generated_ids, end) for trace, _, (_, end) in places]
    batches = yield from rollouts.draw(prefixes, count, "forced", kind="stopped at once")
    return [
        ForcedPoint(
            run_id=trace.run_id,
            trace_id=trace.trace_id,
            sentence_index=index,
            token_start=trace.prompt_length + start,
            token_end=trace.prompt_length + end,
            prefix_id=draws[0].prefix_id,
        )
        for (trace, index, (start, end)), draws in zip(places, batches, strict=True)
    ]
