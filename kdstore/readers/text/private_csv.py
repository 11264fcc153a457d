"""Our own instance of the standard CSV parser, whose limit on a field all its users share."""

import importlib.util
from typing import TYPE_CHECKING

MAX_LINE_CHARACTERS = 1 << 20

if TYPE_CHECKING:
    import _csv as csv
else:
    _spec = importlib.util.find_spec("_csv")
    csv = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(csv)

csv.field_size_limit(MAX_LINE_CHARACTERS)

__all__ = ["MAX_LINE_CHARACTERS", "csv"]
