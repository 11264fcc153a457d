"""Conditions on the rows of an index. They are plain data, and mean something only to a tree."""

import reprlib
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import Any, NoReturn

import numpy as np

from kdstore.support.arrays import is_missing_type

MOST_TESTS, MOST_DEPTH = 1024, 64
_MOST_LISTED = 100_000_000

BYTES = (bytes, bytearray, memoryview)
_PLAIN = {int, float, str, bytes, bool}


class _Expression:
    __slots__ = ()

    # So that numpy and pandas leave an operator to these classes, whichever side they are on.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    def __getstate__(self) -> Any:  # which the oldest protocols of pickle require
        return object.__getstate__(self)


class Condition(_Expression):
    """A test of a row's values, made by `col`. `&`, `|` and `~` combine conditions.

    As in SQL, a comparison with a missing value or NaN is unknown, and so is its `~`. Only the rows
    for which the whole condition is true pass.
    """

    __slots__ = ("_depth", "_size", "_varies")
    _depth: int
    _size: int
    _varies: bool  # between queries

    def __and__(self, other: "Condition") -> "Condition":
        return Junction("&", self, other)

    def __or__(self, other: "Condition") -> "Condition":
        return Junction("|", self, other)

    def __rand__(self, other: Any) -> "Condition":
        return Junction("&", other, self)

    def __ror__(self, other: Any) -> "Condition":
        return Junction("|", other, self)

    def __invert__(self) -> "Condition":
        return self.part if isinstance(self, Negation) else Negation(self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a condition is not true or false by itself: write &, | and ~ in place of and, or and "
            "not, and col(name).between(low, high) in place of low <= col(name) <= high"
        )

    def _tests(self) -> Iterator["Test"]:
        raise NotImplementedError

    def _required(self) -> tuple["Condition", ...]:
        """Return the conditions that it joins with &, or else itself."""
        return (self,)


class Test(Condition):
    """One column against an operand. `relation` is an operator's sign, "isin" or "is_missing"."""

    __slots__ = ("name", "operand", "relation")

    def __init__(self, name: str, relation: str, operand: Any = None, varies: bool = False) -> None:
        self.name, self.relation, self.operand = name, relation, operand
        self._depth = self._size = 1
        self._varies = varies

    def _tests(self) -> Iterator["Test"]:
        yield self

    def __repr__(self) -> str:
        shown = _shown(self.operand) * (self.relation != "is_missing")
        if self.relation.startswith("is"):
            return f"col({self.name!r}).{self.relation}({shown})"
        return f"col({self.name!r}) {self.relation} {shown}"


class Junction(Condition):
    __slots__ = ("parts", "sign")

    def __init__(self, sign: str, first: Any, second: Any) -> None:
        self.sign, self._depth = sign, 0
        self.parts: tuple[Condition, ...] = ()
        for part in (first, second):
            if not isinstance(part, Condition):
                _refuse_junction(part)
            is_alike = isinstance(part, Junction) and part.sign == sign
            self.parts += part.parts if is_alike else (part,)  # type: ignore[attr-defined]
            self._depth = max(self._depth, part._depth + (not is_alike))
        self._size, self._varies = first._size + second._size, first._varies or second._varies
        _require_limits(self)

    def _tests(self) -> Iterator[Test]:
        return (test for part in self.parts for test in part._tests())

    def _required(self) -> tuple[Condition, ...]:
        return self.parts if self.sign == "&" else (self,)

    def __repr__(self) -> str:
        return f" {self.sign} ".join(f"({part!r})" for part in self.parts)


class Negation(Condition):
    __slots__ = ("part",)

    def __init__(self, part: Condition) -> None:
        self.part = part
        self._depth, self._size, self._varies = part._depth + 1, part._size, part._varies
        _require_limits(self)

    def _tests(self) -> Iterator[Test]:
        return self.part._tests()

    def __repr__(self) -> str:
        return f"~({self.part!r})"


class _Named(_Expression):
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a column's name is text, not {name!r:.80}")
        self.name = name

    def __and__(self, other: Any) -> NoReturn:
        _refuse_junction(self)

    __or__ = __rand__ = __ror__ = __and__

    def __invert__(self) -> NoReturn:
        _refuse_junction(self)

    def __bool__(self) -> NoReturn:
        _refuse_junction(self)


