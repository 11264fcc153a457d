"""Finds the stored column or the axis that an option names."""

import kdstore
from kdstore.cli.index import axes_of, geometry_of
from kdstore.cli.literals import Field
from kdstore.format.column_types import ColumnType
from kdstore.ingest.names import listing, matches


def fields_called(tree: kdstore.KDTree, name: str) -> list[Field]:
    """Find the columns that a name could mean, or else the axes."""
    stored = [Field(x.name, x.column_type) for x in tree.columns.values()]
    of_axes = ColumnType(tree.dtype.name, geometry_of(tree).coordinate_unit)
    fields = stored + [Field(x, of_axes) for x in axes_of(tree)]
    found = matches(name, [x.name for x in fields])
    return [fields[i] for i in [i for i in found if i < len(stored)] or found]


def field_called(tree: kdstore.KDTree, name: str, option: str, advice: str = "") -> Field:
    """Find the one that a name means. Without `advice`, the error lists them all."""
    if len(found := fields_called(tree, name)) == 1:
        return found[0]
    names = list(tree.columns)
    own = f"its columns are {listing(names)}" if names else "build --keep stores columns"
    own += f", and its axes are {listing(axes_of(tree))}"
    raise ValueError(f"{option}: the index has no column {name!r}; {advice or own}")
