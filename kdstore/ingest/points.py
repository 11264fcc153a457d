"""Whatever the caller calls points: which values are the coordinates, and in what space."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kdstore.arguments.numbers import FLOAT32, FLOAT64, as_array, as_floats, natural_dtype
from kdstore.arguments.series import sliceable
from kdstore.arguments.units import Measured, unit_name, unit_of
from kdstore.format.geometry import Geometry
from kdstore.ingest import crs as systems
from kdstore.ingest import names as naming
from kdstore.ingest.frames import Frame, frame_of
from kdstore.support.arrays import Array, DType


class Points:
    """An (n, m) table of coordinates. Anything that can be sliced stays unread until `read`."""

    names: Sequence[Any] = ()
    crs: str | None = None

    def __init__(self, table: Any, shape: tuple[int, ...], dtype: DType, unit: Any) -> None:
        self.table, self.shape, self.dtype = table, shape, dtype
        self.unit = unit_name(unit)

    @classmethod
    def of_array(cls, values: Any, what: str, unit: str | None) -> "Points":
        """Without `unit`, a list's items are brought to that of the first."""
        own = unit_of(values[:1] if isinstance(values, list | tuple) else values)
        lazy = isinstance(getattr(values, "dtype", None), np.dtype) and hasattr(values, "shape")
        if not (lazy and hasattr(values, "__getitem__")):
            own = None if own is None else unit or own
            values = as_array(values, what, unit or unit_name(own))
        if values.dtype.kind == "c":
            raise TypeError(f"{what} must be real numbers, not complex data")
        return cls(values, tuple(values.shape), values.dtype, own)

    def read(
        self, rows: slice, unit: str | None, what: str, first_row: int, may_round: bool = False
    ) -> Array:
        return as_array(self.table[rows], what, unit)


class _UniformColumns(Points):
    """Floats of one type, read at once: one by one, hundreds of columns would be slow."""

    def __init__(
        self, frame: Frame, places: Sequence[int], dtype: DType, read_rows: Callable[[slice], Array]
    ) -> None:
        self.names = [frame.names[place] for place in places]
        self.crs, self._read_rows = frame.crs, read_rows
        super().__init__(list(places), (*frame.shape, len(places)), dtype, None)

    def read(
        self, rows: slice, unit: str | None, what: str, first_row: int, may_round: bool = False
    ) -> Array:
        return np.asarray(self._read_rows(rows).take(self.table, axis=1))


class _MixedColumns(Points):
    """Converted one by one, since a frame would round them to one type."""

    def __init__(self, frame: Frame, places: Sequence[int]) -> None:
        self.names = [frame.names[place] for place in places]
        self.crs, count = frame.crs, math.prod(frame.shape)
        columns = [sliceable(frame.column(place)) for place in places]
        if any(len(column) != count for column in columns):
            raise ValueError(f"the columns {naming.listing(self.names)} differ in length")
        single = all(
            getattr(x, "dtype", None) is not None and natural_dtype(x) == FLOAT32 for x in columns
        )
        unit = next((x for x in map(unit_of, columns) if x is not None), None)
        super().__init__(
            columns, (*frame.shape, len(columns)), FLOAT32 if single else FLOAT64, unit
        )

    def read(
        self, rows: slice, unit: str | None, what: str, first_row: int, may_round: bool = False
    ) -> Array:
        columns = []
        for name, column in zip(self.names, self.table, strict=True):
            label = f"{what} (column {name!r:.80})"
            part = column[rows]
            named = naming.angle_unit_in(str(name)) if unit == "deg" else None
            if named not in (None, "?") and unit_of(part) is None:
                part = Measured(part, named)
            values = as_array(part, label, unit)
            if values.ndim != 1:
                raise ValueError(f"{label} must have one number for each row")
            dtype = natural_dtype(values)
            columns.append(
                as_floats(values, label, dtype, may_round=may_round, first_row=first_row)
            )
        return np.stack(columns, axis=1)


def _columns_at(frame: Frame, places: Sequence[int]) -> Points:
    # Two may be a sphere's, whose names can give their units.
    if frame.uniform and len(places) != 2:
        return _UniformColumns(frame, places, *frame.uniform)
    return _MixedColumns(frame, places)


