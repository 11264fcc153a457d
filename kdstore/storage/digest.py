"""Computes a file's digest. It is apart because hashlib loads OpenSSL, which readers can avoid."""

import hashlib

import numpy as np

from kdstore.storage.header import Header
from kdstore.support.arrays import Array

_STEP_CHECKSUMS = 1 << 14


def content_digest(header: Header, stored_checksums: Array, key: int) -> bytes:
    digest = hashlib.sha256(header.packed)
    for start in range(0, len(stored_checksums), _STEP_CHECKSUMS):
        stored = stored_checksums[start : start + _STEP_CHECKSUMS]
        digest.update((stored ^ np.uint32(key) if key else stored).data)
    return digest.digest()
