"""Throw-away runners of one pool, each of which reports one tree and one build, as `run` does."""

import asyncio
import itertools
import os
import time
from collections import Counter
from functools import cache

from benchmarks.hub_agents import PCHS, TREE, exchange, pch
from pchwatch.hub_client.once import ANSWER_SECONDS
from pchwatch.model.state import AuditState, TreeState, WorkerState
from pchwatch.protocol import wire
from scripts.sample_builds import sample_builds

POOL = "pool"


@cache
def _templates() -> dict[str, bytes]:
    """With `@PIPELINE` and `@JOB` where each build has its own."""
    tree = TreeState(TREE, "job-@PIPELINE", tuple(map(pch, range(PCHS))), audit=AuditState(1800))
    snapshot = wire.encode(wire.Snapshot(wire.SCHEMA, WorkerState("", "", (tree,))))
    report = [each for each in sample_builds(0) if each.build.avoidable_seconds][-1]
    names = {"id": "@JOB", "builder": "job-@PIPELINE", "commit": "@JOB", "branch": "pr-@JOB"}
    build = wire.encode(
        report._replace(sent_at=600, build=report.build._replace(**names, started_at=0))
    )
    return {"snapshots": snapshot.replace(b"/worker/", b"/@JOB/"), "builds": build}


async def one_job(port: int, pipeline: int, counts: Counter[str]) -> None:
    job = os.urandom(12).hex().encode()
    counts["builds made"] += 1
    for leaf, template in _templates().items():
        body = template.replace(b"@JOB", job).replace(b"@PIPELINE", b"%d" % pipeline)
        body = body.replace(b"@" * 24, job)
        head = f"POST {wire.API}/workers/runner/{leaf}?{wire.POOLED}=1 HTTP/1.1"
        head += f"\r\nContent-Length: {len(body)}\r\nAuthorization: Bearer {POOL}"
        began = time.monotonic()
        status = (await exchange(port, head, body))[9:12].decode()
        if status != "200" or time.monotonic() - began > ANSWER_SECONDS:
            counts[f"{leaf} {'late' if status == '200' else status}"] += 1
    counts["builds taken"] += status == "200"


async def jobs(port: int, a_second: float, pipelines: int, counts: Counter[str]) -> None:
    began = time.monotonic()
    async with asyncio.TaskGroup() as group:
        for number in itertools.count():
            await asyncio.sleep(began + number / a_second - time.monotonic())
            group.create_task(one_job(port, number % pipelines, counts))
