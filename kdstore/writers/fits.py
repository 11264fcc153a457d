"""Query results as a FITS binary table.

Its header needs the longest text and a spare integer for gaps, so the lines wait in a scratch file.
"""

import pickle
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.results.table import Table
from kdstore.support.arrays import Array
from kdstore.support.extras import needs
from kdstore.support.quiet import warnings_ignored
from kdstore.writers.digits import cell_texts

with needs("astropy"):
    from astropy import units
    from astropy.io import fits

_RECORD_BYTES = 2880
_STEP_BYTES = 8 << 20
_MOST_COLUMNS, _MOST_NAME_CHARACTERS = 999, 68
_FORMS = {"S1": "L", "u1": "B", "i2": "I", "i4": "J", "i8": "K", "f4": "E", "f8": "D"}


def write_fits(file: BinaryIO, pieces: Iterable[Table], folder: str) -> None:
    """Write pieces that all have the same types. The scratch file goes in `folder`."""
    fields: dict[str, _Field] = {}
    sizes = []
    with tempfile.TemporaryFile(dir=folder) as scratch:
        for piece in pieces:
            fields = fields or {name: _Field(x) for name, x in piece.column_types.items()}
            if len(fields) > _MOST_COLUMNS:
                raise ValueError(f"FITS holds at most {_MOST_COLUMNS} columns, not {len(fields)}")
            values = piece._columns
            pickle.dump([field.measure(values[name]) for name, field in fields.items()], scratch)
            sizes.append(piece.n_lines)
        record = np.dtype([(str(i), x.stored, x.shape) for i, x in enumerate(fields.values())])
        with warnings_ignored():  # of names that are not just letters
            file.write(_headers(fields, sum(sizes)))
        scratch.seek(0)
        step = max(1, _STEP_BYTES // record.itemsize)
        for size in sizes:
            columns = pickle.load(scratch)
            for start in range(0, size, step):
                records = np.zeros(min(step, size - start), record)
                for i, (field, values) in enumerate(zip(fields.values(), columns, strict=True)):
                    records[str(i)] = field.encoded(values[start : start + step])
                file.write(records.tobytes())
    file.write(bytes(-sum(sizes) * record.itemsize % _RECORD_BYTES))


def _headers(fields: dict[str, "_Field"], lines: int) -> bytes:
    columns: dict[str, Any] = {}
    for name, field in fields.items():
        # A card holds only printable ASCII, and doubles a quote.
        label = name.encode("unicode_escape").decode().replace("'", "\\x27").rstrip()
        while len(label) > _MOST_NAME_CHARACTERS or not label or label.upper() in columns:
            label = f"{label[: _MOST_NAME_CHARACTERS - 8]}_{len(columns) + 1}"
        columns[label.upper()] = field.fits_column(label)
    header = fits.BinTableHDU.from_columns(list(columns.values()), nrows=0).header
    header["NAXIS2"] = lines
    return f"{fits.PrimaryHDU().header.tostring()}{header.tostring()}".encode()


def _fits_unit(unit: str | None) -> str | None:
    """Write a unit in FITS's own syntax, or as it is if FITS has no such unit."""
    with suppress(ValueError):
        unit = unit and units.Unit(unit).to_string("fits")
    return unit and unit.encode("unicode_escape").decode()


class _Field:
    """Chooses how FITS stores one column, and encodes its values.

    A vector is a repeat count. What FITS has no type for, such as a time or a decimal, is text.
    Unsigned integers widen, as do those whose gaps leave no value spare.
    Booleans with gaps are integers too, because astropy reads FITS's missing boolean as False.
    """

    def __init__(self, own: ColumnType) -> None:
        self.type, self._kind = own, own.dtype.kind
        self.shape = (own.length,) if own.length else ()
        self._text_bytes, self._has_gaps, self._least, self._most = 1, False, 0, 0

    def measure(self, column: Values) -> Array:
        """Record a piece's range and gaps, and return what `encoded` takes."""
        if self._kind in "OmM":
            texts = cell_texts(column).to_numpy().tolist()
            encoded = [(text or "").encode().replace(b"\0", rb"\x00") for text in texts]
            self._text_bytes = max(self._text_bytes, *map(len, encoded), 1)
            return np.fromiter(encoded, object, len(encoded))
        missing = np.ma.getmaskarray(values := column.to_numpy())
        self._has_gaps |= bool(missing.any())
        if self._kind in "iu":
            present = np.asarray(values)[~missing]
            self._least = min(self._least, int(present.min(initial=0)))
            self._most = max(self._most, int(present.max(initial=0)))
        return values

    @property
    def stored(self) -> np.dtype[Any]:
        """The type of one element in the file, once all pieces have been measured."""
        dtype = self.type.dtype
        if self._kind == "b" and self._has_gaps:
            return np.dtype(">i2")
        if self._kind in "OmMb":
            return np.dtype(f"S{self._text_bytes}")
        if self._needs_digits:
            return np.dtype("S20")
        if self._kind == "f" or (dtype == np.uint8 and not self._has_gaps):
            return dtype.newbyteorder(">")
        widens = self._kind == "u" or dtype == np.int8 or self._lacks_a_spare
        return np.dtype(f">i{min(8, dtype.itemsize << widens)}")

    @property
    def _lacks_a_spare(self) -> bool:
        return self._has_gaps and self._kind == "i" and self._least == np.iinfo(self.type.dtype).min

    @property
    def _is_offset(self) -> bool:
        return self._most >= 1 << 63

    @property
    def _needs_digits(self) -> bool:
        """Whether its integers must be text: no value is spare, or readers disagree on TNULL."""
        return (self._is_offset and self._has_gaps) or (
            self._lacks_a_spare and self._least == -(1 << 63)
        )

    def fits_column(self, label: str) -> Any:
        stored, count = self.stored, self.type.length or 1
        if stored.kind == "S" and self._kind != "b":
            shape = f"({stored.itemsize},{count})" if self.shape else None
            return fits.Column(label, f"{count * stored.itemsize}A", dim=shape)
        return fits.Column(
            label,
            f"{count}{_FORMS[stored.str[1:]]}",
            unit=_fits_unit(self.type.unit),
            null=np.iinfo(stored).min if self._has_gaps and stored.kind == "i" else None,
            bzero=1 << 63 if self._is_offset else None,
            dim="(1)" if self.shape == (1,) else None,  # or it would be read as a scalar
        )

    def encoded(self, values: Array) -> Array:
        if self._kind in "OmM":
            return values
        missing, plain, stored = np.ma.getmaskarray(values), np.asarray(values), self.stored
        if stored.kind == "S":
            texts = np.where(plain, b"T", b"F") if self._kind == "b" else plain.astype(stored)
            return np.where(missing, b"", texts)
        if self._is_offset:
            return np.asarray(plain ^ np.uint64(1 << 63)).view(np.int64)
        encoded = plain.astype(stored)
        if missing.any():
            encoded[missing] = np.nan if self._kind == "f" else np.iinfo(stored).min
        return encoded
