"""A folder's files, all mapped at once, so that nothing done to their names can take them away."""

import os

from kdstore.format.manifest import MANIFEST_FEATURE, MANIFEST_NAME, Manifest, Member
from kdstore.format.schema import FEATURES
from kdstore.index.segment import LazySegments, Segment
from kdstore.storage.container import Container, MappedFile
from kdstore.support.errors import FormatError, ReplacedError


class Folder:
    def __init__(self, container: Container) -> None:
        """Raises FileNotFoundError if a member is gone."""
        self.container = container
        self.manifest = manifest = Manifest.read(container)
        folder = os.path.dirname(os.path.realpath(str(container.path)))

        members = manifest.shards + manifest.column_parts
        self.files = files = [MappedFile.open(os.path.join(folder, x.name)) for x in members]
        count = len(manifest.shards)

        # These must not refer to the folder, or its maps would wait for the cycle collector.
        def read_shard(number: int) -> Segment:
            member = members[number]
            shard = _read(files[number], member)
            same_space = shard.geometry.space == manifest.geometry.space
            if not (same_space and shard.n <= manifest.n and shard.shape.size == member.size):
                raise container.damaged(f"it does not describe {member.name!r}")
            return shard

        def read_part(number: int) -> Segment:
            member = members[count + number]
            part = _read(files[count + number], member)
            if part.n != member.size or not part.columns.keys() >= manifest.column_types.keys():
                raise container.damaged(f"it does not describe {member.name!r}")
            return part

        self.shards = LazySegments(count, read_shard)
        self.column_parts = LazySegments(len(members) - count, read_part)


def _read(file: MappedFile, member: Member) -> Segment:
    try:
        container = file.read(FEATURES)
        if container.digest != member.digest:
            raise ReplacedError(f"{file.path!r} is not the file that the manifest lists")
    except FormatError:
        file.watch.fail_if_written()
        raise
    return Segment(container)


def head_file(path: str) -> str:
    return os.path.join(path, MANIFEST_NAME) if os.path.isdir(path) else path


def open_head(path: str) -> Container:
    """An index file, or a folder's manifest."""
    head = head_file(path)
    if head != path and not os.path.exists(head):
        raise FormatError(
            f"{path!r} is not a kdstore index: it is a folder with no {MANIFEST_NAME}"
        )
    container = Container.open(head, (*FEATURES, MANIFEST_FEATURE))
    if head != path and MANIFEST_FEATURE not in container.header.requires:
        raise FormatError(
            f"{path!r} is not a kdstore index: its {MANIFEST_NAME} is an index file, not a manifest"
        )
    return container


def published_names(folder: str) -> set[str]:
    """Those of the manifest, if there is one, and of its members."""
    if not os.path.lexists(os.path.join(folder, MANIFEST_NAME)):
        return set()
    return {MANIFEST_NAME, *Manifest.read(open_head(folder)).names()}
