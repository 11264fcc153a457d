"""Refuses a --where that treats a column of text as numbers, dates or booleans."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import kdstore
from kdstore.cli.index import type_advice
from kdstore.cli.literals import QUOTED, Field, unquoted
from kdstore.columns.cells import number_in

_SAMPLED_ROWS = 1000


def refuse_as_text(
    tree: kdstore.KDTree, field: Field, typed: Sequence[str], *, is_order: bool, everywhere: bool
) -> None:
    """Refuse what looks like a number, date or boolean, if as text it would compare otherwise.

    Other spellings are sought in a sample of the rows, unless they are to be sought `everywhere`.
    """
    if field.type.name != "text" or field.type.ordered:
        return
    given, doubts = set(map(unquoted, typed)), []
    for text in (x for x in typed if not QUOTED.fullmatch(x)):
        word, spellings = _likely_type(text, is_order)
        if word and is_order:
            _refuse(field, f"has no order by {text}", word)
        if word and (others := spellings - given):
            doubts.append((text, word, others))
    # One search clears a whole list of values.
    if doubts and _has_any(tree, field, {x for *_, own in doubts for x in own}, everywhere):
        for text, word, others in doubts:
            if _has_any(tree, field, others, everywhere):
                _refuse(field, f"spells {text} in another way too", word)


def _refuse(field: Field, trouble: str, word: str) -> NoReturn:
    raise ValueError(
        f"--where: column {field.name!r} is text, which {trouble}; "
        f"put quotes round the value to mean that text, or {type_advice(field.name, word)}"
    )


def _likely_type(text: str, is_order: bool) -> tuple[str | None, set[str]]:
    """Return the type that text looks like, as --keep calls it, and the usual spellings of it."""
    if re.match(r"\d{4}-\d\d-\d\d", text):
        return "time", set()
    if re.match(r"[-+]?\.?\d", text):
        spellings = set()
        with suppress(ValueError, OverflowError):
            number = number_in(text)
            spellings = {x for n in range(12) if number_in(x := f"{number:.{n}f}") == number}
        return "float" if "." in text else "int", spellings
    if text.lower() in ("true", "false") and not is_order:
        return "bool", {text.lower(), text.upper(), text.title()}
    return None, set()


def _has_any(tree: kdstore.KDTree, field: Field, values: set[str], everywhere: bool) -> bool:
    view = tree.where(kdstore.col(field.name).isin(values))
    if everywhere or tree.n_indexed <= _SAMPLED_ROWS:
        return view.n_indexed > 0
    # Neighbours lie in a few leaves, so they are the cheapest sample to read.
    (reach,), _ = tree.query(tree.mins, [_SAMPLED_ROWS])
    return bool(view.count_radius(tree.mins, reach))
