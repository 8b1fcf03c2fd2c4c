"""A trace's sentences, as ranges of its tokens. A user's own steps take their place."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from pts.runners.models.text import decode_with_offsets
from pts.runners.prose import sentence_breaks
from pts.schema.records import Trace


def sentence_spans(trace: Trace) -> list[tuple[int, int]]:
    """Return each sentence as a range of generated tokens. Together they cover the response.

    The stop token is in none of them: to stop is a decision apart from the last sentence.
    """
    length = trace.response_length
    if trace.step_starts:
        return list(pairwise([*(at - trace.prompt_length for at in trace.step_starts), length]))
    return _spans(trace.text_between(0, length), trace.token_offsets[: length + 1])


def first_step_length(tokenizer: Any, token_ids: Sequence[int], *, like: str) -> int:
    """Return how many tokens hold as many sentences as `like` does, which may be a user's step."""
    text, offsets = decode_with_offsets(tokenizer, token_ids, start=0)
    spans = _spans(text, offsets)[: 1 + len(list(sentence_breaks(like.strip())))]
    return spans[-1][1] if spans else 0


def _spans(text: str, token_offsets: Sequence[int]) -> list[tuple[int, int]]:
    offsets = [offset - token_offsets[0] for offset in token_offsets]
    cuts = {0, len(offsets) - 1}
    for end, next_start in sentence_breaks(text):
        # Cut as late as possible in the gap, or just past a token that spans all of it.
        index = bisect_right(offsets, next_start) - 1
        cuts.add(bisect_left(offsets, offsets[index if offsets[index] >= end else index + 1]))
    return list(pairwise(sorted(cuts)))
