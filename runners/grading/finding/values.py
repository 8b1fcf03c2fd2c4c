"""Finds the number or formula that a reply gives as its result."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from pts.runners.grading.canonical.formulas import parts_of, result_of
from pts.runners.grading.canonical.numbers import (
    FUNCTIONS,
    ORDINALS,
    SCALES,
    clock_times,
    in_digits,
    in_english_style,
    in_one_unit,
    measure_of,
    quantity,
)
from pts.runners.grading.canonical.text import (
    CLOSE,
    OPEN,
    bracketed,
    split_outside_brackets,
    tidy,
    undecorated,
)
from pts.runners.grading.canonical.words import stem
from pts.runners.grading.finding import stance
from pts.runners.grading.finding.reading import GIVES_UP, UNCLEAR, Prose, prose_of
from pts.runners.grading.finding.statements import Statement

_FORMULA = re.compile(rf"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}")
_NOT_MATH = re.compile(
    rf"""(?P<math>\\(?:text|mathrm|mbox)\w*[ ]?\{{[^{{}}]*\}} | \\[a-zA-Z]+
        | (?<![a-zA-Z])(?:{FUNCTIONS}|inf(?:inity)?)(?![a-zA-Z])
        | (?<=\d)(?:[ ](?:{"|".join(SCALES)})\b|[ ]?[aApP]\.?[mM]\b|[eE](?=[-+]?\d)|[a-dxyz]{{2,3}}\b))
    | ^\W*(?:\d{{1,2}}[.)](?=[ ]\D)|(?i:step|case|part|method)[ ]\d+) | ^\s*[-*+•][ ] | \*\*
    | (?<![\w.])[A-Z][A-Za-z]*-?\d\w* | (?<![a-zA-Z])[aAI](?=[ ][a-zA-Z]{{2}}|'|[ ]\$?\d) | '[a-z]+
    | (?<=\d[ ])[^\W\dxyzn](?![\w(^]|[ ]?[-+*=]) (?:/\w+)? (?:\^\{{?\d\}}?)?
    | /?[^\W\d_]{{2,}}(?:/[a-z]+)?(?:\^\{{?-?\d\}}?)?(?:-(?=\d))? | [^\x00-\x7f°≈€£¥₹α-ω]
    | (?<=°)[CF]\b | [:.!?](?!\S) | ["`#|~] | =?=> | ->""",
    re.VERBOSE,
)
_BETWEEN_VALUES = re.compile(r", |;|,$|(?<=[\d%°)}]) (?=\(|\$?\d[\d,.]*(?![\d/]))")
_OPERATORS = r"(?:[-+*/x]|\\times|\\cdot|plus|minus|times|(?:multiplied|divided) by)"
_HEDGING = r"(?:about|approximately|around|roughly|exactly|only|just|now|still|therefore|thus|then)"
_BEFORE_A_DIRECT_ANSWER = re.compile(
    rf"(?i)(?:\W|{_HEDGING}|simply|indeed|clearly|probably|most likely|actually|either|between"
    r"|equal to|option|Rs|USD|EUR|约|約)*"
)
_AS_A_RESULT = re.compile(
    r"(?i)(?:\b(?:is|are|was|were|be|'s|has|have|had|equals?|equal to|gives?|gets?|got|makes?|made"
    r"|leaves?|left with|costs?|takes?|took|needs?|earns?|pays?|paid|spends?|spent|remains?"
    r"|total(?: of|s)?|(?:simplif|com|amount|round)\w* (?:up |down |out )?to)|:)"
    rf"(?: us| you| him| her)?(?:\W|{_HEDGING}|a total of)*$"
)
_AS_A_CIRCUMSTANCE = re.compile(
    r"(?i)\b(?:in|for|of|per|on|at|from|by|over|after|all|each|every|the|those|these|his|her|their"
    r"|to \w+|[A-Z][a-z]+(?:ary|ber)|March|April|May|June|July|August)\W*$"
)
_GOES_ON = re.compile(r"(?i)\W*(?:then|next|now|after|add|subtract|multipl|divid|round)")
_CLAUSE_END = re.compile(r"[,;] | (?:and|but|while|whereas) ")
_COMPARES = r"(?:more|less|fewer|[a-z]{3,}er)"
_SUMS_UP = re.compile(
    r"(?i)\b(?:giving|meaning|leaving|making|for a total|total+ing|which (?:is|gives|equals|means|leaves|makes|simplifies)) "
)
_OR = re.compile(
    rf"(?i)(?: ?[^\W\d]+){{0,2}}?\W*\b{stance.OR}\b\W*(?:{stance.MAYBE}|{_HEDGING}|it|\W)*|\W*{stance.OR}\W*"
)
_AND = re.compile(r"(?i)\W*(?:,|;|\b(?:and|und|et|y)\b|和)\W*")
_IN_OTHER_WORDS = re.compile(
    rf"(?i)(?: ?[^\W\d]+){{0,2}}\W*(?:\(|≈|which is|i\.e)(?:\W|or|{_HEDGING})*"
)
_GROUPS_BY_DOTS = re.compile(
    r"(?i)\b(?:ist|sind|und|wie|viele?|antwort|es|cuánt[oa]s?|quant[oaie]s?|respuesta|são|sono|è)\b"
)


class _Mention(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Values:
    query: str = ""
    count: int = 1
    """How many parts the answer has."""
    is_number: bool = True
    """Whether it is made of plain numbers, so that a formula without a digit cannot be it."""
    is_time: bool = False

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        if statement.is_boxed:
            return self._boxed([*(s for s in earlier if s.is_boxed), statement], text)
        sentence = self._respelt(statement.text)
        found = self._mentions(sentence)
        if found and _BEFORE_A_DIRECT_ANSWER.fullmatch(sentence, 0, found[0].start):
            # In "5 apples + 3 apples = 8", the first value only opens the sum.
            is_sum = self._is_operand(found[0], sentence) and "=" in sentence
            answer = self._in(sentence) if is_sum else self._around(found[0], found, sentence)
            if len(parts_of(answer or "")) >= self.count or "\n" not in statement.passage.strip():
                return answer
        if self.count > 1:
            return self._in(re.sub(r"\s*\n[-*• ]*", ", ", statement.passage.strip()))
        return self.implied(prose_of(statement.passage)) if statement.is_heading else None

    def implied(self, prose: Prose) -> str | None:
        if prose.sentences and GIVES_UP.search(prose.sentences[-1]):
            return UNCLEAR
        own = [s for s in prose.sentences if len(s.split()) < 4 or not self._is_copied(s)]
        said = [(s, value) for s in own if (value := self._in(s)) is not None]
        has_digits = [pair for pair in said[:-1] if re.search(r"\d", pair[0])]
        if not said:
            return None
        (first, opening), (last, closing) = said[0], said[-1]
        if has_digits and not re.search(r"\d", last) and not self._sounds_final(last):
            last, closing = has_digits[-1]
        if len({value for s, value in said[-2:] if re.search(f"(?i){stance.MAYBE}", s)}) > 1:
            return UNCLEAR
        opens_on_it = first == prose.sentences[0] and self._opens_on_it(first, opening)
        if prose.is_cut:
            final = [v for s, v in said if stance.CONCLUDES.search(s) and self._echo(s) >= 0.6]
            return next(reversed(final), opening if opens_on_it else None)
        is_headline = opens_on_it and (_bold_values(first) or len(first.split()) <= 2)
        if is_headline and not stance.CONCLUDES.match(last) and self._echo(last) < 0.5:
            return opening
        if len(parts_of(closing)) < self.count <= len(said):
            return ", ".join(value for _, value in said[-self.count :])
        if self._sounds_final(last):
            return closing
        # An answer may come before its explanation, or before a remark on it.
        is_computed = bool(re.search(rf"= ?\W?{re.escape(closing.partition(' ')[0])}", last))
        for sentence, value in reversed(said[:-1]):
            is_emphasised = _bold_values(sentence) and not _bold_values(last)
            if is_emphasised and (sentence == first or not is_computed):
                return value
            answers = self._echo(sentence) >= 0.5 and self._echo(sentence) > self._echo(last)
            is_said_outright = stance.CONCLUDES.search(sentence) or not self._is_given(value)
            if answers and is_said_outright and not is_computed and not _GOES_ON.match(last):
                return value
        is_remark = not is_computed and not _GOES_ON.match(last)
        return (
            opening
            if opens_on_it and is_remark and self._echo(last) <= self._echo(first)
            else closing
        )

    def _boxed(self, boxes: Sequence[Statement], text: str) -> str:
        """Boxes side by side are one list, and as many as the answer has parts may lie apart."""
        chosen = [boxes[-1].text]
        for before, box in reversed(list(pairwise(boxes))):
            gap = re.sub(r"\b[a-z]\w? ?=", "", undecorated(text[before.end : box.start]))
            is_joined = re.fullmatch(rf"(?:[ ,;]|\b(?:and|{stance.OR})\b)+", gap)
            if not is_joined and len(parts_of(", ".join(chosen))) >= self.count:
                break
            if before.text not in chosen:
                chosen.insert(0, before.text)
        if len(chosen) > self.count == 1 and _are_one(*chosen[-2:]):
            return " ≈ ".join(chosen)
        contents = self._respelt(undecorated(", ".join(chosen)))
        is_prose = self.is_number and re.match(r"[^\W\d]{2,} ", contents) and "=" not in contents
        return (self._in(contents) if is_prose else None) or self._result(contents)

    def _in(self, sentence: str) -> str | None:
        """Return the value that a sentence is about."""
        sentence = self._respelt(sentence)
        found = self._mentions(sentence)
        if not found:
            return None
        ranked = sorted(found, key=lambda mention: self._weight(mention, sentence))
        answer = self._around(ranked[-1], found, sentence)
        if answer and len(parts_of(answer)) < self.count <= len(found):
            return ", ".join(mention.text for mention in sorted(ranked[-self.count :]))
        return answer

    def _weight(self, mention: _Mention, sentence: str) -> float:
        before, after = (
            sentence[max(0, mention.start - 60) : mention.start],
            sentence[mention.end :],
        )
        is_result = bool(re.search("[=≈]", mention.text))
        is_predicate = bool(_AS_A_RESULT.search(before))
        noun = re.match(r"\W{0,3} (?:\w+ )?(\w+)", after)
        is_summed_up = stance.CONCLUDES.search(sentence, 1, mention.start) or _SUMS_UP.search(
            before
        )
        return (
            5 * any(a <= mention.start < b for a, b in _bold_values(sentence))
            + (3 if is_result else 2 * is_predicate)
            + 2 * bool(is_summed_up)
            + 2
            * bool(
                noun and set(map(stem, self._asked_for)) & set(map(stem, noun[0].lower().split()))
            )
            - 2 * bool(not is_result and not is_predicate and _AS_A_CIRCUMSTANCE.search(before))
            - 3 * (not is_result and self._is_given(mention.text))
            + 4 * self._echo(_CLAUSE_END.split(before)[-1] + _CLAUSE_END.split(after)[0])
            - 3 * self._is_operand(mention, sentence)
            + bool(re.match(rf"\W* (?:\w+ )?{_COMPARES} than", after))
            * (
                3
                if re.search(
                    rf"(?i)(?:many|much) {_COMPARES}|difference", stance.ask_of(self.query)
                )
                else -3
            )
            - (1 if is_result and "which" in before else 5)
            * stance.in_aside(sentence, mention.start + mention.text.startswith("("))
            * (quantity(mention.text) is not None or not mention.text.startswith("("))
        )

    def _around(self, chosen: _Mention, found: Sequence[_Mention], sentence: str) -> str:
        """Return a value with those that are listed beside it, or that spell it another way."""

        def gap(left: _Mention, right: _Mention) -> str:
            return re.sub(r"\b[a-z] (?:is|equals)\b", "", sentence[left.end : right.start])

        def are_listed(left: _Mention, right: _Mention) -> bool:
            unit = r"^ ?[^\W\d]+" if self.count > 1 else "^$"
            goes_on = re.match(r" [a-z]", sentence[right.end :]) and "," in gap(left, right)
            is_joined = any(
                map(_AND.fullmatch, (gap(left, right), re.sub(unit, "", gap(left, right))))
            )
            is_step = (
                self.count == 1
                and re.search(
                    r"\d.*=",
                    left.text + " " + right.text.partition("=")[0] + "=" * ("=" in right.text),
                )
                and not re.match(r"[a-z] ?=", right.text)
            )
            return bool(
                _OR.fullmatch(gap(left, right))
                or (is_joined and not is_step and (self.count > 1 or not goes_on))
            )

        first = last = found.index(chosen)
        while first and are_listed(found[first - 1], found[first]):
            first -= 1
        while last + 1 < len(found) and are_listed(found[last], found[last + 1]):
            last += 1
        listed = found[first : last + 1]
        texts = [self._with_unit(mention, sentence) for mention in listed]
        if self.count > 1:
            return ", ".join(texts)
        following = found[last + 1] if last + 1 < len(found) else None
        if following and re.fullmatch(r" (?:to|-) ", gap(listed[-1], following)):
            return UNCLEAR if "from" not in sentence else self._result(following.text)
        if following and re.search(
            rf"(?i)(?:though|but)\b.*{stance.MAYBE}\W*$", gap(listed[-1], following)
        ):
            return UNCLEAR
        if following and _IN_OTHER_WORDS.fullmatch(gap(listed[-1], following)):
            other = self._with_unit(following, sentence)
            texts += [other] if _are_one(texts[-1], other) else []
        texts = list(dict.fromkeys(map(self._result, texts)))
        if all(_are_one(a, b) for a, b in pairwise(texts)):
            return " ≈ ".join([*texts, *self._as_asked(texts[0])])
        is_hedge = (
            any(_OR.fullmatch(gap(a, b)) for a, b in pairwise(listed)) or "between" in sentence
        )
        return UNCLEAR if is_hedge and self.is_number else ", ".join(texts)

    def _mentions(self, sentence: str) -> list[_Mention]:
        needed = r"\d|\\?pi\b" if self.is_number else r"[\d\\^=+<>]|\bpi\b"
        needed = (
            r"(?i)\d(?::\d\d| ?[ap]\.?m| o'clock)" if self.is_time and ":" in sentence else needed
        )
        return [
            mention
            for mention in sorted(_values_in(sentence))
            if re.search(needed, mention.text)
            or (not self.is_number and sentence[mention.start] == OPEN)
            if not stance.is_denied(sentence, mention.start)
        ]

    def _respelt(self, text: str) -> str:
        text = in_english_style(
            text,
            is_list=self.count > 1 or not self.is_number,
            groups_by_dots=bool(_GROUPS_BY_DOTS.search(f"{self.query} {text}")),
        )
        # Number words are mostly steps or pronouns, so they count in a clause without digits.
        clauses = re.split(r"(, | because | since | \()", text)
        text = "".join(c if re.search(r"\d", c) else in_digits(c) for c in clauses)
        text = re.sub(r"(?i)\b(?:negative|(?:(?<=is )|^)minus) (?=\d)", "-", text)
        text = re.sub(r"(?:the )?square root of (\d+)", r"\\sqrt{\1}", text)
        text = re.sub(r"(\d[\d.]*)(°[CF]?| degrees?)? below zero", r"-\1", text)
        text = re.sub(
            r"(?i)\b(?:no(?= \w+ (?:left|remain))|none(?= (?:left|remain|are left)|\.)|nothing(?= left))",
            "0",
            text,
        )
        if re.search(
            r"(?i)\b(?:which|what) (?:day|week|month|position|place|term|floor|row)", self.query
        ):
            text = re.sub(
                rf"\b(?:{'|'.join(ORDINALS)})\b", lambda word: str(ORDINALS[word[0]]), text
            )
        text = in_one_unit(text)
        if not self.is_number and "ratio" in self.query:
            text = re.sub(r"(?<=\d) to (?=\d)", ":", text)
        return re.sub(r"(?<=\d) per ?cent\b", "%", text)

    def _result(self, formula: str) -> str:
        return result_of(formula) if self.is_number and self.count == 1 else formula.lstrip("= ")

    def _with_unit(self, mention: _Mention, sentence: str) -> str:
        unit = re.match(r"\** ?([a-zA-Z/]+)(?![\w^]| per\b)", sentence[mention.end :])
        is_plain = unit and measure_of(unit[1]) and quantity(result_of(mention.text))
        return f"{mention.text} {unit[1]}" if unit and is_plain else mention.text

    def _as_asked(self, value: str) -> list[str]:
        """Return the value in the unit that the question asks for, if it has another."""
        number, wanted = quantity(value), measure_of("".join(self._asked_for))
        if not (number and number.measure and wanted) or number.measure[0] != wanted[0]:
            return []
        return (
            [] if number.measure == wanted else [str(number.value * number.measure[1] / wanted[1])]
        )

    def _is_operand(self, mention: _Mention, sentence: str) -> bool:
        return bool(
            re.match(rf"(?: ?[^\W\d]+){{0,3}} (?:{_OPERATORS} \$?[\d(]|=)", sentence[mention.end :])
        )

    def _is_given(self, value: str) -> bool:
        number = quantity(value)
        return number.value in self._given if number else value in self.query

    def _is_copied(self, sentence: str) -> bool:
        return sentence.rstrip(".") in self.query

    def _opens_on_it(self, sentence: str, value: str) -> bool:
        is_bare = (
            len(sentence.split()) <= 2 + 3 * bool(_bold_values(sentence))
            and "=" not in sentence
            and not sentence.endswith(":")
        )
        is_direct = self._echo(sentence) >= 0.5 or re.match(r"It(?:'s| is| was)\b", sentence)
        return is_bare or bool(is_direct and "=" not in sentence and not self._is_given(value))

    def _sounds_final(self, sentence: str) -> bool:
        return bool(stance.CONCLUDES.search(sentence) or self._echo(sentence) >= 0.75)

    def _echo(self, sentence: str) -> float:
        return stance.echo(self.query, sentence)

    @cached_property
    def _given(self) -> set[object]:
        """The question's own numbers, which a reply repeats on its way."""
        numbers = re.findall(r"\d[\d,]*(?:\.\d+)?", in_digits(tidy(self.query)))
        return {number.value for number in map(quantity, numbers) if number}

    @cached_property
    def _asked_for(self) -> set[str]:
        noun = re.search(r"(?i)how many (?:more |total )?(\w+)", stance.ask_of(self.query))
        return {noun[1].lower()} if noun else set()


def _values_in(sentence: str) -> Iterator[_Mention]:
    """Yield each delimited formula, and each stretch of mathematics between words."""
    for formula in _FORMULA.finditer(sentence):
        yield _Mention(*formula.span(), undecorated(formula[1]).rstrip(".,;"))
    masked = _FORMULA.sub(lambda formula: "\n" * len(formula[0]), sentence)
    masked = _NOT_MATH.sub(lambda found: found["math"] or "\n" * len(found[0]), masked)
    for stretch in re.finditer(r"[^\n]+", masked):
        for offset, piece in split_outside_brackets(_balanced(stretch[0]), _BETWEEN_VALUES):
            core = re.search(r"(?:[-+](?=\S)|(?![-+*/:,<>_ ])).(?:.*[^-+*/=≈:,.<>_ ])?", piece)
            if core:
                start = stretch.start() + offset
                is_remark = quantity(core[0].strip("()")) and core[0].startswith("(")
                text = undecorated(core[0].strip("()") if is_remark else core[0])
                yield _Mention(start + core.start() + bool(is_remark), start + core.end(), text)


def _balanced(text: str) -> str:
    """Cut at each bracket whose partner lies beyond a word."""
    paired = {place for start, end in bracketed(text) for place in (start, end - 1)}
    return re.sub(r"[()\[\]{}]", lambda b: b[0] if b.start() in paired else ";", text)


def _bold_values(sentence: str) -> list[tuple[int, int]]:
    bold = re.finditer(r"\*\*(.+?)\*\*(:?)", sentence)
    return [m.span() for m in bold if re.fullmatch(r"(?!Step|\d+\. ).*\d.*(?<!:)", m[1] + m[2])]


def _are_one(first: str, second: str) -> bool:
    """Say whether a value restates another: rounded, as a percentage, or in another unit."""
    a, b = quantity(result_of(first)), quantity(result_of(second))
    if a is None or b is None:
        is_rounding = (a or b) and re.search(r"\d\.\d", first if a else second)
        return bool(is_rounding or clock_times(first) & clock_times(second))
    sizes = [
        q.value * (q.measure[1] if a.measure and b.measure and q.measure else 1) / 100**q.is_percent
        for q in (a, b)
    ]
    is_rounded = a.value.denominator > 1 and ("/" in first or "frac" in first) != (
        "/" in second or "frac" in second
    )
    return abs(sizes[0] - sizes[1]) <= abs(sizes[0]) * is_rounded / 50
