"""The vertices of a PLY file."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse, islice
from typing import Any, NamedTuple

import numpy as np

from kdstore.ingest.options import ReadOptions
from kdstore.readers.compression import open_unpacked
from kdstore.readers.file_source import CHUNK_VALUES, NamesAxes, TypedFile, read_items, reading
from kdstore.support.arrays import Array, DType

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


class PlyFile(TypedFile):
    def __init__(self, path: str, options: ReadOptions, _: NamesAxes) -> None:
        super().__init__(path, options)
        with reading(path, "PLY"), open_unpacked(path) as file:
            self._is_text, elements, self._offset = _parse_header(file.read(_MAX_HEADER_BYTES))
        at = next((i for i, x in enumerate(elements) if x.name == "vertex" and x.scalars), None)
        if at is None:
            raise ValueError(f"{path} has no vertex element")
        self._earlier, self._vertex = elements[:at], elements[at]
        self.names = [x.name for x in self._vertex.scalars]
        self.width, self.rows = len(self.names), self._vertex.rows

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[dict[int, Any]]:
        with reading(self.path, "PLY"), open_unpacked(self.path) as file:
            file.seek(self._offset)
            if self._is_text:
                lines = filterfalse(str.isspace, io.TextIOWrapper(file, "latin-1"))
                passed = sum(element.rows for element in self._earlier)
                blocks = _text_blocks(islice(lines, passed, None), self._vertex)
            else:
                for element in self._earlier:
                    for _ in _binary_blocks(file, element):
                        pass
                blocks = _binary_blocks(file, self._vertex)
            for block in blocks:
                yield {i: _normalised(block[str(i)]) for i in wanted}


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
    for line in start[: last.start()].decode("latin-1").splitlines():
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


def _record_and_counts(element: _Element) -> tuple[DType, Iterator[int]]:
    """Return the type of a row's scalars, and the number of rows in each block."""
    record = np.dtype([(str(i), x.dtype) for i, x in enumerate(element.scalars)])
    step = max(1, CHUNK_VALUES // 4 // max(1, len(element.properties)))
    return record, (min(step, element.rows - x) for x in range(0, max(1, element.rows), step))


def _binary_blocks(file: Any, element: _Element) -> Iterator[Array]:
    record, counts = _record_and_counts(element)
    for count in counts:
        if element.scalars == element.properties:
            block = read_items(file, record, count) if element.scalars else np.empty(count, record)
        else:
            block = np.array([_binary_row(file, element) for _ in range(count)], record)
        yield block
        if len(block) < count:
            return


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


def _text_blocks(lines: Iterator[str], element: _Element) -> Iterator[Array]:
    record, counts = _record_and_counts(element)
    done = 0
    for count in counts:
        block = list(islice(lines, count))
        if element.scalars != element.properties:
            block = [_without_lists(line, element) for line in block]
        if any(x.dtype.kind == "b" for x in element.scalars):  # pyntcloud writes them as words
            block = [x.lower().replace("true", "1").replace("false", "0") for x in block]
        records = _parsed(block, record)
        if records is None:
            place = next(i for i, line in enumerate(block) if _parsed([line], record) is None)
            raise ValueError(
                f"vertex {done + place} is {block[place].strip()!r:.80}, "
                f"which does not fit the header's {len(element.properties)} properties"
            )
        yield records
        done += count
        if len(block) < count:
            return


def _parsed(lines: list[str], record: DType) -> Array | None:
    """Read lines as records, or return None if any does not fit."""
    if not lines:
        return np.empty(0, record)
    with suppress(ValueError):
        return np.loadtxt(lines, record, comments=None, ndmin=1)
    # Some programs write every value as a float, whatever its type.
    with suppress(ValueError), np.errstate(invalid="ignore"):
        floats = np.loadtxt(lines, [(x, "f8") for x in record.names or ()], comments=None, ndmin=1)
        records = floats.astype(record)
        names = record.names or ()
        if all(np.array_equal(floats[x], records[x], equal_nan=True) for x in names):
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
