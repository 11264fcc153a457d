"""Building, opening and changing indexes on the disk, and reading files of points."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from kdstore.format.geometry import Coords
from kdstore.format.kinds import MANIFEST_NAME
from kdstore.format.schema import Split
from kdstore.index.snapshot import Snapshot
from kdstore.support.cleanup import releases_on_failure
from kdstore.support.forks import late_import
from kdstore.support.paths import PathLike, absolute_path, is_url, local_path
from kdstore.tree import KDTree, tree_at

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from kdstore.arguments.conditions import Condition
    from kdstore.arguments.scalars import Invalid
    from kdstore.changes.commits import Destination
    from kdstore.readers.files import Files
    from kdstore.support.progress import Listener


@releases_on_failure
def build(
    data: Any,
    path: PathLike,
    *,
    leafsize: int | None = None,
    split: Split = "variance",
    dtype: DTypeLike | None = None,
    axes: Sequence[str] | None = None,
    coords: Coords | None = None,
    crs: Any = None,
    boxsize: ArrayLike | None = None,
    invalid: Invalid = "raise",
    columns: Any = None,
    key: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    compress: bool = True,
    folder: bool = False,
    memory: str | float | None = None,
    progress: Listener = False,
    workers: int = -1,
) -> KDTree:
    """Write an index of `data` to `path`, atomically, and return it opened.

    Only an index or an empty file is replaced.

    Args:
        data: An (n, m) array-like or a frame; an iterator of such chunks or of (chunk, columns)
            pairs; files from `kdstore.read`; or a tree, for its live rows and their columns.
        leafsize: The most points in a leaf.
        split: "variance" or "cycle": how each node chooses its axis.
        dtype: Storage. By default float32 stays float32 and all else becomes float64.
        axes: Which of a frame's columns are the coordinates; or names for an array's.
        coords: "cartesian"; "latlon" or "lonlat" (degrees in, metres out); "radec" (degrees).
            By default it is cartesian, unless the data knows its own geometry.
        crs: The coordinate system that the points are in, as pyproj takes it: "EPSG:32633".
        boxsize: The period of each axis, in the coordinates' unit; 0 leaves an axis open.
        invalid: "raise" or "skip", for rows that are NaN, infinite or masked.
        columns: Values to store for each row, by name; or names of the data's own. "all" is
            every one that is not a coordinate, and "-NAME" beside it leaves one out.
        key: A column of integers, text or binary in which each row has a value of its own. It is
            always stored, and `find` and `upsert` go by it.
        metadata: A small mapping to store.
        compress: Pack values without loss. False stores them plain, for the quickest warm queries.
        folder: Write a folder, which `update` can change cheaply. So does a path that holds one.
        memory: A budget in bytes, or such as "512MB". Beyond it, scratch files are used.
        progress: True for a display on standard error, or a callable that takes a Progress.
        workers: Threads; -1 is every usable CPU.
    """
    with late_import:
        from kdstore.building.one_file import build_file
        from kdstore.building.options import Options
        from kdstore.building.workspace import Workspace

    options = Options.checked(
        leafsize=leafsize,
        split=split,
        dtype=dtype,
        axes=axes,
        coords=coords,
        crs=crs,
        boxsize=boxsize,
        invalid=invalid,
        columns=columns,
        key=key,
        metadata=metadata,
        workers=workers,
        compress=compress,
    )
    name, workspace = absolute_path(path), Workspace.of(memory, options.workers, progress)
    if folder or os.path.lexists(os.path.join(name, MANIFEST_NAME)):
        with late_import:
            from kdstore.changes.commits import build_folder

        return tree_at(name, build_folder(data, name, options, workspace))
    return tree_at(name, build_file(data, name, options, workspace))


def open(
    path: PathLike,
    *,
    cache: PathLike | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> KDTree:
    """Open an index file or folder, in about the same time whatever its size.

    Args:
        path: A path, or a URL: http, https, or with the `cloud` extra any of fsspec's, such as s3.
            From a URL, only the ranges that queries need are read.
        cache: For a URL, the folder that keeps those ranges. By default it is $KDSTORE_CACHE, or
            one in the user's cache folder.
        storage_options: For a URL, fsspec's options; or for HTTP, any of `headers`, `timeout` in
            seconds, `attempts` and `cafile`.
    """
    if not is_url(name := os.fsdecode(path)):
        name = absolute_path(name)
        return tree_at(name, Snapshot.open(name))
    with late_import:
        from kdstore.index.remote import open_url
        from kdstore.remote.address import Address

    given = Address.checked(name, cache, storage_options)
    address, snapshot = open_url(given)
    return tree_at(given.shown, snapshot, address)


@releases_on_failure
def update(
    target: PathLike | KDTree,
    *,
    append: Any = None,
    upsert: Any = None,
    columns: Any = None,
    delete: ArrayLike | Iterable[ArrayLike] | Condition | None = None,
    set_columns: Any = None,
    invalid: Invalid = "raise",
    dtype: DTypeLike | None = None,
    memory: str | float | None = None,
    progress: Listener = False,
    workers: int = -1,
) -> KDTree:
    """Change the latest version of an index in one atomic, durable commit, and return the new one.

    A folder writes about as much as the change. One file is rewritten whole. The options that are
    not listed mean what they do in `build`.

    Args:
        target: A path, or a tree that has one. Given a tree, only its own rows can be deleted.
            It raises ReplacedError if the path has been rebuilt since, and ConflictError if this
            appends and also deletes a row that another writer has since deleted, or sets a
            column after another has appended.
        append: Any `data` of `build`, with plain numbers in the index's units. Its rows are the
            last of the returned tree.
        upsert: In place of `append`: the same, but any live rows that have their keys are deleted.
        columns: Those of the appended rows. A frame's or a file's own are found by name.
        delete: Row numbers, as integers. One that is deleted already is passed over. Or a
            condition, which is tested on the latest version.
        set_columns: Columns to add or replace, by name. Each has a value for every row before any
            append, or is an iterator of chunks of them. None drops a column.
        dtype: The index's own, to allow rounding to it.
    """
    with late_import:
        from kdstore.building.workspace import Workspace
        from kdstore.changes import commits
        from kdstore.changes.change import Change

    change = Change.checked(
        append=append,
        upsert=upsert,
        delete=delete,
        set_columns=set_columns,
        columns=columns,
        invalid=invalid,
        dtype=dtype,
        workers=workers,
    )
    found, workspace = (
        _destination(target, "update"),
        Workspace.of(memory, change.options.workers, progress),
    )
    return tree_at(found.path, commits.update(found, change, workspace))


@releases_on_failure
def compact(
    target: PathLike | KDTree,
    *,
    compress: bool | None = None,
    memory: str | float | None = None,
    progress: Listener = False,
    workers: int = -1,
) -> KDTree:
    """Merge a folder into as few segments as suits its size, and take deleted rows off the disk.

    Rows keep their numbers. One file is always compact. Another `compress` than the index's own has
    it all rewritten, and holds for later updates too.
    """
    with late_import:
        from kdstore.arguments.scalars import flag, worker_count
        from kdstore.building.workspace import Workspace
        from kdstore.changes import commits

    found, workspace = (
        _destination(target, "compact"),
        Workspace.of(memory, worker_count(workers), progress),
    )
    return tree_at(
        found.path,
        commits.compact(found, None if compress is None else flag(compress, "compress"), workspace),
    )


def _destination(given: PathLike | KDTree, use: str) -> Destination:
    from kdstore.changes.commits import Destination
    from kdstore.changes.conflicts import Version

    if not isinstance(given, KDTree):
        return Destination(absolute_path(given))
    given._require_whole(use)
    if given._path is None:
        raise ValueError(
            f"{use} needs a tree with a path; in memory, tree.updated gives a new tree"
        )
    n, history = given._version()
    return Destination(local_path(given._path), Version(given._digest, history, n, given._snapshot))


@releases_on_failure
def read(
    paths: PathLike | Iterable[PathLike],
    *,
    axes: Sequence[str | int] | None = None,
    coords: Coords | None = None,
    keep: Sequence[str] = (),
    skip_invalid: bool = False,
    encoding: str = "utf-8-sig",
    decimal: Literal["point", "comma"] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    table: str | int | None = None,
    withheld: bool = False,
    ignore_crs: bool = False,
    notes: Callable[[str], object] | None = None,
) -> Files:
    """Open files of points as `data` for `build`, which streams them with their names and geometry.

    Args:
        paths: The files, in row order: text, NPY, Parquet, Feather, JSON Lines, GeoJSON,
            GeoPackage, shapefile, FlatGeobuf, Excel, LAS, LAZ, PLY, FITS, ECSV, VOTable or IPAC.
            Text may be compressed with gzip, bz2, xz or zstd.
        axes: The coordinate columns, or one column of points, by name or by number from 1. By
            default they are found by name.
        coords: As for `build`. By default, what the names or the files imply.
        keep: Columns to store: "all", names, or names with a type, as "population:int". With
            "all", "-NAME" leaves a column out.
        skip_invalid: Skip rows without valid coordinates. The others keep their numbers.
        encoding: The encoding of text.
        decimal: "point" or "comma", where text leaves it open.
        date_order: "dmy" or "mdy", where a column's dates, such as 01/02/2019, fit both.
        header: Whether text has a header, where that is unclear.
        quotes: Whether quotes in text enclose fields, where that is unclear.
        table: The name or number from 1 of a table, layer or sheet, in a file that has several.
        withheld: Index the points that a LAS file marks as withheld.
        ignore_crs: Disregard declared coordinate systems and units, except a sphere's angles.
        notes: Called with a line for each choice made and each kind of row passed over.
    """
    with late_import:
        from kdstore.ingest.options import ReadOptions
        from kdstore.readers.files import Files

    options = ReadOptions(
        axes=cast(Any, axes),
        coords=coords,
        keep=cast(Any, keep),
        skip_invalid=skip_invalid,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        header=header,
        quotes=quotes,
        table=table,
        withheld=withheld,
        ignore_crs=ignore_crs,
        notes=notes,
    )
    return Files(paths, options)
