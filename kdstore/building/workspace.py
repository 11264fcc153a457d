"""The resources of one write, and the writing of a blueprint to memory or a file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryFile
from typing import NamedTuple

from kdstore.building.scratch import Scratch
from kdstore.columns.stash import Room
from kdstore.format.kinds import MANIFEST_FEATURES, MEMBER_FEATURES
from kdstore.storage.container import Container, allocate
from kdstore.storage.draft import Blueprint, Draft, Sketch
from kdstore.storage.publish import Publication
from kdstore.support import maps, system
from kdstore.support.arrays import NO_LIMIT, DType
from kdstore.support.progress import Listener, Reporter
from kdstore.support.resources import available_memory, parse_size, require_memory

MIN_BUDGET_BYTES = 1_000_000
_UNCHECKED_BYTES = 1 << 20  # writing less finds a full disk as soon as asking would


class Shares(NamedTuple):
    """How many records of one size each step of a build may hold."""

    block: int
    sample: int
    keys: int
    subtree: int


class Workspace(NamedTuple):
    """The memory budget, the threads, the progress and the scratch of one write."""

    budget_bytes: int
    workers: int
    reporter: Reporter
    room: Room
    scratch: Scratch | None = None  # None for a tree in memory, and until a folder is known

    @classmethod
    def in_memory(cls, workers: int) -> "Workspace":
        return cls(NO_LIMIT, workers, Reporter(None), Room(NO_LIMIT, TemporaryFile, workers))

    @classmethod
    def of(cls, memory: str | float | None, workers: int, progress: Listener) -> "Workspace":
        """Check the options of a write to the disk. `in_folder` then gives it its scratch."""
        if memory is None:
            # A power of two, so that the plan, and with it the file, does not follow every wobble.
            budget = 1 << max(available_memory() // 2, MIN_BUDGET_BYTES * 2).bit_length() - 1
        elif (budget := parse_size(memory)) < MIN_BUDGET_BYTES:
            raise ValueError(f'memory must be at least "1MB", not {memory!r}')
        return cls(budget, workers, Reporter(progress), Room(budget, TemporaryFile))

    @contextmanager
    def in_folder(self, folder: str) -> Iterator["Workspace"]:
        with closing(self.reporter), closing(Scratch(folder, self.workers)) as scratch:
            yield self._replace(
                scratch=scratch, room=Room(self.budget_bytes, scratch.new_file, self.workers)
            )

    @property
    def step_bytes(self) -> int:
        """How much of a file is written before its pages are let go."""
        return min(self.budget_bytes // 4, 64 << 20)

    @property
    def block_bytes(self) -> int:
        """How much input is converted at once. Larger blocks only fall out of the cache."""
        return min(self.budget_bytes // 32, 8 << 20)

    def shares(self, record: DType, leafsize: int) -> Shares:
        size, budget = record.itemsize, self.budget_bytes
        # A subtree needs its input, its pages of the file, at most a spare copy, and its boxes.
        subtree = int(budget * 0.75 / (3 * size + 5 * size / leafsize + 8))
        sample = max(16, min(budget // 16 // size, 1 << 21))
        return Shares(max(1, self.block_bytes // size), sample, budget // 8 // 16, subtree)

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

    def sketch(self, blueprint: Blueprint, *, in_memory: bool) -> Container:
        """Write a file that is only a step on the way to another, in memory or in scratch."""
        header, size = blueprint.header, blueprint.header.file_bytes
        if in_memory or self.scratch is None:
            sketch = Sketch(header, allocate(size), self.workers)
        else:
            with self.scratch.new_file() as file:
                self.require_room(size, "the tree")
                system.reserve(file.fileno(), size)
                pages = maps.map_file(file.fileno(), size, self.scratch.folder, writable=True)
            sketch = Sketch(header, pages, self.workers)
        blueprint.fill(sketch)
        return sketch.opened()

    def write(self, blueprint: Blueprint, output: Publication, path: str) -> Container:
        """Write the file under its temporary name, and open it. The caller commits it."""
        header, points = blueprint.header, blueprint.points
        draft = Draft(header, output.reserve(header.file_bytes), self.workers)
        blueprint.fill(draft)
        draft.finish(self.step_bytes)
        del draft  # there may be room for only one map of the file
        self.reporter.begin("writing", points)
        output.write_back(self.reporter.reach)
        return _opened(output, path)


def write_from_memory(held: Container, output: Publication, path: str) -> Container:
    """Write a file that is in memory under its temporary name, and open it."""
    with output.stream() as file:
        file.write(held.bytes.data)
    return _opened(output, path)


def _opened(output: Publication, path: str) -> Container:
    """Open the new file before its rename, so that a racing writer's is not opened instead."""
    features = (*MEMBER_FEATURES, *MANIFEST_FEATURES)
    return Container.open(output.temporary_path, features, known_as=path)
