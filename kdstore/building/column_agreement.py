"""Settles the types of columns that come in pieces from many processes."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from kdstore.columns.cast import unify, with_categories, with_scale
from kdstore.format.column_types import UNTYPED, ColumnType, within_header


class PieceTypes(NamedTuple):
    """The types that the columns have in some of the rows."""

    place: str  # for messages
    types: Mapping[str, ColumnType]
    blank: Set[str]  # the columns that have only gaps there, and so no say in their type


def agreed_types(pieces: Sequence[PieceTypes], *, may_cast: bool) -> dict[str, ColumnType]:
    """Return the columns' types, or raise if the pieces differ in them.

    With `may_cast` the values are still to be stored, so text can join binary: Python's bytes are
    taken for text wherever they happen to be UTF-8. Decimals can then be given one scale, too.
    """
    names = list(pieces[0].types) if pieces else []
    for place, types, _ in pieces:
        if types.keys() != set(names):
            raise ValueError(f"{place} has columns {list(types)}, not {names}")
    return within_header({name: _agreed_type(name, pieces, may_cast) for name in names})


def _agreed_type(name: str, pieces: Sequence[PieceTypes], may_cast: bool) -> ColumnType:
    types = [piece.types[name] for piece in pieces]
    filled = [(x.place, x.types[name]) for x in pieces if name not in x.blank]
    agreed = filled[0][1] if filled else next((x for x in types if not x.untyped), types[0])
    for place, own in filled:
        if _essence(own, may_cast) != _essence(agreed, may_cast):
            raise ValueError(
                f"column {name!r} is {with_scale(own)} in {place}, but {with_scale(agreed)} "
                f"before; it must have one type throughout{_remedy(own, agreed)}"
            )
        agreed = unify(name, agreed, own._replace(categories=None), widen=True)
    for unit in dict.fromkeys(own.unit for own in types):
        agreed = unify(name, agreed, UNTYPED._replace(unit=unit))
    if agreed.categories is None or agreed.ordered:
        return agreed
    agreed = agreed._replace(categories=())
    # A list must be complete, so there is none if some piece has values and does not list them.
    if all(own.categories for _, own in filled):
        for listed in dict.fromkeys(own.categories for own in types):
            agreed = with_categories(agreed, listed or ())
    return agreed


def _remedy(own: ColumnType, agreed: ColumnType) -> str:
    if own.digits and agreed.digits:
        return ". Give every piece as many digits after the point, as Decimal.quantize does"
    if {own.name, agreed.name} == {"text", "binary"}:
        return (
            ". Bytes that are all UTF-8 are taken for text; to keep them binary, give the columns "
            "as a kdstore.Table of Arrow's binary arrays"
        )
    return ""


def _essence(own: ColumnType, may_cast: bool) -> tuple[Any, ...]:
    if may_cast and own.name == "binary":
        own = own._replace(name="text")
    if may_cast:
        own = own._replace(digits=None)
    return own.stored_as, own.zone is None, own.ordered and own.categories
