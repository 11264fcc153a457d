"""An exact k-d tree that lives in one file."""

from kdstore.columns import Column
from kdstore.errors import FormatError, ReplacedError, VersionError
from kdstore.files import build, open
from kdstore.node import Node
from kdstore.progress import Progress
from kdstore.ranges import Hits
from kdstore.shards.tree import ShardedTree
from kdstore.shards.writer import ShardWriter
from kdstore.tree import KDTree

__version__ = "0.1.0"

__all__ = [
    "Column",
    "FormatError",
    "Hits",
    "KDTree",
    "Node",
    "Progress",
    "ReplacedError",
    "ShardWriter",
    "ShardedTree",
    "VersionError",
    "build",
    "open",
]
