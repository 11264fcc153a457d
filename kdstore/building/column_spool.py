"""One column's values on their way into an index: their type, and their bytes in scratch."""

import os
from collections.abc import Callable
from itertools import islice, pairwise
from typing import IO, Any

import numpy as np

from kdstore.arguments.columns import Incoming, first_misfit
from kdstore.columns.cells import from_cells
from kdstore.columns.time_text import time_texts
from kdstore.format.column_types import MOST_CATEGORY_BYTES, ColumnType
from kdstore.format.columns import MAX_LABELS, ColumnSpec, code_bytes
from kdstore.support.arrays import Array, Flags, missing_in, offsets_of
from kdstore.support.errors import RowError

# What a value costs while it is converted, beyond a few copies of its text.
_OBJECT_BYTES = 200

# Not a share of the budget, which must not change a file's bytes.
_MOST_LABEL_BYTES = 2 << 20


class Pieces:
    """In one scratch file for all columns, to spare descriptors."""

    def __init__(self, new_scratch: Callable[[], IO[bytes]]) -> None:
        self._new_scratch = new_scratch
        self._file: IO[bytes] | None = None

    def store(self, data: bytes) -> range:
        self._file = self._file or self._new_scratch()
        start = self._file.seek(0, os.SEEK_END)
        return range(start, start + self._file.write(data))

    def load(self, extent: range) -> bytes:
        assert self._file is not None
        self._file.seek(extent.start)
        return self._file.read(len(extent))


