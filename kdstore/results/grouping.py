"""The nearest rows that have each query's own label, from a small tree for each label.

Where labels are many, a search passes over most of what it meets, and this is much quicker.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.conditions import Condition, Test, col
from kdstore.building.copying import checked_magnitude
from kdstore.building.in_memory import snapshot_in_memory
from kdstore.building.options import Options
from kdstore.columns.packers import as_sort_keys
from kdstore.columns.sorting import order_of
from kdstore.columns.values import Values
from kdstore.index.filters import compiled, passing_slots
from kdstore.index.operands import EQUAL
from kdstore.index.snapshot import Snapshot
from kdstore.ingest.gate import Gate
from kdstore.support.arrays import Flags, Floats, Ints, has_bits
from kdstore.support.resources import has_room

_ROW_BYTES, _AXIS_BYTES = 96, 48  # for each row, while they are read and sorted
_SIDES: tuple[Any, ...] = ("left", "right")


class Groups(NamedTuple):
    snapshot: Snapshot
    condition: Condition
    label: Test  # the only part of it that differs between queries

    def fit_in_memory(self) -> bool:
        return has_room(self.snapshot.n * (_ROW_BYTES + _AXIS_BYTES * self.snapshot.geometry.dims))

    def nearest(self, x: Any, operands: Any, first: int, *options: Any) -> tuple[Any, ...]:
        """Answer as `Restriction.nearest` does, once the engine has checked the arguments."""
        k, eps, p, bound, workers, mask, extra = options
        snapshot, by_row = self.snapshot, self.snapshot.by_row()
        gate = Gate(snapshot.geometry, snapshot.n)
        queries, shape = (snapshot.data(), (snapshot.n,)) if x is ... else gate.copied_points(x)
        wanted, lookup = self._numbered(operands, slice(first, first + len(queries)))
        wanted[np.isnan(queries[:, 0])] = 0
        stored = self._stored(lookup, None if mask is None else gate.mask(mask))
        asked = gate.ranks(k)
        ranks = np.array(asked if isinstance(asked, list) else range(1, asked + 1))
        sought = np.union1d(ranks, ranks + 1) if x is ... else ranks
        distances, rows = self._search(queries, wanted, stored, sought, (eps, p, bound, workers))
        if x is ...:
            # A row that is among its own neighbours moves each later one up a rank.
            columns = sought.searchsorted(ranks)
            is_among = np.zeros((len(queries), 1), bool)
            is_among[stored.rows, 0] = stored.labels == wanted[stored.rows]
            is_later = (distances[:, columns] > 0) | (
                rows[:, columns] >= np.arange(len(rows))[:, None]
            )
            columns = columns + (is_among & is_later)
            distances, rows = (
                np.take_along_axis(distances, columns, 1),
                np.take_along_axis(rows, columns, 1),
            )
        shape = shape if asked == 1 else (*shape, len(ranks))
        found = distances.reshape(shape)[()], rows.reshape(shape)[()]
        if isinstance(extra, kernels.Places):
            return (*found, by_row.places(rows.reshape(-1)).reshape(shape))
        return (*found, by_row.points(rows.reshape(-1)).reshape(*shape, -1)) if extra else found

    def _numbered(self, given: Any, part: slice) -> tuple[Ints, kernels.Lookup]:
        """Give each query's label a number, or 0 if no row can have it."""
        operands = self.snapshot.by_row().fields.get(self.label.name)[1]
        floors, ties = operands.each(given, False)
        own = floors[part]
        lookup = operands.lookup(
            own if own.offsets is not None else Values(own.type, np.unique(own.data))
        )
        return lookup.places_of(own.data, own.offsets) * (ties[part] == EQUAL), lookup

    def _stored(self, lookup: kernels.Lookup, hidden: Flags | None) -> "_Stored":
        nothing = np.empty(0, np.int64)
        runs = [(nothing, nothing, np.empty((0, self.snapshot.geometry.m)))]
        runs += self._labelled_runs(lookup, hidden)
        labels, rows, points = map(np.concatenate, zip(*runs, strict=True))
        del runs
        order = order_of(labels * self.snapshot.n + rows).astype(np.int64, copy=False)
        return _Stored(labels.take(order), rows.take(order), points.take(order, 0))

    def _labelled_runs(
        self, lookup: kernels.Lookup, hidden: Flags | None
    ) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Yield the rows that some query may want, with their labels and points, in leaf order."""
        snapshot, name = self.snapshot, self.label.name
        by_row, contents = (snapshot.whole or snapshot).by_row(), snapshot.contents
        others = (part for part in self.condition._required() if part is not self.label)
        native = compiled(reduce(operator.and_, others, ~col(name).is_missing()), by_row)
        for number, shard in enumerate(contents.shards):
            for rows, slots in passing_slots(native, contents, number):
                places = (number << kernels.POSITION_BITS) + slots
                (parts,) = by_row.read(rows, places, (by_row.numbers[name],), False)
                own = as_sort_keys(Values(by_row.types[name], *parts))
                labels = lookup.places_of(own.data, own.offsets)
                is_wanted = (labels > 0) & (slots < shard.extent.size) & ~shard.is_deleted(slots)
                if snapshot.kept is not None:
                    is_wanted &= has_bits(snapshot.kept, rows)
                if hidden is not None:
                    is_wanted &= ~hidden[rows]
                if not is_wanted.all():
                    labels, rows, slots = labels[is_wanted], rows[is_wanted], slots[is_wanted]
                points = (segment := contents.segment(shard)).points_at(slots)
                checked_magnitude(points, segment)
                yield labels, rows, points

    def _search(
        self,
        queries: Floats,
        wanted: Ints,
        stored: "_Stored",
        ranks: Ints,
        options: tuple[Any, Any, Any, Any],
    ) -> tuple[Floats, Ints]:
        geometry, order = self.snapshot.geometry, order_of(wanted)
        built = Options.checked()._replace(geometry=geometry)
        queries, wanted, listed = queries.take(order, 0), wanted[order], ranks.tolist()
        labels = stored.labels[np.diff(stored.labels, prepend=0) > 0]
        ends = [
            x.searchsorted(labels, side).tolist()
            for x in (stored.labels, wanted)
            for side in _SIDES
        ]
        distances = np.full((len(queries), len(listed)), np.inf)
        found = np.zeros(distances.shape, np.int64)  # places among the stored
        for start, stop, first, last in zip(*ends, strict=True):
            engine = snapshot_in_memory(stored.points[start:stop], built).engine
            own = engine.nearest(queries[first:last], listed, *options, None, False)
            distances[first:last], found[first:last] = own
        found += stored.labels.searchsorted(wanted)[:, None]
        rows = np.append(stored.rows, self.snapshot.n).take(np.where(distances < np.inf, found, -1))
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return distances.take(back, 0), rows.take(back, 0)


class _Stored(NamedTuple):
    """The rows that some query may want, by label and then by row, which settles ties."""

    labels: Ints
    rows: Ints
    points: Floats
