"""Writing files so that a crash leaves the old state or the new one."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pts.errors import PtsError

_HELD = "held"
"""Marks a temporary folder whose writer has taken its lock."""


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise PtsError(
            f"cannot write to {path}: {cause}. What was stored before is safe; "
            "free some disk space or choose a writable place, and repeat the command"
        ) from error


@contextmanager
def replace_file(path: Path, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is written whole."""
    if not overwrite:
        refuse_existing(path)
    target = path.resolve()
    with explain_write_errors(path):
        if path.exists() and not path.is_file():
            raise PtsError(f"{path} is not a regular file; name a file to write")
        with temporary_folder(target.parent) as temporary:
            with (temporary / "file").open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if overwrite:
                (temporary / "file").replace(target)
            else:  # unlike a rename, this fails if the name was taken meanwhile
                target.hardlink_to(temporary / "file")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder that becomes `path` once it is written whole. `path` may be an empty one."""
    target = path.resolve()
    with explain_write_errors(path):
        if not target.is_dir() or any(target.iterdir()):
            refuse_existing(path)
        with temporary_folder(target.parent) as temporary:
            (folder := temporary / "folder").mkdir()
            yield folder
            sync_folder(folder)
            folder.rename(target)  # which fails on a folder that holds anything
            sync_folder(target.parent)


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise PtsError(f"{path} already exists, and is never overwritten; name a new place")


def file_hash(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a hidden folder, locked while it is in use. Remove any whose writer was killed."""
    from filelock import FileLock, Timeout

    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    for held in parent.glob(f".pts-*.tmp/{_HELD}"):
        with suppress(Timeout, OSError), FileLock(held.with_name("lock"), timeout=0):
            shutil.rmtree(held.parent)
    temporary = Path(tempfile.mkdtemp(".tmp", ".pts-", parent))
    try:
        with FileLock(temporary / "lock"):
            (temporary / _HELD).touch()
            yield temporary
            (temporary / _HELD).unlink()
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def sync_folder(folder: Path) -> None:
    """Make the creation or renaming of a file in `folder` durable."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
