"""Searches a folder's shards as one index, visiting only those that could matter.

Shards hold the rows' numbers in the whole, so merging by (distance, row) gives one file's answer.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from kdstore._native import kernels
from kdstore.format.manifest import Manifest
from kdstore.format.shape import GROUP
from kdstore.index.folder import Members
from kdstore.index.segment import Index
from kdstore.index.verify import repeated_row
from kdstore.nearest import empty_found
from kdstore.search.ranges import offsets_of
from kdstore.searchable import Found, Listing, Searchable, Wanted
from kdstore.storage.container import Container
from kdstore.support.arrays import Array, Flags, Floats, Ints, read_only
from kdstore.support.progress import Reporter

# A shard's number, and the queries that must visit it.
Visits = Iterator[tuple[int, Ints]]


class ShardSet(Searchable):
    def __init__(self, container: Container) -> None:
        self.container = container
        self.manifest = manifest = Manifest.read(container)
        self.geometry, self.n, self.metadata = manifest.geometry, manifest.n, manifest.metadata
        self.column_types, self.column_units = manifest.column_types, manifest.column_units
        self.n_indexed = sum(shard.size for shard in manifest.shards)
        self.members = Members(container, manifest)
        self._own_boxes = np.array([x.own_box for x in manifest.shards]).reshape(
            -1, 2, self.geometry.m
        )
        self._part_starts = offsets_of(np.array([x.size for x in manifest.column_parts], np.int64))
        # In groups of eight as the kernels want them, with the last repeated to fill its group.
        boxes = [shard.box for shard in manifest.shards]
        boxes += boxes[-1:] * (-len(boxes) % GROUP)
        grouped = np.array(boxes).reshape(-1, GROUP, 2, self.geometry.dims)
        self._boxes = np.ascontiguousarray(grouped.transpose(0, 3, 2, 1))

    def open_files(self) -> list[Container]:
        return [self.container, *self.members.opened()]

    def _shard(self, number: int) -> Index:
        return self.members.open(self.manifest.shards[number])

    def batches(self, count: int, values_each: int) -> list[slice]:
        return super().batches(count, max(values_each, len(self._boxes) // 8))

    def searching(self, queries: int, hits: int) -> AbstractContextManager[None]:
        return nullcontext()  # each shard decides by its own share

    def nearest(self, points: Floats, wanted: Wanted, found: Found, workers: int) -> None:
        # Merging needs every rank up to the deepest, so a list of ranks goes in smaller batches.
        if wanted.ranks is None:
            for batch in self.batches(len(points), found.rows.shape[1] // 4 + 1):
                self._merge_nearest(points[batch], wanted, found.lines(batch), workers)
            return
        columns = np.minimum(wanted.ranks, self.n_indexed + 1) - 1
        k = int(columns.max()) + 1
        for batch in self.batches(len(points), k):
            every = empty_found(
                batch.stop - batch.start, k, self.geometry.m, found.points is not None
            )
            self._merge_nearest(points[batch], wanted._replace(ranks=None), every, workers)
            _assign(found, batch, every.lines(np.s_[:, columns]))

    def _merge_nearest(self, points: Floats, wanted: Wanted, found: Found, workers: int) -> None:
        """Ask each query's nearest shard, then any other within reach of its k-th neighbour."""
        k = found.rows.shape[1]

        def ask(number: int, queries: Ints, upper_bound: float) -> Found:
            shard = self._shard(number)
            part = empty_found(len(queries), k, self.geometry.m, found.points is not None)
            own = wanted._replace(upper_bound=upper_bound, hidden=_share(wanted.hidden, shard))
            with shard.searching(len(queries), len(queries) * k):
                shard.nearest(points.take(queries, axis=0), own, part, workers)
            part.rows[part.rows == shard.n] = self.n
            return part

        if not self.manifest.shards:
            _assign(found, slice(None), Found(np.array(np.inf), np.array(self.n), np.array(np.nan)))
            return
        homes = np.empty(len(points), np.int64)
        self._search_boxes(points, wanted.p, None, homes, None, workers)
        for number, queries in _grouped(homes):
            _assign(found, queries, ask(number, queries, wanted.upper_bound))
        reach = np.minimum(found.distances[:, -1], wanted.upper_bound)
        for number, reaching in self._in_reach(points, reach, wanted.p, workers):
            queries = reaching[homes[reaching] != number]
            if len(queries):
                with_ties = float(np.nextafter(reach[queries].max(), np.inf))
                part = ask(number, queries, min(wanted.upper_bound, with_ties))
                better = part.distances[:, 0] <= found.distances[queries, -1]
                _assign(
                    found, queries[better], _best(found.lines(queries[better]), part.lines(better))
                )

    def within_radius(
        self,
        points: Floats,
        radii: Floats,
        p: float,
        hidden: Flags | None,
        out: Listing,
        workers: int,
    ) -> None:
        each = np.ascontiguousarray(np.broadcast_to(radii, len(points)))

        def search(shard: Index, queries: Ints, own: Listing) -> None:
            shard.within_radius(
                points[queries], each[queries], p, _share(hidden, shard), own, workers
            )

        self._collect(self._in_reach(points, each, p, workers), search, out)

    def within_box(self, pieces: Floats, hidden: Flags | None, out: Listing, workers: int) -> None:
        def visits() -> Visits:
            for number, (low, high) in enumerate(self._own_boxes):
                overlaps = (pieces[:, :, 0] <= high) & (low <= pieces[:, :, 1])
                queries = np.flatnonzero(overlaps.any(axis=1).all(axis=1))
                if len(queries):
                    yield number, queries

        def search(shard: Index, queries: Ints, own: Listing) -> None:
            shard.within_box(pieces[queries], _share(hidden, shard), own, workers)

        self._collect(visits(), search, out)

    def _collect(
        self, visits: Visits, search: Callable[[Index, Ints, Listing], None], out: Listing
    ) -> None:
        """Count or list in each shard, and put the hits in their queries' places."""
        filled = np.zeros(len(out.tally) - (out.rows is not None), np.int64)
        for number, queries in visits:
            shard, counts = self._shard(number), np.empty(len(queries), np.int64)
            with shard.searching(len(queries), 0):
                search(shard, queries, Listing(counts))
                if out.rows is not None:
                    offsets = offsets_of(counts)
                    rows = np.empty(offsets[-1], np.int64)
                    distances = None if out.distances is None else np.empty(len(rows))
                    search(shard, queries, Listing(offsets, rows, distances))
                    shifts = out.tally[queries] + filled[queries] - offsets[:-1]
                    places = np.repeat(shifts, counts) + np.arange(len(rows))
                    out.rows[places] = rows
                    if out.distances is not None:
                        out.distances[places] = distances
            filled[queries] += counts
        if out.rows is None:
            out.tally[:] = filled
        elif out.sort:
            arrays: list[Array] = [
                x[out.tally[0] : out.tally[-1]] for x in (out.rows, out.distances) if x is not None
            ]
            order = np.lexsort([*arrays, np.repeat(np.arange(len(filled)), filled)])
            for array in arrays:
                array[:] = array[order]

    def _in_reach(self, points: Floats, radii: Floats, p: float, workers: int) -> Visits:
        reached = np.empty((len(self._boxes), len(points)), np.uint8)
        self._search_boxes(points, p, radii, None, reached, workers)
        for number in range(len(self.manifest.shards)):
            queries = np.flatnonzero(reached[number // GROUP] & (1 << number % GROUP) != 0)
            if len(queries):
                yield number, queries

    def _search_boxes(
        self,
        points: Floats,
        p: float,
        radii: Floats | None,
        nearest: Ints | None,
        reached: Array | None,
        workers: int,
    ) -> None:
        space = p, self.geometry.periods, self.geometry.sphere_radius
        kernels.search_boxes(self._boxes, points, *space, radii, nearest, reached, workers)

    def extent(self) -> tuple[Floats, Floats]:
        boxes = self._own_boxes if len(self._own_boxes) else np.zeros((1, 2, self.geometry.m))
        return read_only(boxes[:, 0].min(axis=0)), read_only(boxes[:, 1].max(axis=0))

    def read_column(self, name: str, rows: Ints) -> tuple[Array, Flags]:
        kind = self.column_types[name]
        values: Array = np.zeros(len(rows), object if kind == "text" else kind)
        missing = np.empty(len(rows), bool)
        for number, places in _grouped(np.searchsorted(self._part_starts, rows, "right") - 1):
            part = self.members.open(self.manifest.column_parts[number])
            read, missing[places] = part.read_column(name, rows[places] - self._part_starts[number])
            if part.column_types[name] == kind:
                values[places] = read
            elif not missing[places].all():  # a run with no values has no type of its own
                raise self.container.damaged(f"column {name!r} is not {kind} in every part")
        return values, missing

    def file_bytes(self) -> int:
        members = self.manifest.shards + self.manifest.column_parts
        return len(self.container.bytes) + sum(member.file_bytes for member in members)

    def verify(self, reporter: Reporter) -> None:
        self.container.verify()
        for member in self.manifest.column_parts:
            self.members.open(member).verify(reporter)
        seen = np.zeros(self.n // 8 + 1, np.uint8)
        for member in self.manifest.shards:
            shard = self.members.open(member)
            shard.verify(reporter)
            if (shard.n_indexed, *boxes_of(shard)) != (member.size, member.box, member.own_box):
                raise self.container.damaged(f"it has the wrong size or box for {member.name!r}")
            if (row := repeated_row(shard, seen)) is not None:
                raise self.container.damaged(f"row {row} is in two shards")

    def warm(self) -> None:
        for member in self.manifest.shards + self.manifest.column_parts:
            self.members.open(member).warm()


def boxes_of(shard: Index) -> list[list[float]]:
    """A shard's two boxes, as the manifest lists them."""
    return [np.concatenate(shard.bounds(0, 0, searched=view)).tolist() for view in (True, False)]


def _share(hidden: Flags | None, shard: Index) -> Flags | None:
    return None if hidden is None else hidden[: shard.n]


def _grouped(numbers: Ints) -> Visits:
    # Narrow integers get numpy's radix sort.
    narrow = numbers.astype(np.min_scalar_type(int(numbers.max(initial=0))))
    order, offsets = np.argsort(narrow, kind="stable"), offsets_of(np.bincount(numbers))
    for number in np.flatnonzero(np.diff(offsets)).tolist():
        yield number, order[offsets[number] : offsets[number + 1]]


def _assign(found: Found, lines: slice | Ints, part: Found) -> None:
    found.distances[lines], found.rows[lines] = part.distances, part.rows
    if found.points is not None:
        found.points[lines] = part.points


def _best(first: Found, second: Found) -> Found:
    """The best k of both, line by line."""
    distances, rows = (
        np.hstack([first.distances, second.distances]),
        np.hstack([first.rows, second.rows]),
    )
    points = (
        None
        if first.points is None or second.points is None
        else np.hstack([first.points, second.points])
    )
    # numpy orders complex numbers by their real parts, then their imaginary ones.
    keys = distances.astype(complex)
    keys.imag = rows
    order = np.argsort(keys, axis=1, kind="stable")[:, : first.rows.shape[1]]
    return Found(distances, rows, points).lines((np.arange(len(rows))[:, np.newaxis], order))
