"""The hub under many times LLVM's fleet, with a real Redis that syncs every write.

It is a hard case: every build gives all 11 PCHs new bytes, and each is reported three times, alone
(being written, sizes match, deep-checked). Evidence holds one hash for a PCH's 500 inputs.
BENCH_HUB chooses among the parts: cost, fleet, pipelines, overload, memory and build_memory.
"""

import asyncio
import contextlib
import gc
import io
import math
import os
import re
import resource
import signal
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import psutil
import uvloop

from benchmarks import hub_runners
from benchmarks.hub_agents import PCHS, STEPS, Agent, exchange, pch, template
from pchwatch.hub_client.changes import Stream
from pchwatch.model.evidence import Difference
from pchwatch.protocol import codec
from pchwatch_hub.rules.records import Token
from pchwatch_hub.store import keys, tokens
from tests.support.hub import Hub

SECONDS = int(os.environ.get("BENCH_SECONDS", "120"))
AGENTS = int(os.environ.get("BENCH_AGENTS", "4000"))
PACES = [float(each) for each in os.environ.get("BENCH_PACES", "1.5 2 2.5 3 4 5 6").split()]
STEP_SECONDS = 300 / STEPS
PROBE_SECONDS = 10
PATIENCE_SECONDS = 30
BUILDS_A_SECOND, PIPELINES = 20, 200


class Measured(NamedTuple):
    seconds: float
    counts: Counter[str]
    cpu: dict[str, float]
    delays: list[float]
    scrapes: list[float]
    scraped: bytes

    @property
    def cost(self) -> float:
        """All of the hub's CPU seconds, those for polls and scrapes too, for each report taken."""
        return sum(self.cpu[name] for name in ("api", "worker", "redis")) / self.counts["taken"]

    @property
    def refused(self) -> Counter[str]:
        return Counter({k: n for k, n in self.counts.items() if k not in ("made", "taken", "200")})

    @property
    def keeps_up(self) -> bool:
        return not self.refused and max(self.delays) <= 3


@contextlib.contextmanager
def running() -> Iterator[Hub]:
    with tempfile.TemporaryDirectory() as directory:
        hub = Hub(directory)
        try:
            yield hub.start()
        finally:
            with contextlib.redirect_stdout(io.StringIO()):  # it prints the logs, for tests
                hub.stop()


def enrol(hub: Hub, names: list[str], counts: Counter[str]) -> list[Agent]:
    with hub.redis.pipeline() as transaction:
        for name in names:
            token = codec.dumps(Token(name, "agent", 0, (name,)))
            transaction.hset(keys.TOKENS, tokens.digest(name), token)
        transaction.execute()
    return [Agent(hub.port, name, counts) for name in names]


def cpu_seconds(hub: Hub) -> dict[str, float]:
    found = {}
    for name, process in hub.processes.items():
        parent = psutil.Process(process.popen.pid)
        found[name] = sum(sum(each.cpu_times()[:2]) for each in [parent, *parent.children()])
    return {**found, "simulated agents": time.process_time()}


async def probe(hub: Hub, agent: Agent, scrapes: list[float]) -> tuple[float, bytes]:
    """From sending a stale PCH until a scrape has shown it."""
    began = time.monotonic()
    stale = pch(0, differences=(Difference("/x.inc", "size", 1, 2),))
    agent.spool(template(Stream(True), (stale,)))
    while not await agent.send():
        await asyncio.sleep(1)
    while True:
        asked = time.monotonic()
        text = await exchange(hub.port, "GET /metrics HTTP/1.1")
        scrapes.append(time.monotonic() - asked)
        if f'builder="builder-{agent.name}",verdict="stale"}} 1'.encode() in text:
            return time.monotonic() - began, text
        if time.monotonic() - began > PATIENCE_SECONDS:
            return math.inf, text


