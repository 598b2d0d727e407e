"""Made-up builds, so that the hub of `make fleet` has some weeks of history to show."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from pchwatch.model.misses import Cause, Losses, as_report
from pchwatch.model.outcome import Outcome
from pchwatch.model.stores import StoreUse
from pchwatch.protocol import codec, wire
from pchwatch.protocol.builds import BuildReport, PipelineBuild, WrongFile

WORKER = "sample-runners"
_DAY = 24 * 3600
_DAYS = 27
_COMPILE_SECONDS = 2.5
_STAMP = Cause(
    *("flags-changed", 0, 0, True),
    "a flag changes in each build: -DBUILD_NUMBER=4182 was 4181",
    "# move -DBUILD_NUMBER into one small source of its own",
)
_PATH = Cause(
    *("path-changed", 0, 0, True),
    "the checkout is at /builds/7/viewer, and was at /builds/3/viewer",
    "export CCACHE_BASEDIR=$PWD",
)
_HEADER = Cause("header-changed", 0, 0, False, "include/ir/types.h changed", None)
_HEALED = WrongFile(
    "/builds/compiler/build/lib/lexer.o",
    cause="shadowed-header",
    reason="a new header hides one that it was compiled with",
)


class _Pipeline(NamedTuple):
    project: str
    builder: str
    builds_a_day: int
    compiles: int
    store: str
    latency: float
    loss: Cause | None = None
    share_lost: float = 0.0
    since_days_ago: float = _DAYS


_NEAR, _FAR = "redis://cache.example.org", "https://cache-eu.example.org/ccache"
_PIPELINES = (
    _Pipeline("sample/compiler", "linux-release", 6, 1800, _NEAR, 0.002, _STAMP, 0.8, 4),
    _Pipeline("sample/compiler", "linux-debug", 6, 1800, _NEAR, 0.002),
    _Pipeline("sample/compiler", "nightly", 1, 5200, _NEAR, 0.003),
    _Pipeline("sample/viewer", "build", 4, 400, _FAR, 0.7, _PATH, 0.3),
)


def sample_builds(now: float) -> Iterator[BuildReport]:
    chance = random.Random(0)
    for each in _PIPELINES:
        for number in range(_DAYS * each.builds_a_day, 0, -1):
            days_ago = (number - 0.9) / each.builds_a_day
            yield _build(each, days_ago, now, chance, is_healed=number == 3 and not each.loss)


def _build(
    pipeline: _Pipeline, days_ago: float, now: float, chance: random.Random, is_healed: bool
) -> BuildReport:
    shares = {_HEADER: chance.uniform(0.01, 0.12)}
    if pipeline.loss and days_ago < pipeline.since_days_ago:
        shares = {pipeline.loss: pipeline.share_lost, **shares}
    counts = {cause: round(share * pipeline.compiles) for cause, share in shares.items()}
    causes = [e._replace(count=n, seconds=n * _COMPILE_SECONDS) for e, n in counts.items()]
    hits = pipeline.compiles - (misses := sum(counts.values()))
    operations = {"read hit": hits, "read miss": misses, "write stored": misses}
    waits = {"read": pipeline.latency * pipeline.compiles, "write": pipeline.latency * misses}
    store = StoreUse(pipeline.store, hits, misses, operations, waits)
    losses = Losses(hits, misses, 0, causes, stores=[store])
    figures = {
        "id": f"{chance.getrandbits(64):x}",
        "project": pipeline.project,
        "builder": pipeline.builder,
        "branch": "main",
        "commit": f"{chance.getrandbits(160):040x}",
        "started_at": now - days_ago * _DAY,
        "seconds": 40 + misses * _COMPILE_SECONDS / 16,
        "runs": 2 if is_healed else 1,
        **dict.fromkeys(("artefacts", "verified"), pipeline.compiles),
        "verified_by": {"receipt": hits, "compile": misses},
        "wrong": [_HEALED] if is_healed else [],
        "wrong_count": int(is_healed),
        "seconds_saved": hits * _COMPILE_SECONDS,
        "losses": as_report(losses),
        "stores": as_report(losses)["stores"],
        "avoidable_seconds": sum(each.seconds for each in causes if each.avoidable),
        "is_sample": True,
    }
    build = codec.from_data(PipelineBuild, codec.to_data(figures))
    use = Outcome(0, 1, losses=losses, seconds_saved=build.seconds_saved).as_use()
    return BuildReport(wire.SCHEMA, now, build, use._replace(verified=build.verified_by))
