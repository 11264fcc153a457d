"""FITS, VOTable and IPAC tables, through astropy."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kdstore.arguments.numbers import bare
from kdstore.ingest.names import listing
from kdstore.ingest.options import ReadOptions
from kdstore.readers.compression import open_unpacked
from kdstore.readers.declarations import (
    declared_unit,
    frame_in,
    other_frame,
    read_description,
    reading_quietly,
    take_description,
    take_keywords,
)
from kdstore.readers.file_source import CHUNK_VALUES, NamesAxes, TypedFile, reading
from kdstore.support.extras import needs

with needs("astropy"):
    from astropy.io import fits

_BLOCK_BYTES = 8 << 20
_RECORD_BYTES = 2880  # every part of a FITS file is padded to a multiple
_DESCRIPTION = re.compile(r"--BEGIN-ASTROPY-SERIALIZED-COLUMNS--\n(.*?)\n--END-ASTROPY", re.DOTALL)


def _chosen(
    path: str, tables: list[tuple[str, list[str]]], options: ReadOptions, names_axes: NamesAxes
) -> int:
    """The place of the wanted table, given each one's name and columns."""
    if not tables:
        raise ValueError(f"{path} holds no table")
    labels = [(str(place + 1), name.casefold()) for place, (name, _) in enumerate(tables)]
    if options.table is not None:
        fitting = [i for i, own in enumerate(labels) if str(options.table).casefold() in own]
    else:
        fitting = [
            i for i, (_, names) in enumerate(tables) if len(tables) == 1 or names_axes(names)
        ]
    if len(fitting) != 1:
        names = listing([f"{place + 1} {name}".strip() for place, (name, _) in enumerate(tables)])
        raise ValueError(
            f"{path} has the tables {names}; choose one with {options.spelled('table')}"
        )
    if len(tables) > 1:
        options.note(f"{path}: reading table {fitting[0] + 1} of {len(tables)}")
    return fitting[0]


def _units_of(columns: Iterable[Any]) -> dict[int, Any]:
    declared = (declared_unit(column.unit) for column in columns)
    return {i: unit for i, unit in enumerate(declared) if unit is not None}


def _frame_keywords(header: Any) -> dict[str, Any]:
    cards = [x for x in header.cards if x.keyword.startswith(("RADE", "EQUI", "EPOCH"))]
    for card in cards:
        card.verify("silentfix+ignore")  # or text without quotes would be an error
    return {card.keyword: card.value for card in cards}


