"""An exact k-d tree that lives in one file, with a table of values beside its points.

`build` writes an index, `open` maps it, and `update` changes it. Each returns a `KDTree`, whose
methods are the queries. `read` gives files as data, and `col` makes conditions on stored values.
"""

from typing import TYPE_CHECKING

from kdstore.format.geometry import Coords
from kdstore.operations import build, compact, open, read, update
from kdstore.results.node import Node
from kdstore.support.errors import ConflictError, FormatError, ReplacedError, RowError, VersionError
from kdstore.support.forks import LateModule
from kdstore.tree import KDTree, ShardedTree

if TYPE_CHECKING:
    from kdstore.arguments.conditions import Condition, col, query_col
    from kdstore.readers.files import Files
    from kdstore.results.column import Column
    from kdstore.results.hits import Hits
    from kdstore.results.table import Table
    from kdstore.shard_writer import ShardWriter
    from kdstore.support.progress import Progress
else:
    _LATE = {
        **dict.fromkeys(("Condition", "col", "query_col"), "arguments.conditions"),
        "Files": "readers.files",
        "ShardWriter": "shard_writer",
        "Table": "results.table",
        "Column": "results.column",
        "Hits": "results.hits",
        "Progress": "support.progress",
    }

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module 'kdstore' has no attribute {name!r}")
        found = globals()[name] = getattr(LateModule(f"kdstore.{_LATE[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


cKDTree = KDTree

__version__ = "0.3.0"

__all__ = [
    "Column",
    "Condition",
    "ConflictError",
    "Coords",
    "Files",
    "FormatError",
    "Hits",
    "KDTree",
    "Node",
    "Progress",
    "ReplacedError",
    "RowError",
    "ShardWriter",
    "ShardedTree",
    "Table",
    "VersionError",
    "build",
    "cKDTree",
    "col",
    "compact",
    "open",
    "query_col",
    "read",
    "update",
]
