"""Reads what was typed in --where as a value for a column of some type."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.units import Measured
from kdstore.columns.cells import bytes_in, decimal_in, number_in, truth_in
from kdstore.columns.time_text import duration_in
from kdstore.format.column_types import ColumnType
from kdstore.support.unit_names import known_unit

QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""", re.DOTALL)
_TICKS: list[tuple[Any, int]] = [("s", 10**9), ("ms", 10**6), ("us", 1000), ("ns", 1)]


class Field(NamedTuple):
    """A stored column or an axis."""

    name: str
    type: ColumnType


def unquoted(text: str) -> str:
    match = QUOTED.fullmatch(text.strip())
    return match[2] if match else text.strip()


def value_in(typed: str, field: Field) -> Any:
    """Read a value to compare with. Text and times stay text, which the library reads."""
    text, kind = unquoted(typed), field.type.dtype.kind
    if field.type.name in ("binary", "decimal"):
        return _exact_value(text, field)
    if kind in "OmM":
        return text
    own_unit = (field.type.unit or "").replace(" ", "")
    with suppress(ValueError):
        number = number_in(text.replace(" ", "").removesuffix(own_unit) if own_unit else text)
        if number != number:
            raise TypeError(
                f"--where: nothing compares with {text}, which is a missing value; "
                f'write "{field.name} is missing"'
            )
        return number
    with suppress(ValueError):
        if kind != "f":
            return truth_in(text)
    with suppress(ValueError):
        match = re.fullmatch(r"(.*[\d.])\s*(\D+)", text)
        if match and known_unit(match[2]):
            return Measured(number_in(match[1]), match[2])
    wanted = "true or false" if kind == "b" else "a number"
    raise ValueError(f"--where: column {field.name!r} takes {wanted}, not {text!r}")


def constant_in(text: str, field: Field) -> Any:
    """Read what is added to a query's value, or taken from it."""
    if field.type.dtype.kind in "iuf" or field.type.digits:
        # A plain number is in the stored column's unit, though the queries may have another.
        value, unit = value_in(text, field), field.type.unit
        return Measured(value, unit) if unit and isinstance(value, int | float) else value
    if field.type.dtype.kind not in "mM":
        raise ValueError(
            f"--where: column {field.name!r} is {field.type}, so {text} cannot be added or "
            'subtracted; put quotes round a name that has + or -, as in query."band-2"'
        )
    try:
        nanoseconds = duration_in(text)
        # The coarsest unit leaves the most room for the times that it is added to.
        unit, tick = next(x for x in _TICKS if not nanoseconds % x[1])
        return np.timedelta64(nanoseconds // tick, unit)
    except (OverflowError, ValueError):
        raise ValueError(
            f"--where: column {field.name!r} holds times, so it takes a duration such as PT90S or "
            f"P1DT12H after + or -, not {text!r}"
        ) from None


def _exact_value(text: str, field: Field) -> Any:
    """Read bytes from base64, as results show them, or a decimal with all its digits."""
    is_binary = field.type.name == "binary"
    with suppress(ValueError):
        if is_binary:
            return bytes_in(text)
        if not (number := decimal_in(text)).is_nan():
            return number
    wanted = "base64" if is_binary else "a number"
    raise ValueError(f"--where: column {field.name!r} takes {wanted}, not {text!r}")
