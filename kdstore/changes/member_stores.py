"""Where a change keeps the members that it makes."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from kdstore.building.cutting import Pile, cut
from kdstore.building.one_file import unlisted_publication
from kdstore.building.row_values import RowValues
from kdstore.building.segment_plan import SegmentPlan, add_values
from kdstore.building.tree_build import PointSource, TreeBuild
from kdstore.building.workspace import Workspace, write_from_memory
from kdstore.changes import merge_policy
from kdstore.changes.merge_policy import Limits
from kdstore.format.column_types import ColumnType
from kdstore.format.manifest import member_name
from kdstore.format.schema import Style
from kdstore.index.members import Member, MemberFile
from kdstore.storage.access import Access
from kdstore.storage.claims import Claim
from kdstore.storage.container import Container
from kdstore.storage.draft import Blueprint
from kdstore.storage.publish import Publication

# A shard holds about this much at most when unpacked, so that rewriting one takes about a second.
MEMBER_BYTES = 128 << 20

# A member up to this size stays in memory until the commit, as a merge may replace it before then.
_MOST_HELD_BYTES = 16 << 20


class MemberStore:
    """Keeps new members in memory. Its subclasses put some on the disk."""

    limits = Limits(merge_policy.RATIO_IN_MEMORY, math.inf)
    outlasts_the_change = True  # so that merging its members is worth the while
    is_on_disk = False

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def keep(self, kind: str, blueprint: Blueprint) -> MemberFile:
        return MemberFile.of(self.workspace.hold(blueprint))

    def may_rewrite(self, member: Member) -> bool:
        """Return whether rewriting it just for deletions pays: not from a file into memory."""
        return self.is_on_disk or member.file.is_in_memory

    def gather(self, source: PointSource, style: Style) -> TreeBuild:
        build = TreeBuild(source, style, self.workspace)
        return build.gather(max(1, self.limits.member_bytes / build.record.itemsize))

    def shards_of(self, build: TreeBuild, values: RowValues, layer: int) -> list[Member]:
        """Build as many shards as the points and their values need. None overlaps another."""
        row_bytes = build.record.itemsize + values.plain_bytes / max(1, len(values.rows))
        most_points, workspace = max(1, self.limits.member_bytes / row_bytes), self.workspace
        if not (build.indexed or (values.types and len(values.rows))):
            return []
        builds: Iterable[TreeBuild] = [build]
        if is_cut := build.indexed > most_points:
            spool = build.take_spool()
            piles = (
                Pile(x, spool, build.source) for x in cut(spool, most_points, workspace.workers)
            )
            builds = (TreeBuild(pile, build.style, workspace).gather() for pile in piles)
        if not values.types:
            blueprints = (x.as_file(values, with_row_index=self._wants_row_index) for x in builds)
            return [Member.of_shard(self.keep("points", x), layer) for x in blueprints]
        plans = [x.as_plan(in_memory=not is_cut) for x in builds]
        add_values(plans, values, workspace)
        return [
            Member.of_shard(self.keep_plan(plans.pop(0), values.types), layer)
            for _ in range(len(plans))
        ]

    def keep_plan(self, plan: SegmentPlan, types: Mapping[str, ColumnType]) -> MemberFile:
        """Write a shard. Only the whole index lists categories, as it alone can forget them."""
        unlisted = {
            name: own._replace(categories=None, ordered=False) for name, own in types.items()
        }
        return self.keep("points", plan.blueprint(unlisted, with_row_index=self._wants_row_index))

    @property
    def _wants_row_index(self) -> bool:
        return self.is_on_disk and self.outlasts_the_change


class SpillingStore(MemberStore):
    """Keeps members in memory within the budget, and the rest in unnamed files beside `path`."""

    outlasts_the_change, is_on_disk = False, True

    def __init__(self, workspace: Workspace, path: str) -> None:
        # The rest is for what is held meanwhile, and for the flags of deleted points.
        super().__init__(workspace._replace(budget_bytes=workspace.budget_bytes * 3 // 4))
        self._path = path
        self._room = workspace.budget_bytes // 8

    def keep(self, kind: str, blueprint: Blueprint) -> MemberFile:
        size = blueprint.header.file_bytes
        if size > min(self._room, _MOST_HELD_BYTES):
            return self._spill(kind, blueprint)
        self._room -= size
        return super().keep(kind, blueprint)

    def _spill(self, kind: str, blueprint: Blueprint) -> MemberFile:
        with Publication(self._path) as output:
            return MemberFile.of(self.workspace.write(blueprint, output, output.temporary_path))


class FolderStore(SpillingStore):
    """Writes members as the files of one build of a folder, which it claims until `release`."""

    outlasts_the_change = True

    def __init__(self, workspace: Workspace, folder: str, access: Access | None) -> None:
        super().__init__(workspace, folder)
        self.folder, self.access = folder, access
        self.limits = Limits(merge_policy.RATIO, MEMBER_BYTES)
        self.build = os.urandom(6).hex()
        self._numbers = itertools.count()
        self._claim: Claim | None = None

    def written(self, kind: str, held: MemberFile) -> MemberFile:
        """Write a member that is in memory as a file of the folder."""
        return self._publish(kind, partial(write_from_memory, held.container))

    def release(self) -> None:
        if self._claim:
            self._claim.release()

    def _spill(self, kind: str, blueprint: Blueprint) -> MemberFile:
        return self._publish(kind, partial(self.workspace.write, blueprint))

    def _publish(self, kind: str, write: Callable[[Publication, str], Container]) -> MemberFile:
        self._claim = self._claim or Claim(self.folder, 0o666, self.build)
        name = member_name(kind, self.build, next(self._numbers))
        path = os.path.join(self.folder, name)
        with unlisted_publication(path, self.access) as output:
            container = write(output, path)
            output.commit()
        return MemberFile.of(container, name)
