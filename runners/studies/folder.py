"""A frozen study on disk, and the check that nothing it rests on has changed.

    frozen.json      the plan, with the hashes of the plan file, the data and the code
    plan.yaml        a copy of the plan file
    parts/           the chosen worlds
    features/        what the encoder made of them
    fits/            a folder for each condition and seed

Each of the last two kinds of folder is published whole, with a record of its one file's hash.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from pts import errors
from pts.errors import PtsError, first_line
from pts.ingest.ruletaker import World, read_worlds
from pts.runners.studies.plan import Plan, read_plan
from pts.schema.ids import digest
from pts.store.files import file_hash, replace_file

FROZEN, RECORD, TENSORS = "frozen.json", "record.json", "tensors.safetensors"

_PACKAGE = Path(errors.__file__).parent
SAME_RESULTS = Path(__file__).with_name("same_results.json")
_CODE = (
    *("runners/studies/*.py", "runners/bootstrap.py", "runners/looped/scoring.py"),
    *("runners/models/sentence_encoder.py", "ingest/rule*.py", "sql/views/study_*.sql"),
    *("sql/views/scored_examples.sql", "sql/macros/scores_by.sql", "sql/macros/macro_accuracy.sql"),
    "sql/macros/study_*.sql",
    *("sql/queries/cluster_sums.sql", "sql/queries/study_*.sql"),
    *("sql/queries/unpaired_example.sql", "schema/scales.py", "schema/loops.py"),
)


def code_hashes() -> dict[str, str]:
    files = sorted(file for pattern in _CODE for file in _PACKAGE.glob(pattern))
    return {file.relative_to(_PACKAGE).as_posix(): file_hash(file) for file in files}


def is_this_code(frozen: str) -> bool:
    """Say whether code with this digest is this code, or a release's that computes the same.

    The list of releases holds for one digest, so any edit voids it until it is vouched for again.
    """
    listed, now = json.loads(SAME_RESULTS.read_bytes()), digest(code_hashes())
    return frozen == now or (listed["code"] == now and frozen in listed["releases"].values())


class Frozen(BaseModel):
    format: Literal[1] = 1
    plan: Plan
    """With absolute paths, and the encoder's commit."""
    files: dict[str, str]
    """The SHA-256 of the study's own files, by their paths in its folder."""
    inputs: dict[str, str]
    """That of the files it was made from. These may be absent later, but not different."""
    code: dict[str, str]
    code_revision: str
    created_at: str
    warnings: list[str]

    @property
    def study_id(self) -> str:
        """The same wherever and whenever the same plan, data and code are frozen."""
        return digest(
            self.files, sorted(self.inputs.values()), self.code, self.plan.encoder.revision
        )


@dataclass(frozen=True)
class Study:
    path: Path
    frozen: Frozen

    @classmethod
    def open(cls, path: Path) -> Self:
        if not (path / FROZEN).is_file():
            raise PtsError(f"{path} is not a frozen study; make one with `pts study freeze`")
        try:
            frozen = Frozen.model_validate(read_sealed(path / FROZEN))
        except ValidationError as error:
            raise PtsError(f"another version of pts wrote {path / FROZEN}") from error
        for name, sha256 in frozen.files.items():
            _check_file(path / name, sha256, "plan" if name == "plan.yaml" else "data file")
        for name, sha256 in frozen.inputs.items():
            if Path(name).exists():
                _check_file(Path(name), sha256, "input")
        code = frozen.code if is_this_code(digest(frozen.code)) else code_hashes()
        for name in sorted(code.keys() | frozen.code.keys()):
            if code.get(name) != frozen.code.get(name):
                raise PtsError(
                    f"the code pts/{name} has changed since {path} was frozen; "
                    f"install pts at {frozen.code_revision}, or freeze a new study"
                )
        return cls(path, frozen)

    def refuse_other(self, plan_file: Path, data: Path | None) -> None:
        """Refuse to go on with this study for a command that names another plan, or other data."""
        if file_hash(plan_file) != self.frozen.files["plan.yaml"]:
            raise PtsError(f"{self.path} was frozen from another plan than {plan_file}")
        for part in read_plan(plan_file).parts.values() if data else ():
            for name in filter(None, (part.source, part.problog)):
                file = (data or Path()) / name
                if file.is_file() and file_hash(file) not in self.frozen.inputs.values():
                    raise PtsError(f"{self.path} was frozen from other data than {file}")

    @property
    def plan(self) -> Plan:
        return self.frozen.plan

    @cached_property
    def parts(self) -> dict[str, list[World]]:
        names = [name for name in self.frozen.files if name.startswith("parts/")]
        return {Path(name).stem: read_worlds(str(self.path / name)) for name in names}

    @property
    def features_folder(self) -> Path:
        return self.path / "features"

    def fit_folder(self, condition: str, seed: int | None) -> Path:
        return self.path / "fits" / f"{condition}-{seed}"

    def features_record(self) -> dict[str, Any]:
        if not self.features_folder.exists():
            raise PtsError(f"{self.path} has no features yet; run `pts study prepare` on it")
        return self._record(self.features_folder, "feature file", self.frozen.study_id)

    def fit_record(self, condition: str, seed: int | None, features: str) -> dict[str, Any] | None:
        """Return None if it has not been fitted."""
        folder = self.fit_folder(condition, seed)
        origin = self.fit_origin(condition, seed, features)
        return self._record(folder, "weights file", origin) if folder.exists() else None

    def fit_origin(self, condition: str, seed: int | None, features: str) -> str:
        return digest(self.frozen.study_id, features, condition, seed)

    def _record(self, folder: Path, noun: str, origin: str) -> dict[str, Any]:
        record: dict[str, Any] = read_sealed(folder / RECORD)
        if record["origin"] != origin:
            raise PtsError(f"{folder} was made for another study, fit or features; remove it")
        _check_file(folder / TENSORS, record["sha256"], noun)
        return record


def write_sealed(path: Path, content: dict[str, Any]) -> None:
    with replace_file(path, overwrite=False) as file:
        file.write(json.dumps(content | {"seal": _seal(content)}, indent=2).encode() + b"\n")


def read_sealed(path: Path) -> Any:
    try:
        content = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise PtsError(f"cannot read {path}: {first_line(error)}") from error
    if content.pop("seal", None) != _seal(content):
        raise PtsError(f"{path} has been edited since it was written; restore it")
    return content


def _seal(content: dict[str, Any]) -> str:
    """The order of keys counts, as it is that of a plan's parts."""
    return digest(json.dumps(content))


def _check_file(path: Path, sha256: str, noun: str) -> None:
    try:
        problem = "has changed" if file_hash(path) != sha256 else None
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    if problem:
        raise PtsError(
            f"the {noun} {path} {problem} since the study recorded it; "
            "restore it, or freeze a new study"
        )
