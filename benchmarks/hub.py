"""The hub under ten times LLVM's fleet, with a real Redis that syncs every write.

One process plays every agent, with a new connection for each request and a long poll always open.
It is a hard case: every build gives all 11 PCHs new bytes, and each is reported three times, alone
(being written, sizes match, deep-checked). Evidence holds one hash for a PCH's 500 inputs.
"""

import asyncio
import contextlib
import gc
import io
import math
import os
import resource
import signal
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator

import psutil
import uvloop

from pchwatch.hub_client.changes import Stream
from pchwatch.model.evidence import DeepResult, Difference, Evidence
from pchwatch.model.state import CacheStats, TreeState, WorkerState
from pchwatch.protocol import codec, wire
from pchwatch_hub.rules.records import Token
from pchwatch_hub.store import inbox, keys, tokens
from tests.support.hub import Hub

AGENTS = int(os.environ.get("BENCH_AGENTS", "2000"))
SECONDS = int(os.environ.get("BENCH_SECONDS", "120"))
PCHS = 11
BUILD_SECONDS = 300
STEP_SECONDS = BUILD_SECONDS / (1 + 3 * PCHS)
PROBE_SECONDS = 10
PATIENCE_SECONDS = 30
TREE = "/home/buildbot/worker/clang-x86_64-linux/build"


def pch(number: int, **more: object) -> Evidence:
    path = f"{TREE}/lib/Library{number}/CMakeFiles/LLVMLibrary{number}.dir/cmake_pch.hxx.pch"
    hashes = {"pch_hash": os.urandom(16).hex(), "inputs_hash": os.urandom(16).hex()}
    known = {"recorded": "size", "input_count": 500, "cache": "ccache", **hashes}
    return Evidence(path, TREE, "clang", time.time(), **{**known, **more})


def builds() -> Iterator[tuple[Evidence, ...]]:
    """A clean builder's tree at each step, for ever."""
    while True:
        done: tuple[Evidence, ...] = ()
        yield done
        for number in range(PCHS):
            built = pch(number)
            yield (*done, Evidence(built.path, TREE, in_flux=True))
            yield (*done, built)
            yield (done := (*done, built._replace(deep=DeepResult("same"))))


class Agent:
    def __init__(self, hub: Hub, name: str, token: str, answers: Counter[int]) -> None:
        self.port, self.name, self.token, self.answers = hub.port, name, token, answers
        self.stream = Stream(True)
        self.steps = 0

    async def report(self, *trees: tuple[Evidence, ...]) -> None:
        bodies = []
        for pchs in trees:
            self.steps += 1
            cache = CacheStats(
                "ccache", "/var/cache/ccache", True, self.steps, 9, 0, 4, 1, 2**34, 2**35
            )
            tree = TreeState(TREE, f"builder-{self.name}", pchs)
            state = WorkerState(self.name, "Owner <owner@example.org>", (tree,), (cache,))
            bodies += [each.body for each in self.stream.changes(state)]
        head = codec.dumps(wire.Batch(1, time.time(), self.stream.id, self.steps))[:-1]
        await self.post("reports", head + b',"reports":[' + b",".join(bodies) + b"]}")

    async def post(self, leaf: str, body: bytes) -> None:
        head = f"POST {wire.worker_route(self.name, leaf)} HTTP/1.1\r\nContent-Length: {len(body)}"
        answer = await exchange(self.port, f"{head}\r\nAuthorization: Bearer {self.token}", body)
        self.answers[int(answer[9:12] or 0) if b'"resync":true' not in answer else -1] += 1

    async def build(self, phase: float) -> None:
        steps = builds()
        for _ in range(int(phase * 997) % (1 + 3 * PCHS)):
            next(steps)
        due = time.monotonic() + phase * STEP_SECONDS
        for pchs in steps:
            await asyncio.sleep(due - time.monotonic())
            await self.report(pchs)
            due += STEP_SECONDS

    async def poll(self, phase: float) -> None:
        await asyncio.sleep(phase * STEP_SECONDS)
        wait = phase * wire.MAX_POLL_SECONDS
        while True:
            await self.post("orders", codec.dumps(wire.Poll(1, (), wait)))
            wait = wire.MAX_POLL_SECONDS


async def exchange(port: int, head: str, body: bytes = b"") -> bytes:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(f"{head}\r\nHost: hub\r\nConnection: close\r\n\r\n".encode() + body)
        return await reader.read()


def enrol(hub: Hub, names: list[str], answers: Counter[int]) -> list[Agent]:
    with hub.redis.pipeline() as transaction:
        for name in names:
            token = codec.dumps(Token(name, "agent", 0, (name,)))
            transaction.hset(keys.TOKENS, tokens.digest(f"secret-{name}"), token)
        transaction.execute()
    return [Agent(hub, name, f"secret-{name}", answers) for name in names]


