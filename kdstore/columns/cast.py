"""Bringing columns to one type, with no value changed."""

import sys
from collections.abc import Sequence
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.columns.cells import from_cells
from kdstore.columns.time_text import tick_of, time_texts
from kdstore.columns.values import Values, joined
from kdstore.format.column_types import BINARY, MOST_CATEGORY_BYTES, MOST_DIGITS, TEXT, ColumnType
from kdstore.support.arrays import FIRST_GAP, Array, Flags
from kdstore.support.errors import RowError


def unify(name: str, first: ColumnType, later: ColumnType, *, widen: bool = False) -> ColumnType:
    """Return the type of a column that had one type and gets values of another.

    It is the first, with any unit, categories and digits before the point that the later adds.
    With `widen`, it grows to hold the later's values too, if any type can.
    """
    if None not in (first.unit, later.unit) and first.unit != later.unit:
        raise ValueError(f"column {name!r} is in {later.unit}, but was in {first.unit}")
    own = (later if first.untyped else first)._replace(unit=first.unit or later.unit)
    if first.untyped or later.untyped:
        return own
    if first.is_timestamp and later.is_timestamp and (first.zone is None) != (later.zone is None):
        theirs = f"are in {later.zone}" if later.zone else "have no zone"
        ours = f"are in {first.zone}" if first.zone else "have none"
        raise ValueError(f"column {name!r} has times that {theirs}, but its others {ours}")
    if own.digits and later.digits:
        whole = max(precision - scale for precision, scale in (own.digits, later.digits))
        scale = max(own.digits[1], later.digits[1]) if widen else own.digits[1]
        return own._replace(digits=(min(whole + scale, MOST_DIGITS), scale))
    return with_categories(_widened(own, later) if widen else own, later.categories or ())


def with_categories(own: ColumnType, more: Sequence[Any]) -> ColumnType:
    """Add to an unordered list of categories those of `more` that its type can hold."""
    listed = own.categories
    if listed is None or own.ordered or len(listed) > MOST_CATEGORY_BYTES:
        return own
    known = set(listed)
    return own._replace(
        categories=(*listed, *(x for x in more if x not in known and _holds(own, x)))
    )


def cast(values: Values, wanted: ColumnType) -> Values:
    """Convert values exactly. A RowError tells of the first that the type cannot hold."""
    own = values.type
    has_room = own.half >= wanted.half and (own.digits or ()) <= (wanted.digits or ())
    if own.stored_as == wanted.stored_as and has_room:
        return values.as_type(wanted)
    holds_nan = wanted.dtype.kind == "f" and not wanted.length
    absent = values.missing_flags() if holds_nan else values.blank_flags()
    if absent.all():
        return Values.all_missing(wanted, len(values))
    if (own.name, wanted.name) == ("text", "binary"):
        return values.as_type(wanted)
    if (own.name, wanted.name) == ("binary", "text"):
        return _as_text(values.blanked(), wanted)
    if own.name == "text" and _is_read_from_text(wanted):
        return from_cells(values, wanted, absent)
    if (own.digits or wanted.digits) and _is_number(own) and _is_number(wanted):
        return _cast_digits(values, wanted, absent)
    rows = np.flatnonzero(~absent)
    is_plain = own.dtype.kind != "O" and own.length == wanted.length
    misfit = _first_misfit(wanted, values.data[rows]) if is_plain else 0
    if misfit is not None:
        value = values[rows[misfit : misfit + 1]].to_numpy()
        (shown,) = time_texts(value, own.zone) if value.dtype.kind in "mM" else value.tolist()
        kind = f"vector of {own.length}" if own.length else own.name
        cause = f"{wanted} cannot hold the {kind} {shown!r:.80}"
        raise RowError(cause, int(rows[misfit]), cause)
    data = np.zeros(values.data.shape, wanted.dtype)
    data[rows] = values.data[rows]
    return Values(wanted, data).without(absent)


def cast_later(name: str, values: Values, wanted: ColumnType) -> Values:
    """Cast a later piece of a column to the type of the whole."""
    try:
        return cast(values, wanted)
    except RowError as error:
        raise ValueError(later_misfit(name, values.type, wanted, error)) from None


def later_misfit(
    name: str, own: ColumnType, wanted: ColumnType, error: RowError, first_row: int | None = None
) -> str:
    """Word the failure to cast a later piece, which starts at `first_row` if that is known."""
    place = "later" if first_row is None else f"at row {first_row + error.row}"
    return (
        f"column {name!r} is {with_scale(own)} {place}, but was {with_scale(wanted)}; "
        f"it needs one type, and {error.cause}"
    )


def with_scale(own: ColumnType) -> str:
    """Name a type so that decimals can be told apart."""
    return f"{own} of scale {own.digits[1]}" if own.digits else str(own)


def concat(name: str, pieces: Sequence[Values]) -> Values:
    """Join pieces of a column, in the narrowest type that holds them all."""
    if len(pieces) == 1:
        return pieces[0]
    types = [x.type for x in pieces if not x.is_blank] or [x.type for x in pieces]
    if any(x.is_foreign for x in types):
        return Values(next(x for x in types if x.is_foreign), _joined_foreign(pieces))
    own = reduce(lambda a, b: unify(name, a, b, widen=True), dict.fromkeys(types))
    if _is_read_from_text(own) and any(x.name == "text" for x in types):
        raise ValueError(f"column {name!r} is text later, but was {own}; it needs one type")
    return joined([cast_later(name, piece, own) for piece in pieces])


