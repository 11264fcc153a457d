"""Files of points as one stream of tables."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kdstore.format.geometry import Geometry
from kdstore.ingest import names as naming
from kdstore.ingest.agreement import check_agreement
from kdstore.ingest.batches import Batches
from kdstore.ingest.choosing import are_numbers
from kdstore.ingest.options import ReadOptions, Target
from kdstore.ingest.source import TableStream
from kdstore.readers.chunks import RowChecks
from kdstore.readers.file_source import FileSource, NamesAxes, Shared
from kdstore.readers.formats import InputFile, is_pipe, reader_for
from kdstore.readers.parquet_folder import files_in_folder
from kdstore.support.arrays import Array
from kdstore.support.paths import local_path


class Files(TableStream):
    """What `kdstore.read` returns: its files as one table, to give as `data`.

    Iterating gives `(points, columns)`, with NaN in skipped rows.
    """

    def __init__(self, paths: Any, options: ReadOptions) -> None:
        given = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
        self.paths = [local_path(path) for path in given]
        self.options = options.checked()
        if not self.paths:
            raise ValueError("there are no files to read")
        if self.paths.count("-") > 1:
            raise ValueError("standard input can be read only once")
        # A missing or unreadable last file is found before hours of work.
        for path in self.paths:
            if path != "-":
                os.stat(path)
        self._files = [_files_at(path, self.options) for path in self.paths]
        self._pipes_read: set[str] = set()

    def __iter__(self) -> Iterator[tuple[Array, dict[str, Array]]]:
        for points, columns in Batches(self, Target("build")):
            yield points, {name: values.to_numpy() for name, values in columns.items()}

    def sources(self, target: Callable[[], Target]) -> Iterator[FileSource]:
        options, is_for_an_index = self._options_for(target()), target().geometry is not None
        files = [x for own in self._files for x in own]

        def reopen() -> Iterator[FileSource]:
            quiet = options._replace(notes=None)
            return (self._open(x, quiet, target().geometry) for x in files if not is_pipe(x.path))

        shared = Shared(RowChecks(options), reopen)
        if not is_for_an_index:
            self._check_systems(files, options)
        ends = [(0, 0)]  # the rows and points up to each path's end
        for own in self._files:
            for file in own:
                source = self._open(file, options, target().geometry)
                source.shared, self.known_rows = shared, source.rows if len(files) == 1 else None
                yield source
            ends.append((shared.checks.rows, shared.checks.points))
        shared.checks.sum_up()
        self.counts = list(zip(self.paths, *np.diff(ends, axis=0).T.tolist(), strict=True))

    def _options_for(self, target: Target) -> ReadOptions:
        """Merge the options of `read` with those of the call that takes the files."""
        own, given = self.options, target.options
        coords = target.geometry.coords if target.geometry else given.coords
        for name, ours, theirs in (("axes", own.axes, given.axes), ("coords", own.coords, coords)):
            if ours and theirs and ours != theirs:
                raise ValueError(f"{name} is {ours!r} for the files, but {theirs!r} for the index")
        return own._replace(
            axes=own.axes or given.axes,
            coords=own.coords or given.coords,
            keep=tuple(dict.fromkeys((*own.keep, *given.keep))),
            skip_invalid=own.skip_invalid or given.skip_invalid,
        )

    def _open(self, file: InputFile, options: ReadOptions, geometry: Geometry | None) -> FileSource:
        if is_pipe(file.path):
            if file.path in self._pipes_read:
                raise ValueError(f"{file.path!r} is a pipe, which can be read only once")
            self._pipes_read.add(file.path)
        return file.open(options, NamesAxes(_wanted_names(options.axes, geometry)))

    def _check_systems(self, files: Sequence[InputFile], options: ReadOptions) -> None:
        """Compare the files' systems before any is read."""
        declaring, first = [x for x in files if x.may_declare_crs], None
        for file in declaring if len(declaring) > 1 else ():
            source = self._open(file, options, None)
            first = first if first and first.crs else source
            check_agreement(source, first.label, first.crs)

    def __repr__(self) -> str:
        return f"<Files {naming.listing(self.paths)}>"


def _files_at(path: str, options: ReadOptions) -> list[InputFile]:
    is_folder = path != "-" and os.path.isdir(path)
    return files_in_folder(path, options) if is_folder else [InputFile(path, reader_for(path), {})]


def _wanted_names(axes: Sequence[str] | None, geometry: Geometry | None) -> Sequence[str]:
    """Return the names that the coordinates should have, if the options or an index say."""
    if axes:
        return () if are_numbers(axes) else axes
    return naming.axis_names(geometry) if geometry else ()
