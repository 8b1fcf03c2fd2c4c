"""A trace's sentences, as ranges of its tokens. A user's own steps take their place."""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from pts.runners.prose import sentence_breaks
from pts.schema.records import Trace


def sentence_spans(trace: Trace) -> list[tuple[int, int]]:
    """Return each sentence as a range of generated tokens. Together they cover the response.

    The stop token is in none of them: to stop is a decision apart from the last sentence.
    """
    length = trace.response_length
    if trace.step_starts:
        return list(pairwise([*(at - trace.prompt_length for at in trace.step_starts), length]))
    offsets = [offset - trace.token_offsets[0] for offset in trace.token_offsets[: length + 1]]
    cuts = {0, length}
    for end, next_start in sentence_breaks(trace.text_between(0, length)):
        # Cut as late as possible in the gap, or just past a token that spans all of it.
        index = bisect_right(offsets, next_start) - 1
        cuts.add(bisect_left(offsets, offsets[index if offsets[index] >= end else index + 1]))
    return list(pairwise(sorted(cuts)))
