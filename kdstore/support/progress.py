"""Progress of long work, for a terminal or a callable."""

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

_INTERVAL_SECONDS, _QUIET_SECONDS = 0.1, 0.3


class Progress(NamedTuple):
    """How far the current phase has come, in points; `rate` is points a second.

    A build's phases are "reading", "partitioning", "building" and "writing". Other calls have their
    own, such as "downloading". `total` and `seconds_left` are None while unknown.
    """

    phase: str
    done: int
    total: int | None
    rate: float
    seconds_left: float | None

    def __str__(self) -> str:
        amount = f"{self.done:,} points"
        if self.total:
            filled = 20 * self.done // self.total
            amount = f"[{'#' * filled:.<20}] {self.done / self.total:4.0%}"
        left = "" if self.seconds_left is None else f", {self.seconds_left:,.0f} s left"
        return f"{self.phase:<12} {amount}{_rate_in_words(self.rate)}{left}"


def _rate_in_words(rate: float) -> str:
    if rate >= 1e6:
        return f"  {rate / 1e6:,.1f}M points/s"
    if rate >= 1e4:
        return f"  {rate / 1e3:.0f}k points/s"
    return f"  {rate:,.0f} points/s" if rate >= 1 else ""


Listener = bool | Callable[[Progress], object] | None


class Reporter:
    def __init__(self, progress: Listener) -> None:
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise TypeError(f"progress must be True, False or a callable, not {progress!r:.80}")
        self._display = _Display() if progress is True else None
        self._listener = progress if callable(progress) else self._display
        self._phase = ""
        self._total: int | None = None
        self._done = 0
        self._started = self._reported = 0.0

    def begin(self, phase: str, total: int | None) -> None:
        self._phase, self._total, self._done = phase, total, 0
        self._started = time.monotonic()
        self._report(0, force=True)

    def expect(self, total: int | None) -> None:
        """Give the phase a total that was not known when it began."""
        self._total = self._total or total

    def advance(self, points: int) -> None:
        self._done += points
        self._report(self._done, force=self._done == self._total)

    def preview(self, points: int) -> None:
        """Report work within a step that `advance` will count when it ends."""
        self._report(self._done + points, force=False)

    def reach(self, fraction: float) -> None:
        """Advance to a fraction of the phase's total."""
        self.advance(int(fraction * (self._total or 0)) - self._done)

    def close(self) -> None:
        if self._display:
            self._display.close()

    def _report(self, done: int, *, force: bool) -> None:
        now = time.monotonic()
        if self._listener is None or not (force or now - self._reported >= _INTERVAL_SECONDS):
            return
        self._reported = now
        rate = done / max(now - self._started, 1e-9)
        left = (self._total - done) / rate if rate and self._total is not None else None
        self._listener(Progress(self._phase, done, self._total, rate, left))


class _Display:
    """Redraws one line on a terminal, once the work has proved long; in a log, adds lines."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._logged, self._started = 0.0, time.monotonic()

    def __call__(self, progress: Progress) -> None:
        if self._terminal:
            if time.monotonic() - self._started > _QUIET_SECONDS:
                print(f"\r{progress}\x1b[K", end="", file=sys.stderr, flush=True)
        elif progress.done in (0, progress.total) or time.monotonic() - self._logged > 5:
            self._logged = time.monotonic()
            print(progress, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
