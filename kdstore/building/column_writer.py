"""Collects per-row values as they stream by, and copies them into the index at the end."""

from collections.abc import Callable, Collection, Mapping
from typing import IO, Any

import numpy as np

from kdstore.format.columns import ColumnLayout, ColumnSpec, column_section, row_bytes_in
from kdstore.inputs.columns import block_reader, first_misfit
from kdstore.storage.draft import Blueprint, Draft
from kdstore.support.arrays import Array, Flags, Ints

MAX_COLUMNS = 1024

# What a value costs while it is converted, beyond a few copies of its text.
_OBJECT_BYTES = 200

_RUN_BYTES = 16

Reader = Callable[[slice], Array]


class _Pieces:
    """In one scratch file for all columns, to spare descriptors."""

    def __init__(self, new_scratch: Callable[[], IO[bytes]]) -> None:
        self._new_scratch = new_scratch
        self._file: IO[bytes] | None = None

    def store(self, data: bytes) -> range:
        self._file = self._file or self._new_scratch()
        start = self._file.tell()
        return range(start, start + self._file.write(data))

    def load(self, extent: range) -> bytes:
        assert self._file is not None
        self._file.seek(extent.start)
        return self._file.read(len(extent))


class ColumnWriter:
    def __init__(
        self,
        new_scratch: Callable[[], IO[bytes]],
        types: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
        untyped: Collection[str] = (),
    ) -> None:
        """Given an index's `types` and `units`, the values must fit those, unless `untyped`."""
        pieces = _Pieces(new_scratch)
        self._store, self._load = pieces.store, pieces.load
        self._columns: dict[str, _Column] | None = None
        self._is_for_an_index = types is not None
        if types is not None:
            self._columns = {name: _Column(name, self._store) for name in types}
            for name in types.keys() - untyped:
                self._columns[name].settle(types[name], (units or {}).get(name))
        self._slots = 0
        self.n = 0  # one past the last row
        self._runs: list[range] = []  # of scratch, with each run's first row and slot

    def append(self, columns: dict[Any, Any], count: int, step_bytes: int) -> None:
        """The next rows."""
        readers = {name: block_reader(name, values, count) for name, values in columns.items()}
        self._append(readers, count, step_bytes)
        self.n += count

    def append_at(
        self, rows: Ints, readers: Mapping[str, tuple[Reader, str | None]], step_bytes: int
    ) -> None:
        """Later rows, which rise. Each column is what reads a stretch of them, and its unit."""
        if not len(rows):
            return
        starts = np.flatnonzero(np.diff(rows, prepend=self.n - 1 if self._slots else -2) != 1)
        self._runs.append(self._store(np.stack([rows[starts], self._slots + starts], 1).tobytes()))
        self._append(readers, len(rows), step_bytes)
        self.n = int(rows[-1]) + 1

    def _append(
        self, readers: Mapping[str, tuple[Reader, str | None]], count: int, step_bytes: int
    ) -> None:
        for name, column in self._check_names(list(readers)).items():
            column.append(*readers[name], count, step_bytes)
        self._slots += count

    def _check_names(self, names: list[Any]) -> dict[str, "_Column"]:
        if self._columns is None:
            if len(names) > MAX_COLUMNS:
                raise ValueError(f"an index holds at most {MAX_COLUMNS} columns, not {len(names)}")
            self._columns = {name: _Column(name, self._store) for name in names}
        if len(names) != len(self._columns) or set(names) != set(self._columns):
            first = self._is_for_an_index and not self._slots
            what = "what is appended" if first else f"the chunk at row {self._slots}"
            raise ValueError(f"{what} has columns {names}, but the index has {list(self._columns)}")
        return self._columns

    def layout(self, n: int) -> ColumnLayout:
        """In a file whose rows are numbered below `n`."""
        specs = [column.spec() for column in (self._columns or {}).values()]
        if not specs or self._slots == n:
            return ColumnLayout(specs, n)
        return ColumnLayout(specs, self._slots, sum(map(len, self._runs)) // _RUN_BYTES)

    def as_part(self, step_bytes: int) -> Blueprint:
        header = self.layout(self.n).to_part_header(self.n)
        return Blueprint(header, lambda draft: self.copy_to(draft, self.n, step_bytes))

    def copy_to(self, draft: Draft, n: int, step_bytes: int) -> None:
        if self.layout(n).runs is not None:
            self._copy_runs(draft)
        for number, column in enumerate((self._columns or {}).values()):
            for part, extents in column.extents.items():
                name = column_section(number, part)
                section = draft.section(name)
                # Rows from before a part was first needed are left as zeros.
                settled = end = len(section) - sum(map(len, extents))
                for extent in extents:
                    start, end = end, end + len(extent)
                    section[start:end] = np.frombuffer(self._load(extent), np.uint8)
                    if end - settled >= step_bytes or end == len(section):
                        draft.settle(name, settled, end)
                        draft.release()
                        settled = end

    def _copy_runs(self, draft: Draft) -> None:
        dtype, end = f"<u{row_bytes_in(draft.header)}", 0
        rows, slots = (draft.section(name).view(dtype) for name in ("run_rows", "run_slots"))
        for extent in self._runs:
            runs = np.frombuffer(self._load(extent), np.int64).reshape(-1, 2)
            start, end = end, end + len(runs)
            rows[start:end], slots[start:end] = runs.T
            draft.release()
        slots[end] = self._slots


class _Column:
    def __init__(self, name: Any, store: Callable[[bytes], range]) -> None:
        if not isinstance(name, str):
            raise TypeError(f"column names must be text, not {name!r}")
        self.name = name
        self.extents: dict[str, list[range]] = {}
        self._store = store
        self._type = "text"
        self._unit: str | None = None
        self._blank = True  # every value so far is missing or NaN, so the type may yet change
        self._is_settled = self._came_as_text = False
        self._rows = 0
        self._text_bytes = 0

    def settle(self, kind: str, unit: str | None) -> None:
        """As an index has it already. Any value that it can hold exactly is then taken."""
        self._type, self._unit, self._blank, self._is_settled = kind, unit, False, True

    def spec(self) -> ColumnSpec:
        untyped = self._type == "text" and self._blank and not self._came_as_text
        has_missing = "missing" in self.extents
        return ColumnSpec(
            self.name, self._type, has_missing, self._text_bytes, self._unit, untyped or None
        )

    def append(self, read: Reader, unit: str | None, count: int, step_bytes: int) -> None:
        """Steps start small, and grow as far as the text's length allows."""
        if self._is_settled and unit not in (None, self._unit):
            stored = f"it in {self._unit}" if self._unit else "no unit for it"
            raise ValueError(f"column {self.name!r} is in {unit}, but the index has {stored}")
        self._unit = self._unit or unit
        if unit not in (None, self._unit):
            raise ValueError(
                f"column {self.name!r} is in {unit} at row {self._rows}, but was in {self._unit}"
            )
        start, step = 0, 64
        while start < max(count, 1):
            before = self._text_bytes
            self._write(read(slice(start, start + step)))
            row_bytes = _OBJECT_BYTES + 4 * (self._text_bytes - before) // step
            start, step = start + step, max(1, min(4 * step, step_bytes // row_bytes))

    def _write(self, block: Array) -> None:
        missing: Flags = np.ma.getmaskarray(block)
        values = np.asarray(block)
        if values.dtype.kind == "T":
            missing = missing | np.array([not isinstance(x, str) for x in values.tolist()], bool)
        found, present = self._type_of(values), values[~missing]
        blank = not len(present) or (values.dtype.kind == "f" and np.isnan(present).all())
        self._came_as_text |= values.dtype.kind in "UT"
        if found != self._type and self._blank and not (blank and found == "text"):
            self._restart(found)
        if self._is_settled and values.dtype.kind == "f" and not self._type.startswith("float"):
            missing = missing | np.isnan(values)  # which is how pandas leaves gaps among integers
            present = values[~missing]
        if found != self._type and not self._fits(present, found):
            if not blank:
                raise ValueError(self._misfit(present, found))
            missing = np.ones(len(values), bool)
        self._blank &= bool(blank)
        if "missing" in self.extents or missing.any():
            self._put("missing", missing.tobytes())
        if self._type == "text":
            self._write_text(values, missing)
        else:
            stored = np.zeros(len(values), self._type)
            if not missing.all():
                stored[~missing] = present
            self._put("values", stored.tobytes())
        self._rows += len(values)

    def _type_of(self, values: Array) -> str:
        dtype = values.dtype
        if values.ndim != 1 or dtype.kind not in "biufOUT" or dtype.name == "float128":
            raise TypeError(
                f"column {self.name!r} must hold numbers, booleans or text, not {dtype}"
            )
        return "text" if dtype.kind in "OUT" else dtype.name.replace("float16", "float32")

    def _restart(self, new_type: str) -> None:
        """Take another type, with every row so far missing."""
        self._type, self.extents = new_type, {}
        for start in range(0, self._rows, 1 << 16):
            self._put("missing", b"\1" * min(1 << 16, self._rows - start))

    def _fits(self, present: Array, found: str) -> bool:
        if "text" in (found, self._type):
            return False
        may_fit = self._is_settled or np.can_cast(present.dtype, self._type)
        return may_fit and first_misfit(self._type, present) is None

    def _misfit(self, present: Array, found: str) -> str:
        if self._is_settled:
            place = None if "text" in (found, self._type) else first_misfit(self._type, present)
            value = present[place or 0 :][:1].tolist()[0]
            return (
                f"column {self.name!r} is {self._type} in the index, "
                f"which cannot hold the {found} {value!r:.80}"
            )
        return (
            f"column {self.name!r} is {found} at row {self._rows}, but was {self._type} "
            "before; it must have one type throughout"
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
        except AttributeError:
            raise TypeError(f"column {self.name!r} must hold numbers, booleans or text") from None
        ends = self._text_bytes + np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)))
        text = b"".join(encoded)
        self._put("offsets", ends.tobytes())
        self._put("text", text)
        self._text_bytes += len(text)

    def _put(self, part: str, data: bytes) -> None:
        self.extents.setdefault(part, []).append(self._store(data))
