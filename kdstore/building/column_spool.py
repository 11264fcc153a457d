"""Gathers one column's values, and settles their type."""

from collections.abc import Callable
from typing import Any

from kdstore.arguments.columns import require_storable
from kdstore.columns.cast import (
    cast,
    coded,
    later_misfit,
    unify,
    with_categories,
    with_enough_digits,
)
from kdstore.columns.stash import Room, Stash
from kdstore.columns.values import Values
from kdstore.format.column_types import BINARY, UNTYPED, ColumnType
from kdstore.support.errors import RowError

_STEP_VALUES = 1 << 12


def storable(name: Any, values: Values) -> Values:
    """Return the values in a type that an index can store, or raise."""
    if not isinstance(name, str):
        raise TypeError(f"column names must be text, not {name!r}")
    require_storable(name, values)
    return values


def _are_float16(values: Values) -> bool:
    try:
        return cast(values, ColumnType("float32", half=True, length=values.type.length)).type.half
    except RowError:
        return False


class ColumnSpool:
    """A column being gathered. The first real value settles its type, which the rest must fit.

    Given the type that an index has `stored`, `is_blank_in_index` says if it has only gaps so far.
    """

    def __init__(
        self,
        name: str,
        room: Room,
        stored: ColumnType = UNTYPED,
        is_blank_in_index: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self.name, self.type = name, stored
        self.stash = Stash(stored, room)
        self._room, self._is_blank_in_index = room, is_blank_in_index
        self._is_stored, self._is_blank = not stored.untyped, True

    @property
    def final_type(self) -> ColumnType:
        """The type to store. Times that are all gaps stay untyped only while more may come."""
        return self.type if self.type.has_bytes else self.type._replace(untyped=False)

    def append(self, values: Values) -> None:
        values = storable(self.name, values)
        self._take_type(values.type, values.is_blank)
        values = self._cast(values)
        if self.stash.type.stored_as != self.type.stored_as:
            self._retype_stash()
        self.stash.append(values, is_borrowed=True)

    def _retype_stash(self) -> None:
        """Bring what has been gathered to a new type: only gaps, or text that is now binary."""
        own, old, self.stash = self.type, self.stash, Stash(self.type, self._room)
        if (old.type.name, own.name) == ("text", "binary"):
            for values in old:
                self.stash.append(values.as_type(own))
        else:
            step = max(1, _STEP_VALUES // (own.length or 1))
            for start in range(0, len(old), step):
                self.stash.append(Values.all_missing(own, min(step, len(old) - start)))
        old.discard()

    def _take_type(self, given: ColumnType, is_blank: bool) -> None:
        own, name = self.type, self.name
        if self._is_stored and given.unit not in (None, own.unit):
            stored = f"it in {own.unit}" if own.unit else "no unit for it"
            raise ValueError(f"column {name!r} is in {given.unit}, but the index has {stored}")
        # pandas gives a column with no value as floats, whatever it will hold.
        is_number = given.dtype.kind in "biuf" and not given.length
        was_guessed = own.dtype.kind == "f" and not (own.length or is_number or is_blank)
        # Bytes are text until some are not UTF-8.
        is_binary = (own.name, given.name) == ("text", "binary") and not is_blank
        was_guessed |= is_binary
        if self._is_blank and was_guessed and self._is_stored and self._is_blank_in_index(name):
            self._is_stored = False
        if self._is_blank and not self._is_stored and not given.untyped:
            is_alike = given.name == own.name and own.categories
            own = own if is_alike else UNTYPED._replace(unit=own.unit)
        elif is_binary and not self._is_stored:
            own = BINARY
        self._is_blank &= is_blank
        given = given._replace(zone=own.zone) if is_blank and not own.untyped else given
        # Once categories have been too many to list, a list would be taken for all of them.
        is_unlisted = self._is_stored and own.categories == ()
        self.type = unify(name, own, given._replace(categories=None) if is_unlisted else given)

    def _cast(self, values: Values) -> Values:
        if self.type.half and not _are_float16(values):  # it is stored as float32 anyway
            self.type = self.type._replace(half=False)
        own, column = self.type, f"column {self.name!r}"
        try:
            values = with_enough_digits(values, own) if own.digits else cast(values, own)
        except RowError as error:
            if self._is_stored:
                raise ValueError(f"{column} is {own} in the index, and {error.cause}") from None
            refusal = later_misfit(self.name, values.type, own, error, len(self.stash))
            raise ValueError(
                f"{refusal}. Convert it, or leave it out" if own.length else refusal
            ) from None
        if own.digits:
            self.type = values.type
        if own.categories or (own.categories is not None and not self._is_stored):
            found = coded(values)[1]
            if own.ordered and (new := set(found).difference(own.categories)):
                raise ValueError(
                    f"{column} has {min(new)!r:.80}, which is not among its ordered categories"
                )
            if values.offsets is None:  # in the order that they come, wherever the pieces end
                found = list(dict.fromkeys(values.data[~values.blank_flags()].tolist()))
            self.type = with_categories(own, found)
        return values
