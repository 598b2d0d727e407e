"""A whole fleet on loopback: Redis, the hub, a Celery worker, and agents on real trees.

Ctrl-C stops them all and removes their files.
"""

import argparse
import contextlib
import json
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
from collections.abc import Callable
from pathlib import Path

from pchwatch.protocol import wire
from scripts import sample_builds
from scripts.sample_tree import SampleTree

PROGRAMS = ("redis-server", "ninja", "ccache", "g++")
USUAL_PORT = 9418
PCHWATCH, PCHWATCH_HUB = (Path(sys.executable).with_name(n) for n in ("pchwatch", "pchwatch-hub"))
PATIENCE_SECONDS = 120
SILENT_AFTER_SECONDS = 8
# worker: its builder, its owner, and the state in which it is to be seen
WORKERS = {
    "linux-1": ("gcc-release", "toolchain-team", "stale"),
    "linux-2": ("gcc-release", "codegen-team", "stale"),
    "linux-3": ("gcc-ports", "ports-team", "stale"),
    "linux-4": ("gcc-nightly", "toolchain-team", "ok"),
    "linux-5": ("gcc-arm", "ports-team", "silent"),
}
STORY = """\
  linux-1, linux-2  have the same stale PCH, from a store that they share
  linux-3           has a wrong object, since a new header hides an old one
  linux-4           loses hits to a flag that changes in each build
  linux-5           has an agent that has gone silent
  sample-runners    has four weeks of made-up builds, for /pipelines and /stores"""


class Fleet:
    def __init__(self, directory: Path, stack: contextlib.ExitStack, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._directory = directory
        self._stack = stack
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._redis_port = free_port()
        os.environ["PCHWATCH_REDIS"] = f"redis://127.0.0.1:{self._redis_port}/0"
        os.environ["PCHWATCH_SILENT_AFTER"] = str(SILENT_AFTER_SECONDS)
        redis = ("--bind", "127.0.0.1", "--port", self._redis_port, "--dir", directory)
        self._start("redis", "redis-server", *redis, "--save", "", "--appendonly", "yes")
        self._start("api", PCHWATCH_HUB, "serve", "--listen", f"127.0.0.1:{port}")
        self.wait_for("the hub", lambda: self._call("/readyz", ""))
        self._start("celery", PCHWATCH_HUB, "worker")
        self.admin = token("demo", "admin")

    def tree(self, worker: str, shares_a_store: bool = False) -> SampleTree:
        store = f"redis://127.0.0.1:{self._redis_port}/1" if shares_a_store else ""
        return SampleTree(self._directory / worker / WORKERS[worker][0], store)

    def state_of(self, worker: str) -> tuple[object, ...]:
        return "--state-dir", self._directory / worker / "state"

    def start_agent(self, worker: str) -> None:
        builder, owner, _ = WORKERS[worker]
        self._start(
            worker,
            *(PCHWATCH, "watch", self._directory / worker / builder, "--rescan", 2),
            *("--hub", self.url, "--worker", worker, "--owner", owner),
            *("--allow-remote-invalidate", *self.state_of(worker)),
            PCHWATCH_TOKEN=token(worker, "agent"),
        )

    def stop_agent(self, worker: str) -> None:
        stop(self._processes.pop(worker))

    def workers(self) -> dict[str, dict]:
        found = json.loads(self._call("/api/v1/fleet", self.admin))["workers"]
        return {each["worker"]: each for each in found}

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self.check()
            with contextlib.suppress(OSError):
                if condition():
                    return
            time.sleep(0.2)
        sys.exit(f"fleet: gave up waiting for {what}")

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                said = (self._directory / f"{name}.log").read_text(errors="replace")
                sys.exit(f"fleet: {name} has stopped:\n{said[-2000:]}")

    def report_sample_builds(self) -> None:
        route = wire.worker_route(sample_builds.WORKER, "builds")
        secret = token(sample_builds.WORKER, "agent")
        for each in sample_builds.sample_builds(time.time()):
            self._call(route, secret, wire.encode(each))

    def _call(self, path: str, secret: str, body: bytes | None = None) -> bytes:
        request = urllib.request.Request(
            self.url + path, body, {"Authorization": f"Bearer {secret}"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read()

    def _start(self, name: str, *command: object, **variables: str) -> None:
        with (self._directory / f"{name}.log").open("wb") as log:
            self._processes[name] = process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | variables,
                start_new_session=True,
            )
        self._stack.callback(stop, process)


def stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def token(name: str, role: str) -> str:
    command = [PCHWATCH_HUB, "token", "add", name, "--role", role]
    return subprocess.check_output(command, text=True).strip()


def free_port(wanted: int = 0) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return probe.getsockname()[1]
    except OSError:
        if not wanted:
            raise
        return free_port()


def populate(fleet: Fleet) -> None:
    fleet.tree("linux-5").clean_build()
    fleet.start_agent("linux-5")
    fleet.wait_for("a first report", lambda: "linux-5" in fleet.workers())
    fleet.stop_agent("linux-5")
    fleet.report_sample_builds()

    sharing = [fleet.tree(worker, shares_a_store=True) for worker in ("linux-1", "linux-2")]
    sharing[0].clean_build()
    for tree in sharing:
        tree.set_limit("TOP")
        tree.clean_build()

    shadowed = fleet.tree("linux-3")
    shadowed.clean_build()
    shadowed.write("override/base.h", "constexpr int base = 2;\n")
    shadowed.clean_build()

    nightly = fleet.tree("linux-4")
    for stamp in (1, 1, 1, 2, 3):
        recorded = (PCHWATCH, "run", *fleet.state_of("linux-4"), "--")
        nightly.clean_build(f"-DBUILD_NUMBER={stamp}", recorded)

    for worker in list(WORKERS)[:-1]:
        fleet.start_agent(worker)
    wanted = {worker: state for worker, (_, _, state) in WORKERS.items()}
    wanted[sample_builds.WORKER] = "empty"
    fleet.wait_for(
        "the agents' reports",
        lambda: {name: each["health"] for name, each in fleet.workers().items()} == wanted,
    )


def run(port: int) -> None:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pchwatch-fleet-")))
        print("Starting the hub, and building five sample trees ...", flush=True)
        fleet = Fleet(directory, stack, port)
        populate(fleet)
        pchwatch, url = shlex.quote(str(PCHWATCH)), fleet.url
        incident = fleet.workers()["linux-1"]["incidents"][0]["id"]
        print(
            f"\nThe hub is at {url}/ (metrics at /metrics), and the logs are in {directory}\n\n"
            f"{STORY}\n\nSign in with this token, or try these in another shell:\n\n"
            f"  export PCHWATCH_TOKEN={fleet.admin}\n"
            f"  {pchwatch} status --hub {url}\n"
            f"  {pchwatch} invalidate --hub {url} --incident {incident} --wait\n\n"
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
        run(port or free_port(USUAL_PORT))
    except KeyboardInterrupt:
        print("\nStopped.")


if __name__ == "__main__":
    main()
