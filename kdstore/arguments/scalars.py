"""Checks on the small arguments of builds and queries."""

import math
import numbers
import operator
from collections.abc import Mapping
from itertools import islice
from typing import Any, Literal, get_args

import msgpack
import numpy as np

from kdstore.arguments.columns import as_numpy
from kdstore.arguments.ground import is_world_map, other_body_radius
from kdstore.arguments.labels import require_row_order
from kdstore.arguments.numbers import as_array, as_floats
from kdstore.arguments.units import is_angle, noted_unit, unit_of
from kdstore.format.geometry import Geometry
from kdstore.support.arrays import Flags, Floats, is_missing_type
from kdstore.support.resources import usable_cpus

Invalid = Literal["raise", "skip"]
How = Literal["inner", "left"]
INVALID_RULES, JOINS = get_args(Invalid), get_args(How)

MAX_METADATA_BYTES = 256 << 10
MAX_METADATA_NESTING = 16
_MOST_NAMES = 1 << 16  # more than any table has


def whole_number(value: Any, name: str) -> int:
    """Return an integer. As in scipy, a float that equals one will do."""
    if isinstance(value, float | np.floating):
        if not float(value).is_integer():
            raise ValueError(f"{name} must be a whole number, not {value}")
        return int(value)
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r:.80}") from None


def real_number(value: Any, name: str, least: float = -math.inf) -> float:
    if not isinstance(value, int | float | numbers.Real):
        array = as_array(value, name)
        if array.ndim or not (array.dtype.kind in "iuf" or isinstance(value, numbers.Number)):
            raise TypeError(f"{name} must be a number, not {value!r:.80}")
        value = as_floats(array, name, may_round=True)
    if not float(value) >= least:
        wanted = "a number" if least == -math.inf else f"at least {least:g}"
        raise ValueError(f"{name} must be {wanted}, not {value}")
    return float(value)


def radius(value: Any, geometry: Geometry) -> float:
    if not (checked := distance(value, "radius", geometry)) >= 0:
        raise ValueError(f"radius must be at least 0, not {checked}")
    return checked


def distances(values: Any, name: str, geometry: Geometry) -> Floats:
    """Convert distances to the unit that a geometry reports. On the Earth, an angle is its arc."""
    if isinstance(values, list | tuple) and unit_of(values) is not None:
        return np.array([distances(value, name, geometry) for value in values])
    if geometry.crs and (unit_of(values) is not None or noted_unit(values)):
        _require_true_scale(name, geometry, geometry.crs)
    unit, scale = geometry.distance_unit, 1.0
    if geometry.spherical and unit == "m" and is_angle(unit_of(values)):
        unit, scale = "rad", geometry.sphere_radius
    found: Floats = as_floats(as_array(values, name, unit), name, may_round=True)
    return found if scale == 1 else np.asarray(found * scale)


def _require_true_scale(name: str, geometry: Geometry, crs: str) -> None:
    """Refuse a distance with a unit where the index's own distances are not those on the ground."""
    if is_world_map(crs):
        raise ValueError(
            f"{name} has a unit, but the index is in a projection of the world, such as Web "
            "Mercator, whose distances are not those on the ground; build it from longitude and "
            "latitude, or give a plain number for a distance on the map"
        )
    if geometry.spherical and geometry.distance_unit == "m" and other_body_radius(crs):
        raise ValueError(
            f"{name} has a unit, but the index measures another body as if it were the Earth; "
            "build it again with coords='radec', for distances in degrees of arc"
        )


def distance(value: Any, name: str, geometry: Geometry) -> float:
    """Convert one distance to the unit that a geometry reports."""
    plain = type(value) in (int, float) or (unit_of(value) is None and not noted_unit(value))
    return real_number(value if plain else distances(value, name, geometry), name)


