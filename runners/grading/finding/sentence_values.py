"""The value that one sentence is about, among those that it mentions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from pts.runners.grading.canonical.formulas import parts_of, result_of
from pts.runners.grading.canonical.number_words import in_digits, respelt
from pts.runners.grading.canonical.numbers import measure_of, quantity
from pts.runners.grading.canonical.text import OPEN, tidy, undecorated
from pts.runners.grading.canonical.words import stem
from pts.runners.grading.comparing import restates
from pts.runners.grading.finding import stance
from pts.runners.grading.finding.reading import UNCLEAR
from pts.runners.grading.finding.scanning import Mention, values_in

_NEARLY = r"about|approximately|around|roughly|exactly|only|just|now|still|therefore|thus|then"
_BEFORE_A_DIRECT_ANSWER = re.compile(
    rf"(?i)(?:\W|{_NEARLY}|simply|indeed|clearly|probably|most likely|actually|either|between"
    r"|equal to|option|Rs?|US|USD|EUR|约|約)*"
)
_AS_A_RESULT = re.compile(
    rf"""(?ix)(?:\b(?:is|are|was|were|be|'s|has|have|had|equals?|equal[ ]to|gives?|gets?|got|makes?
        | made|leaves?|left[ ]with|costs?|takes?|took|needs?|earns?|pays?|paid|spends?|spent|saves?
        | remains?|total(?:[ ]of|s)?|an?[ ](?:\w+[ ]){{1,2}}of
        | (?:simplif|com|amount|round|bring)\w*[ ](?:\w+[ ]){{0,2}}to) | :)
    (?:[ ](?:us|you|him|her))?(?:\W|{_NEARLY}|a[ ]total[ ]of|an?[ ])*$"""
)
_AS_A_CIRCUMSTANCE = re.compile(
    r"(?i)\b(?:in|for|of|per|on|at|from|by|over|after|all|each|every|the|those|these|his|her|their"
    r"|to \w+|[A-Z][a-z]+(?:ary|ber)|March|April|May|June|July|August)\W*$"
)
_AS_THE_WHOLE = re.compile(r"\d.* (?:of (?:the|his|her|their)|out of) \W*$")
_AS_AN_OPERAND = re.compile(
    r"(?: ?[^\W\d]+){0,3} (?:=|(?:[-+*/x]|\\times|\\cdot|plus|minus|times|\w+ed by) +\$?[\d(])"
)
_AS_A_DAY = re.compile(r" (?:[A-Z][a-z]+(?:ary|ber)|March|April|May|June|July|August)\b")
_SUMS_UP = re.compile(r"(?i)\b(?:giving|meaning|leaving|making|for a total|total+ing|which \w*s) ")
_COMPARES = r"(?:more|less|fewer|[a-z]{3,}er)"
_CLAUSE_END = re.compile(r"[,;] | (?:and|but|while|whereas) ")
# What may lie between two values.
_OR = re.compile(
    rf"(?i)(?: ?[^\W\d]+){{0,2}}?\W*\b{stance.OR}\b(?:{stance.MAYBE}|{_NEARLY}|it|\W)*"
    rf"|\W*{stance.OR}\W*"
)
_AND = re.compile(r"(?i)\W*(?:,|;|\b(?:and|und|et|y)\b|和)\W*")
_IN_OTHER_WORDS = re.compile(
    rf"(?i)(?: ?[^\W\d]+){{0,2}}\W*(?:\(|≈|which is|i\.e)(?:\W|or|an?|{_NEARLY})*"
)
_OR_ELSE = re.compile(rf"(?i) (?:to|-) |.*(?:though|but)\b.*{stance.MAYBE}\W*")
_UNIT = re.compile(r"\** ?((?:degrees? (?=[CFK]))?[a-zA-Z/¢μΩ]+)(?![\w^]| per\b)")
_MOST_VALUES = 60


@dataclass(frozen=True)
class Wanted:
    """The question, and the shape of its answer. The gold value itself guides no search."""

    query: str = ""
    count: int = 1
    """How many parts the answer has."""
    is_number: bool = True
    """Whether they are plain numbers, so that a formula without a digit cannot be one."""
    has_colon: bool = False
    """Whether it is a time or a ratio."""

    def respelt(self, text: str) -> str:
        if self.noun:
            text = re.sub(rf"[a-z-]+ {self.noun}\b", lambda counted: in_digits(counted[0]), text)
        return respelt(text, self.query, is_list=self.count > 1 or not self.is_number)

    def result(self, formula: str) -> str:
        return result_of(formula) if self.is_number and self.count == 1 else formula.lstrip("= ")

    def is_given(self, value: str) -> bool:
        """Say whether the question has this value, which a reply then repeats on its way."""
        number = quantity(value)
        return number.value in self._given if number else value in self.query

    @cached_property
    def noun(self) -> str:
        found = re.search(r"(?i)how many (?:more |total )?(\w+)", stance.ask_of(self.query))
        return found[1].lower() if found else ""

    @cached_property
    def is_difference(self) -> bool:
        return bool(re.search(rf"(?i)(?:many|much) {_COMPARES}|difference", self.query))

    @cached_property
    def _given(self) -> set[object]:
        numbers = re.findall(r"\d[\d,]*(?:\.\d+)?", in_digits(tidy(self.query)))
        return {number.value for number in map(quantity, numbers) if number}


class SentenceValues:
    def __init__(self, sentence: str, wanted: Wanted) -> None:
        self._text, self._wanted = wanted.respelt(sentence), wanted
        found = values_in(self._text)
        found[_MOST_VALUES // 2 : -_MOST_VALUES // 2] = []
        self._found = [mention for mention in found if self._may_answer(mention)]

    def direct(self) -> str | None:
        """Return the value that the sentence opens on, as one does after "the answer is"."""
        first = next(iter(self._found), None)
        if first is None or not _BEFORE_A_DIRECT_ANSWER.fullmatch(self._text, 0, first.start):
            return None
        # In "5 apples + 3 apples = 8", the first value only opens the sum.
        is_sum = _AS_AN_OPERAND.match(self._text, first.end) and "=" in self._text
        return self.main() if is_sum else self._answer_at(first)

    def main(self) -> str | None:
        """Return the value that reads most as a result. Of two alike, it is the later."""
        ranked, count = sorted(self._found, key=self._weight), self._wanted.count
        answer = self._answer_at(ranked[-1]) if ranked else None
        if answer and len(parts_of(answer)) < count <= len(ranked):
            return ", ".join(mention.text for mention in sorted(ranked[-count:]))
        return answer

    def _may_answer(self, mention: Mention) -> bool:
        text, wanted = self._text, self._wanted
        if wanted.has_colon and re.search(r"\d:\d", text):
            fits = re.search(r"(?i)\d(?::\d| ?[ap]\.?m)", mention.text)
        elif wanted.is_number:
            fits = re.search(r"\d|\bpi\b", mention.text)
        else:
            fits = re.search(r"[\d\\^=+<>]|\bpi\b", mention.text) or re.match(
                OPEN, text[mention.start]
            )
        return bool(fits) and not (
            stance.is_denied(text, mention.start)
            or stance.is_dismissed(text, mention.end, wanted.query)
        )

    def _weight(self, mention: Mention) -> float:
        text, wanted = self._text, self._wanted
        before, after = text[max(0, mention.start - 60) : mention.start], text[mention.end :]
        is_named = bool(re.fullmatch(r"[a-z] ?=[^=]*", mention.text))
        is_computed = bool(re.search("[=≈]", mention.text)) and not is_named
        is_predicate = bool(_AS_A_RESULT.search(before)) or is_named
        is_circumstance = _AS_A_CIRCUMSTANCE.search(before) and not _AS_A_RESULT.search(before)
        is_tuple = mention.text.startswith("(") and quantity(mention.text) is None
        own = re.compile(rf"(?<![\d.,]){re.escape(result_of(mention.text))}(?![.,]?\d)")
        is_bold = any(own.search(undecorated(bold)) for bold in stance.emphasised(text))
        nouns = re.match(r"[*%)]{0,3}(?: \w+){1,2}", after)
        clause = _CLAUSE_END.split(before)[-1] + _CLAUSE_END.split(after)[0]
        cues = (
            (5, is_bold),
            (3, is_computed),
            (2, is_predicate and not is_computed),
            (2, stance.CONCLUDES.search(text, 4, mention.start) or _SUMS_UP.search(before)),
            (3.5, nouns and stem(wanted.noun) in map(stem, nouns[0].lower().split())),
            (3 if wanted.is_difference else -3, re.match(rf"\W* (\w+ )?{_COMPARES} than", after)),
            (-2, is_circumstance and not is_computed),
            (-3, _AS_THE_WHOLE.search(before) and not is_computed),
            (-6, self._breaks_down(mention) and not is_computed),
            (-3, _AS_A_DAY.match(after)),
            (-3, wanted.is_given(mention.text) and not is_computed),
            (-3, _AS_AN_OPERAND.match(after)),
            (-5, stance.in_aside(text, mention.start) and not is_tuple and not is_bold),
        )
        return sum(weight for weight, holds in cues if holds) + 4 * stance.echo(
            wanted.query, clause
        )

    def _breaks_down(self, mention: Mention) -> bool:
        """Say whether it is a part of a total before it, as in "390 in all: 84 on Friday"."""
        colon = self._text.rfind(": ", 0, mention.start)
        is_answer = stance.echo(self._wanted.query, self._text[: max(colon, 0)]) >= 0.75
        before = [m for m in self._found if m.end <= colon]
        totals = [m for m in before if is_answer or not self._wanted.is_given(m.text)]
        return bool(totals) and sum(m.start > colon for m in self._found) > 1

    def _answer_at(self, chosen: Mention) -> str:
        """Return a value with those that are listed beside it, or that spell it another way."""
        listed, wanted = self._listed_with(chosen), self._wanted
        texts = [self._with_unit(mention) for mention in listed]
        if wanted.count > 1:
            return ", ".join(texts)
        for following in self._found[self._found.index(listed[-1]) + 1 :][:1]:
            gap, other = self._gap(listed[-1], following), self._with_unit(following)
            if _OR_ELSE.fullmatch(gap):
                return wanted.result(other) if gap == " to " and "from" in self._text else UNCLEAR
            if _IN_OTHER_WORDS.fullmatch(gap) and restates(texts[-1], other):
                texts.append(other)
        texts = list(dict.fromkeys(map(wanted.result, texts)))
        if all(restates(a, b) for a, b in pairwise(texts)):
            return " ≈ ".join([*texts, *self._in_the_unit_asked_for(texts[0])])
        is_hedge = any(_OR.fullmatch(self._gap(*pair)) for pair in pairwise(listed))
        is_range = "between" in self._text
        return UNCLEAR if wanted.is_number and (is_hedge or is_range) else ", ".join(texts)

    def _listed_with(self, chosen: Mention) -> Sequence[Mention]:
        found = self._found
        first = last = found.index(chosen)
        while first and self._are_listed(found[first - 1], found[first]):
            first -= 1
        while last + 1 < len(found) and self._are_listed(found[last], found[last + 1]):
            last += 1
        return found[first : last + 1]

    def _are_listed(self, left: Mention, right: Mention) -> bool:
        gap = self._gap(left, right)
        if _OR.fullmatch(gap):
            return True
        if self._wanted.count > 1:  # each may have a unit
            return any(map(_AND.fullmatch, (gap, re.sub(r"^ ?[^\W\d]+", "", gap))))
        is_step = any(re.search(r"[-+*/\d].*=", side.text) for side in (left, right))
        opens_a_remark = "," in gap and re.match(r" [a-z]", self._text[right.end :])
        return bool(_AND.fullmatch(gap)) and not is_step and not opens_a_remark

    def _gap(self, left: Mention, right: Mention) -> str:
        return re.sub(r"\b[a-z] (?:is|equals)\b", "", self._text[left.end : right.start])

    def _with_unit(self, mention: Mention) -> str:
        if mention.text.endswith("°") and (scale := re.match(r"[CF]\b", self._text[mention.end :])):
            return mention.text + scale[0]
        unit = _UNIT.match(self._text, mention.end)
        has_unit = unit and measure_of(unit[1]) and quantity(result_of(mention.text))
        return f"{mention.text} {unit[1]}" if unit and has_unit else mention.text

    def _in_the_unit_asked_for(self, value: str) -> list[str]:
        number, asked = quantity(value), measure_of(self._wanted.noun)
        own = number and number.measure
        if number and own and asked and own.kind == asked.kind and own != asked:
            return [str(own.convert(number.value, to=asked))]
        return []
