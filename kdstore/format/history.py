"""What an index remembers of its commits."""

import os
from typing import Any, NamedTuple

from kdstore.format.shape import MAX_ROWS
from kdstore.storage.header import field

_MARK_BYTES, _RECENT_VERSIONS = 4, 256

# Far more than can be made, and few enough that counting on still fits a header.
MAX_COMMITS = 1 << 62


class History(NamedTuple):
    deleted: int = 0  # points, in all
    commits: int = 0  # since it was built
    origin: bytes = b""  # its digest as it was built
    # Drawn at the first commit, because building the same data again gives the same digest.
    branch: bytes = b""
    # The start of each of the last versions' digests, which tell a restored backup's line apart.
    recent: bytes = b""
    has_holes: bool = False  # whether rows are gone that `deleted` does not count

    @property
    def has_lost_rows(self) -> bool:
        """Whether a row that it lacks may have been deleted or hidden, and not merely skipped."""
        return self.has_holes or self.deleted > 0

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "History":
        fields = field(content, "history", dict, type(None))
        if fields is None:
            return cls()
        kinds = zip(cls._fields, (int, int, bytes, bytes, bytes), strict=False)
        history = cls(*(field(fields, *pair) for pair in kinds))
        if field(fields, "has_holes", bool, type(None)):
            history = history._replace(has_holes=True)
        if not (0 <= history.deleted <= MAX_ROWS and 0 <= history.commits <= MAX_COMMITS):
            raise ValueError("'history' has a count that cannot be")
        return history

    def to_content(self) -> dict[str, Any]:
        fields = {name: x for name, x in self._asdict().items() if x is not False}
        return {"history": fields} if any(self) else {}

    def committed(self, digest: bytes) -> "History":
        """Return the history after one more commit to the version with this one and `digest`."""
        recent = (digest[:_MARK_BYTES] + self.recent)[: _MARK_BYTES * _RECENT_VERSIONS]
        if self.commits:
            return self._replace(commits=self.commits + 1, recent=recent)
        return self._replace(commits=1, origin=digest, branch=os.urandom(16), recent=recent)

    def reaches_back_to(self, earlier: "History") -> bool:
        """Return whether it still remembers that version, so that `follows` can vouch for it."""
        between = self.commits - earlier.commits - 1
        return not earlier.commits or between * _MARK_BYTES < len(self.recent)

    def follows(self, earlier: "History", its_digest: bytes) -> bool:
        """Return whether commits led here from another version, so its rows mean the same."""
        if not earlier.commits:
            return self.origin == its_digest
        between = self.commits - earlier.commits - 1
        mark = self.recent[between * _MARK_BYTES :][:_MARK_BYTES]  # empty if it is too long ago
        return self.branch == earlier.branch and between >= 0 and its_digest.startswith(mark)
