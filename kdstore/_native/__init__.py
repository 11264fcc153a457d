"""The compiled kernels, in the widest instruction set that this CPU runs."""

import importlib
import os
from typing import TYPE_CHECKING

try:
    from kdstore._native.cpu import supported
except ModuleNotFoundError as error:
    raise ImportError(
        f"kdstore was imported from {os.path.dirname(__path__[0])}, which has no compiled kernels. "
        "Python started in a checkout finds the source folder before the installed package: "
        "start it in another folder, or install with `pip install -e .`"
    ) from error

SUPPORTED = supported()
if not SUPPORTED:
    raise ImportError(
        "this CPU runs none of the kernels that kdstore was built with; "
        "a full build for x86-64 needs SSE4.2"
    )

CHOSEN = os.environ.get("KDSTORE_KERNEL") or SUPPORTED[-1]
if CHOSEN not in SUPPORTED:
    raise ImportError(
        f"KDSTORE_KERNEL is {CHOSEN!r}, but this build and CPU run {', '.join(SUPPORTED)}"
    )

if TYPE_CHECKING:
    from kdstore._native import baseline as kernels
else:
    kernels = importlib.import_module(f"{__name__}.{CHOSEN}")

__all__ = ["CHOSEN", "SUPPORTED", "kernels"]
