import os
import shutil
import subprocess

import pytest

from pchwatch.caches.ccache.cache import Ccache
from pchwatch.util.masking import store_names
from tests.support import lab
from tests.support.processes import wait_for


def test_each_ccache_on_the_host_reports_its_own_counters(make_tree, watch, tmp_path):
    old, new = make_tree(name="old"), make_tree(name="new", ccache="ccache-4.14")
    for tree in (old, new):
        lab.healthy(tree)
        subprocess.run([tree.ccache, "-d", tree.root / "ccache", "-M", "2M"], check=True)
    assert old.configure().build()
    env = {**os.environ, "CCACHE_DIR": str(new.root / "ccache")}
    subprocess.run([new.ccache, new.cxx, "-E", new.src / "main.cpp"], env=env, check=True)
    subprocess.run([new.ccache, "no-such-compiler", "-c", "x.c"], env=env)
    agent = watch(tmp_path, "--rescan", "0.2")
    agent.wait_for_metric("cache_up", 2, kind="ccache")
    names = ("hits_total", "misses_total", "uncacheable_total", "evictions_total", "limit_bytes")

    def counters(tree):
        return [agent.metric(f"cache_{name}", cache=str(tree.root / "ccache")) for name in names]

    assert counters(old) == [2, 2, 0, 0, 2_000_000]
    assert counters(new) == [0, 2, 1, 0, pytest.approx(2e6, rel=0.05)]
    assert 0 < agent.metric("cache_size_bytes", cache=str(old.root / "ccache")) < 2 << 20
    subprocess.run([old.ccache, "-d", old.root / "ccache", "-M", "1k", "-c"], check=True)
    assert old.configure().build()
    wait_for(lambda: counters(old)[3] > 0, "an eviction")
    shutil.rmtree(old.out)
    agent.wait_for_metric("pchs", 1)
    assert counters(old)[0] == 2, "a cache outlasts the tree that named it"


def test_sccache_is_asked_only_while_its_server_runs(make_tree, watch, sccache, tmp_path):
    tree = sccache.use_in(make_tree("g++"))
    lab.healthy(tree)
    assert tree.configure().build()
    agent = watch(tree.out)
    agent.wait_for_metric("cache_up", 1, kind="sccache")
    assert agent.metric("cache_hits_total") == agent.metric("cache_misses_total") == 2
    assert agent.metric("cache_size_bytes") > 0
    agent.process.stop()
    sccache.ask("--stop-server")
    wait_for(lambda: not sccache.is_running)
    lab.healthy(make_tree(name="with-ccache"))
    agent = watch(tmp_path)
    agent.wait_for_metric("cache_up", 1, kind="ccache")
    assert agent.metric("cache_up", kind="sccache") is None
    assert not sccache.is_running


def test_a_shared_store_is_named_without_what_is_secret_or_differs_between_machines():
    setting = "redis://u:p%40@host:1/0|read-only https://h/c/?token=x|bearer-token=y file:/mnt/c"
    assert store_names(setting) == ("redis://host:1/0", "https://h/c", "file:/mnt/c")
    assert store_names("http://u:a@b@h/c header=Authorization=basic:x read-only") == ("http://h/c",)


def test_a_key_from_the_hub_cannot_name_another_file(tmp_path):
    (cache := tmp_path / "cache").mkdir()
    (victim := tmp_path / ("x" * 38)).touch()
    assert not Ccache.drop_copies(str(cache), [f"..../{victim.name}", f"..{victim}", ""])
    assert victim.exists()
