"""Parses --where conditions: a column, an operator and a value. No code is evaluated."""

import operator
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import kdstore
from kdstore.arguments.units import Measured
from kdstore.cli.index import column_called
from kdstore.columns.cells import bytes_in, decimal_in, number_in, truth_in
from kdstore.support.arrays import Flags
from kdstore.support.unit_names import known_unit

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
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""", re.DOTALL)
# An unquoted value that looks like more of a condition was hardly meant as text.
_MORE = re.compile(r"^[<>=!]|(\s(and|or)\s|&|\|).*[<>=]", re.IGNORECASE | re.DOTALL)


def flags_for(tree: kdstore.KDTree, conditions: Sequence[str]) -> Flags:
    """Flag the rows that meet all the conditions."""
    return reduce(operator.iand, (_flags(tree, condition) for condition in conditions))


def narrowed(tree: kdstore.KDTree, conditions: Sequence[str]) -> kdstore.KDTree:
    return tree.where(flags_for(tree, conditions)) if conditions else tree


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


def type_advice(name: str, word: str) -> str:
    return f"build the index with --keep {shlex.quote(f'{name}:{word}')}"


def _value(column: kdstore.Column, typed: str, is_order: bool) -> Any:
    text, kind = _unquoted(typed), column.dtype.kind
    own = column.column_type
    if own.length:
        raise ValueError(f"--where: column {column.name!r} is {own}, which do not compare")
    if own.name in ("binary", "decimal"):
        return _exact_value(column, text)
    if kind == "O" and text == typed and not own.ordered:
        _refuse_as_text(column, text, is_order)
    if kind in "OmM":
        return text
    own_unit = (column.unit or "").replace(" ", "")
    with suppress(ValueError):
        number = number_in(text.replace(" ", "").removesuffix(own_unit) if own_unit else text)
        if number != number:
            raise TypeError(f"--where: nothing compares with {text}, which is a missing value")
        return number
    with suppress(ValueError):
        if kind != "f":
            return truth_in(text)
    with suppress(ValueError):
        match = re.fullmatch(r"(.*[\d.])\s*(\D+)", text)
        if match and known_unit(match[2]):
            return Measured(number_in(match[1]), match[2])
    wanted = "true or false" if kind == "b" else "a number"
    raise ValueError(f"--where: column {column.name!r} takes {wanted}, not {text!r}")


def _exact_value(column: kdstore.Column, text: str) -> Any:
    """Read bytes from base64, as results show them, or a decimal with all its digits."""
    is_binary = column.column_type.name == "binary"
    with suppress(ValueError):
        if is_binary:
            return bytes_in(text)
        if not (number := decimal_in(text)).is_nan():
            return number
    wanted = "base64" if is_binary else "a number"
    raise ValueError(f"--where: column {column.name!r} takes {wanted}, not {text!r}")


def _refuse_as_text(column: kdstore.Column, text: str, is_order: bool) -> None:
    """Refuse what looks like a number, date or boolean, if as text it would compare otherwise."""
    word, spellings = None, []
    if re.match(r"\d{4}-\d\d-\d\d", text):
        word = "time"
    elif re.match(r"[-+]?\.?\d", text):
        word = "float" if "." in text else "int"
        with suppress(ValueError, OverflowError):
            number = number_in(text)
            spellings = [x for n in range(12) if number_in(x := f"{number:.{n}f}") == number]
    elif text.lower() in ("true", "false") and not is_order:
        word, spellings = "bool", [text.lower(), text.upper(), text.title()]
    others = [x for x in spellings if x != text]
    if word and (is_order or (others and column.isin(others).any())):
        trouble = f"has no order by {text}" if is_order else f"spells {text} in another way too"
        raise ValueError(
            f"--where: column {column.name!r} is text, which {trouble}; "
            f"{type_advice(column.name, word)}, or put quotes round the value"
        )
