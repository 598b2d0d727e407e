"""Worker states made by hand."""

from pchwatch.model.evidence import DeepResult, Difference, Evidence
from pchwatch.model.state import TreeState, WorkerState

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
