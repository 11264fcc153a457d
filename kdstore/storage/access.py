"""A file's owner and permissions, which pass to the file that replaces it and are never widened."""

import os
import stat
import struct
from typing import NamedTuple

from kdstore.support import system

_POSIX_LIST = "system.posix_acl_access"
_SERVER_LISTS = ("system.nfs4_acl", "system.cifs_acl")

# A POSIX list is a version, then entries of a tag, permissions and an id.
_VERSION_BYTES = 4
_ENTRY = struct.Struct("<HHI")
_OWNING_GROUP, _OTHERS = 0x04, 0x20


class Access(NamedTuple):
    owner: int
    group: int
    mode: int
    posix_list: bytes | None
    server_lists: dict[str, bytes]

    @classmethod
    def of(cls, path: str) -> "Access | None":
        try:
            status = os.stat(path)
            lists = {name: system.attribute(path, name) for name in (_POSIX_LIST, *_SERVER_LISTS)}
        except FileNotFoundError:
            return None
        posix_list = lists.pop(_POSIX_LIST)
        present = {name: value for name, value in lists.items() if value}
        return cls(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), posix_list, present)

    def give_to(self, descriptor: int) -> None:
        """Apply this access to an open file, or a narrower one where the system refuses."""
        system.set_owner(descriptor, -1, self.group)
        same_group = os.fstat(descriptor).st_gid == self.group
        given = self if same_group else self._for_another_group()
        # With no list of its own, it must not keep one from the folder.
        listed = system.set_attribute(descriptor, _POSIX_LIST, given.posix_list)
        # With a list, the group's bits are its mask; and those that it shuts out are among others.
        private = given.mode & ~0o077
        system.set_mode(descriptor, given.mode if listed else private)
        # A server's list comes after the mode, which would rewrite it.
        for name, value in self.server_lists.items():
            if not (same_group and system.set_attribute(descriptor, name, value)):
                system.set_mode(descriptor, private)
        system.set_owner(descriptor, self.owner, -1)

    def _for_another_group(self) -> "Access":
        """Give the group and the others only what both had, since people move between them."""
        both = self.mode >> 3 & self.mode & 0o7
        if self.posix_list is None:
            return self._replace(mode=self.mode & ~0o077 | both << 3 | both)
        entries = list(_ENTRY.iter_unpack(self.posix_list[_VERSION_BYTES:]))
        both &= next(allowed for tag, allowed, _ in entries if tag == _OWNING_GROUP)
        narrowed = b"".join(
            _ENTRY.pack(tag, both if tag in (_OWNING_GROUP, _OTHERS) else allowed, who)
            for tag, allowed, who in entries
        )
        return self._replace(
            mode=self.mode & ~0o007 | both, posix_list=self.posix_list[:_VERSION_BYTES] + narrowed
        )
