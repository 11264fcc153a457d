"""Searches of just the rows that pass a condition."""

from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.conditions import Condition, Test, condition_in
from kdstore.format.geometry import Geometry
from kdstore.index.filters import PerQuery, compiled
from kdstore.index.snapshot import Snapshot
from kdstore.support.forks import late_import


class Restriction:
    """A snapshot under a call's `where`, with any operands that its queries have."""

    __slots__ = ("_base", "_condition", "_filter", "_per_query")

    def __init__(self, snapshot: Snapshot, where: Condition, per_query: PerQuery | None) -> None:
        self._base, self._per_query = snapshot.unconditioned(), per_query
        self._condition = where if snapshot.condition is None else snapshot.condition & where
        self._filter = compiled(self._condition, (snapshot.whole or snapshot).by_row(), per_query)

    @classmethod
    def of_points(cls, snapshot: Snapshot, where: Any, *points: Any) -> "Restriction":
        """Make one for queries from points, or from the corners of boxes."""
        if not condition_in(where, "where")._varies:
            return cls(snapshot, where, None)
        with late_import:
            from kdstore.results.query_values import QueryValues

        return cls(snapshot, where, QueryValues.of_points(snapshot.geometry, *points))

    @classmethod
    def of_own_rows(cls, snapshot: Snapshot, where: Any) -> "Restriction":
        """Make one for a self-query, whose queries are the rows of any view and no others."""
        with late_import:
            from kdstore.results.query_values import QueryValues

        settled = snapshot.settled()
        return cls(settled, condition_in(where, "where"), QueryValues.of_rows(settled))

    def engine(self, first: int = 0) -> kernels.Engine:
        """Return an engine whose calls' queries are its own from `first` on."""
        return self._base.placed_engine().filtered(self._filter, first, False)

    def nearest(self, x: Any, *options: Any, first: int = 0) -> tuple[Any, ...]:
        """Answer as the engine's `nearest` does; or if `x` is `...`, as `nearest_to_own` does."""
        label = _label_test(self._condition, self._base) if self._condition._varies else None
        found: tuple[Any, ...] = self._search(x, options, first, may_give_up=label is not None)
        if not found:
            with late_import:
                from kdstore.results.grouping import Groups

            assert label is not None
            assert self._per_query is not None
            groups = Groups(self._base, self._condition, label)
            if groups.fit_in_memory():
                return groups.nearest(x, self._per_query(label), first, *options)
            found = self._search(x, options, first, may_give_up=False)
        return found

    def _search(self, x: Any, options: tuple[Any, ...], first: int, *, may_give_up: bool) -> Any:
        engine = self._base.placed_engine().filtered(self._filter, first, may_give_up)
        return engine.nearest_to_own(*options) if x is ... else engine.nearest(x, *options)


def count_all(engine: kernels.Engine, geometry: Geometry) -> int:
    """Count the points that pass an engine's filter, with no flags for them all."""
    ends = np.full(geometry.m, np.inf)
    return int(engine.count_in_boxes(-ends, ends, None, 1))


def _label_test(condition: Condition, snapshot: Snapshot) -> Test | None:
    """Return a column's `==` that every row must pass, if nothing else differs between queries."""
    test, *others = (part for part in condition._required() if part._varies)
    if others or not isinstance(test, Test) or test.relation != "==":
        return None
    return test if test.name in snapshot.by_row().types else None
