"""From a folder's finished files to its manifest."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kdstore.format.geometry import Geometry
from kdstore.format.manifest import MANIFEST_FEATURE, MANIFEST_NAME, MEMBER_NAME, Manifest, Member
from kdstore.index.columns import read_rows
from kdstore.index.folder import published_names
from kdstore.index.segment import Segment
from kdstore.index.snapshot import Snapshot
from kdstore.index.verify import boxes_of, repeated_row
from kdstore.inputs.points import check_comparable
from kdstore.storage.access import Access
from kdstore.storage.claims import clear_litter
from kdstore.storage.container import Container
from kdstore.storage.draft import Draft
from kdstore.storage.publish import Publication
from kdstore.support.errors import FormatError


def describe(
    open_member: Callable[[str], Segment],
    n: int,
    geometry: Geometry,
    metadata: dict[str, Any],
    shard_names: Sequence[str],
    part_names: Sequence[str],
) -> Manifest:
    names = [*shard_names, *part_names]
    parsed = list(filter(None, map(MEMBER_NAME.fullmatch, dict.fromkeys(names))))
    if len(parsed) < len(names):
        raise ValueError("give each name that write_points or write_columns returned, once")
    numbers = [int(name["number"]) for name in parsed[len(shard_names) :]]
    if numbers != sorted(numbers):
        raise ValueError("column_parts go in row order, so their numbers must rise")
    shards = {name: open_member(name) for name in shard_names}
    for name, shard in shards.items():
        if shard.n > n:
            raise ValueError(f"{name!r} has row {shard.n - 1:,}, but n is {n:,}")
        if shard.geometry.space != geometry.space:
            raise ValueError(f"{name!r} has another geometry: {shard.geometry.space}")
        theirs = shard.geometry
        check_comparable(geometry, theirs)
        geometry = geometry._replace(
            axes=geometry.axes or theirs.axes,
            unit=geometry.unit or theirs.unit,
            crs=geometry.crs or theirs.crs,
        )
    if (row := repeated_row(list(shards.values()))) is not None:
        raise ValueError(f"row {row} is in two shards")
    listed = [
        _member(name, x, x.shape.size, *boxes_of(x)) for name, x in shards.items() if x.shape.size
    ]
    types, units, parts = describe_columns(open_member, part_names)
    manifest = Manifest(n, geometry, types, units, metadata, listed, parts)
    manifest.check()
    return manifest


def _member(name: str, file: Segment, size: int, *boxes: list[float]) -> Member:
    return Member(name, file.container.digest, len(file.container.bytes), size, *boxes)


def describe_columns(
    open_member: Callable[[str], Segment], part_names: Sequence[str]
) -> tuple[dict[str, str], dict[str, str], list[Member]]:
    """The columns' types and units, on which the parts must agree, and the parts."""
    declared: dict[str, str] = {}
    settled: dict[str, str] = {}
    units: dict[str, str] = {}
    parts = []
    for name in part_names:
        part = open_member(name)
        declared = declared or {x.name: x.type for x in part.columns.values()}
        if part.columns.keys() != declared.keys():
            raise ValueError(f"{name!r} has columns {list(part.columns)}, not {list(declared)}")
        for column in part.columns.values():
            if column.unit and units.setdefault(column.name, column.unit) != column.unit:
                raise ValueError(
                    f"column {column.name!r} is in {column.unit} in {name!r}, "
                    f"but in {units[column.name]} before"
                )
            if column.has_missing and read_rows(part, column.name, np.arange(part.n))[1].all():
                continue  # no value has given it a type
            if part.n and settled.setdefault(column.name, column.type) != column.type:
                raise ValueError(
                    f"column {column.name!r} is {column.type} in {name!r}, "
                    f"but {settled[column.name]} before; it must have one type throughout"
                )
        parts.append(_member(name, part, part.n, [], []))
    return declared | settled, units, parts


def write_manifest(folder: str, manifest: Manifest, access: Access | None) -> Snapshot:
    path = os.path.join(folder, MANIFEST_NAME)
    header, listing = manifest.pack()
    if access:  # it may have changed since the members were written
        for member in (os.path.join(folder, name) for name in manifest.names()):
            if Access.of(member) != access:
                with open(member, "rb") as file:
                    access.give_to(file.fileno())
    with Publication(path, access=access) as output:
        draft = Draft(header, output.reserve(header.file_bytes), workers=1)
        draft.section("listing")[:] = np.frombuffer(listing, np.uint8)
        draft.finish(header.file_bytes)
        output.write_back()
        # Opened first, so that a folder with too many files to map replaces nothing.
        head = Container.open(output.temporary_path, [MANIFEST_FEATURE], known_as=path)
        snapshot = Snapshot.of_folder(head)
        output.commit()
    return snapshot


def sweep(folder: str, finished_build: str | None = None) -> None:
    """Remove the members that neither the manifest nor a build under way has a use for.

    A build has a claim from before its first member until after its manifest, and they are looked
    at in that order. So this is safe even where the folder's lock excludes no one.
    """
    members = list(filter(None, map(MEMBER_NAME.fullmatch, os.listdir(folder))))
    under_way = clear_litter(folder, finished_build)
    try:
        published = published_names(folder)
    except (FormatError, OSError):
        return  # it may list any of them
    for member in members:
        if member[0] not in published and member["build"] not in under_way:
            with suppress(OSError):
                os.unlink(os.path.join(folder, member[0]))
