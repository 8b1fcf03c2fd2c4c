"""Streams outside events into the warehouse. Each source is one run, named by its content."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pts.errors import PtsError
from pts.ingest.admission import Tally
from pts.ingest.anchor_folders import problem_folders, read_problem
from pts.ingest.batching import batches
from pts.ingest.event_files import Arrival, read_arrivals, with_a_usable_record
from pts.ingest.sources import format_suffix, is_local_file, read_source
from pts.schema.categories import get_classifier
from pts.schema.ids import digest
from pts.schema.records import Manifest
from pts.store.provenance import provenance
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

IMPORTER_VERSION = 1
"""Raise this with any change to the events that a source gives."""

_RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    strict: bool = False
    config: str | None = None
    split: str = "train"
    on_batch: Callable[[str, Tally], None] = lambda source, tally: None


@dataclass
class Imported:
    source: str
    run_id: str = ""
    tally: Tally = field(default_factory=Tally)
    error: str | None = None


def import_sources(
    sources: Sequence[str], warehouse: Warehouse, options: ImportOptions
) -> Iterator[Imported]:
    """Import each source in turn. One that fails is reported, and the rest go on.

    A strict import is one transaction, which the first bad record or source undoes.
    """
    writer = Writer(warehouse)
    results = (_import(part, writer, options) for source in sources for part in _parts(source))
    if not options.strict:
        return results
    with writer.transaction():
        return iter(list(results))


@contextmanager
def scratch_warehouse(
    source: str, options: ImportOptions
) -> Iterator[tuple[Warehouse, list[Imported]]]:
    """Import into a temporary warehouse, so that a file of any size is read as a warehouse is."""
    with tempfile.TemporaryDirectory(prefix="pts-") as folder:
        warehouse = Warehouse(folder)
        results = list(import_sources([source], warehouse, options))
        for result in results:
            if result.error:
                raise PtsError(result.error)
        yield warehouse, results


def _parts(source: str) -> list[str]:
    """Return the files of a plain folder; anything else is one source."""
    path = Path(source)
    if not path.is_dir() or Warehouse(path).exists() or problem_folders(path):
        return [source]
    files = [
        str(file)
        for file in sorted(path.rglob("*"))
        if format_suffix(file) in _RECORD_SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    return files or [source]


def _import(source: str, writer: Writer, options: ImportOptions) -> Imported:
    result = Imported(source)
    try:
        arrivals, data_hash = _open(source, options)
        result.run_id = digest("import", IMPORTER_VERSION, data_hash, get_classifier().fingerprint)
        manifest = Manifest(
            run_id=result.run_id,
            kind="import",
            dataset_id=source,
            data_hash=data_hash,
            settings={"importer_version": IMPORTER_VERSION},
            **provenance(),
        )
        with RunWriter(writer, manifest):
            for batch in batches(source, arrivals, result.run_id):
                batch.commit(writer, result.tally, first_index=result.tally.records)
                for reject in result.tally.first_rejects if options.strict else ():
                    raise PtsError(f"{reject.file}, line {reject.line}: {reject.reason}")
                options.on_batch(source, result.tally)
    except PtsError as error:
        if options.strict:
            raise PtsError(f"{error}\nWith --strict, nothing was stored") from error
        result.error = str(error)
    return result


def _open(source: str, options: ImportOptions) -> tuple[Iterator[Arrival], str]:
    """Return a source's records and a hash of its content."""
    path = Path(source)
    if path.is_dir() and Warehouse(path).exists():
        raise PtsError(f"{source} is a warehouse; `pts export` its events, and import that file")
    if path.is_dir() and (problems := problem_folders(path)):
        arrivals = with_a_usable_record(source, (a for f in problems for a in read_problem(f)))
        # The three folders above a problem name its model, sampler and kind of solution.
        hashes = [
            [folder.resolve().parts[-4:], [_hash_file(f) for f in sorted(folder.rglob("*.json"))]]
            for folder in problems
        ]
        return arrivals, digest(hashes)
    arrivals = read_arrivals(source, config=options.config, split=options.split)
    if is_local_file(source):
        return arrivals, _hash_file(path)
    sha256 = hashlib.sha256()
    for entry in read_source(source, config=options.config, split=options.split):
        sha256.update(entry.raw.encode() + b"\n")
    return arrivals, sha256.hexdigest()


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise PtsError(f"cannot read {path}: {error.strerror}") from error
