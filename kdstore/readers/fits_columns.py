"""Decodes the columns of a FITS table, following the standard where astropy does not."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from kdstore.support.arrays import Array

# Fortran's real number, whose exponent needs no letter if it has a sign.
_REAL = re.compile(rb"([-+]?[0-9.]+)(?:[ED]([-+]?[0-9]+)|([-+][0-9]+))?")


def binary_column(table: Any, place: int) -> Array:
    """Return a column of astropy's binary table, masked where it is undefined."""
    about, stored = table.columns[place], _stored(table, place)
    if stored.dtype.kind == "S" and about.format.format == "A":
        return _texts(stored)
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
    offset = {"I": 1 << 15, "J": 1 << 31, "K": 1 << 63}.get(about.format.format)
    if offset is None or about.bzero != offset or about.bscale not in (None, 1):
        return None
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
    if about.bscale is not None or about.bzero is not None:
        values = values * (1 if about.bscale is None else about.bscale) + (about.bzero or 0)
    return _masked(values, missing)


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
