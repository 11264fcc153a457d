"""Compiles a condition for the kernels. All comparing of stored values goes through here."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.conditions import Condition, Junction, Negation, Test
from kdstore.columns.values import Values
from kdstore.index.by_row import ByRow
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.index.operands import EQUAL, UNKNOWN, Operands
from kdstore.support.arrays import Bytes, Ints

# Gives an operand's values for the queries: a sequence as the caller had it, or `Values`.
PerQuery = Callable[[Test], Any]

# The outcomes of comparing a slot with an operand, as bits.
_BELOW, _EQUAL, _ABOVE, _GAP = 1, 2, 4, 8
_VALUE = _BELOW | _EQUAL | _ABOVE
_PASSING = {
    "<": _BELOW,
    "<=": _BELOW | _EQUAL,
    "==": _EQUAL,
    "!=": _BELOW | _ABOVE,
    ">=": _EQUAL | _ABOVE,
    ">": _ABOVE,
}

STEP_SLOTS = 1 << 17


def compiled(
    condition: Condition,
    by_row: ByRow,
    per_query: PerQuery | None = None,
    *,
    in_parts: bool = False,
) -> kernels.Filter:
    """Make a filter of the shards' slots; or `in_parts`, of a released index's column parts."""
    return kernels.Filter(_node(condition, False, by_row, per_query, in_parts))


def _node(own: Condition, is_negated: bool, *context: Any) -> tuple[Any, ...]:
    if isinstance(own, Test):
        return _test(own, is_negated, *context)
    if isinstance(own, Negation):
        return _node(own.part, not is_negated, *context)
    assert isinstance(own, Junction)
    return (own.sign == "|") != is_negated, tuple(
        [_node(x, is_negated, *context) for x in own.parts]
    )


def require_names(condition: Condition, by_row: ByRow) -> None:
    for test in condition._tests():
        by_row.fields.get(test.name)


def _test(
    test: Test, is_negated: bool, by_row: ByRow, per_query: PerQuery | None, in_parts: bool
) -> tuple[Any, ...]:
    source, operands = by_row.fields.get(test.name, in_parts)
    if (relation := test.relation) == "is_missing":
        return source, None, _VALUE if is_negated else _GAP, 0, EQUAL
    is_order = relation[0] in "<>"
    is_by_key = test.name == by_row.key and not is_order
    if relation == "isin":
        wanted, passes = operands.listed(test.operand), _EQUAL if is_negated else _ABOVE
        if not is_by_key:
            return source, operands.lookup(wanted), passes, 0, EQUAL
        places = np.unique(by_row.find(wanted)[1])
        return places[places >= 0], None, passes, 0, EQUAL
    floors: Any
    ties: Any
    if test._varies:
        assert per_query is not None
        floors, ties = operands.each(per_query(test), is_order)
    else:
        floors, ties = operands.one(test.operand, is_order)
    passes = _PASSING[relation] ^ _VALUE * is_negated
    if is_by_key and test._varies:
        return None, None, passes, by_row.find(floors)[1], ties
    if is_by_key:
        places = by_row.find(operands.listed([test.operand]))[1]
        return None, None, passes, int(places[0]) if len(places) else -1, ties
    if is_order and operands.type.ordered:
        return source, *_by_rank(test, operands, passes, floors, ties)
    if isinstance(floors, bytes):
        return source, operands.lookup(Values.of_texts([floors]), is_order), passes, 1, ties
    if not isinstance(floors, Values):
        return source, None, passes, floors, ties
    if floors.offsets is None:
        return source, None, passes, floors.data, ties
    lookup = operands.lookup(floors, is_order)
    return source, lookup, passes, lookup.places_of(floors.data, floors.offsets), ties


def _by_rank(
    test: Test, operands: Operands, passes: int, floors: Any, ties: Any
) -> tuple[Any, ...]:
    """Compare by the places of values among a column's ordered categories."""
    if not test._varies:
        floors, ties = operands.each([test.operand], True)
    lookup = operands.lookup(operands.each(operands.type.categories or (), False)[0])
    places = lookup.places_of(floors.data, floors.offsets)
    is_known = (ties != UNKNOWN) | (not test._varies)
    if (is_other := is_known & ((places == 0) | (ties != EQUAL))).any():
        what = f"the value for query {is_other.argmax()}" if test._varies else repr(test.operand)
        raise ValueError(f"{what:.80} is not an ordered category of {test.name!r}")
    return (
        (lookup, passes, places, ties) if test._varies else (lookup, passes, int(places[0]), EQUAL)
    )


def passing_bits(
    native: kernels.Filter, contents: Contents, number: int, *, in_parts: bool = False
) -> Iterator[tuple[range, Bytes]]:
    """Yield spans of a member's slots with a bit for each that passes, live or not.

    None passes outside them.
    """
    member: Member = (contents.holders if in_parts else contents.shards)[number]
    segment = None if in_parts else contents.segment(member).native
    container, count, start = member.file.container, member.extent.slots, 0
    if in_parts:
        contents.columns(member)
    while start < count:
        span, bits = (
            range(start, min(count, start + STEP_SLOTS)),
            np.empty(STEP_SLOTS // 8, np.uint8),
        )
        start = native.flag(number, container.blocks, count, segment, span.start, span.stop, bits)
        yield span, bits[: -(-len(span) // 8)]


def passing_slots(
    native: kernels.Filter, contents: Contents, number: int
) -> Iterator[tuple[Ints, Ints]]:
    """Yield runs of the rows of a shard that pass, live or not, with their slots, which rise."""
    for span, bits in passing_bits(native, contents, number):
        if bits.any():
            slots = span.start + np.flatnonzero(np.unpackbits(bits, bitorder="little").view(bool))
            rows = contents.shards[number].file.segment.rows(slots[0], slots[-1] + 1)
            yield rows if len(rows) == len(slots) else rows[slots - slots[0]], slots
