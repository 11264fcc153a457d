"""Silencing a library's warnings in one thread, where `catch_warnings` would do so in all."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kdstore.support.forks import fork_safe_lock

# The library may use `catch_warnings` itself, and two of those at once leave its filter behind.
_one_at_a_time = fork_safe_lock()


class _Pattern(threading.local):
    """Stands in a filter for the pattern of its messages, and matches none in other threads."""

    # No Python code: the list of filters must not change while another thread walks it.
    match: Callable[[str], object] = frozenset[str]().__contains__


@contextmanager
def warnings_ignored() -> Iterator[None]:
    pattern = _Pattern()
    filters: Any = warnings.filters
    entry = ("ignore", pattern, Warning, None, 0)
    try:
        pattern.match = id  # which is true of any message
        with _one_at_a_time:
            filters.insert(0, entry)
            yield
    finally:
        vars(pattern).clear()  # another thread may have copied the list
        with suppress(ValueError):
            filters.remove(entry)
