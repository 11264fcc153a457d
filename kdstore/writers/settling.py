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
        unsettled = (x for x in piece if x not in first or first[x].type.untyped)
        first.update({name: piece._columns[name] for name in unsettled})
        return not any(values.type.untyped for values in first.values())

    for piece in _held_until(settles, pieces, folder):
        types = {name: values.type for name, values in first.items()}
        # A column of Python's objects can take a piece of any type, such as numbers from JSON.
        objects = {
            name: Values(types[name], _objects(values))
            for name, values in piece._columns.items()
            if name in first and _holds_objects(first[name])
        }
        yield conformed(Table._of(piece._columns | objects, piece._geometry), types)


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


def _objects(values: Values) -> Any:
    items = zip(values.to_numpy().tolist(), values.missing_flags(), strict=True)
    return np.fromiter((None if gone else x for x, gone in items), object, len(values))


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
