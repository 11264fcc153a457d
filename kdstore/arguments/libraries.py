"""The columns of Arrow, pandas and polars as `Values`, with no library imported for them."""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.columns.cast import cast
from kdstore.columns.cells import from_cells
from kdstore.columns.times import zone_name
from kdstore.columns.values import Values
from kdstore.format.column_types import BINARY, DATE, MOST_DIGITS, TEXT, UNTYPED, ColumnType
from kdstore.support.arrays import is_missing_type
from kdstore.support.errors import RowError

# Converts all of any column, as `arguments.columns.values_of` does.
Convert = Callable[[Any], Values]


class Slices(NamedTuple):
    """A column that is converted a slice at a time. `read` may give just the start of one."""

    read: Callable[[slice], Values]
    row_bytes: int = 64  # about what a value takes meanwhile


def libraries_of(values: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(values).__mro__}


def is_library_column(column: Any) -> bool:
    is_flat = len(getattr(column, "shape", [0])) == 1 and hasattr(column, "__len__")
    return is_flat and not libraries_of(column).isdisjoint(("pandas", "pyarrow", "polars"))


def arrow_unit(field: Any) -> str | None:
    """Return the unit that `Table.to_arrow` records for a field."""
    return str((field.metadata or {}).get(b"unit", b""), "utf-8", "replace") or None


def slices_of(name: str, column: Any, convert: Convert, to_store: bool) -> Slices | Any:
    """Say how to convert a library's column; or return it as numpy's array, if it is just that."""
    slices = _slices_of(name, column, convert)
    kind = getattr(getattr(column, "dtype", None), "pyarrow_dtype", getattr(column, "type", ""))
    if not (to_store and "string" in str(kind) and isinstance(slices, Slices)):
        return slices

    def checked(rows: slice) -> Values:
        """Refuse what claims to be text and is not, rather than store it as binary."""
        values = slices.read(rows)
        try:
            return cast(values, TEXT) if values.type == BINARY else values
        except RowError as error:
            raise ValueError(f"column {name!r}: {error.cause}") from None

    return slices._replace(read=checked)


def struct_fields(column: Any) -> dict[str, Any] | None:
    """Return the fields of a column of structs or mappings, and None for any other column."""
    if isinstance(column, Values):
        column = column.data if column.type.is_foreign else ()
    libraries, dtype = libraries_of(column), getattr(column, "dtype", None)
    if "polars" in libraries:
        is_struct = type(dtype).__name__ == "Struct"
        return {x: column.struct.field(x) for x in column.struct.fields} if is_struct else None
    if hasattr(dtype, "pyarrow_dtype"):
        return struct_fields(getattr(column, "array", column).__arrow_array__())
    if "pyarrow" in libraries and is_library_column(column):
        if not sys.modules["pyarrow"].types.is_struct(column.type):
            return None
        return {field.name: x for field, x in zip(column.type, column.flatten(), strict=True)}
    if not (
        isinstance(column, list | tuple) or (isinstance(dtype, np.dtype) and dtype.kind == "O")
    ):
        return None
    keys: dict[Any, None] = {}
    for item in column:
        if isinstance(item, Mapping):
            keys |= dict.fromkeys(item)
        elif not (is_missing_type(type(item)) or (isinstance(item, float) and item != item)):
            return None
    fields = {
        str(key): [x.get(key) if isinstance(x, Mapping) else None for x in column] for key in keys
    }
    return fields or None


def _slices_of(name: str, column: Any, convert: Convert) -> Slices | Any:
    libraries = libraries_of(column)
    if "pandas" in libraries:
        return _of_pandas(name, getattr(column, "array", column), convert)
    if "polars" in libraries and not importlib.util.find_spec("pyarrow"):
        return Slices(lambda rows: _of_polars(column[rows], convert))
    if "polars" in libraries and column.dtype.is_object():
        return np.fromiter(column, object, len(column))
    if "polars" not in libraries:
        return _of_arrow(name, column)
    if type(column.dtype).__name__ == "Categorical":  # whose list it shares with other columns
        texts = _of_arrow(name, column.cast(str).to_arrow())
        return Slices(lambda rows: texts.read(rows).as_type(TEXT._replace(categories=())))
    return _of_arrow(name, column.to_arrow(), type(column.dtype).__name__ == "Enum")


