"""What can be wrong with an index file, with a change, or with a row of the caller's."""

from typing import Any


class RowError(ValueError):
    """A bad input row. `row` counts from 0 through all the input; `cause` says what is wrong."""

    def __init__(self, message: str, row: int, cause: str) -> None:
        super().__init__(message)
        self.row, self.cause = row, cause

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.row, self.cause), vars(self)

    @classmethod
    def of(cls, what: str, row: int, cause: str) -> "RowError":
        return cls(f"{what} row {row} {cause}", int(row), cause)


class FormatError(Exception):
    """The file is damaged, or is not an index."""


class VersionError(FormatError):
    """The file is in a format, or needs a feature, that this release cannot read."""


class ReplacedError(FormatError):
    """The file no longer holds the index that was opened."""


class ConflictError(Exception):
    """Another writer has changed the rows that this update depends on. Nothing was committed."""
