"""What one thread may be in the middle of when another forks, and the child must not inherit."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Made = TypeVar("Made")

# Held to import a part of kdstore on first use, which lets programs that only read start sooner.
# A fork waits for it, because the child would wait for ever for a module that was half imported.
late_import = threading.RLock()
os.register_at_fork(
    before=late_import.acquire,
    after_in_parent=late_import.release,
    after_in_child=late_import.release,
)


def once(made: dict[Any, Any], key: Any, make: Callable[[], Made]) -> Made:
    # Single dictionary operations need no lock, which a fork could find held.
    found: Made = made[key] if key in made else made.setdefault(key, make())
    return found
