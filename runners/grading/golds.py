"""What a gold answer says, apart from how its dataset wraps it, and what kind of answer it is."""

import re
from functools import lru_cache

from pts.runners.grading.canonical.formulas import parts_of, result_of
from pts.runners.grading.canonical.number_words import in_one_unit
from pts.runners.grading.canonical.numbers import FUNCTIONS, clock_times, measure_of, quantity
from pts.runners.grading.canonical.text import tidy, undecorated
from pts.runners.grading.canonical.words import FUNCTION_WORDS, words
from pts.runners.grading.finding.reading import answering_part, final_answer
from pts.runners.grading.finding.sentence_values import Wanted
from pts.runners.grading.finding.statements import statements
from pts.runners.grading.finding.values import Values

_LONGEST_PHRASE = 8
# H2O, C++, 7UP, 2nd, the 1990s or a date.
_NAME_OR_DATE = re.compile(r"[A-Z][\w-]*[+#]*|\d+(?:[A-Z]+|st|nd|rd|th|s)|\d+([-/.])\d+\1\d+")
_WORD = re.compile(
    rf"(?<![\\\w{{])(?!(?:{FUNCTIONS}|and|or|inf)\b)[^\W\d_]{{2,}}(?![\w^])|[^\x00-\u2fff]"
)


@lru_cache(maxsize=4096)
def gold_text(answer: str) -> str:
    """Return the answer that a worked solution marks, or else all of it, without markup."""
    text = answering_part(answer) or tidy(answer)
    marked = statements(text)
    boxes = [statement for statement in marked if statement.is_boxed]
    return undecorated((boxes or marked)[-1].text if marked else text) or answer.strip()


@lru_cache(maxsize=4096)
def gold_values(answer: str) -> tuple[str, ...]:
    """Return the value of a gold answer. `2,5` and `1 250` may each be one number or two."""
    text = in_one_unit(gold_text(answer))
    if not _is_value(text) and _WORD.search(text):
        return (final_answer(answering_part(answer), Values(Wanted())) or text,)
    text = re.sub(r"^\(([^(),]*)\)$", r"\1", text).removesuffix(".")
    if re.fullmatch(r"-?\d+,\d{1,2}", text):
        return text, text.replace(",", ".")
    if re.fullmatch(r"-?[\d.]+(?: -?[\d.]+)+", text):
        listed, joined = text.replace(" ", ", "), text.replace(" ", "")
        if re.fullmatch(r"-?\d{1,3}(?: \d{3})+(?:\.\d+)?", text):
            if " 0" in text:
                return (joined,)
            return (listed, joined) if text.index(" ") < 3 else (listed,)
        return (listed,)
    return (text,)


def is_mathematical(answer: str) -> bool:
    """Say whether a gold answer is numbers or a formula, or a solution that marks such."""
    text = in_one_unit(gold_text(answer))
    if _NAME_OR_DATE.fullmatch(text):
        return False
    is_formula = not _WORD.search(text) or re.search(r"\\[a-z]{2}", text)
    return _is_value(text) or bool(is_formula and re.search(r"[\d\\]|\w ?[\^=+<>]|[=+] ?\w", text))


def is_phrase(answer: str, query: str) -> bool:
    """Say whether a right reply would give these very words, as it would not a long explanation."""
    said = words(gold_text(answer))
    is_list = sum(word in FUNCTION_WORDS for word in said) <= 1
    return (
        len(said) <= _LONGEST_PHRASE
        or is_list
        or sorted(said) == sorted(word for word in words(query.rpartition(":")[2]) if word in said)
    )


def _is_value(text: str) -> bool:
    """Say whether it is plain numbers or times. `12 Angry Men` is a name."""
    values = [result_of(part.spellings[0]) for part in parts_of(text) if part.spellings]
    units = [number.unit if (number := quantity(value)) else None for value in values]
    return bool(values) and all(
        clock_times(value) or (values[1:] and re.fullmatch(r"\([-\d., ]+\)", value))
        if unit is None
        else measure_of(unit) or (len(unit.split()) <= 3 and not re.search(r"[A-Z][a-z]{2}", unit))
        for value, unit in zip(values, units, strict=True)
    )
