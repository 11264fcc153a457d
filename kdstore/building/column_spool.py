"""Gathers one column's values in scratch, and settles their type."""

import os
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.columns import TOO_LARGE
from kdstore.columns.cast import cast, cast_later, coded, unify, with_categories
from kdstore.columns.values import Values
from kdstore.format.column_types import BINARY, TEXT, UNTYPED, ColumnType
from kdstore.format.columns import MAX_LABELS, ColumnSpec, code_bytes
from kdstore.support.arrays import Array, Bytes
from kdstore.support.errors import RowError

# Not a share of the budget, which must not change a file's bytes.
_MOST_LABEL_BYTES = 2 << 20


class SharedScratch:
    """One scratch file for all columns, to spare descriptors."""

    def __init__(self, new_scratch: Callable[[], IO[bytes]]) -> None:
        self._new_scratch = new_scratch
        self._file: IO[bytes] | None = None

    def store(self, data: Array) -> range:
        self._file = self._file or self._new_scratch()
        start = self._file.seek(0, os.SEEK_END)
        return range(
            start, start + self._file.write(np.ascontiguousarray(data).view(np.uint8).data)
        )

    def load(self, extent: range) -> Bytes:
        assert self._file is not None
        self._file.seek(extent.start)
        return np.frombuffer(self._file.read(len(extent)), np.uint8)


def storable(name: Any, values: Values) -> Values:
    """Return the values in a type that an index can store, or raise."""
    if not isinstance(name, str):
        raise TypeError(f"column names must be text, not {name!r}")
    if values.type.is_known:
        return values
    if values.type.name != BINARY.name:
        raise (ValueError if values.type in TOO_LARGE else TypeError)(
            f"column {name!r} must hold numbers, booleans, text, dates, timestamps or durations, "
            f"all of one kind; not {values.type}. Convert it, or leave it out, as all,-{name} does"
        )
    if not kernels.are_utf8(values.data, values.offsets):
        raise ValueError(f"column {name!r} holds bytes that are not UTF-8 text")
    return values.as_type(TEXT)


def _are_float16(values: Values) -> bool:
    try:
        return bool(cast(values, ColumnType("float32", half=True)).type.half)
    except RowError:
        return False


class ColumnSpool:
    """A column being gathered. The first real value settles its type, which the rest must fit.

    Given the type that an index has `stored`, `is_blank_in_index` says if it has only gaps so far.
    """

    def __init__(
        self,
        name: str,
        scratch: SharedScratch,
        stored: ColumnType = UNTYPED,
        is_blank_in_index: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self.name, self.type = name, stored
        self.extents: dict[str, list[range]] = {}
        self._scratch, self._is_blank_in_index = scratch, is_blank_in_index
        self._is_stored, self._is_blank = not stored.untyped, True
        self._rows = self._text_bytes = 0
        self._spec: ColumnSpec | None = None

    def finish(self) -> ColumnSpec:
        if self._spec is None:
            labels = self._code_text() if self.type.name == "text" else None
            has_missing = "missing" in self.extents
            self._spec = ColumnSpec(self.name, self.type, has_missing, self._text_bytes, labels)
        return self._spec

    def append(self, values: Values) -> None:
        values = storable(self.name, values)
        self._take_type(values.type, values.is_blank)
        values = self._cast(values)
        missing = values.missing_flags()
        if "missing" in self.extents or missing.any():
            self._put("missing", missing)
        if values.offsets is None:
            self._put("values", np.where(missing, np.zeros((), self.type.dtype), values.data))
        elif np.diff(values.offsets)[missing].any():  # nothing that was masked may be stored
            self._put_texts(Values.of_texts(values.to_numpy().tolist()))
        else:
            self._put_texts(values)
        self._rows += len(values)

    def _take_type(self, given: ColumnType, is_blank: bool) -> None:
        own, name = self.type, self.name
        if self._is_stored and given.unit not in (None, own.unit):
            stored = f"it in {own.unit}" if own.unit else "no unit for it"
            raise ValueError(f"column {name!r} is in {given.unit}, but the index has {stored}")
        # pandas gives a column with no value as floats, whatever it will hold.
        was_guessed = own.dtype.kind == "f" and given.dtype.kind not in "biuf" and not is_blank
        if self._is_blank and was_guessed and self._is_stored and self._is_blank_in_index(name):
            self._is_stored = False
        if self._is_blank and not self._is_stored and not given.untyped:
            is_alike = given.name == own.name and own.categories
            own = own if is_alike else UNTYPED._replace(unit=own.unit)
            if given.name != self.type.name:
                self.extents = {}
                for start in range(0, self._rows, 1 << 16):
                    self._put("missing", np.ones(min(1 << 16, self._rows - start), bool))
        self._is_blank &= is_blank
        given = given._replace(zone=own.zone) if is_blank and not own.untyped else given
        # Once categories have been too many to list, a list would be taken for all of them.
        is_unlisted = self._is_stored and own.categories == ()
        self.type = unify(name, own, given._replace(categories=None) if is_unlisted else given)

    def _cast(self, values: Values) -> Values:
        if self.type.half and not _are_float16(values):  # it is stored as float32 anyway
            self.type = self.type._replace(half=False)
        own, column = self.type, f"column {self.name!r}"
        try:
            values = (
                cast(values, own)
                if self._is_stored
                else cast_later(self.name, values, own, self._rows)
            )
        except RowError as error:
            raise ValueError(f"{column} is {own} in the index, and {error.cause}") from None
        if own.categories or (own.categories is not None and not self._is_stored):
            found = coded(values)[1]
            if own.ordered and (new := set(found).difference(own.categories)):
                raise ValueError(
                    f"{column} has {min(new)!r:.80}, which is not among its ordered categories"
                )
            if values.offsets is None:  # in the order that they come, wherever the pieces end
                found = list(dict.fromkeys(values.data[~values.blank_flags()].tolist()))
            self.type = with_categories(own, found)
        return values

    def _put_texts(self, texts: Values) -> None:
        data, offsets = texts.own_bytes()
        self._put("offsets", self._text_bytes + offsets[1:])
        self._put("text", data)
        self._text_bytes += len(data)

    def _code_text(self) -> int | None:
        """Dictionary-encode the texts if that is smaller, and then return the number of labels."""
        labels, runs, start = kernels.TextCodes(), [], 0
        labels.add(np.empty(0, np.uint8), np.zeros(2, np.int64))  # the empty text is the first
        for extents in zip(*(self.extents.get(x, ()) for x in ("offsets", "text")), strict=True):
            ends, text = map(self._scratch.load, extents)
            offsets = np.append(start, ends.view(np.int64)) - start
            codes, start = labels.add(text, offsets), start + len(text)
            if len(labels) > MAX_LABELS or labels.nbytes > _MOST_LABEL_BYTES:
                return None
            runs.append(self._scratch.store(codes.astype(np.uint16)))
        width = code_bytes(len(labels))
        if (
            width * self._rows + 8 * len(labels) + labels.nbytes
            >= 8 * self._rows + self._text_bytes
        ):
            return None
        self.extents |= {"offsets": [], "text": [], "values": []}
        self._text_bytes = 0
        self._put_texts(Values(TEXT, *labels.labels()))
        for run in map(self._scratch.load, runs):
            self._put("values", run.view(np.uint16).astype(f"<u{width}"))
        return len(labels)

    def _put(self, part: str, data: Array) -> None:
        self.extents.setdefault(part, []).append(self._scratch.store(data))
