import http.server
import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest

from tests.support import rows
from tests.support.lab import Tree
from tests.support.processes import Process, free_port, wait_for
from tests.support.sccache import Sccache
from tests.support.tools import tool

# Many images set this, and each command that a test starts would then compile our source anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Started in the background or under nohup, we ignore these, and so would all that the tests start.
for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

_A_FOLDER = (
    b'<multistatus xmlns="DAV:"><response><href>/</href><propstat><prop><getlastmodified>'
    b"Thu, 01 Jan 2026 00:00:00 GMT</getlastmodified><resourcetype><collection/></resourcetype>"
    b"</prop><status>HTTP/1.1 200 OK</status></propstat></response></multistatus>"
)


_OF_A_CI = ("GITHUB_", "CI_", "BUILDKITE_", "JOB_NAME")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in list(rows.repeating(items)):
        item.add_marker(pytest.mark.long)


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    """No test sees the developer's ledger, settings or compiler cache."""
    for name in list(os.environ):
        if name.startswith(("PCHWATCH_", "CCACHE_", "SCCACHE_", "MAKE", "MFLAGS", *_OF_A_CI)):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PCHWATCH_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("PCHWATCH_CONFIG", os.devnull)
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "default-ccache"))


@pytest.fixture
def spawn(tmp_path):
    """Start background processes that end with the test. A failed test shows their output."""
    started = []

    def start(*command, **options):
        log = tmp_path / f"{len(started)}-{Path(command[0]).name}.log"
        started.append(Process(command, log, **options))
        return started[-1]

    start.started = started
    yield start
    for process in reversed(started):
        process.stop()
        print(f"--- {' '.join(process.command)}\n{process.output[-4000:]}")


@pytest.fixture
def make_tree(tmp_path):
    """An empty lab tree on the named real tools. Pass it to a scenario of tests.support.lab."""

    def make(cxx="clang++", generator="Ninja", ccache="ccache", name="tree", **options):
        tool("cmake")
        tool("ninja" if generator.startswith("Ninja") else "make")
        return Tree(tmp_path / name, tool(cxx), ccache and tool(ccache), generator, **options)

    return make


@pytest.fixture
def sccache(tmp_path):
    """A private sccache, whose server is stopped after the test."""
    cache = Sccache(tool("sccache"), tmp_path / "sccache", free_port())
    yield cache
    cache.stop()


@pytest.fixture
def redis_store(spawn):
    """Starts a server with these options, and returns its URL."""

    def start(*options):
        port = free_port()
        where = ("--port", port, "--bind", "127.0.0.1", "--save", "")
        server = spawn(tool("redis-server"), *where, *options)
        wait_for(lambda: "Ready to accept" in server.output)
        return f"redis://127.0.0.1:{port}"

    return start


@pytest.fixture
def http_store():
    """Below /slow each answer takes its time, and below /STATUS each write gets that status."""
    held = {}

    class Store(http.server.BaseHTTPRequestHandler):
        def reply(self, status, body=b""):
            time.sleep(0.15 if "/slow/" in self.path else 0)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def do_GET(self):
            self.reply(*((200, held[self.path]) if self.path in held else (404,)))

        def do_HEAD(self):
            self.do_GET()

        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if refusal := re.match(r"/cache/(\d{3})/", self.path):
                return self.reply(int(refusal[1]))
            held[self.path] = body
            return self.reply(201)

        def do_PROPFIND(self):
            self.reply(207, _A_FOLDER)

        def do_DELETE(self):
            self.reply(404 if held.pop(self.path, None) is None else 204)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/cache"
        server.shutdown()
