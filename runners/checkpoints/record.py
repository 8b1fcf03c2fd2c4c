"""The hashes that a snapshot records, and their check whenever it is loaded."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from pts.errors import PtsError
from pts.ingest.questions import resolve_source
from pts.ingest.sources import content_hash
from pts.runners.checkpoints.layout import is_weights_file, published_files, role_of
from pts.store.files import file_hash

_RECORD_FILE = "pts_snapshot.json"


class RecordedData(BaseModel):
    dataset: str
    config: str | None
    split: str
    sha256: str

    @classmethod
    def of(cls, dataset: str, config: str | None, split: str) -> "RecordedData":
        sha256 = content_hash(resolve_source(dataset), config=config, split=split)
        return cls(dataset=dataset, config=config, split=split, sha256=sha256)


class RecordedBase(BaseModel):
    """What a weights file is loaded onto."""

    model: str
    revision: str | None
    tokenizer: str
    configuration: str


class SnapshotRecord(BaseModel):
    format: Literal[1] = 1
    source: str
    created_at: str
    files: dict[str, str]
    """The SHA-256 of each, by name."""
    data: RecordedData | None = None
    base: RecordedBase | None = None


class ChangedError(PtsError):
    def __init__(self, path: Path, part: str, detail: str) -> None:
        super().__init__(f"the snapshot {path} recorded other {part}: {detail}")
        self.reason = f"it recorded other {part}: {detail}"


def record_path(path: Path) -> Path:
    return Path(f"{path}.{_RECORD_FILE}") if is_weights_file(path) else path / _RECORD_FILE


def read_record(name: str | Path) -> SnapshotRecord | None:
    """Return the record of a snapshot, or None for any other model."""
    file = record_path(Path(name))
    try:
        return SnapshotRecord.model_validate_json(file.read_bytes()) if file.exists() else None
    except (OSError, ValidationError) as error:
        raise ChangedError(Path(name), "files", f"{file.name} cannot be read") from error


def check_files(name: str | Path) -> SnapshotRecord | None:
    """Return the same, once every file has been found as it was recorded."""
    path, record = Path(name), read_record(name)
    if record is None:
        return None
    files = {file.name: file for file in published_files(path) if file != record_path(path)}
    if is_weights_file(path):  # it may be renamed, with its record
        files = dict.fromkeys(record.files, path)
    for file_name in sorted(record.files.keys() | files.keys()):
        file = files.get(file_name)
        if file is None or not file.exists():
            problem = "is missing"
        elif file_name not in record.files:
            problem = "is new"
        elif file_hash(file) != record.files[file_name]:
            problem = "has changed"
        else:
            continue
        raise ChangedError(path, role_of(file_name), f"{file_name} {problem}")
    return record


def check_data(model: str, dataset: str, config: str | None = None, split: str = "train") -> None:
    """Refuse other data than a snapshot was taken for. The same data may have moved."""
    record = read_record(model) if model else None
    if record is None and is_weights_file(Path(model)):  # which may be within a snapshot
        record = read_record(Path(model).parent)
    if record is None or record.data is None:
        return
    path, data = Path(model), record.data
    if (config, split) != (data.config, data.split):
        detail = f"its split is {data.split}{f' of {data.config}' if data.config else ''}"
        raise ChangedError(path, "data", f"{detail}; give that --split and --config")
    if RecordedData.of(dataset, config, split).sha256 != data.sha256:
        detail = f"the dataset {dataset} is not {data.dataset} as it was then"
        raise ChangedError(path, "data", f"{detail}; take another snapshot for other data")
