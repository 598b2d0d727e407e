"""A cache that fails the build itself is the worker's fault."""

import os
import subprocess

import pytest

from tests.support.processes import free_port, pchwatch, pchwatch_json
from tests.support.tools import tool
from tests.triage.samples import read


def log_of(tmp_path, cache, tool_name="ninja", compiler="gcc", **variables):
    (tmp_path / "a.c").write_text("int a;\n")
    command = f"{tool(cache)} {compiler} -c a.c -o"
    edges = "".join(f"build {n}.o: cc\n" for n in "ab")
    (tmp_path / "build.ninja").write_text(f"rule cc\n  command = {command} $out\n{edges}")
    (tmp_path / "Makefile").write_text(f"all: a.o b.o\na.o b.o: ; {command} $@\n")
    env = {name: value for name, value in os.environ.items() if name != "XDG_RUNTIME_DIR"}
    done = subprocess.run(
        [tool(tool_name), "-j1", "-k", *["0"] * (tool_name == "ninja")],
        cwd=tmp_path,
        env=env | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert done.returncode
    return done.stdout.replace(b"make: Target 'all' not remade because of errors.\n", b"")


@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
@pytest.mark.parametrize(
    "variables",
    [
        {"CCACHE_DIR": "/dev/null/cache"},
        {"CCACHE_TEMPDIR": "/proc"},
        {"CCACHE_LOGFILE": "/dev/null/log"},
        {"CCACHE_REMOTE_STORAGE": "unheard-of://host"},
    ],
    ids=str,
)
def test_ccache_cannot_use_its_files_or_its_store(tmp_path, ccache, variables):
    for name in ("ninja", "make"):
        log = log_of(tmp_path, ccache, name, **variables)
        report = read(log)
        assert (report.fault, report.pch_failure) == ("worker", False), log
        assert [(e.kind, e.field, e.count, e.stale) for e in report.findings] == [
            ("cache-failed", "ccache", 2, False)
        ]
    assert read(log + b"a.c:1:1: error: expected ';'\n").fault == "mixed"


def test_sccache_cannot_reach_its_store(tmp_path, sccache):
    store = {"SCCACHE_WEBDAV_ENDPOINT": f"http://127.0.0.1:{free_port()}", "no_proxy": "127.0.0.1"}
    (log := tmp_path / "log").write_bytes(log_of(tmp_path, "sccache", **sccache.variables, **store))
    status, report = pchwatch_json("triage", log)
    assert (status, report["fault"], report["other_errors"]) == (1, "worker", 0), log.read_text()
    assert "its compiler cache failed" in pchwatch("triage", log).stdout


def test_sccache_gives_its_reason_in_later_lines():
    lines = b"sccache: error: failed to execute compile\nsccache: caused by: %s\n"
    lost = (
        b"Failed to send data to or receive data from server\nsccache: caused by: IO error: reset"
    )
    assert read(lines % lost).fault == "worker"
    assert read(lines % b"Compiler not supported").fault == "unclear"


def test_what_a_change_can_cause_is_not_blamed_on_the_worker(tmp_path):
    report = read(log_of(tmp_path, "ccache", compiler="no-such-compiler"))
    assert (report.fault, report.findings[0].kind) == ("unclear", "cache-error")
    quoted = b'echo "ccache: error: Failed to create directory"\nsrc/ccache: error: bad\n'
    assert read(quoted).fault is None