class col(_Named):
    """The `name` of a stored column or an axis, to make a condition of: `col("rating") >= 4`.

    The other side is one value, a list or array with a value for each query, or a `query_col`.
    """

    __slots__ = ()

    def __eq__(self, value: object) -> Condition:  # type: ignore[override]
        return self._compared("==", value)

    def __ne__(self, value: object) -> Condition:  # type: ignore[override]
        return self._compared("!=", value)

    def __lt__(self, value: object) -> Condition:
        return self._compared("<", value)

    def __le__(self, value: object) -> Condition:
        return self._compared("<=", value)

    def __gt__(self, value: object) -> Condition:
        return self._compared(">", value)

    def __ge__(self, value: object) -> Condition:
        return self._compared(">=", value)

    def __sub__(self, other: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} takes no arithmetic: move it to the other side, as in "
            'col("a").between(query_col("a") - 1, query_col("a") + 1)'
        )

    __add__ = __mul__ = __truediv__ = __sub__

    def between(self, low: object, high: object) -> Condition:
        """Test for a value from `low` to `high`, both included."""
        return (self >= low) & (self <= high)

    def isin(self, values: Iterable[Any]) -> Condition:
        """Test for any of some values, which are the same for every query."""
        if isinstance(values, (str, *BYTES)) or not isinstance(values, Iterable):
            raise TypeError(f"isin takes several values, not {values!r:.80}; == takes one")
        if not isinstance(values, Sized):
            values = list(islice(values, _MOST_LISTED + 1))
        if (values.size if isinstance(values, np.ndarray) else len(values)) > _MOST_LISTED:
            raise ValueError(
                f"isin takes at most {_MOST_LISTED:,} values; for a range, compare with its ends"
            )
        return Test(self.name, "isin", _copied(values))

    def is_missing(self) -> Condition:
        """Test for a value that is missing or NaN. This is never unknown."""
        return Test(self.name, "is_missing")

    def _compared(self, relation: str, value: Any) -> Condition:
        if type(value) in _PLAIN:
            return Test(self.name, relation, value)
        if is_missing_type(type(value)):
            raise TypeError(f"nothing compares with {value!r}; is_missing() finds the gaps")
        if isinstance(value, query_col):
            return Test(self.name, relation, value, varies=True)
        if isinstance(value, col):
            raise TypeError(f"{self!r} compares with values or a query_col, not with {value!r}")
        if isinstance(value, Condition):
            _refuse_junction(self)
        if isinstance(value, set | frozenset | dict | Iterator):
            raise TypeError(f"{self!r} does not compare with {value!r:.80}; isin takes several")
        return Test(self.name, relation, _copied(value), is_several(value))

    def __repr__(self) -> str:
        return f"col({self.name!r})"


class query_col(_Named):
    """The `name` of a column of the queries' table, to compare a `col` with.

    In `query_self` it is the row's own value.
    A constant may be added or subtracted: `col("time") < query_col("time") - timedelta(hours=1)`.
    """

    __slots__ = ("shifts",)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.shifts: tuple[tuple[str, Any], ...] = ()

    def __add__(self, constant: Any) -> "query_col":
        return self._shifted("+", constant)

    __radd__ = __add__

    def __sub__(self, constant: Any) -> "query_col":
        return self._shifted("-", constant)

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, col):
            return NotImplemented  # so that it is turned round
        raise TypeError(
            f"{self!r} compares only with a col, since each test is of a stored column: choose "
            "among the queries before the call"
        )

    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__

    def _shifted(self, sign: str, constant: Any) -> "query_col":
        is_other = isinstance(constant, (_Expression, str, *BYTES)) or is_several(constant)
        if is_other or is_missing_type(type(constant)):
            raise TypeError(f"{self!r} takes one number or timedelta, not {constant!r:.80}")
        shifted = query_col(self.name)
        shifted.shifts = (*self.shifts, (sign, constant))
        return shifted

    def __repr__(self) -> str:
        return f"query_col({self.name!r})" + "".join(f" {x} {own!r}" for x, own in self.shifts)


def is_expression(given: Any) -> bool:
    """Return whether it is a condition, or a part of one that was meant as a condition."""
    return isinstance(given, _Expression)


def condition_in(given: Any, name: str) -> Condition:
    if isinstance(given, Condition):
        return given
    advice = ""
    if isinstance(given, _Named):
        advice = f"; for a column of booleans, write {given!r} == True"
    elif is_several(given):
        advice = "; flags go to mask=, where True hides a row, or to tree.where"
    raise TypeError(f'{name} takes a condition such as col("a") > 1, not {given!r:.80}{advice}')


def require_single_values(condition: Condition, user: str) -> None:
    if condition._varies:
        test = next(x for x in condition._tests() if x._varies)
        raise TypeError(
            f"{user} has no queries, so column {test.name!r} compares with one value, and not with "
            f"{_shown(test.operand)}; isin takes several"
        )


def is_several(value: Any) -> bool:
    is_sized = hasattr(value, "__len__") and not isinstance(value, (str, *BYTES))
    return is_sized and not hasattr(value, "as_py") and getattr(value, "ndim", 1) > 0


def _copied(value: Any) -> Any:
    """Return what later changes to the caller's list or array do not affect."""
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "copy"):
        return value.copy()
    return list(value) if isinstance(value, type({}.keys()) | type({}.values())) else value


def _shown(operand: Any) -> str:
    return reprlib.repr(operand) if isinstance(operand, list | tuple | set) else repr(operand)


def _require_limits(condition: Condition) -> None:
    if condition._size > MOST_TESTS:
        raise ValueError(f"a condition has at most {MOST_TESTS:,} tests; isin tests many values")
    if condition._depth > MOST_DEPTH:
        raise ValueError(f"a condition nests at most {MOST_DEPTH} deep")


def _refuse_junction(part: Any) -> NoReturn:
    raise TypeError(
        f"&, | and ~ join conditions, and {part!r:.80} is not one: put each comparison in "
        'parentheses, as in (col("a") > 1) & (col("open") == True)'
    )
