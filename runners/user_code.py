"""Loads a function that the user names as `module:function` or `path/to/file.py:function`."""

import ast
import importlib
import runpy
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from pts.errors import PtsError, first_line
from pts.schema.ids import digest
from pts.store.files import file_hash

IMPORTED: dict[str, str] = {}
"""The hash of each of the users' modules, by name, as it was when it was imported."""


def load_function(spec: str, role: str) -> tuple[Callable[..., Any], str, str]:
    """Return the function, its name without a path, and a hash of its source for a run's id.

    The source is its file, and each of the user's own modules that that imports.
    """
    module_name, _, function_name = spec.rpartition(":")
    is_file = module_name.endswith(".py")
    folder = str(Path(module_name).absolute().parent if is_file else Path.cwd())
    sys.path.insert(0, folder)
    try:
        importlib.invalidate_caches()
        hashes = {name: file_hash(file) for name, file in _local_modules(module_name).items()}
        if any(IMPORTED.get(name, now) != now for name, now in hashes.items()):
            for name in hashes:  # or the new hash would stand for the old code
                sys.modules.pop(name, None)
        names = (
            runpy.run_path(module_name) if is_file else vars(importlib.import_module(module_name))
        )
    except Exception as error:  # importing runs the user's code
        raise PtsError(f"cannot load the {role} {spec}: {first_line(error)}") from error
    finally:
        sys.path.remove(folder)
    IMPORTED.update(hashes if is_file else {module_name: ""} | hashes)
    function = names.get(function_name)
    if not callable(function):
        raise PtsError(f"cannot load the {role} {spec}: there is no function {function_name}")
    own = file_hash(names["__file__"]) if names.get("__file__") else digest(module_name)
    others = {name: value for name, value in hashes.items() if name != module_name}
    name = f"{Path(module_name).stem if is_file else module_name}:{function_name}"
    return function, name, digest(own, others) if others else own


def imported_beside(file: Path) -> list[Path]:
    """Return the files of the user's own modules that this one needs."""
    return sorted(_local_modules(str(file)).values())


def _local_modules(source: str) -> dict[str, Path]:
    """Return the user's own modules that a file or a module needs, by name, without running any.

    They are those that it imports, at any depth and inside functions too, from beside it or from a
    folder of the import path where no installer put them.
    """
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    is_file = source.endswith(".py")
    folders = [
        str(folder)
        for folder in (
            Path(f).absolute() for f in (Path(source).parent if is_file else "", *sys.path)
        )
        if not any(map(folder.is_relative_to, installed))
    ]
    found: dict[str, Path] = {}
    wanted = list(_imports_of(Path(source), "")) if is_file else [source]
    while wanted:
        for name, file in _files_of(wanted.pop(), folders):
            if name not in found:
                found[name] = file
                package = name if file.stem == "__init__" else name.rpartition(".")[0]
                wanted += _imports_of(file, package) if file.suffix == ".py" else ()
    return found


def _files_of(name: str, folders: Sequence[str]) -> Iterator[tuple[str, Path]]:
    """Yield the packages above a module and the module, as far as they are in these folders."""
    parts = name.split(".")
    for count, part in enumerate(parts if parts[0] != "pts" else (), start=1):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return
        if spec.origin:
            yield ".".join(parts[:count]), Path(spec.origin)
        folders = [
            str(Path(folder, part))
            for folder in folders
            if spec.submodule_search_locations is not None
        ]


def _imports_of(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("import_module", "__import__")
        ):
            yield from (str(a.value) for a in node.args[:1] if isinstance(a, ast.Constant))
