"""Collects per-row values as they stream by, and copies them into the index at the end."""

from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from kdstore.format.schema import ColumnSpec, column_section
from kdstore.inputs.columns import block_reader
from kdstore.storage.draft import Draft
from kdstore.support.arrays import Array, Flags

MAX_COLUMNS = 1024

# What a value costs while it is converted, beyond a few copies of its text.
_OBJECT_BYTES = 200

Reader = Callable[[slice], Array]


class ColumnWriter:
    def __init__(self, new_scratch: Callable[[], IO[bytes]]) -> None:
        self._new_scratch = new_scratch
        self._file: IO[bytes] | None = None  # one for all columns, to spare descriptors
        self._columns: dict[str, _Column] | None = None
        self._rows = 0

    def append(self, columns: dict[Any, Any], count: int, step_bytes: int) -> None:
        readers = {name: block_reader(name, values, count) for name, values in columns.items()}
        self.append_read(readers, count, step_bytes)

    def append_read(
        self, readers: Mapping[str, tuple[Reader, str | None]], count: int, step_bytes: int
    ) -> None:
        """Each column as what reads a run of its rows, and its unit."""
        for name, column in self._check_names(list(readers)).items():
            column.append(*readers[name], count, step_bytes)
        self._rows += count

    def _check_names(self, names: list[Any]) -> dict[str, "_Column"]:
        if self._columns is None:
            if len(names) > MAX_COLUMNS:
                raise ValueError(f"an index holds at most {MAX_COLUMNS} columns, not {len(names)}")
            self._columns = {name: _Column(name, self._store) for name in names}
        if len(names) != len(self._columns) or set(names) != set(self._columns):
            raise ValueError(
                f"the chunk at row {self._rows} has columns {names}, "
                f"but the index has {list(self._columns)}"
            )
        return self._columns

    def _store(self, data: bytes) -> range:
        self._file = self._file or self._new_scratch()
        start = self._file.tell()
        return range(start, start + self._file.write(data))

    def specs(self) -> list[ColumnSpec]:
        return [column.spec() for column in (self._columns or {}).values()]

    def copy_to(self, draft: Draft, step_bytes: int) -> None:
        for number, column in enumerate((self._columns or {}).values()):
            for part, extents in column.extents.items():
                assert self._file is not None
                name = column_section(number, part)
                section = draft.section(name)
                # Rows from before a part was first needed are left as zeros.
                settled = end = len(section) - sum(map(len, extents))
                for extent in extents:
                    self._file.seek(extent.start)
                    start, end = end, end + len(extent)
                    section[start:end] = np.frombuffer(self._file.read(len(extent)), np.uint8)
                    if end - settled >= step_bytes or end == len(section):
                        draft.settle(name, settled, end)
                        draft.release()
                        settled = end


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
        self._rows = 0
        self._text_bytes = 0

    def spec(self) -> ColumnSpec:
        return ColumnSpec(
            self.name, self._type, "missing" in self.extents, self._text_bytes, self._unit
        )

    def append(self, read: Reader, unit: str | None, count: int, step_bytes: int) -> None:
        """Steps start small, and grow as far as the text's length allows."""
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
        if found != self._type and self._blank and not (blank and found == "text"):
            self._restart(found)
        if found != self._type and not self._fits(present, found):
            if not blank:
                raise ValueError(
                    f"column {self.name!r} is {found} at row {self._rows}, but was {self._type} "
                    "before; it must have one type throughout"
                )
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
        if "text" in (found, self._type) or not np.can_cast(present.dtype, self._type):
            return False
        # numpy deems any integer safe in float64.
        return present.dtype.kind == "f" or present.astype(self._type).tolist() == present.tolist()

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
