"""Gives each column one type in all of a table's pieces, as Parquet and FITS need."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from kdstore.columns.exports import as_text
from kdstore.columns.values import Values
from kdstore.results.table import Table, conformed


def with_settled_types(pieces: Iterable[Table], folder: str) -> Iterator[Table]:
    """Give each column the first type that it has, once all have had one."""
    first: dict[str, Values] = {}

    def settles(piece: Table) -> bool:
        for name, values in piece._columns.items():
            known = first.setdefault(name, values).type
            is_lists = known.length and values.type.is_foreign and not values.is_blank
            if known.untyped or is_lists:
                first[name] = values
        # Vectors with a gap in part of one are lists, unless they are floats, which have NaN.
        types = [values.type for values in first.values()]
        return not any(x.untyped or (x.length and x.dtype.kind != "f") for x in types)

    for piece in _held_until(settles, pieces, folder):
        columns = {name: _held_like(x, first.get(name, x)) for name, x in piece._columns.items()}
        types = {name: values.type for name, values in first.items()}
        yield conformed(Table._of(columns, piece._geometry), types)


def with_arrow_objects(pa: Any, pieces: Iterable[Table], folder: str) -> Iterator[Table]:
    """Give each column of Python's objects the Arrow type that holds them all, or else JSON."""
    kinds: dict[str, Any] = {}

    def settles(piece: Table) -> bool:
        for name, values in piece._columns.items():
            if name in kinds or _holds_objects(values):
                kinds[name] = _widened(pa, kinds.get(name, pa.null()), values)
        return not kinds  # any later piece may widen them

    def converted(values: Values, kind: Any) -> Values:
        # Parquet has no struct without fields.
        if kind is None or "struct<>" in str(kind):
            return as_text(values)
        return Values(values.type, pa.array(values.to_numpy().tolist(), kind))

    for piece in _held_until(settles, pieces, folder):
        changed = {name: converted(piece._columns[name], kind) for name, kind in kinds.items()}
        yield Table._of(piece._columns | changed, piece._geometry)


def _holds_objects(values: Values) -> bool:
    return values.type.is_foreign and isinstance(values.data, np.ndarray)


def _held_like(values: Values, like: Values) -> Values:
    """Convert a piece of any type to Python's objects, or vectors to Arrow's lists, as needed."""
    if _holds_objects(like):
        return Values(like.type, _objects(values))
    if like.type.is_foreign and values.type.length:
        import pyarrow as pa

        lists = pa.array(_objects(values).tolist(), like.data.type)
        return Values(like.type, lists, values.missing)
    return values


def _objects(values: Values) -> Any:
    return np.fromiter(values.to_list(), object, len(values))


def _widened(pa: Any, kind: Any, values: Values) -> Any:
    """Return the Arrow type that holds both another and these objects, or None if none does."""
    if kind is not None:
        with suppress(pa.ArrowException, OverflowError):
            found = pa.array(values.data.tolist() if _holds_objects(values) else values.data).type
            schemas = [pa.schema([("", x)]) for x in (kind, found)]
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    return None


def _held_until(
    settles: Callable[[Table], bool], pieces: Iterable[Table], folder: str
) -> Iterator[Table]:
    """Keep pieces on disk until one `settles` the types or the last has come; then yield all."""
    later, waiting = iter(pieces), 0
    with tempfile.TemporaryFile(dir=folder) as scratch:
        for piece in later:
            if settles(piece):
                later = chain([piece], later)
                break
            pickle.dump(piece, scratch)
            waiting += 1
        scratch.seek(0)
        yield from chain((pickle.load(scratch) for _ in range(waiting)), later)
