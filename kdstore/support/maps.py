"""Maps files into memory, which is all that a reader asks of the system."""

import errno

from kdstore._native import kernels

# Old SMB clients refuse to sync a folder with EINVAL, and ZFS so refuses to reserve space.
UNSUPPORTED = frozenset((errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP))


class IgnoredErrors:
    """A context manager that suppresses an OSError with one of some codes.

    It is no generator: one that swallows an error leaves a cycle that keeps its callers' locals.
    """

    def __init__(self, codes: frozenset[int]) -> None:
        self.codes = codes

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, trace: object) -> bool:
        return isinstance(error, OSError) and error.errno in self.codes


def map_file(descriptor: int, size: int, path: str, *, writable: bool) -> kernels.Map:
    try:
        return kernels.Map(descriptor, size, writable)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError(
                f"this process has no room to map the {size:,} bytes of {path!r}: it is out of "
                "addresses, or has as many maps as the system allows (vm.max_map_count)"
            ) from None
        raise OSError(error.errno, f"{error.strerror}, on mapping it into memory", path) from None


def write_back(pages: kernels.Map, start: int, size: int) -> None:
    with IgnoredErrors(UNSUPPORTED):
        pages.write_back(start, size)


def drop_pages(pages: kernels.Map) -> None:
    """Hand a map's pages to the system, so that they stop counting as ours. Locked ones stay."""
    with IgnoredErrors(UNSUPPORTED):
        pages.drop_pages()