def first_points(
    values: Any, axes: Sequence[str] | None, coords: str | None, kept: Sequence[str] = ()
) -> tuple[Points, Geometry]:
    """The points of a build's first chunk, and what they say of the geometry. It is unchecked."""
    frame = frame_of(values)
    if frame is None:
        points = Points.of_array(values, "data", "deg" if coords in naming.SPHERE_AXES else None)
        names, crs = axes, None
    else:
        frame = _coordinates_of(frame, axes)
        coords = coords or _implied_coords(frame)
        frame = _oriented(frame, coords, "data")
        places = _chosen_columns(frame, axes, coords, kept)
        points, crs = _columns_at(frame, places), frame.crs
        own = frame.kind != "table" and len(axes or ()) != len(places)  # axes named their column
        names = (not own and axes) or [frame.names[place] for place in places]
        if not all(isinstance(x, str) for x in names) or len(set(names)) < len(names):
            names = None
    naming.check_order(names or (), coords, f"coords={coords!r}", "axes")
    flat = coords not in naming.SPHERE_AXES
    m = points.shape[-1] if points.shape else 0
    labels = tuple(map(str, names)) if names else None
    return points, Geometry(
        m, coords or "cartesian", None, labels, points.unit if flat else None, crs
    )


def later_points(
    values: Any,
    geometry: Geometry,
    axes: Sequence[str] | None,
    kept: Sequence[str] = (),
    *,
    only_by_name: bool = False,
) -> Points:
    """Those of any other chunk. With `only_by_name`, no other names stand for the axes'."""
    frame = frame_of(values)
    if frame is None:
        return Points.of_array(values, "data", geometry.coordinate_unit)
    frame = _fitted(_coordinates_of(frame, axes), geometry, "data")
    if axes and frame.kind == "table":
        return _columns_at(frame, find_columns(frame, axes))
    # Geometries have no names of their own, so an index of geometries may call its axes anything.
    if only_by_name and not (frame.kind == "map" and geometry.crs):
        _require_named_axes(frame, geometry, kept)
    return _columns_at(frame, _matched(frame, geometry, "data", kept))


def _require_named_axes(frame: Frame, geometry: Geometry, kept: Sequence[str]) -> None:
    axes = geometry.axes or naming.SPHERE_AXES.get(geometry.coords)
    has_names = any(isinstance(frame.names[place], str) for place in _not_kept(frame, kept))
    if axes and has_names and not _named(frame, geometry, kept):
        raise ValueError(
            f"what is appended has the columns {naming.listing(frame.names)}, "
            f"but the index has the axes {naming.listing(axes)}"
        )


def as_queries(x: Any, geometry: Geometry, what: str = "x") -> tuple[Array, tuple[int, ...]]:
    """Points as rows, perhaps not yet floats, and the shape that they came in."""
    m, unit = geometry.m, geometry.coordinate_unit
    if (frame := frame_of(x)) is not None:
        # A table's geometries come first for an index that was made from such.
        if frame.positions and (geometry.crs or not _named(frame, geometry, ())):
            frame = _coordinates_of(frame, None)
        frame = _fitted(frame, geometry, what)
        points = _columns_at(frame, _matched(frame, geometry, what, ()))
        return points.read(slice(0, math.prod(frame.shape)), unit, what, 0), frame.shape
    array = as_array(x, what, unit)
    if array.dtype.kind == "c":
        raise TypeError(f"{what} must be real numbers, not complex data")
    if array.ndim == 0 and m == 1:
        array = array.reshape(1)
    if array.ndim == 0 or array.shape[-1] != m:
        found = f"has shape {array.shape}" if array.ndim else f"is of type {type(x).__name__}"
        raise ValueError(f"{what} must consist of vectors of length {m} but {found}")
    return array.reshape(-1, m), array.shape[:-1]


def find_columns(frame: Frame, wanted: Sequence[Any]) -> list[int]:
    names, places = list(map(str, frame.names)), []
    for name in wanted:
        found = naming.matches(str(name), names)
        if len(found) != 1:
            trouble = "more than one column" if found else "no column"
            raise ValueError(f"there is {trouble} {name!r}; there are {naming.listing(names)}")
        places += found
    if len(set(places)) < len(places):
        raise ValueError(f"{naming.listing(wanted)} names a column twice")
    return places


def _coordinates_of(frame: Frame, axes: Sequence[str] | None) -> Frame:
    """A table's geometries, unless other columns are asked for."""
    if frame.positions is None or (axes and list(axes) != [frame.positions[1]]):
        return frame
    return frame_of(frame.positions[0]) or frame


def _implied_coords(frame: Frame) -> str | None:
    if frame.kind == "sky":
        return "radec"
    if frame.crs is None or not systems.is_geographic(frame.crs):
        return None
    if len(frame.names) > 2:
        raise ValueError(
            f"the points are in {systems.name_of(frame.crs)}, with heights beside their degrees: "
            'coords="lonlat" leaves the heights out, or project the points with to_crs'
        )
    return "lonlat"


