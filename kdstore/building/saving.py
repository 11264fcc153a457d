"""Saves any tree as one index, with no trace of its deleted or hidden rows."""

from dataclasses import replace

from kdstore.building.copying import CopiedPoints, StoredPoints, stored_values
from kdstore.building.one_file import index_publication
from kdstore.building.row_values import NO_VALUES
from kdstore.building.tree_build import TreeBuild
from kdstore.building.workspace import Workspace
from kdstore.format.history import History
from kdstore.format.schema import Style, default_leafsize
from kdstore.format.sources import Sources
from kdstore.index.categories import without_unused_categories
from kdstore.index.contents import Contents
from kdstore.index.snapshot import Snapshot
from kdstore.storage.container import Container
from kdstore.storage.draft import Blueprint, Draft
from kdstore.storage.publish import Publication
from kdstore.support.arrays import Bytes


def save(
    snapshot: Snapshot, path: str, copied: bytes | None, compress: bool | None, workspace: Workspace
) -> bytes:
    """Write one file, in the current format, and return its digest. Damage is not passed on.

    `copied` is the digest that the path had, if the tree came from there.
    """
    with (
        index_publication(path, copied) as output,
        workspace.in_folder(output.folder) as workspace,
    ):
        contents = with_compress(snapshot.contents, compress)
        if not snapshot.is_one_tree or contents is not snapshot.contents:
            # Over its own path it counts as a commit, which no other stale tree may then undo.
            history = History().committed(b"") if copied else History()
            return workspace.write(
                _of_snapshot(snapshot, contents, history, workspace), output, path
            ).digest
        workspace.reporter.begin("writing", snapshot.engine.live_count)
        _copy(snapshot.only_segment.container, output, workspace.step_bytes)
        workspace.reporter.advance(snapshot.engine.live_count)
        return snapshot.digest


def saved_in_memory(snapshot: Snapshot) -> Container:
    if snapshot.is_one_tree:
        return snapshot.only_segment.container
    workspace = Workspace.in_memory(workers=1)
    return workspace.hold(_of_snapshot(snapshot, snapshot.contents, History(), workspace))


def points_in_memory(contents: Contents, kept: Bytes, bits_set: int) -> Container:
    """Build a tree, with no columns, of the points whose rows have a bit in `kept`."""
    workspace = Workspace.in_memory(workers=1)
    source = StoredPoints(contents, contents.shards, contents.summary.n).only(kept, bits_set)
    style = Style(
        contents.style.dtype, default_leafsize(source.geometry.dims), "variance", compress=False
    )
    return workspace.hold(
        TreeBuild(source, style, workspace).gather().as_file(NO_VALUES, with_row_index=False)
    )


def with_compress(contents: Contents, compress: bool | None) -> Contents:
    """Change how later segments are written. The same object comes back if that is no change."""
    if compress in (None, contents.style.compress):
        return contents
    style = contents.style._replace(compress=bool(compress))
    return replace(contents, summary=contents.summary._replace(style=style))


def as_one_index(contents: Contents, history: History, workspace: Workspace) -> Blueprint:
    source = CopiedPoints(contents, contents.shards, contents.summary.n)
    return _merged(contents, source, None, history, contents.sources, workspace)


def _of_snapshot(
    snapshot: Snapshot, contents: Contents, history: History, workspace: Workspace
) -> Blueprint:
    if (kept := snapshot.kept) is None:
        past = contents.summary.history
        history = history._replace(deleted=past.deleted, has_holes=past.has_holes)
        return as_one_index(contents, history, workspace)
    source = CopiedPoints(contents, contents.shards, snapshot.n)
    source.only(kept, snapshot.engine.live_count)
    return _merged(contents, source, kept, history._replace(has_holes=True), Sources(), workspace)


def _merged(
    contents: Contents,
    source: CopiedPoints,
    kept: Bytes | None,
    history: History,
    sources: Sources,
    workspace: Workspace,
) -> Blueprint:
    build = TreeBuild(source, contents.style, workspace).gather()
    values = stored_values(
        without_unused_categories(contents, kept), contents.holders, workspace.room, kept
    )
    return build.as_file(
        values,
        with_row_index=bool(values.types),
        others=sources.sections(),
        metadata=contents.summary.metadata,
        history=history,
    )


def _copy(container: Container, output: Publication, step_bytes: int) -> None:
    header = container.header
    with container.reading_all():
        container.verify_head()
        draft = Draft(header, output.reserve(header.file_bytes), workers=1)
        for start in range(0, header.body_bytes, step_bytes):
            stop = min(header.body_bytes, start + step_bytes)
            container.read_body(start, stop, draft.body[start:stop])
            container.release()
            draft.release()
        if draft.finish(step_bytes).digest != container.digest:
            raise container.damaged("it changed while it was being copied")
