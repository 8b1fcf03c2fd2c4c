"""Finds the phrase that a reply gives as its answer."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pts.runners.grading.canonical.words import FUNCTION_WORDS, plain, signs_of, words, words_in
from pts.runners.grading.finding import stance
from pts.runners.grading.finding.prose import GIVES_UP, Prose, prose_of
from pts.runners.grading.finding.reading import UNCLEAR
from pts.runners.grading.finding.stance import Span
from pts.runners.grading.finding.statements import Statement

_BULLET = r"\s*(?:[-*•]|\w{1,2}[.)])?\s*"
_LISTED_LINE = re.compile(rf"{_BULLET}[\w' -]{{1,30}}")
_FILLER = re.compile(
    r"(?i)\W*(?:let|to (?:find|determine|answer)|okay|hmm|well\W*$|I (?:recall|need))"
)
_OVERRULES = re.compile(r"(?i)^(?:but )?(?:actually|wait)\b|\b(?:is|was) (?:therefore|thus)\b")
_TURNS = re.compile(r"(?i)(?:but|however)\b")
_DIRECT = re.compile(
    r"(?i)(?:it|that|this|they|he|she)(?:'s| is| was| would be| will be| are| were)\b"
)
_CLAUSE_END = re.compile(r", (?:and|while|so) |; | (?:and|but|while) (?=\w+ (?:is|was|has)\b)")
_CANNOT_TELL = re.compile(
    r"\bI (?:can ?not|can't) (?:answer|(?:determine|tell|say) (?:the answer|which))"
    r"|; it (?:\w+ )?depends"
)
_LONGEST_STATED = 6
_LONGEST_BARE = 4


@dataclass(frozen=True)
class Phrases:
    """Returns the gold phrase as the reply spells it, if that is its answer, or else its claim."""

    query: str
    mentions: Callable[[str], list[Span]]
    """Says where a plain sentence names a gold answer."""
    is_name: bool

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        passage = statement.passage.strip()
        is_long = len(statement.text.split()) > _LONGEST_STATED
        if statement.is_heading and is_long and passage != statement.text:
            return self.implied(prose_of(passage))
        lines = passage.partition("\n\n")[0].split("\n")
        return self._claim(_as_one_list(lines) or statement.text)

    def implied(self, prose: Prose) -> str | None:
        sentences = [
            sentence
            for sentence in prose.sentences
            if not sentence.endswith(":") and (not _FILLER.match(sentence) or self._names(sentence))
        ]
        if not sentences:
            return None
        if listed := _as_one_list(sentences):
            return self._claim(listed)
        doubted, last = [s for s in sentences if stance.DOUBTED.search(s)], sentences[-1]
        if (doubted[1:] and doubted[-1] == last) or (
            GIVES_UP.search(last) and not self._names(last)
        ):
            return UNCLEAR
        sentences = [s for s in sentences if s not in doubted] or sentences
        offers = [s for s in sentences if self._offers(s)]
        if final := [s for s in offers if s != sentences[0] and self._is_final(s)]:
            later = offers[offers.index(final[-1]) :]
            return self._claim(max(later, key=lambda sentence: stance.echo(self.query, sentence)))
        if prose.is_cut and sentences[0] not in offers:
            return None
        return self._most_direct(offers or [last], sentences, prose.is_revision)

    def is_gold(self, answer: str) -> bool:
        return (0, len(answer)) in self.mentions(answer)

    def _most_direct(self, offers: list[str], sentences: list[str], is_revision: bool) -> str:
        def directness(sentence: str) -> float:
            opens = sentence == sentences[0] and not is_revision
            is_bare = len(sentence.split()) <= _LONGEST_BARE and not re.search(
                r" is |: \d", sentence
            )
            return (
                stance.echo(self.query, sentence)
                + opens * (0.25 + bool(is_bare or _DIRECT.match(sentence)))
                + (1 if _DIRECT.match(sentence) else 0.5) * bool(stance.emphasised(sentence))
            )

        best = max(reversed(offers), key=directness)
        # With nothing to tell them apart, an answer either opens the reply or closes it.
        is_clear = directness(best) >= 0.5 or is_revision
        claims = [self._claim(place) for place in ([best] if is_clear else [sentences[-1], best])]
        return next((claim for claim in claims if self.is_gold(claim)), claims[0])

    def _claim(self, sentence: str) -> str:
        text = plain(sentence)
        spans = stance.outermost(self.mentions(text))
        stances = [stance.asserts(text, span, self.query) for span in spans]
        main = [s for s, at in zip(stances, spans, strict=True) if not stance.in_aside(text, at[0])]
        if None in (main or stances) or (spans and _CANNOT_TELL.search(text, spans[-1][1])):
            return UNCLEAR
        if self._stresses_another(sentence):
            return text
        for span, is_asserted in zip(spans, stances, strict=True):
            if (
                is_asserted
                and not self._is_repeated(text, span)
                and not self._is_outdone(text, span)
            ):
                return text[slice(*span)]
        return UNCLEAR if spans or GIVES_UP.search(text) else text

    def _is_outdone(self, text: str, span: Span) -> bool:
        """Say whether another clause takes up more of the question, and has its own answer."""
        own = _CLAUSE_END.split(text[: span[0]])[-1] + _CLAUSE_END.split(text[span[0] :])[0]
        asked = set(words(stance.ask_of(self.query))) | FUNCTION_WORDS
        is_about_another = not stance.echo(self.query, own) and re.match(
            r"[A-Z]\w+ (?:is|was)", own
        )
        return any(
            stance.echo(self.query, clause) > stance.echo(self.query, own)
            and any(
                (clause[w.start].isupper() if self.is_name else is_about_another)
                and w.text not in asked
                for w in words_in(clause)
                if w.start or clause[: w.end] in self.query
            )
            for clause in _CLAUSE_END.split(text)
        )

    def _stresses_another(self, sentence: str) -> bool:
        """Say whether its bold words are a name, and neither the gold one nor the question's."""
        bold = [plain(text) for text in stance.emphasised(sentence)]
        asked = stance.ask_of(self.query).lower()
        is_rival = any(text[:1].isupper() and text.lower() not in asked for text in bold)
        return self.is_name and is_rival and not any(map(self.mentions, bold))

    def _is_repeated(self, text: str, span: Span) -> bool:
        """Say whether the question has the mention with the same words on either side."""
        before, after = words(text[: span[0]])[-2:], words(text[span[1] :])[:2]
        around = " ".join([*before, *words(text[slice(*span)]), *after])
        return bool(before and after) and around in " ".join(words(stance.ask_of(self.query)))

    def _is_final(self, sentence: str) -> bool:
        turns = _TURNS.match(sentence) and stance.echo(self.query, sentence) >= 0.5
        return bool(stance.CONCLUDES.match(sentence) or _OVERRULES.search(sentence) or turns)

    def _offers(self, sentence: str) -> bool:
        """Say whether it puts forward anything of the kind that is asked for."""
        text = plain(sentence)
        if self.mentions(text):
            return True
        if stance.is_denied(text, len(text) - 1):
            return False
        # If the question holds the answer, it holds its rivals too.
        asked = set() if self._names(self.query) else set(words(self.query))
        new = [word for word in words_in(text) if word.text not in asked | FUNCTION_WORDS]
        opens_on_a_name = len(new) <= 2 or re.match(r"\w+ (?:is|was|[A-Z])", text)
        names = [w for w in new if text[w.start].isupper() and (w.start or opens_on_a_name)]
        return bool(names if self.is_name else new)

    def _names(self, sentence: str) -> bool:
        return bool(self.mentions(plain(sentence)))


class Signs:
    """For an answer with no letter or digit, such as closing brackets."""

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        return signs_of(re.split(r"\w|[.,](?:\s|$)", plain(statement.text))[0]) or None

    def implied(self, prose: Prose) -> str | None:
        return signs_of(re.split(r"\w[:,.]?", plain(prose.text))[-1]).strip(".") or None


class AsItStands:
    """Takes a statement, or else the last sentence, whole."""

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        return statement.text

    def implied(self, prose: Prose) -> str | None:
        return None if prose.is_cut else "".join(prose.sentences[-1:])


def _as_one_list(lines: Sequence[str]) -> str | None:
    """Join lines that each hold one short item."""
    is_list = len(lines) > 1 and all(map(_LISTED_LINE.fullmatch, lines))
    return "; ".join(re.sub(f"^{_BULLET}", "", line) for line in lines) if is_list else None
