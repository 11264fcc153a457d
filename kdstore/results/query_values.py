"""Operands that differ between queries: a caller's arrays, and columns of the queries' table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from kdstore.arguments.columns import values_of
from kdstore.arguments.conditions import Test, query_col
from kdstore.arguments.labels import parts_of, require_row_order, require_same_labels
from kdstore.arguments.numbers import as_array, bare
from kdstore.arguments.scalars import distances
from kdstore.arguments.units import Measured, converted, unit_of, written_distance
from kdstore.columns.times import DURATIONS, in_stored_unit, time_of
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.format.geometry import Geometry
from kdstore.index.operands import as_written
from kdstore.index.snapshot import Snapshot
from kdstore.ingest.adapters import frame_of
from kdstore.ingest.batches import as_queries
from kdstore.ingest.names import axis_headings
from kdstore.results.queries import Queries, queries_in
from kdstore.support.arrays import Floats
from kdstore.support.forks import once
from kdstore.support.unit_names import radius_unit_in

_INT64 = np.iinfo(np.int64)
_SMALL = 2**32  # below it, a float still holds a fraction that is added to an integer


@dataclass
class QueryValues:
    """Gives a test's operand for each of some queries."""

    shape: tuple[int, ...]
    column: Callable[[str], Values]
    check_labels: Callable[[Any, str], None]
    first: int = 0  # among all the call's queries
    is_last: bool = True

    @classmethod
    def of_points(cls, geometry: Geometry, x: Any, *highs: Any) -> "QueryValues":
        points, shape = as_queries(x, geometry)
        shape = np.broadcast_shapes(shape, *(as_queries(own, geometry)[1] for own in highs))
        made: dict[int, Queries] = {}

        def table() -> Queries:
            (queries,) = queries_in(frame_of(x) or points, geometry, None, "raise")
            return queries

        return cls(shape, lambda name: _column_of(once(made, 0, table), name, geometry), _beside(x))

    @classmethod
    def of_batch(
        cls, queries: Queries, is_last: bool, data: Any, geometry: Geometry
    ) -> "QueryValues":
        def column(name: str) -> Values:
            return _column_of(queries, name, geometry)

        return cls((len(queries.points),), column, _beside(data), queries.first, is_last)

    @classmethod
    def of_rows(cls, snapshot: Snapshot) -> "QueryValues":
        def column(name: str) -> Values:
            by_row, rows = snapshot.by_row(), np.arange(snapshot.n)
            if isinstance(source := by_row.fields.get(name)[0], int):
                return Values(_axis_type(snapshot.geometry), by_row.points(rows)[:, source])
            return by_row.values(rows, name)

        return cls((snapshot.n,), column, require_row_order)

    def __call__(self, test: Test) -> Any:
        if isinstance(operand := test.operand, query_col):
            values = self.column(operand.name)
            for sign, constant in operand.shifts:
                values = _shifted(values, constant, sign == "-", operand)
            return values
        return self._part_of(
            operand, f"what col({test.name!r}) is compared with", "; isin tests for any of several"
        )

    def radii(self, given: Any, geometry: Geometry) -> Floats:
        """Return each query's radius, from an array or the name of a column; NaN if it has none."""
        if not isinstance(given, str):
            own, name = self._part_of(given, "radius"), getattr(given, "name", None)
            unit = None if unit_of(given) else _unit_in(name, geometry)
            return distances(Measured(own, unit) if unit else own, "radius", geometry).reshape(-1)
        try:
            values = self.column(given)
        except ValueError as error:
            if written_distance(given) is None:  # as the command takes one
                raise
            unit = geometry.distance_unit or "the unit of the axes"
            raise ValueError(
                f"radius={given!r} would be the name of a column; give a number in {unit}, or an "
                "astropy or pint quantity"
            ) from error
        if values.is_blank:
            return np.full(len(values), np.nan)
        if values.type.is_foreign or values.type.digits:
            numbers = as_array([np.nan if x is None else x for x in values.to_list()], "radius")
        elif values.type.length or values.type.dtype.kind not in "iuf":
            advice = f'; keep=["{given}:float"] reads a file\'s as numbers' * values.type.has_bytes
            raise TypeError(f"the radius is column {given!r}, which is {values.type}{advice}")
        else:
            numbers = values.to_numpy()
        unit = values.type.unit or _unit_in(given, geometry)
        return distances(Measured(numbers, unit), f"column {given!r}", geometry)

    def _part_of(self, operand: Any, what: str, advice: str = "") -> Any:
        self.check_labels(operand, what)
        if len(self.shape) > 1:
            if (found := np.shape(operand)) != self.shape:
                raise ValueError(f"{what} has shape {found}, but the queries have {self.shape}")
            return np.asanyarray(operand).reshape(-1)
        stop, count = self.first + math.prod(self.shape), len(operand)
        if count < stop or (count > stop and self.is_last) or getattr(operand, "ndim", 1) > 1:
            raise ValueError(
                f"{what} has {' by '.join(map(str, getattr(operand, 'shape', [count])))} values "
                f"for {'' if self.is_last else 'more than '}{stop} queries: give one value, or one "
                f"for each query{advice}"
            )
        is_whole = stop - self.first == count
        return operand if is_whole else getattr(operand, "iloc", operand)[self.first : stop]


