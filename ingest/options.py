"""Multiple-choice options that a dataset keeps apart from its questions."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pts.errors import PtsError, brief
from pts.ingest.answers import answers_of
from pts.ingest.entries import column_name
from pts.ingest.labels import LABELS, labels_named, listed_options
from pts.ingest.named_records import NamedRecords, Record, is_filled, structure_in, value_of
from pts.schema.ids import derive_seed

Options = dict[str, str]
"""The text of each, by the label that its dataset gives it."""

_LISTS = (
    *("choices", "options", "answer_choices", "answer_options", "endings", "candidates"),
    *("multiple_choice_targets", "question.choices", "mc1_targets", "target_scores"),
)
_ONE_OPTION = re.compile(
    r"(|(?:mc_)?(?:option|choice|answer)|ans|ending|op|opt|sol)_?\(?([a-z]|\d{1,2})[).]?"
)
_WRONG_OPTIONS = re.compile(
    r"(?:(?:incorrect|wrong)_?(?:answer|option|choice)?|distractor)s?_?(\d*)"
)
_BY_CHANCE = 4
"""So many indices may each happen to be the text of an option too."""
_INDEX = re.compile(r"\d+(?:\.0+)?")


@dataclass(frozen=True)
class OptionColumns:
    """Where a source has its options: all in one column, one in each, or only the wrong ones."""

    listed: str | None = None
    apart: Sequence[tuple[str, str]] = ()
    """Each label, with its column."""
    wrong: Sequence[str] = ()

    @classmethod
    def of(cls, records: NamedRecords, answer_key: str | None) -> Self:
        if listed := records.find(_LISTS):
            return cls(listed=listed)
        columns = [column for column in records.columns if column != answer_key]
        wrong = {c: m[1] for c in columns if (m := _WRONG_OPTIONS.fullmatch(column_name(c)))}
        # A lone column of wrong answers is for --wrong-key, unless the gold one is named to match.
        if answer_key and (any(wrong.values()) or (wrong and "correct" in answer_key.lower())):
            return cls(wrong=list(wrong))
        groups: dict[str, dict[str, str]] = {}
        for column in columns:
            if match := _ONE_OPTION.fullmatch(column_name(column)):
                groups.setdefault(match[1], {}).setdefault(match[2].upper(), column)
        golds = [gold for value in records.values(answer_key) for gold in answers_of(value)]
        for prefix, group in groups.items():
            apart = sorted(group.items(), key=lambda item: item[0].zfill(2))
            if not {"A", "B"} <= group.keys() and not {"1"} < group.keys() & {"0", "1", "2"}:
                continue
            # Columns `a` and `b` may be a sum's terms, and `answer_1` a second right answer.
            is_named = prefix and not (prefix.startswith("ans") and "1" in group)
            if is_named or (not prefix and "A" in group.get("A", "")) or _mostly_name(golds, group):
                return cls(apart=[item for item in apart if item[0] in _run_of(list(dict(apart)))])
        return cls()

    @property
    def columns(self) -> list[str]:
        return [*filter(None, [self.listed]), *dict(self.apart).values(), *self.wrong]

    def read(self, record: Record, answers: Sequence[str], seed: int) -> Options:
        if self.wrong:
            wrong = answers_of([structure_in(value_of(record, column)) for column in self.wrong])
            texts = sorted({*answers, *wrong}) if answers and wrong else []
            random.Random(derive_seed(seed, texts, str(next(iter(record.values()))))).shuffle(texts)
            return dict(zip(LABELS, texts, strict=False))
        if self.listed:
            return _listed(value_of(record, self.listed))
        return _labelled({label: value_of(record, column) for label, column in self.apart})


def first_index(rows: Sequence[tuple[Any, Options]], *, is_typed: bool) -> int | None:
    """Return the number that names the first option, or None if the answers are not indices.

    It is decided for a whole source of (answer, options), as `2` can be an index or a text.
    Unless the source `is_typed`, a number's being text says nothing.
    """
    pairs = [(gold, options) for value, options in rows if options for gold in answers_of(value)]
    if not pairs or not all(_INDEX.fullmatch(gold) for gold, _ in pairs):
        return None
    numbers = [(int(float(gold)), options) for gold, options in pairs]
    if all(str(number) in options for number, options in numbers):
        return None
    misfits = [sum(not first <= n < len(o) + first for n, o in numbers) for first in (0, 1)]
    first = misfits.index(min(misfits))
    strangers = sum(not labels_named(_whole(gold), options) for gold, options in pairs)
    if misfits[first] > strangers:
        return None
    is_text = all(isinstance(value, str) and "." not in value for value, o in rows if o and value)
    are_both = misfits[first] == strangers and (is_text or first or len(pairs) > _BY_CHANCE)
    if are_both and not (is_typed and is_text):
        if any(list(o.values())[n - first :][:1] != [str(n)] for n, o in numbers):
            raise PtsError(
                "its answers may be the options' texts or their indices; write them as letters"
            )
    elif is_text and not are_both and misfits[0] == misfits[1]:
        raise PtsError("its answers may count the options from 0 or from 1; write them as letters")
    return None if are_both else first


def marked_options(value: Any, options: Options) -> list[str] | None:
    """Read a gold answer that has a 0 or a 1 for each option. Return the labels with a 1."""
    marks = structure_in(value)
    if isinstance(marks, dict):
        marks = marks.get("labels", list(marks.values()))
    is_marked = isinstance(marks, list) and len(marks) == len(options) > 1
    if is_marked and all(mark in (0, 1) for mark in marks):
        return [label for label, mark in zip(options, marks, strict=True) if mark]
    return None


def are_texts(rows: Sequence[tuple[Any, Options]]) -> bool:
    """Say whether the answers are the options' texts, even one that is also a label: vitamin C."""
    pairs = [(gold, options) for value, options in rows if options for gold in answers_of(value)]
    is_each = all(gold in options.values() for gold, options in pairs)
    return is_each and any(gold not in options for gold, options in pairs)


