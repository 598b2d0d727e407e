"""`watch` through a clean build's file events beside watchman, when idle, and its latency."""

import contextlib
import functools
import itertools
import shutil
import statistics
import subprocess
import threading
import time
from pathlib import Path

from benchmarks.common import eleven_pchs, give_receipts, new_directory, poisoned, report
from tests.support.agent import Watch
from tests.support.hub import Hub
from tests.support.processes import Process, wait_for

DIRECTORIES, WRITES, READS = 5_000, 15_000, 100_000
IDLE_SECONDS = 120
LATENCY_ROUNDS = 200


def cpu_seconds(process):
    """To the nanosecond, with ended threads. The argument is Linux's clock id for a process."""
    return time.clock_gettime(~process.popen.pid << 3 | 2)


def cpu_of_children(process):
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / 100


def peak_megabytes(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextlib.contextmanager
def spawner():
    state, started = new_directory("state"), []

    def spawn(*command):
        started.append(Process(command, state / f"{len(started)}.log"))
        return started[-1]

    try:
        yield spawn, state
    finally:
        for process in started:
            process.stop()


def clean_build(tree):
    """CMake and ninja make the 11 PCHs from the cache, amid as many events as LLVM's build."""
    tree.configure()
    targets = (f"CMakeFiles/CodeGen{number}.dir" for number in range(1, 12))
    places = [tree.out / each for each in targets]
    places += [tree.out / f"lib/part{n // 100}/dir{n}" for n in range(DIRECTORIES - len(places))]
    assert tree.build("gen")
    header = tree.inc
    with subprocess.Popen(["ninja", "-C", tree.out, "-j1"], stdout=subprocess.DEVNULL) as ninja:
        for number in range(WRITES):
            # A tenth of the objects land beside a PCH, where they wake the agent's watches.
            place = places[
                number % 11 if number % 10 == 0 and number >= DIRECTORIES else number % DIRECTORIES
            ]
            place.mkdir(parents=True, exist_ok=True)
            (place / f"file{number}.o").write_bytes(bytes(4096))
            for _ in range(READS * (number + 1) // WRITES - READS * number // WRITES):
                with header.open("rb") as file:
                    file.read(64)
    assert ninja.returncode == 0


def through_a_build():
    tree = eleven_pchs()
    give_receipts(tree.out)
    with spawner() as (spawn, state):
        agent = Watch(spawn, tree.root / "build", "--state-dir", state, "--deep-budget", 0)
        files = [
            f"--{name}={state}/{name}" for name in ("sockname", "statefile", "logfile", "pidfile")
        ]
        watchman = spawn("watchman", "--foreground", *files)
        ask = ["watchman", "--no-spawn", "--no-local", files[0]]
        wait_for(lambda: subprocess.run([*ask, "version"], capture_output=True).returncode == 0)
        subprocess.run([*ask, "watch", tree.root], check=True, capture_output=True)
        agent.wait_for_verdict("fresh", 11)
        start = cpu_seconds(agent.process) + cpu_of_children(agent.process), cpu_seconds(watchman)
        clean_build(tree)
        agent.wait_for_verdict("fresh", 11)
        subprocess.run([*ask, "find", tree.root, "*.pch"], check=True, capture_output=True)
        ours = cpu_seconds(agent.process) + cpu_of_children(agent.process) - start[0]
        report(
            "a clean build",
            ours,
            3,
            " CPU-s",
            f"watchman: {cpu_seconds(watchman) - start[1]:.2f} CPU-s",
        )
        report(
            "  peak memory",
            peak_megabytes(agent.process),
            None,
            " MB",
            f"watchman: {peak_megabytes(watchman):.0f} MB",
        )
        time.sleep(35)  # past the rescan that follows the build
        start = cpu_seconds(agent.process) + cpu_of_children(agent.process), cpu_seconds(watchman)
        time.sleep(IDLE_SECONDS)
        ours = cpu_seconds(agent.process) + cpu_of_children(agent.process) - start[0]
        theirs = cpu_seconds(watchman) - start[1]
        report(
            "idle",
            ours / IDLE_SECONDS * 100,
            0.1,
            "% of a core",
            f"watchman: {theirs / IDLE_SECONDS:.3%}",
        )
    assert tree.configure().build()


def without_receipts():
    """So that each PCH needs its deep check."""
    tree = eleven_pchs()
    shutil.rmtree(tree.root / "ccache/pchwatch-receipts", ignore_errors=True)
    return tree


def deep_check_cost():
    tree = without_receipts()
    with spawner() as (spawn, state):
        agent = Watch(spawn, tree.out, "--state-dir", state, "--deep-budget", "0.001")
        agent.wait_for_metric("deep_checks_total", 1, outcome="same")
        cost = agent.metric("deep_check_cpu_seconds_total")
        print(f"a deep check of one healthy PCH: {cost:.1f} CPU-s")


def memory_with_everything_on(what, *flags):
    """Through the same build, and until every PCH has had its deep check."""
    tree = without_receipts()
    with spawner() as (spawn, state):
        flags = ("--state-dir", state, "--repair", "--deep-budget", 100, *flags)
        agent = Watch(spawn, tree.root / "build", *flags)
        clean_build(tree)
        checked = functools.partial(agent.metric, "deep_checks_total", outcome="same")
        wait_for(lambda: (checked() or 0) >= 11, "the deep checks", timeout=600)
        report(f"peak memory with {what}", peak_megabytes(agent.process), None, " MB")
    assert tree.configure().build()


@contextlib.contextmanager
def other_writes(directories):
    done = threading.Event()

    def write():
        for number in itertools.count():
            if done.wait(0.002):
                return
            (directories[number % len(directories)] / f"noise{number % 500}.o").write_bytes(
                bytes(4096)
            )

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()


def latency():
    tree = poisoned()
    path, delays = tree.pch, []
    (tree.out / "lib").mkdir(exist_ok=True)
    with spawner() as (spawn, state), other_writes([path.parent, tree.out / "lib"]):
        agent = Watch(spawn, tree.out, "--state-dir", state)
        for _ in range(LATENCY_ROUNDS):
            path.unlink()
            agent.wait_for_verdict("stale", 0)
            assert tree.build(str(path.relative_to(tree.out)))
            agent.wait_for_verdict("stale")
            delays.append(time.time() - path.stat().st_mtime)
    shutil.rmtree(tree.out / "lib")
    detail = f"median {statistics.median(delays):.2f} s over {len(delays)} rounds"
    report(
        "stale PCH to /metrics, 99th percentile",
        statistics.quantiles(delays, n=100)[98],
        1,
        " s",
        detail,
    )


def main():
    through_a_build()
    memory_with_everything_on("repairs, deep checks and audits")
    with Hub(new_directory("hub")) as hub:
        token = hub.directory / "token"
        token.write_text(hub.start().token("bench", "agent"))
        token.chmod(0o600)
        flags = ("--hub", hub.url, "--worker", "bench", "--token-file", token)
        memory_with_everything_on("a hub as well", *flags)
    deep_check_cost()
    latency()
