"""FITS, VOTable and IPAC tables, through astropy."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kdstore.arguments.numbers import bare
from kdstore.readers.compression import open_unpacked
from kdstore.readers.declarations import (
    declared_unit,
    default_frame,
    frame_in,
    other_frame,
    read_description,
    take_description,
    take_keywords,
    with_nan_elements,
)
from kdstore.readers.file_source import CHUNK_VALUES, Block, TypedFile, spans
from kdstore.readers.fits_columns import ascii_column, binary_column, unsigned_null
from kdstore.readers.saved_sky import SavedSkyFile
from kdstore.support.arrays import Array
from kdstore.support.extras import needs
from kdstore.support.quiet import warnings_ignored

with needs("astropy"):
    from astropy.io import fits

_BLOCK_BYTES = 8 << 20
_RECORD_BYTES = 2880  # every part of a FITS file is padded to a multiple
_DESCRIPTION = re.compile(r"--BEGIN-ASTROPY-SERIALIZED-COLUMNS--\n(.*?)\n--END-ASTROPY", re.DOTALL)


def _units_of(columns: Iterable[Any]) -> dict[int, Any]:
    declared = (declared_unit(column.unit) for column in columns)
    return {i: unit for i, unit in enumerate(declared) if unit is not None}


def _frame_keywords(header: Any) -> dict[str, Any]:
    cards = [x for x in header.cards if x.keyword.startswith(("RADE", "EQUI", "EPOCH"))]
    for card in cards:
        card.verify("silentfix+ignore")  # or text without quotes would be an error
    return {card.keyword: card.value for card in cards}


def _column_names(header: Any) -> list[str]:
    return [str(header.get(f"TTYPE{i + 1}") or "") for i in range(header["TFIELDS"])]


class FitsFile(SavedSkyFile, TypedFile):
    """Streams a binary or ASCII table, by giving astropy each block as a table of its own."""

    kind = "FITS"
    rows: int
    names: list[str]

    def read_schema(self) -> None:
        with (
            self.reading_quietly(),
            open_unpacked(self.path) as file,
            fits.open(file, memmap=False) as parts,
        ):
            found = [x for x in parts if type(x) in (fits.BinTableHDU, fits.TableHDU)]
            tables = [(x.name, _column_names(x.header)) for x in found]
            offsets = [x.fileinfo()["datLoc"] for x in found]
            primary = _frame_keywords(parts[0].header)
        place = self.chosen_table(tables)
        self._hdu_type, self._header = type(found[place]), found[place].header.copy()
        if self._header.get("ZTABLE"):
            raise ValueError(
                f"{self.path} is a compressed FITS table, which is not read; use funpack"
            )
        self._offset, self.names = offsets[place], tables[place][1]
        self.width, self.rows = len(self.names), self._header["NAXIS2"]
        with self.reading_quietly():
            for i in range(self.width):  # FITS lets names be absent or repeat, but astropy does not
                self._header[f"TTYPE{i + 1}"] = (f"c{i}", "")
            self._columns = self._table_of(b"", 0).columns
            self.units = _units_of(self._columns)
            own = _frame_keywords(found[place].header)
        for i in range(self.width):
            column = {"RADESYS": own.get(f"RADE{i + 1}"), "EQUINOX": own.get(f"EQUI{i + 1}")}
            self.frames[i] = frame_in(column, own, primary)
        self._take_description()

    def _take_description(self) -> None:
        """Read astropy's description of the columns from the header's comments."""
        # Tools that copy a header may repeat its comments, or strip their indentation.
        for block in _DESCRIPTION.findall("\n".join(self._header.get("COMMENT", ()))):
            # A backslash continues a line that was too long for its card.
            lines = block.replace("\\\n", "").splitlines()
            with suppress(ValueError), self.reading_quietly():
                take_description(self, self.names, read_description(lines))
                return
            self.options.note(f"{self.path}: passed over astropy's damaged description of columns")
            if "SkyCoord" in block and set(re.findall(r"frame: *(\w+)", block)) != {"icrs"}:
                unknown = "a frame that only its damaged comments describe"
                self.frames = {i: own or unknown for i, own in self.frames.items()}

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[Block]:
        decode = ascii_column if self._hdu_type is fits.TableHDU else binary_column
        for place in wanted if decode is binary_column else ():
            self._check_binary_column(place)
        row_bytes = max(1, self._header["NAXIS1"])
        # astropy copies a block several times, outside the build's budget.
        step = min(CHUNK_VALUES // 4 // len(wanted), _BLOCK_BYTES // row_bytes)
        with self.reading(), open_unpacked(self.path) as file:
            file.seek(self._offset)
            for rows in spans(self.rows, step):
                data = file.read(len(rows) * row_bytes)
                with warnings_ignored():
                    table = self._table_of(data, len(data) // row_bytes)
                    columns = {i: decode(table, i) for i in wanted}
                yield Block(columns)

    def _check_binary_column(self, place: int) -> None:
        about, name = self._columns[place], self.names[place] or str(place + 1)
        if about.format.format in "PQ":
            raise ValueError(
                f"{self.path}: column {name!r} holds arrays of varying length, which are not read; "
                + self.options.leaving_out(name)
            )
        if (null := unsigned_null(about)) is not None:
            self.options.note(
                f"{self.path}: taking the unsigned {null} in {name} as missing, "
                "as astropy writes TNULL"
            )

    def _table_of(self, data: bytes, count: int) -> Any:
        self._header["NAXIS2"], self._header["PCOUNT"] = count, 0
        self._header.remove("THEAP", ignore_missing=True)
        padding = bytes(-len(data) % _RECORD_BYTES)
        whole = b"".join((self._header.tostring().encode(), data, padding))
        return self._hdu_type.fromstring(whole, uint=True)


class _WholeTable(TypedFile):
    """A file that astropy can only read all at once."""

    def _hold(self, table: Any) -> None:
        self._table, self.names = table, table.colnames
        self.width, self.rows = len(table.colnames), len(table)
        self.units = _units_of(table.itercols())

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[Block]:
        yield Block({i: _plain(bare(self._table.columns[i])[0]) for i in wanted})


def _plain(column: Array) -> Array:
    """Make lists of a column's arrays of varying length, and NaN of its vectors' gaps."""
    if column.dtype.kind != "O":
        return with_nan_elements(column)
    items = (x.tolist() if isinstance(x, np.ndarray) else x for x in column.tolist())
    return np.fromiter(items, object, len(column))


class VoTableFile(_WholeTable):
    kind = "VOTable"

    def read_schema(self) -> None:
        from astropy.io import votable

        with self.reading_quietly(), open_unpacked(self.path) as file:
            parsed = votable.parse(file)
            found = list(parsed.iter_tables())
        self._check_status([*parsed.iter_info(), *parsed.iter_fields_and_params()])
        tables = [(x.name or "", [field.name for field in x.fields]) for x in found]
        place = self.chosen_table(tables)
        with self.reading_quietly():
            self._hold(found[place].to_table(use_names_over_ids=True))
            frames = {x.ID: other_frame(x.system, x.equinox) for x in parsed.iter_coosys()}
        sole = default_frame(frames, (field.ref for x in found for field in x.fields))
        self.frames = {i: frames.get(x.ref, sole) for i, x in enumerate(found[place].fields)}

    def _check_status(self, elements: Iterable[Any]) -> None:
        """Refuse a service's reply that says it failed, and note one that says it was cut off."""
        # A status after the table overrules the OK before it, so every one counts.
        for element in (x for x in elements if x.name == "QUERY_STATUS"):
            status = str(getattr(element, "value", "")).strip().upper()
            if status == "ERROR":
                said = getattr(element, "content", None) or getattr(element, "description", None)
                reason = " ".join(str(said or "it gives no reason").split())
                raise ValueError(f"{self.path} is the reply to a query that failed: {reason:.300}")
            if status == "OVERFLOW":
                self.options.note(
                    f"{self.path}: the service cut this reply off at its limit of rows "
                    "(QUERY_STATUS is OVERFLOW), so some may be lacking"
                )


class IpacFile(_WholeTable):
    kind = "IPAC"

    def read_schema(self) -> None:
        from astropy.io import ascii

        with self.reading_quietly(), open_unpacked(self.path) as file:
            lines = file.read().decode(self.options.encoding).splitlines()
            self._hold(ascii.read(lines, format="ipac", guess=False))
        keywords = self._table.meta.get("keywords", {})
        take_keywords(self, self.width, {key: x["value"] for key, x in keywords.items()})
