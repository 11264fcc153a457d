"""Named columns of one length: what `take` and `match` give."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from kdstore.arguments.columns import first_misfit, named_columns, whole_column
from kdstore.columns import exports
from kdstore.format.column_types import ColumnType
from kdstore.support.arrays import Array, Flags, missing_in, with_missing

if TYPE_CHECKING:
    import pandas
    import pyarrow


class Table(Mapping[str, Array]):
    """A mapping from names to arrays, which are as `tree.columns` gives them."""

    __slots__ = ("_arrays", "_types")
    _arrays: dict[str, Array]
    _types: Mapping[str, ColumnType]

    def __init__(self, columns: Any) -> None:
        """From a mapping of columns, or a frame."""
        given = named_columns(columns)
        count = len(next(iter(given.values()), ()))
        both = {str(name): whole_column(name, x, count) for name, x in given.items()}
        self._arrays = {name: array for name, (array, _) in both.items()}
        self._types = {name: own for name, (_, own) in both.items()}

    @classmethod
    def _of(cls, arrays: dict[str, Array], types: Mapping[str, ColumnType]) -> Self:
        table = cls.__new__(cls)
        table._arrays, table._types = arrays, types
        return table

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    __eq__ = object.__eq__

    def __bool__(self) -> bool:
        """Whether it has any lines."""
        return self.n_lines > 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        # pandas would make a frame of just the names.
        raise TypeError("a Table is a mapping of arrays; to_pandas() and to_arrow() convert it")

    @property
    def column_types(self) -> Mapping[str, ColumnType]:
        return MappingProxyType(self._types)

    @property
    def n_lines(self) -> int:
        """The length of each array. As for any mapping, `len` counts the names."""
        return len(next(iter(self._arrays.values()), ()))

    @property
    def units(self) -> dict[str, str]:
        """By name, for the arrays that have one."""
        return {name: own.unit for name, own in self._types.items() if own.unit}

    def to_pandas(self) -> "pandas.DataFrame":
        """A data frame. Integers and booleans with gaps get pandas's nullable types."""
        return exports.to_pandas(self._arrays, self._types)

    def to_arrow(self) -> "pyarrow.Table":
        """A pyarrow table, with any unit in its field's metadata."""
        return exports.to_arrow(self._arrays, self._types)

    def to_dicts(self) -> list[dict[str, Any]]:
        """One for each line, ready for JSON: times are ISO 8601, and NaN and infinity None."""
        return exports.to_dicts(self._arrays, self._types, self.n_lines)

    def __repr__(self) -> str:
        return f"<Table of {self.n_lines:,} lines: {', '.join(map(repr, self._arrays))}>"


def lines_of(table: Table, lines: Any) -> Table:
    return Table._of({name: values[lines] for name, values in table.items()}, table._types)


def concatenated(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    types = {name: _common_type(name, tables) for name in tables[0]}
    arrays, conforming = {}, [conformed(table, types) for table in tables]
    for name in types:
        pieces = [table[name] for table in conforming]
        arrays[name] = np.concatenate(list(map(np.asarray, pieces)))
        if any(type(piece) is not np.ndarray for piece in pieces):
            arrays[name] = with_missing(arrays[name], np.concatenate(list(map(missing_in, pieces))))
    return Table._of(arrays, dict(types))


def conformed(table: Table, types: Mapping[str, ColumnType]) -> Table:
    """A later piece in the types of the whole, which must hold its values exactly."""
    if table.keys() != types.keys():
        raise ValueError(f"some queries have the columns {list(table)}, and some {list(types)}")
    arrays = {}
    for name, wanted in types.items():
        values, own = table[name], table.column_types[name]
        arrays[name] = values
        if _meaning(own) == _meaning(wanted):
            continue
        missing = _blank_in(values) if wanted.dtype.kind != "f" else missing_in(values)
        present = np.asarray(values)[~missing]
        means_other = _meaning(own)[1:] != _meaning(wanted)[1:]
        if len(present) and (means_other or first_misfit(wanted.name, present) is not None):
            kinds = (f"{x}{f' in {x.unit}' if x.unit else ''}" for x in (wanted, own))
            raise ValueError(f"column {name!r} is {', and later '.join(kinds)}; it needs one type")
        cast = np.zeros(len(values), wanted.dtype)
        if len(present):
            cast[~missing] = present
        arrays[name] = with_missing(cast, missing)
    return Table._of(arrays, dict(types))


def _blank_in(values: Array) -> Flags:
    """pandas reads the empty cells of any column as NaN."""
    missing = missing_in(values)
    return missing | np.isnan(np.asarray(values)) if values.dtype.kind == "f" else missing


def _meaning(own: ColumnType) -> tuple[Any, ...]:
    return own.name, own.unit, own.zone is None


def _common_type(name: str, tables: Sequence[Table]) -> ColumnType:
    """That of the first with a value, widened to hold the others'."""
    having = [x for x in tables if name in x]
    types = [x.column_types[name] for x in having]
    if len(set(map(_meaning, types))) > 1:
        types = [x.column_types[name] for x in having if not _blank_in(x[name]).all()] or types
    common = types[0]
    for own in types[1:]:
        kinds = {common.dtype.kind, own.dtype.kind}
        if len(kinds) == 1 or ("f" in kinds and kinds <= set("iuf")):
            widest = ColumnType.of(np.promote_types(common.dtype, own.dtype))
            common = common._replace(name=widest.name)
        common = common.with_categories_of(own)
    return common
