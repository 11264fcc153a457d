"""A tree's queries that give tables, and its lookup by key."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, overload

from kdstore.handle import Handle
from kdstore.support.arrays import DEFAULT_PIECE_LINES, Ints
from kdstore.support.forks import LateModule

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

    from kdstore.arguments.conditions import Condition
    from kdstore.arguments.scalars import How, Invalid
    from kdstore.index import keys as keyed
    from kdstore.results import lines, matching
    from kdstore.results.table import Table
else:  # a program that only queries loads none of these
    keyed = LateModule("kdstore.index.keys")
    lines, matching = (LateModule(f"kdstore.results.{x}") for x in ("lines", "matching"))


class TableQueries(Handle):
    def take(self, rows: ArrayLike | slice, *, columns: Sequence[str] | None = None) -> Table:
        """Return a table of some rows' coordinates and columns.

        Row `n`, a masked or deleted row, and one outside a view are all missing. A skipped row has
        only its columns. One file with no columns stores no way from rows to points, so its first
        call works that out, and keeps about 4 bytes a point in memory.

        Args:
            rows: Integers of any shape, which are flattened; a slice; or a flag for each row.
            columns: The only stored columns to read, as for `match`.
        """
        return lines.take(self._opened(), rows, columns)

    @overload
    def find(self, keys: int | np.integer[Any] | str | bytes) -> np.intp: ...
    @overload
    def find(self, keys: Iterable[Any]) -> Ints: ...
    def find(self, keys: Any) -> Any:
        """Return the row that has each key, in the shape of `keys`; `n` for one that is absent.

        The index must have been built with a `key`. A number among text keys is a TypeError.
        """
        return keyed.find(self._opened(), keys)

    def match(
        self,
        data: Any,
        k: SupportsIndex | None = 1,
        *,
        radius: ArrayLike | str | None = None,
        how: How = "inner",
        axes: Sequence[str] | None = None,
        p: float = 2,
        workers: int = 1,
        invalid: Invalid = "raise",
        coordinates: bool = True,
        columns: Sequence[str] | None = None,
        where: Condition | None = None,
        unique: bool = False,
    ) -> Table:
        """Return a table with a line for each query and neighbour, by query and then by distance.

        Its columns are `query`, the query's place in `data`; `index`, the neighbour's row;
        `distance`; the neighbour's coordinates and stored columns; and the query's own columns,
        whatever their types. On a clash of names, a stored column is prefixed with "kept_" and a
        query's with "query_".

        Unnamed axes are headed x, y and z, or above three dimensions x1, x2 and so on; on a sphere
        they are latitude and longitude, or ra and dec. An axis that was converted from the unit in
        its name shows the index's, so "lat_rad" becomes "lat (deg)". A pandas index that is named
        or not of integers is one more column of the queries: "label" or "level_0" if it has no
        name, and with "_label" after a name that clashes. The levels of a column's label are joined
        with dots.

        Args:
            data: One point, an array or a frame; an iterator of such chunks, or of (chunk, columns)
                pairs; files from `kdstore.read`; or a tree, even this one. A tree gives its live
                rows, and `query` is then their row number.
            k: How many neighbours; None for all within `radius`.
            radius: The greatest distance, inclusive. Like `distance`, it is in the coordinates'
                unit; on the Earth in metres, and on the sky in degrees. It may carry a unit, or be
                an array with one for each query, or name a column of theirs, whose type or name may
                give a unit, as "error (arcsec)" does. A negative one is an error.
            how: "left" keeps a line for a query that has no neighbour.
            axes: Which of a frame's columns are the coordinates, in the index's order. By default
                they are found by name.
            p: The Minkowski norm, from 1 to infinity.
            workers: Threads; -1 is every usable CPU.
            invalid: "skip" lets a query that lacks coordinates or a radius match nothing, instead
                of raising.
            coordinates: False leaves the neighbours' out.
            columns: The only stored columns to read, in the order wanted; by default, all. A
                struct's name stands for its fields, and ["all", "-NAME"] leaves one out.
            where: A condition that the neighbours must pass. It may name a column of the queries,
                as in `col("band") == query_col("band")`.
            unique: Put no query and no row on two lines. All pairs within `radius` are held in
                memory, and taken by distance, then query, then row; each is kept if both are still
                free. That favours the closest pairs, and need not give the most. In a crowded field
                it gives more than STILTS's find=best, since a query that loses its nearest row may
                take the next.
        """
        match = matching.Match(
            self._opened(), k, radius, how, p, workers, coordinates, columns, where, unique
        )
        return match.whole(data, axes, invalid)

    def iter_match(
        self,
        data: Any,
        k: SupportsIndex | None = 1,
        *,
        radius: ArrayLike | str | None = None,
        how: How = "inner",
        axes: Sequence[str] | None = None,
        p: float = 2,
        workers: int = 1,
        invalid: Invalid = "raise",
        coordinates: bool = True,
        columns: Sequence[str] | None = None,
        where: Condition | None = None,
        unique: Literal[False] = False,
        max_lines: int = DEFAULT_PIECE_LINES,
    ) -> Iterator[Table]:
        """Yield `match`'s table in pieces of about `max_lines`, or of one query that has more.

        It reads `data` as it goes. `k`, `radius`, `how`, `axes`, `p`, `workers`, `invalid`,
        `coordinates`, `columns` and `where` are as for `match`. `unique` needs all the queries at
        once, and is refused.
        """
        if unique:
            raise ValueError("unique needs all the queries at once, so only match takes it")
        match = matching.Match(
            self._live(), k, radius, how, p, workers, coordinates, columns, where
        )
        return self._while_live(match.pieces(data, axes, invalid, max_lines))
