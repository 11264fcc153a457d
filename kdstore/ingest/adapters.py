"""Each library's tables and points as a `Frame`. None is imported unless the caller has it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from kdstore.arguments.labels import parts_of, require_same_labels
from kdstore.arguments.libraries import arrow_unit, libraries_of
from kdstore.arguments.numbers import FLOAT32, FLOAT64
from kdstore.arguments.units import Measured, unit_of
from kdstore.columns.values import NamedValues
from kdstore.format.geometry import Geometry
from kdstore.ingest.crs import axis_units, is_geographic
from kdstore.ingest.frames import Frame
from kdstore.ingest.sky import transformed
from kdstore.support.arrays import Array
from kdstore.support.errors import RowError
from kdstore.support.system import is_forked

_FEW_COLUMNS = 3  # are read one by one sooner than pandas lists their types


def frame_of(values: Any) -> Frame | None:
    """Return anything that has named columns or known coordinates as a frame, and else None."""
    if isinstance(values, np.ndarray | np.void):
        return _by_name(values, values.dtype.names, values.shape) if values.dtype.names else None
    if isinstance(values, Frame):
        return values
    if isinstance(values, NamedValues):
        return _of_values(values)
    if isinstance(values, Mapping):
        return _of_mapping(values)
    if isinstance(values, list | tuple):
        return _of_records(values)
    libraries = libraries_of(values)
    if "astropy" in libraries and hasattr(values, "transform_to"):
        return _of_sky(values)
    if "astropy" in libraries and hasattr(values, "colnames"):
        return _of_astropy_table(values)
    if "xarray" in libraries and hasattr(values, "indexes") and np.ndim(values):
        labels = values.indexes.get(values.dims[-1], ())
        return _by_labels(labels, values.shape[:-1], lambda i: values[..., i].data.reshape(-1))
    if "shapely" in libraries or ("geopandas" in libraries and not hasattr(values, "columns")):
        return _of_geometries(values)
    if "pandas" in libraries and hasattr(values, "index") and values.ndim == 1:
        return _by_labels(values.index, (), lambda i: [values.iloc[i]])
    if not hasattr(type(values), "columns"):
        return None
    return _of_pandas(values, libraries) if "pandas" in libraries else _of_other(values, libraries)


def named_columns(columns: Any, what: str = "columns") -> dict[Any, Any]:
    """Return the columns of a mapping or a frame, by the labels that it has for them."""
    if isinstance(columns, NamedValues):
        return columns._columns
    if isinstance(columns, Mapping):
        require_same_labels(parts_of(columns, what))
        return dict(columns)
    frame = frame_of(columns)
    if frame is None and hasattr(columns, "keys"):
        return {name: columns[name] for name in columns.keys()}  # noqa: SIM118
    if frame is None or frame.is_only_points or len(frame.shape) != 1:
        raise TypeError(f"{what} must map names to values, not be a {type(columns).__name__}")
    if len(set(frame.labels)) < len(frame.labels):
        raise ValueError("two of the columns have one name")
    return {name: frame.measured(place) for place, name in enumerate(frame.labels)}


def as_table(columns: Sequence[Array], geometry: Geometry) -> Frame:
    """Label plain coordinates with a geometry's names, unit and system."""
    frame = Frame(geometry.axes or range(geometry.m), columns.__getitem__, (len(columns[0]),))
    frame.own_axes, frame.crs = range(geometry.m), geometry.crs
    if unit := geometry.coordinate_unit:
        frame.units = dict.fromkeys(frame.own_axes, unit)
    return frame


def _of_mapping(values: Mapping[Any, Any]) -> Frame:
    """Take a mapping of columns, or of the fields of one point."""
    first = next(iter(values.values()), ())
    if any(type(x) in (int, float) for x in values.values()):
        return _by_name(values, list(values), ())
    shape = (len(first),) if _is_column(first) else np.shape(first)[:1]
    require_same_labels(parts_of(values, "data") if shape else ())
    return _by_name(values, list(values), shape)


def _is_column(values: Any) -> bool:
    """Whether it is plainly one, which numpy would have to convert to tell."""
    is_flat = isinstance(values, list | tuple | range) or len(getattr(values, "shape", ())) == 1
    return (is_flat and hasattr(values, "__len__")) or hasattr(type(values), "_values_at")


def _by_name(values: Any, names: Sequence[Any], shape: tuple[int, ...]) -> Frame:
    def column(place: int) -> Any:
        found = values[names[place]]
        return found if len(shape) == 1 else found.reshape(-1) if shape else [found]

    return Frame(names, column, shape)


def _by_labels(labels: Any, shape: tuple[int, ...], column: Callable[[int], Any]) -> Frame | None:
    named = len(labels) and all(isinstance(label, str) for label in labels)
    return Frame(list(labels), column, shape) if named else None


def _of_values(table: NamedValues) -> Frame:
    columns = list(table._columns.values())
    frame = Frame(list(table._types), columns.__getitem__, (len(columns[0]) if columns else 0,))
    frame.units = {place: x.type.unit for place, x in enumerate(columns) if x.type.unit}
    if own := table._geometry:
        frame.own, frame.crs = own, own.crs
        frame.own_axes = list(map(frame.names.index, own.axes or ()))
    return frame


def _of_astropy_table(table: Any) -> Frame:
    names = table.colnames
    if hasattr(table, "table"):  # a row, whose items have left their units in the table
        units = [unit_of(column) for column in table.columns.values()]
        bare = [getattr(item, "value", item) if hasattr(item, "unit") else item for item in table]
        return Frame(names, lambda i: Measured([bare[i]], units[i]), ())
    frame = _by_name(table, names, (len(table),))
    skies = [place for place, name in enumerate(names) if hasattr(table[name], "transform_to")]
    if len(skies) == 1:
        frame.add_points(skies[0], _of_sky(frame.values(skies[0])))
    return frame


