"""Refuses pandas row labels that disagree with position, by which kdstore pairs values."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def labels_of(values: Any) -> Any:
    """Return the index of a pandas Series or data frame, and None for anything else."""
    pandas = sys.modules.get("pandas")
    is_labelled = pandas and isinstance(values, pandas.Series | pandas.DataFrame)
    return values.index if is_labelled else None


def require_row_order(values: Any, what: str) -> None:
    """Refuse a value for each row of a tree, if their labels are its row numbers out of order."""
    library = type(values).__module__.partition(".")[0]
    if library == "xarray" and getattr(values, "ndim", 0) == 1:
        labels = values.indexes.get(values.dims[0])
    elif library == "dask" and hasattr(values, "index"):
        labels = values.index.compute()
    else:
        labels = labels_of(values)
    if labels is None or labels.dtype.kind not in "iu" or labels.is_monotonic_increasing:
        return
    if not labels.hasnans and np.array_equal(np.sort(labels), np.arange(len(labels))):
        raise ValueError(
            f"the pandas index of {what} is the row numbers out of order: "
            "use .sort_index() to go by those labels; or .to_numpy() to go by position, as is "
            "right if the tree was built from the frame in this order"
        )


def require_same_labels(named: Iterable[tuple[str, Any]]) -> None:
    """Refuse values that belong together row by row, if pandas would pair them otherwise."""
    labelled = [(what, x) for what, values in named if (x := labels_of(values)) is not None]
    for what, labels in labelled[1:]:
        first, wanted = labelled[0]
        if len(labels) == len(wanted) and not labels.equals(wanted):
            raise ValueError(
                f"{what} has another pandas index than {first}: use .reindex(...) to pair them by "
                "label, or .to_numpy() to pair them by position"
            )


def parts_of(table: Any, what: str) -> list[tuple[str, Any]]:
    """List, by name, the parts of a frame or a mapping of columns that may have row labels."""
    if type(table) is dict or isinstance(table, Mapping):
        return [(f"column {name!r}", values) for name, values in table.items()]
    # A Series of coordinates is one point, whose labels are its axes.
    is_one_point = getattr(table, "ndim", 2) == 1 and not hasattr(table, "geometry")
    return [] if is_one_point else [(what, table)]
