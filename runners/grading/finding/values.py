"""Finds the number or formula that a reply gives as its result."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from typing import NamedTuple

from pts.runners.grading.canonical.formulas import parts_of
from pts.runners.grading.canonical.text import undecorated
from pts.runners.grading.comparing import restates
from pts.runners.grading.finding import stance
from pts.runners.grading.finding.prose import GIVES_UP, Prose, prose_of
from pts.runners.grading.finding.reading import UNCLEAR
from pts.runners.grading.finding.sentence_values import SentenceValues, Wanted
from pts.runners.grading.finding.statements import Statement

_BETWEEN_LISTED_BOXES = re.compile(rf"(?:[ ,;]|\b(?:and|{stance.OR}|[a-z]\w? ?=))+")
_IS_A_NEXT_STEP = re.compile(r"(?i)\W*(?:then|next|now|after|add|subtract|multipl|divid|round)")
_GIVES_THE_REASON = re.compile(r"(?:That|This)(?:'s| is) because\b")
_IS_DIRECT = re.compile(r"It(?:'s| is| was)\b|There (?:are|were) \S+:")
_ITEM = re.compile(r"\s*[-*•] [^=]*")
_ANSWERS = 0.5
"""The share of the question's words from which a sentence reads as its answer."""


class _Claim(NamedTuple):
    sentence: str
    value: str
    echo: float

    @property
    def is_bold(self) -> bool:
        return any(re.search(r"\d", text) for text in stance.emphasised(self.sentence))

    @property
    def is_bare(self) -> bool:
        is_short = len(self.sentence.split()) <= (5 if self.is_bold else 2)
        return is_short and not re.search(r"=|:(?!\d)", self.sentence)

    @property
    def is_a_step(self) -> bool:
        """Whether it works the value out, so that what came before it led here."""
        is_computed = re.search(rf"= ?\W?{re.escape(self.value.partition(' ')[0])}", self.sentence)
        return bool(is_computed or _IS_A_NEXT_STEP.match(self.sentence))

    @property
    def sounds_final(self) -> bool:
        before = self.sentence[: self.sentence.rfind(self.value.partition(" ")[0])]
        is_in_all = re.search(r"\b(?:in total|altogether)\b", self.sentence)
        return bool(stance.CONCLUDES.search(before) or is_in_all) or self.echo >= 0.75


