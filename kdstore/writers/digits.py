"""Writes float32 values by their own shortest digits, as 0.1 and not 0.10000000149011612."""

import numpy as np

from kdstore.columns.exports import as_text
from kdstore.columns.values import Values


def with_short_digits(values: Values) -> Values:
    """Replace each float32 by the float64 that prints as it does, and leave other types alone."""
    if values.type.name != "float32":
        return values
    wide = values.data.astype(str).astype(np.float64)
    return Values(values.type._replace(name="float64", half=False), wide, values.missing)


def cell_texts(values: Values) -> Values:
    """Spell out a column for the cells of a table, with vectors as JSON."""
    return as_text(with_short_digits(values) if values.type.length else values)
