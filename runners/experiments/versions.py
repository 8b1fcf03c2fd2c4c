"""The two versions of a trace that an experiment samples on from, in a model's tokens.

Every sampled token that an edit does not touch keeps its id.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from pts.ingest.traces.given import Response
from pts.runners.backend import Model, TokenIds
from pts.runners.experiments.choosing import Plan, covering
from pts.runners.given_traces import encode_response
from pts.runners.models.text import decode, decode_after, decode_with_offsets, encode_after
from pts.runners.places import UnverifiableError
from pts.runners.thinking import without_opening
from pts.schema.records import Trace

_BRINGS_ITS_OWN_GAP = re.compile(r"[\s.,;:!?)]")


class Versions(NamedTuple):
    """Generated ids. The effect is that of `after` against `before`."""

    before: TokenIds
    after: TokenIds
    shared: int
    """The tokens before the place."""


@dataclass(frozen=True)
class Spelling:
    """A trace's response in a model's tokens, after the prompt that the model is to see."""

    model: Model
    trace: Trace
    prompt: TokenIds
    ids: TokenIds
    text: str
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, trace: Trace, model: Model, prompt: TokenIds) -> Self:
        ids, own = trace.generated_ids, trace.token_ids[: trace.prompt_length]
        if prompt == own and has_the_tokens_of(trace, model):
            return cls(model, trace, prompt, ids, trace.text, trace.token_offsets)
        body = trace.text_between(0, trace.response_length)
        is_cut = trace.finish_reason != "stop"
        ids = encode_response(model, prompt, Response(body, token_ids=ids, is_cut=is_cut)).token_ids
        text, offsets = decode_with_offsets(model.tokenizer, prompt + ids, start=len(prompt))
        return cls(model, trace, prompt, ids, text, offsets)

    def versions(self, plan: Plan) -> Versions:
        start, end = self._moved(plan.start), self._moved(plan.end)
        if plan.edit:
            return self._edited(plan, start, end)
        first, last = covering(self.offsets, start, end)
        if self.ids == self.trace.generated_ids:  # where a finding may be part of a character
            first, last = (
                at - self.trace.prompt_length for at in (plan.token_start, plan.token_end)
            )
        return Versions(self.ids[:first], self.ids[:last], first)

    def read(self, generated: TokenIds, start: int) -> str:
        """Return the text of these generated tokens from `start` on."""
        return decode_after(
            self.model.tokenizer, self.prompt + generated[:start], generated[start:]
        )

    def _edited(self, plan: Plan, start: int, end: int) -> Versions:
        text, offsets = self.text, self.offsets
        cut, resume, new = _splice(text, offsets[0], start, end, plan)
        if plan.edit == "replace" and start == offsets[-2] and self.ids[-1] in self.model.stop_ids:
            cut, _, new = _splice(text, offsets[0], start, start, replace(plan, edit="insert"))
        first, last = covering(offsets, cut, resume)
        own_end = cut if plan.edit == "insert" else end
        kept = covering(offsets, cut, self._moved(plan.kept_end) if plan.kept_end else own_end)[1]
        rest, later = text[resume : offsets[last]], self.ids[last:kept]
        if plan.edit == "delete" and not plan.kept_end:
            rest, later = "", ()
        context, middle = self.prompt + self.ids[:first], text[offsets[first] : cut] + new + rest
        own = encode_after(self.model.tokenizer, context[-8:], middle)
        if (read := decode(self.model.tokenizer, own)).split() != middle.split():
            raise UnverifiableError(f"the tokenizer cannot write that text, and gives {read!r}")
        before, after = self.ids[: max(last, kept)], self.ids[:first] + own + later
        if before == after:
            raise UnverifiableError("the edit changes nothing")
        if self.model.stop_ids.intersection(after[first - bool(first) : -1]):
            raise UnverifiableError("the edited text goes on after the response has ended")
        return Versions(before, after, min(first, covering(offsets, start, end)[0]))

    def _moved(self, at: int) -> int:
        """Count from the response's end, as another prompt or family changes what is before it."""
        trace, has_stopped = self.trace, bool(self.model.stop_ids.intersection(self.ids[-1:]))
        if self.text is trace.text:
            return at
        old_end, new_end = (
            trace.token_offsets[trace.response_length],
            self.offsets[-1 - has_stopped],
        )
        if at > old_end:
            return len(self.text)
        rest, first = trace.text[at:old_end], self.offsets[0]
        if self.text.endswith(rest.lstrip(), first, new_end):
            return max(first, new_end - len(rest))
        # It is in a thought that this family closes otherwise, so count from that thought's start.
        lead = without_opening(trace.text[trace.token_offsets[0] : at]).lstrip()
        if (found := self.text.find(lead or rest.lstrip()[:8], first)) < 0:
            raise UnverifiableError("this model would mark or spell the text from there otherwise")
        return found + len(lead)


def has_the_tokens_of(trace: Trace, model: Model) -> bool:
    ids = trace.token_ids
    return max(ids) < len(model.tokenizer) and decode(model.tokenizer, ids) == trace.text


def _splice(text: str, floor: int, start: int, end: int, plan: Plan) -> tuple[int, int, str]:
    """Return the characters to take out, and the text to put in.

    People type words and not tokens, so the spaces around a place stay unless the text has its own.
    """
    new, place = plan.text, text[start:end]
    if place.strip():
        start, end = start + len(place) - len(place.lstrip()), start + len(place.rstrip())
    gap = max(floor, len(text[:start].rstrip(" "))) if place.strip() or not place else start
    is_bare = not _BRINGS_ITS_OWN_GAP.match(new)
    if plan.edit == "delete":
        following = len(text) - len(text[end:].lstrip())
        opens_a_line = start == floor or text[start - 1] == "\n"
        return (start, following, "") if opens_a_line and plan.kept_end else (gap, end, "")
    if plan.edit == "replace":
        is_word_for_gap = not place.strip() and is_bare and start > floor
        return (start if is_bare else gap), end, " " * is_word_for_gap + new
    at = gap if plan.edit == "insert" else start + len(text[start:end].rstrip() or text[start:end])
    follows_a_word = at > floor and not text[at - 1].isspace()
    is_mid_word = follows_a_word and text[at : at + 1].isalnum()
    lead = " " * (is_bare and (text[at : at + 1] == " " or (follows_a_word and not is_mid_word)))
    is_joined = plan.kept_end and not is_mid_word and text[at : at + 1].isalnum()
    return at, at, lead + new + " " * bool(is_joined and not new[-1].isspace())
