"""Reads the columns of the query files that --where and --radius name, even if not carried."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kdstore import RowError, query_col
from kdstore.cli.literals import Field
from kdstore.cli.terminal import say
from kdstore.columns.cast import cast
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.format.geometry import Geometry
from kdstore.ingest.arrays import ArraySource
from kdstore.ingest.names import axis_headings, axis_names, matches
from kdstore.ingest.options import Target
from kdstore.ingest.resolve import resolve
from kdstore.ingest.source import Batch, Kept, Plan, TableSource, TableStream
from kdstore.support.unit_names import radius_unit_in

_AS_RADIUS = Field("--radius", ColumnType("float64"))


class QueryColumn(NamedTuple):
    name: str
    asked: str | None  # the type that follows its name, as in "query.mag:float"
    field: Field  # that it is compared with


class QueryColumns(TableStream):
    """Any query files, with a column after the carried ones for each operand that was asked for."""

    def __init__(self, files: TableStream | None, geometry: Geometry) -> None:
        self._files, self._geometry = files, geometry
        self.added: dict[str, QueryColumn] = {}

    def operand(self, column: QueryColumn) -> query_col | None:
        """Return what stands for a column in a condition; None if the queries cannot have it."""
        if self._files is None:  # but a --point has coordinates
            found = matches(column.name, axis_names(self._geometry))
            return query_col(axis_headings(self._geometry)[found[0]]) if found else None
        heading = f"query.{column.name} in --where, test {len(self.added) + 1}"
        self.added[heading] = column
        return query_col(heading)

    def radius(self, name: str, asked: str | None) -> str:
        """Return the heading under which a column of radii will come."""
        heading = f"{name} in --radius"
        self.added[heading] = QueryColumn(name, asked, _AS_RADIUS)
        return heading

    def sources(self, target: Callable[[], Target]) -> Iterator[TableSource]:
        assert self._files is not None
        reading = None
        for source in self._files.sources(target):
            plan = resolve(source, target())
            # As for the carried columns, the first file settles what is read.
            reading = reading or _Reading(source, plan, self.added)
            try:
                for batch in source.batches(reading.widened(plan), 0):
                    yield _Read(reading.with_operands(batch), target())
            except ValueError as error:
                if advice := reading.advice(str(error)):
                    raise ValueError(f"{error}; {advice}") from None
                raise


class _Reading:
    """Finds the operands among a file's coordinates and columns, and chooses their types."""

    def __init__(self, source: TableSource, plan: Plan, operands: dict[str, QueryColumn]) -> None:
        self._source, self._plan, self._kept = source, plan, dict(plan.kept)
        self._types: dict[str, ColumnType] = {}
        self._has_noted_unit = False
        self._origins = {x: (self._origin(own), own) for x, own in operands.items()}

    def _origin(self, operand: QueryColumn) -> int | str:
        """Return the number of an axis, or the heading that a column is read under."""
        try:
            column = self._source.column(operand.name)
        except ValueError as error:
            if found := matches(operand.name, axis_names(self._plan.geometry)):
                return found[0]
            if operand.field is _AS_RADIUS:
                raise ValueError(f"--radius is not a distance such as 5km, and {error}") from None
            advice = "; if that is text, put quotes round it" * (operand.field.type.name == "text")
            raise ValueError(f"--where has query.{operand.name}, but {error}{advice}") from None
        if column in (axes := [axis.column for axis in self._plan.axes]):
            return axes.index(column)
        heading = next((x for x, own in self._kept.items() if own.column == column), operand.name)
        carried = self._kept.get(heading, Kept(column))
        self._kept[heading] = carried._replace(asked=carried.asked or operand.asked)
        own = _widest(operand.field.type)
        if heading not in self._types or own.dtype.kind == "f":
            self._types[heading] = own
        return heading

    def widened(self, plan: Plan) -> Plan:
        """Plan to read the operands too, in the stored columns' types, as an append would."""
        types = {x: own for x, own in self._types.items() if not self._kept[x].asked}
        return plan._replace(kept=self._kept, target=plan.target._replace(stored=types))

    def advice(self, error: str) -> str | None:
        """Say how to mend an operand's cell that has a unit or a fraction, if that is the error."""
        for origin, operand in self._origins.values():
            start = re.escape(f"column {origin!r}: ")
            if operand.field is _AS_RADIUS:
                if found := re.search(rf"{start}\w+ cannot hold '[\d.]+ ?([^\W\d]+)'", error):
                    return f"put the unit in the header, as in {origin}_{found[1]}, not the cells"
            elif re.search(rf"{start}u?int64 cannot hold '?[-+]?\d*[.,]\d", error):
                return f"to compare with fractions, write query.{operand.name}:float"
        return None

    def with_operands(self, batch: Batch) -> Batch:
        columns = {name: batch.columns[name] for name in self._plan.kept}
        for heading, (origin, operand) in self._origins.items():
            if isinstance(origin, int):
                own = ColumnType("float64", self._plan.geometry.coordinate_unit)
                columns[heading] = Values(own, batch.points[:, origin].astype(own.dtype))
            elif operand.field is _AS_RADIUS:
                columns[heading] = self._radii(batch.columns[origin], origin)
            else:
                columns[heading] = _comparable(batch.columns[origin], operand)
        return Batch(batch.points, columns)

    def _radii(self, values: Values, origin: str) -> Values:
        """Give a column of radii any unit that its name in the file shows."""
        column, own = self._kept[origin].column, values.type
        name = origin if column is None else self._source.heading(column)
        if own.name == "text" and not values.is_blank:
            raise TypeError(f"--radius: {name!r} is text; give it a type, as in {name}:float")
        default = self._plan.geometry.distance_unit
        unit = own.unit or (radius_unit_in(name) if default else None)
        if default and not self._has_noted_unit:
            self._has_noted_unit = True
            example = f"{name}_{'mas' if default == 'deg' else 'km'}"
            advice = "" if unit else f"; for another unit, put it in the header, as in {example}"
            say(f"--radius: taking column {name!r} to be in {unit or default}{advice}")
        return values.as_type(own._replace(unit=unit))


