"""The options that one sentence picks by their letters."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from pts.runners.grading.canonical.words import plain, words
from pts.runners.grading.comparing import mentions
from pts.runners.grading.finding import stance
from pts.runners.grading.finding.reading import UNCLEAR

_KIND = r"(?i:(?:(?:option|choice|letter|answer|statement)s?|opción|antwort|réponse|选项) ?)"
_LABEL = re.compile(
    r"(?<![A-Za-z\d'°\\^_/-])([A-Z]{1,6}|[a-z]|\d\d?)(?![A-Za-z\d^_]|[-.]\w| ?=[^>])[)\]]?"
)
_OPENS_AS_LISTED = re.compile(
    rf"[-*•#\s✓✔✅❌✗✘]*{_KIND}?\(?([A-Z]{{1,2}}|\d\d?|[a-z](?=\)))(?:[).:]| [-–—(])"
)
_BEFORE_A_DIRECT_PICK = re.compile(
    rf"(?i:\W|the|both|either|most likely|\w+ly|therefore|thus|then|still|indeed|la|{_KIND})*"
)
_PICKS = re.compile(
    r"(?i)(?:\b(?:is|are|it's|that's|be|choose|pick|select|say|guess|go(?:ing)? (?:with|for)|leaves"
    r"|matches|correspond\w* (?:to|with)|points? to|lean\w* towards?|left with|closest to|making"
    r"|so|therefore|thus|hence|is \w+ what|is what|ist|es|est)|[→⇒选是]|=>|->)"
    rf"(?:\W|\b(?:us|with|the|both|either|\w+ly)\b|{_KIND})*$"
)
_APPROVES = re.compile(
    r"(?i)\W*(?:(?:is|are|seems|looks|must be) )?(?:\w+ly |both |all |therefore )?(?:the )?"
    r"(?:only |most )?(?:correct|right|best|true|accurate|appropriate|likely"
    r"|fits|one that fits|remains|it\W*$)(?!\w)"
)
_APPROVES_LATER = re.compile(
    r"(?i)\b(?:(?:it|this|that|which)(?: is|'s| must be)|making it|and is) (?:therefore )?"
    r"(?:the )?(?:best|correct|right|answer)\b"
)
_ENDS_ON_IT = re.compile(rf"(?<!and)(?<!\bor)[\w,%] (?:\({_KIND}?|\(?{_KIND}\(?)$")
_ONLY_CONSIDERS = re.compile(
    r"(?i)\b(?:if|whether|consider|start with|look at|(?:al)?though|while|whereas)\b[^,]*$"
)
_AND = re.compile(rf"(?:\W|\b(?:and|und|y|et|{_KIND})\b|和)*")
_OR = re.compile(
    rf"(?i)\W*(?:{stance.OR}|/|(?:but|though|although)\b.*{stance.MAYBE})"
    rf"(?:\W|{stance.MAYBE}|{_KIND})*"
)
_AS_A_WORD = re.compile(r" (?!(?:is|because|since|as|and|or|seems|fits|are)\b)[a-z]|'")
_MOST_LETTERS = 60


class _Letter(NamedTuple):
    start: int
    end: int
    """Past the option's own text, if that follows."""
    label: str