@dataclass(frozen=True)
class Values:
    wanted: Wanted

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        if statement.is_boxed:
            return self._boxed([*(s for s in earlier if s.is_boxed), statement], text)
        answer, passage = SentenceValues(statement.text, self.wanted).direct(), statement.passage
        if self.wanted.count > max(1, len(parts_of(answer or ""))):  # the rest may be listed below
            return self._main(re.sub(r"\s*\n[-*• ]*", ", ", passage.strip()))
        return (
            self.implied(prose_of(passage)) if answer is None and statement.is_heading else answer
        )

    def implied(self, prose: Prose) -> str | None:
        if prose.sentences and GIVES_UP.search(prose.sentences[-1]):
            return UNCLEAR
        claims = self._claims(prose.sentences)
        if not claims:
            return None
        if len({c.value for c in claims[-2:] if stance.DOUBTED.search(c.sentence)}) > 1:
            return UNCLEAR
        first, last, count = claims[0], claims[-1], self.wanted.count
        opens = not prose.is_revision and first.sentence == prose.sentences[0]
        opening = first if opens and self._is_outright(first) else None
        if prose.is_cut:
            final = [c for c in claims if stance.CONCLUDES.search(c.sentence) and c.echo > _ANSWERS]
            final += [b for a, b in pairwise(claims[-2:]) if a == b and b.echo >= _ANSWERS]  # loops
            chosen = final[-1] if final else opening
            return chosen.value if chosen else None
        if len(parts_of(last.value)) < count <= len(claims) and not opening:
            return ", ".join(claim.value for claim in claims[-count:])
        return self._answering(claims, opening).value

    def _answering(self, claims: Sequence[_Claim], opening: _Claim | None) -> _Claim:
        """It is the last, unless that only explains an earlier one, or remarks on it."""
        last = claims[-1]
        if opening and self._stands(opening, last):
            return opening
        repeats_a_result = any(c.is_a_step and c.value == last.value for c in claims[-2:-1])
        if last.sounds_final or last.is_bold or repeats_a_result:
            return last
        for claim in reversed(claims[:-1]):
            is_concluded = stance.CONCLUDES.search(claim.sentence)
            answers = claim.echo >= _ANSWERS and claim.echo > last.echo and "=" not in claim.value
            answers &= bool(is_concluded) or not self.wanted.is_given(claim.value)
            is_stressed = (
                claim.is_bold and not last.is_bold and not self.wanted.is_given(claim.value)
            )
            if (is_stressed and (claim is claims[0] or answers)) or (
                (is_stressed or answers) and not last.is_a_step
            ):
                return claim
        return opening if opening and not last.is_a_step and last.echo <= opening.echo else last

    def _stands(self, opening: _Claim, last: _Claim) -> bool:
        """Say whether an answer that heads a reply, bare or in bold, is not given anew."""
        if opening.is_bare:
            concludes = stance.CONCLUDES.match(last.sentence) or (
                last.sounds_final and last.is_a_step
            )
            is_restated = last.echo >= 0.75 and not self.wanted.is_given(last.value)
            is_replaced = (concludes or last.is_bold) and last.echo >= opening.echo
            return not (is_replaced or (is_restated and not opening.is_bold))
        if opening.echo == 1 and last.echo < _ANSWERS and not last.is_bold:
            return not (
                stance.CONCLUDES.match(last.sentence) or _IS_A_NEXT_STEP.match(last.sentence)
            )
        return opening.is_bold and opening.echo > last.echo and not last.is_bold

    def _claims(self, sentences: Sequence[str]) -> list[_Claim]:
        query = self.wanted.query
        own = [s for s in sentences if len(s.split()) < 4 or s.rstrip(".") not in query]
        found = [(sentence, self._main(sentence)) for sentence in own]
        claims = [_Claim(s, v, stance.echo(query, s)) for s, v in found if v is not None]
        above = list(dropwhile(lambda claim: _ITEM.fullmatch(claim.sentence), reversed(claims)))
        if above and self.wanted.count == 1 and self._heads_its_parts(above[0]):
            claims = above[::-1]
        while claims[1:] and self._is_an_afterthought(claims):
            claims.pop()
        return claims

    def _heads_its_parts(self, claim: _Claim) -> bool:
        return claim.sentence.rstrip("* ").endswith(":") and not self.wanted.is_given(claim.value)

    def _is_an_afterthought(self, claims: Sequence[_Claim]) -> bool:
        """Say whether the last is a reason, a what-if, or a number word after digits."""
        last, has_digits = claims[-1], [bool(re.search(r"\d", c.sentence)) for c in claims]
        if _GIVES_THE_REASON.match(last.sentence) and not claims[-2].is_a_step:
            return not self.wanted.is_given(claims[-2].value)
        if " would " in last.sentence and "would" not in self.wanted.query:
            is_answered = claims[-2].echo >= (last.echo or _ANSWERS) or claims[-2].is_bold
            return is_answered and not last.is_a_step and not stance.CONCLUDES.match(last.sentence)
        is_final = last.sounds_final or last.echo >= _ANSWERS
        return not has_digits[-1] and any(has_digits) and not is_final

    def _is_outright(self, claim: _Claim) -> bool:
        is_direct = claim.echo >= _ANSWERS or _IS_DIRECT.match(claim.sentence)
        is_new = "=" not in claim.sentence and not self.wanted.is_given(claim.value)
        return claim.is_bare or bool(is_direct and is_new)

    def _boxed(self, boxes: Sequence[Statement], text: str) -> str:
        """Boxes side by side are one list, and as many as the answer has parts may lie apart."""
        chosen, count = [boxes[-1].text], self.wanted.count
        for before, box in reversed(list(pairwise(boxes))):
            is_listed = _BETWEEN_LISTED_BOXES.fullmatch(undecorated(text[before.end : box.start]))
            if not is_listed and len(parts_of(", ".join(chosen))) >= count:
                break
            if before.text not in chosen:
                chosen.insert(0, before.text)
        if len(chosen) > count == 1 and restates(*chosen[-2:]):
            return " ≈ ".join(chosen)
        contents = self.wanted.respelt(undecorated(", ".join(chosen)))
        is_prose = self.wanted.is_number and re.fullmatch(r"[^\W\d]{2,} [^=]*", contents)
        return (self._main(contents) if is_prose else None) or self.wanted.result(contents)

    def _main(self, sentence: str) -> str | None:
        return SentenceValues(sentence, self.wanted).main()