def _widest(stored: ColumnType) -> ColumnType:
    """Return a type for numbers that are only compared, and so need not fit a narrow column."""
    if stored.dtype.kind not in "iuf":
        return stored
    name = "float64" if stored.dtype.kind == "f" else "int64"
    return ColumnType("uint64" if stored.name == "uint64" else name)


def _comparable(values: Values, operand: QueryColumn) -> Values:
    """Read the text that stands for times or decimals, and give plain numbers the stored unit."""
    own, stored = values.type, operand.field.type
    if own.name == "text" and (stored.digits or stored.dtype.kind in "mM"):
        try:
            return cast(values, stored)
        except RowError as error:
            raise ValueError(f"--where: query.{operand.name}: {error.cause}") from None
    if own.name == "text" and not (own.untyped or stored.has_bytes):
        raise TypeError(
            f"--where: query.{operand.name} is text, but column {operand.field.name!r} is "
            f"{stored}; give it a type, as in query.{operand.name}:float"
        )
    is_number = own.dtype.kind in "iuf"
    if is_number and stored.name == "text" and not (stored.untyped or values.is_blank):
        raise TypeError(
            f"--where: query.{operand.name} is {own}, but column {operand.field.name!r} is "
            f"text; to compare them as text, write query.{operand.name}:text"
        )
    return values.as_type(own._replace(unit=own.unit or stored.unit)) if is_number else values


class _Read(ArraySource):
    """A batch that has been read from a file, and checked."""

    is_checked = True

    def __init__(self, batch: Batch, target: Target) -> None:
        super().__init__(batch.points, target)
        self._batch = batch

    def batches(self, plan: Plan, first_row: int) -> Iterator[Batch]:
        yield self._batch
