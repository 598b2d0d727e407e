"""Worker states and builds made by hand."""

import os
import time

from pchwatch.model.evidence import DeepResult, Difference, Evidence, Fault
from pchwatch.model.state import AuditState, CacheUse, TreeState, WorkerState
from pchwatch.protocol.builds import BuildReport, LossReport, LostCompiles, PipelineBuild

TREE = "/b/clang-x86/build"
PCH = f"{TREE}/lib/CodeGen/cmake_pch.hxx.pch"
HEADER = f"{TREE}/include/llvm/IR/RuntimeLibcalls.inc"
SAME = DeepResult("same")
DIFFERS = DeepResult("differs", macros_differ=True)


def fresh(pch_hash="good", inputs_hash=None, path=PCH, **more):
    """Sizes match. Each hash has inputs of its own, unless they are given."""
    fields = {"compiler": "clang", "recorded": "size", "input_count": 500, "cache": "ccache"}
    hashes = {"pch_hash": pch_hash, "inputs_hash": inputs_hash or f"inputs of {pch_hash}"}
    return Evidence(path, TREE, **{**fields, **hashes, **more})


def stale(pch_hash="bad", inputs_hash="other inputs", header=HEADER, **more):
    difference = Difference(header, "size", 735_201, 734_998, generated=True)
    return fresh(pch_hash, inputs_hash, **{"differences": (difference,), **more})


def state(*pchs, worker="w1", owner="team-a", builder="clang-x86", tree=TREE, **more):
    return WorkerState(worker, owner, (TreeState(tree, builder, pchs),), **more)


STAMP = LostCompiles("flags-changed", 90, 200.0, True, "-DSTAMP=2 was 1", "# keep -DSTAMP as it is")
EDIT = LostCompiles("header-changed", 90, 200.0, False, "a.h changed")


def build(hits=100, cause=STAMP, hours_ago=0.0, compiles=100, **more):
    causes = (cause._replace(count=compiles - hits),) if hits < compiles else ()
    fields = {
        "id": os.urandom(8).hex(),
        "project": "org/app",
        "builder": "linux",
        "branch": "main",
        "started_at": time.time() - 3600 * hours_ago,
        "losses": LossReport(compiles, hits, compiles - hits, 0, causes),
        "avoidable_seconds": sum(each.seconds for each in causes if each.avoidable),
    }
    return PipelineBuild(**{**fields, **more})


def report_of(build, *stores, **more):
    compiles = {"hit": build.losses.hits, "miss": build.losses.misses}
    return BuildReport(1, time.time(), build, CacheUse(compiles=compiles, stores=stores), **more)


def send(agent, *builds):
    """Returns their ids at the hub, once it has counted them."""
    reports = (each if isinstance(each, BuildReport) else report_of(each) for each in builds)
    answers = [agent.post(each, "builds") for each in reports]
    assert {each.status for each in answers} == {200}, answers[-1].body
    agent.hub.settle()
    return [each.json["id"] for each in answers]


def spoiled(path, left, files=3, name="fault"):
    """The evidence that stands for a fault. With none left, it is cured."""
    hiding = Difference("/over/a.h", "shadowed", "/stock/a.h", None)
    deep = DeepResult("differs", differences=(hiding,)) if left else SAME
    fault = Fault(name, files, len(left), tuple(left))
    evidence = fresh(path, path=path, recorded="content", deep=deep, kind="object", fault=fault)
    audit = AuditState(files, 0, {"object": len(left)}, {}, (evidence,))
    return WorkerState("w1", "team-a", (TreeState(TREE, "clang-x86", audit=audit),))
