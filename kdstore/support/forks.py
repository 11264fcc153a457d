"""What one thread may be in the middle of when another forks, and the child must not inherit."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Made = TypeVar("Made")


def fork_safe_lock() -> "threading.RLock":
    """Make a lock that a fork waits for, so that no child finds it held for ever."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


# Held to import a part of kdstore on first use, which lets programs that only read start sooner.
# A forked child would otherwise wait for ever for a module that was half imported.
late_import = fork_safe_lock()


def once(made: dict[Any, Any], key: Any, make: Callable[[], Made]) -> Made:
    # Single dictionary operations need no lock, which a fork could find held.
    found: Made = made[key] if key in made else made.setdefault(key, make())
    return found
