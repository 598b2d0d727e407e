"""`check` with no ledger, beside clang's own -verify-pch and md5sum."""

import contextlib
import io
import os
import shutil
import struct
import subprocess
import sys

from benchmarks.common import (
    eleven_pchs,
    give_receipts,
    median_seconds,
    one_pch,
    peak_megabytes,
    report,
)
from pchwatch.compilers import pch
from tests.support.processes import PCHWATCH

DIRECTORIES, EDGES, HEADERS, INPUTS_EACH = 5_000, 10_000, 8_000, 1_250


def count_paths(deps):
    stream, count = io.BytesIO(deps[16:]), 0
    while header := stream.read(4):
        (word,) = struct.unpack("<I", header)
        count += word < 1 << 31
        stream.seek(word & ~(1 << 31), os.SEEK_CUR)
    return count


@contextlib.contextmanager
def grown(tree, scale):
    """Pad the tree to `scale` times LLVM's size, with edges as long as LLVM's."""
    manifest, deps = tree.out / "build.ninja", tree.out / ".ninja_deps"
    before = {path: path.stat() for path in (manifest, deps)}
    first = next_id = count_paths(deps.read_bytes())
    flags = " ".join(f"-Wsome-warning-{n}" for n in range(50)) + f" -include-pch {tree.pchs[0]}"
    includes = " ".join(f"-I{tree.src}/include/part{n}" for n in range(10))
    try:
        with manifest.open("a") as edges, deps.open("ab") as log:

            def add_path(name):
                nonlocal next_id
                data = name.encode() + bytes(-len(name) % 4)
                log.write(struct.pack("<I", len(data) + 4) + data + struct.pack("<i", ~next_id))
                next_id += 1

            for number in range(HEADERS * scale):
                add_path(f"{tree.src}/include/llvm/Header{number}.h")
            inputs = struct.pack(f"<{INPUTS_EACH}i", *range(first, first + INPUTS_EACH))
            for number in range(EDGES * scale):
                place = number % (DIRECTORIES * scale)
                output = f"lib/part{place // 100}/dir{place}/file{number}.cpp.o"
                (tree.out / output).parent.mkdir(parents=True, exist_ok=True)
                (tree.out / output).touch()
                edges.write(
                    f"\nbuild {output}: CXX_COMPILER__CodeGen1_ {tree.src}/file{number}.cpp"
                    f" | CMakeFiles/CodeGen1.dir/cmake_pch.hxx.pch\n  DEP_FILE = {output}.d\n"
                )
                edges.write(f"  FLAGS = {flags}\n  INCLUDES = {includes}\n  OBJECT_DIR = lib\n")
                add_path(output)
                log.write(struct.pack("<Iiq", 1 << 31 | len(inputs) + 12, next_id - 1, 1) + inputs)
        yield ", ".join(f"{path.name} {path.stat().st_size / 1e6:.0f} MB" for path in before)
    finally:
        shutil.rmtree(tree.out / "lib")
        for path, status in before.items():
            os.truncate(path, status.st_size)


def main():
    tree = eleven_pchs()
    give_receipts(tree.out)
    check = [PCHWATCH, "check", tree.out]
    peer = [[tree.cxx, "-cc1", "-x", "c++", "-verify-pch", path] for path in tree.pchs]

    def compare(what, limit, sizes=""):
        assert "11 PCHs: 11 fresh" in subprocess.check_output(check, text=True)
        ours, theirs = median_seconds([check], peer)
        detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms {sizes}"
        report(f"{what}, as a share of -verify-pch", ours / theirs, limit, detail=detail)
        report("  peak memory", peak_megabytes(check), 50, " MB")

    compare("11 PCHs", None)
    with grown(tree, 1) as sizes:
        compare("in an LLVM-sized tree", 0.5, sizes)
        (once,) = median_seconds([check])
    with grown(tree, 10) as sizes:
        (tenfold,) = median_seconds([check], rounds=5)
        report(
            "ten times the tree", tenfold / once, 10, " times", f"{tenfold * 1e3:.0f} ms {sizes}"
        )

    gcc = one_pch("g++")
    inputs = pch.read_file(str(gcc.pch)).names
    contenders = [PCHWATCH, "check", gcc.out], ["md5sum", *inputs], [sys.executable, "-c", ""]
    ours, md5sum, python = median_seconds(*([each] for each in contenders), rounds=31)
    report(
        f"a {gcc.pch.stat().st_size / 1e6:.0f} MB .gch with {len(inputs)} inputs, against md5sum",
        (ours - python) / md5sum,
        3,
        " times",
        f"{ours * 1e3:.0f} ms less {python * 1e3:.0f} to start, against {md5sum * 1e3:.0f} ms",
    )