def cpu_seconds(hub: Hub) -> dict[str, float]:
    found = {}
    for name, process in hub.processes.items():
        parent = psutil.Process(process.popen.pid)
        found[name] = sum(sum(each.cpu_times()[:2]) for each in [parent, *parent.children()])
    return {**found, "simulated agents": time.process_time()}


async def probe(agent: Agent, scrapes: list[float]) -> tuple[float, bytes]:
    """From sending a stale PCH until a scrape has shown it."""
    began = time.monotonic()
    await agent.report((pch(0, differences=(Difference("/x.inc", "size", 1, 2),)),))
    while True:
        asked = time.monotonic()
        text = await exchange(agent.port, "GET /metrics HTTP/1.1")
        scrapes.append(time.monotonic() - asked)
        if f'builder="builder-{agent.name}",verdict="stale"}} 1'.encode() in text:
            return time.monotonic() - began, text
        if time.monotonic() - began > PATIENCE_SECONDS:
            return math.inf, text


async def load(hub: Hub) -> None:
    answers: Counter[int] = Counter()
    agents = enrol(hub, [f"worker-{n}" for n in range(AGENTS)], answers)
    probes = enrol(hub, [f"probe-{n}" for n in range(SECONDS // PROBE_SECONDS)], answers)
    jobs = [
        asyncio.create_task(job(n / AGENTS))
        for n, agent in enumerate(agents)
        for job in (agent.build, agent.poll)
    ]
    # Not measured: the whole fleet connects within one step, at twice the steady load.
    await asyncio.sleep(3 * STEP_SECONDS)
    began, cpu_before, requests_before = time.monotonic(), cpu_seconds(hub), answers.total()
    depths, delays, scrapes = [], [], []

    async def sample_depth() -> None:
        while True:
            depths.append(await asyncio.to_thread(inbox.depth, hub.redis))
            await asyncio.sleep(0.5)

    jobs.append(asyncio.create_task(sample_depth()))
    for number, agent in enumerate(probes, 1):
        delay, text = await probe(agent, scrapes)
        delays.append(delay)
        await asyncio.sleep(began + number * PROBE_SECONDS - time.monotonic())
        if time.monotonic() - began > SECONDS:
            break
    seconds, cpu = time.monotonic() - began, cpu_seconds(hub)
    failed = [job.exception() for job in jobs if job.done()]
    for job in jobs:
        job.cancel()
    await asyncio.gather(*jobs, return_exceptions=True)

    offered = AGENTS / STEP_SECONDS + AGENTS / wire.MAX_POLL_SECONDS
    served = (answers.total() - requests_before) / seconds
    quarters = [depths[len(depths) * n // 4 : len(depths) * (n + 1) // 4] for n in range(4)]
    series = sum(not line.startswith(b"#") for line in text.partition(b"\r\n\r\n")[2].splitlines())
    print(f"hub: {AGENTS} agents, {PCHS} PCHs each, a build every 5 minutes, for {seconds:.0f} s")
    print(f"  requests a second    {served:.0f} served of {offered:.0f} due")
    print(f"  requests that failed {answers.total() - answers[200] + len(failed)}")
    means = ", ".join(f"{statistics.mean(each):.0f}" for each in quarters)
    print(f"  queue depth          mean by quarter {means}; most {max(depths)} (target: level)")
    print(f"  report to metric     {spread(delays)} (target: under 2 s)")
    print(f"  scrape               {spread(scrapes)} (target: under 1 s)")
    print(f"  size of a scrape     {series} series, {len(text) / 1e6:.1f} MB")
    print(f"  load average         {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    for name in cpu:
        used = cpu[name] - cpu_before[name]
        print(f"  CPU, {name:16}{used:5.1f} s, {used / seconds:.0%} of a core")


async def memory(hub: Hub) -> None:
    """Hours of builds on a few agents, to show the ledger filling and then staying full."""
    hub.settle()
    hub.wipe()
    agents = enrol(hub, [f"worker-{n}" for n in range(50)], Counter())
    empty, sizes = stored_bytes(hub), []
    for _ in range(8):
        for agent in agents:
            await agent.report(*(tuple(map(pch, range(PCHS))) for _ in range(12)))
        hub.settle()
        sizes.append((stored_bytes(hub) - empty) / len(agents))
    hourly = ", ".join(f"{size / 1000:.0f}" for size in sizes)
    print(f"  Redis, kB a worker   after each hour of builds: {hourly} (target: levels off)")


def stored_bytes(hub: Hub) -> int:
    info = hub.redis.info("memory")
    return info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"]


def spread(seconds: list[float]) -> str:
    return (
        f"median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s of {len(seconds)}"
    )


def main() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.set_threshold(50_000)  # the simulated agents share the hub's two cores
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the hub is stopped too
    with tempfile.TemporaryDirectory() as directory:
        hub = Hub(directory)
        try:
            uvloop.run(load(hub.start()))
            uvloop.run(memory(hub))
        finally:
            with contextlib.redirect_stdout(io.StringIO()):  # it prints the logs, for tests
                hub.stop()


if __name__ == "__main__":
    main()
