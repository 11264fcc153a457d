"""Joins of queries to an index: their neighbours, what lies in boxes, and summaries, as tables."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kdstore.arguments.conditions import require_single_values
from kdstore.arguments.scalars import (
    JOINS,
    choice,
    flag,
    whole_number,
)
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.index.snapshot import Snapshot
from kdstore.results.headings import MATCH_NAMES, free_names
from kdstore.results.lines import Lines, Wanted, chosen
from kdstore.results.queries import Queries, queries_in
from kdstore.results.scope import Scope
from kdstore.results.table import Table, concatenated
from kdstore.results.unique_pairs import without_repeats
from kdstore.support.arrays import DEFAULT_PIECE_LINES, Floats, Ints
from kdstore.support.cleanup import releases_on_failure
from kdstore.support.resources import require_memory

_Found: TypeAlias = tuple[Queries, range, Lines]  # a batch, a span of it, and that span's lines

_PAIR_BYTES = 96  # while unique ones are picked


class Aggregate(NamedTuple):
    """A column of a summary, which holds what `tree.aggregate` would give for these arguments."""

    heading: str
    values: str | None
    how: str
    power: float
    unit: str | None


class Match:
    def __init__(
        self,
        snapshot: Snapshot,
        k: Any,
        radius: Any,
        how: Any,
        p: Any,
        workers: Any,
        coordinates: bool,
        columns: Any = None,
        where: Any = None,
        unique: Any = False,
    ) -> None:
        self._snapshot, self._where = snapshot, where
        self._is_unique = unique is not False and flag(unique, "unique")
        if self._is_unique:
            if radius is None:
                raise ValueError("unique picks among the pairs within a radius, so give one")
            if k is not None and whole_number(k, "k") != 1:
                raise ValueError(f"unique gives each query one row at most, so k cannot be {k}")
            k = None
        unmatched = choice(how, "how", JOINS) == "left"
        self._wanted = Wanted(bool(coordinates), chosen(snapshot, columns), unmatched, workers)
        extra = self._wanted.extra(snapshot, is_restricted=where is not None)
        self._scope = Scope(snapshot, k, radius, where, p, workers, extra)

    def whole(self, data: Any, axes: Sequence[str] | None, invalid: Any) -> Table:
        kind = type(data)
        is_plain = (kind is np.ndarray and data.dtype.kind in "fiu") or (
            (kind is list or kind is tuple) and data and type(data[0]) in (float, int)
        )
        if (
            self._scope.varies
            or self._is_unique
            or not (is_plain and axes is None and invalid == "raise")
        ):
            return self._joined(data, axes, invalid)
        try:  # the engine checks these itself, but calls them x
            count, lines = self._scope.search(data)
        except ValueError as error:
            advice = '; invalid="skip" leaves such rows out' * str(error).startswith(
                "x must be finite"
            )
            error.args = (re.sub("^x ", "data ", str(error)) + advice, *error.args[1:])
            raise
        return self._table(lines, range(count), {}, 0)

    @releases_on_failure
    def _joined(self, data: Any, axes: Sequence[str] | None, invalid: Any) -> Table:
        return concatenated(list(self.pieces(data, axes, invalid, None)))

    def pieces(
        self,
        data: Any,
        axes: Sequence[str] | None,
        invalid: Any,
        most_lines: Any = DEFAULT_PIECE_LINES,
    ) -> Iterator[Table]:
        """Give one table or more. Without `most_lines`, there is one for each batch of the data.

        If it is unique, all the data is searched before the first.
        """
        if most_lines is not None and (most_lines := whole_number(most_lines, "max_lines")) < 1:
            raise ValueError(f"max_lines must be at least 1, not {most_lines}")
        found = self._found(self._scoped(data, axes, invalid), most_lines)
        found = _unique_among(found) if self._is_unique else found
        return (
            self._table(
                lines,
                span,
                queries.columns,
                queries.first if queries.rows is None else queries.rows,
            )
            for queries, span, lines in found
        )

    def summaries(
        self, data: Any, invalid: Any, counts: bool, aggregates: Sequence[Aggregate]
    ) -> Iterator[Table]:
        """Give a line for each query, with aggregates, and if it `counts`, the rows in its radius.

        A skipped query has gaps in all of them.
        """
        for (points, first, valid, own, _), scope in self._scoped(data, None, invalid):
            found = {"count": Values.of_array(scope.counts(points))} if counts else {}
            for heading, name, how, power, unit in aggregates:
                floats = scope.aggregates(points, name, how, power)
                found[heading] = Values(ColumnType("float64", unit), floats).without(
                    np.isnan(floats)
                )
            if valid is not None:
                found = {heading: x.without(~valid) for heading, x in found.items()}
            yield summary_table(found, first, own)

    def in_boxes(self, lows: Floats, highs: Floats) -> Iterator[Table]:
        """Give a line for each row in each box, in pieces."""
        if self._where is not None:
            require_single_values(self._where, "a box")
        for number, box in enumerate(zip(lows, highs, strict=True)):
            lines = self._scope.in_box(*box)
            for start in range(0, max(1, len(lines.rows)), DEFAULT_PIECE_LINES):
                yield self._table(
                    lines.at(slice(start, start + DEFAULT_PIECE_LINES)), range(1), {}, number
                )

    def _scoped(
        self, data: Any, axes: Sequence[str] | None, invalid: Any
    ) -> Iterator[tuple[Queries, Scope]]:
        batches = queries_in(data, self._snapshot.geometry, axes, invalid)
        return self._scope.over(data, batches, skips=invalid == "skip")

    def _found(
        self, scoped: Iterator[tuple[Queries, Scope]], most_lines: int | None
    ) -> Iterator[_Found]:
        for queries, scope in scoped:
            for span, lines in scope.in_pieces(queries.points, most_lines):
                if span.start:
                    lines = lines._replace(queries=lines.queries + span.start)
                if queries.valid is not None:
                    lines = lines.at(np.flatnonzero(queries.valid[lines.queries]))
                yield queries, span, lines

    def _table(
        self, lines: Lines, span: range, own: dict[str, Values], numbers: int | Ints
    ) -> Table:
        if self._wanted.unmatched:
            lines = lines.with_unmatched(span, self._snapshot.n)
        return lines.table(self._snapshot, self._wanted, own, numbers)


def _unique_among(found: Iterator[_Found]) -> Iterator[_Found]:
    held, count = [], 0
    for piece in found:
        held.append(piece)
        count += len(piece[2].rows)
        require_memory(
            _PAIR_BYTES * count, f"picking among {count:,} pairs", "give a smaller radius"
        )
    batches, spans, lines = zip(*held, strict=True)
    yield from zip(batches, spans, without_repeats(lines, [x.first for x in batches]), strict=True)


def summary_table(found: dict[str, Values], first: int, own: dict[str, Values]) -> Table:
    """Put what was found for each query between its number and its `own` columns."""
    count = len(next(iter(found.values())))
    lines = {"query": Values.of_array(np.arange(first, first + count)), **found}
    names = free_names(own, lines, "query_", ["count", *map(str.casefold, lines), *MATCH_NAMES])
    return Table._of(lines | dict(zip(names, own.values(), strict=True)))
