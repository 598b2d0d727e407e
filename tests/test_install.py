"""What a user gets: the demonstration, and an installed copy outside the checkout."""

import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.support import lab
from tests.support.processes import free_port, metric, wait_for
from tests.support.tools import long, tool

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("programs", [("clang++", "ccache"), ("g++",)], ids=str)
def test_the_demonstration_works_with_whatever_is_at_hand(tmp_path, programs):
    for name in (*programs, "make", "cp", "env", "as", "ld"):
        (tmp_path / name).symlink_to(tool(name))
    command = [sys.executable, ROOT / "scripts/demo.py"]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "the worker's fault" in done.stdout
    assert ("flags-changed" in done.stdout) == ("ccache" in programs)
    assert ("cache now serves" in done.stdout) == ("ccache" in programs)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", long("git")])
def test_an_installed_copy_checks_watches_and_serves(make_tree, spawn, tmp_path, source):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    pip = [sys.executable, "-m", "pip"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    else:
        if not (ROOT / ".git").exists():
            pytest.skip("not a git checkout")
        tool("git")
        url = ROOT.as_uri().replace("file://", "git+file://localhost")
    install = [*pip, "--python", programs / "python", "install", "--no-compile"]
    install += ["-c", ROOT / "constraints.txt"]
    run(*install, f"pchwatch @ {url}", cwd=tmp_path)
    assert not list((tmp_path / "venv").rglob("celery")), "the agent is light"
    hub = subprocess.run([programs / "pchwatch-hub", "serve"], capture_output=True, text=True)
    assert (hub.returncode, "[hub]" in hub.stderr) == (2, True)

    tree = make_tree()
    lab.revert(tree)
    assert subprocess.run([programs / "pchwatch", "check", tree.out], cwd="/").returncode == 1
    address = f"127.0.0.1:{free_port()}"
    spawn(programs / "pchwatch", "watch", tree.out, "--metrics", address, cwd="/")
    wait_for(lambda: metric(f"http://{address}/metrics", "pchwatch_pchs", verdict="stale"))

    run(*install, f"pchwatch[hub] @ {url}", cwd=tmp_path)
    run(programs / "pchwatch-hub", "export", "grafana", cwd=tmp_path)
    assert len(list((tmp_path / "grafana").rglob("*.*"))) == 4
    assert "PchwatchStalePch" in run(programs / "pchwatch-hub", "export", "prometheus", cwd="/")
    port, address = free_port(), f"127.0.0.1:{free_port()}"
    spawn(tool("redis-server"), "--bind", "127.0.0.1", "--port", port, "--dir", tmp_path)
    redis = ["--redis", f"redis://127.0.0.1:{port}/0"]
    spawn(programs / "pchwatch-hub", "serve", *redis, "--listen", address, cwd="/")
    spawn(programs / "pchwatch-hub", "worker", *redis, cwd="/")
    wait_for(
        lambda: metric(f"http://{address}/metrics", "pchwatch_hub_last_task_timestamp_seconds")
    )
    token = run(programs / "pchwatch-hub", "token", "add", "reader", "--role", "viewer", *redis)
    page = urllib.request.Request(
        f"http://{address}/", headers={"Authorization": f"Bearer {token.strip()}"}
    )
    with urllib.request.urlopen(page) as response:
        assert b"<html" in response.read()
