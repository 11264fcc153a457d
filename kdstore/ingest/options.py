"""The options of `kdstore.read`, which are also the command's."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kdstore.arguments.scalars import choice, column_names
from kdstore.format.geometry import COORDS


class ReadOptions(NamedTuple):
    axes: Any
    coords: str | None
    keep: Any
    skip_invalid: bool
    encoding: str
    decimal: str | None
    header: bool | None
    quotes: bool | None
    table: str | int | None
    withheld: bool
    ignore_crs: bool
    notes: Callable[[str], object] | None
    on_command_line: bool = False

    def checked(self) -> "ReadOptions":
        for name, allowed in (("coords", COORDS), ("decimal", ("point", "comma"))):
            if getattr(self, name) is not None:
                choice(getattr(self, name), name, allowed)
        for name in ("header", "quotes"):
            if getattr(self, name) not in (None, True, False):
                raise TypeError(f"{name} must be True, False or None, not {getattr(self, name)!r}")
        return self._replace(
            axes=None if self.axes is None else column_names(self.axes, "axes") or None,
            keep=tuple(dict.fromkeys(column_names(() if self.keep is None else self.keep, "keep"))),
            header=None if self.header is None else bool(self.header),
            quotes=None if self.quotes is None else bool(self.quotes),
        )

    def spelled(self, name: str, value: str | bool | None = None) -> str:
        """An option as whoever reads the message would write it."""
        if not self.on_command_line:
            return f"{name}=" if value is None else f"{name}={value!r}"
        flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
        return f"{flag} {value}" if isinstance(value, str) else flag

    def either(self, name: str) -> str:
        return f"{self.spelled(name, True)} or {self.spelled(name, False)}"

    def note(self, message: str) -> None:
        if self.notes:
            self.notes(message)
