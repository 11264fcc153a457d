"""Decodes the columns of a FITS table, following the standard where astropy does not."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from kdstore.support.arrays import Array

# Fortran's real number, whose exponent needs no letter if it has a sign.
_REAL = re.compile(rb"([-+]?[0-9.]+)(?:[ED]([-+]?[0-9]+)|([-+][0-9]+))?")
_UNSIGNED_ZEROS = {"I": 1 << 15, "J": 1 << 31, "K": 1 << 63}  # TZERO, by format


def binary_column(table: Any, place: int) -> Array:
    """Return a column of astropy's binary table, masked where it is undefined."""
    about, stored = table.columns[place], _stored(table, place)
    if stored.dtype.kind == "S" and about.format.format == "A":
        return _texts(stored)
    if about.format.format in _UNSIGNED_ZEROS and not _is_unsigned(about):
        values = _scaled(stored, about)  # astropy takes some of these for unsigned, and fails
    else:
        values = np.array(table.data.field(place))
    if about.format.format == "L":
        return _masked(values, stored.view(np.uint8) == 0)
    if about.null is None or stored.dtype.kind not in "iu":
        return values
    null = unsigned_null(about)
    return _masked(values, stored == about.null if null is None else values == null)


def unsigned_null(about: Any) -> int | None:
    """Return a binary column's TNULL if it is an unsigned value, as astropy writes it.

    The standard has it be the stored value, before TZERO is added. Those who follow it choose the
    least or the greatest, so one from the middle of the range, or beyond it, is not theirs.
    """
    if not _is_unsigned(about):
        return None
    offset = _UNSIGNED_ZEROS[about.format.format]
    if about.null == -1 and offset == 1 << 63:  # astropy's way to write the greatest
        return (1 << 64) - 1
    return about.null if isinstance(about.null, int) and 0 <= about.null != offset - 1 else None


def ascii_column(table: Any, place: int) -> Array:
    """Return a column of astropy's ASCII table, masked where it is undefined or a blank number."""
    about, cells = table.columns[place], np.char.strip(_stored(table, place))
    missing = np.zeros(len(cells), bool)
    if about.null is not None:
        missing |= cells == str(about.null).strip().encode()
    if about.format.format == "A":
        return _masked(_texts(_stored(table, place)), missing)
    missing |= cells == b""
    if about.format.format == "I":
        return _masked(np.array(table.data.field(place)), missing)
    decimals = int(table.header[f"TFORM{place + 1}"].partition(".")[2] or 0)
    values = _reals(np.where(missing, b"0.", cells), decimals)
    return _masked(_scaled(values, about), missing)


def _is_unsigned(about: Any) -> bool:
    zero = _UNSIGNED_ZEROS.get(about.format.format)
    return zero is not None and about.bzero == zero and about.bscale in (None, 1)


def _scaled(stored: Array, about: Any) -> Array:
    """Apply any TSCAL and TZERO, which make floats of the numbers."""
    if about.bscale in (None, 1) and not about.bzero:
        return np.array(stored)
    scale = 1 if about.bscale is None else about.bscale
    scaled: Array = stored.astype(np.float64) * scale + float(about.bzero or 0)
    return scaled


def _stored(table: Any, place: int) -> Array:
    stored: Array = table.data.view(np.ndarray)[table.data.dtype.names[place]]
    return stored


def _masked(values: Array, missing: Array) -> Array:
    return np.ma.MaskedArray(values, missing) if missing.any() else values


def _texts(stored: Array) -> Array:
    """Cut each text at its first NUL, after which the bytes are undefined, and drop its padding."""
    texts: Array = stored.copy()
    codes = texts.view(np.uint8).reshape(texts.size, texts.itemsize)
    codes[np.logical_or.accumulate(codes == 0, axis=1)] = 0
    cut: Any = np.char.rstrip(texts)
    return np.asarray(cut if cut.ndim == 1 else np.char.decode(cut, "utf-8", "backslashreplace"))


def _reals(cells: Array, decimals: int) -> Array:
    if not decimals or (np.char.find(cells, b".") >= 0).all():
        with suppress(ValueError):
            return cells.astype(np.float64)
    return np.array([_real(cell, decimals) for cell in cells.tolist()], np.float64)


def _real(cell: bytes, decimals: int) -> float:
    """Read a number whose point, if it has none, lies before its last `decimals` digits."""
    if not (found := _REAL.fullmatch(cell.replace(b" ", b"").upper())):
        return float(cell)  # NaN or infinity, or else an error
    digits, exponent = found[1], int(found[2] or found[3] or 0)
    return float(b"%se%d" % (digits, exponent if b"." in digits else exponent - decimals))
