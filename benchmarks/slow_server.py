"""A static server on this machine that delays each reply, and tells what it has been asked for.

It runs as a process of its own: python -m benchmarks.slow_server FOLDER SECONDS
"""

import asyncio
import json
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple


class Traffic(NamedTuple):
    round_trips: int
    requests: int
    size: int  # of the replies' bodies


class Server(NamedTuple):
    url: str

    def traffic(self) -> Traffic:
        """Return what has passed since the last call."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        requests = sorted(json.load(direct.open(f"{self.url}/log")))
        chains: list[tuple[float, int]] = []
        for start, end, _ in requests:
            longest = max((length for ended, length in chains if ended <= start), default=0)
            chains.append((end, longest + 1))
        longest = max((length for _, length in chains), default=0)
        return Traffic(longest, len(requests), sum(size for *_, size in requests))


@contextmanager
def serving(folder: Path, delay: float) -> Iterator[Server]:
    command = [sys.executable, "-m", __name__, str(folder), str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Server(f"http://127.0.0.1:{int(process.stdout.readline())}")
        finally:
            process.kill()


async def _serve(folder: Path, delay: float) -> None:
    log: list[list[float]] = []

    async def answer(request: str, writer: asyncio.StreamWriter) -> None:
        def begin(status: int, size: int, more: str = "") -> None:
            writer.write(f"HTTP/1.1 {status} -\r\nContent-Length: {size}\r\n{more}\r\n".encode())

        (method, path), start = request.split()[:2], time.monotonic()
        if path == "/log":
            begin(200, len(text := json.dumps(log).encode()))
            log.clear()
            return writer.write(text)
        await asyncio.sleep(delay)
        log.append(entry := [start, time.monotonic(), 0])
        if not (file := folder / path.lstrip("/")).is_file():
            return begin(404, 0)
        first, end, size = 0, (size := file.stat().st_size), size
        if asked := re.search(r"(?i)\nrange: bytes=(\d+)-(\d*)", request):
            first, end = int(asked[1]), min(size, int(asked[2] or size) + 1)
            begin(206, end - first, f"Content-Range: bytes {first}-{end - 1}/{size}\r\n")
        else:
            begin(200, size, "Accept-Ranges: bytes\r\n")
        if method == "GET":
            entry[2] = end - first
            with file.open("rb") as content:
                loop = asyncio.get_running_loop()
                await loop.sendfile(writer.transport, content, first, end - first)

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                await answer((await reader.readuntil(b"\r\n\r\n")).decode(), writer)
        writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=512)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1]), float(sys.argv[2])))