async def load(hub: Hub, size: int, seconds: float, pace: float = 1) -> Measured:
    """At pace 1, each agent sees a build every five minutes."""
    counts: Counter[str] = Counter()
    agents = enrol(hub, [f"worker-{n}" for n in range(size)], counts)
    probes = enrol(hub, [f"probe-{n}" for n in range(int(seconds // PROBE_SECONDS))], counts)
    jobs = [
        asyncio.create_task(job)
        for n, agent in enumerate(agents)
        for job in (agent.build(n / size, STEP_SECONDS / pace), agent.poll(n / size, STEP_SECONDS))
    ]
    # Not measured: the whole fleet connects within one step, at twice the steady load.
    await asyncio.sleep(3 * STEP_SECONDS)
    counts.clear()
    began, cpu_before = time.monotonic(), cpu_seconds(hub)
    delays, scrapes = [], []
    for number, agent in enumerate(probes, 1):
        delay, text = await probe(hub, agent, scrapes)
        delays.append(delay)
        await asyncio.sleep(began + number * PROBE_SECONDS - time.monotonic())
        if time.monotonic() - began > seconds:
            break
    cpu = {name: used - cpu_before[name] for name, used in cpu_seconds(hub).items()}
    measured = Measured(time.monotonic() - began, counts.copy(), cpu, delays, scrapes, text)
    await stop(jobs)
    return measured


async def stop(jobs: list[asyncio.Task]) -> None:
    for job in jobs:
        if not job.cancel():
            job.result()
    await asyncio.gather(*jobs, return_exceptions=True)


def show(title: str, measured: Measured) -> None:
    seconds, counts = measured.seconds, measured.counts
    body = measured.scraped.partition(b"\r\n\r\n")[2]
    series = sum(not line.startswith(b"#") for line in body.splitlines())
    shares = ", ".join(f"{name} {used / seconds:.0%}" for name, used in measured.cpu.items())
    made, taken = counts["made"] / seconds, counts["taken"] / seconds
    print(f"{title}, for {seconds:.0f} s")
    print(f"  reports a second   {taken:.0f} taken of {made:.0f} made")
    print(f"  requests           {counts['200'] / seconds:.0f} a second served")
    print(f"  other answers      {dict(measured.refused) or 'none'}")
    print(f"  report to metric   {spread(measured.delays)}")
    print(f"  scrape             {spread(measured.scrapes)}; {series} series")
    print(f"  share of a core    {shares}")
    print(f"  CPU for a report   {1000 * measured.cost:.2f} ms", flush=True)


def spread(seconds: list[float]) -> str:
    median = statistics.median(seconds)
    return f"median {median:.2f} s, worst {max(seconds):.2f} s of {len(seconds)}"


def cost() -> None:
    """And the fleet's page at that size."""
    with running() as hub:
        show("2000 agents", uvloop.run(load(hub, 2000, SECONDS)))
        print(f"  the fleet's page   {spread([page_seconds(hub) for _ in range(10)])}")


def page_seconds(hub: Hub) -> float:
    token, began = hub.admin, time.monotonic()
    assert hub.request("GET", "/", token).status == 200
    return time.monotonic() - began


def fleet() -> None:
    with running() as hub:
        show(f"{AGENTS} agents", uvloop.run(load(hub, AGENTS, SECONDS)))


def pipelines() -> None:
    """The same fleet, and a pool of throw-away runners. People look at the pages meanwhile."""
    counts: Counter[str] = Counter()
    pages: dict[str, list[float]] = {}

    async def look(token: str) -> None:
        async def get(path: str) -> bytes:
            return await exchange(hub.port, f"GET {path} HTTP/1.1\r\nAuthorization: Bearer {token}")

        await asyncio.sleep(3 * STEP_SECONDS)
        one = "project=sample/viewer&builder=job-7"
        while True:
            build = re.search(rb'"id":"(\w+)"', await get(f"/api/v1/builds?{one}"))[1].decode()
            paths = ("/pipelines", f"/pipelines?{one}", f"/builds/{build}", "/stores")
            for name, path in zip(
                ("pipelines", "a pipeline", "a build", "stores"), paths, strict=True
            ):
                await asyncio.sleep(0.7)
                began = time.monotonic()
                assert (await get(path))[9:12] == b"200"
                pages.setdefault(name, []).append(time.monotonic() - began)

    async def both() -> Measured:
        enrol(hub, [hub_runners.POOL], counts)
        runners = hub_runners.jobs(hub.port, BUILDS_A_SECOND, PIPELINES, counts)
        jobs = [asyncio.create_task(job) for job in (runners, look(hub.admin))]
        measured = await load(hub, AGENTS, SECONDS)
        await stop(jobs)
        return measured

    with running() as hub:
        show(f"{AGENTS} agents and {BUILDS_A_SECOND} builds a second", uvloop.run(both()))
    print(f"  the runners        {dict(counts)}")
    for name, seconds in pages.items():
        print(f"  page: {name:12} {spread(seconds)}")


def build_memory() -> None:
    """Builds of ten pipelines, each with a new runner, path and branch."""

    async def some_builds() -> None:
        for _ in range(100):
            await asyncio.gather(*(hub_runners.one_job(hub.port, n, Counter()) for n in range(10)))

    with running() as hub:
        enrol(hub, [hub_runners.POOL], Counter())
        empty, sizes = stored_bytes(hub), []
        for _ in range(5):
            uvloop.run(some_builds())
            hub.settle()
            sizes.append((stored_bytes(hub) - empty) / 10)
    steps = ", ".join(f"{size / 1000:.0f}" for size in sizes)
    print(f"Redis, kB a pipeline, after each 100 of its builds: {steps}")


def overload() -> None:
    """Builds come ever faster. It runs at twice the first pace that the hub cannot keep."""
    for pace in PACES:
        with running() as hub:
            measured = uvloop.run(load(hub, AGENTS, 30, pace))
        show(f"{AGENTS} agents at pace {pace:g}", measured)
        if not measured.keeps_up:
            break
    with running() as hub:
        measured = uvloop.run(load(hub, AGENTS, SECONDS, 2 * pace))
    show(f"{AGENTS} agents at pace {2 * pace:g}", measured)


def memory() -> None:
    """Hours of builds on a few agents, to show the ledger filling and then staying full."""

    async def an_hour_of_builds() -> None:
        for agent in agents:
            for _ in range(12):
                agent.begin_build()
                agent.spool(build)
            await agent.send()

    build = template(Stream(True), tuple(map(pch, range(PCHS))))
    with running() as hub:
        agents = enrol(hub, [f"worker-{n}" for n in range(50)], Counter())
        empty, sizes = stored_bytes(hub), []
        for _ in range(8):
            uvloop.run(an_hour_of_builds())
            hub.settle()
            sizes.append((stored_bytes(hub) - empty) / len(agents))
    hourly = ", ".join(f"{size / 1000:.0f}" for size in sizes)
    print(f"Redis, kB a worker, after each hour of builds: {hourly}")


def stored_bytes(hub: Hub) -> int:
    info = hub.redis.info("memory")
    return info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"]


def main() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.set_threshold(50_000)  # the simulated agents share the hub's two cores
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the hub is stopped too
    parts = {
        each.__name__: each for each in (cost, fleet, pipelines, overload, memory, build_memory)
    }
    for name in os.environ.get("BENCH_HUB", "").split() or parts:
        parts[name]()


if __name__ == "__main__":
    main()