class FitsFile(TypedFile):
    """astropy takes each block as a table of its own, so the rest of the file costs no memory."""

    rows: int

    def __init__(self, path: str, options: ReadOptions, names_axes: NamesAxes) -> None:
        super().__init__(path, options)
        with reading_quietly(path, "FITS"), fits.open(path, memmap=False) as parts:
            found = [x for x in parts if type(x) in (fits.BinTableHDU, fits.TableHDU)]
            tables = [(x.name, x.columns.names) for x in found]
            offsets = [x.fileinfo()["datLoc"] for x in found]
            primary = _frame_keywords(parts[0].header)
        place = _chosen(path, tables, options, names_axes)
        self._kind, self._header = type(found[place]), found[place].header.copy()
        if self._header.get("ZTABLE"):
            raise ValueError(f"{path} is a compressed FITS table, which is not read; use funpack")
        self._offset, self.names = offsets[place], tables[place][1]
        self.width, self.rows = len(self.names), self._header["NAXIS2"]
        with reading_quietly(path, "FITS"):
            self.units = _units_of(found[place].columns)
            own = _frame_keywords(found[place].header)
        for i in range(self.width):
            column = {"RADESYS": own.get(f"RADE{i + 1}"), "EQUINOX": own.get(f"EQUI{i + 1}")}
            self.frames[i] = frame_in(column, own, primary)
        self._take_description()

    def _take_description(self) -> None:
        """Tools that copy a header may repeat its comments, or strip their indentation."""
        for block in _DESCRIPTION.findall("\n".join(self._header.get("COMMENT", ()))):
            # A backslash continues a line that was too long for its card.
            lines = block.replace("\\\n", "").splitlines()
            with suppress(ValueError), reading_quietly(self.path, "FITS"):
                take_description(self, self.names or (), read_description(lines))
                return
            self.options.note(f"{self.path}: passed over astropy's damaged description of columns")
            if "SkyCoord" in block and set(re.findall(r"frame: *(\w+)", block)) != {"icrs"}:
                unknown = "a frame that only its damaged comments describe"
                self.frames = {i: own or unknown for i, own in self.frames.items()}

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[dict[int, Any]]:
        row_bytes = max(1, self._header["NAXIS1"])
        # astropy copies a block several times, outside the build's budget.
        step = max(1, min(CHUNK_VALUES // 4 // len(wanted), _BLOCK_BYTES // row_bytes))
        with open_unpacked(self.path) as file:
            with reading(self.path, "FITS"):
                file.seek(self._offset)
            for start in range(0, max(1, self.rows), step):
                count = min(step, self.rows - start)
                with reading_quietly(self.path, "FITS"):
                    data = file.read(count * row_bytes)
                    block = self._columns(data, len(data) // row_bytes, wanted)
                yield block
                if len(data) < count * row_bytes:
                    return

    def _columns(self, data: bytes, count: int, wanted: Sequence[int]) -> dict[int, Any]:
        self._header["NAXIS2"], self._header["PCOUNT"] = count, 0
        self._header.remove("THEAP", ignore_missing=True)
        padding = bytes(-len(data) % _RECORD_BYTES)
        whole = b"".join((self._header.tostring().encode(), data, padding))
        table = self._kind.fromstring(whole, uint=True)
        return {i: self._column(table, i) for i in wanted}

    def _column(self, table: Any, place: int) -> Any:
        about = table.columns[place]
        if "P" in about.format or "Q" in about.format:
            raise ValueError(f"column {about.name!r} holds arrays of varying length")
        stored = table.data.view(np.ndarray)[table.data.dtype.names[place]]
        if self._kind is fits.TableHDU:
            stored = np.char.strip(stored)
            null = str(about.null).strip().encode()
            missing = (stored == null) | ((stored == b"") & ("A" not in about.format))
        elif about.format.endswith("L"):
            missing = stored == 0
        else:
            missing = stored == about.null if stored.dtype.kind in "iu" else np.False_
        values = np.array(table.data.field(place))
        if values.dtype.kind in "SU":
            values = np.char.rstrip(values)
        return np.ma.MaskedArray(values, missing) if np.any(missing) else values


class _WholeTable(TypedFile):
    def _take(self, table: Any) -> None:
        self._table, self.names = table, table.colnames
        self.width, self.rows = len(table.colnames), len(table)
        self.units = _units_of(table.itercols())

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[dict[int, Any]]:
        yield {i: bare(self._table.columns[i])[0] for i in wanted}


class VoTableFile(_WholeTable):
    def __init__(self, path: str, options: ReadOptions, names_axes: NamesAxes) -> None:
        from astropy.io import votable

        super().__init__(path, options)
        with reading_quietly(path, "VOTable"), open_unpacked(path) as file:
            parsed = votable.parse(file)
            found = list(parsed.iter_tables())
        tables = [(x.name or "", [field.name for field in x.fields]) for x in found]
        place = _chosen(path, tables, options, names_axes)
        with reading_quietly(path, "VOTable"):
            self._take(found[place].to_table(use_names_over_ids=True))
            frames = {x.ID: other_frame(x.system, x.equinox) for x in parsed.iter_coosys()}
        # One that some fields refer to says nothing of the others.
        unclaimed = frames.keys() - {field.ref for x in found for field in x.fields}
        sole = frames[unclaimed.pop()] if unclaimed and len(frames) == 1 else None
        self.frames = {i: frames.get(x.ref, sole) for i, x in enumerate(found[place].fields)}


class IpacFile(_WholeTable):
    def __init__(self, path: str, options: ReadOptions, _: NamesAxes) -> None:
        from astropy.io import ascii

        super().__init__(path, options)
        with reading_quietly(path, "IPAC"), open_unpacked(path) as file:
            lines = file.read().decode(options.encoding).splitlines()
            self._take(ascii.read(lines, format="ipac", guess=False))
        keywords = self._table.meta.get("keywords", {})
        take_keywords(self, self.width, {key: x["value"] for key, x in keywords.items()})
