"""What a write may use, and how a planned file becomes a real one."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from io import BytesIO
from typing import IO, NamedTuple

from kdstore.building.budget import memory_budget, step_bytes_within
from kdstore.building.scratch import Scratch
from kdstore.format.manifest import MANIFEST_FEATURES
from kdstore.index.members import MEMBER_FEATURES
from kdstore.storage.container import Container, allocate
from kdstore.storage.draft import Blueprint, Draft
from kdstore.storage.publish import Publication
from kdstore.support import system
from kdstore.support.progress import Listener, Reporter
from kdstore.support.resources import require_memory

_UNLIMITED_BYTES = 1 << 62
_UNCHECKED_BYTES = 1 << 20  # writing less finds a full disk as soon as asking would


class Site(NamedTuple):
    budget_bytes: int
    workers: int
    reporter: Reporter
    scratch: Scratch | None

    @classmethod
    def in_memory(cls, workers: int) -> "Site":
        return cls(_UNLIMITED_BYTES, workers, Reporter(None), None)

    @classmethod
    @contextmanager
    def on_disk(
        cls, folder: str, memory: str | float | None, workers: int, progress: Listener
    ) -> Iterator["Site"]:
        budget_bytes = memory_budget(memory)
        with closing(Reporter(progress)) as reporter, closing(Scratch(folder, workers)) as scratch:
            yield cls(budget_bytes, workers, reporter, scratch)

    @property
    def step_bytes(self) -> int:
        return step_bytes_within(self.budget_bytes)

    def new_scratch(self) -> IO[bytes]:
        return self.scratch.new_file() if self.scratch else BytesIO()

    def require_room(self, size: int, what: str) -> None:
        """Raise unless the disk, or for a tree in memory the memory, has so many bytes free."""
        if self.scratch is None:
            require_memory(size, what, "kdstore.build writes an index of any size to the disk")
        elif size > _UNCHECKED_BYTES:
            system.require_space(self.scratch.folder, size)

    def hold(self, blueprint: Blueprint) -> Container:
        """Write the file into memory."""
        draft = Draft(blueprint.header, allocate(blueprint.header.file_bytes), self.workers)
        blueprint.fill(draft)
        return Container(draft.bytes, draft.finish(self.step_bytes))

    def write(self, blueprint: Blueprint, output: Publication, path: str) -> Container:
        """All but the commit."""
        header, points = blueprint.header, blueprint.points
        draft = Draft(header, output.reserve(header.file_bytes), self.workers)
        blueprint.fill(draft)
        draft.finish(self.step_bytes)
        del draft  # there may be room for only one map of the file
        self.reporter.begin("writing", points)
        output.write_back(self.reporter.reach)
        return _opened(output, path)


def write_held(held: Container, output: Publication, path: str) -> Container:
    """All but the commit."""
    with output.stream() as file:
        file.write(held.bytes.data)
    return _opened(output, path)


def _opened(output: Publication, path: str) -> Container:
    """Before the rename, so that it is this writer's file even if another races it."""
    features = (*MEMBER_FEATURES, *MANIFEST_FEATURES)
    return Container.open(output.temporary_path, features, known_as=path)
