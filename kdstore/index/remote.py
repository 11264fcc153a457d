"""Opens an index by its URL."""

import errno
from collections.abc import Callable, Iterator
from functools import partial

from kdstore.format.kinds import MANIFEST_NAME
from kdstore.index.folder import read_folder
from kdstore.index.heads import HEAD_FEATURES, is_manifest, require_head
from kdstore.index.snapshot import Snapshot
from kdstore.remote.address import Address
from kdstore.remote.cache import Copies
from kdstore.remote.copy import Copy, fetch
from kdstore.remote.opening import FIRST_BYTES, Members, cached, digest_at, fetched
from kdstore.remote.reply import UNFIT_ANSWER
from kdstore.remote.transfers import Transfer, side_by_side
from kdstore.storage.container import Container
from kdstore.support.progress import Reporter

__all__ = ["digest_at", "download", "latest_at", "open_url", "reopened"]

# All but the very largest come whole in one request.
_MANIFEST_BYTES = 4 << 20

# What a server may say to a wrong guess between a file and a folder, the more telling first.
_WRONG_GUESS = UNFIT_ANSWER, errno.EACCES, errno.ENOENT, errno.EISDIR


def open_url(given: Address) -> tuple[Address, Snapshot]:
    """Open a file or a folder. Return the address of the file or of the manifest, and the index."""
    failures: dict[str, OSError] = {}
    for address in _possible_heads(given):
        try:
            digest = digest_at(address) if Copies(address).exist() else None
            head = _head_at(address, digest)
        except OSError as error:
            if error.errno not in _WRONG_GUESS or error.filename != address.shown:
                raise
            failures["as a file" if address is given else f"for its {MANIFEST_NAME}"] = error
        else:
            address.remember()
            return address, _snapshot_of(address, head, None)
    causes = {x.strerror: f"{guess}, {x.strerror}" for guess, x in failures.items()}
    code = min((x.errno for x in failures.values()), key=_WRONG_GUESS.index)
    raise OSError(
        code, "; ".join(map(str, causes.values() if len(causes) > 1 else causes)), given.shown
    )


def _possible_heads(given: Address) -> Iterator[Address]:
    """Yield what an address may stand for, the likelier first: a server cannot say which."""
    is_like_a_file = given.name.endswith(".kds")
    if is_like_a_file:
        yield given
    if given.name != MANIFEST_NAME:
        yield given.child(MANIFEST_NAME)
    if given.name and not is_like_a_file:
        yield given


def reopened(address: Address, digest: bytes) -> Snapshot:
    """Open the version of that digest if the cache has it, and otherwise the latest."""
    return _snapshot_of(address, _head_at(address, digest), None)


def latest_at(address: Address, held: Snapshot | None) -> Snapshot:
    """Return the version at an address, which is `held` itself if nothing has changed."""
    held = None if held is None or held.is_spoiled() else held
    # A folder changes often, so its manifest is asked for at once.
    digest = None if address.name == MANIFEST_NAME else digest_at(address)
    if held and digest == held.digest:
        return held
    head = _head_at(address, digest)
    return held if held and head.digest == held.digest else _snapshot_of(address, head, held)


def _head_at(address: Address, digest: bytes | None) -> Container:
    first_bytes = _MANIFEST_BYTES if address.name == MANIFEST_NAME else FIRST_BYTES
    head = digest and cached(address, digest, HEAD_FEATURES)
    return require_head(head or fetched(address, HEAD_FEATURES, first_bytes), address.shown)


def _snapshot_of(address: Address, head: Container, earlier: Snapshot | None) -> Snapshot:
    if not is_manifest(head):
        return Snapshot.of_file(head)
    fetch(_runs_of([head], Copy.absent))
    shared = earlier.contents if earlier and earlier.is_listed else None
    return Snapshot.of_contents(read_folder(head, shared, Members(address).opener), head)


def download(snapshot: Snapshot, reporter: Reporter, *, again: bool = False) -> None:
    """Fetch all of an index that the cache lacks, or with `again` all that the server has."""
    if wanted := _runs_of(snapshot.containers(), Copy.distrust if again else Copy.absent):
        reporter.begin("downloading", sum(x.extent.size for x in snapshot.contents.shards))
        fetch(wanted, reporter.reach)


def _runs_of(
    containers: list[Container], choose: Callable[[Copy], list[tuple[int, int]]]
) -> list[tuple[Copy, int, int]]:
    def chosen(copy: Copy) -> list[tuple[Copy, int, int]]:
        return [(copy, *run) for run in choose(copy)]

    transfers = [Transfer(partial(chosen, x.origin.file)) for x in containers if x.origin]
    return [run for runs in side_by_side(transfers) for run in runs]