@dataclass(frozen=True)
class Letters:
    """A pick is its letters in order, as in `A, C`."""

    query: str
    options: Mapping[str, str]
    wants_several: bool

    def opening(self, sentence: str, *, is_stated: bool) -> str | None:
        """Return the pick that a sentence opens on."""
        text = plain(sentence)
        letters = list(self._letters(text, is_stated=is_stated))
        if not letters or not _BEFORE_A_DIRECT_PICK.fullmatch(text, 0, letters[0].start):
            return None
        picked, end = self._pick(text, letters)
        is_alone = end - letters[0].start <= 2
        is_subject = text[end - 1] != ")" and re.match(r" (?!because|since|as\b)[a-z]", text[end:])
        if not is_stated and (
            stance.is_dismissed(text, end, self.query) or (is_alone and is_subject)
        ):
            return None
        # "B. oxygen" is unclear if oxygen is another option.
        rest = words(re.split(r"(?<=\w)[.;](?: |$)", text[end:].lstrip(".:) "))[0])
        rivals = [label for label, option in self.options.items() if rest and words(option) == rest]
        return UNCLEAR if is_alone and rivals and picked not in rivals else picked

    def picked(self, sentence: str) -> str | None:
        """Return the last pick that a sentence makes in so many words."""
        text, picked, end = plain(sentence), None, 0
        letters = list(self._letters(text))
        for index, (start, _, label) in enumerate(letters):
            if start < end:
                continue
            labels, end = self._pick(text, letters[index:])
            is_last = not re.search(r"\w", text[end:])
            is_bold = any(
                re.match(rf"\W*{_KIND}?\(?{label}\b", b) for b in stance.emphasised(sentence)
            )
            is_picked = (
                _PICKS.search(text, max(0, start - 40), start)
                or _APPROVES.match(text, end)
                or (len(letters) == 1 and start < 10 and _APPROVES_LATER.search(text, end))
                or (is_last and (_ENDS_ON_IT.search(text, 0, start) or (is_bold and start > 2)))
            )
            is_ruled_out = (
                stance.is_denied(text, start)
                or stance.is_dismissed(text, end, self.query)
                or _ONLY_CONSIDERS.search(text, 0, start)
            )
            if is_picked and not is_ruled_out:
                is_more = picked and labels and self.wants_several
                picked = self.joined([str(picked), labels]) if is_more else labels
        return picked

    def heading(self, line: str) -> str | None:
        """Return the letter of a line that opens as an option is listed."""
        match = _OPENS_AS_LISTED.match(plain(line))
        return match[1].upper() if match and match[1].upper() in self.options else None

    def joined(self, picks: Iterable[str]) -> str:
        labels = {label for pick in picks for label in pick.split(", ")}
        return ", ".join(label for label in self.options if label in labels)

    def _letters(self, text: str, *, is_stated: bool = False) -> Iterator[_Letter]:
        """Yield what names an option. "A", "I", a small letter and a number are also words."""
        done = 0
        for match in islice(_LABEL.finditer(text), _MOST_LETTERS):
            label, (start, end) = match[1].upper(), match.span()
            own_end = self._end_of_own_text(label, text, end)
            is_marked = match[0] != match[1] or re.search(
                rf"{_KIND}$", text[max(0, start - 12) : start]
            )
            if match[1].islower() or label.isdecimal():
                is_direct = not re.search(r"\w{4}", text[:start]) and not re.match(
                    r" [a-z]{2}", text[end:]
                )
                is_word = not (is_stated and is_direct) and len(words(text)) > 1
            else:
                is_word = label in ("A", "I") and bool(_AS_A_WORD.match(text, end))
            if start < done or (is_word and not is_marked and not own_end):
                continue
            if label in self.options:
                done = own_end or end
                yield _Letter(start, done, label)
            elif self.wants_several and len(set(label) & self.options.keys()) == len(label):
                yield from (_Letter(start, end, letter) for letter in label)

    def _end_of_own_text(self, label: str, text: str, end: int) -> int | None:
        option = self.options.get(label, "")
        for start, stop in mentions(option, text[end : end + 2 * len(option) + 20]):
            if re.fullmatch(r"(?i)\W*(?:(?:the|an?) )?", text[end : end + start]):
                return end + stop
        return None

    def _pick(self, text: str, letters: list[_Letter]) -> tuple[str, int]:
        """Return the pick that opens on the first of `letters`, and where it ends."""
        labels, end = [letters[0].label], letters[0].end
        for start, stop, label in letters[1:]:
            gap = text[end:start]
            if _OR.fullmatch(gap) and label not in labels:
                return UNCLEAR, stop
            opens_a_remark = re.search(r"[.;] ", gap) or re.match(
                r" (?:is|was|would|does)\b", text[stop:]
            )
            if not _AND.fullmatch(gap) or (opens_a_remark and "and" not in gap):
                break
            labels, end = [*labels, label], stop
        return self.joined(labels), end
