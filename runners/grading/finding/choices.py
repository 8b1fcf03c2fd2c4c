"""Finds the options that a reply picks: by their letters, or else by their texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pts.runners.grading.canonical.words import plain, words
from pts.runners.grading.comparing import mentions, same_value
from pts.runners.grading.finding import stance
from pts.runners.grading.finding.letters import Letters
from pts.runners.grading.finding.prose import GIVES_UP, Prose, prose_of
from pts.runners.grading.finding.reading import UNCLEAR, final_answer
from pts.runners.grading.finding.statements import Statement
from pts.runners.grading.finding.values import Values

_MARKED_RIGHT = re.compile(
    r"(?i)[✓✔✅]|(?<!not )(?<!n't )\b(?:correct|yes|true)\b(?! only| for| but)"
)
_MARKED_WRONG = re.compile(r"(?i)[❌✗✘]|\b(?:incorrect|wrong|false|not correct)\b")
_CLAUSE_END = re.compile(r"(?i)[,;] | (?:and|but|to|into|from|while) ")
_SUMS_UP = re.compile(r"(?i)(?:all|none|both) of (?:the above|these)")
_LONGEST_STATED = 6


@dataclass(frozen=True)
class Choices:
    letters: Letters
    values: Values | None
    """Given if the options are mathematics."""

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        letters = self.letters
        if statement.is_boxed and earlier and earlier[-1].is_boxed:
            gap = plain(text[earlier[-1].end : statement.start])
            if re.fullmatch(r"[ ,]*(?:and|or)?", gap):
                both = f"{earlier[-1].text} {gap or ','} {statement.text}"
                return self.stated(earlier[-1]._replace(text=both), earlier[:-1], text)
        lines = (statement.passage.strip() or statement.text).partition("\n\n")[0].split("\n")
        if letters.wants_several and lines[1:] and (listed := self._listed(lines)):
            return listed
        opening = self._spelt_as(statement.text) or letters.opening(lines[0], is_stated=True)
        if (picked := _first([opening, letters.picked(statement.text)])) is not None:
            return picked
        if statement.is_heading and len(statement.text.split()) > _LONGEST_STATED:
            return self.implied(prose_of(statement.passage))
        if self.values:
            return self._by_value(self.values.stated(statement, earlier, text))
        return self._by_text(statement.text)

    def implied(self, prose: Prose) -> str | None:
        letters, sentences = self.letters, prose.sentences
        if not sentences:
            return None
        lines = [line for line in prose.text.split("\n") if line.strip()]
        items = max(
            lines, sentences, key=lambda units: sum(bool(letters.heading(u)) for u in units)
        )
        headed = [item for item in items if letters.heading(item)]
        walks_through = len(set(map(letters.heading, headed))) > 1
        rest = [s for s in sentences if not (walks_through and letters.heading(s))]
        closing = (
            letters.opening(lines[-1], is_stated=False) if len(words(lines[-1])) == 1 else None
        )
        opening = (
            None
            if self._opens_on_a_list(prose, items)
            else letters.opening(sentences[0], is_stated=False)
        )
        found = _first([self._spelt_as(prose.text), closing, self._picked(prose, rest, opening)])
        if found is not None:
            return found
        if GIVES_UP.search(sentences[-1]) and sentences[1:] and not self._by_text(sentences[-1]):
            return UNCLEAR
        if opening is not None:
            return opening
        if prose.is_cut:
            is_direct = stance.echo(letters.query, sentences[0]) >= 0.5 and not walks_through
            return self._by_text(sentences[0]) if is_direct else None
        marked = self._marked(items) if walks_through else None
        if walks_through and letters.wants_several and not any(map(_MARKED_WRONG.search, headed)):
            marked = marked or self._listed(headed)
        alone = (
            letters.opening(headed[0], is_stated=False) if headed and not walks_through else None
        )
        return _first([marked, alone]) or self._without_letters(items, rest)

    def _picked(self, prose: Prose, sentences: Sequence[str], opening: str | None) -> str | None:
        """Return the last pick in so many words. An opening one yields only to the last words."""
        letters = self.letters
        picks = [(s, picked) for s in sentences if (picked := letters.picked(s)) is not None]
        if not picks:
            return None
        sentence, last = picks[-1]
        doubted = {picked for s, picked in picks[-3:] if stance.DOUBTED.search(s)}
        if len(doubted) > 1 and last in doubted:
            return UNCLEAR
        if stance.CONCLUDES.search(sentence):
            return last
        is_the_end = sentence == prose.sentences[-1] and not sentence[-1].isalnum()
        gives_up = not is_the_end and GIVES_UP.search(prose.sentences[-1])
        if prose.is_cut or gives_up or (opening and not is_the_end):
            return None
        return letters.joined(picked for _, picked in picks) if letters.wants_several else last

    def _opens_on_a_list(self, prose: Prose, items: Sequence[str]) -> bool:
        """Say whether a reply's first letter only begins its walk through the options."""
        first, *others = map(self.letters.heading, items)
        if not first or not any(other not in (None, first) for other in others):
            return False
        is_apart = prose.text.strip().startswith(f"{items[0].strip()}\n\n")
        is_judged = _MARKED_WRONG.search(items[0]) or stance.NEGATION.search(items[0])
        is_followed = others[0] and (first == next(iter(self.letters.options)) or not is_apart)
        return bool(is_judged or is_followed)

    def _marked(self, items: Sequence[str]) -> str | None:
        """Read a walk through the options, in which each is marked right or wrong."""
        letters, label = self.letters, None
        notes = dict.fromkeys(letters.options, "")
        for item in items:
            if label := letters.heading(item) or label:
                notes[label] += f" {item}"
        standing = [label for label, note in notes.items() if not _MARKED_WRONG.search(note)]
        right = [label for label in standing if _MARKED_RIGHT.search(notes[label])] or standing
        is_one = len(right) == 1 or (letters.wants_several and len(right) < len(notes))
        is_reversed = stance.NEGATION.search(stance.ask_of(letters.query))
        return letters.joined(right) if is_one and not is_reversed else None

    def _without_letters(self, items: Sequence[str], sentences: Sequence[str]) -> str | None:
        query = self.letters.query
        below = [item for item in items if not item.rstrip("* ").endswith(":")]
        if self.letters.wants_several and below[1:] and (listed := self._listed(below)):
            return listed
        if self.values:
            return self._by_value(final_answer("\n".join(sentences), self.values))
        concluding = [s for s in sentences[-3:] if stance.CONCLUDES.match(s)]
        ends = [*(concluding or sentences)[-1:], *sentences[:1]]
        closes = ends and stance.CONCLUDES.search(ends[0])
        if ends and not closes and stance.echo(query, ends[1]) >= stance.echo(query, ends[0]):
            ends.reverse()
        return _first(list(map(self._by_text, ends)))

    def _listed(self, lines: Sequence[str]) -> str | None:
        """Return the options of lines that each give one, unless they give them all."""
        labels = [self.letters.heading(line) or self._spelt_as(line) or "" for line in lines]
        is_pick = labels and all(labels) and len(labels) < len(self.letters.options)
        return self.letters.joined(labels) if is_pick else None

    def _spelt_as(self, text: str) -> str | None:
        """Return the option that has just these words, unless they are also a letter."""
        options = self.letters.options
        said = words(text) if len(text) < 500 and not self.values else []
        named = [label for label, option in options.items() if said and words(option) == said]
        return named[0] if len(named) == 1 and "".join(said).upper() not in options else None

    def _by_text(self, sentence: str) -> str | None:
        letters, text = self.letters, plain(sentence)
        spans = {s: k for k, option in letters.options.items() for s in mentions(option, text)}
        whole = stance.outermost(list(spans))
        stances = {span: stance.asserts(text, span, letters.query) for span in whole}
        if letters.wants_several:
            return letters.joined(spans[s] for s in whole if stances[s] is not False) or None
        if None in stances.values():
            return UNCLEAR
        asserted = [span for span in whole if stances[span]]
        asserted = [span for span in asserted if not stance.in_aside(text, span[0])] or asserted
        asserted = [s for s in asserted if _SUMS_UP.match(text, s[0])] or asserted
        if len({spans[span] for span in asserted}) > 1:
            start, end = _answering_clause(text, letters.query)
            named = {spans[span] for span in asserted if start <= span[0] < end}
            return named.pop() if len(named) == 1 else UNCLEAR
        return spans[asserted[0]] if asserted else None

    def _by_value(self, value: str | None) -> str | None:
        if not value:
            return value
        options = self.letters.options.items()
        named = [k for k, text in options if re.search(r"\d", text) and same_value(text, value)]
        return named[0] if len(named) == 1 else None


def _answering_clause(text: str, query: str) -> stance.Span:
    """Return the clause that takes up the question, or the last of a sentence that concludes."""
    cuts = [0, *(cut.end() for cut in _CLAUSE_END.finditer(text)), len(text)]
    clauses = [(a, b) for a, b in pairwise(cuts) if len(text[a:b].split()) > 2]
    best = max(reversed(clauses), key=lambda c: stance.echo(query, text[slice(*c)]), default=(0, 0))
    is_clear = stance.echo(query, text[slice(*best)]) >= 0.5
    return (
        best if is_clear else clauses[-1] if clauses and stance.CONCLUDES.search(text) else (0, 0)
    )


def _first(found: Sequence[str | None]) -> str | None:
    return next((answer for answer in found if answer is not None), None)
