"""A whole fleet on loopback: Redis, the hub, a Celery worker, and three agents on real trees.

Ctrl-C stops them all and removes their files.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from tests.support import lab
from tests.support.processes import PCHWATCH, PCHWATCH_HUB, Process, free_port, wait_for

# worker: (builder, owner, compiler, the state of its tree)
WORKERS = {
    "linux-1": ("clang-release", "toolchain-team", "clang++", lab.healthy),
    "linux-2": ("clang-asserts", "codegen-team", "clang++", lab.revert),
    "linux-3": ("gcc-release", "ports-team", "g++", lab.silent_gcc),
}
PROGRAMS = ("redis-server", "cmake", "ninja", "ccache", "clang++", "g++")
USUAL_PORT = 9418


class Fleet:
    def __init__(self, directory: Path, stack: contextlib.ExitStack) -> None:
        self._directory = directory
        self._stack = stack
        self._processes: dict[str, Process] = {}

    def start_hub(self, port: int) -> str:
        redis_port, url = free_port(), f"http://127.0.0.1:{port}"
        os.environ["PCHWATCH_REDIS"] = f"redis://127.0.0.1:{redis_port}/0"
        self._start(
            "redis",
            *(
                "redis-server",
                "--bind",
                "127.0.0.1",
                "--port",
                redis_port,
                "--dir",
                self._directory,
            ),
            *("--save", "", "--appendonly", "yes", "--appendfsync", "always"),
        )
        self._start("api", PCHWATCH_HUB, "serve", "--listen", f"127.0.0.1:{port}")
        wait_for(lambda: self.check() or get(f"{url}/readyz"), "the hub")
        self._start("celery", PCHWATCH_HUB, "worker")
        return url

    def start_agent(self, worker: str, url: str) -> None:
        builder, owner, compiler, scenario = WORKERS[worker]
        tree = lab.Tree(self._directory / worker / builder, compiler)
        scenario(tree)
        self._start(
            worker,
            *(PCHWATCH, "watch", tree.out, "--hub", url, "--allow-remote-invalidate"),
            *("--worker", worker, "--owner", owner, "--state-dir", tree.root.parent / "state"),
            PCHWATCH_TOKEN=token(worker, "agent"),
        )

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.popen.poll() is not None:
                sys.exit(f"fleet: {name} has stopped:\n{process.output[-2000:]}")

    def _start(self, name: str, *command: object, **env: str) -> None:
        self._processes[name] = Process(command, self._directory / f"{name}.log", env)
        self._stack.callback(self._processes[name].stop)


def token(name: str, role: str) -> str:
    command = [PCHWATCH_HUB, "token", "add", name, "--role", role]
    return subprocess.check_output(command, text=True).strip()


def get(url: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read()


def usual_port() -> int:
    try:
        socket.create_server(("127.0.0.1", USUAL_PORT)).close()
    except OSError:
        return free_port()
    return USUAL_PORT


def run(port: int) -> None:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pchwatch-fleet-")))
        fleet = Fleet(directory, stack)
        print("Starting the hub, and building three sample trees ...", flush=True)
        url = fleet.start_hub(port)
        for worker in WORKERS:
            fleet.start_agent(worker, url)
        admin = token("demo", "admin")

        def has_all_reported() -> bool:
            fleet.check()
            return get(f"{url}/metrics").count(b'verdict="stale"') == len(WORKERS)

        wait_for(has_all_reported, "the agents' reports")
        pchwatch = shlex.quote(PCHWATCH)
        print(
            f"\nThe hub is at {url}/ (metrics at /metrics); the logs are in {directory}\n"
            "Two workers have a poisoned cache. Sign in with this token, or in another shell:\n\n"
            f"  export PCHWATCH_TOKEN={admin}\n"
            f"  {pchwatch} status --hub {url}\n"
            f"  {pchwatch} invalidate --hub {url} --worker linux-2 --wait\n\n"
            "Ctrl-C stops everything.",
            flush=True,
        )
        while True:
            time.sleep(0.5)
            fleet.check()


def interrupt(*_: object) -> None:
    """Once: a second signal, such as make passes on, must not cut the clean-up short."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.fleet", description=__doc__)
    parser.add_argument(
        "--port", type=int, help=f"the hub's (default: {USUAL_PORT}, if it is free)"
    )
    port = parser.parse_args().port
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        sys.exit(f"fleet: needs {', '.join(missing)}; `scripts/install-tools fleet` installs them")
    for name in [name for name in os.environ if name.startswith(("PCHWATCH_", "CCACHE_", "MAKE"))]:
        del os.environ[name]
    os.environ["PCHWATCH_CONFIG"] = os.devnull
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, interrupt)
    try:
        run(port or usual_port())
    except KeyboardInterrupt:
        print("\nStopped.")


if __name__ == "__main__":
    main()
