"""--where: a column, an operator and a value. Nothing is evaluated."""

import operator
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import kdstore
from kdstore.cli.index import axes_of
from kdstore.inputs.cells import number_in, truth_in
from kdstore.inputs.names import listing, matches
from kdstore.inputs.time_text import moment_in
from kdstore.inputs.units import Measured, known_unit
from kdstore.support.arrays import Flags

_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_OPERATOR = re.compile("|".join(_OPERATORS))
_QUOTED = re.compile(r"""(["'])(.*)\1""", re.DOTALL)
# An unquoted value that looks like more of a condition was hardly meant as text.
_MORE = re.compile(r"^[<>=!]|(\s(and|or)\s|&|\|).*[<>=]", re.IGNORECASE | re.DOTALL)


def flags_for(tree: kdstore.KDTree, conditions: Sequence[str]) -> Flags:
    """The rows that meet them all."""
    flags = _flags(tree, conditions[0])
    for condition in conditions[1:]:
        flags &= _flags(tree, condition)
    return flags


def narrowed(tree: kdstore.KDTree, conditions: Sequence[str]) -> kdstore.KDTree:
    return tree.where(flags_for(tree, conditions)) if conditions else tree


def column_called(tree: kdstore.KDTree, name: str, option: str) -> kdstore.Column:
    names = list(tree.columns)
    if len(found := matches(name, names)) == 1:
        return tree.columns[names[found[0]]]
    own = f"its columns are {listing(names)}" if names else "it has none; build --keep stores them"
    if matches(name, axes_of(tree)):
        own += f". {name} is an axis, which --box limits" if option == "--where" else ""
    raise ValueError(f"{option}: the index has no column {name!r}; {own}")


def _flags(tree: kdstore.KDTree, condition: str) -> Flags:
    signs = list(_OPERATOR.finditer(condition))
    if not signs:
        raise ValueError(
            f'--where takes a column, one of == != < <= > >=, and a value, as "population>=1e6"; '
            f"not {condition!r}. Quote it, or the shell takes < and > for itself"
        )
    # A name may have a sign in it.
    sign = next((x for x in signs if _unquoted(condition[: x.start()]) in tree.columns), signs[0])
    column = column_called(tree, _unquoted(condition[: sign.start()]), "--where")
    relation, text = _OPERATORS[sign[0]], condition[sign.end() :].strip()
    if not _QUOTED.fullmatch(text) and (not text or _MORE.search(text)):
        raise ValueError(
            f"--where {condition!r} must be one operator and one value; repeat --where for more, "
            "and put quotes round text that is empty or has such signs"
        )
    flags: Flags = relation(column, _value(column, text, sign[0] in ("<", "<=", ">", ">=")))
    return flags


def _unquoted(text: str) -> str:
    match = _QUOTED.fullmatch(text.strip())
    return match[2] if match else text.strip()


def _value(column: kdstore.Column, typed: str, is_order: bool) -> Any:
    text, kind, name = _unquoted(typed), column.dtype.kind, column.name
    if kind == "O" and is_order and text == typed and not column.column_type.ordered:
        for parse, word in ((number_in, "float" if "." in text else "int"), (moment_in, "time")):
            try:
                parse(text)
            except ValueError:
                continue
            raise ValueError(
                f"--where: column {name!r} is text, which has no order by {typed}; "
                f"build the index with --keep {name}:{word}, or put quotes round the value"
            )
    if kind in "OmM":
        return text
    with suppress(ValueError):
        return truth_in(text) if kind == "b" else number_in(text)
    with suppress(ValueError):
        match = re.fullmatch(r"(.*[\d.])\s*(\D+)", text)
        if match and known_unit(match[2]):
            return Measured(number_in(match[1]), match[2])
    raise ValueError(f"--where: column {name!r} is {column.column_type}, but {text!r} is not")
