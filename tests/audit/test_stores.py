"""A cure reaches a remote store, and a store or a cache that takes nothing costs little."""

import contextlib
import os
import shlex
import socket
import subprocess

import pytest

from tests.support.processes import PCHWATCH
from tests.support.tools import long, tool


def on_worker(tmp_path, name, store):
    return {
        "CCACHE_DIR": str(tmp_path / name),
        "CCACHE_REMOTE_STORAGE": store,
        "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
    }


@pytest.mark.parametrize(
    ("ccache", "kind"),
    [
        *[("ccache", "http"), ("ccache-4.9", "file"), ("ccache-4.14", "file")],
        *[long("ccache", "file"), long("ccache-4.9", "http"), long("ccache-4.14", "http")],
    ],
)
@pytest.mark.alike
def test_a_cure_reaches_a_new_worker(small, tmp_path, http_store, ccache, kind):
    attribute = " @update-mtime=true" if ccache == "ccache-4.14" else "|update-mtime=true"
    store = http_store if kind == "http" else f"file://{tmp_path}/store{attribute}"
    tree = small(launcher=tool(ccache))
    assert tree.build(env=on_worker(tmp_path, "first", store))
    tree.write("override/limit.h", "#define LIMIT 20\n")
    assert tree.clean().build(env=on_worker(tmp_path, "second", store)) and tree.output() == "10"
    assert tree.clean().run(env=on_worker(tmp_path, "first", store))
    assert "pchwatch: repaired" in tree.log, tree.log
    assert tree.clean().build(env=on_worker(tmp_path, "third", store)) and tree.output() == "20"


def test_a_frozen_store_is_not_waited_for_with_each_object(small, tmp_path):
    tree, objects = small(launcher=tool("ccache")), 8
    for number in range(objects - 1):
        tree.write(f"more{number}.cpp", f'#include "limit.h"\nint more{number} = LIMIT;\n')
    assert tree.build(env=on_worker(tmp_path, "cache", ""))
    tree.write("override/limit.h", "#define LIMIT 20\n")
    with socket.create_server(("127.0.0.1", 0), backlog=100) as frozen:
        store = f"redis://127.0.0.1:{frozen.getsockname()[1]}|operation-timeout=200"
        one_core = (tool("taskset"), "-c", min(os.sched_getaffinity(0)), PCHWATCH, "run", "--")
        assert tree.clean().build(*one_core, env=on_worker(tmp_path, "cache", store))
        frozen.setblocking(False)
        waits = 0
        with contextlib.suppress(BlockingIOError):
            while not frozen.accept()[0].close():
                waits += 1
    assert (tree.output(), waits, tree.log.count("did not answer in time")) == ("20", 1, objects)


def test_a_cache_on_a_read_only_mount_still_gives_a_right_tree(small, tmp_path):
    box = [tool("unshare"), "--user", "--map-root-user", "--mount"]
    if subprocess.run([*box, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no user namespaces")
    tree, cache = small().shadowed().clean(), shlex.quote(str(tmp_path / "ccache"))
    mounting = f'mount --bind {cache} {cache} && mount -o remount,bind,ro {cache} && "$@"'
    step = (*box, "sh", "-c", mounting, "sh", PCHWATCH, "run", "--")
    assert tree.build(*step, env={"CCACHE_TEMPDIR": str(tmp_path / "temporary")}), tree.log
    assert tree.output() == "20" and "the cache is read-only" in tree.log