def _unit_in(name: Any, geometry: Geometry) -> str | None:
    """Return the unit that the name of a column of radii shows, if distances have a unit."""
    return radius_unit_in(name) if isinstance(name, str) and geometry.distance_unit else None


def _beside(queries: Any) -> Callable[[Any, str], None]:
    return lambda given, what: require_same_labels([*parts_of(queries, "queries"), (what, given)])


def _axis_type(geometry: Geometry) -> ColumnType:
    return ColumnType("float64", geometry.coordinate_unit)


def _column_of(queries: Queries, name: str, geometry: Geometry) -> Values:
    if name in queries.columns:
        return queries.columns[name]
    if name in (axes := axis_headings(geometry)):
        return Values(_axis_type(geometry), queries.points[:, axes.index(name)])
    raise ValueError(
        f"the queries must be in a table that has the column {name!r}, but theirs are "
        f"{list(queries.columns)!r:.400}; a file has those that kdstore.read is told to keep"
    )


def _shifted(values: Values, constant: Any, subtracts: bool, operand: query_col) -> Values:
    """Add or subtract a constant. Only floats are rounded."""
    if values.type.is_foreign:  # such as Python's decimals, which a match passes on as they are
        values = values_of(operand.name, values, to_store=True)
    own, kind, present = values.type, values.type.dtype.kind, ~values.blank_flags()
    if own.untyped or not present.any():
        return values
    if kind in "mM" and isinstance(constant, DURATIONS):
        step = in_stored_unit(operand.name, np.array(time_of(constant)))
        data = in_stored_unit(operand.name, values.data + (step := -step if subtracts else step))
        is_kept = ((data - step).astype(own.dtype) == values.data) & (
            (data.astype(own.dtype) >= values.data) == (step.view(np.int64) >= 0)
        )
        if not is_kept[present].all():
            raise ValueError(f"{operand!r} passes the times that can be held")
        return Values(own._replace(name=ColumnType.of(data.dtype).name), data, values.missing)
    if (unit := unit_of(constant)) is not None:
        constant = converted(bare(constant)[0], unit, own.unit, f"the constant of {operand!r}")
    constant = constant.item() if isinstance(constant, np.generic | np.ndarray) else constant
    if own.length or not (kind in "iuf" or own.digits) or not hasattr(constant, "as_integer_ratio"):
        raise TypeError(f"{operand!r} cannot be worked out, since the column is {own}")
    constant = -constant if subtracts else constant
    if kind != "f" and isinstance(constant, float) and constant.is_integer():
        constant = int(constant)
    is_small = kind in "iu" and np.abs(values.data[present].astype(np.float64)).max() < _SMALL
    if kind == "f" or (is_small and isinstance(constant, float)) or not math.isfinite(constant):
        data = np.asarray(values.to_numpy(), np.float64) + float(constant)
        return Values(ColumnType("float64", own.unit), data, values.missing)
    if kind in "iu" and isinstance(constant, int):
        ends = (int(x) for x in (values.data[present].min(), values.data[present].max()))
        if all(_INT64.min <= y <= _INT64.max for x in ends for y in (x, constant, x + constant)):
            data = values.data.astype(np.int64) + constant
            return Values(ColumnType("int64", own.unit), data, values.missing)
    exact = (
        x if x is None else Fraction(x) + Fraction(as_written(constant)) for x in values.to_list()
    )
    return Values(ColumnType("fractions", own.unit), np.fromiter(exact, object), values.missing)
