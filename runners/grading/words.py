"""Graders for answers that are text: exact, short and multiple choice."""

import re
import unicodedata

from pts.ingest.questions import Question
from pts.runners.grading.statements import after_thinking, statements
from pts.runners.grading.types import Verdict

_ARTICLES = {"a", "an", "the"}
_POLARITY = {"yes": True, "true": True, "no": False, "false": False}
_DENIALS = {"not", "never", "nor", "or", "isnt", "wasnt", "arent"}
_GOLD_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_LEADING_LETTER = re.compile(
    r"(?i:(?:option|choice|letter)\s+)?(?:\(([A-Za-z])\)|([A-Za-z])(?=[).:,]|\s*$)|([B-HJ-Z])\b"
    r"|(A)(?= (?:is|because|since|as|-)\s))"
)
_NAMED_LETTER = re.compile(r"\(([A-Z])\)|\b(?i:option|choice) ([A-Z])\b|\bis ([A-Z])(?=[).:]|$)")
_HEDGE = re.compile(r"\W*(?:or|and|,|/)\s*\(?[B-HJ-Z]\b")
_OPTION_LINE = re.compile(r"^\s*\(?([A-Z])[).:]\s*(.+)$", re.MULTILINE)


class ExactGrader:
    """The stated answer must be the gold one, up to case, articles and punctuation."""

    name = "exact"

    def grade(self, question: Question, response: str) -> Verdict:
        answer = _stated(after_thinking(response))
        given = words(answer or "")
        return Verdict(bool(given) and any(given == _gold(a) for a in question.answers), answer)


class ShortAnswerGrader:
    """The stated answer must hold the gold one as whole words, not denied or hedged."""

    name = "short"

    def grade(self, question: Question, response: str) -> Verdict:
        text = after_thinking(response)
        golds = [_gold(answer) for answer in question.answers]
        answer = _stated(text)
        if all(len(gold) == 1 and gold[0] in _POLARITY for gold in golds):
            said = _polarity(answer or "")
            if said is None and not statements(text):
                said = _polarity("".join(words(text)[:1]))
            return Verdict(any(said is _POLARITY[gold[0]] for gold in golds), answer)
        given = words(answer or "")
        return Verdict(any(_asserts(given, gold) for gold in golds), answer)


class ChoiceGrader:
    """The response must pick the gold letter, or state that option's text and no other's."""

    name = "choice"

    def grade(self, question: Question, response: str) -> Verdict:
        text = after_thinking(response)
        options = {letter: words(option) for letter, option in options_in(question.query).items()}
        places = [statement.text for statement in statements(text)]
        lines = text.strip().splitlines()
        # Several lines that each open with a letter go through the options, and choose none.
        if lines and len(_OPTION_LINE.findall(text)) <= 1:
            places += [lines[-1], lines[0]]
        elif lines and not _OPTION_LINE.match(lines[-1]):
            places.append(lines[-1])
        letter = next((found for place in places if (found := _letter(place, options))), None)
        is_right = letter is not None and letter in map(gold_letter, question.answers)
        return Verdict(is_right, letter)


def words(text: str) -> list[str]:
    """Return lower-case words without articles. Signs and the `+` of C++ stay with their word."""
    plain = re.sub(r"['’]", "", unicodedata.normalize("NFKC", _without_markup(text)).casefold())
    found = re.findall(r"(?:(?<!\w)-(?=\d))?\w+(?:(?<=\d)[.:]\d+)*[+#]*", plain)
    return [word for word in found if word not in _ARTICLES] or found or plain.split()


def gold_letter(answer: str) -> str | None:
    match = _GOLD_LETTER.fullmatch(answer.strip())
    return match[1].upper() if match else None


def options_in(query: str) -> dict[str, str]:
    return dict(_OPTION_LINE.findall(query))


def _stated(text: str) -> str | None:
    """Return the marked answer, or else the last line."""
    if marked := statements(text):
        return marked[0].text
    return text.strip().rpartition("\n")[2].strip() or None


def _gold(answer: str) -> list[str]:
    marked = statements(answer)
    return words(marked[0].text if marked else answer)


def _without_markup(text: str) -> str:
    return re.sub(r"\\(?:text|textbf|mathrm)\b|[{}$]|\*\*", "", text)


def _asserts(given: list[str], gold: list[str]) -> bool:
    return bool(gold) and any(
        given[start : start + len(gold)] == gold
        and _DENIALS.isdisjoint(given[max(0, start - 1) : start])
        and given[start + len(gold) : start + len(gold) + 1] not in (["or"], ["nor"])
        for start in range(len(given))
    )


def _polarity(text: str) -> bool | None:
    given = words(text)
    if given[1:2] == ["or"]:
        return None
    for index, word in enumerate(given):
        # Inside a sentence "no" is mostly a determiner, as in "there is no doubt".
        if word in _POLARITY and (word != "no" or index in (0, len(given) - 1)):
            return _POLARITY[word] != (index > 0 and given[index - 1] in _DENIALS)
    return None


def _letter(place: str, options: dict[str, list[str]]) -> str | None:
    place = _without_markup(place).strip()
    match = _LEADING_LETTER.match(place) or [None, *_NAMED_LETTER.finditer(place)][-1]
    if match:
        is_hedged = _HEDGE.match(place, match.end())
        return None if is_hedged else next(filter(None, match.groups())).upper()
    named = [letter for letter, option in options.items() if _asserts(words(place), option)]
    return named[0] if len(named) == 1 else None
