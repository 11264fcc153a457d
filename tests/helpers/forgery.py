"""Files that are malformed, but whose checksums are right."""

import hashlib
import struct

import msgpack
import numpy as np

from kdstore._native import kernels


class Forgery:
    """A file taken apart, to be changed and put together again with valid checksums."""

    def __init__(self, content):
        length = struct.unpack_from("<I", content, 12)[0]
        self.header = msgpack.unpackb(content[52 : 52 + length])
        self.body = np.frombuffer(content, np.uint8, self.header["body_bytes"], 4096).copy()

    def section(self, name, dtype):
        offset, size = self.header["sections"][name]
        return self.body[offset : offset + size].view(dtype)

    def write(self, path, packed=None, version=2):
        packed = msgpack.packb(self.header) if packed is None else packed
        body = self.body.tobytes()
        sums = np.array(
            [kernels.crc32c(body[at : at + 4096]) for at in range(0, len(body), 4096)], "<u4"
        )
        digest = hashlib.sha256(packed + sums.tobytes()).digest()
        table = (sums ^ np.frombuffer(digest, "<u4")[0] * np.uint32(version > 1)).tobytes()
        start = b"\x89KDS\r\n\x1a\n" + struct.pack("<II", version, len(packed)) + digest
        head = start + struct.pack("<I", kernels.crc32c(start + packed)) + packed
        path.unlink()
        path.write_bytes(head + bytes(-len(head) % 4096) + body + table)
        return path
