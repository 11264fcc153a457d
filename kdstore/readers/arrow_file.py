"""What the formats that are read as Arrow's record batches have in common."""

import os
import re
import weakref
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.columns import values_of
from kdstore.arguments.libraries import arrow_unit
from kdstore.ingest import crs as systems
from kdstore.ingest.names import likely_choices, matches
from kdstore.ingest.source import Batch, Plan
from kdstore.readers import arrow_columns as arrow
from kdstore.readers.arrow_columns import BYTES, LISTS, TEXTS, ArrowColumn, decoded, is_any
from kdstore.readers.arrow_points import as_wkb, points_in, shape_of, srid_of, why_no_point
from kdstore.readers.file_source import CHUNK_VALUES, Block, TypedFile, reading
from kdstore.readers.geoparquet import GeometryColumn, declared_geometries
from kdstore.support.arrays import Array
from kdstore.support.cleanup import on_failure
from kdstore.support.extras import needs

with needs("parquet"):
    import pyarrow as pa

_SAMPLED_ROWS = 1024
_LIST_VALUES = 256  # a guess at a list's length, to size batches by


class ArrowFile(TypedFile):
    """A file of record batches. A format calls `take_schema`, and gives `read_arrays`.

    Its columns are the schema's, then its structs' fields, then the parts of its points: the
    coordinates of a geometry, or the items of the vectors that are wanted as axes.
    """

    names: list[str]
    _carried: Collection[int | None] = ()  # the columns that pass through a match as they are
    _spelled: Collection[int | None] = ()  # those whose decimals are wanted as text

    @abstractmethod
    def read_arrays(self, columns: Sequence[ArrowColumn], width: int) -> Iterator[list[Any]]:
        """Give these columns from the first row on, in batches sized for `width` values a row."""

    def take_schema(self, schema: Any, typed: Mapping[str, GeometryColumn] | None = None) -> None:
        """Name the columns, and find the points. The format may have `typed` some geometries."""
        self._parts: dict[int, Sequence[int]] = {}  # of each column of points
        self._wholes: dict[int, tuple[int, int]] = {}  # each added part's column, and place in it
        self._crs_error: str | None = None
        columns = arrow.columns_in(schema)
        with self.reading():
            self._geometries = declared_geometries(columns, schema.metadata or {}, typed or {})
        boxes = {x.box for x in self._geometries.values()}
        self._boxes = {x.path[0] for x in columns if x.name in boxes and is_any(x.type, "struct")}
        flattened = [x for i, x in enumerate(columns) if i not in self._geometries]
        self._columns = columns + [member for x in flattened for member in x.members()]
        self.names = [x.name for x in self._columns]
        self.units = {i: u for i, x in enumerate(self._columns) if (u := arrow_unit(x.field))}
        asked = [place for name in self.options.axes or () for place in self._places_of(name)]
        self._add_vectors(asked)
        if not self._parts or any(place in self._geometries for place in asked):
            self._add_geometry(asked)
        self.width = len(self.names)

    def _places_of(self, name: str) -> list[int]:
        is_number = name.isdecimal() and 0 < int(name) <= len(self._columns)
        return matches(name, self.names) or ([int(name) - 1] if is_number else [])

    def _batches(self, places: Sequence[int], width: int) -> Iterator[dict[int, Any]]:
        """Give some columns' arrays by place, in one batch or more."""
        columns, is_empty = [self._columns[i] for i in places], True
        with self.reading():
            for arrays in self.read_arrays(columns, width):
                if len(arrays[0]):
                    is_empty = False
                    yield dict(zip(places, arrays, strict=True))
        if is_empty:
            arrow.prepare_conversions()
            yield {i: pa.nulls(0, self._columns[i].field.type) for i in places}

    def _samples(self, places: Sequence[int]) -> Iterator[dict[int, Any]]:
        arrow.prepare_conversions()
        for batch in self._batches(places, CHUNK_VALUES // _SAMPLED_ROWS):
            for start in range(0, max(1, len(batch[places[0]])), _SAMPLED_ROWS):
                yield {i: x.slice(start, _SAMPLED_ROWS) for i, x in batch.items()}

    def _first_value(self, place: int) -> Any:
        """Return a column's first value that is neither missing nor empty, or else None."""
        arrays = (decoded(x[place]) for x in self._samples([place]))
        items = (x for array in arrays if array.null_count < len(array) for x in array)
        with self.reading():
            return next(filter(None, (x.as_py() for x in items)), None)

    def _add_parts(self, place: int, names: Sequence[str]) -> None:
        self._parts[place] = range(len(self.names), len(self.names) + len(names))
        self._wholes |= {part: (place, i) for i, part in enumerate(self._parts[place])}
        self.names += names

    def _add_vectors(self, asked: Sequence[int]) -> None:
        """Split the lists that the axes name, as wholes or as `vector.0`, `vector.1` and so on."""
        unknown = set(self.names_axes.wanted).difference(self.names)
        stems = {re.sub(r"\.\d+$", "", name) for name in unknown}
        for place in dict.fromkeys((*asked, *(i for x in stems for i in matches(x, self.names)))):
            column = self._columns[place]
            if is_any(column.type, *LISTS) and place not in self._geometries:
                length = getattr(column.type, "list_size", 0) or len(self._first_value(place) or ())
                if not length:
                    raise ValueError(f"{self.path}: column {column.name!r} holds no vector")
                self._add_parts(place, [f"{column.name}.{i}" for i in range(length)])
                if place in self.units:
                    self.units |= dict.fromkeys(self._parts[place], self.units[place])

    def _add_geometry(self, asked: Sequence[int]) -> None:
        """Add the coordinates of the geometry that is asked for, or else of the primary one."""
        has_others = self.names_axes(self.names) or (
            not self.names_axes.wanted and bool(likely_choices(self.names, None))
        )
        unsure = asked or (() if has_others or self._geometries else range(len(self._columns)))
        bare = {i: x for i in unsure if i not in self._geometries and (x := self._undeclared(i))}
        if asked or len(bare) == 1:
            self._geometries |= bare
        place = next((i for i in (*asked, *self._geometries) if i in self._geometries), None)
        if place is None:
            return
        name, geometry = self.names[place], self._geometries[place]
        own = [found[0] for axis in "xyz" if (found := matches(axis, self.names))]
        sample = next(self._samples([place, *own[:2]]))
        with self.reading():
            points = points_in(sample[place], geometry)
        is_pointless = sample[place].null_count < len(points) and np.isnan(points).all()
        if is_pointless and place not in asked and (has_others or likely_choices(self.names, None)):
            return  # lines or polygons, beside plain coordinates
        if len(own) > 1 and all(map(_are_equal, (sample[i] for i in own[:2]), points.T)):
            self._parts[place] = own  # its own x and y are the points, and so in their system
        else:
            axes = "xyz"[: 2 + bool(geometry.says_heights or np.isfinite(points[:, 2]).any())]
            self._add_parts(place, [f"{name}.{axis}" if own else axis for axis in axes])
        self.geometry_name, self.located = name, self._parts[place]
        if geometry.crs and not self.options.ignore_crs:
            self._take_crs(geometry.crs, points)

    def _undeclared(self, place: int) -> GeometryColumn | None:
        """Describe a column that is not declared as geometries, if it starts with one."""
        kind = self._columns[place].type
        kind = kind.value_type if is_any(kind, "dictionary") else kind
        may_hold = is_any(kind, *TEXTS, *BYTES, "fixed_size_binary")
        if not (may_hold and shape_of(first := self._first_value(place))):
            return None
        srid = None if self.options.ignore_crs else srid_of(first)
        return GeometryColumn(f"EPSG:{srid}" if srid else None, srid=srid)

    def _take_crs(self, crs: str, points: Array) -> None:
        try:
            self.crs = str(systems.parsed(crs).to_wkt())
        except ValueError as error:  # which matters only if the geometry is used
            self._crs_error = str(error)
            return
        extent = np.abs(points[:, :2]).max(initial=0, where=np.isfinite(points[:, :2]))
        if systems.is_geographic(self.crs) and extent > kernels.MAX_LONGITUDE:
            self.not_degrees = extent

    def columns_called(self, name: str) -> Sequence[int]:
        found = super().columns_called(name)
        return self._parts.get(found[0], found) if len(found) == 1 else found

    def all_columns(self) -> dict[str, int]:
        """Put fields and items in the place of a struct or a vector; leave the geometry out."""

        def is_data(place: int) -> bool:
            if place in self._wholes:
                return place not in self.located
            column = self._columns[place]
            is_split = is_any(column.type, "struct") and place not in self._geometries
            is_row_label = column.name.startswith("__index_level_")
            return not (
                is_split or is_row_label or place in self._parts or column.path[0] in self._boxes
            )

        def order(item: tuple[str, int]) -> tuple[int, ...]:
            return self._columns[self._whole_of(item[1])].path

        return dict(sorted((x for x in super().all_columns().items() if is_data(x[1])), key=order))

    def fields_of(self, column: int) -> list[int] | None:
        own = self._columns[self._whole_of(column)]
        if column in self._wholes or column in self._geometries or not is_any(own.type, "struct"):
            return None
        return [i for i, x in enumerate(self._columns) if x.path[:-1] == own.path]

    def _whole_of(self, place: int) -> int:
        return self._wholes[place][0] if place in self._wholes else place

    def batches(self, plan: Plan, first_row: int) -> Iterator[Batch]:
        used = {axis.column for axis in plan.axes}
        if self._crs_error and self.is_on_map(used):
            ignore = self.options.spelled("ignore_crs", True)
            raise ValueError(f"{self.path}: {self._crs_error}; {ignore} disregards it")
        for place, parts in self._parts.items():
            is_cut = 0 < (count := len(used.intersection(parts))) < len(parts)
            if is_cut and place not in self._geometries and not self.options.axes:
                raise ValueError(
                    f"{self.path}: column {self.names[place]!r} has vectors of length "
                    f"{len(parts)}, but the index's have {count}"
                )
        kept = () if plan.target.is_storing else plan.kept.values()
        self._carried = {x.column for x in kept if not x.asked}
        texts = {
            x for x, own in plan.target.stored.items() if own.name == "text" and not own.untyped
        }
        self._spelled = {x.column for name, x in plan.kept.items() if x.asked or name in texts}
        return super().batches(plan, first_row)

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[Block]:
        places = list(dict.fromkeys(map(self._whole_of, wanted)))
        split = dict.fromkeys(self._whole_of(i) for i in wanted if i in self._wholes)
        types = [self._columns[i].type for i in places if i not in split]
        width = len(wanted) + sum(
            getattr(x, "list_size", _LIST_VALUES) for x in types if is_any(x, "nested")
        )
        explained = [i for i in split if self._parts[i][0] in axes]
        for arrays in self._batches(places, width):
            points = {i: self._points(i, arrays[i]) for i in split}
            columns = {
                i: points[self._wholes[i][0]][:, self._wholes[i][1]]
                if i in self._wholes
                else self._converted(i, arrays[i], is_axis=i in axes)
                for i in wanted
            }
            yield Block(columns, explain=partial(self._explain, explained, arrays, points))

    def _explain(
        self, places: list[int], arrays: dict[int, Any], points: dict[int, Array], row: int
    ) -> str | None:
        """Say why a row has no point, if the cause is its geometry or its vector as a whole."""
        for place in places:
            name, value = self.names[place], decoded(arrays[place])[row].as_py()
            if geometry := self._geometries.get(place):
                if np.isnan(points[place][row, :2]).all():
                    return f"{name} {why_no_point(value, geometry)}"
            elif value is None:
                return f"{name} is missing"
            elif len(value) != len(self._parts[place]):
                return f"{name} has {len(value)} value(s), not {len(self._parts[place])}"
        return None

    def _points(self, place: int, array: Any) -> Array:
        length = len(self._parts[place])
        with reading(f"{self.path}: column {self.names[place]!r}", "points"):
            arrow.prepare_conversions()
            if place not in self._geometries:
                return arrow.as_vectors(self._columns[place], array, length)
            points = points_in(array, self._geometries[place])
        if length == 2 and np.isfinite(points[:, 2]).any():
            raise ValueError(f"{self.path}: only some of its points have heights")
        return points

    def _converted(self, place: int, array: Any, *, is_axis: bool) -> Any:
        column = self._columns[place]
        label = f"{self.path}: column {column.name!r}"
        if column.extension or not is_any(array.type, "integer", "floating"):
            arrow.prepare_conversions()
        if is_axis or place in self._carried:
            with reading(label, "numbers" if is_axis else "values"):
                return (arrow.as_coordinates if is_axis else arrow.as_carried)(column, array)
        try:
            if place in self._geometries:
                if is_any(column.type, "nested"):
                    return as_wkb(decoded(array), self._geometries[place].encoding)
                return values_of(column.name, decoded(array))  # binary, even if it is UTF-8
            stored = arrow.as_stored(column, array)
            is_spelled = place in self._spelled and is_any(decoded(array[:0]).type, "decimal")
            return stored.cast("large_string") if is_spelled else stored
        except (ValueError, NotImplementedError) as error:
            name = next(x for x, i in self.headings().items() if i == place)
            raise ValueError(
                f"{label} cannot be stored: {error!s:.200}; {self.options.leaving_out(name)}"
            ) from None


def open_native(path: str) -> Any:
    """Open a local file for pyarrow, which would take a name as a URL, and only in UTF-8."""
    file = pa.OSFile(os.fsencode(path))
    reference = weakref.ref(file)  # or every file of a folder would stay open
    on_failure(lambda: (still_open := reference()) and still_open.close())
    return file


def _are_equal(array: Any, numbers: Array) -> bool:
    return is_any(array.type, "floating") and np.array_equal(
        array.to_numpy(zero_copy_only=False), numbers, equal_nan=True
    )
