"""Finds the options that a reply picks, by their letters or by their texts."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pts.runners.grading.canonical.words import plain, words
from pts.runners.grading.finding import stance
from pts.runners.grading.finding.phrases import Spans, asserts
from pts.runners.grading.finding.reading import GIVES_UP, UNCLEAR, Prose, final_answer, prose_of
from pts.runners.grading.finding.statements import Statement
from pts.runners.grading.finding.values import Values

_KIND = r"(?i:(?:options?|choices?|letters?|answers?|statements?|opción|antwort|réponse|respuesta|选项) ?)"
_BEFORE_A_DIRECT_PICK = re.compile(
    rf"(?i:\W|the|both|either|most likely|probably|clearly|definitely|therefore|thus|then|still"
    rf"|indeed|actually|only|la|{_KIND})*"
)
_PICKS = re.compile(
    r"(?i)(?:\b(?:is|are|it's|that's|be|choose|pick|select|say|guess|go(?:ing)? (?:with|for)|leaves"
    r"|matches|correspond\w* (?:to|with)|points? to|lean\w* towards?|left with|closest to|making"
    r"|so|therefore|thus|hence|ist|es|est)|[→⇒选是]|=>|->)"
    rf"(?:\W|\b(?:us|with|the|both|only|either|\w+ly)\b|{_KIND})*$"
)
_APPROVES = re.compile(
    r"(?i)\W*(?:(?:is|are|seems|looks|must be) )?(?:\w+ly |both |all |therefore )?(?:the )?(?:only |most )?"
    r"(?:correct|right|best|true|accurate|appropriate|fits|remains|it\W*$)(?!\w)"
)
_APPROVES_OF_IT = re.compile(
    r"(?i)\b(?:(?:it|this|that|which)(?: is|'s| must be)|making it|and is) (?:therefore )?(?:the )?(?:best|correct|right|answer)\b"
)
_FLAGGED = re.compile(r"(?i)[✓✔✅]|(?<!not )(?<!n't )\b(?:correct|yes|true)\b(?! (?:only|for|but))")
_FLAGGED_WRONG = re.compile(r"(?i)[❌✗✘]|\b(?:incorrect|wrong|false|not correct)\b")
_AND = re.compile(rf"(?:\W|\b(?:and|und|y|et|{_KIND})\b|和)*")
_OR = re.compile(
    rf"(?i)\W*(?:(?:{stance.OR}|/|(?:but|though|although)\b.*{stance.MAYBE})(?:\W|{stance.MAYBE}|{_KIND})*)"
)
_WORD_LIKE = re.compile(r" (?!(?:is|because|since|as|and|or|seems|fits|are)\b)[a-z]|'")


@dataclass(frozen=True)
class Choices:
    """Returns the picked letters in order, as `A, C`."""

    query: str
    options: Mapping[str, str]
    mentions: Callable[[str, str], Spans]
    """Says where a plain sentence names an option's text."""
    same_value: Callable[[str, str], bool] | None
    """Given if the options are mathematics."""
    wants_several: bool = False

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        if statement.is_boxed and earlier and earlier[-1].is_boxed:
            gap = plain(text[earlier[-1].end : statement.start])
            if re.fullmatch(r"[ ,]*(?:and|or)?", gap):
                joined = earlier[-1]._replace(
                    text=f"{earlier[-1].text} {gap or ','} {statement.text}"
                )
                return self.stated(joined, earlier[:-1], text)
        if whole := self._spelt_as(statement.text):
            return whole
        line = plain(statement.passage.partition("\n")[0] or statement.text)
        lines = statement.passage.strip().partition("\n\n")[0].split("\n")
        if self.wants_several and len(listed := self._lines(lines)) == len(lines) > 1:
            return self._joined([label for label, _ in listed])
        if (picked := self._opening(line, is_stated=True)) is not None:
            return picked
        if (picked := self._by_letter(statement.text)) is not None:
            return picked
        if statement.is_heading and len(statement.text.split()) > 6:
            return self.implied(prose_of(statement.passage))
        if self.same_value:
            return self._by_value(Values(self.query).stated(statement, earlier, text))
        return self._by_text(statement.text)

    def implied(self, prose: Prose) -> str | None:
        sentences = prose.sentences
        if not sentences:
            return None
        if whole := self._spelt_as(prose.text):
            return whole
        lines = [line for line in prose.text.split("\n") if line.strip()]
        listed = max(self._lines(lines), self._lines(sentences), key=len)
        walks_through = len({label for label, _ in listed}) > 1
        rest = [
            s for s in sentences if not walks_through or not self._lines([s.lstrip("✓✔✅❌✗✘\n ")])
        ]
        doubted = {self._by_letter(s) for s in rest[-3:] if re.search(rf"(?i)\b{stance.MAYBE}", s)}
        picks = [(s, picked) for s in rest if (picked := self._by_letter(s)) is not None]
        if picks and len(doubted - {None}) > 1 and picks[-1][1] in doubted:
            return UNCLEAR
        if (
            GIVES_UP.search(sentences[-1])
            and not self._by_text(sentences[-1])
            and not self._by_letter(sentences[-1])
        ):
            return None if sentences[1:] or not listed else listed[0][0]
        opening = self._opening(plain(sentences[0]), is_stated=False)
        heads = [label for label, _ in self._lines(lines[:2])]
        is_apart = prose.text.strip().startswith(lines[0].strip() + "\n\n")
        is_list = (
            len(heads) == 2 and (heads[0] == next(iter(self.options)) or not is_apart)
        ) or len(self._lines([s for s in sentences[:2] if s in lines[0]])) == 2
        if picks and (not prose.is_cut or stance.CONCLUDES.search(picks[-1][0])):
            if self.wants_several and not stance.CONCLUDES.search(picks[-1][0]):
                return self._joined([label for _, p in picks for label in p.split(", ") if p])
            if (
                not opening
                or is_list
                or stance.CONCLUDES.search(picks[-1][0])
                or (picks[-1][0] == sentences[-1] and not picks[-1][0][-1].isalnum())
            ):
                return picks[-1][1]
        if (
            opening is not None
            and not is_list
            and not (walks_through and self._is_judged(sentences[0]))
        ):
            return opening
        if prose.is_cut:
            return None if walks_through else self._by_text(sentences[0], least_echo=0.5)
        if walks_through and (
            judged := self._judged(max(lines, sentences, key=lambda units: len(self._lines(units))))
        ):
            return judged
        if listed and not walks_through and not self._is_dismissed(*listed[0]):
            return listed[0][0]
        if self.wants_several and len(listed) == len(sentences) < len(self.options):
            return self._joined([label for label, _ in listed])
        if self.same_value:
            return self._by_value(final_answer("\n".join(rest), Values(self.query)))
        ends = [*rest[-1:], *rest[:1]]
        if (
            ends
            and not stance.CONCLUDES.search(ends[0])
            and stance.echo(self.query, ends[1]) >= stance.echo(self.query, ends[0])
        ):
            ends.reverse()
        return next((picked for picked in map(self._by_text, ends) if picked is not None), None)

    def _letters(self, text: str, *, is_stated: bool = False) -> list[tuple[int, int, str]]:
        """Return each letter that names an option, with the range of it and any text of its own."""
        found: list[tuple[int, int, str]] = []
        for match in re.finditer(
            r"(?<![A-Za-z\d'°\\^_-])([A-Z]{1,6}|[a-z]|\d\d?)(?![A-Za-z\d^_]|[-.]\w| ?=[^>])[)\]]?",
            text,
        ):
            label, (start, end) = match[1].upper(), match.span()
            is_marked = match[0] != match[1] or re.search(rf"{_KIND}$", text[:start])
            own = self._own_text(label, text, end)
            if found and start < found[-1][1]:
                continue
            if match[1].islower() and not (
                is_marked
                or own
                or (
                    is_stated
                    and not re.match(r" [a-z]{2}", text[end:])
                    and not re.search(r"\w{4}", text[:start])
                )
                or len(words(text)) == 1
            ):
                continue
            if label in ("A", "I") and not (is_marked or own) and _WORD_LIKE.match(text, end):
                continue
            if label.isdecimal() and not (is_marked or own or is_stated or len(words(text)) == 1):
                continue
            if label in self.options:
                found.append((start, own or end, label))
            elif (
                self.wants_several
                and set(label) <= self.options.keys()
                and len(set(label)) == len(label)
            ):
                found += [(start, end, letter) for letter in label]
        return found

    def _spelt_as(self, text: str) -> str | None:
        """Return the option that has just these words."""
        said = words(text) if len(text) < 500 and not self.same_value else None
        named = [label for label, option in self.options.items() if said and words(option) == said]
        return (
            named[0]
            if len(named) == 1
            and named[0].lower() != "".join(said or ())
            and "".join(said or ()).upper() not in self.options
            else None
        )

    def _own_text(self, label: str, text: str, end: int) -> int | None:
        """Return where the option's text ends, if it follows its letter."""
        option = self.options.get(label)
        for start, stop in (
            self.mentions(option, text[end : end + 2 * len(option) + 20]) if option else ()
        ):
            if not re.search(r"\w", re.sub(r"(?i)\b(?:the|an?)\b", "", text[end : end + start])):
                return end + stop
        return None

    def _chain(self, text: str, letters: Sequence[tuple[int, int, str]]) -> tuple[str, int]:
        """Return the pick that opens on the first of `letters`, and where it ends."""
        labels, end = [letters[0][2]], letters[0][1]
        for start, stop, label in letters[1:]:
            gap = text[end:start]
            if _OR.fullmatch(gap) and label not in labels:
                return UNCLEAR, stop
            is_next_sentence = re.search(r"[.;] ", gap) or re.match(
                r" (?:is|was|would|does)\b", text[stop:]
            )
            if not _AND.fullmatch(gap) or (is_next_sentence and "and" not in gap):
                break
            labels, end = [*labels, label], stop
        return self._joined(labels), end

    def _opening(self, text: str, *, is_stated: bool) -> str | None:
        letters = self._letters(text, is_stated=is_stated)
        if not letters or not _BEFORE_A_DIRECT_PICK.fullmatch(text, 0, letters[0][0]):
            return None
        picked, end = self._chain(text, letters)
        if not is_stated and (
            stance.is_dismissed(text, end, self.query)
            or (
                re.match(r" (?!because|since|as\b)[a-z]", text[end:])
                and text[end - 1] != ")"
                and end - letters[0][0] <= 2
            )
        ):
            return None
        # "B. oxygen" is unclear if oxygen is another option.
        rest = words(re.split(r"(?<=\w)[.;](?: |$)", text[end:].lstrip(".:) "))[0])
        rivals = [k for k, option in self.options.items() if rest and words(option) == rest]
        return UNCLEAR if rivals and picked not in rivals and end - letters[0][0] <= 2 else picked

    def _by_letter(self, sentence: str) -> str | None:
        """Return the last pick that a sentence makes in so many words."""
        text, picked, done = plain(sentence), None, 0
        letters = self._letters(text)
        for index, (start, _, _) in enumerate(letters):
            if start < done:
                continue
            labels, done = self._chain(text, letters[index:])
            is_bracketed = re.search(
                rf"\w (?:\({_KIND}?|\(?{_KIND})$", text[:start]
            ) and not re.search(r"\w", text[done:])
            is_bold = (
                re.search(rf"\*\*\W*{_KIND}?\(?{letters[index][2]}\b[^*]*\*\*\W*$", sentence)
                and start > 1
            )
            is_the_subject = start < 10 and _APPROVES_OF_IT.search(text, done) and len(letters) == 1
            is_picked = (
                is_the_subject
                or _PICKS.search(text, max(0, start - 40), start)
                or _APPROVES.match(text, done)
                or is_bracketed
                or is_bold
            )
            is_out = (
                stance.is_denied(text, start)
                or stance.is_dismissed(text, done, self.query)
                or _CONDITION.search(text, 0, start)
            )
            if is_picked and not is_out:
                is_more = picked and labels and self.wants_several
                picked = self._joined(f"{picked}, {labels}".split(", ")) if is_more else labels
        return picked

    def _by_text(self, sentence: str, least_echo: float = 0) -> str | None:
        text = plain(sentence)
        spans = {
            (span, label)
            for label, option in self.options.items()
            for span in self.mentions(option, text)
        }
        # "carbon" within "carbon dioxide" is no mention of its own.
        spans = {
            (s, k)
            for s, k in spans
            if not any(o != s and o[0] <= s[0] and s[1] <= o[1] for o, _ in spans)
        }
        if self.wants_several:
            return (
                self._joined([k for s, k in spans if asserts(text, s, self.query) is not False])
                or None
            )
        stances = {(span, label): asserts(text, span, self.query) for span, label in spans}
        asserted = [place for place, is_said in stances.items() if is_said]
        main = [place for place in asserted if not stance.in_aside(text, place[0][0])] or asserted
        named = {label for _, label in main}
        if len(named) > 1:  # "Plants take in X and give out Y": what follows the question's words
            clause = re.split(r"(?i), | (?:and|but|to|into|from) ", text)[0]
            is_answer = stance.echo(self.query, clause) >= 0.5 and len(clause.split()) > 2
            named = {label for span, label in main if span[1] <= len(clause) and is_answer}
        if None in stances.values() or len(named) != 1:
            return UNCLEAR if main or None in stances.values() else None
        return named.pop() if stance.echo(self.query, text) >= least_echo else None

    def _by_value(self, value: str | None) -> str | None:
        if not value or self.same_value is None:
            return value
        named = [
            k
            for k, option in self.options.items()
            if re.search(r"\d", option) and self.same_value(option, value)
        ]
        return named[0] if len(named) == 1 else None

    def _lines(self, sentences: Sequence[str]) -> list[tuple[str, str]]:
        """Return the letter and the text of each sentence that opens as an option is listed."""
        found = (self._line.match(plain(sentence)) for sentence in sentences)
        return [(m[1].upper(), m.string) for m in found if m and m[1].upper() in self.options]

    def _judged(self, sentences: Sequence[str]) -> str | None:
        """Read a walk through the options, in which each is marked right or wrong."""
        notes, label = dict.fromkeys(self.options, ""), None
        for sentence in sentences:
            label = next((k for k, _ in self._lines([sentence])), label)
            if label:
                notes[label] += f" {sentence}"
        if stance.NEGATION.search(stance.ask_of(self.query)):
            return None
        right = [
            k
            for k, note in notes.items()
            if _FLAGGED.search(note) and not _FLAGGED_WRONG.search(note)
        ]
        right = right or [k for k, note in notes.items() if not _FLAGGED_WRONG.search(note)]
        return (
            self._joined(right)
            if len(right) == 1 or (self.wants_several and len(right) < len(notes))
            else None
        )

    def _is_judged(self, sentence: str) -> bool:
        return bool(_FLAGGED_WRONG.search(sentence) or stance.NEGATION.search(sentence))

    def _is_dismissed(self, label: str, line: str) -> bool:
        letters = self._letters(line)
        return bool(letters) and stance.is_dismissed(line, letters[0][1], self.query)

    def _joined(self, labels: Sequence[str]) -> str:
        return ", ".join(label for label in self.options if label in labels)

    @cached_property
    def _line(self) -> re.Pattern[str]:
        return re.compile(rf"[-*•#\s]*{_KIND}?\(?([A-Z]{{1,2}}|\d\d?|[a-z](?=\)))(?:[).:]| [-–—(])")


_CONDITION = re.compile(r"(?i)\b(?:if|whether|consider|start with|look at)\b[^,]*$")
