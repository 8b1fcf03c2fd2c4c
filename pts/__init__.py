"""Find where a model's reasoning was decided; store it in Parquet; query it in SQL.

Names load on first use, so `import pts` is instant, and only a model run imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pts.version import VERSION

if TYPE_CHECKING:
    from pts.api import *  # noqa: F403

__version__ = VERSION


def __getattr__(name: str) -> Any:
    if name == "connect":  # a query needs none of the rest
        return import_module("pts.store.catalog").connect
    if name not in _SUBMODULES and (name == "__all__" or not name.startswith("_")):
        api = import_module("pts.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'pts' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__getattr__("__all__"), "__version__"])


# `from pts import sql` asks for the attribute before it imports the subpackage.
_SUBMODULES = {"api", "cli", "exports", "ingest", "runners", "schema", "sql", "storage", "store"}
