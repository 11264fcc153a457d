"""Late imports and caches that stay safe if another thread forks in the middle of them."""

import _thread  # `threading` would add a twentieth to the time of importing kdstore
import importlib
import os
from collections.abc import Callable
from typing import Any, TypeVar

Made = TypeVar("Made")

FIRST_PROCESS = os.getpid()

# Held to import a part of kdstore on first use, which lets programs that only read start sooner.
# A fork waits for it, as the child would otherwise wait for ever for a module that was half
# imported. It is never held over another library's import, which may take locks of its own.
late_import = _thread.RLock()
os.register_at_fork(
    before=late_import.acquire,
    after_in_parent=late_import.release,
    after_in_child=late_import.release,
)


class LateModule:
    """A part of kdstore that is imported on first use, for calls too quick for an `import`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        with late_import:
            found = vars(self)[name] = getattr(importlib.import_module(self._name), name)
        return found


def once(made: dict[Any, Any], key: Any, make: Callable[[], Made]) -> Made:
    """Return `made[key]`, making it if it is absent. Racing threads all get the same object."""
    # Single dictionary operations need no lock, which a fork could find held.
    found: Made = made[key] if key in made else made.setdefault(key, make())
    return found
