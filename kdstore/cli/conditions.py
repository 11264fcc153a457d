"""Parses --where into a condition of the library, which does all the comparing.

No code is evaluated.
"""

import operator
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import kdstore
from kdstore import Condition, col, query_col
from kdstore.cli.fields import field_called, fields_called
from kdstore.cli.index import name_and_type
from kdstore.cli.literals import QUOTED, Field, constant_in, unquoted, value_in
from kdstore.cli.query_columns import QueryColumn, QueryColumns
from kdstore.cli.text_guard import refuse_as_text

_RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_SIGN = re.compile("|".join(_RELATIONS))
_WORDS = re.compile(
    r"\s(?:is\s+(?P<present>not\s+)?(?P<gap>missing|null)\s*$|(?P<outside>not\s+)?in(?=[\s(\[]|$))",
    re.IGNORECASE,
)
# An unquoted value that looks like more of a condition was hardly meant as text.
_MORE = re.compile(
    r"^[<>=!]|(\s(and|or)\s|&|\|).*([<>=]|\sin\s*[(\[]|\sin\s.*,|\sis\s+(not\s+)?(missing|null))",
    re.IGNORECASE | re.DOTALL,
)
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]*?)\s*(,|\Z)""")
_OF_QUERY = re.compile(
    r"""query\.("[^"]*"|'[^']*'|.+?)(?:\s*([-+])\s*((?:\.?\d|P[T\d]).*))?""", re.DOTALL
)


def condition_of(
    tree: kdstore.KDTree,
    texts: Sequence[str],
    of_queries: QueryColumns | None = None,
    *,
    removes: bool = False,
) -> Condition | None:
    """Return the condition that all the texts hold. `of_queries` collects any query.NAME."""
    parser = _Parser(tree, of_queries, removes)
    return reduce(operator.and_, map(parser.condition, texts)) if texts else None


class _Parser:
    def __init__(
        self, tree: kdstore.KDTree, of_queries: QueryColumns | None, removes: bool
    ) -> None:
        self._tree, self._of_queries, self._removes = tree, of_queries, removes

    def condition(self, text: str) -> Condition:
        splits = [*_SIGN.finditer(text), *_WORDS.finditer(text)]
        if not splits:
            raise ValueError(
                '--where takes a column and a test, as "population>=1e6", "kind in cafe,bar" or '
                f'"name is missing"; not {text!r}. Quote it, or the shell takes < and > for itself'
            )
        # A name may have a sign in it, or the word "in".
        known = (x for x in splits if fields_called(self._tree, unquoted(text[: x.start()])))
        split = next(known, min(splits, key=re.Match.start))
        field, rest = self._field(unquoted(text[: split.start()])), text[split.end() :].strip()
        if split.re is _WORDS and split["gap"]:
            test = col(field.name).is_missing()
            return ~test if split["present"] else test
        if field.type.length:
            raise ValueError(
                f"--where: column {field.name!r} is {field.type}, which do not compare"
            )
        if split.re is _SIGN:
            return self._comparison(field, split[0], rest, text)
        test = self._one_of(field, rest, text, is_negated=bool(split["outside"]))
        return ~test if split["outside"] else test

    def _field(self, name: str) -> Field:
        advice = 'a column of the queries goes after the sign, as in "band==query.band"'
        return field_called(self._tree, name, "--where", advice * name.startswith("query."))

    def _comparison(self, field: Field, sign: str, typed: str, text: str) -> Condition:
        _require_one_value(typed, text)
        if match := _OF_QUERY.fullmatch(typed):
            operand = self._query_column(field, match)
        else:
            operand = value_in(typed, field)
            refuse_as_text(
                self._tree, field, [typed], is_order=sign[0] in "<>", everywhere=self._removes
            )
            if sign == "!=":
                self._refuse_sparing_nothing(field, typed)
        test: Condition = _RELATIONS[sign](col(field.name), operand)
        return test

    def _one_of(self, field: Field, listed: str, text: str, *, is_negated: bool) -> Condition:
        if listed[:1] + listed[-1:] in ("()", "[]"):
            listed = listed[1:-1]
        items = []
        for match in _ITEM.finditer(listed):
            items.append(match[1])
            if not match[2]:
                break
        # Quotes may hold anything, but what lies between them may not be another condition.
        _require_one_value(",".join("x" if QUOTED.fullmatch(x) else x for x in items), text)
        for item in items:
            _require_one_value(item, text)
            _require_balanced(item, text)
            if _OF_QUERY.fullmatch(item):
                raise ValueError(
                    f"--where: in takes values that are the same for every query, not {item}; "
                    "if that is text, put quotes round it"
                )
        values = [value_in(item, field) for item in items]
        refuse_as_text(self._tree, field, items, is_order=False, everywhere=self._removes)
        for item in items if is_negated else ():
            self._refuse_sparing_nothing(field, item)
        return col(field.name).isin(values)

    def _refuse_sparing_nothing(self, field: Field, typed: str) -> None:
        """Refuse to spare an unquoted text that no row has: a slip would remove every row."""
        is_suspect = self._removes and field.type.name == "text" and not QUOTED.fullmatch(typed)
        if is_suspect and not self._tree.where(col(field.name) == typed).n_indexed:
            raise ValueError(
                f"--where: no row's {field.name!r} is {typed!r}, so nothing would be spared. For "
                f'several values write "{field.name} not in A,B"; for that text, quote it'
            )

    def _query_column(self, field: Field, match: re.Match[str]) -> query_col:
        typed, sign, constant = match.groups()
        name, asked = (typed[1:-1], None) if QUOTED.fullmatch(typed) else name_and_type(typed)
        column = QueryColumn(name, asked, field)
        operand = self._of_queries.operand(column) if self._of_queries else None
        if operand is None:
            raise ValueError(
                f"--where: {match[0]} names a column of the query files, but there are none"
                + "; if it is text, put quotes round it" * (field.type.name == "text")
            )
        if not sign:
            return operand
        shift = constant_in(constant, field)
        shifted: query_col = operand + shift if sign == "+" else operand - shift
        return shifted


def _require_balanced(item: str, text: str) -> None:
    """Refuse an item of a list that has half a pair of brackets, or a stray quote at an end."""
    is_uneven = any(item.count(left) != item.count(right) for left, right in ("()", "[]", "{}"))
    if not QUOTED.fullmatch(item) and (is_uneven or item != item.strip("'\"")):
        raise ValueError(
            f"--where {text!r} has an unbalanced bracket or quote at {item}; write a list as A,B "
            "or (A,B), and put quotes round text that has such signs"
        )


def _require_one_value(typed: str, text: str) -> None:
    if not QUOTED.fullmatch(typed) and (not typed or _MORE.search(typed)):
        raise ValueError(
            f"--where {text!r} must be one operator and one value, or after in, values with "
            "commas; repeat --where for more, and put quotes round text that is empty or has such "
            "signs"
        )
