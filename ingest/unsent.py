"""Stops a run whose questions would reach the model without a part that they need."""

import re
from collections.abc import Collection, Iterator, Sequence
from statistics import median
from typing import Any

from pts.errors import PtsError
from pts.ingest.entries import column_name
from pts.ingest.named_records import NamedRecords, is_filled
from pts.ingest.prompts import AFTER_THE_QUESTION, text_of

_MEDIA = re.compile(r"(?:decoded_)?(?:image|img|audio|video)s?(?:_?\d+|_path|_url)?")
# Words in the name of a column that is about the answer or the record, and no part of the question.
_ASIDE = re.compile(
    r"answer|solution|target|gold|truth|label|explan|explain|rational|reason|\bcot\b|thought|think"
    r"|response|output|completion|generat|predict|chosen|rejected|attempt|trace|proof|steps?\b"
    r"|equation|formula|program|decompos|\bexp\b|support|feedback|comment|notes?\b|remark|review"
    r"|valid|revis|writer|author|canary|licen[cs]e|source|citation|\burl|\bid\b|uid|meta|info\b|tags?\b"
    r"|categor|topic|subject|domain|type|level|difficult|title|original|translat|tests?\b|reward"
)
# Chinese and Japanese have no spaces, and about two characters to a word.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")
_PROSE_WORDS = 6

Asked = tuple[str, tuple[str, ...]]
"""All the text that is sent for a question, and its answers."""


def refuse_unsent(
    records: NamedRecords, asked: Sequence[Asked], used: Collection[str], joined: Sequence[str]
) -> None:
    """`asked` has each record's question. Of the `used` columns, `joined` go beside it."""
    taken = {column_name(column.partition(".")[0]) for column in used}
    before = "".join(f"{{{c}}}\\n" for c in joined if column_name(c) not in AFTER_THE_QUESTION)
    after = "".join(f"\\n{{{c}}}" for c in joined if column_name(c) in AFTER_THE_QUESTION)
    as_it_is = f"--prompt-template '{before}{{question}}{after}'"
    for column in (c for c in records.columns if column_name(c) not in taken):
        name, cells = column_name(column), records.values(column)
        if _MEDIA.fullmatch(name) and any(map(is_filled, cells)):
            raise PtsError(
                f"the column {column!r} of {records.name} holds more than text, and only text "
                f"reaches the model.\nIf the questions stand without it, pass {as_it_is}"
            )
        if not _ASIDE.search(name.replace("_", " ")) and (
            reason := _why_needed([text_of(_without_asides(cell)) for cell in cells], asked)
        ):
            raise PtsError(
                f"the column {column!r} of {records.name} {reason}, and would not reach the model."
                f"\nPlace it with --prompt-template '{before}{{{column}}}\\n{{question}}{after}', "
                f"or leave it out with {as_it_is}"
            )
    for problem in _other_problems(records, asked, joined):
        raise PtsError(f"in {records.name}, {problem}.\nIf that is as meant, pass {as_it_is}")


def _other_problems(
    records: NamedRecords, asked: Sequence[Asked], joined: Sequence[str]
) -> Iterator[str]:
    marks = {text_of(mark).lower() for mark in records.values(records.find(["label", "correct"]))}
    if marks in ({"0", "1"}, {"false", "true"}) and len({t for t, _ in asked}) < len(set(asked)):
        yield "a question has a row for each candidate answer; keep only the right ones"
    for column in joined if records.delimiter else ():
        first, *others = map(is_filled, records.values(column))
        if first and not all(others) and column_name(column) not in AFTER_THE_QUESTION:
            yield f"some rows have no {column}, as under merged cells; repeat it in each row"


def _without_asides(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {key: own for key, own in cell.items() if not _ASIDE.search(key.replace("_", " "))}
    return cell


def _why_needed(cells: Sequence[str], asked: Sequence[Asked]) -> str | None:
    rows = list(zip(cells, asked, strict=True))
    new = [cell for cell, (text, _) in rows if cell and cell not in text]
    restating = sum(text.partition("\n")[0].strip() in cell for cell, (text, _) in rows)
    if not new or restating > len(new) / 2:
        return None
    if median(len(_WORD.findall(cell)) for cell in new) >= _PROSE_WORDS:
        return "holds text"
    texts, with_cell = {text for text, _ in asked}, {(cell, text) for cell, (text, _) in rows}
    if 2 * len(texts) <= len(set(asked)) <= len(with_cell):
        return "tells apart rows that have one question and different answers"
    return None
