"""Finds a job or a backend by the name of its module, so that no list of them is kept."""

import inspect
import pkgutil
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

_T = TypeVar("_T")


def subclass_in(package: ModuleType, name: str, base: type[_T]) -> type[_T] | None:
    """Return the subclass of `base` that the package's module of this name defines."""
    if name not in (module.name for module in pkgutil.iter_modules(package.__path__)):
        return None
    module = import_module(f"{package.__name__}.{name}")
    classes: list[tuple[str, Any]] = inspect.getmembers(module, inspect.isclass)
    own = (c for _, c in classes if issubclass(c, base) and c.__module__ == module.__name__)
    return next(own, None)