def coded(values: Values) -> tuple[Array, list[Any]]:
    """Return a code for each value, -1 where it is blank, and the values that they number."""
    codes, present = np.full(len(values), -1), np.flatnonzero(~values.blank_flags())
    if values.offsets is None:
        distinct, codes[present] = np.unique(values.data[present], return_inverse=True)
        return codes, distinct.tolist()
    labels, texts = kernels.TextCodes(), values if len(present) == len(codes) else values[present]
    codes[present] = labels.add(texts.data, texts.offsets)
    return codes, Values(values.type, *labels.labels()).to_numpy().tolist()


def with_enough_digits(values: Values, own: ColumnType) -> Values:
    """Cast values to a type of decimals, which gets more digits before the point if they need."""
    assert own.digits
    precision, scale = own.digits
    values = cast(values, own._replace(digits=(MOST_DIGITS, scale)))
    present = ~values.missing_flags()
    starts, sizes = values.offsets[:-1][present], np.diff(values.offsets)[present]
    is_negative = values.data[starts] == ord("-")
    counts = sizes - is_negative - (values.data[starts + is_negative] == ord("0")) - (scale > 0)
    return values.as_type(own._replace(digits=(int(counts.max(initial=precision)), scale)))


def _is_read_from_text(own: ColumnType) -> bool:
    """Whether it is times or decimals, which JSON and FITS hold as text."""
    return own.dtype.kind in "mM" or bool(own.digits)


def _is_number(own: ColumnType) -> bool:
    return bool(own.digits) or (own.dtype.kind in "iuf" and not own.length)


def _as_text(values: Values, wanted: ColumnType) -> Values:
    if not kernels.are_utf8(values.data, values.offsets):
        for row, item in enumerate(values.to_numpy()):
            if item and item.decode(errors="ignore").encode() != item:
                cause = f"text cannot hold {item!r:.80}, which is not UTF-8"
                raise RowError(cause, row, cause)
    return values.as_type(wanted)


def _cast_digits(values: Values, wanted: ColumnType, absent: Flags) -> Values:
    """Convert numbers to or from decimals, by way of all their digits."""
    if values.type.digits:
        texts = values.as_type(TEXT)
    else:
        texts = Values.of_texts([str(Decimal.from_float(x)) for x in values.data.tolist()])
    converted = from_cells(texts.without(absent), wanted, absent)
    for row in np.flatnonzero(~absent) if not wanted.digits else ():
        (given,) = texts[row : row + 1].to_numpy()
        if Decimal(given) != Decimal.from_float(converted.data[row].item()):
            cause = f"{wanted} cannot hold the decimal {given} exactly"
            raise RowError(cause, int(row), cause)
    return converted


def _holds(own: ColumnType, category: Any) -> bool:
    if isinstance(category, str) or own.name == "text":
        return isinstance(category, str) and own.name == "text"
    return category == category and _first_misfit(own, np.array([category])) is None


def _widened(own: ColumnType, later: ColumnType) -> ColumnType:
    kinds = {own.dtype.kind, later.dtype.kind}
    if (own.name, later.name) == ("text", "binary"):
        return BINARY
    if "O" in kinds or (len(kinds) > 1 and not ("f" in kinds and kinds <= set("iuf"))):
        return own
    widest = np.promote_types(own.dtype, later.dtype)
    return own._replace(name=widest.name, half=own.half and later.half)


def _first_misfit(wanted: ColumnType, values: Array) -> int | None:
    """Find where a type cannot hold a value exactly. A boolean is a number, but not the reverse."""
    dtype, kind = np.dtype(np.float16) if wanted.half else wanted.dtype, values.dtype.kind
    if dtype.kind != kind and (dtype.kind in "bOmM" or kind in "OmM"):
        return 0
    if kind in "mM":
        ticks, own, tick = values.view(np.int64), tick_of(values.dtype), tick_of(dtype)
        most = np.iinfo(np.int64).max // max(1, own // tick)
        wrong = (ticks % max(1, tick // own) != 0) | (np.abs(ticks) > most)
    else:
        with np.errstate(all="ignore"):
            narrowed = values.astype(dtype)
        wrong = (narrowed != values) & (values == values)
        large = np.abs(values.astype(np.float64)) >= FIRST_GAP
        if kind != "f":  # Python compares an integer with a float exactly; numpy would round it
            wrong[large] = narrowed[large].astype(object) != values[large].astype(object)
        elif dtype.kind != "f":
            wrong |= large  # it may have been rounded already
    return int(np.argwhere(wrong)[0, 0]) if wrong.any() else None


def _joined_foreign(pieces: Sequence[Values]) -> Any:
    arrays, first = [piece.data for piece in pieces], pieces[0]
    if isinstance(first.data, np.ndarray) or any(x.type != first.type for x in pieces):
        items = [item for piece in pieces for item in piece.to_numpy().tolist()]
        return np.fromiter(items, object, len(items))
    if hasattr(first.data, "to_pylist"):
        return sys.modules["pyarrow"].concat_arrays(arrays)
    return type(first.data)._concat_same_type(arrays)  # which pandas documents for its arrays
