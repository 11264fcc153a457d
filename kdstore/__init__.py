"""An exact k-d tree that lives in one file."""

from typing import TYPE_CHECKING

from kdstore.operations import build, compact, open, read, update
from kdstore.results.column import Column
from kdstore.results.hits import Hits
from kdstore.results.node import Node
from kdstore.results.table import Table
from kdstore.support.errors import ConflictError, FormatError, ReplacedError, RowError, VersionError
from kdstore.support.forks import late_import
from kdstore.support.progress import Progress
from kdstore.tree import KDTree, ShardedTree

if TYPE_CHECKING:
    from kdstore.shard_writer import ShardWriter
else:

    def __getattr__(name: str) -> object:
        if name != "ShardWriter":
            raise AttributeError(f"module 'kdstore' has no attribute {name!r}")
        with late_import:
            from kdstore.shard_writer import ShardWriter
        return ShardWriter

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


cKDTree = KDTree

__version__ = "0.2.0"

__all__ = [
    "Column",
    "ConflictError",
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
    "compact",
    "open",
    "read",
    "update",
]
