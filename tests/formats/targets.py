"""Each parser as a function of bytes, for property tests and for the fuzzer.

Any input must give a result or a FormatError.
"""

import contextlib
import io
import os
import struct

from pchwatch.builds import arguments, command
from pchwatch.errors import FormatError
from pchwatch.formats import bitstream, depfile, ninja_deps, ninja_log, ninja_manifest, pch
from pchwatch.formats.makefile import Makefile


def _clang(data):
    def block(number, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", 1 | number << 2 | 5 << 10, len(body) // 4) + body

    pch.read(io.BytesIO(b"CPCH" + block(19, b"") + block(15, data) + block(8, b"")))


def _bitstream(data):
    assert len(list(bitstream.entries(bitstream.Block(0, 3, data)))) <= len(data) * 8


def _gcc(data):
    assert len(pch.read(io.BytesIO(b"gpch+014" + bytes(16) + data)).entries) * 32 <= len(data)


def _ninja_deps(data):
    found = ninja_deps.read(io.BytesIO(b"# ninjadeps\n\4\0\0\0" + data), ["a"])
    assert all(len(each.inputs) * 4 <= len(data) for each in found.values())


def _ninja_log(data):
    ninja_log.find(data, "a")
    if hasher := ninja_log.command_hasher(data):
        assert 0 <= hasher(data) < 2**64


def _ninja_manifest(data):
    for every_edge in (False, True):
        for edge in ninja_manifest.read(
            "build.ninja", lambda _: io.BytesIO(data), every_edge
        ).edges:
            edge.value("command")


def _makefile(data):
    makefile = Makefile(data)
    for rule in makefile.rules.values():
        for line in rule.recipe:
            makefile.expand(line)


def _command(data):
    if parsed := command.parse(os.fsdecode(data), "/"):
        assert set(arguments.for_another_source(parsed.arguments)) <= set(parsed.arguments)
        assert "CCACHE_RECACHE=1" in parsed.with_environment({"CCACHE_RECACHE": "1"})


# name: the parser, and a valid input to start from
TARGETS = {
    "clang": (_clang, bytes.fromhex("a20f18d0000000000000")),
    "bitstream": (_bitstream, bytes.fromhex("1a6340a10c00000000")),
    "gcc": (_gcc, struct.pack("<QQ3sQQQ16sQ12x", 1, 3, b"a.h", 1, 0, 7, bytes(range(1, 17)), 0)),
    "ninja_deps": (
        _ninja_deps,
        struct.pack("<I4siI4siIiqi", 8, b"a", ~0, 8, b"b", ~1, 1 << 31 | 16, 0, 5, 1),
    ),
    "ninja_log": (_ninja_log, b"# ninja log v7\n1\t2\t3\ta\tff\n"),
    "ninja_manifest": (
        _ninja_manifest,
        b"v = 1\nrule r\n  command = cc $in ${v} $\n $out\nbuild a.pch | b: r c |d ||e\n  v = 2\n",
    ),
    "depfile": (depfile.parse, b"a.pch: b\\ c.h $$d \\\n e.h\ne.h:\n"),
    "makefile": (_makefile, b"A := a $(B)\nB += b\nx.gch: $(A) | d\n\tcc $(A) $$x\n-include x.d\n"),
    "command": (
        _command,
        b"cd 'a' && A=1 env ccache k=v c++ -Xclang -include -Xclang \"x\" `y` -o z",
    ),
}


def feed(name, data):
    with contextlib.suppress(FormatError):
        TARGETS[name][0](data)
