"""A view of the rows that pass a condition, which is tested only on the rows that a call meets.

A call that concerns all its rows works on a view of flags instead, which is made at the first need.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.conditions import Condition, require_single_values
from kdstore.index.by_row import MANY_LINES, ByRow
from kdstore.index.row_flags import passing_rows
from kdstore.index.snapshot import Snapshot
from kdstore.results.restriction import Restriction, count_all
from kdstore.support.arrays import Bytes, Ints, read_only
from kdstore.support.forks import late_import, once


class ConditionView(Snapshot):
    def __init__(self, base: Snapshot, condition: Condition) -> None:
        """Make a view of `base`, which is a whole index or a view of flags."""
        require_single_values(condition, "a view")
        self._base, self.whole, self.condition = base, base.whole or base, condition
        self.geometry, self.n, self.describe = base.geometry, base.n, lambda: base.contents
        self.file, self.is_listed, self.is_remote = base.file, base.is_listed, base.is_remote
        self.searcher = Restriction(base, condition, None).engine()
        made: dict[str, Any] = {}
        self._settled: Callable[[], Snapshot] = lambda: once(
            made, "flags", lambda: _of_flags(base, condition)
        )
        self._count: int | None = None

    def settled(self) -> Snapshot:
        return self._settled()

    def unconditioned(self) -> Snapshot:
        return self._base

    @property
    def engine(self) -> kernels.Engine:  # type: ignore[override]
        return self.settled().engine

    @property
    def kept(self) -> Bytes | None:  # type: ignore[override]
        return self.settled().kept

    def live_count(self) -> int:
        if self._count is None:
            self._count = count_all(self.searcher, self.geometry)
        return self._count

    def by_row(self) -> ByRow:
        if self.cached_by_row is None:
            self.cached_by_row = _PassingByRow(self._base.by_row(), self.searcher, self._settled)
        return self.cached_by_row


def _of_flags(base: Snapshot, condition: Condition) -> Snapshot:
    with late_import:
        from kdstore.results.views import view_of

    return view_of(base.whole or base, read_only(passing_rows(base, condition)))


class _PassingByRow(ByRow):
    """Reads by another's open files, and hides the rows that fail."""

    def __init__(
        self, base: ByRow, searcher: kernels.Engine, settled: Callable[[], Snapshot]
    ) -> None:
        vars(self).update(vars(base), is_direct=False, is_whole=False)
        self._searcher, self._settled = searcher, settled
        # A listed category would tell of a hidden row.
        if listing := [x for x, own in base.types.items() if own.categories and not own.ordered]:
            self.types = base.types | {x: base.types[x]._replace(categories=()) for x in listing}
            self.headings = once(base._made, "unlisted headings", dict)

    @property
    def kept(self) -> Bytes | None:  # type: ignore[override]
        return self._settled().kept

    def places(self, rows: Ints, known: Ints | None = None) -> Ints:
        if known is None and len(rows) >= MANY_LINES:
            return self._settled().by_row().places(rows)
        places = super().places(rows, known)
        return places if known is not None else np.where(self._searcher.passing(places), places, -1)
