"""The vertices of a PLY file."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import filterfalse, islice
from typing import Any, NamedTuple

import numpy as np

from kdstore.readers.compression import open_unpacked
from kdstore.readers.file_source import CHUNK_VALUES, Block, TypedFile, read_items, spans
from kdstore.support.arrays import FIRST_GAP, Array, DType

_MAX_HEADER_BYTES = 1 << 20
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    "char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16",
    "int": "int32", "uint": "uint32", "float": "float32", "double": "float64",
}  # fmt: skip


class _Property(NamedTuple):
    name: str
    dtype: DType
    length: DType | None  # if it is a list: the type of the count that it starts with


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]

    @property
    def scalars(self) -> list[_Property]:
        return [x for x in self.properties if x.length is None]

    @property
    def has_lists(self) -> bool:
        return self.scalars != self.properties

    @property
    def record(self) -> DType:
        """The type of a row's scalars, whose fields are named by their places."""
        return np.dtype([(str(i), x.dtype) for i, x in enumerate(self.scalars)])


class PlyFile(TypedFile):
    kind = "PLY"

    def read_schema(self) -> None:
        with self.reading(), open_unpacked(self.path) as file:
            self._is_text, elements, self._offset = _parse_header(file.read(_MAX_HEADER_BYTES))
        at = next((i for i, x in enumerate(elements) if x.name == "vertex" and x.scalars), None)
        if at is None:
            raise ValueError(f"{self.path} has no vertex element")
        self._earlier, self._vertex = elements[:at], elements[at]
        self.names = [x.name for x in self._vertex.scalars]
        self.width, self.rows = len(self.names), self._vertex.rows

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[Block]:
        with self.reading(), open_unpacked(self.path) as file:
            file.seek(self._offset)
            if self._is_text:
                lines = filterfalse(str.isspace, io.TextIOWrapper(file, "latin-1"))
                passed = sum(element.rows for element in self._earlier if element.properties)
                read = partial(_text_records, islice(lines, passed, None))
            else:
                for element in self._earlier:
                    _skip_binary(file, element)
                read = partial(_binary_records, file)
            for rows in spans(self._vertex.rows, CHUNK_VALUES // 4 // len(self._vertex.properties)):
                records = read(self._vertex, rows)
                yield Block({i: _normalised(records[str(i)]) for i in wanted})


def _normalised(column: Array) -> Array:
    """Take any byte of a boolean but 0 as true, since numpy expects only 0 and 1."""
    return column.view(np.uint8) != 0 if column.dtype.kind == "b" else column


def _parse_header(start: bytes) -> tuple[bool, list[_Element], int]:
    """Return whether the body is text, its elements, and where it starts."""
    first = re.match(rb"(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\n|\r)", start, re.IGNORECASE)
    if not first:
        raise ValueError("it does not start with 'ply'")
    ending = rb"\r" if first[1] == b"\r" else rb"\r?\n"
    last = re.search(rb"[\r\n][ \t]*end_header[ \t]*(" + ending + rb"|\Z)", start)
    if not last:
        raise ValueError("its header has no end")
    encoding, elements = None, []
    for line in re.split(r"[\r\n]", start[: last.start()].decode(errors="backslashreplace")):
        match line.split():
            case ["format", name, *_] if name in _ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count), []))
            case ["property", "list", length, kind, *name] if elements and encoding:
                kinds = (_dtype(x, encoding) for x in (kind, length))
                elements[-1].properties.append(_Property(" ".join(name), *kinds))
            case ["property", kind, *name] if elements and encoding:
                elements[-1].properties.append(
                    _Property(" ".join(name), _dtype(kind, encoding), None)
                )
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has the line {line!r:.80}")
    return encoding == "ascii", elements, last.end()


def _dtype(name: str, encoding: str) -> DType:
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(32|64)", name := _TYPES.get(name, name)):
        raise ValueError(f"its header has the type {name!r:.40}")
    # Text may have more digits than the type that it declares.
    wide = encoding == "ascii" and name == "float32"
    return np.dtype("float64" if wide else name).newbyteorder(_ORDERS[encoding])  # type: ignore[arg-type]


def _skip_binary(file: Any, element: _Element) -> None:
    if element.has_lists:
        for _ in range(element.rows):
            _binary_row(file, element)
    else:
        file.seek(element.rows * element.record.itemsize, io.SEEK_CUR)


def _binary_records(file: Any, element: _Element, rows: range) -> Array:
    if element.has_lists:
        return np.array([_binary_row(file, element) for _ in rows], element.record)
    return read_items(file, element.record, len(rows))


def _binary_row(file: Any, element: _Element) -> tuple[Any, ...]:
    scalars = []
    for _, dtype, length in element.properties:
        first = read_items(file, dtype if length is None else length, 1)
        if not len(first):
            raise ValueError(f"it is cut short in its {element.name} element")
        if length is None:
            scalars.append(first[0])
        else:
            file.seek(max(0, int(first[0])) * dtype.itemsize, io.SEEK_CUR)
    return tuple(scalars)


def _text_records(lines: Iterator[str], element: _Element, rows: range) -> Array:
    block, record = list(islice(lines, len(rows))), element.record
    if element.has_lists:
        block = [_without_lists(line, element) for line in block]
    if any(x.dtype.kind == "b" for x in element.scalars):  # pyntcloud writes them as words
        block = [x.lower().replace("true", "1").replace("false", "0") for x in block]
    if (records := _parsed(block, record)) is not None:
        return records
    # One by one, to find the fault, or to keep long integers apart from lines of floats.
    records = np.empty(len(block), record)
    for place, line in enumerate(block):
        if (single := _parsed([line], record)) is None:
            raise ValueError(
                f"vertex {rows[place]} is {line.strip()!r:.80}, "
                f"which does not fit the header's {len(element.properties)} properties"
            )
        records[place] = single[0]
    return records


def _parsed(lines: list[str], record: DType) -> Array | None:
    """Read lines as records, or return None if any does not fit."""
    if not lines:
        return np.empty(0, record)
    with suppress(ValueError):
        return np.loadtxt(lines, record, comments=None, ndmin=1)
    # Some programs write every value as a float, whatever its type.
    with suppress(ValueError), np.errstate(invalid="ignore"):
        names = record.names or ()
        floats = np.loadtxt(lines, [(x, "f8") for x in names], comments=None, ndmin=1)
        records = floats.astype(record)
        integers = [x for x in names if record[x].kind != "f"]
        if all(((floats[x] == records[x]) & (abs(floats[x]) < FIRST_GAP)).all() for x in integers):
            return records
    return None


def _without_lists(line: str, element: _Element) -> str:
    """Return a line with only its scalars, and any words that it has too many."""
    words, scalars = iter(line.split()), []
    for entry in element.properties:
        word = next(words, "?")
        if entry.length is None or not word.isdecimal():
            scalars.append(word)
        else:
            list(islice(words, int(word)))
    return " ".join([*scalars, *words])
