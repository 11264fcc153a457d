"""Text that is safe to show: nothing from a file may act as a terminal command."""

import re
import sys
import time
from collections.abc import Callable
from typing import Any

from kdstore import Progress

# Control characters, and those that reorder the text around them.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def spelled_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def printable(text: str) -> str:
    return _ACTIVE.sub(spelled_out, text)


def say(message: str) -> None:
    clear = "\r\x1b[K" if sys.stderr.isatty() else ""  # of any progress line
    print(f"{clear}kdstore: {printable(message)}", file=sys.stderr)


class ProgressLine:
    """Shown on a terminal, once the work has proved long."""

    def __init__(self, wanted: bool = True) -> None:
        self._wanted = wanted and sys.stderr.isatty()
        self._started = time.monotonic()

    def __enter__(self) -> "ProgressLine":
        return self

    def __exit__(self, *_: object) -> None:
        if self._wanted:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def __call__(self, progress: Progress) -> None:
        if self._wanted and time.monotonic() - self._started > 0.3:
            print(f"\r{progress}\x1b[K", end="", file=sys.stderr, flush=True)

    def reading(self, files: Any) -> Callable[[Progress], None]:
        """A listener for which a file may know the total, where the build does not."""
        return lambda x: (
            self.count(x.phase, x.done, files.known_rows) if x.total is None else self(x)
        )

    def count(self, phase: str, done: int, total: int | None) -> None:
        rate = done / max(time.monotonic() - self._started, 1e-9)
        self(Progress(phase, done, total, rate, (total - done) / rate if total and rate else None))
