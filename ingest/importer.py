"""Streams outside events into the warehouse. Each source is one run, named by its content."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pts.errors import PtsError
from pts.ingest.anchor_folders import problem_folders, read_problem
from pts.ingest.batching import batches, read_batches
from pts.ingest.event_files import with_a_usable_record
from pts.ingest.import_batch import ImportBatch, Tally
from pts.ingest.loop_results import LoopResults, result_files
from pts.ingest.merging import Merged, merge
from pts.ingest.sources import CSV_SUFFIXES, content_hash, format_suffix, is_local_file
from pts.schema.categories import get_classifier
from pts.schema.ids import digest
from pts.schema.records import Manifest
from pts.store.files import temporary_folder
from pts.store.provenance import provenance
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

IMPORTER_VERSION = 1
"""Raise this with any change to the events that a source gives."""
_LOOP_RESULTS_VERSION = 2
"""The same, for looped results alone."""

_RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    strict: bool = False
    terminal: bool = False
    """Whether looped results are of absorbing-terminal tasks, whatever their summary says."""
    config: str | None = None
    split: str = "train"
    on_batch: Callable[[str, Tally], None] = lambda source, tally: None


@dataclass
class Imported:
    source: str
    run_id: str = ""
    tally: Tally = field(default_factory=Tally)
    error: str | None = None
    shortfall: str | None = None
    """Why the source is not a whole run."""
    merged: Merged | None = None
    """For a warehouse."""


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
    with temporary_folder() as folder:
        warehouse = Warehouse(folder / "warehouse")
        results = list(import_sources([source], warehouse, options))
        for result in results:
            if result.error:
                raise PtsError(result.error)
        yield warehouse, results


def _parts(source: str) -> list[str]:
    """Return the files of a plain folder; anything else is one source."""
    path = Path(source)
    if not path.is_dir() or _is_a_warehouse(path) or problem_folders(path):
        return [source]
    loop_files = result_files(path)
    loop_folders = {file.parent for file in loop_files}
    files = [
        file
        for file in sorted(path.rglob("*"))
        if format_suffix(file) in _RECORD_SUFFIXES
        and file.is_file()
        and file.parent not in loop_folders
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    return [str(file) for file in (*loop_files, *files)] or [source]


def _is_a_warehouse(path: Path) -> bool:
    return (path / "ledger.jsonl").is_file() or (path.is_dir() and Warehouse(path).exists())


def _import(source: str, writer: Writer, options: ImportOptions) -> Imported:
    result = Imported(source)
    try:
        if _is_a_warehouse(Path(source)):
            result.merged = merge(Warehouse.open(source), writer)
            return result
        is_csv = format_suffix(Path(source)) in CSV_SUFFIXES and is_local_file(source)
        looped = LoopResults(Path(source), terminal=options.terminal) if is_csv else None
        manifest, parts = _open_looped(looped) if looped else _open_events(source, options)
        parts, result.run_id = with_a_usable_record(source, parts), manifest.run_id
        with RunWriter(writer, manifest) as run:
            for batch in parts:
                batch.commit(writer, result.tally, first_index=result.tally.records)
                for reject in result.tally.first_rejects if options.strict else ():
                    raise PtsError(f"{reject.file}, line {reject.line}: {reject.reason}")
                options.on_batch(source, result.tally)
            result.shortfall = run.shortfall = (
                looped.why_unfinished(result.tally.rejected) if looped else None
            )
    except PtsError as error:
        if options.strict:
            raise PtsError(f"{error}\nWith --strict, nothing was stored") from error
        result.error = str(error)
    return result


def _open_events(source: str, options: ImportOptions) -> tuple[Manifest, Iterator[ImportBatch]]:
    """A run's id is in each of its rows, so the source is hashed before its records are read."""
    path = Path(source)
    hub: Any = {"config": options.config, "split": options.split}
    problems = problem_folders(path) if path.is_dir() else []
    # The three folders above a problem name its model, sampler and kind of solution.
    hashes = [
        [
            folder.resolve().parts[-4:],
            [content_hash(str(f)) for f in sorted(folder.rglob("*.json"))],
        ]
        for folder in problems
    ]
    data_hash = digest(hashes) if problems else content_hash(source, **hub)
    manifest = _manifest(source, data_hash, get_classifier().fingerprint, settings={})
    if problems:
        return manifest, batches((a for f in problems for a in read_problem(f)), manifest.run_id)
    return manifest, read_batches(source, manifest.run_id, **hub)


def _open_looped(results: LoopResults) -> tuple[Manifest, Iterator[ImportBatch]]:
    source = str(results.path)
    manifest = _manifest(
        source,
        digest([content_hash(str(file)) for file in (results.path, *results.companions)]),
        [results.is_terminal, _LOOP_RESULTS_VERSION],
        settings=results.settings(),
        model_id=results.model_id,
        **{
            key: value
            for key in ("device", "dtype")
            if isinstance(value := results.summary.get(key), str)
        },
    )
    return manifest, batches(results.arrivals(manifest.run_id), manifest.run_id)


def _manifest(
    source: str, data_hash: str, reading: Any, *, settings: dict[str, Any], **fields: Any
) -> Manifest:
    """`reading` is whatever else decides the events that the data gives."""
    return Manifest(
        run_id=digest("import", IMPORTER_VERSION, data_hash, reading),
        kind="import",
        dataset_id=source,
        data_hash=data_hash,
        settings=settings | {"importer_version": IMPORTER_VERSION},
        **fields,
        **provenance(),
    )
