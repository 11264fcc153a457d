"""A snapshot of just some rows of another."""

from kdstore.building.saving import points_in_memory
from kdstore.index.snapshot import Snapshot
from kdstore.support.arrays import Bytes
from kdstore.support.resources import has_room

# With fewer of the rows, a search would measure mostly hidden points, and a tree of the others
# costs little to build.
_MOST_SHARE_COPIED = 1 / 8

# Beyond this, a copy in every process would undo the point of sharing a file.
_MOST_BYTES_COPIED = 256 << 20
_BYTES_BUILDING_PER_BYTE = 4


def view_of(whole: Snapshot, kept: Bytes) -> Snapshot:
    """Return a view of the rows that have a bit in `kept`, counting from the lowest bit."""
    count = int.from_bytes(kept.data).bit_count()
    size = count * 8 * (whole.geometry.dims + 1)
    few = count <= _MOST_SHARE_COPIED * whole.engine.live_count and size <= _MOST_BYTES_COPIED
    if not (few and has_room(_BYTES_BUILDING_PER_BYTE * size)):
        return whole.narrowed(whole.engine.with_only(kept), kept)
    view = whole.narrowed(
        Snapshot.of_file(points_in_memory(whole.contents, kept, count)).engine, kept
    )
    view.has_own_places = False
    return view
