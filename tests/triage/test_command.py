"""`pchwatch triage` as a user runs it: output, bad input, servers that misbehave, memory."""

import bz2
import gzip
import json
import lzma
import random
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from benchmarks.triage import long_line, measure, ordinary_output
from pchwatch.triage.fetching import FetchError, TooLarge, fetch
from pchwatch.triage.master import Master
from tests.support.processes import PCHWATCH, pchwatch, pchwatch_json
from tests.triage.samples import HEADER, PCH, STALE


def test_text_json_and_exit_status():
    done = pchwatch("triage", "-", input=STALE * 2)
    assert done.returncode == 1
    for words in ("worker's fault", "(2 errors)", PCH, HEADER, "was 900, now 912", "invalidate"):
        assert words in done.stdout
    status, report = pchwatch_json("triage", "-", input="a.cpp:1:1: error: oops\n")
    wanted = {"schema": 1, "pch_failure": False, "other_errors": 1, "builder": None, "findings": []}
    assert (status, {key: report[key] for key in wanted}) == (0, wanted)


def test_the_logs_text_stays_text_in_markdown():
    name = "``x` @everyone <img src=x> [a](b) #12 \x07.h"
    log = f"on builder `<b>` running on `@bot`\n{STALE.replace(HEADER, name)}error: `@a` <i>\n"
    lines = pchwatch("triage", "--markdown", "-", input=log).stdout.splitlines()
    assert "From builder `<b>` on worker `@bot`." in lines
    assert "- Input: ``` ``x` @everyone <img src=x> [a](b) #12 \\x07.h ```" in lines
    assert "- `` error: `@a` <i> ``" in lines


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (gzip.compress(b""), "empty"),
        (bytes(5000), "no text"),
        (Path(sys.executable).read_bytes(), "binary"),
        (random.Random(1).randbytes(5000), "binary"),
        (lzma.compress(STALE.encode()), "xz"),
        (bz2.compress(STALE.encode()), "bzip2"),
        (gzip.compress(STALE.encode())[:-9], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_log_is_refused(tmp_path, content, cause):
    (tmp_path / "log").write_bytes(content)
    done = pchwatch("triage", "--json", "log", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("pchwatch: log: ") and cause in done.stderr


def test_a_missing_file_or_a_directory_is_refused(tmp_path):
    for path, cause in ((tmp_path / "gone", "No such file"), (tmp_path, "Is a directory")):
        done = pchwatch("triage", path)
        assert done.returncode == 2 and f"{path}: {cause}" in done.stderr


def gzip_bomb():
    yield from [gzip.compress(b"compiling\n" * 2_000_000)] * 10
    yield gzip.compress(STALE.encode())


@pytest.mark.parametrize(
    "log",
    [
        pytest.param(lambda: ordinary_output(200_000_000), id="200 MB"),
        pytest.param(lambda: long_line(100_000_000), id="one 100 MB line"),
        pytest.param(gzip_bomb, id="gzip"),
        pytest.param(lambda: ordinary_output(1_000_000_000), id="1 GB", marks=pytest.mark.long),
    ],
)
def test_memory_stays_under_100_mb(tmp_path, log):
    path = tmp_path / "log"
    with path.open("wb") as file:
        file.writelines(log())
    run = measure([PCHWATCH, "triage", "--json", str(path)])
    path.unlink()
    assert json.loads(run.output)["fault"] == "worker"
    assert 1e6 < run.peak_bytes < 100e6


@pytest.fixture
def serve():
    """Start a loopback server that answers every request with `answer(handler)`."""
    servers = []

    def start(answer):
        handler = type("Handler", (BaseHTTPRequestHandler,), {"do_GET": answer})
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.02,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def reply(handler, body=b"", status=200, **headers):
    handler.send_response(status)
    for name, value in headers.items():
        handler.send_header(name.replace("_", "-"), value)
    handler.end_headers()
    handler.wfile.write(body)


def test_redirects_stay_on_the_server(serve):
    visits = []
    elsewhere = serve(lambda handler: (visits.append(handler.path), reply(handler, b"log")))

    def answer(handler):
        if handler.path == "/log":
            reply(handler, STALE.encode())
        else:
            target = {"/moved": "/log", "/loop": "/loop"}.get(handler.path, elsewhere)
            reply(handler, status=302, Location=target)

    url = serve(answer)
    assert pchwatch("triage", f"{url}/moved").returncode == 1
    assert pchwatch("triage", f"{url}/loop").returncode == 2
    for path in ("/away", "/#/builders/1/builds/1"):
        done = pchwatch("triage", url + path)
        assert done.returncode == 2 and "another server" in done.stderr
    assert visits == []


def test_a_download_that_breaks_off_gives_no_verdict(serve):
    url = serve(lambda handler: reply(handler, STALE.encode(), Content_Length="99999"))
    done = pchwatch("triage", url)
    assert (done.returncode, done.stdout) == (2, "") and "cut short" in done.stderr


def test_a_master_that_loses_a_part_of_an_answer_is_asked_again(serve):
    body = b'{"builders": [{"builderid": 1, "name": "x86"}]}'
    length = {"Content_Length": str(len(body))}
    answers = [
        lambda handler: reply(handler, **length),
        lambda handler: handler.wfile.write(body),
        lambda handler: None,
        lambda handler: reply(handler, body, **length),
    ]
    master = Master(serve(lambda handler: answers.pop(0)(handler)))
    assert master.one("builders/1")["name"] == "x86"

    with pytest.raises(FetchError, match="cut short"):
        Master(serve(lambda handler: reply(handler, **length))).one("builders/1")


def test_a_password_in_a_url_is_refused_and_not_shown(serve):
    done = pchwatch("triage", serve(reply).replace("//", "//me:hunter2@"))
    assert done.returncode == 2 and "password" in done.stderr and "hunter2" not in done.stderr


def test_a_master_is_never_hung_up_on_for_too_long_an_answer(serve, monkeypatch):
    monkeypatch.setattr("pchwatch.triage.master._MAX_JSON_BYTES", 1000)
    written = threading.Event()

    def answer(handler):
        reply(handler, bytes(32 << 20), Content_Length=str(32 << 20))
        written.set()

    with pytest.raises(TooLarge):
        Master(serve(answer)).page("builds")
    assert written.wait(30)


def test_reads_are_bounded_in_time_and_size(serve):
    def endless(handler):
        reply(handler)
        while True:
            handler.wfile.write(b"x" * 100)
            time.sleep(0.01)

    url = serve(endless)
    with pytest.raises(TooLarge):
        list(fetch(url, max_bytes=1000, timeout=60, deadline=60))
    with pytest.raises(FetchError, match="no complete answer"):
        list(fetch(url, max_bytes=10**9, timeout=60, deadline=0.2))
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(FetchError, match="timed"):
        Master(f"http://127.0.0.1:{mute.getsockname()[1]}", timeout=0.2).page("builds")


@pytest.mark.parametrize(
    "body", [b"", b"[]", b'{"builds": 3}', b'{"builds": [{"buildid": "1"}]}', b"[" * 5000]
)
def test_an_answer_that_is_not_buildbots_is_an_error(serve, body):
    with pytest.raises(FetchError, match="not Buildbot's list of builds"):
        Master(serve(lambda handler: reply(handler, body))).page("builds")


def test_requests_keep_their_distance(serve):
    master = Master(serve(lambda handler: reply(handler, b'{"builds": []}')), min_interval=0.1)
    began = time.monotonic()
    assert [master.page("builds") for _ in range(4)] == [[]] * 4
    assert time.monotonic() - began >= 0.3
