"""Writing files so that a crash leaves the old state or the new one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pts.errors import PtsError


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
def replace_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is written whole."""
    target = path.resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    with explain_write_errors(path):
        if path.exists() and not path.is_file():
            raise PtsError(f"{path} is not a regular file; name a file to write")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make the creation or renaming of a file in `folder` durable."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
