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

    Args:
        data: An (n, m) array-like, which a list of numbers always is; a frame; an iterator of such
            chunks, or of (chunk, columns) pairs; or files from `kdstore.read`. It may also be a
            tree or a view, which gives its live rows, numbered anew from 0, with their columns,
            geometry, unit and system; `columns` may choose among those columns, or replace them. A
            skipped row stays skipped, unless the tree has no columns and has deleted or hidden
            rows. A `Table` of a sphere's rows needs `coords`.
        path: Where to write. Only an index or an empty file is replaced: anything else, or one file
            of a folder, is a FileExistsError. A name that ends as another format's does, such as
            ".csv", is a ValueError.
        leafsize: The most points in a leaf. By default it is 48, or 96 above four dimensions.
        split: "variance" splits each node on the axis that varies most, as estimated from a sample,
            and "cycle" on each axis in turn. The split is always at the median.
        dtype: "float32" or "float64". By default float32 stays so and all else becomes float64, as
            a sphere always does. Without it, integers that float64 cannot hold are an error, and so
            is a later chunk of a wider type.
        axes: Which of a frame's columns are the coordinates; by default, those not in `columns`,
            except that on a sphere or with "all" they are found by name. It may name one column of
            vectors, or give names to an array's axes.
        coords: "cartesian"; "latlon" or "lonlat", for degrees in and great-circle metres out, on a
            sphere of radius 6,371,008.8 m; or "radec", for degrees in and out. The default is the
            data's own geometry, or else "cartesian", but a frame or `axes` with the names of
            latitude and longitude, or of RA and Dec, must say which is meant.
        crs: The coordinate system that the points are in, as pyproj takes it: "EPSG:32633". It
            needs the `geo` extra, and never reprojects.
        boxsize: One period, or one for each axis, where 0 or infinity leaves it open. Points and
            queries are wrapped to lie from 0 up to the period, and a distance is to the nearest
            image only. float32 that wrapping would round is stored as float64, which in a later
            chunk needs `dtype`.
        invalid: "skip" leaves out rows that are NaN, infinite or masked, which are otherwise an
            error. They keep their numbers and their columns, and are NaN in `data`.
        columns: A mapping or frame with a value for each row, where None, nulls and masked items
            are missing; or names of the data's own columns. "all" is every one that is not a
            coordinate, and "-NAME" beside it leaves one out.
        key: A column of integers, text or binary in which each row, even a skipped one, has a value
            of its own. It is always stored, and `find` and `upsert` go by it. A build from a tree
            has a key only if it is given again. A deleted row's key may be used again.
        metadata: A mapping to store, with text keys, of numbers, text, bytes, None, lists and
            mappings.
        compress: Pack values without loss. False stores them plain, for the quickest warm queries.
        folder: Write a folder, which `update` can change cheaply. So does a path that holds one. It
            must be new, empty or an index.
        memory: A budget in bytes, or such as "512MB", of at least 1 MB; beyond it, scratch files
            are used. The default is half of what the process may still use, rounded down to a power
            of two. It covers the build's buffers and mapped pages. It does not cover your own chunk
            or array, a few tens of MB to read a file, 10 MB to find a column's repeated text, a
            leaf that is larger than the budget, or about 2 MB of cached pages. A budget under about
            64 MB can be exceeded by a few MB.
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

    The tree is a context manager. For a folder it is a `ShardedTree`.

    Args:
        path: A path, in which "~" is the home folder; or a URL, from which only the ranges that
            queries need are read. That is http, https, or with the `cloud` extra any of fsspec's,
            such as s3. A URL that ends in ".kds" is first tried as a file, and any other as a
            folder; a wrong guess costs one request.
        cache: For a URL, the folder that keeps those ranges, which should be on a local disk. By
            default it is $KDSTORE_CACHE, or "kdstore" in the user's cache folder.
        storage_options: For a URL, fsspec's options. HTTP takes `headers`, a mapping that is sent
            with each request; `timeout`, the seconds for which the server may stay silent (20);
            `attempts`, how often a request is tried in all (5); and `cafile`, the certificate
            authorities to trust. Attempts are up to 10 s apart, and follow any Retry-After. A 429
            or 503 is not counted, up to 100 times, while the server answers other requests.

    Raises:
        FormatError: It is damaged or no index, or a folder lacks one of its files.
        OSError: It cannot be read. Status 404 is a FileNotFoundError, and 401 or 403 a
            PermissionError.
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

    It deletes, then sets columns, and then appends. A folder writes about as much as the change,
    and one file is rewritten whole. If this raises or is killed, `latest()` shows whether the
    commit was made. It holds the writers' lock while it reads `append`, so a slow source delays
    other writers, but never readers.

    Args:
        target: A path, or a tree that has one. Give the tree if the rows to delete came from it:
            that is quicker, and lets conflicts be noticed.
        append: Any `data` of `build`, or one point as a dict or a list. Plain numbers are in the
            index's units. A frame's or a file's axes and columns are found by name, and any others
            are ignored, but a dict's other fields are an error. Each value must fit its column's
            type exactly, and NaN is a gap in a column that is not of floats. The cells of a text
            file are read as each column's type, with binary as base64 and vectors as JSON. The new
            rows are the last of the returned tree. A key that a live row has is an error.
        upsert: The same, in place of `append`, but any live rows that have their keys are deleted.
            It replaces whole rows, which get new numbers.
        columns: Those of the appended rows, with None for a gap. An array needs all of them, and a
            single frame those that it lacks.
        delete: A condition on single values, which is tested on the latest version. Or row numbers
            below the target's `n`, as integers or a list of ranges or arrays; one that is deleted
            already is passed over. They are never keys. Leave out a query's missing neighbour:
            given a path, its number may be another writer's new row. Floats, booleans, and zeros
            and ones that look like flags are refused: `np.flatnonzero(flags)` gives their rows.
        set_columns: Columns to add or replace, by name; None drops one. Each has a value for every
            row before any append, or is an iterator of chunks of them. Appended rows bring their
            own values. It cannot be an axis or the key. No tree is rebuilt, but every file of
            points is written again. An index with no columns does not store its skipped rows, so
            its first column gives them values only if it has never lost a row, and dropping the
            last column forgets them again.
        invalid: "skip" lets an appended row lack coordinates.
        dtype: The index's own, to allow coordinates to be rounded to it.
        memory: As for `build`. Deleting from one file needs half a byte for each point besides.
        progress: As for `build`.
        workers: Threads; -1 is every usable CPU.

    Raises:
        ConflictError: Since the given tree was opened, another writer has deleted a row that this
            deletes by number, and this appends too; or has appended rows, and this sets a column.
            Nothing is committed, and an iterator has not been read.
        ReplacedError: The path has been rebuilt, or restored to an earlier version; or there have
            been over 256 commits, and a row to delete is no longer the same.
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

    It costs as much as a build, and returns the new tree, whose rows keep their numbers. One file
    is always compact.

    Args:
        target: A path, or a tree that has one.
        compress: If this differs from the index's own, a file or folder is rewritten whole, and
            later updates keep the choice.
        memory: As for `build`.
        progress: As for `build`.
        workers: Threads; -1 is every usable CPU.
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
    """Open files as `data` for `build`, `update` or `match`, which stream them.

    Args:
        paths: The files, in row order: text, NPY, Parquet or a folder of it, Feather, JSON Lines,
            GeoJSON, GeoPackage, shapefile, FlatGeobuf, Excel, LAS, LAZ, PLY, FITS, ECSV, VOTable or
            IPAC. Text may be compressed with gzip, bz2, xz or zstd, and "-" is standard input.
        axes: The coordinate columns, or one column of points, by name in any letter case or by
            number from 1. By default they are found by name.
        coords: As for `build`. By default, what the names or the files imply.
        keep: Columns to store. A text file's are text, unless a name has a type, as
            "population:int" does: int, float, bool, time, date, text or binary. "all" is every
            column of the first file but the coordinates, and "-NAME" beside it leaves one out.
            "source" and "source_row" tell where each row came from.
        skip_invalid: Skip and count rows that have the wrong number of fields or no valid
            coordinates. The others keep their numbers. Skipping every row is an error.
        encoding: The encoding of text, JSON Lines and shapefiles.
        decimal: "point" or "comma", where text leaves it open.
        date_order: "dmy" or "mdy", where a column's dates, such as 01/02/2019, fit both.
        header: Whether text has a header, where that is unclear.
        quotes: Whether quotes in text enclose fields, where that is unclear.
        table: The name or number from 1 of a table, layer or sheet. By default it is the only one
            that has the coordinates.
        withheld: Index the points that a LAS file marks as withheld, which are otherwise skipped.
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
