"""Joins ranges into requests, and makes those side by side."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, Self, TypeVar

import numpy as np

from kdstore._native import kernels
from kdstore.support.arrays import Ints

Result = TypeVar("Result")

CONNECTIONS = 64


def joined(starts: Ints, stops: Ints, most_ranges: int, widest_gap: int) -> list[tuple[int, int]]:
    """Close the narrowest gaps between rising ranges, until so many remain or all are wide."""
    if not len(starts):
        return []
    stops = np.maximum.accumulate(stops)
    gaps = starts[1:] - stops[:-1]
    needed = np.sort(gaps)[-most_ranges] if len(gaps) >= most_ranges else 0
    is_open = gaps > min(max(needed, 0), widest_gap)
    firsts, ends = starts[np.append(True, is_open)], stops[np.append(is_open, True)]
    return list(zip(firsts.tolist(), ends.tolist(), strict=True))


class Transfer(Generic[Result]):
    _error: Exception | None

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work = work
        self._is_done, self._error = threading.Event(), None

    def run(self) -> Self:
        try:
            self._result = self._work()
        except Exception as error:
            self._error = error
        self._is_done.set()
        return self

    def result(self) -> Result:
        """Wait for it to end, and return or raise what it did."""
        self._is_done.wait()
        if self._error:
            raise self._error
        return self._result


def side_by_side(transfers: Sequence[Transfer[Result]]) -> Iterator[Result]:
    """Start transfers in order, and yield their results as they come. The first failure is raised.

    The threads are daemons and are not joined, so that neither Ctrl-C nor the program's end waits
    for a stalled server, as they would with the standard pool.
    """
    waiting, ended = deque(transfers), SimpleQueue[Transfer[Result]]()

    def work() -> None:
        with suppress(IndexError):  # when none is left
            while True:
                ended.put(waiting.popleft().run())

    try:
        started = 0
        with suppress(RuntimeError):  # the system allows no more
            while started < min(CONNECTIONS, len(transfers)):
                threading.Thread(target=work, daemon=True).start()
                started += 1
        if not started:
            work()
        for _ in transfers:
            yield _next_in(ended).result()
    finally:
        waiting.clear()


def _next_in(ended: SimpleQueue[Result]) -> Result:
    # A query's helper thread hears nothing of Ctrl-C, and its caller waits for it.
    while not kernels.is_abandoned():
        with suppress(Empty):
            return ended.get(timeout=0.1)
    raise InterruptedError