def _of_records(items: Any) -> Frame | None:
    """Take a named tuple, or a list of single points that have names."""
    if hasattr(items, "_fields"):
        scalars = not any(map(np.ndim, items))
        return Frame(items._fields, lambda i: [items[i]], ()) if scalars else None
    if not items or type(items[0]) in (int, float, list, tuple, np.ndarray):
        return None
    if hasattr(items[0], "geom_type"):
        return _of_geometries(items)
    shape = (len(items),)
    if all(isinstance(x, Mapping) and not isinstance(x, NamedValues) for x in items):
        keys = list(dict.fromkeys(chain.from_iterable(items)))
        frame = Frame(keys, lambda i: [x.get(keys[i]) for x in items], shape)
    elif (first := frame_of(items[0])) is None or first.shape:
        return None
    elif all(getattr(x, "_fields", None) == first.labels for x in items):
        frame = Frame(first.labels, lambda i: [x[i] for x in items], shape)
    else:
        rows = list(map(frame_of, items))
        if any(x is None or x.shape or x.names != first.names for x in rows):
            raise ValueError("the points in a list must all have the same names, in the same order")
        frame = Frame(first.labels, lambda i: [x.values(i)[0] for x in rows if x], shape)
        if first.on_sky:
            return _only_points(frame, on_sky=True)
    frame.is_records = True
    return frame


def _only_points(frame: Frame, *, on_sky: bool) -> Frame:
    """Mark a frame as nothing but geometries, or positions on the sky."""
    frame.located, frame.is_only_points, frame.on_sky = range(frame.width), True, on_sky
    if on_sky:
        frame.units = dict.fromkeys(frame.located, "deg")
    return frame


def _of_sky(sky: Any) -> Frame:
    degrees = cache(lambda: transformed(sky.data, sky, "icrs"))
    return _only_points(Frame(("ra", "dec"), lambda i: degrees()[:, i], sky.shape), on_sky=True)


def _of_geometries(geometries: Any) -> Frame:
    import shapely

    shapes = np.asarray(geometries, object)
    flat = shapes.reshape(-1)
    others = (shapely.get_type_id(flat) > 0) & ~shapely.is_empty(flat)
    heights = bool(shapely.has_z(flat).any())

    @cache
    def points() -> Array:
        if others.any():
            row = int(others.argmax())
            raise RowError.of("geometry", row, f"is a {flat[row].geom_type}, not a point")
        values, rows = shapely.get_coordinates(flat, include_z=heights, return_index=True)
        found = np.full((len(flat), 2 + heights), np.nan)  # where it is missing or empty
        found[rows] = values
        return found

    frame = Frame(tuple("xyz"[: 2 + heights]), lambda i: points()[:, i], shapes.shape)
    frame.has_other_shapes = bool(others.any())
    if getattr(geometries, "crs", None):
        crs = frame.crs = geometries.crs.to_wkt()
        units = (*axis_units(crs), "m") if is_geographic(crs) else axis_units(crs)
        frame.units = dict(enumerate(units[: frame.width]))
    return _only_points(frame, on_sky=False)


def _of_pandas(table: Any, libraries: set[str]) -> Frame:
    """Take a pandas frame without narwhals, which refuses repeated names."""
    frame = Frame(list(table.columns), lambda i: table.iloc[:, i], (len(table),))
    if frame.width > _FEW_COLUMNS and (kinds := set(table.dtypes)) in ({FLOAT32}, {FLOAT64}):
        frame.uniform = kinds.pop(), lambda rows: table.iloc[rows].to_numpy()
    _add_row_labels(frame, table.index)
    if "geopandas" in libraries and (active := getattr(table, "geometry", None)) is not None:
        frame.add_points(frame.labels.index(active.name), _of_geometries(active))
    return frame


def _add_row_labels(frame: Frame, index: Any) -> None:
    """Add each level of a pandas index as a column, unless the frame has it as one already."""
    if not index.name and index.dtype.kind in "iu":  # which only numbers the rows
        return
    for level, name in enumerate(index.names):
        labels = partial(index.get_level_values, level)
        unnamed = f"level_{level}" if index.nlevels > 1 else "label"
        heading = unnamed if name is None else str(name)
        namesake = frame.values(frame.names.index(heading)) if heading in frame.names else None
        if namesake is None or not namesake.equals(labels().to_series(index)):
            while heading in frame.names:
                heading += "_label"
            frame.row_labels.append(frame.add(heading, labels))


def _of_other(table: Any, libraries: set[str]) -> Frame | None:
    import narwhals

    if "pyarrow" in libraries:
        table = sys.modules["pyarrow"].table(table)  # a record batch too
    wrapped: Any = narwhals.from_native(table, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    if not isinstance(wrapped, narwhals.DataFrame):
        return None
    names = wrapped.columns
    frame = Frame(names, lambda i: wrapped.get_column(names[i]).to_native(), (len(wrapped),))
    if "pyarrow" in libraries:
        frame.units = {i: unit for i, unit in enumerate(map(arrow_unit, table.schema)) if unit}
    if "polars" in libraries and is_forked():  # it joins columns on threads that stay in the parent
        return frame
    for dtype, own in ((FLOAT32, narwhals.Float32), (FLOAT64, narwhals.Float64)):
        if len(wrapped) and set(wrapped.schema.dtypes()) == {own()}:
            frame.uniform = dtype, lambda rows: wrapped[rows].to_numpy()
    return frame
