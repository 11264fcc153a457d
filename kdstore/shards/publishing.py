"""From a folder's finished files to its manifest."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kdstore.geometry import Geometry
from kdstore.handle import MANIFEST_NAME
from kdstore.index import Index
from kdstore.shape import MAX_ROWS
from kdstore.shards.manifest import MEMBER_NAME, Manifest, Member
from kdstore.shards.shard_set import boxes_of
from kdstore.storage.draft import Draft
from kdstore.storage.publish import Publication
from kdstore.verify import repeated_row


def describe(
    open_member: Callable[[str], Index],
    n: int,
    geometry: Geometry,
    metadata: dict[str, Any],
    shard_names: Sequence[str],
    part_names: Sequence[str],
) -> Manifest:
    names = [*shard_names, *part_names]
    if len(set(names)) < len(names) or not all(map(MEMBER_NAME.fullmatch, names)):
        raise ValueError("give each name that write_points or write_columns returned, once")
    shards, parts = [], []
    seen = np.zeros(max(0, min(n, MAX_ROWS)) // 8 + 1, np.uint8)
    for name in shard_names:
        shard = open_member(name)
        if shard.geometry != geometry or shard.n > n:
            raise ValueError(f"{name!r} has another geometry, or rows from n={n:,} up")
        if (row := repeated_row(shard, seen)) is not None:
            raise ValueError(f"row {row} is in two shards")
        if shard.n_indexed:
            shards.append(
                Member(
                    name,
                    shard.container.digest,
                    shard.file_bytes(),
                    shard.n_indexed,
                    *boxes_of(shard),
                )
            )
    declared: dict[str, str] = {}
    settled: dict[str, str] = {}
    for name in part_names:
        part = open_member(name)
        declared = declared or part.column_types
        if part.column_types.keys() != declared.keys():
            raise ValueError(
                f"{name!r} has columns {list(part.column_types)}, not {list(declared)}"
            )
        for column in part.schema.columns:
            if column.has_missing and part.read_column(column.name, np.arange(part.n))[1].all():
                continue  # no value has given it a type
            if part.n and settled.setdefault(column.name, column.type) != column.type:
                raise ValueError(
                    f"column {column.name!r} is {column.type} in {name!r}, "
                    f"but {settled[column.name]} before"
                )
        parts.append(Member(name, part.container.digest, part.file_bytes(), part.n, [], []))
    manifest = Manifest(n, geometry, declared | settled, metadata, shards, parts)
    manifest.check()
    return manifest


def write_manifest(folder: str, manifest: Manifest) -> None:
    header, listing = manifest.pack()
    with Publication(os.path.join(folder, MANIFEST_NAME)) as output:
        draft = Draft(header, output.reserve(header.file_bytes), workers=1)
        draft.section("listing")[:] = np.frombuffer(listing, np.uint8)
        draft.finish(header.file_bytes)
        output.commit()
    for name in set(filter(MEMBER_NAME.fullmatch, os.listdir(folder))) - manifest.names():
        with suppress(OSError):
            os.unlink(os.path.join(folder, name))