class ColumnValues:
    def __init__(self, name: Any, pieces: Pieces, stored: ColumnType | None) -> None:
        """Once an index has `stored` a type, any value that it can hold exactly is taken."""
        if not isinstance(name, str):
            raise TypeError(f"column names must be text, not {name!r}")
        self.name = name
        self.extents: dict[str, list[range]] = {}
        self._pieces = pieces
        self._type = stored or ColumnType("text", untyped=True)
        self._is_settled = not self._type.untyped
        self._blank = not self._is_settled  # every value so far is missing or NaN
        self._rows = self._text_bytes = 0
        self._spec: ColumnSpec | None = None

    def finish(self) -> ColumnSpec:
        if self._spec is None:
            labels = self._code_text() if self._type.name == "text" else None
            has_missing = "missing" in self.extents
            self._spec = ColumnSpec(self.name, self._type, has_missing, self._text_bytes, labels)
        return self._spec

    def append(self, values: Incoming, count: int, step_bytes: int) -> None:
        """Steps start small, and grow as far as the text's length allows."""
        self._take_unit(values.declared.unit)
        self._add_categories(values.declared)
        start, step = 0, 64
        while start < max(count, 1):
            before = self._text_bytes
            self._write(values.read(slice(start, start + step)), values.declared)
            row_bytes = _OBJECT_BYTES + 4 * (self._text_bytes - before) // step
            start, step = start + step, max(1, min(4 * step, step_bytes // row_bytes))

    def _add_categories(self, other: ColumnType) -> None:
        listed = self._type.categories or ()
        # Once they have been too many to list, a list would be taken for all of them.
        if len(listed) <= MOST_CATEGORY_BYTES and (listed or not self._is_settled):
            self._type = self._type.with_categories_of(other)

    def _take_unit(self, unit: str | None) -> None:
        own = self._type.unit
        if unit in (None, own):
            return
        if self._is_settled:
            stored = f"it in {own}" if own else "no unit for it"
            raise ValueError(f"column {self.name!r} is in {unit}, but the index has {stored}")
        if own:
            raise ValueError(
                f"column {self.name!r} is in {unit} at row {self._rows}, but was in {own}"
            )
        self._type = self._type._replace(unit=unit)

    def _write(self, block: Array, declared: ColumnType) -> None:
        if self._is_settled and block.dtype.kind == "O" and self._type.dtype.kind in "mM":
            block, declared = self._times_in(block), self._type
        missing, values = missing_in(block), np.asarray(block)
        found, floats = ColumnType.of(values.dtype).name, values.dtype.kind == "f"
        blank = bool((missing | np.isnan(values) if floats else missing).all())
        is_declared = declared.name or declared.categories is not None
        if self._blank and not (
            blank and (declared.untyped or (found == "text" and not is_declared))
        ):
            self._become(declared._replace(name=found, unit=self._type.unit, untyped=False))
        if self._is_settled and floats and not self._type.name.startswith("float"):
            missing = missing | np.isnan(values)  # which is how pandas leaves gaps among integers
        present = values[~missing]
        if not blank:
            self._require_fit(present, found, declared.zone)
            if (listed := self._type.categories) is not None:
                own = dict.fromkeys(present.astype(self._type.dtype).tolist())
                if not own.keys() <= set(listed):
                    self._add_categories(
                        ColumnType(found, categories=tuple(x for x in own if x == x))
                    )
        elif found != self._type.name and not self._fits(present):
            missing = np.ones(len(values), bool)
        self._blank &= blank
        if "missing" in self.extents or missing.any():
            self._put("missing", missing.tobytes())
        if self._type.name == "text":
            self._write_text(values, missing)
        else:
            stored = np.zeros(len(values), self._type.dtype)
            if not missing.all():
                stored[~missing] = present
            self._put("values", stored.tobytes())
        self._rows += len(values)

    def _times_in(self, texts: Array) -> Array:
        """As JSON and FITS hold them."""
        try:
            return from_cells(texts.tolist(), self._type, np.zeros(len(texts), bool))
        except RowError as error:
            raise ValueError(f"column {self.name!r}: {error.cause}") from None

    def _become(self, new: ColumnType) -> None:
        """With another name, every row so far is missing."""
        old, self._type = self._type, new
        if new.name == old.name:
            # In the same order, wherever the steps fall.
            self._type = old.with_categories_of(new) if old.categories else new
            return
        self.extents = {}
        for start in range(0, self._rows, 1 << 16):
            self._put("missing", b"\1" * min(1 << 16, self._rows - start))

    def _fits(self, present: Array) -> bool:
        own = self._type
        is_narrower = present.dtype.kind in "mM" or np.can_cast(present.dtype, own.dtype)
        return (self._is_settled or is_narrower) and first_misfit(own.name, present) is None

    def _require_fit(self, present: Array, found: str, zone: str | None) -> None:
        own, column = self._type, f"column {self.name!r}"
        if found != own.name and not self._fits(present):
            if not self._is_settled:
                raise ValueError(
                    f"{column} is {found} at row {self._rows}, but was {own.name} before; "
                    "it must have one type throughout"
                )
            misfit = present[first_misfit(own.name, present) :][:1]
            (value,) = time_texts(misfit, zone) if misfit.dtype.kind in "mM" else misfit.tolist()
            raise ValueError(
                f"{column} is {own} in the index, which cannot hold the {found} {value!r:.80}"
            )
        if (zone is None) != (own.zone is None):
            theirs = f"are in {zone}" if zone else "have no zone"
            ours = f"are in {own.zone}" if own.zone else "have none"
            raise ValueError(f"{column} has times that {theirs}, but its others {ours}")
        for value in set(present.tolist()) - set(own.categories or ()) if own.ordered else ():
            raise ValueError(
                f"{column} has {value!r:.80}, which is not among its ordered categories"
            )

    def _write_text(self, values: Array, missing: Flags) -> None:
        try:
            encoded = [
                b"" if gone else x.encode()
                for x, gone in zip(values.tolist(), missing.tolist(), strict=True)
            ]
        except UnicodeEncodeError as error:
            raise ValueError(
                f"column {self.name!r} holds invalid Unicode: {error.object!r:.80}"
            ) from None
        self._put_texts(encoded)

    def _put_texts(self, texts: list[bytes]) -> None:
        offsets = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))
        self._put("offsets", (self._text_bytes + offsets[1:]).tobytes())
        self._put("text", b"".join(texts))
        self._text_bytes += int(offsets[-1])

    def _code_text(self) -> int | None:
        """Stores each text once if that is smaller, and then returns how many there are."""
        codes, runs, start, label_bytes = {b"": 0}, [], 0, 0
        for extents in zip(*(self.extents.get(x, ()) for x in ("offsets", "text")), strict=True):
            (offsets, text), known = map(self._pieces.load, extents), len(codes)
            ends = (np.frombuffer(offsets, np.int64) - start).tolist()
            own = [codes.setdefault(text[a:b], len(codes)) for a, b in pairwise([0, *ends])]
            start += len(text)
            label_bytes += sum(map(len, islice(reversed(codes), len(codes) - known)))
            if len(codes) > MAX_LABELS or label_bytes > _MOST_LABEL_BYTES:
                return None
            runs.append(self._pieces.store(np.array(own, np.uint16).tobytes()))
        width = code_bytes(len(codes))
        if width * self._rows + 8 * len(codes) + label_bytes >= 8 * self._rows + self._text_bytes:
            return None
        self.extents |= {"offsets": [], "text": [], "values": []}
        self._text_bytes = 0
        self._put_texts(list(codes))
        for run in map(self._pieces.load, runs):
            self._put("values", np.frombuffer(run, np.uint16).astype(f"<u{width}").tobytes())
        return len(codes)

    def _put(self, part: str, data: bytes) -> None:
        self.extents.setdefault(part, []).append(self._pieces.store(data))
