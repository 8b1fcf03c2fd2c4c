"""The parts of a manifest that describe this process: its command, code and packages."""

import hashlib
import json
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pts.store.typed_command import TYPED_COMMAND
from pts.version import VERSION

_PACKAGES = (
    "torch",
    "transformers",
    "tokenizers",
    "numpy",
    "math-verify",
    "datasets",
    "duckdb",
    "pyarrow",
    "pydantic",
)
_PACKAGE_FOLDER = Path(__file__).parents[1]


def provenance() -> dict[str, Any]:
    return {
        "command": TYPED_COMMAND.get(),
        "code_revision": _code_revision(),
        "packages": dict(_package_versions()),
    }


@cache
def _package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "pts-warehouse": VERSION}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def _code_revision() -> str:
    """Return the git commit, where there is one, and a hash of the source as it is."""
    source = hashlib.sha256()
    for entry in sorted(_PACKAGE_FOLDER.iterdir()):
        for file in sorted(entry.rglob("*")) if entry.is_dir() else [entry]:
            if file.suffix in (".py", ".sql"):
                source.update(file.read_bytes())
    commit = _git_commit()
    return (f"git:{commit} " if commit else "") + f"source:{source.hexdigest()[:16]}"


def _git_commit() -> str | None:
    checkout = _PACKAGE_FOLDER.parent
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            done = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True)
            return done.stdout.strip()
    with suppress(metadata.PackageNotFoundError):
        origin = metadata.distribution("pts-warehouse").read_text("direct_url.json")
        commit: str | None = json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
        return commit
    return None
