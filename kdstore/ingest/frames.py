"""Whatever has named columns, seen one way. No library is imported unless the caller has it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.labels import parts_of, require_same_labels
from kdstore.arguments.numbers import FLOAT32, FLOAT64
from kdstore.arguments.series import arrow_unit, as_numpy, libraries_of, typed_columns
from kdstore.arguments.units import Measured, unit_of
from kdstore.ingest.crs import axis_units, is_geographic
from kdstore.support.arrays import Array, DType
from kdstore.support.errors import RowError
from kdstore.support.system import is_forked


class Frame(NamedTuple):
    names: Sequence[Any]
    column: Callable[[int], Any]  # by place; flat, whatever the shape
    shape: tuple[int, ...]  # of its rows: none for a single point
    kind: str = "table"  # or "sky" or "map", whose columns are coordinates of a known meaning
    crs: str | None = None
    positions: tuple[Any, Any] | None = None  # a table's geometries or SkyCoord, and their name
    # If its columns are floats of one type: that type, and what reads a run of rows at once.
    uniform: tuple[DType, Callable[[slice], Array]] | None = None
    is_listed: bool = False  # it came as a list of single points


def frame_of(values: Any) -> Frame | None:
    if isinstance(values, Frame):
        return values
    if isinstance(values, np.ndarray | np.void):
        return _by_name(values, values.dtype.names, values.shape) if values.dtype.names else None
    if isinstance(values, Mapping):
        first = next(iter(values.values()), ())
        shape = (len(first),) if isinstance(first, range) else np.shape(first)[:1]
        require_same_labels(parts_of(values, "data") if shape else ())
        return _by_name(typed_columns(values), list(values), shape)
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
    return _of_data_frame(values, libraries) if hasattr(type(values), "columns") else None


def _by_name(values: Any, names: Sequence[Any], shape: tuple[int, ...]) -> Frame:
    def column(place: int) -> Any:
        found = values[names[place]]
        return found if len(shape) == 1 else found.reshape(-1) if shape else [found]

    return Frame(names, column, shape)


def _by_labels(labels: Any, shape: tuple[int, ...], column: Callable[[int], Any]) -> Frame | None:
    named = len(labels) and all(isinstance(label, str) for label in labels)
    return Frame(list(labels), column, shape) if named else None


def _of_astropy_table(table: Any) -> Frame:
    names = table.colnames
    if hasattr(table, "table"):  # a row, whose items have left their units in the table
        units = [unit_of(column) for column in table.columns.values()]
        bare = [getattr(item, "value", item) if hasattr(item, "unit") else item for item in table]
        return Frame(names, lambda i: Measured([bare[i]], units[i]), ())
    skies = [(table[name], name) for name in names if hasattr(table[name], "transform_to")]
    frame = _by_name(table, names, (len(table),))
    return frame._replace(positions=skies[0]) if len(skies) == 1 else frame


def _of_records(items: Any) -> Frame | None:
    """A named tuple, or a list of single points that have names."""
    if hasattr(items, "_fields"):
        scalars = not any(map(np.ndim, items))
        return Frame(items._fields, lambda i: [items[i]], ()) if scalars else None
    if not items or type(items[0]) in (int, float, list, tuple, np.ndarray):
        return None
    if hasattr(items[0], "geom_type"):
        return _of_geometries(items)
    first = frame_of(items[0])
    if first is None or first.shape:
        return None
    names, shape = first.names, (len(items),)
    if all(getattr(x, "_fields", None) == names for x in items):
        return Frame(names, lambda i: [x[i] for x in items], shape, is_listed=True)
    if all(isinstance(x, Mapping) for x in items):
        keys = list(dict.fromkeys(chain.from_iterable(items)))
        return Frame(keys, lambda i: [x.get(keys[i]) for x in items], shape, is_listed=True)
    rows = list(map(frame_of, items))
    if any(x is None or x.shape or list(x.names) != list(names) for x in rows):
        raise ValueError("the points in a list must all have the same names, in the same order")
    return first._replace(
        column=lambda i: [x.column(i)[0] for x in rows if x], shape=shape, is_listed=True
    )


def _of_sky(sky: Any) -> Frame:
    position = sky.transform_to(sys.modules["astropy.coordinates"].ICRS()).spherical
    columns = [position.lon.reshape(-1), position.lat.reshape(-1)]
    return Frame(("ra", "dec"), columns.__getitem__, sky.shape, "sky")


def _of_geometries(geometries: Any) -> Frame:
    import shapely

    shapes = np.asarray(geometries, object)
    flat = shapes.reshape(-1)
    others = (shapely.get_type_id(flat) > 0) & ~shapely.is_empty(flat)
    if others.any():
        row = int(others.argmax())
        raise RowError.of("geometry", row, f"is a {flat[row].geom_type}, not a point")
    heights = bool(shapely.has_z(flat).any())
    values, rows = shapely.get_coordinates(flat, include_z=heights, return_index=True)
    points = np.full((len(flat), 2 + heights), np.nan)  # where it is missing or empty
    points[rows] = values
    crs = geometries.crs.to_wkt() if getattr(geometries, "crs", None) else None
    units = axis_units(crs) if crs else []
    if crs and is_geographic(crs) and len(units) < 3:
        units.append("m")
    columns = [Measured(x, units[i] if i < len(units) else None) for i, x in enumerate(points.T)]
    return Frame(tuple("xyz"[: len(columns)]), columns.__getitem__, shapes.shape, "map", crs)


def _of_data_frame(values: Any, libraries: set[str]) -> Frame | None:
    if "pandas" in libraries:
        # Cut up here, as narwhals refuses repeated names. It reads the columns that need it.
        active = "geopandas" in libraries and values.active_geometry_name in values.columns
        kinds = set(values.dtypes)
        uniform = kinds in ({FLOAT32}, {FLOAT64})
        return Frame(
            list(values.columns),
            lambda i: values.iloc[:, i],
            (len(values),),
            positions=(values.geometry, values.geometry.name) if active else None,
            uniform=(kinds.pop(), lambda rows: values.iloc[rows].to_numpy()) if uniform else None,
        )
    import narwhals

    if "pyarrow" in libraries:
        values = sys.modules["pyarrow"].table(values)  # a record batch too
    frame: Any = narwhals.from_native(values, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        return None
    names = frame.columns
    units = list(map(arrow_unit, values.schema)) if "pyarrow" in libraries else []

    def column(place: int) -> Any:
        own = frame.get_column(names[place]).to_native()
        return Measured(as_numpy(own), units[place]) if units and units[place] else own

    whole = Frame(names, column, (len(frame),))
    if "polars" in libraries and is_forked():  # it joins columns on threads that stay in the parent
        return whole
    for dtype, own in ((FLOAT32, narwhals.Float32), (FLOAT64, narwhals.Float64)):
        if len(frame) and not any(units) and set(frame.schema.dtypes()) == {own()}:
            return whole._replace(uniform=(dtype, lambda rows: frame[rows].to_numpy()))
    return whole


def unpaired(chunk: Any) -> tuple[Any, Any]:
    """A chunk's points, and its columns or None."""
    if type(chunk) is tuple and len(chunk) == 2:
        table = hasattr(chunk[1], "keys") or hasattr(type(chunk[1]), "columns")
        if chunk[1] is None or table or getattr(getattr(chunk[1], "dtype", None), "names", None):
            require_same_labels([*parts_of(chunk[0], "its chunk"), *parts_of(chunk[1], "columns")])
            return chunk[0], chunk[1]
    return chunk, None


def is_stream(data: Any) -> bool:
    array_like = (
        isinstance(data, Sequence | Mapping) or hasattr(data, "__array__") or hasattr(data, "shape")
    )
    return isinstance(data, Iterator) or (isinstance(data, Iterable) and not array_like)
