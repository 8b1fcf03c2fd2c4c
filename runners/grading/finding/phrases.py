"""Finds the phrase, or the yes or no, that a reply gives as its answer."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pts.runners.grading.canonical.words import (
    FUNCTION_WORDS,
    POLARITY,
    plain,
    signs_of,
    topic_of,
    words,
    words_in,
)
from pts.runners.grading.finding import stance
from pts.runners.grading.finding.reading import GIVES_UP, UNCLEAR, Prose, prose_of
from pts.runners.grading.finding.statements import Statement

Spans = list[tuple[int, int]]

_ITEM = r"(?:(?:the|an?) )?[\w'-]+(?: [A-Z][\w'-]*){0,2}"
_OR_BEFORE = re.compile(
    rf"(?i)(?:\b{stance.OR}|(?<=\w)/|\beither)\W*(?:(?:{stance.MAYBE}|it|the|an?|in)\W+)*$"
)
_OR_AFTER = re.compile(
    rf"(?i)(?:, {_ITEM})*[\W]*(?:\bor\b(?! (?:simply|just|more|rather|so)\b)|或|还是)|/\w"
    rf"|\W*(?:but|though|although)\b.*\b{stance.MAYBE}"
)
_LIST = re.compile(rf"(?<![\w'-]){_ITEM}(?:(?:, (?:and )?|; | and ){_ITEM})+(?=\W*$)")
_CONCEDES = re.compile(
    r"(?i)(?:\b(?:although|though|while|whereas)\b|, (?:which|who|where|whose)\b|^(?:between|among|of the two)\b|\bwith\b(?=.* (?:second|close|behind)))[^,;]*$"
)
_GIVES_A_REASON = re.compile(
    r"(?i)\w.*\b(?:because|since)\b(?:(?!\b(?:so|therefore|it is)\b)[^,;])*$"
)
_DESCRIBES_ANOTHER = re.compile(
    r"(?P<name>[A-Z][\w'-]+), (?:an?|the|his|her|one of|ein\w*|un\w?|l[ea]|el) [^,]*"
    r" (?:of|to|with|by|before|after|behind|von|de|di) (?:the )?$"
)
_OVERRULED = re.compile(
    r"(?i)[^;]*?\bbut (?:actually|in fact|(?:it|the [\w ]{1,30})(?:'s| is| was) (?:actually |really )?(?-i:[A-Z]))"
)
_ASKS_FOR_A_PLACE = re.compile(r"(?i)\bwhere\b|\b(?:city|town|country|state|capital|located)\b")
_DIRECT = re.compile(r"(?i)(?:it|that|this|they|he|she)(?:'s| is| was| would be| are| were)\b")
_EMPHATIC_NO = re.compile(
    r"(?i)(?:nope|never|not (?:at all|really|quite|exactly|likely)|(?:\w+ly|of course) not)(?! ?\w)"
)
_LISTED_LINE = re.compile(r"\s*(?:[-*•]|\w{1,2}[.)])?\s*[\w' -]{1,30}")


def asserts(sentence: str, span: tuple[int, int], query: str) -> bool | None:
    """Say whether a plain sentence gives what it mentions there as its answer; None if it hedges."""
    start, end = span
    before, after = sentence[max(0, start - 200) : start], sentence[end : end + 200]
    if stance.is_denied(sentence, start) or stance.is_dismissed(sentence, end, query):
        return False
    if _CONCEDES.search(before) or _OVERRULED.match(after):
        return False
    if _GIVES_A_REASON.search(before) and not re.search(r"(?i)\bwhy\b|reason|cause", query):
        return False
    if _ASKS_FOR_A_PLACE.search(query):  # Guinea is not Equatorial Guinea
        longer = re.search(r"(?<=[a-z] )[A-Z][a-z]+(?= $)", before)
        rival = longer[0] if longer and longer[0] not in ("Mount", "Lake", "River") else None
    else:
        rival = described["name"] if (described := _DESCRIBES_ANOTHER.search(before)) else None
    if rival and rival not in query:
        return False
    is_other_name = re.match(r"(?i)\W*\(or\b|, or [^,]*, ", after)
    if _OR_BEFORE.search(before) or (_OR_AFTER.match(after) and not is_other_name):
        return None
    # With the mention as one item, its own commas make no list.
    item = "X" if sentence[start].isupper() else "x"
    listed = _LIST.search(before + item + after)
    if listed and listed.start() <= len(before) < listed.end():
        items = re.split(r", (?:and )?|; | and ", listed[0])
        rivals = [i for i in items if i != item and (i[0].isupper() == item.isupper())]
        are_offered = any(
            f" {' '.join(words(i))} " in f" {' '.join(words(query))} " for i in rivals
        )
        is_address = " and " not in listed[0] and (
            len(items) == 2 or _ASKS_FOR_A_PLACE.search(query)
        )
        is_bare = not before[: listed.start()].strip() and item == "x"
        if rivals and (not is_address or (are_offered and " or " in query) or is_bare):
            return None if item == "X" or len(items) > 2 or is_bare else True
    return True


@dataclass(frozen=True)
class Phrases:
    """Returns the gold phrase as the reply spells it if that is its answer, or else its claim."""

    query: str
    mentions: Callable[[str], Spans]
    """Says where a plain sentence names a gold answer."""
    is_name: bool

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        is_worked = statement.is_heading and len(statement.text.split()) > 6
        if is_worked and statement.passage.strip() != statement.text:
            return self.implied(prose_of(statement.passage))
        lines = statement.passage.strip().partition("\n\n")[0].split("\n")
        if len(lines) > 1 and all(map(_LISTED_LINE.fullmatch, lines)):
            return self._claim(_as_one_list(lines))
        return self._claim(statement.text)

    def implied(self, prose: Prose) -> str | None:
        sentences = [s for s in prose.sentences if not s.endswith(":") and self._says_more(s)]
        if not sentences:
            return None
        if len(sentences) > 1 and all(map(_LISTED_LINE.fullmatch, sentences)):
            return self._claim(_as_one_list(sentences))
        doubted = [s for s in sentences if re.search(rf"(?i)\b{stance.MAYBE}", s)]
        if (len(doubted) > 1 and doubted[-1] == sentences[-1]) or (
            GIVES_UP.search(sentences[-1]) and not self.mentions(plain(sentences[-1]))
        ):
            return UNCLEAR
        sentences = [s for s in sentences if s not in doubted] or sentences
        concluding = [s for s in sentences[1:] if stance.CONCLUDES.match(s.lstrip("* "))]
        overruling = [
            s for s in sentences[1:] if re.match(r"(?i)(?:but|however|actually|wait)\b", s)
        ]
        final = [
            s
            for s in concluding + overruling
            if self._answers(s)
            and (
                s in concluding
                or stance.echo(self.query, s) >= 0.5
                or re.match(r"(?i)(?:but )?(?:actually|wait)", s)
            )
        ]
        if final:
            return self._claim(max(final, key=sentences.index))
        answering = [s for s in sentences if self._answers(s) and not self._is_of_others(s)]
        if prose.is_cut and sentences[0] not in answering:
            return None
        best = max(answering or sentences[-1:], key=lambda s: self._directness(s, sentences))
        # With nothing to tell them apart, an answer either opens the reply or closes it.
        places = [best] if self._directness(best, sentences) >= 0.5 else [sentences[-1], best]
        claims = [self._claim(place) for place in places]
        return next((c for c in claims if c and self.is_gold(c)), claims[0])

    def is_gold(self, answer: str) -> bool:
        return (0, len(answer)) in self.mentions(answer)

    def _claim(self, sentence: str) -> str:
        sentence = plain(sentence)
        spans = self.mentions(sentence)
        stances = [asserts(sentence, span, self.query) for span in spans]
        if None in stances:
            return UNCLEAR
        # A question's own words, said again, answer nothing.
        fresh = [
            s
            for s, is_said in zip(spans, stances, strict=True)
            if is_said and not self._is_repeated(sentence, s)
        ]
        if fresh:
            return sentence[slice(*fresh[0])]
        return UNCLEAR if GIVES_UP.search(sentence) or spans else sentence

    def _is_repeated(self, sentence: str, span: tuple[int, int]) -> bool:
        """Say whether the question has the mention with the same words on either side."""
        before, after = words(sentence[: span[0]])[-2:], words(sentence[span[1] :])[:2]
        asked, own = " ".join(words(stance.ask_of(self.query))), words(sentence[slice(*span)])
        return bool(before and after) and " ".join(before + own + after) in asked

    def _says_more(self, sentence: str) -> bool:
        is_filler = re.match(
            r"(?i)\W*(?:let|to (?:find|determine|answer)|okay|hmm|well\W*$|I (?:recall|need))",
            sentence,
        )
        return not is_filler or bool(self.mentions(plain(sentence)))

    def _answers(self, sentence: str) -> bool:
        """Say whether it offers anything of the kind that is asked for."""
        text = plain(sentence)
        asked = set(words(self.query)) | FUNCTION_WORDS
        new = [word for word in words_in(text) if word.text not in asked]
        names = [
            w
            for w in new
            if text[w.start].isupper()
            and (w.start or len(new) <= 2 or re.match(r"\w+ (?:is|was|[A-Z])", text))
        ]
        return bool(self.mentions(text) or (names if self.is_name else new))

    def _is_of_others(self, sentence: str) -> bool:
        return stance.is_denied(sentence, len(sentence) - 1) and not self.mentions(plain(sentence))

    def _directness(self, sentence: str, sentences: Sequence[str]) -> float:
        is_first = sentence == sentences[0]
        is_direct = is_first and (len(sentence.split()) <= 4 or _DIRECT.match(sentence))
        is_bold = bool(re.search(r"\*\*[^*:]+\*\*(?!:)", sentence))
        return stance.echo(self.query, sentence) + bool(is_direct) + is_bold / 2 + is_first / 4


@dataclass(frozen=True)
class Signs:
    """For an answer with no letter or digit, such as closing brackets."""

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        return signs_of(re.split(r"\w|[.,](?:\s|$)", plain(statement.text))[0]) or None

    def implied(self, prose: Prose) -> str | None:
        ending = re.split(r"\w[:,.]?", plain(prose.text))[-1]
        return signs_of(ending).strip(".") or None


@dataclass(frozen=True)
class WholeLines:
    """Takes a statement, or else the last line, as it stands."""

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        return statement.text

    def implied(self, prose: Prose) -> str | None:
        return None if prose.is_cut else "".join(prose.sentences[-1:])


@dataclass(frozen=True)
class YesOrNo:
    query: str

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        said = _polarity(statement.text)
        return (
            self.implied(prose_of(statement.passage))
            if said is None and statement.is_heading
            else said
        )

    def implied(self, prose: Prose) -> str | None:
        sentences = prose.sentences
        for index in reversed(range(len(sentences))):
            sentence = sentences[index]
            is_final = (
                stance.CONCLUDES.search(sentence) or len(sentence.split()) <= 2 or "**" in sentence
            )
            is_last = index == len(sentences) - 1 and not prose.is_cut
            if is_last and GIVES_UP.search(sentence) and _polarity(sentences[0]) is None:
                return UNCLEAR
            if (is_final or not index) and (said := _polarity(sentence)) is not None:
                return said
            if stance.CONCLUDES.match(sentence) and (said := self._restated(sentence)):
                return said
        ends = [*sentences[-1:][prose.is_cut :], *sentences[:1]]
        found = [*map(_polarity, ends), *map(self._restated, ends)]
        return next((said for said in found if said is not None), None)

    def _restated(self, sentence: str) -> str | None:
        """Read "Penguins cannot fly" as the answer to "Can penguins fly?"."""
        ask = stance.ask_of(self.query)
        own = "|".join(word for word in words(ask) if word[4:] and word.isalpha()) or "$^"
        sentence = re.sub(rf"\b(?:im|in|un|il|ir)(?=(?:{own})\b)", "not ", sentence)
        asked, said = topic_of(ask), iter(topic_of(sentence))
        is_open = re.search(rf"(?i)\b(?:whether|if|{stance.MAYBE}|might|may)\b", sentence)
        if (
            len(asked) < 2
            or is_open
            or stance.NEGATION.search(ask)
            or not all(w in said for w in asked)
        ):
            return None
        clause = re.split(r"(?i), (?:but|because|since|as)\b|;| because ", sentence)[0]
        return "no" if stance.NEGATION.search(clause) else "yes"


def _polarity(sentence: str) -> str | None:
    text = plain(sentence)
    if _EMPHATIC_NO.match(text):
        return "no"
    if re.match(r"(?i)(?:yep|yeah|absolutely|definitely)[.,]", text):
        return "yes"
    text = re.sub(r"(?i)\b(?:is|'s) true that\b(?=.*\bbut\b)|(?<=while it is )true", "", text)
    if results := re.findall(
        r"(?i)(?:=|\b(?:is|to|gives|get)) ?((?:true|false)\W*(?:because.*)?)$", text
    ):
        text = (
            text
            if re.search(r"(?i)\bnot\b|n't", text)
            and "=" not in text
            and not re.search("True|False", text)
            else results[-1]
        )
    if re.search(
        r"(?i)\b(?:yes|no|true|false)\W*(?:or|and|/)\W*(?:maybe )?(?:yes|no|true|false)\b", text
    ):
        return UNCLEAR
    for word in words_in(text):
        if word.text not in POLARITY:
            continue
        # Inside a sentence "no" is mostly a determiner, as in "there is no doubt".
        stands_alone = not re.match(
            r" (?!because|since|as\b|it\b|he\b|she\b|they\b)\w", text[word.end :]
        )
        if word.text in ("true", "false"):
            is_denied = stance.is_denied(text, word.start)
            return "yes" if POLARITY[word.text] != is_denied else "no"
        is_english = word.text in ("yes", "no")
        if (stands_alone or word.text == "yes") and (is_english or not word.start):
            return (
                None
                if stance.is_denied(text, word.start)
                else "yes"
                if POLARITY[word.text]
                else "no"
            )
    return None


def _as_one_list(lines: Sequence[str]) -> str:
    return "; ".join(re.sub(r"^\s*(?:[-*•]|\w{1,2}[.)])\s*", "", line) for line in lines)
