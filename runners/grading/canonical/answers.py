"""One name for all the spellings of an answer, by which views count the distinct ones."""

import re
from functools import lru_cache

from pts.runners.grading.canonical.formulas import as_latex, parts_of, result_of
from pts.runners.grading.canonical.numbers import quantity
from pts.runners.grading.canonical.words import words

_PROSE = re.compile(r"[\w '.’-]*[^\W\d_]{3}[\w '.’-]*")


@lru_cache(maxsize=4096)
def canonical_answer(answer: str | None) -> str | None:
    """A number's unit is left out, since a question's replies name it or not at random."""
    if answer is None:
        return None
    values = [result_of(part.spellings[0]) for part in parts_of(answer) if part.spellings]
    return ", ".join(map(_canonical, values)) or answer


def _canonical(value: str) -> str:
    if number := quantity(value):
        return f"{number.value}{'%' * number.is_percent}"
    if _PROSE.fullmatch(value):
        return " ".join(words(value)) or value
    return re.sub(r"\^\{(\w)\}", r"^\1", as_latex(value).replace(" ", ""))
