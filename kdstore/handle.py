"""An index's life in a process: opened, shared, pickled and closed."""

import copy
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from types import MappingProxyType
from typing import Any, Generic, Self, TypeVar

import numpy as np

from kdstore.format.manifest import MANIFEST_FEATURE, MANIFEST_NAME
from kdstore.format.schema import FEATURES
from kdstore.search.column import Column
from kdstore.searchable import Searchable
from kdstore.storage.container import Container, open_regular
from kdstore.storage.header import PREFIX_BYTES, digest_in
from kdstore.support.arrays import Floats, read_only
from kdstore.support.errors import FormatError, ReplacedError
from kdstore.support.forks import late_import
from kdstore.support.progress import Listener, Reporter

Opened = TypeVar("Opened", bound=Searchable)
Value = TypeVar("Value")


class attribute(Generic[Value]):
    """A property that scipy's trees lack. A subclass written for those may use the name itself."""

    def __init__(self, read: Callable[[Any], Value]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __get__(self, tree: object, kind: type | None = None) -> Value:
        return self if tree is None else self._read(tree)  # type: ignore[return-value]


def head_file(path: str) -> str:
    return os.path.join(path, MANIFEST_NAME) if os.path.isdir(path) else path


def open_container(path: str) -> Container:
    """An index file, or a folder's manifest."""
    head = head_file(path)
    if head != path and not os.path.exists(head):
        raise FormatError(
            f"{path!r} is not a kdstore index: it is a folder with no {MANIFEST_NAME}"
        )
    container = Container.open(head, (*FEATURES, MANIFEST_FEATURE))
    if head != path and MANIFEST_FEATURE not in container.header.requires:
        raise FormatError(
            f"{path!r} is not a kdstore index: its {MANIFEST_NAME} is an index file, not a manifest"
        )
    return container


class Handle(Generic[Opened]):
    """The attributes and lifetime of a tree; subclasses add the queries."""

    _index: Opened | None = None
    _path: str | None = None
    _digest = b""
    _closed = False

    def _load(self, container: Container) -> Opened:
        raise NotImplementedError

    def _attach(self, container: Container, path: str | None = None) -> Self:
        self._index = self._load(container)
        self._path, self._digest = path or container.path, container.digest
        return self

    def _live(self) -> Opened:
        """The index, proved to be still the one that was opened. Every use starts here."""
        index = self._index
        if index is None:
            return self._reopen()
        index.container.ensure_unchanged()
        return index

    def _reopen(self) -> Opened:
        """An unpickled tree opens its file on first use: an error in unpickling hangs a Pool."""
        if self._closed or self._path is None:
            raise ValueError("the tree is closed")
        changed = f"{self._path!r} no longer holds the index that was pickled"
        try:
            container = open_container(self._path)
        except FormatError as error:
            raise ReplacedError(f"{changed}: {error}") from error
        if container.digest != self._digest:
            raise ReplacedError(changed)
        index = self._index = self._load(container)
        if self._closed:  # by another thread meanwhile
            self._index = None
        return index

    @attribute
    def path(self) -> str | None:
        """The file's absolute path, or None for a tree in memory."""
        return self._path

    @attribute
    def identity(self) -> str:
        """A digest of the content, the same for every copy of the file."""
        return self._digest.hex()

    @property
    def n(self) -> int:
        """The number of rows, skipped ones included."""
        return self._live().n

    @attribute
    def n_indexed(self) -> int:
        return self._live().n_indexed

    @property
    def m(self) -> int:
        return self._live().geometry.m

    @attribute
    def nbytes(self) -> int:
        """The size of the file, or of all a folder's files."""
        return self._live().file_bytes()

    @attribute
    def coords(self) -> str:
        return self._live().geometry.coords

    @attribute
    def axes(self) -> tuple[str, ...] | None:
        """The names of the coordinates."""
        return self._live().geometry.axes

    @attribute
    def unit(self) -> str | None:
        """That of the coordinates: "deg" on a sphere, and otherwise the one that they came with."""
        return self._live().geometry.coordinate_unit

    @attribute
    def crs(self) -> str | None:
        """The coordinate reference system that the points came with, as WKT."""
        return self._live().geometry.crs

    @property
    def boxsize(self) -> Floats | None:
        boxsize = self._live().geometry.boxsize
        return None if boxsize is None else read_only(np.array(boxsize))

    @property
    def mins(self) -> Floats:
        return self._live().extent()[0]

    @property
    def maxes(self) -> Floats:
        return self._live().extent()[1]

    @attribute
    def columns(self) -> Mapping[str, Column]:
        return MappingProxyType(
            {name: Column(self._live, name) for name in self._live().column_types}
        )

    @attribute
    def metadata(self) -> dict[str, Any]:
        return copy.deepcopy(self._live().metadata)

    def is_stale(self) -> bool:
        """Whether `path` now holds something else or nothing, or has been overwritten in place."""
        index = self._index
        try:
            for container in index.open_files() if index else ():
                container.ensure_unchanged()
        except (ReplacedError, OSError):
            return True
        try:
            return not self._is_at_path(index)
        except (FileNotFoundError, NotADirectoryError):
            return True

    def _is_at_path(self, index: Opened | None) -> bool:
        if self._path is None:
            return True
        try:
            descriptor, size = open_regular(head_file(self._path))
        except (FormatError, IsADirectoryError):
            return False
        with open(descriptor, "rb", buffering=0) as file:
            prefix = file.read(PREFIX_BYTES)
        resized = index is not None and size != len(index.container.bytes)
        return not resized and digest_in(prefix) == self._digest

    def verify(self, *, progress: Listener = False) -> None:
        """Check every byte and the tree's invariants. A FormatError says where it fails."""
        index = self._live()
        with closing(Reporter(progress)) as reporter:
            reporter.begin("verifying", index.n_indexed)
            index.verify(reporter)

    def warm(self) -> None:
        """Load and check the whole file now, so that no query waits for the disk."""
        self._live().warm()

    def close(self) -> None:
        """Calls under way finish first; the file is unmapped when the last of them does."""
        self._closed = True
        self._index = None

    def __enter__(self) -> Self:
        self._live()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        index = self._index
        if self._closed:
            raise ValueError("the tree is closed")
        # A pickle that is only passed on may be on a machine that lacks the file.
        if index is not None and not self._is_at_path(index):
            raise ReplacedError(
                f"a tree in a file pickles as its path, and {self._path!r} no longer holds this "
                "one: open the path again"
            )
        state = vars(self).copy()
        state.pop("_index", None)
        if self._path is None:
            state["_bytes"] = self._live().container.bytes
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_bytes" in state:
            with late_import:
                from kdstore.storage.draft import allocate

            content = vars(self).pop("_bytes")
            aligned = allocate(len(content))
            aligned[:] = content
            self._attach(Container.in_memory(aligned, FEATURES))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Shares the map, which never changes. Each copy is closed on its own."""
        twin = memo[id(self)] = self.__copy__()
        for name in vars(self).keys() - {"_index"}:
            vars(twin)[name] = copy.deepcopy(vars(self)[name], memo)
        return twin

    def __repr__(self) -> str:
        place = "in memory" if self._path is None else f"at {self._path!r}"
        index = self._index
        if index is None:
            return f"<{type(self).__name__} {place}{', closed' if self._closed else ''}>"
        n, geometry = index.n, index.geometry
        return (
            f"<{type(self).__name__} of {n:,} {geometry.coords} points in {geometry.m}-D {place}>"
        )
