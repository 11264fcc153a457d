"""What may befall a writer: other file systems, failing calls, a full disk and death."""

import os
import subprocess
from contextlib import contextmanager

import pytest
from oracle import python

from kdstore.index import folder as folder_module

# A file system's type and options, as the system reports them.
MOUNTS = {
    "disk": ("ext4", ["rw"]),
    "nfs": ("nfs4", ["rw", "local_lock=none"]),
    "nfs, local locks": ("nfs", ["rw", "local_lock=all"]),
    "lustre": ("lustre", ["rw", "flock"]),
    "lustre, local locks": ("lustre", ["rw", "localflock"]),
    "smb": ("cifs", ["rw"]),
    "fuse": ("fuse.sshfs", ["rw"]),
}
SHARED_LOCKS = ("disk", "nfs", "lustre")

IO_CALLS = {
    *("open", "read", "write", "pread", "preadv", "pwrite", "seek", "ftruncate", "close"),
    *("flock", "stat", "fstat", "statvfs", "listdir", "posix_fallocate", "getxattr"),
    *("fchown", "fchmod", "fsync", "replace"),
}


def failing(code):
    def call(*_):
        raise OSError(code, os.strerror(code))

    return call


@contextmanager
def waiting(code, folder, *settings):
    """Another process, in the middle of its writing."""
    prelude = "import fcntl\nfrom kdstore.support import system\n" + "\n".join(settings)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python(prelude + code, folder), **pipes) as writer:
        try:
            assert writer.stdout.readline() == "waiting\n"
            yield writer
        finally:
            writer.kill()


def finishes(writer):
    writer.communicate("\n", timeout=60)
    return writer.returncode == 0


def kill(writer):
    writer.kill()
    writer.wait()


def litter(path):
    """Whatever is in or beside an index, and no part of it."""
    own = folder_module.published_names(str(path)) if path.is_dir() else set()
    return {x.name for x in path.parent.rglob("*")} - own - {path.name}


def on_a_small_disk(code, folder):
    mount = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=3M none "$0" && exec "$@"',
        folder,
    ]
    if subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a file system")
    done = subprocess.run(
        [*mount, *python(code, folder)], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
