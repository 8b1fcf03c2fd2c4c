"""Parts training records into a train file and a test file, with each question on one side."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from string import Formatter
from typing import IO, Any

from pts.errors import PtsError
from pts.exports.files import write_records
from pts.exports.shapes import Record
from pts.exports.sources import Sources
from pts.schema.ids import derive_seed
from pts.text import count_of


def is_held_out(question: str, share: float) -> bool:
    """It depends on the text alone, so every run, format and later export agrees."""
    return derive_seed("split", question.casefold().split()) < share * 2**63


def held_out_path(path: Path) -> Path:
    endings = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :])
    return path.with_name(f"{path.name.removesuffix(endings)}.test{endings}")


def write_splits(
    path: Path,
    records: Iterable[Record],
    columns: Mapping[str, Any],
    share: float,
    sources: Sources,
) -> dict[Path, int]:
    """Return each file's number of records. Neither is written unless both would have some."""
    questions: dict[bool, set[str]] = {False: set(), True: set()}
    with tempfile.TemporaryFile() as train, tempfile.TemporaryFile() as test:
        for record in records:
            about = record["metadata"]
            question = about["original_query"] or record["prompt"]
            question = _without(sources.setting(about["run_id"], "prompt_template"), question)
            is_test = is_held_out(question, share)
            questions[is_test].add(question)
            pickle.dump(record, test if is_test else train)
        if not all(questions.values()):
            total = count_of(sum(map(len, questions.values())), "question")
            raise PtsError(
                f"--test-share {share} puts all of {total} "
                f"in the {'test' if questions[True] else 'train'} split; search more, or change it"
            )
        return {
            own: write_records(own, _read_back(side), columns, for_datasets=True)
            for own, side in ((path, train), (held_out_path(path), test))
        }


def _without(template: str | None, question: str) -> str:
    """Take out the words that a run's --prompt-template put around its dataset's own."""
    words = [text for text, *_ in Formatter().parse(template or "")]
    if template and not template.endswith("}"):
        question = question.removesuffix(words.pop())
    for text in filter(str.strip, words):
        question = question.replace(text, " ", 1)
    return question


def _read_back(file: IO[bytes]) -> Iterator[Record]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)