def _of_pandas(name: str, array: Any, convert: Convert) -> Slices | Any:
    pandas, dtype = sys.modules["pandas"], array.dtype
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _of_arrow(name, array.__arrow_array__())
    if isinstance(dtype, pandas.CategoricalDtype):
        labels = convert(dtype.categories)
        own = _categorical(name, [labels], dtype.ordered)
        return Slices(lambda rows: _decoded(labels, array.codes[rows], own), _row_bytes(labels))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        own = ColumnType(dtype.base.name, zone=zone_name(name, dtype.tz))
        return Slices(lambda rows: Values.of_array(array[rows].to_numpy(dtype.base), own))
    if isinstance(dtype, pandas.StringDtype):
        return Slices(lambda rows: Values.of_texts(array[rows].tolist()), 1 << 10)
    is_plain = isinstance(array, pandas.arrays.NumpyExtensionArray | pandas.arrays.SparseArray)
    if is_plain or isinstance(dtype, np.dtype):
        return np.asarray(array)
    if dtype.kind not in "biuf" or not hasattr(dtype, "numpy_dtype"):
        return Slices(lambda rows: Values(ColumnType(str(dtype)), array[rows]))

    def masked(part: Any) -> Values:
        return Values.of_array(part.to_numpy(dtype.numpy_dtype, na_value=0)).without(part.isna())

    return Slices(lambda rows: masked(array[rows]))


def _of_polars(column: Any, convert: Convert) -> Values:
    """Convert without pyarrow. Its own conversion would make floats of integers with gaps."""
    dtype, missing = column.dtype, column.is_null().to_numpy()
    if not (dtype.is_integer() or dtype.is_float() or dtype.is_temporal()):
        values = convert(column.to_list())
        if type(dtype).__name__ == "Enum":
            return values.as_type(TEXT._replace(categories=tuple(dtype.categories), ordered=True))
        return values
    values = convert(column.drop_nulls().to_numpy())
    own = values.type._replace(zone=getattr(dtype, "time_zone", None))
    return _decoded(values, np.where(missing, -1, np.cumsum(~missing) - 1), own)


def _of_arrow(name: str, column: Any, is_ordered: bool = False) -> Slices:
    arrow = sys.modules["pyarrow"]
    chunks = [x for x in getattr(column, "chunks", [column]) if len(x)] or [
        arrow.nulls(0, column.type) if hasattr(column, "chunks") else column
    ]
    whole = arrow.chunked_array(chunks)

    def first_chunk(rows: slice) -> Any:
        return (whole[rows].chunks or chunks)[0]

    if not arrow.types.is_dictionary(column.type):
        nested_bytes = whole.nbytes // max(1, len(whole)) if column.type.num_fields else 0
        return Slices(lambda rows: _of_arrow_array(first_chunk(rows)), 64 + 8 * nested_bytes)
    lists = [_of_arrow_array(x.dictionary) for x in getattr(column, "chunks", chunks) or chunks]
    own = _categorical(name, lists, is_ordered or column.type.ordered)

    def decoded(rows: slice) -> Values:
        part = first_chunk(rows)
        codes = _of_arrow_array(part.indices)
        places = np.where(codes.missing_flags(), -1, codes.data.astype(np.int64))
        return _decoded(_of_arrow_array(part.dictionary), places, own)

    return Slices(decoded, max(map(_row_bytes, lists)))


