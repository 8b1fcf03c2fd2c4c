"""Graders for answers that are text: exact and short."""

import re
import unicodedata

from pts.ingest.questions import Question
from pts.runners.grading.statements import answering_part, statements
from pts.runners.grading.types import Verdict

_ARTICLES = {"a", "an", "the"}
_POLARITY = {"yes": True, "true": True, "no": False, "false": False}
_DENIALS = {"not", "never", "neither", "nor"}
_DENIAL_REACH = 3
# Chinese and Japanese have no spaces, so each character is a word.
_WORD = re.compile(
    r"[\u3040-\u9fff]|(?:(?<!\w)-(?=\d))?[^\W\u3040-\u9fff]+(?:(?<=\d)[.:]\d+)*[+#]*"
)
_COURTESY = re.compile(r"(?i)\b(?:let me know|hope (?:this|that)|feel free|anything else)\b")
_DOUBT = re.compile(r"(?i)\b(?:maybe|perhaps|might|could)\b|\?")


class ExactGrader:
    """The stated answer must be the gold one, up to case, accents, punctuation and an article."""

    name = "exact"

    def grade(self, question: Question, response: str) -> Verdict:
        text = answering_part(response)
        answer = next((s.text for s in statements(text)), None) or "".join(lines_of(text)[-1:])
        given = words(answer)
        is_right = bool(given) and any(given == _gold(gold) for gold in question.answers)
        return Verdict(is_right, answer or None)


class ShortAnswerGrader:
    """The stated answer must hold the gold one as whole words, not denied or hedged."""

    name = "short"

    def grade(self, question: Question, response: str) -> Verdict:
        text = answering_part(response)
        golds = [_gold(answer) for answer in question.answers]
        marked, lines = statements(text), lines_of(text)
        # With no marker, an answer either opens the response or closes it.
        opening = [line for line in lines[:1] if not _DOUBT.search(line)]
        places = [marked[0].text] if marked else [*lines[-1:], *opening]
        if all(len(gold) == 1 and gold[0] in _POLARITY for gold in golds):
            said = next((p for p in map(_polarity, places) if p is not None), None)
            is_right = any(said is _POLARITY[gold[0]] for gold in golds)
            return Verdict(is_right, None if said is None else "yes" if said else "no")
        asked = f" {' '.join(words(question.query))} "
        if any(f" {' '.join(gold)} " in asked for gold in golds):
            places = places[:1]  # the opening may only repeat the question
        found = next((p for p in places if any(asserts(words(p), gold) for gold in golds)), None)
        return Verdict(found is not None, found or next(iter(places), None))


def words(text: str) -> list[str]:
    """Return lower-case words without accents or an opening article. C++ keeps its signs."""
    plain = unicodedata.normalize("NFKD", without_markup(text)).casefold()
    plain = unicodedata.normalize("NFC", re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", plain))
    plain = re.sub(r"['’]s\b|['’]", "", re.sub(r"n['’]t\b", " not", plain))
    found = _WORD.findall(plain) or plain.split()
    return found[1:] if len(found) > 1 and found[0] in _ARTICLES else found


def lines_of(text: str) -> list[str]:
    """Return the lines that say something, less a closing offer of more help."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    return lines[:-1] if len(lines) > 1 and _COURTESY.search(lines[-1]) else lines


def without_markup(text: str) -> str:
    return re.sub(r"\\(?:text|textbf|mathrm)\b|[{}$]|\*\*", "", text)


def asserts(given: list[str], gold: list[str]) -> bool:
    for start in range(len(given) if gold else 0):
        end = start + len(gold)
        before = given[max(0, start - _DENIAL_REACH) : start]
        is_denied = not _DENIALS.isdisjoint(before) and "but" not in before
        is_hedged = "or" in (*before[-1:], *given[end : end + 1])
        if given[start:end] == gold and not is_denied and not is_hedged:
            return True
    return False


def _gold(answer: str) -> list[str]:
    marked = statements(answer)
    return words(marked[0].text if marked else answer)


def _polarity(text: str) -> bool | None:
    given = words(text)
    if given[1:2] == ["or"]:
        return None
    for index, word in enumerate(given):
        # Inside a sentence "no" is mostly a determiner, as in "there is no doubt".
        if word in _POLARITY and (word != "no" or index in (0, len(given) - 1)):
            is_denied = word in ("true", "false") and "not" in given[max(0, index - 4) : index]
            return _POLARITY[word] != is_denied
    return None
