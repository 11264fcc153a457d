"""Collects per-row values as they stream by, and copies them into the index at the end."""

import numbers
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from kdstore.arrays import Array, Flags
from kdstore.coordinates import is_missing
from kdstore.schema import ColumnSpec, column_section
from kdstore.storage.draft import Draft

MAX_COLUMNS = 1024


class ColumnWriter:
    def __init__(self, new_scratch: Callable[[], IO[bytes]]) -> None:
        self._new_scratch = new_scratch
        self._columns: dict[str, _Column] | None = None
        self._rows = 0

    def append(self, columns: Any, count: int, block_rows: int) -> None:
        if columns is not None and not hasattr(columns, "keys"):
            raise TypeError(f"columns must map names to values, not be a {type(columns).__name__}")
        names = [] if columns is None else list(columns.keys())
        if self._columns is None:
            if len(names) > MAX_COLUMNS:
                raise ValueError(f"an index holds at most {MAX_COLUMNS} columns, not {len(names)}")
            self._columns = {name: _Column(name, self._new_scratch) for name in names}
        if len(names) != len(self._columns) or set(names) != set(self._columns):
            raise ValueError(
                f"the chunk at row {self._rows} has columns {names}, "
                f"but the index has {list(self._columns)}"
            )
        for name, column in self._columns.items():
            values = columns[name]
            if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
                raise TypeError(f"column {name!r} must have one value for each row")
            if len(values) != count:
                raise ValueError(f"column {name!r} has {len(values)} values for {count} rows")
            column.append(values, max(1, block_rows // 8))
        self._rows += count

    def specs(self) -> list[ColumnSpec]:
        return [column.spec() for column in (self._columns or {}).values()]

    def copy_to(self, draft: Draft, step_bytes: int) -> None:
        for number, column in enumerate((self._columns or {}).values()):
            for part, file in column.files.items():
                name = column_section(number, part)
                section = draft.section(name)
                # Rows that were missing before the type was known are left as zeros.
                first = len(section) - file.tell()
                file.seek(0)
                for start in range(first, len(section), step_bytes):
                    piece = np.frombuffer(file.read(step_bytes), np.uint8)
                    section[start : start + len(piece)] = piece
                    draft.settle(name, start, start + len(piece))
                    draft.release()
                file.close()


class _Column:
    def __init__(self, name: Any, new_scratch: Callable[[], IO[bytes]]) -> None:
        if not isinstance(name, str):
            raise TypeError(f"column names must be text, not {name!r}")
        self.name = name
        self.files: dict[str, IO[bytes]] = {}
        self._new_scratch = new_scratch
        self._type: str | None = None  # unknown while every value has been missing
        self._rows = 0
        self._text_bytes = 0

    def spec(self) -> ColumnSpec:
        return ColumnSpec(
            self.name, self._type or "text", "missing" in self.files, self._text_bytes
        )

    def append(self, values: Any, step: int) -> None:
        if isinstance(values, list | tuple) or not hasattr(values, "__array__"):
            values = np.fromiter(values, object, len(values))
        elif hasattr(values, "to_pylist"):  # Arrow would turn integers with gaps into floats
            values = _from_arrow(values)
        elif hasattr(values, "isna"):  # and so would pandas
            plain = isinstance(values.dtype, np.dtype)
            values = values.to_numpy() if plain else values.to_numpy(object, na_value=None)
        if len(np.shape(values)) != 1:
            raise ValueError(f"column {self.name!r} must have one value for each row")
        if getattr(values, "dtype", None) == np.object_:
            values = self._typed(np.asanyarray(values))
        for start in range(0, max(1, len(values)), step):
            self._write(np.asanyarray(values[start : start + step]))

    def _typed(self, objects: Array) -> Array:
        """Python values as numbers or text, masked where missing."""
        items = objects.tolist()
        kinds = {type(item) for item in items}
        if kinds == {str}:
            return np.asarray(objects)
        if any(issubclass(kind, str) for kind in kinds):
            # pandas marks missing text with NaN.
            missing = [is_missing(x) or (isinstance(x, float) and x != x) for x in items]
        else:
            missing = [is_missing(item) for item in items]
        present = [item for item, gone in zip(items, missing, strict=True) if not gone]
        values: Array = np.zeros(len(items), self._common_dtype(present))
        try:
            values[~np.array(missing, bool)] = present
        except OverflowError:
            raise ValueError(f"column {self.name!r} has an integer of more than 64 bits") from None
        if values.dtype.kind == "f" and any(
            isinstance(item, numbers.Integral) and float(item) != int(item) for item in present
        ):
            raise ValueError(f"column {self.name!r} mixes floats with integers too large for them")
        return np.ma.MaskedArray(values, missing)

    def _common_dtype(self, present: list[Any]) -> type:
        kinds = {type(item) for item in present}
        if all(issubclass(kind, str) for kind in kinds):
            return object
        if all(issubclass(kind, bool | np.bool_) for kind in kinds):
            return bool
        if all(issubclass(kind, numbers.Integral) for kind in kinds):
            return np.uint64 if min(present) >= 0 and max(present) >= 1 << 63 else np.int64
        if all(issubclass(kind, numbers.Integral | float | np.floating) for kind in kinds):
            return np.float64
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"column {self.name!r} must be all numbers, booleans or text, not {found}")

    def _write(self, block: Array) -> None:
        missing: Flags = np.ma.getmaskarray(block)
        values = np.asarray(block)
        if values.dtype.kind == "T":
            missing = missing | np.array([not isinstance(x, str) for x in values.tolist()], bool)
        if values.dtype.kind != "O" or not missing.all():
            self._settle_type(values, missing)
        if "missing" in self.files or missing.any():
            self._put("missing", missing.tobytes())
        if self._type == "text":
            self._write_text(values, missing)
        elif self._type is not None:
            stored = np.zeros(len(values), self._type)
            stored[~missing] = values[~missing]
            self._put("values", stored.tobytes())
        self._rows += len(values)

    def _settle_type(self, values: Array, missing: Flags) -> None:
        dtype = values.dtype
        if dtype.kind not in "biufOUT" or (dtype.kind == "f" and dtype.itemsize > 8):
            raise TypeError(
                f"column {self.name!r} must hold numbers, booleans or text, not {dtype}"
            )
        found = "text" if dtype.kind in "OUT" else dtype.name.replace("float16", "float32")
        self._type = self._type or found
        if found == self._type or missing.all():
            return
        fits = "text" not in (found, self._type) and np.can_cast(dtype, self._type)
        present = values[~missing]
        if not fits or (
            dtype.kind in "iu" and present.astype(self._type).tolist() != present.tolist()
        ):
            raise ValueError(
                f"column {self.name!r} is {found} at row {self._rows}, but was {self._type} "
                "before; give every chunk the wider type"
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
        ends = self._text_bytes + np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)))
        text = b"".join(encoded)
        self._put("offsets", ends.tobytes())
        self._put("text", text)
        self._text_bytes += len(text)

    def _put(self, part: str, data: bytes) -> None:
        if part not in self.files:
            self.files[part] = self._new_scratch()
        self.files[part].write(data)


def _from_arrow(values: Any) -> Array:
    present = np.asarray(values.drop_null())
    if not values.null_count:
        return present
    missing = np.asarray(values.is_null())
    filled = np.zeros(len(values), present.dtype)
    filled[~missing] = present
    return np.ma.MaskedArray(filled, missing)
