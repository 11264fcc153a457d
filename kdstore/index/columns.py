"""Checked reads of the values that one file stores for its slots."""

from collections.abc import Iterator, Sequence
from typing import Any

from kdstore._native import kernels
from kdstore.columns.packers import kind_of
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.format.columns import ColumnSpec
from kdstore.format.integers import NO_GRID, Place
from kdstore.storage.container import Container
from kdstore.support.arrays import Array, Flags, Ints
from kdstore.support.forks import once

_MOST_READ_BYTES = 8 << 20
_MISSING = 1


class StoredColumns:
    def __init__(
        self, container: Container, specs: Sequence[ColumnSpec], slots: int, groups: int
    ) -> None:
        self.container, self.slots, self.groups = container, slots, groups
        self.specs = {x.name: x for x in specs if x.type.is_known}
        self._opened: dict[Any, kernels.Column] = {}

    def has_values(self, name: str, own: ColumnType) -> bool:
        """Return whether the column is stored in that type. If not, all its values are missing."""
        return self.specs[name].type.stored_as == own.stored_as

    def column(self, name: str, own: ColumnType) -> kernels.Column:
        def opened() -> kernels.Column:
            if self.has_values(name, own):
                return self.opened(self.specs[name], self.slots, self.places(name), self.groups)
            return self.opened(
                ColumnSpec(name, own, None, NO_GRID, {}, 0), self.slots, {"gaps": _MISSING}
            )

        return once(self._opened, (name, own.stored_as), opened)

    def places(self, name: str) -> dict[str, Place]:
        try:
            return self.specs[name].places(self.slots, self.groups)
        except ValueError as error:
            raise self.container.damaged(f"its column {name!r} is malformed: {error}") from error

    def opened(
        self, spec: ColumnSpec, slots: int, places: dict[str, Place], groups: int = 0
    ) -> kernels.Column:
        length, texts = spec.type.length or 1, spec.texts(slots)
        return kernels.Column(
            self.container.blocks,
            repr(spec.name),
            slots,
            groups,
            kind_of(spec.type),
            spec.width,
            length,
            texts,
            spec.grid,
            places,
        )

    def read(
        self, name: str, own: ColumnType, slots: Ints, most_bytes: int = _MOST_READ_BYTES
    ) -> Iterator[Values]:
        """Yield a column's values at some slots, in pieces of about `most_bytes` at most."""
        column = self.column(name, own)
        while len(slots):
            values = Values(own, *column.read(slots, own.form, most_bytes))
            yield values
            slots = slots[len(values) :]

    def read_run(self, name: str, slots: range) -> tuple[Array, Flags | None]:
        """Read the numbers or codes of consecutive slots, and flags for those that mean nothing."""
        spec = self.specs[name]
        stored = spec.type if spec.labels is None else ColumnType(f"uint{8 * spec.width}")
        return self.column(name, spec.type).read_run(slots.start, slots.stop, stored.form)
