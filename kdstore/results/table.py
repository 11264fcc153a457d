"""Named columns of one length: what `take` and `match` give."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, Self

from kdstore._native import kernels
from kdstore.arguments.columns import values_of
from kdstore.columns import exports
from kdstore.columns.cast import cast_later, concat, unify
from kdstore.columns.values import NamedValues, Parts, Values
from kdstore.format.column_types import ColumnType
from kdstore.format.geometry import Geometry
from kdstore.support.arrays import Array, Ints
from kdstore.support.forks import late_import

if TYPE_CHECKING:
    import pandas
    import pyarrow


class Table(Mapping[str, Array], NamedValues):
    """A mapping from names to arrays, which are as `tree.columns` gives them.

    `len` counts its names and `n_lines` its lines, and it is false if it has no lines. As `data`,
    `append` or `columns`, it keeps all its types.

    Text becomes Python's strings only when its array is asked for, so Arrow is the quickest way
    out. DuckDB, and any library that takes an Arrow stream, takes a Table as it is. For polars that
    is `polars.from_dataframe(table)`: `polars.DataFrame(table)` sees only the arrays, and loses
    zones and categories.
    """

    __slots__ = ("_arrays",)
    _arrays: dict[str, Array]

    def __init__(self, columns: Any) -> None:
        """Make one of a mapping of columns, or of a frame."""
        with late_import:
            from kdstore.ingest.adapters import named_columns

        given = named_columns(columns)
        count = len(next(iter(given.values()), ()))
        self._hold({str(name): values_of(name, x, count) for name, x in given.items()}, None)

    def _hold(self, columns: dict[str, Values], geometry: Geometry | None) -> Self:
        self._types = {name: x.type for name, x in columns.items()}
        self._parts = {name: (x.data, x.missing, x.offsets) for name, x in columns.items()}
        self._arrays, self._geometry = {}, geometry
        return self

    @classmethod
    def _of(cls, columns: dict[str, Values], geometry: Geometry | None = None) -> Self:
        return cls.__new__(cls)._hold(columns, geometry)

    @classmethod
    def _of_parts(
        cls, types: dict[str, ColumnType], parts: list[Parts], geometry: Geometry | None
    ) -> Self:
        table = cls.__new__(cls)
        table._types, table._parts = types, dict(zip(types, parts))  # noqa: B905
        table._arrays, table._geometry = {}, geometry
        return table

    def __getitem__(self, name: str) -> Array:
        if not isinstance(name, str):
            raise (KeyError if isinstance(name, Hashable) else TypeError)(  # as a dict does
                "a Table is indexed by the name of one column; to choose lines, use "
                "table[name][flags] or table.to_pandas()[flags]"
            )
        if (array := self._arrays.get(name)) is None:
            array = self._arrays.setdefault(name, self._column(name).to_numpy())
        return array

    def _take_edits(self) -> None:
        """Take back the arrays that a program has been given as copies, and may have changed."""
        for name, array in list(self._arrays.items()):
            if array is not self._parts[name][0] and (own := self._types[name]).is_known:
                values = values_of(name, array, to_store=True)
                if own.digits and values.type.digits:
                    own = unify(name, own, values.type, widen=True)
                    self._types = self._types | {name: own}  # other tables share the old ones
                values = cast_later(name, values, own)
                self._parts[name] = values.data, values.missing, values.offsets

    @property
    def _columns(self) -> dict[str, Values]:
        self._take_edits()
        return super()._columns

    def __contains__(self, name: object) -> bool:
        return name in self._types

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    __eq__ = object.__eq__

    def __bool__(self) -> bool:
        """Whether it has any lines."""
        return self.n_lines > 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        # pandas would make a frame of just the names.
        raise TypeError("a Table is a mapping of arrays; to_pandas() and to_arrow() convert it")

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Give it to a library that takes Arrow's streams, as DuckDB and polars do."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    @property
    def column_types(self) -> Mapping[str, ColumnType]:
        """Each column's type, by name."""
        return MappingProxyType(self._types)

    @property
    def n_lines(self) -> int:
        """The length of each array. As for any mapping, `len` counts the names."""
        data, _, offsets = next(iter(self._parts.values()), ((), None, None))
        return len(data) if offsets is None else len(offsets) - 1

    @property
    def units(self) -> dict[str, str]:
        """The unit of each array that has one, by name."""
        return {name: own.unit for name, own in self._types.items() if own.unit}

    def to_pandas(self) -> pandas.DataFrame:
        """Return a data frame. Integers and booleans with gaps get pandas's nullable types."""
        return exports.to_pandas(self._columns)

    def to_arrow(self) -> pyarrow.Table:
        """Return a pyarrow table, with any unit in its field's metadata.

        Its schema tells pandas to keep integers with gaps exact.
        """
        return exports.to_arrow(self._columns)

    def to_astropy(self) -> Any:
        """Return an astropy table, whose columns have their units, and masks if they have gaps.

        Its times are datetime64, which astropy writes only as ECSV.
        """
        return exports.to_astropy(self._columns)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return each line, ready for JSON: times are ISO 8601, and NaN and infinity None."""
        if self._arrays:
            self._take_edits()
        return kernels.dict_lines(self._types, self._parts, self.n_lines, self._json_items)

    def _json_items(self, name: str) -> list[Any]:
        return exports.json_items(self._column(name))

    def __repr__(self) -> str:
        return f"<Table of {self.n_lines:,} lines: {', '.join(map(repr, self._types))}>"


def lines_of(table: Table, lines: slice | Ints) -> Table:
    return Table._of({name: x[lines] for name, x in table._columns.items()}, table._geometry)


def with_float32_axes(table: Table) -> Table:
    columns = table._columns
    for name in (table._geometry and table._geometry.axes) or ():
        own = columns[name]
        columns[name] = Values(
            own.type._replace(name="float32"), own.data.astype("f4"), own.missing
        )
    return Table._of(columns, table._geometry)


def concatenated(tables: Sequence[Table]) -> Table:
    """Join pieces, each column in the narrowest type that holds all its values."""
    if len(tables) == 1:
        return tables[0]
    first = tables[0]
    for table in tables[1:]:
        _require_names(table, first)
    joined = {name: concat(name, [x._column(name) for x in tables]) for name in first}
    return Table._of(joined, first._geometry)


def conformed(table: Table, types: Mapping[str, ColumnType]) -> Table:
    """Return a later piece in the types of the whole, which must hold its values exactly."""
    _require_names(table, types)
    columns = {}
    for name, wanted in types.items():
        if not (values := table._column(name)).is_blank:
            unify(name, wanted, values.type)
        columns[name] = cast_later(name, values, wanted)
    return Table._of(columns, table._geometry)


def _require_names(table: Table, others: Mapping[str, Any]) -> None:
    if table.keys() != others.keys():
        raise ValueError(f"some queries have the columns {list(table)}, and some {list(others)}")
