"""Chooses the reader for a file or a dataset."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pts.errors import PtsError, first_line
from pts.ingest.entries import Entry
from pts.ingest.json_file import read_json
from pts.store.files import file_hash

CSV_SUFFIXES = (".csv", ".tsv")
_FILE_SUFFIXES = (*CSV_SUFFIXES, ".jsonl", ".json", ".ndjson", ".parquet", ".txt", ".xlsx", ".eval")
_BATCH_ROWS = 1000


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_local_file(source: str) -> bool:
    """Say whether `source` names a file, not a dataset. A missing file is an error."""
    path = Path(source)
    if path.exists():
        if not path.is_dir() and not path.is_file():
            raise PtsError(f"{source} is a pipe or a device; save its contents to a file first")
        return path.is_file()
    if format_suffix(path) in _FILE_SUFFIXES or source.startswith((".", "/", "~")):
        raise PtsError(f"there is no file or folder {source}")
    return False


def read_source(source: str, *, config: str | None = None, split: str = "train") -> Iterator[Entry]:
    """Stream the records of a JSON, JSONL or Parquet file, or of anything `datasets` loads."""
    if is_json_file(source):
        return read_json(Path(source))
    return (
        _read_parquet(Path(source))
        if is_local_file(source)
        else _read_dataset(source, config, split)
    )


def is_json_file(source: str) -> bool:
    if is_local_file(source) and format_suffix(Path(source)) == ".xlsx":
        raise PtsError(f"{source} is an Excel workbook; save the sheet as CSV UTF-8")
    return is_local_file(source) and format_suffix(Path(source)) != ".parquet"


def content_hash(source: str, *, config: str | None = None, split: str = "train") -> str:
    """Return the SHA-256 of a file's bytes, or of a dataset's records."""
    if is_local_file(source):
        try:
            return file_hash(source)
        except OSError as error:
            raise PtsError(f"cannot read {source}: {error.strerror}") from error
    sha256 = hashlib.sha256()
    for entry in read_source(source, config=config, split=split):
        sha256.update(entry.raw.encode() + b"\n")
    return sha256.hexdigest()


def _read_parquet(path: Path) -> Iterator[Entry]:
    try:
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file)
            batches = parquet.iter_batches(batch_size=_BATCH_ROWS)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
            yield from _entries(rows, parquet.schema_arrow)
    except (OSError, pa.ArrowException) as error:
        raise PtsError(f"cannot read {path} as Parquet: {first_line(error)}") from error


def _read_dataset(name: str, config: str | None, split: str) -> Iterator[Entry]:
    import datasets

    try:
        dataset = datasets.load_dataset(name, config, split=split)
    except Exception as error:  # datasets and the hub client raise many unrelated types
        detail = " ".join(str(error).split())[:300] or type(error).__name__
        raise PtsError(
            f"cannot load the dataset {name} (split {split}): {detail}\n"
            "Check its name, --config and --split, or give a local file"
        ) from error
    batches = dataset.with_format("arrow").iter(batch_size=_BATCH_ROWS)
    rows = (row for batch in batches for row in batch.to_pylist())
    yield from _entries(rows, dataset.features.arrow_schema)


def _entries(rows: Iterable[dict[str, Any]], schema: pa.Schema) -> Iterator[Entry]:
    """`datasets` stores a class label as its index, or as -1 for none. Its name is the value."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        classes = {
            column: dict(enumerate(feature["names"]))
            for column, feature in features.items()
            if "names" in feature and feature.get("_type") == "ClassLabel"
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        classes = {}
    for number, row in enumerate(rows, start=1):
        for column, names in classes.items():
            if isinstance(row.get(column), int):
                row[column] = names.get(row[column])
        yield Entry(number, row)
