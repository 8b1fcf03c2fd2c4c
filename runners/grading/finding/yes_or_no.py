"""Finds whether a reply says yes or no."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pts.runners.grading.canonical.words import POLARITY, plain, topic_of, words, words_in
from pts.runners.grading.finding import stance
from pts.runners.grading.finding.prose import GIVES_UP, Prose, prose_of
from pts.runners.grading.finding.reading import UNCLEAR
from pts.runners.grading.finding.statements import Statement

_EITHER = r"\b(?:yes|no|true|false)\b"
_IDIOMS = {
    "no": r"(?:nope|never|not (?:at all|really|quite|exactly|likely)|(?:\w+ly|of course) not)",
    "yes": r"(?:yep|yeah|absolutely|definitely|indeed)",
    UNCLEAR: r"(?:maybe|perhaps|possibly)",
}
_HEDGE = re.compile(rf"(?i){_EITHER}\W*(?:or|and|/)\W*(?:(?:it )?{stance.MAYBE} )?{_EITHER}")
_LISTS_BOTH = re.compile(r"(?i)\W*(?:yes\W+no|true\W+false)\W*")
_CONCEDED = re.compile(
    r"(?i)(?:\bis|'s) true that\b(?=.*\bbut\b)|(?:(?<=while it is )|(?<=while it's ))true"
)
_EVALUATED = re.compile(r"(?:=|\b(?:is|to|gives|get)) ?((?:True|False)\W*(?:because.*)?)$")
# Inside a sentence "no" is mostly a determiner, as in "there is no doubt".
_DETERMINES = re.compile(r" (?!(?:because|since|as|it|he|she|they)\b)\w")
_CLAUSE_END = re.compile(r"(?i), (?:but|yet|and|since|as|so) |[;:] | because |^(?:however|so),? ")
_ASSURES = re.compile(r"(?i)\bno (?:doubt|question)\b")
_OPEN = re.compile(rf"(?i)\b(?:whether|if|might|may|{stance.MAYBE})\b")
_STRESS = frozenset(topic_of("indeed actually really certainly definitely therefore thus cannot"))


@dataclass(frozen=True)
class YesOrNo:
    query: str

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        said = _said(statement.text)
        is_worked = said is None and statement.is_heading and not GIVES_UP.search(statement.text)
        return self.implied(prose_of(statement.passage)) if is_worked else said

    def implied(self, prose: Prose) -> str | None:
        if not prose.sentences:
            return None
        if _LISTS_BOTH.fullmatch(prose.text):
            return UNCLEAR
        first, last = prose.sentences[0], "" if prose.is_cut else prose.sentences[-1]
        if GIVES_UP.search(last) and _said(first) is None:
            return UNCLEAR
        found = []
        for sentence in reversed(prose.sentences[1:]):
            is_outright = sentence == last and (len(sentence.split()) <= 2 or prose.is_revision)
            if is_outright or stance.CONCLUDES.search(sentence) or "**" in sentence:
                found.append(_said(sentence))
            if stance.CONCLUDES.match(sentence):
                found.append(self._restated(sentence))
        found += [_said(first), _said(last)]
        found += [_said(s) for s in reversed(prose.sentences) if len(s.split()) <= 2]
        found += [self._restated(last), self._restated(first)]
        return next((said for said in found if said is not None), None)

    def _restated(self, sentence: str) -> str | None:
        """Read "Penguins swim, but they cannot fly" as the answer to "Can penguins fly?"."""
        ask = stance.ask_of(self.query)
        asked = topic_of(ask)
        if len(asked) < 2 or stance.NEGATION.search(ask) or _OPEN.search(sentence):
            return None
        own = "|".join(word for word in words(ask) if word[4:] and word.isalpha()) or "$^"
        sentence = re.sub(rf"(?i)\b(?:im|in|un|il|ir)(?=(?:{own})\b)", "not ", plain(sentence))
        for clause in reversed(_CLAUSE_END.split(_ASSURES.sub("", sentence))):
            said = [word for word in topic_of(clause) if word not in _STRESS]
            # It has all of the question's words, or some of them and no others.
            is_short_form = set(said) - {asked[0]} and len(said) * 2 >= len(asked)
            if _in_order(asked, said) or (is_short_form and _in_order(said, asked)):
                return "no" if stance.NEGATION.search(clause) else "yes"
        return None


def _said(sentence: str) -> str | None:
    """Return the yes or no that a sentence has in so many words."""
    text = _CONCEDED.sub("", plain(sentence))
    for meaning, idiom in _IDIOMS.items():
        if re.match(rf"(?i){idiom}(?! ?\w)", text):
            return meaning
    text = next(reversed(_EVALUATED.findall(text)), text)
    if _HEDGE.search(text) or re.search(rf"(?i)\b{stance.MAYBE} {_EITHER} if\b", text):
        return UNCLEAR
    for word in words_in(text):
        is_yes, is_denied = POLARITY.get(word.text), stance.is_denied(text, word.start)
        if word.text in ("true", "false"):
            return "yes" if is_yes != is_denied else "no"
        is_at_home = word.text in ("yes", "no") or not word.start
        stands_alone = word.text == "yes" or not _DETERMINES.match(text, word.end)
        if is_yes is not None and is_at_home and stands_alone:
            return None if is_denied else "yes" if is_yes else "no"
    return None


def _in_order(part: Sequence[str], whole: Sequence[str]) -> bool:
    remaining = iter(whole)
    return all(word in remaining for word in part)
