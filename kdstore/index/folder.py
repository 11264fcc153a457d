"""The files of a folder, opened when first needed."""

import os

from kdstore.format.manifest import Manifest, Member
from kdstore.format.schema import FEATURES
from kdstore.index.segment import Index
from kdstore.storage.container import Container
from kdstore.support.errors import ReplacedError

# Linux allows a process 65,530 maps by default, and a large shard takes three.
MAX_OPEN = 4096


class Members:
    def __init__(self, container: Container, manifest: Manifest) -> None:
        assert container.path is not None
        self._container, self._manifest = container, manifest
        self._folder = os.path.dirname(os.path.realpath(container.path))
        self._open: dict[str, Index] = {}

    def open(self, member: Member) -> Index:
        # Single dictionary operations need no lock, which a fork could find held.
        index = self._open.get(member.name)
        if index is None:
            if len(self._open) >= MAX_OPEN:
                self._open.clear()
            index = self._open[member.name] = self._load(member)
        index.container.ensure_unchanged()
        return index

    def opened(self) -> list[Container]:
        return [index.container for index in list(self._open.values())]

    def _load(self, member: Member) -> Index:
        path = os.path.join(self._folder, member.name)
        try:
            index = Index(Container.open(path, FEATURES))
        except FileNotFoundError as error:
            raise ReplacedError(
                f"{path!r} is missing: the folder was rebuilt after it was opened, or is incomplete"
            ) from error
        if index.container.digest != member.digest:
            raise ReplacedError(f"{path!r} is not the file that the manifest lists")
        manifest = self._manifest
        if member.box:
            fits = index.geometry.space == manifest.geometry.space and index.n <= manifest.n
        else:
            fits = (
                index.n == member.size and index.column_types.keys() >= manifest.column_types.keys()
            )
        if not fits:
            raise self._container.damaged(f"it does not describe {member.name!r}")
        return index
