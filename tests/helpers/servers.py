"""Servers on this machine: one of our own that can misbehave, nginx, and moto's S3."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

import pytest


class Request(NamedTuple):
    path: str
    query: str
    start: int
    stop: int
    headers: Message


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        request = Request(unquote(path), query, start, last + 1, self.headers)
        self.server.requests.append(request)
        if not self.server.mischief(self, request):
            self.answer(request)

    def answer(self, request, change=lambda data: data, **headers):
        file = self.server.folder / request.path.lstrip("/")
        if not file.is_file():
            return self.reply(404)
        with file.open("rb") as content:
            size = os.fstat(content.fileno()).st_size
            data = os.pread(content.fileno(), request.stop - request.start, request.start)
        if not data:
            return self.reply(416)
        span = f"bytes {request.start}-{request.start + len(data) - 1}/{size}"
        headers = {"Content_Range": span, "Content_Length": len(data)} | headers
        return self.reply(206, change(data), **headers)

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)
        return True

    def hang_up(self):
        self.close_connection = True
        return True

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Serves ranges of a folder's files. `mischief` may answer first, and then returns True."""

    request_queue_size, block_on_close = 256, False

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.requests, self.url = folder, [], f"http://127.0.0.1:{self.server_port}"
        self.mischief = lambda handler, request: False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def taken(self):
        """Return the requests since the last call."""
        requests, self.requests = self.requests, []
        return requests

    def handle_error(self, *_):
        pass  # clients hang up

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _running(command, port):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                assert process.poll() is None, f"{command} has ended"
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield
        finally:
            process.kill()


@contextmanager
def nginx(home, root, settings="", certificate=None):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("nginx is not installed")
    port, kinds = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    if certificate:
        settings += f"ssl_certificate {certificate}; ssl_certificate_key {certificate};"
    home.mkdir(exist_ok=True)
    (home / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid {home}/pid; events {{}}
        http {{
            access_log off; {"".join(f"{x}_temp_path {home};" for x in kinds)}
            server {{
                listen 127.0.0.1:{port} {"ssl" * bool(certificate)}; root {root}; {settings}
            }}
        }}"""
    )
    with _running([program, "-e", home / "errors", "-p", home, "-c", "nginx.conf"], port):
        yield f"http{'s' * bool(certificate)}://127.0.0.1:{port}"


@contextmanager
def s3():
    pytest.importorskip("moto")
    port = free_port()
    with _running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port):
        yield f"http://127.0.0.1:{port}"
