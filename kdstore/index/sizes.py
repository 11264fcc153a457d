"""How many of an index's bytes each of its parts and columns takes."""

from kdstore.format.columns import column_section
from kdstore.format.schema import SECTION_PARTS
from kdstore.index.snapshot import Snapshot

_PARTS = ("tree", "coordinates", "rows", "columns", "deletions")

# By a section's name up to any dot. A released file's runs say which rows its columns have.
_PART_OF = SECTION_PARTS | {
    "column": "columns",
    "places": "deletions",
    "run_rows": "rows",
    "run_slots": "rows",
}


def part_sizes(snapshot: Snapshot) -> dict[str, int]:
    """Return the bytes of each part. "other" is the rest: headers, checksums and padding."""
    sizes = dict.fromkeys(_PARTS, 0)
    for file in snapshot.contents.files():
        for name, (_, size) in file.container.header.sections.items():
            if part := _PART_OF.get(name.partition(".")[0]):
                sizes[part] += size
    return sizes | {"other": snapshot.file_bytes() - sum(sizes.values())}


def column_bytes(snapshot: Snapshot, name: str) -> int:
    """Return the bytes of one column's sections, of which a released file has several."""
    contents, total = snapshot.contents, 0
    for holder in contents.holders:
        header = contents.columns_with(holder, name).container.header
        own = column_section([x["name"] for x in header.content["columns"]].index(name))
        sections = header.sections.items()
        total += sum(size for x, (_, size) in sections if x == own or x.startswith(f"{own}."))
    return total
