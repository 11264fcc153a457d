"""What queries need of an index, whether it is one file or a folder of shards."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from kdstore._native import kernels
from kdstore.format.geometry import Geometry
from kdstore.inputs.arguments import real_number
from kdstore.inputs.numbers import as_floats
from kdstore.inputs.rows import checked_rows
from kdstore.storage.container import Container
from kdstore.support.arrays import Array, Flags, Floats, Ints
from kdstore.support.progress import Reporter

# Values moved in one step of a long loop: small enough for Ctrl-C, big enough to be quick.
STEP_VALUES = 1 << 21


class Wanted(NamedTuple):
    """Which neighbours; in the order that the kernels take them."""

    p: float
    ranks: Ints | None
    eps: float
    upper_bound: float
    hidden: Flags | None


class Found(NamedTuple):
    """Arrays to fill with neighbours, a line for each query."""

    distances: Floats
    rows: Ints
    points: Floats | None

    def lines(self, which: Any) -> "Found":
        points = None if self.points is None else self.points[which]
        return Found(self.distances[which], self.rows[which], points)


class Listing(NamedTuple):
    """Arrays to fill with hits: counts in `tally`, or given `rows`, hits at the offsets in it."""

    tally: Ints
    rows: Ints | None = None
    distances: Floats | None = None
    sort: bool = False


class Searchable(ABC):
    container: Container  # the file itself, or a folder's manifest
    geometry: Geometry
    n: int
    n_indexed: int
    metadata: dict[str, Any]
    column_types: dict[str, str]
    column_units: dict[str, str]

    def open_files(self) -> list[Container]:
        return [self.container]

    def norm(self, p: Any) -> float:
        checked = real_number(p, "p", least=1)
        self.geometry.check_p(checked)
        return checked

    def searched(self, queries: Array, first_row: int, workers: int) -> Floats:
        """Rows of a batch, checked and converted for the kernels."""
        points = as_floats(queries, "x", first_row=first_row)
        points, _ = checked_rows(points, self.geometry, "x", first_row, workers=workers)
        return self.geometry.to_searched(points, workers)

    def batches(self, count: int, values_each: int) -> list[slice]:
        """Slices of a batch that bound the memory for ordering and converting it."""
        step = max(1, min(kernels.MAX_BATCH, 2 * STEP_VALUES // values_each))
        return [slice(start, min(count, start + step)) for start in range(0, count, step)]

    @abstractmethod
    def searching(self, queries: int, hits: int) -> AbstractContextManager[None]:
        """Suit readahead to a search of this size."""

    @abstractmethod
    def nearest(self, points: Floats, wanted: Wanted, found: Found, workers: int) -> None: ...

    @abstractmethod
    def within_radius(
        self,
        points: Floats,
        radii: Floats,
        p: float,
        hidden: Flags | None,
        out: Listing,
        workers: int,
    ) -> None: ...

    @abstractmethod
    def within_box(self, pieces: Floats, hidden: Flags | None, out: Listing, workers: int) -> None:
        """`pieces` are as Geometry.box_pieces gives them."""

    @abstractmethod
    def extent(self) -> tuple[Floats, Floats]:
        """The tight box of all the points, in the caller's coordinates."""

    @abstractmethod
    def read_column(self, name: str, rows: Ints) -> tuple[Array, Flags]:
        """The values of existing rows, and flags for those that are missing."""

    @abstractmethod
    def file_bytes(self) -> int: ...

    @abstractmethod
    def verify(self, reporter: Reporter) -> None: ...

    @abstractmethod
    def warm(self) -> None: ...
