"""Writes a folder of shards, from any number of processes that share its file system."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kdstore.arguments.labels import parts_of, require_same_labels
from kdstore.arguments.numbers import bare
from kdstore.arguments.scalars import Invalid, plain_metadata, whole_number
from kdstore.arguments.units import unit_name, unit_of
from kdstore.building.one_file import unlisted_publication
from kdstore.building.options import Options
from kdstore.building.workspace import Workspace
from kdstore.changes import folder as folders
from kdstore.changes.commits import store_in
from kdstore.changes.shard_files import assemble, check_parts, plan_part, plan_shard
from kdstore.format.geometry import Coords, Geometry
from kdstore.format.manifest import member_name
from kdstore.format.schema import Split
from kdstore.format.shape import MAX_ROWS
from kdstore.ingest.adapters import frame_of, named_columns
from kdstore.ingest.agreement import in_stated_system
from kdstore.ingest.batches import with_periods
from kdstore.ingest.conforming import stated_coords
from kdstore.storage.access import Access
from kdstore.storage.claims import Claim
from kdstore.storage.draft import Blueprint
from kdstore.support.cleanup import on_failure, releases_on_failure
from kdstore.support.errors import RowError
from kdstore.support.paths import PathLike, absolute_path
from kdstore.support.resources import require_memory
from kdstore.tree import ShardedTree

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike


class ShardWriter:
    """Writes the index in `folder`, of points with `m` coordinates, from many processes.

    Make one for a build, pickle it to the workers, have them write files, and then `publish` the
    names that they return. Until then any earlier index in the folder is untouched. Of two builds,
    the later to publish wins. Its files are kept while this writer, or a copy that has written, is
    alive; after that, the next writer in the folder removes any that are unpublished.

    `leafsize`, `split`, `dtype`, `axes`, `coords`, `crs`, `boxsize`, `key`, `compress`, `memory`
    and `workers` are as for `kdstore.build`.
    """

    _claim: Claim | None = None

    @releases_on_failure
    def __init__(
        self,
        folder: PathLike,
        m: int,
        *,
        leafsize: int | None = None,
        split: Split = "variance",
        dtype: DTypeLike | None = None,
        axes: Sequence[str] | None = None,
        coords: Coords | None = None,
        crs: Any = None,
        boxsize: ArrayLike | None = None,
        key: str | None = None,
        compress: bool = True,
        memory: str | float | None = None,
        workers: int = 1,
    ) -> None:
        self.folder = absolute_path(folder)
        self._options = Options.checked(
            leafsize=leafsize,
            split=split,
            dtype=dtype,
            axes=axes,
            coords=coords,
            crs=crs,
            boxsize=boxsize,
            workers=workers,
            compress=compress,
            key=key,
        )
        unit = unit_name(unit_of(boxsize))
        reading = self._options.reading
        implied = stated_coords(reading, reading.axes or (), self._options.crs)
        stated = Geometry(whole_number(m, "m"), implied, None, reading.axes, unit)
        self._geometry = with_periods(in_stated_system(stated, self._options.crs, reading), boxsize)
        self._memory = memory
        self._generation = os.urandom(6).hex()
        folders.prepare(self.folder)
        # What a new file gets here and now: the workers may have another umask.
        self._new_access = Access.of(self._ensure_claim().path)
        self._is_copy = False

    @releases_on_failure
    def __getstate__(self) -> dict[str, Any]:
        if not self._is_copy:
            self._ensure_claim()  # again, if it has published or discarded: the copy may be brief
        return {**vars(self), "_claim": None, "_is_copy": True}

    @releases_on_failure
    def write_points(
        self,
        number: int,
        points: Any,
        rows: ArrayLike,
        *,
        columns: Any = None,
        invalid: Invalid = "raise",
    ) -> str:
        """Write a shard, and return its name.

        Args:
            number: The shard's own. Writing it again replaces its file, so a task may be retried.
            points: Its points, as `data` for `kdstore.build`. If it is a frame that has the key,
                that is stored unasked.
            rows: Their numbers in the whole, which must rise.
            columns: As for `kdstore.build`, for just these rows. A key that is missing or repeated
                among them is an error.
            invalid: "skip" lets a row have NaN as its point, and so keep its values.
        """
        own = Options.checked(columns=columns, invalid=invalid)
        require_same_labels([*parts_of(points, "points"), ("rows", rows)])
        if isinstance(rows, Sized):
            require_memory(16 * len(rows), f"a shard of {len(rows):,} points", "write smaller ones")
        numbers = np.ma.filled(bare(rows)[0], -1).copy()  # which cannot change once it is checked
        frame = frame_of(points)
        if numbers.shape != (frame.shape if frame else (len(points),)) or (
            numbers.size and numbers.dtype.kind not in "iu"
        ):
            raise ValueError("rows must be one integer for each point")
        if numbers.size and (
            numbers[0] < 0 or numbers[-1] >= MAX_ROWS or (numbers[1:] <= numbers[:-1]).any()
        ):
            raise ValueError(f"rows must rise, and lie from 0 to {MAX_ROWS - 1:,}")
        options = self._options._replace(
            row_numbers=np.ascontiguousarray(numbers, np.int64),
            columns=own.columns,
            reading=self._options.reading._replace(
                keep=own.reading.keep, skip_invalid=own.reading.skip_invalid
            ),
        )
        m = self._geometry.m
        if frame is None and not numbers.size and np.shape(points) == (0,):
            points = np.empty((0, m))
        try:
            return self._write("points", number, partial(plan_shard, points, options, m))
        except RowError as error:
            message = f"points row {error.row}, which is row {numbers[error.row]} of the whole, "
            raise RowError(message + error.cause, error.row, error.cause) from None

    @releases_on_failure
    def write_columns(self, number: int, columns: Any) -> str:
        """Write the `columns` of a run of consecutive rows, and return the name of this part.

        A later run has a higher `number`, and the parts must cover all rows. `publish` then has to
        move the values to their points, in one process. Where a worker has the values of its own
        points, it is quicker to give them to `write_points`. They cannot be given in both ways.
        """
        plan = partial(plan_part, named_columns(columns), self._options.compress)
        return self._write("columns", number, plan)

    def check_columns(self, column_parts: Sequence[str]) -> None:
        """Raise now what `publish` would, if the `column_parts` differ in columns or types."""
        check_parts(self.folder, list(column_parts))

    def _write(self, kind: str, number: int, plan: Callable[[Workspace], Blueprint]) -> str:
        if not 0 <= whole_number(number, "number") < 10**12:
            raise ValueError(f"number must be from 0 to {10**12 - 1:,}, not {number}")
        name = member_name(kind, self._generation, int(number))
        self._ensure_claim()
        path = os.path.join(self.folder, name)
        with (
            unlisted_publication(path, self._access()) as output,
            self._workspace().in_folder(self.folder) as workspace,
        ):
            workspace.write(plan(workspace), output, path)
            output.commit()
        return name

    @releases_on_failure
    def publish(
        self,
        n: int,
        shards: Iterable[str],
        column_parts: Iterable[str] = (),
        *,
        metadata: Mapping[str, Any] | None = None,
    ) -> ShardedTree:
        """Make these files the folder's index, atomically, remove earlier ones, and return it.

        Any key is checked over all the rows. A call that failed can be tried again.

        Args:
            n: The number of rows. One that is in no shard counts as skipped.
            shards: The names from `write_points`.
            column_parts: The names from `write_columns`, in row order. The shards are written again
                to take them in, which uses up both: publishing them again is a FileNotFoundError.
            metadata: As for `kdstore.build`.
        """
        # First, as an iterator may still be writing the files that it names.
        shard_names, part_names = list(shards), list(column_parts)
        self._ensure_claim()
        with store_in(self.folder, self._workspace()) as store:
            store.access = self._access()
            contents = assemble(
                self.folder,
                shard_names,
                part_names,
                store,
                n=whole_number(n, "n"),
                geometry=self._geometry,
                metadata=plain_metadata(metadata),
                compress=self._options.compress,
                key=self._options.key,
            )
            contents = folders.with_members_written(contents, store, embeds=False)
            with folders.folder_lock(self.folder):
                folders.require_members(self.folder, contents)
                folders.apply_access(self.folder, contents, self._access())
                snapshot = folders.write_manifest(self.folder, contents, self._access())
                self._release_claim()
                folders.sweep(self.folder, self._generation)
        return ShardedTree._of(snapshot, self.folder)

    @releases_on_failure
    def discard(self) -> None:
        """Remove every file that this writer and its copies have written and not published."""
        self._release_claim()
        with folders.folder_lock(self.folder):
            folders.sweep(self.folder, self._generation)

    def _ensure_claim(self) -> Claim:
        claim = self._claim
        if claim is None or not claim.is_held():
            claim = self._claim = Claim(self.folder, 0o666, self._generation)
        return claim

    def _release_claim(self) -> None:
        if claim := self._claim:
            on_failure(claim.release)
            self._claim = None
            claim.release()

    def _workspace(self) -> Workspace:
        return Workspace.of(self._memory, self._options.workers, False)

    def _access(self) -> Access | None:
        return Access.of(folders.manifest_in(self.folder)) or self._new_access
