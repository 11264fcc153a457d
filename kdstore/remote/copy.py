"""A remote file's local copy, which the kernels read as any other and have filled on demand.

Only blocks that match the file's checksums are stored, each before its own checksum. So a copy
never mixes two versions, any process may fill it at any time, and a crash needs no repair.
"""

import errno
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from kdstore._native import kernels
from kdstore.remote.address import Address
from kdstore.remote.cache import Copies
from kdstore.remote.transfers import CONNECTIONS, Transfer, joined, side_by_side
from kdstore.storage.digest import content_digest
from kdstore.storage.header import BLOCK_BYTES, PREFIX_BYTES, Head, damaged
from kdstore.support import maps, system
from kdstore.support.errors import FormatError, ReplacedError

# Checksums are fetched for so many blocks at least.
_PIECE_BLOCKS = 64

# Ranges with no more than this between them cost less as one request, once there are many.
_WIDEST_GAP_BYTES = 128 << 10

_MOST_REQUEST_BLOCKS = (2 << 20) // BLOCK_BYTES


class Copy:
    def __init__(
        self, address: Address, copies: Copies, descriptor: int, head: Head, start: bytes
    ) -> None:
        """`start` is as much of the file as has been read, in which only the head is checked."""
        self.address, self.copies, self._head = address.for_one_version(), copies, head
        self._header = header = head.header
        # A map, unlike a descriptor, counts against no small limit; and it outlives an eviction.
        self._pages = maps.map_file(descriptor, header.file_bytes, address.shown, writable=True)
        content = self._pages.array()
        self._body = content[header.body_offset : header.table_offset]
        self._stored_sums = content[header.table_offset :].view("<u4")
        self._sums = np.zeros(header.blocks, "<u4")
        self._has_piece = np.zeros(-(-header.blocks // _PIECE_BLOCKS), bool)
        self.preview = start[header.body_offset : header.table_offset]
        if len(start) == header.file_bytes:
            self._keep_sums(0, start[header.table_offset :])
            self._store(0, self.preview, ())
            self.preview = b""

    def absent(self) -> list[tuple[int, int]]:
        """Return the runs of blocks that have not been fetched."""
        edges = np.flatnonzero(np.diff(self._stored_sums == 0, prepend=False, append=False))
        return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))

    def lacking_bytes(self, ranges: Sequence[tuple[int, int]]) -> int:
        return BLOCK_BYTES * sum(
            int(np.count_nonzero(self._stored_sums[a:b] == 0)) for a, b in ranges
        )

    def distrust(self) -> list[tuple[int, int]]:
        """Check the head against the server's, and return the run of all the blocks."""
        offset, self.preview, self._has_piece[:] = self._header.body_offset, b"", False
        if self._read(0, offset, fresh=True) != self._pages.array()[:offset].tobytes():
            raise self._mismatch("its header has changed")
        return [(0, self._header.blocks)]

    def transfers(self, ranges: Sequence[tuple[int, int]]) -> list[Transfer[int]]:
        """Plan the fetching of some runs of blocks, which rise. Each gives how many it stored."""
        preview, self.preview = self.preview, b""
        previewed = len(preview) // BLOCK_BYTES
        starts, stops = np.maximum(np.array(ranges, np.int64).reshape(-1, 2), previewed).T
        is_wanted, most = starts < stops, CONNECTIONS // 2
        runs = joined(starts[is_wanted], stops[is_wanted], most, _WIDEST_GAP_BYTES // BLOCK_BYTES)
        # Readahead makes long runs five times as quick to write, but would fill the holes.
        is_bulk = sum(end - first for first, end in runs) > len(runs) * _MOST_REQUEST_BLOCKS
        self._pages.set_readahead(is_bulk)
        sums = [
            Transfer(partial(self._fetch_sums, *run))
            for run in self._lacking_sums([(0, previewed), *runs], most)
        ]
        blocks = [
            Transfer(partial(self._fetch, first, min(end, first + _MOST_REQUEST_BLOCKS), sums))
            for start, end in runs
            for first in range(start, end, _MOST_REQUEST_BLOCKS)
        ]
        if previewed:
            blocks.append(
                Transfer(partial(self._store, 0, preview[: previewed * BLOCK_BYTES], sums))
            )
        return sums + blocks

    def _lacking_sums(self, runs: list[tuple[int, int]], most: int) -> list[tuple[int, int]]:
        """Return the runs of blocks whose checksums are to be fetched."""
        if self._head.version == 1:  # where only the digest ties them to the header
            runs = [(0, len(self._sums))]
        spans = [np.arange(a // _PIECE_BLOCKS, -(-b // _PIECE_BLOCKS)) for a, b in runs]
        pieces = np.concatenate(spans)
        pieces = pieces[~self._has_piece[pieces]]
        found = joined(pieces, pieces + 1, most, _WIDEST_GAP_BYTES // (4 * _PIECE_BLOCKS))
        return [(a * _PIECE_BLOCKS, min(b * _PIECE_BLOCKS, len(self._sums))) for a, b in found]

    def _fetch_sums(self, first: int, end: int) -> int:
        offset = self._header.table_offset
        self._keep_sums(first, self._read(offset + 4 * first, offset + 4 * end))
        return 0

    def _keep_sums(self, first: int, data: bytes) -> None:
        sums = np.frombuffer(data, "<u4")
        if self._head.version == 1 and content_digest(self._header, sums, 0) != self._head.digest:
            raise self._mismatch("its header and checksums do not match its digest")
        self._sums[first : first + len(sums)] = sums
        self._has_piece[first // _PIECE_BLOCKS : -(-(first + len(sums)) // _PIECE_BLOCKS)] = True

    def _fetch(self, first: int, end: int, sums: Iterable[Transfer[int]]) -> int:
        offset = self._header.body_offset
        stop = min(offset + end * BLOCK_BYTES, self._header.table_offset)
        return self._store(first, self._read(offset + first * BLOCK_BYTES, stop), sums)

    def _store(self, first: int, data: bytes, sums: Iterable[Transfer[int]]) -> int:
        content = np.frombuffer(data, np.uint8)
        found = np.empty(-(-len(data) // BLOCK_BYTES), np.uint32)
        kernels.checksum_blocks(content, found, 1)
        found ^= np.uint32(self._head.key)
        for transfer in sums:
            transfer.result()
        if len(wrong := np.flatnonzero(found != self._sums[first : first + len(found)])):
            place = self._header.body_offset + (first + int(wrong[0])) * BLOCK_BYTES
            raise self._mismatch(f"the block at byte {place:,} does not match its checksum")
        self._body[first * BLOCK_BYTES :][: len(data)] = content
        self._stored_sums[first : first + len(found)] = found
        if self._pages.faulted():
            cause = "the cache could not be written; make room there, and open the index again"
            raise OSError(errno.ENOSPC, cause, self.copies.folder)
        return len(found)

    def _read(self, start: int, stop: int, *, fresh: bool = False) -> bytes:
        try:
            data = self.address.read(start, stop, fresh=fresh).data
        except FileNotFoundError:
            raise self._replaced("is no longer there") from None
        if len(data) != stop - start:
            raise self._mismatch(f"it ends before byte {stop:,}")
        return data

    def _mismatch(self, cause: str) -> FormatError:
        """Return the error for bytes that are not the file's, after asking what is there now."""
        self._has_piece[:] = False  # they may be another file's
        try:
            if self.address.read(0, PREFIX_BYTES, fresh=True).data == self._head.prefix:
                return damaged(repr(self.address.shown), cause)
        except FileNotFoundError:
            return self._replaced("is no longer there")
        return self._replaced("has been replaced since it was opened")

    def _replaced(self, cause: str) -> ReplacedError:
        return ReplacedError(f"{self.address.shown!r} {cause}; tree.latest() opens any new version")


def fetch(
    wanted: Iterable[tuple[Copy, int, int]], report: Callable[[float], object] = lambda share: None
) -> None:
    """Fetch runs of blocks side by side, each copy's in rising order, and report the share done."""
    ranges: dict[Copy, list[tuple[int, int]]] = {}
    for copy, first, end in wanted:
        ranges.setdefault(copy, []).append((first, end))
    if not ranges:
        return
    copies = next(iter(ranges)).copies
    total, done = sum(end - first for own in ranges.values() for first, end in own), 0
    if total > _MOST_REQUEST_BLOCKS and os.path.isdir(copies.folder):
        system.require_space(copies.folder, sum(x.lacking_bytes(own) for x, own in ranges.items()))
    for count in side_by_side([x for copy, own in ranges.items() for x in copy.transfers(own)]):
        done += count
        report(min(1, done / total))
    copies.note_growth(done * BLOCK_BYTES)
