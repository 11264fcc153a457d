"""What an index remembers of its commits."""

import os
from typing import Any, NamedTuple

from kdstore.storage.header import field


class History(NamedTuple):
    deleted: int = 0  # points, in all
    commits: int = 0  # since it was built
    origin: bytes = b""  # its digest as it was built
    # Drawn at the first commit, because building the same data again gives the same digest.
    branch: bytes = b""

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "History":
        fields = field(content, "history", dict, type(None))
        if fields is None:
            return cls()
        kinds = zip(cls._fields, (int, int, bytes, bytes), strict=True)
        history = cls(*(field(fields, *pair) for pair in kinds))
        if min(history.deleted, history.commits) < 0:
            raise ValueError("'history' has a count below 0")
        return history

    def to_content(self) -> dict[str, Any]:
        return {"history": self._asdict()} if any(self) else {}

    def committed(self, digest: bytes) -> "History":
        """After one more commit to the index that has this history and that digest."""
        if self.commits:
            return self._replace(commits=self.commits + 1)
        return History(self.deleted, 1, digest, os.urandom(16))

    def follows(self, earlier: "History", its_digest: bytes) -> bool:
        """Whether commits led here from another version, so that its rows still mean the same."""
        if not earlier.commits:
            return self.origin == its_digest
        return self.branch == earlier.branch and self.commits > earlier.commits
