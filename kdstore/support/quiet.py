"""Silences a library's warnings in one thread, where `catch_warnings` would do so in all."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kdstore.support.cleanup import on_failure

# The library may use `catch_warnings` itself, and two of those at once leave its filter behind.
_one_at_a_time = [threading.RLock()]
os.register_at_fork(after_in_child=lambda: _one_at_a_time.__setitem__(0, threading.RLock()))


class _Pattern(threading.local):
    """A stand-in for a warning filter's message pattern, which matches only in one thread."""

    # No Python code: the list of filters must not change while another thread walks it.
    match: Callable[[str], object] = frozenset[str]().__contains__


@contextmanager
def warnings_ignored() -> Iterator[None]:
    pattern, lock, held = _Pattern(), _one_at_a_time[0], list[bool]()
    filters: Any = warnings.filters
    entry = ("ignore", pattern, Warning, None, 0)

    def release() -> None:
        vars(pattern).clear()  # another thread may have copied the list
        with suppress(ValueError):
            filters.remove(entry)
        # Each of the lock's steps is one with its record, so that no interrupt can part them.
        held.extend(map(type(lock).release, [lock] * (len(held) == 1)))  # type: ignore[arg-type]

    on_failure(release)
    try:
        pattern.match = id  # which is true of any message
        held.extend(map(type(lock).acquire, [lock]))
        filters.insert(0, entry)
        yield
    finally:
        release()
