"""Gold answers as text. What is not plainly a number stays as it was typed."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from pts.errors import PtsError
from pts.ingest.named_records import Record, is_filled, structure_in, value_of
from pts.schema.values import to_json

_ANSWER_FIELDS = ("text", "value", "aliases", "target")
_FORMULA_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)")
_GROUPED = re.compile(r"[-−]?\d{1,3}([\xa0\u202f\u2009'’]\d{3})+([.,]\d+)?")
_WITH_DECIMAL_COMMA = re.compile(
    r"[-−]?((\d+|\d{1,3}([. ]\d{3})+),\d+([eE][-+]?\d+|\s?%)?|\d{1,3}(\.\d{3}){2,})"
)
_WORTH_A_LOOK = {
    r"(?i)n/?a|nan|null|[-–—?]": "If they mean that there is none, leave them empty.",
    r"\([$€£]?\d[\d.]*\)|\d[\d.,]*-": "If they are negative, write them with a leading minus.",
    r"\d{3}( [1-9]\d\d)+": "Each is a list; if it is one number, write it without spaces.",
    r"\[\s*['\"].*\]": "If each lists several right answers, store it as a list, not as text.",
}


def answers_of(value: Any) -> tuple[str, ...]:
    """Return each acceptable answer as text. SQuAD, TriviaQA and DROP keep theirs in an object."""
    if isinstance(value, dict) and value.keys() & _ANSWER_FIELDS:
        found = answers_of([value.get(key) for key in _ANSWER_FIELDS])
        return tuple(dict.fromkeys(found))
    if isinstance(value, dict) and isinstance(value.get("spans"), list):  # all of them are needed
        date = [value_of(value.get("date"), part) for part in ("day", "month", "year")]
        whole = ", ".join(dict.fromkeys(answers_of(value["spans"]))) or " ".join(answers_of(date))
        return answers_of(value.get("number")) or answers_of(whole)
    if isinstance(value, list):
        return tuple(answer for item in value for answer in answers_of(item))
    if not is_filled(value):
        return ()
    if isinstance(value, float):
        return (format(Decimal(repr(value)).normalize(), "f"),)
    return (to_json(value) if isinstance(value, bool | dict) else str(value).strip(),)


def answers_in(record: Record, column: str | None, delimiter: str | None) -> tuple[str, ...]:
    """Return the same, less the number format of a spreadsheet that saved a CSV file."""
    cell = value_of(record, column)
    spelt = structure_in(cell)
    is_known = isinstance(spelt, dict) and spelt.keys() & {*_ANSWER_FIELDS, "spans"}
    answers = answers_of(spelt if is_known else cell)
    for answer in filter(_FORMULA_ERROR.fullmatch, answers if delimiter else ()):
        raise PtsError(
            f"its {column} is the spreadsheet error {answer}; mend it, or leave it empty"
        )
    return tuple(_unformatted(a, delimiter) for a in answers) if delimiter else answers


def notes_on(answers: Sequence[str]) -> Iterator[str]:
    for pattern, advice in _WORTH_A_LOOK.items():
        if found := [answer for answer in answers if re.fullmatch(pattern, answer)]:
            count = f"{len(found)} gold answers, such as {found[0]!r},"
            yield f"{count} are graded as they stand. {advice}"


def _unformatted(cell: str, delimiter: str) -> str:
    """A file with semicolons comes from a locale with decimal commas."""
    if _GROUPED.fullmatch(cell):
        cell = re.sub(r"[\s'’]", "", cell)
    if delimiter != ";":
        return cell
    if re.fullmatch(r"[-−]?[1-9]\d{0,2}[.,]\d{3}", cell):
        raise PtsError(
            f"in a file with semicolons, {cell} may have decimals or thousands; "
            "write it without the separator, or with a fourth decimal"
        )
    return (
        re.sub("[. ]", "", cell).replace(",", ".") if _WITH_DECIMAL_COMMA.fullmatch(cell) else cell
    )
