"""Find where a model's reasoning was decided; store it in Parquet; query it in SQL.

The names in `pts.api` load on first use, so `import pts` is instant, and only model work imports
torch.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pts.version import VERSION

if TYPE_CHECKING:
    from pts.api import *  # noqa: F403

__version__ = VERSION


def __getattr__(name: str) -> Any:
    if name == "connect":  # a query needs none of the rest
        return import_module("pts.store.catalog").connect
    if name in _OLD_MODULES:
        return sys.modules[f"pts.{name}"]
    # `from pts import sql` asks for the attribute before it imports the subpackage.
    if name == "__all__" or not (name.startswith("_") or find_spec(f"pts.{name}")):
        api = import_module("pts.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'pts' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__getattr__("__all__"), "__version__"])


# Scripts import from codelion/pts's submodules. Each of these offers the public names.
_OLD_MODULES = (
    *("core", "storage", "thought_anchors", "events", "event_storage", "classification", "oracle"),
    *("dataset", "exporters", "searchers", "searchers.base", "searchers.token"),
    *("searchers.sentence", "searchers.latent", "linking"),
)
for _name in _OLD_MODULES:
    _module = sys.modules[f"pts.{_name}"] = ModuleType(f"pts.{_name}")
    vars(_module)["__getattr__"] = __getattr__
    _parent, _, _child = _name.rpartition(".")
    if _parent:
        setattr(sys.modules[f"pts.{_parent}"], _child, _module)
