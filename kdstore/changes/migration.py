"""Brings a released index's columns into the present layout, before it is changed."""

from kdstore.building.copying import stored_values
from kdstore.changes.column_change import ColumnChange
from kdstore.changes.member_stores import MemberStore
from kdstore.index.contents import Contents


def migrated(contents: Contents, store: MemberStore) -> Contents:
    """Move the columns that lie in parts into the shards. The same object comes back if none do."""
    if contents.parts is None:
        return contents
    values = stored_values(contents, contents.parts, store.workspace.room)
    return ColumnChange(values.types, values, adds_rows=True).applied(contents, store)
