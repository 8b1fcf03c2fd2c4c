"""The multiple-choice grader."""

import re
from collections.abc import Iterator

from pts.ingest.questions import Question
from pts.runners.grading.statements import answering_part, statements
from pts.runners.grading.types import Verdict
from pts.runners.grading.words import asserts, lines_of, without_markup, words

_GOLD_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
# "A" and "I" are also words, so they need punctuation or a verb after them.
_OPENING_LETTER = re.compile(
    r"""(?i:(?:option|choice|letter)\s+)?
    (?:[("'\[]([A-Za-z])[)"'\]] | ([A-Za-z])(?=[).:,]|\s*$) | ([B-HJ-Z])\b(?!')
       | (A)(?=[ ](?:is|because|since|as|-)\s))""",
    re.VERBOSE,
)
_PICKED_LETTER = re.compile(
    r"""(?i:\b(?:is|it's|choose|pick|select|with)[ ](?:option[ ]|choice[ ])?)
        \(?([B-HJ-Z]\b|[AI](?=[).:,]|$))
    | \b([A-Z])\)?[ ]is[ ](?:the[ ])?(?:correct|right|best)\b""",
    re.VERBOSE,
)
_DISMISSAL = re.compile(r"\W*(?:is|would be) (?:not|too|wrong|incorrect)\b")
_HEDGE = re.compile(r"\W*(?:or|and|,|/)\s*\(?[B-HJ-Z]\b")
_OPTION_LINE = re.compile(r"^[ \t]*\(?([A-Z])[).:][ \t]*(.+)$", re.MULTILINE)


class ChoiceGrader:
    """The response must pick the gold letter, or state that option's text and no other's."""

    name = "choice"

    def grade(self, question: Question, response: str) -> Verdict:
        options = {letter: words(text) for letter, text in _OPTION_LINE.findall(question.query)}
        letter = next(_picks(answering_part(response), options), None) or None
        is_right = letter is not None and letter in [gold_letter(a) for a in question.answers]
        return Verdict(is_right, letter)


def gold_letter(answer: str) -> str | None:
    match = _GOLD_LETTER.fullmatch(answer.strip())
    return match[1].upper() if match else None


def _picks(text: str, options: dict[str, list[str]]) -> Iterator[str]:
    """Yield the letters that a response picks, the most explicit first. A hedge yields ""."""
    for statement in statements(text):
        yield from _letters(statement.text)
        yield from _by_text(statement.text, options)
    lines = lines_of(text)
    ends = [*lines[:1], *lines[-1:]]
    # Several lines that each open with a letter go through the options, and choose none.
    if len(_OPTION_LINE.findall(text)) > 1:
        ends = [line for line in ends if not _OPTION_LINE.match(line)]
    for line in ends:
        yield from _letters(line)
    for line in reversed(ends):
        yield from _by_text(line, options)


def _letters(place: str) -> Iterator[str]:
    place = without_markup(place).strip()
    for match in filter(None, [_OPENING_LETTER.match(place), *_PICKED_LETTER.finditer(place)]):
        if _HEDGE.match(place, match.end()):
            yield ""
        elif not _DISMISSAL.match(place, match.end()):
            yield next(filter(None, match.groups())).upper()


def _by_text(place: str, options: dict[str, list[str]]) -> Iterator[str]:
    named = [letter for letter, option in options.items() if asserts(words(place), option)]
    if len(named) == 1:
        yield named[0]
