"""How a table is to be read, and what it is read for."""

from collections.abc import Callable, Collection, Mapping
from typing import Literal, NamedTuple

from kdstore.arguments.scalars import choice, column_names
from kdstore.columns.stash import Room
from kdstore.format.column_types import ColumnType
from kdstore.format.geometry import COORDS, Geometry


class ReadOptions(NamedTuple):
    """The options of `kdstore.read`. Only the first four apply to a table in memory."""

    axes: tuple[str, ...] | None = None
    coords: str | None = None
    keep: tuple[str, ...] = ()
    skip_invalid: bool = False
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    table: str | int | None = None
    withheld: bool = False
    ignore_crs: bool = False
    notes: Callable[[str], object] | None = None
    on_command_line: bool = False
    date_order: str | None = None

    def checked(self) -> "ReadOptions":
        """Refuse values that make no sense, and return the options in their plain forms."""
        choices = {"coords": COORDS, "decimal": ("point", "comma"), "date_order": ("dmy", "mdy")}
        for name, allowed in choices.items():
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
        """Write an option as whoever reads the message would give it."""
        if not self.on_command_line:
            return f"{name}=" if value is None else f"{name}={value!r}"
        flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
        return f"{flag} {value}" if isinstance(value, str) else flag

    def named(self, name: str) -> str:
        """Write an option's name with no value, as `crs` or `--crs`."""
        return self.spelled(name).removesuffix("=")

    def leaving_out(self, name: str) -> str:
        """Say how to keep all of a file's columns but one."""
        words = f"all,-{name}" if self.on_command_line else f'["all", "-{name}"]'
        return f"leave it out, as {words} does"

    def either(self, name: str) -> str:
        """Write both settings of an option that is on or off."""
        return f"{self.spelled(name, True)} or {self.spelled(name, False)}"

    def note(self, message: str) -> None:
        if self.notes:
            self.notes(message)


class Target(NamedTuple):
    """What a table is read for, and what it must then agree with."""

    use: Literal["build", "append", "match", "query"]
    geometry: Geometry | None = None  # the index's; in a build, the first table settles it
    options: ReadOptions = ReadOptions()
    label: str = "data"  # what messages call a table that has no path
    crs: str | None = None  # that a build states
    stored: Mapping[str, ColumnType] = {}  # the columns of an index that is appended to
    supplied: Collection[str] | None = None  # the columns that come apart from the table
    may_round: bool = False  # coordinates to floats
    room: Room | None = None  # for a table that must be sorted before it is read
    key: str | None = None  # of a build: a column that is kept even if it is not asked for

    @property
    def is_storing(self) -> bool:
        return self.use in ("build", "append")
