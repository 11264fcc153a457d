"""A tree's life in a process: opened, shared, pickled and closed."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from kdstore.format.history import History
from kdstore.format.kinds import FEATURES
from kdstore.index.heads import holds
from kdstore.index.snapshot import Snapshot
from kdstore.storage.container import Container, allocate
from kdstore.support.arrays import Bytes
from kdstore.support.errors import FormatError, ReplacedError
from kdstore.support.forks import LateModule, late_import

if TYPE_CHECKING:
    from kdstore.arguments.conditions import Condition
    from kdstore.index import remote
    from kdstore.remote.address import Address
    from kdstore.results import condition_views
else:
    remote = LateModule("kdstore.index.remote")
    condition_views = LateModule("kdstore.results.condition_views")

Value = TypeVar("Value")


class attribute(Generic[Value]):
    """A property that scipy's trees lack. A subclass written for those may use the name itself."""

    def __init__(self, read: Callable[[Any], Value]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __get__(self, tree: object, kind: type | None = None) -> Value:
        return self if tree is None else self._read(tree)  # type: ignore[return-value]


class Handle:
    # Pickles hold these by name, and those of trees in memory must load in every later release.
    _path: str | None = None
    _address: "Address | None" = None  # of the file or manifest, if the path is a URL
    _digest = b""  # of the file at the path
    _kept: Bytes | None = None  # a view's flags, packed
    _condition: "Condition | None" = None  # that a view's rows pass too; never in such a pickle
    _unopened: tuple[Any, ...] = ()  # the `n` and history of the file at the path, until it is open
    _base: tuple[str | None, bytes] | None = None  # what it was updated from, or saved back as

    _snapshot: Snapshot | None = None
    _closed = False
    _small: Snapshot | None = None  # once it is closed, in case its identity is asked for

    @classmethod
    def _of(cls, snapshot: Snapshot, path: str | None, address: "Address | None" = None) -> Self:
        tree = cls.__new__(cls)
        if address:
            tree._address = address
        tree._snapshot, tree._path = snapshot, path
        tree._digest = snapshot.digest if path else b""
        return tree

    def _opened(self) -> Snapshot:
        """Return the snapshot for a query, whose engine itself checks the files that it reads."""
        return self._snapshot or self._reopen()

    def _live(self) -> Snapshot:
        """Return the snapshot for any other use, after checking that its file is unchanged."""
        snapshot = self._opened()
        if snapshot.file:
            snapshot.file.ensure_unchanged()
        return snapshot

    def _while_live(self, pieces: Iterator[Value]) -> Iterator[Value]:
        self._live()
        for piece in pieces:
            yield piece
            self._live()

    def _reopen(self) -> Snapshot:
        """Open an unpickled tree's file on first use, as an error in unpickling hangs a Pool."""
        if self._closed or self._path is None:
            raise ValueError("the tree is closed")
        changed = f"{self._path!r} no longer holds the index that was pickled"
        try:
            address = self._address
            whole = remote.reopened(address, self._digest) if address else Snapshot.open(self._path)
        except FormatError as error:
            raise ReplacedError(f"{changed}: {error}") from error
        if whole.digest != self._digest:
            raise ReplacedError(changed)
        return self._adopt(whole)

    def _adopt(self, whole: Snapshot) -> Snapshot:
        snapshot = self._snapshot = self._under_condition(self._view_of(whole))
        if self._closed:  # by another thread meanwhile
            self._snapshot = None
        return snapshot

    def _view_of(self, whole: Snapshot) -> Snapshot:
        if self._kept is None:
            return whole
        with late_import:
            from kdstore.results.views import view_of

        return view_of(whole, self._kept)

    def _under_condition(self, base: Snapshot) -> Snapshot:
        own = self._condition
        return base if own is None else condition_views.ConditionView(base, own)

    @attribute
    def path(self) -> str | None:
        """The absolute path of the file or folder; its URL, less any secrets; or None in memory."""
        return self._path

    @attribute
    def identity(self) -> str:
        """A digest of the content, the same for every copy of it. A view's covers its rows."""
        digest = self._digest or (self._small or self._live()).digest
        if (kept := self._kept if self._condition is None else self._live().kept) is None:
            return digest.hex()
        with late_import:
            import hashlib

        return hashlib.sha256(digest + kept.tobytes()).hexdigest()

    def is_stale(self) -> bool:
        """Return whether `path` now holds something else or nothing, or was written in place."""
        snapshot = self._snapshot
        if snapshot and snapshot.is_spoiled():
            return True
        try:
            return not self._is_at_path(snapshot)
        except (FileNotFoundError, NotADirectoryError):
            return True

    def _is_at_path(self, snapshot: Snapshot | None) -> bool:
        if self._address:
            return remote.digest_at(self._address) == self._digest
        head = snapshot.file if snapshot else None
        return self._path is None or holds(self._path, self._digest, head)

    def _require_whole(self, use: str, *, allows_condition: bool = False) -> None:
        if self._closed:
            raise ValueError("the tree is closed")
        if self._kept is not None:
            raise ValueError(
                f"a view's flags belong to one version, so it has no {use}: "
                "use the whole tree, and make the view again"
            )
        if self._condition is not None and not allows_condition:
            raise ValueError(f"a view has no {use}: use the whole tree")

    def _source(self) -> tuple[str | None, bytes]:
        """Return the path that it came from, if any, and the digest of what that held."""
        return self._base or (self._path, self._digest)

    def _version(self) -> tuple[int, History]:
        """Return its `n` and its history, which an unpickled tree knows without its file."""
        if self._snapshot is None and self._unopened:
            return self._unopened[0], History(*self._unopened[1:])
        summary = self._opened().contents.summary
        return summary.n, summary.history

    def close(self) -> None:
        """Close the tree. Calls under way finish first, and the last of them unmaps the file."""
        snapshot = self._snapshot
        if snapshot and snapshot.known_style:
            self._small = snapshot
        elif snapshot and not self._digest:
            self._digest = snapshot.digest  # for `identity`
        self._closed = True
        self._snapshot = None

    def __enter__(self) -> Self:
        self._live()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        snapshot = self._snapshot
        if self._closed:
            raise ValueError("the tree is closed")
        # A pickle that is only passed on may be on a machine that lacks the file.
        if snapshot is not None and not self._address and not self._is_at_path(snapshot):
            raise ReplacedError(
                f"a tree in a file pickles as its path, and {self._path!r} no longer holds this "
                "one: open the path again"
            )
        state = vars(self).copy()
        state.pop("_snapshot", None)
        if self._path is not None:
            n, history = self._version()
            return state | {"_unopened": (n, *history)}
        with late_import:
            from kdstore.building.saving import saved_in_memory

        snapshot = self._live()
        if state.pop("_condition", None) is not None:
            state["_kept"] = snapshot.kept
        return state | {
            "_digest": self._digest or snapshot.digest,
            "_bytes": saved_in_memory(snapshot).bytes,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_bytes" in state:
            content = vars(self).pop("_bytes")
            aligned = allocate(len(content))
            aligned[:] = content
            self._adopt(Snapshot.of_file(Container.in_memory(aligned, FEATURES)))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy all but the map, which never changes. Each copy is closed on its own."""
        import copy  # whose own function is the caller

        twin = memo[id(self)] = self.__copy__()
        for name in vars(self).keys() - {"_snapshot", "_small"}:
            vars(twin)[name] = copy.deepcopy(vars(self)[name], memo)
        return twin

    def __repr__(self) -> str:
        place = "in memory" if self._path is None else f"at {self._path!r}"
        snapshot = self._snapshot
        if snapshot is None:
            return f"<{type(self).__name__} {place}{', closed' if self._closed else ''}>"
        rows, geometry = f"{snapshot.n:,}", snapshot.geometry
        if snapshot.condition is not None:  # whose rows are not counted unless that is asked for
            place += f", where {snapshot.condition!r}"
            rows = f"up to {rows}"
        elif snapshot.engine.live_count < snapshot.n or snapshot.whole:
            rows = f"{snapshot.engine.live_count:,} out of {rows}"
        return (
            f"<{type(self).__name__} of {rows} {geometry.coords} points in {geometry.m}-D {place}>"
        )
