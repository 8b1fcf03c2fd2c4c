"""Says whether an answer is the gold one. Both come in their canonical forms.

Two plain numbers are compared here, which is exact and far faster than math-verify.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

from pts.runners.grading.canonical.formulas import Part, as_latex, is_equation, parts_of, result_of
from pts.runners.grading.canonical.numbers import Quantity, clock_times, quantity
from pts.runners.grading.canonical.words import FUNCTION_WORDS, Word, stem, words, words_in
from pts.runners.grading.symbolic import are_equal

TOLERANCE = Fraction(1, 10**6)

_T = TypeVar("_T")
_IN_ORDER = re.compile(
    r"(?i)(?<!any )\border\b(?! to)|\b(?:sort|arrange|rank|sequence|respectively|ascending)"
    r"|\b(?:descending|chronolog|alphabetical|\w+est (?:first|to \w+est))"
)
_MAKES_ANOTHER_NAME = {"new", "north", "south", "east", "west", "northern", "southern", "non"}
_PERSON = re.compile(r"(?:[A-Z][\w.'-]* (?:(?!and)[a-z]{2,3} )?){1,3}[A-Z][a-z]\w+(?:,? [JS]r\.?)?")
_PLACES = set(map(stem, ["where", "city", "town", "country", "state", "capital", "island"]))
_TITLES = {"sir", "president", "dr", "king", "queen", "general", "jr", "sr"}
_KINDS_OF_PLACE = {"mount", "lake", "river", "ocean"}


def order_matters(query: str) -> bool:
    return bool(_IN_ORDER.search(query))


@lru_cache(maxsize=4096)
def same_value(
    gold: str, answer: str, *, in_order: bool = False, tolerance: Fraction = TOLERANCE
) -> bool:
    expected, given = parts_of(gold), parts_of(answer)
    if len(expected) == len(given):
        return _paired(expected, given, lambda a, b: _same_part(a, b, tolerance), in_order)
    # One side may be a set, a tuple or a union of what the other lists.
    sides = [[result_of(p.spellings[0]) for p in side if p.spellings] for side in (expected, given)]
    whole = min(sides, key=len)
    if len(whole) != 1 or not re.search(r"[(\[{].*,", whole[0]):
        return False
    gold, answer = (", ".join(map(as_latex, side)) for side in sides)
    return are_equal(gold, answer)


def same_quantity(gold: Quantity, given: Quantity, tolerance: Fraction = TOLERANCE) -> bool:
    """25% answers both "what percent" and "what share". A unit counts if both sides have one."""
    pairs = [(gold.value, given.value)]
    if gold.is_percent != given.is_percent:
        pairs.append((gold.value / 100**gold.is_percent, given.value / 100**given.is_percent))
    elif gold.measure and given.measure and gold.measure.kind == given.measure.kind:
        pairs = [(gold.value, given.measure.convert(given.value, to=gold.measure))]
    # Below 0.1 the slack shrinks with the value, or every tiny answer would equal zero.
    return any(abs(a - b) <= tolerance * min(Fraction(1), abs(a) * 10) for a, b in pairs)


def restates(first: str, second: str) -> bool:
    """Say whether a value says another again: rounded, as a percentage, or in another unit."""
    a, b = quantity(result_of(first)), quantity(result_of(second))
    if a is None or b is None:
        is_rounding = (a or b) and re.search(r"\d\.\d", first if a else second)
        return bool(is_rounding or clock_times(first) & clock_times(second))
    is_fraction = [bool(re.search("/|frac", text)) for text in (first, second)]
    is_a_decimal = a.value.denominator > 1 and is_fraction[0] != is_fraction[1]
    return same_quantity(a, b, Fraction(1, 100) if is_a_decimal else TOLERANCE)


def mentions(gold: str, sentence: str, query: str = "") -> list[tuple[int, int]]:
    """Return where a plain sentence names the gold phrase, whether or not it asserts it.

    It may leave out what the question supplies ("the Pacific", for which ocean), or give a person
    by surname. Unless the question asks for an order, a list may come in any.
    """
    said, wanted = words_in(sentence), words(gold)
    if found := list(_runs(wanted, said)):
        return found
    opposite = re.fullmatch(r"(?:in|im|un|ir|il)(\w{4,})", " ".join(wanted))
    if opposite and opposite[1] in words(query):
        return list(_runs(["not", opposite[1]], said))
    asked = {stem(word) for word in words(query)} | _KINDS_OF_PLACE if query else set()
    core = [word for word in wanted if stem(word) not in asked and word not in FUNCTION_WORDS]
    shorter = [core] if core and " ".join(core) in " ".join(wanted) else []
    if asked and asked.isdisjoint(_PLACES) and _PERSON.fullmatch(gold):
        names = [word for word in wanted if word[1:] and word not in ("jr", "sr")]
        shorter += [names, names[-1:]]
        initials = {word for word in wanted if not word[1:]}
        said = [w for w in said if w.text in names or (w.text[1:] and w.text[0] not in initials)]
    for form in shorter:
        if found := [
            run for run in _runs(form, said) if _stands_alone(run, sentence, asked | {wanted[0][0]})
        ]:
            return found
    items = [words(item) for item in re.split(r",? and |, ", gold)]
    runs = [next(_runs(item, said), None) for item in items if items[1:]]
    if runs and all(runs) and not order_matters(query):
        return [(min(run[0] for run in runs if run), max(run[1] for run in runs if run))]
    return []


def _paired(
    expected: Sequence[_T], given: Sequence[_T], same: Callable[[_T, _T], bool], in_order: bool
) -> bool:
    remaining = list(given)
    for part in expected:
        match = next((g for g in remaining[: 1 if in_order else None] if same(part, g)), None)
        if match is None:
            return False
        remaining.remove(match)
    return bool(expected)


def _same_part(gold: Part, given: Part, tolerance: Fraction) -> bool:
    if len(gold.name) == len(given.name) == 1 and gold.name != given.name:
        return False
    as_percent = [s for s in given.spellings if "%" in s and "%" in "".join(gold.spellings)]
    return any(
        _same_spelling(a, b, tolerance, is_named=bool(gold.name))
        for a in gold.spellings
        for b in as_percent or given.spellings
    )


def _same_spelling(gold: str, answer: str, tolerance: Fraction, *, is_named: bool) -> bool:
    # `x = 5` means 5, but `x + y = 1` is an equation, and `y = 2x` may be either.
    if not is_equation(gold) or (is_named and quantity(result_of(gold))):
        gold, answer = result_of(gold), result_of(answer)
    expected, given = quantity(gold), quantity(answer)
    if expected and given:
        return same_quantity(expected, given, tolerance)
    if clock_times(gold) and clock_times(answer):  # which math-verify would divide
        return not clock_times(gold).isdisjoint(clock_times(answer))
    if re.search(r"\d:00|\d ?[ap]\.?m\b", gold + answer):
        hour = expected or given
        return hour is not None and int(hour.value * 60) in clock_times(
            answer if expected else gold
        )
    gold, answer = as_latex(gold), as_latex(answer)
    return gold.replace(" ", "") == answer.replace(" ", "") or are_equal(gold, answer)


def _runs(wanted: Sequence[str], said: Sequence[Word]) -> Iterator[tuple[int, int]]:
    """Yield each run of the wanted words. Spaces and hyphens between letters make no difference."""
    joined = stem("".join(wanted))
    for start in range(len(said) if wanted else 0):
        is_adjacent = start and said[start].start - said[start - 1].end == 1
        if is_adjacent and said[start - 1].text in _MAKES_ANOTHER_NAME:
            continue
        text = ""
        for count, word in enumerate(said[start : start + len(wanted) + 2], start=1):
            text += word.text
            if stem(text) == joined and (count == len(wanted) or not re.search(r"\d", text)):
                following = said[start + count : start + count + 1]
                if not any(_goes_on(text, word.text) for word in following):
                    yield said[start].start, word.end
                break


def _goes_on(name: str, following: str) -> bool:
    """Say whether the next word makes another name of it, as in north-west."""
    return name in ("north", "south") and following in ("east", "west")


def _stands_alone(run: tuple[int, int], sentence: str, asked: set[str]) -> bool:
    """Say whether a shortened name is not part of another, as Adams is of Samuel Adams."""
    before = re.search(r"(?:^|\s)([A-Z][\w']*)\.?(?: ?[A-Z]\.)* $", sentence[: run[0]])
    after = re.match(r" ([A-Z]\w*)", sentence[run[1] :])
    known = FUNCTION_WORDS | _KINDS_OF_PLACE | _TITLES
    return all(
        name is None or name[1].lower() in known or stem(name[1].lower()) in asked
        for name in (before, after)
    )