def _of_arrow_array(array: Any) -> Values:
    """Share its buffers where they are already as `Values` has them."""
    arrow = sys.modules["pyarrow"]
    kind, types, count = array.type, arrow.types, len(array)
    if types.is_run_end_encoded(kind):
        return _of_arrow_array(arrow.array(array.to_pylist(), kind.value_type))
    if "string" in str(getattr(kind, "storage_type", "")).partition("<")[0]:  # as JSON is
        return _of_arrow_array(array.storage)
    if types.is_null(kind):
        return Values.all_missing(UNTYPED, count)
    missing = ~_bits(array.buffers()[0], array) if array.null_count and array.buffers()[0] else None
    if types.is_decimal(kind):
        scale = max(0, kind.scale)
        if (precision := max(0, kind.precision - kind.scale) + scale) <= MOST_DIGITS:
            return _of_arrow_decimals(array, (precision, scale))
    plain = str(kind).removeprefix("large_").removesuffix("_view")
    if plain in ("string", "binary") or types.is_fixed_size_binary(kind):
        array = array.cast("large_string" if plain == "string" else "large_binary")
        _, ends, data = array.buffers()
        offsets = np.frombuffer(ends or bytes(8), np.int64)[array.offset :][: count + 1]
        offsets = np.require(offsets, requirements="A")  # which one from a socket may not be
        texts = np.frombuffer(data or b"", np.uint8)
        is_text = plain == "string" and kernels.are_utf8(texts, offsets)  # Arrow does not check
        return Values(TEXT if is_text else BINARY, texts, missing, offsets)
    if types.is_fixed_size_list(kind) and kind.list_size:
        size = kind.list_size
        items = _of_arrow_array(array.values.slice(array.offset * size, count * size))
        if items.type.dtype.kind in "biuf" and not items.type.length:
            gaps = items.missing_flags().reshape(count, size).any(axis=1)
            if not (gaps if missing is None else gaps & ~missing).any():
                vectors = items.data.reshape(count, size)
                return Values(items.type._replace(length=size), vectors, missing)
    if types.is_boolean(kind):
        return Values(ColumnType("bool"), _bits(array.buffers()[1], array), missing)
    if types.is_date(kind):
        days = _items(array.cast("date32"), "i4").astype("i8").view(DATE)
        return Values(ColumnType(DATE), days, missing)
    if types.is_timestamp(kind) or types.is_duration(kind):
        times = _items(array, f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
        return Values(ColumnType(times.dtype.name, zone=getattr(kind, "tz", None)), times, missing)
    if types.is_integer(kind) or types.is_floating(kind):
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        numbers = _items(array, f"{letter}{kind.byte_width}")
        own = ColumnType.of(numbers.dtype)
        return Values(own, numbers.astype(own.dtype, copy=False), missing)
    return Values(ColumnType(f"Arrow's {kind}"), array, missing)


def _of_arrow_decimals(array: Any, digits: tuple[int, int]) -> Values:
    if digits != (array.type.precision, array.type.scale):
        array = array.cast(sys.modules["pyarrow"].decimal256(*digits))
    own, texts = ColumnType("decimal", digits=digits), _of_arrow_array(array.cast("large_string"))
    if (texts.own_bytes()[0] == ord("E")).any():  # as Arrow writes small numbers: 0E-10
        return from_cells(texts, own, texts.missing_flags())
    return texts.as_type(own)


def _items(array: Any, dtype: str) -> Any:
    start = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1] or bytes(start), dtype, len(array), start)


def _bits(buffer: Any, array: Any) -> Any:
    packed = np.frombuffer(buffer or b"", np.uint8)[array.offset // 8 :]
    bits = np.unpackbits(packed, count=array.offset % 8 + len(array), bitorder="little")
    return bits[array.offset % 8 :].view(bool)


def _row_bytes(labels: Values) -> int:
    return 64 + (0 if labels.offsets is None else int(np.diff(labels.offsets).max(initial=0)))


def _decoded(labels: Values, codes: Any, own: ColumnType) -> Values:
    """Return the labels that codes stand for, where -1 stands for none."""
    if not len(labels):
        return Values.all_missing(own, len(codes))
    return labels[codes.astype(np.int64).clip(0)].as_type(own).without(codes < 0)


def _categorical(name: str, lists: list[Values], ordered: bool) -> ColumnType:
    """Return the type of a column whose chunks have these lists of categories."""
    own = lists[0].type
    if own == BINARY and all(kernels.are_utf8(x.data, x.offsets) for x in lists):
        own = TEXT
    if not any(map(len, lists)) and (ordered or own.untyped):  # its first values will settle it
        return UNTYPED._replace(categories=())
    items = [[x for x in some.as_type(own).to_numpy().tolist() if x is not None] for some in lists]
    listed = max(items, key=len) if ordered else [x for some in items for x in some]
    for some in items if ordered else ():
        rest = iter(listed)
        if not all(x in rest for x in some):
            raise ValueError(f"the chunks of column {name!r} differ in their ordered categories")
    if own.name == "text" or (own.dtype.kind in "biuf" and not own.length):
        return own._replace(categories=tuple(dict.fromkeys(listed)), ordered=ordered)
    # Other categories are kept as their values, which must then have the same order.
    if ordered and own.is_known and listed != sorted(listed):
        raise TypeError(f"column {name!r} has ordered categories of {own} that do not rise")
    return own