def with_options(query: str, options: Options) -> str:
    """Return the question with its options below it, unless it lists them already."""
    own, lettered = listed_options(query), dict(zip(LABELS, options.values(), strict=False))
    if all(
        text and own.get(label, "").startswith(text.partition("\n")[0])
        for label, text in lettered.items()
    ):
        return query
    return f"{query}\n{as_lines(options)}"


def as_lines(options: Options) -> str:
    return "\n".join(f"{k}. {text}" for k, text in zip(LABELS, options.values(), strict=False))


def as_letters(
    answers: Sequence[str], options: Options, first: int | None, *, by_text: bool
) -> tuple[str, ...]:
    """Return the gold answer as letters. Several are one answer: all of them are to be picked."""
    letters, chosen = dict(zip(options, LABELS, strict=False)), set[str]()
    for answer in answers:
        if first is not None:
            index = int(float(answer)) - first
            named = set(list(options)[index : index + 1] if index >= 0 else ())
        elif by_text:
            named = {label for label, text in options.items() if text == answer}
        else:
            named = set(labels_named(answer, options) or labels_named(_whole(answer), options))
        own = {letters[label] for label in named} or (
            labels_named(answer, dict.fromkeys(letters.values(), "")) if first is None else ()
        )
        if not own:
            raise PtsError(f"its answer {brief(answer)} is no option's letter, text or index")
        chosen.update(own)
    return (", ".join(letter for letter in letters.values() if letter in chosen),) if chosen else ()


def _listed(cell: Any) -> Options:
    value = structure_in(cell)
    if isinstance(value, dict) and isinstance(value.get("text"), list):  # as ARC has them
        value = dict(zip(value.get("label") or LABELS, value["text"], strict=False))
    elif isinstance(value, dict) and isinstance(value.get("choices"), list):  # TruthfulQA
        value = value["choices"]
    elif isinstance(value, dict) and "A" not in value and all(v in (0, 1) for v in value.values()):
        value = list(value)  # BIG-bench scores each option
    elif isinstance(value, str):
        value = listed_options(value) or re.split(r"\n|\|", value) if value.strip() else []
    if isinstance(value, list | tuple):
        if len(value) > len(LABELS):
            raise PtsError(f"it has {len(value):,} options, and the most is {len(LABELS)}")
        value = dict(map(_item, LABELS, value))
    options = _labelled(value) if isinstance(value, dict) else {}
    if is_filled(value) and len(options) < 2:
        raise PtsError(
            f"its options {brief(cell)} are not a list, nor lettered as in A) 5 B) 6; "
            "mend them, or place them with --prompt-template"
        )
    return options


def _item(letter: str, item: Any) -> tuple[str, Any]:
    if not isinstance(item, dict):
        return letter, item
    text = next((item[key] for key in ("text", "value", "content") if key in item), None)
    return str(item.get("label") or item.get("key") or letter), text


def _labelled(cells: Mapping[Any, Any]) -> Options:
    """Leave out the empty ones, and the label that a text may repeat."""
    texts = {str(k): " ".join(answers_of(cell)) for k, cell in cells.items() if is_filled(cell)}
    bare = {
        k: re.sub(rf"(?is)^\(?{re.escape(k)} ?(?:[):]|\.\s)\s*(?=.)", "", t)
        for k, t in texts.items()
    }
    # One "E. coli" in fifth place is no label.
    return bare if all(bare[label] != text for label, text in texts.items()) else texts


def _whole(answer: str) -> str:
    return answer.partition(".")[0] if _INDEX.fullmatch(answer) else answer


def _run_of(labels: Sequence[str]) -> list[str]:
    """Return the labels that count up from the first, unlike the `y` of `A, B, y`."""
    usual = LABELS if "A" in labels else [str(n) for n in range(int("0" not in labels), 100)]
    return usual[: next((n for n, label in enumerate(usual) if label not in labels), None)]


def _mostly_name(golds: Sequence[str], group: Mapping[str, str]) -> bool:
    named = sum(bool(labels_named(_whole(gold), dict.fromkeys(group, ""))) for gold in golds)
    return named > len(golds) / 2