def _oriented(frame: Frame, coords: str | None, what: str) -> Frame:
    """Refuses coordinates of a known meaning that do not suit `coords`, and names them for it."""
    if frame.kind == "sky" and coords != "radec":
        raise ValueError(f"{what} is a position on the sky, which needs coords='radec'")
    if frame.kind != "map":
        return frame
    in_degrees = frame.crs is not None and systems.is_geographic(frame.crs)
    if coords in naming.SPHERE_AXES and frame.crs and not in_degrees:
        raise ValueError(
            f"{what} is in {systems.name_of(frame.crs)}, but coords={coords!r} takes degrees; "
            "convert it with to_crs"
        )
    if coords in naming.SPHERE_AXES or in_degrees:
        return frame._replace(names=("longitude", "latitude", "z")[: len(frame.names)])
    return frame


def _fitted(frame: Frame, geometry: Geometry, what: str) -> Frame:
    if not systems.agree(frame.crs, geometry.crs):
        theirs, ours = (systems.name_of(str(x)) for x in (frame.crs, geometry.crs))
        raise ValueError(f"{what} is in {theirs}, but the index in {ours}; convert it with to_crs")
    if frame.kind == "sky" and not naming.same_system(geometry.axes, "radec", frame.names):
        axes = naming.listing(geometry.axes or ())
        raise ValueError(f"{what} would be converted to ICRS, but the index has the axes {axes}")
    frame = _oriented(frame, geometry.coords, what)
    if frame.kind == "map" and geometry.coordinate_unit is None:
        # An index of plain numbers says nothing against the system's own unit.
        return frame._replace(column=lambda place, column=frame.column: column(place).numbers)  # type: ignore[misc]
    return frame


def _chosen_columns(
    frame: Frame, axes: Sequence[str] | None, coords: str | None, kept: Sequence[str]
) -> list[int]:
    if axes and frame.kind == "table":
        return find_columns(frame, axes)
    on_sphere = Geometry(2, coords, None) if coords in naming.SPHERE_AXES else None
    return (on_sphere and _named(frame, on_sphere, kept)) or _not_kept(frame, kept)


def _not_kept(frame: Frame, kept: Sequence[str]) -> list[int]:
    taken = set(find_columns(frame, kept)) if frame.kind == "table" else set()
    return [place for place in range(len(frame.names)) if place not in taken]


def _named(frame: Frame, geometry: Geometry, kept: Sequence[str]) -> list[int] | None:
    # A coordinate may be kept too, but one that is not kept comes first.
    for places in (_not_kept(frame, kept), list(range(len(frame.names)))):
        names = [str(frame.names[place]) for place in places]
        if found := naming.matched_columns(geometry.axes, geometry.coords, names):
            return [places[i] for i in found]
    return None


def _matched(frame: Frame, geometry: Geometry, what: str, kept: Sequence[str]) -> list[int]:
    """By name; or by position, if there are as many and their names say nothing else."""
    if found := _named(frame, geometry, kept):
        return found
    places = _not_kept(frame, kept)
    names = [str(frame.names[place]) for place in places]
    projected = geometry.crs and not systems.is_geographic(geometry.crs)
    if projected and naming.hold_a_sphere(names):
        raise ValueError(
            f"{what} is in degrees, but the index in {systems.name_of(str(geometry.crs))}"
        )
    if len(places) == geometry.m and naming.fit_by_position(geometry.axes, geometry.coords, names):
        return places
    axes = geometry.axes or naming.SPHERE_AXES.get(geometry.coords)
    wanted = f"the axes {naming.listing(axes)}" if axes else f"vectors of length {geometry.m}"
    raise ValueError(f"{what} has the columns {naming.listing(names)}, but the index has {wanted}")


def check_comparable(first: Geometry, second: Geometry) -> None:
    """That the points of one tree mean the same in another."""
    boxes = [x.boxsize or (0,) * x.m for x in (first, second)]
    for what, ours, theirs, differ in (
        ("dimensions", first.m, second.m, first.m != second.m),
        ("coords", first.coords, second.coords, first.coords != second.coords),
        ("boxsize", first.boxsize, second.boxsize, boxes[0] != boxes[1]),
        ("units", first.unit, second.unit, len({first.unit, second.unit} - {None}) > 1),
    ):
        if differ:
            raise ValueError(f"the trees have different {what}: {ours!r} and {theirs!r}")
    if not naming.fit_by_position(first.axes, "cartesian", second.axes or ()):
        raise ValueError(
            f"the trees have different axes, or orders of axes: {first.axes} and {second.axes}"
        )
    if not systems.agree(first.crs, second.crs):
        names = " and ".join(systems.name_of(str(x.crs)) for x in (first, second))
        raise ValueError(f"the trees have different coordinate systems: {names}")