def column_names(names: Any, what: str) -> tuple[str, ...]:
    if not hasattr(names, "__iter__") and not hasattr(type(names), "__getitem__"):
        raise TypeError(f"{what} must be a name or a list of names, not {names!r:.80}")
    listed = (names,) if isinstance(names, str) else tuple(islice(names, _MOST_NAMES + 1))
    if len(listed) > _MOST_NAMES:
        raise ValueError(f"{what} has too many names; the limit is {_MOST_NAMES:,}")
    if not all(isinstance(name, str | int | np.integer) for name in listed):
        raise TypeError(f"{what} must be names, not {names!r:.80}")
    return tuple(map(str, listed))


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r:.80}")
    return bool(value)


def choice(value: Any, name: str, allowed: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, allowed))}; not {value!r:.80}"
        )
    return allowed[allowed.index(value)]  # which is plain text, whatever subclass was given


def worker_count(workers: Any) -> int:
    """Return the number of threads to use, where -1 asks for every CPU."""
    count = 1 if workers is None else whole_number(workers, "workers")
    if count == -1:
        return usable_cpus()
    if count < 1:
        raise ValueError(f"workers must be at least 1, or -1 for every CPU; not {count}")
    return min(count, 1024)


def row_flags(given: Any, name: str, meaning: str, n: int) -> tuple[Flags, bool]:
    """Return a flag for each row, which is False where it is missing, and whether any is."""
    flags = as_numpy(None if isinstance(given, range) and len(given) > 2 else given)
    if flags.shape != (n,):
        found = f"shape {flags.shape}" if flags.ndim else f"be a {type(given).__name__}"
        raise ValueError(f"{name} must have one flag for each of the {n} rows, not {found}")
    require_row_order(given, name)
    if flags.dtype.kind == "O":
        absent = [is_missing_type(type(x)) for x in flags.tolist()]
        flags = np.ma.MaskedArray(np.where(absent, False, flags).tolist(), absent)
    missing = bool(np.ma.is_masked(flags))
    flags = np.asarray(np.ma.filled(flags, False) if missing else flags)
    kind = flags.dtype.kind
    if n and kind != "b" and (kind not in "iu" or flags.min() < 0 or flags.max() > 1):
        found = "integers other than 0 and 1" if kind in "iu" else f"{flags.dtype} values"
        raise TypeError(f"{name} must hold booleans ({meaning}), not {found}")
    return flags.astype(bool, copy=False), missing


def plain_metadata(metadata: Any) -> dict[str, Any]:
    """Return a copy of metadata in the types that an index can store."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a mapping, not {type(metadata).__name__}")
    plain: dict[str, Any] = _plain(metadata, MAX_METADATA_NESTING, [0])
    _require_small_metadata(len(msgpack.packb(plain)))
    return plain


def _require_small_metadata(size: int) -> None:
    if size > MAX_METADATA_BYTES:
        raise ValueError(
            f"metadata takes {size:,} bytes or more; the limit is {MAX_METADATA_BYTES:,}. "
            "Per-row values belong in columns="
        )


def _plain(value: Any, nesting_left: int, least_bytes: list[int]) -> Any:
    """Convert a value of metadata. `least_bytes` is a running total, to refuse it early."""
    if not isinstance(value, list | tuple) and unit_of(value) is not None:
        raise TypeError(f"metadata cannot hold a unit, as in {value!r:.80}: store it as text")
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufSU":
        _require_small_metadata(value.size)
        value = value.tolist()
    if isinstance(value, Mapping | list | tuple | str | bytes):
        least_bytes[0] += len(value)
        _require_small_metadata(least_bytes[0])
    if isinstance(value, Mapping | list | tuple) and not nesting_left:
        raise ValueError(f"metadata nests more than {MAX_METADATA_NESTING} deep")
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"metadata keys must be text, not {key!r:.80}")
        return {key: _plain(item, nesting_left - 1, least_bytes) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, nesting_left - 1, least_bytes) for item in value]
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        raise ValueError("metadata cannot hold an integer of more than 64 bits")
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    raise TypeError(
        f"metadata cannot hold a {type(value).__name__}: "
        "use numbers, text, bytes, None, lists and mappings"
    )
