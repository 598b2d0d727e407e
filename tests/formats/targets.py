"""Each parser as a function of bytes, for property tests and for the fuzzer.

Any input must give a result or one of the project's own errors.
"""

import contextlib
import io
import os
import struct
import zlib
from pathlib import Path

from pchwatch.builds import compdb, recorded
from pchwatch.builds import shell as command
from pchwatch.caches.ccache.cache import Ccache
from pchwatch.checks import sameness
from pchwatch.compilers import gnu_flags as arguments
from pchwatch.compilers import msvc_flags, pch
from pchwatch.formats import (
    ar,
    ccache_stores,
    depfile,
    includes,
    module_map,
    ninja_deps,
    ninja_log,
    ninja_manifest,
    sccache_log,
    sccache_stores,
    scripts,
    stamps,
    verbose,
)
from pchwatch.formats.makefile import Makefile
from pchwatch.ledger.ledger import Ledger
from pchwatch.misses.earlier import Shelved
from pchwatch.misses.explanation import Explanation, Looked
from pchwatch.misses.past import LedgerPast
from pchwatch.model import owners
from pchwatch.model.misses import Entry, Given, Toolchain, Whose
from pchwatch.model.receipt import Asker, CompileReceipt, Pack, Recipe, Request, Requests
from pchwatch.model.record import Compile
from pchwatch.protocol import builds, codec, wire
from pchwatch.receipts import shelf
from pchwatch.receipts.compare import SELF_CONTRADICTION, PackComparison
from pchwatch.receipts.disk import Disk
from pchwatch.receipts.packed import packed
from pchwatch.receipts.recipes import Described
from pchwatch.receipts.requests import PackRequests
from pchwatch.triage.reading import triage
from pchwatch.util.errors import PchwatchError


def _clang(data):
    def block(number, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", 1 | number << 2 | 5 << 10, len(body) // 4) + body

    pch.read(io.BytesIO(b"CPCH" + block(19, b"") + block(15, data) + block(8, b"")))


def _gcc(data):
    assert len(pch.read(io.BytesIO(b"gpch+014" + bytes(16) + data)).entries) * 32 <= len(data)


def _ninja_deps(data):
    found = ninja_deps.read(io.BytesIO(b"# ninjadeps\n\4\0\0\0" + data), ["a"])
    assert all(len(each.inputs) * 4 <= len(data) for each in found.values())
    log, record = b"# ninjadeps\n\4\0\0\0" + data, ninja_deps.Dependencies(7, ["b", "new"])
    if added := ninja_deps.addition(io.BytesIO(log), "a", record):
        assert ninja_deps.read(io.BytesIO(log + added), ["a"]) == {"a": record}


def _ninja_log(data):
    ninja_log.find(data, "a")
    if hasher := ninja_log.command_hasher(data):
        assert 0 <= hasher(data) < 2**64


def _ninja_manifest(data):
    def visit(edge):
        hash(edge.kind())
        edge.parsed().value("command")

    for edge in ninja_manifest.read("build.ninja", lambda _: io.BytesIO(data)).edges:
        edge.value("command")
    ninja_manifest.outline("build.ninja", lambda _: io.BytesIO(data), visit)


def _makefile(data):
    makefile = Makefile(data)
    for rule in makefile.rules.values():
        for line in rule.recipe:
            makefile.expand(line)


def _command(data):
    if parsed := command.parse(os.fsdecode(data), "/"):
        assert set(arguments.for_another_source(parsed.arguments)) <= set(parsed.arguments)
        assert "CCACHE_RECACHE=1" in parsed.with_environment({"CCACHE_RECACHE": "1"})
        if changes := arguments.moved(parsed, lambda _: "new.gch", lambda _: "new.d"):
            assert "new.gch" in command.with_arguments(parsed, changes).text


def _cl_command(data):
    if parsed := command.parse("clang-cl " + os.fsdecode(data), "/"):
        msvc_flags.outputs(parsed)
        msvc_flags.shaping_options(parsed)
        assert "/Fp/new.pch" in msvc_flags.redirect(parsed, "/new.pch")


def _ccache_log(data):
    log = Ccache.logs.open_shared()
    for call in (*log.feed(data[:50]), *log.feed(data[50:]), *log.flush()):
        recorded.pch_made_by(call)
    ccache_stores.uses_in(data, ["file:/store", "redis://cache"])


def _sccache_log(data):
    reader = sccache_log.Reader()
    for part in (data[:50], data[50:]):
        reader.feed(part)
    while request := reader.take(("-c", "a b.c"), 0):
        sccache_stores.use_in(request, "redis://cache", reader.write_check)
        reader.has_hit_since(request.name, 0)


def _includes(data):
    includes.probes_unseen_names(data)
    assert len(includes.named_in(data)) + len(includes.entered_in(data)) <= len(data)
    assert len(includes.embedded_in(data)) + len(includes.assembled_in(data)) <= len(data)


def _object(data):
    assert sum(len(each.data) for each in sameness.program_in(data).sections) <= 2 * len(data)


def _small_files(data):
    assert len(scripts.read(data).files) + len(module_map.parse(data)) <= len(data)
    printed = os.fsdecode(data)
    verbose.directories_in(printed)
    verbose.invoked_in(printed)
    verbose.is_signed_by(verbose.signature_of(data), verbose.version_in(printed))


def _receipts(data):
    """Also as the text of a pack, from which a shelf's checksum would keep the fuzzer."""
    disk = Disk(os.path.dirname(__file__), lambda *_: "")
    for stored in (*shelf.read(data), shelf.Stored(b"", b"", zlib.compress(data))):
        for pack in stored.opened():
            comparison, requests = PackComparison(pack, disk), PackRequests(pack)
            for at, receipt in enumerate(pack.receipts):
                with contextlib.suppress(*SELF_CONTRADICTION):
                    now = Described(_RECIPE, command.parse("cc -c a.c", "/"), (), (), (), ())
                    comparison.compare(receipt, now, lambda *_: True)
                with contextlib.suppress(*SELF_CONTRADICTION):
                    if asked := requests.asked(at):
                        _explain(
                            requests.given(asked, receipt, Whose("m", "", 1, (), True), _GIVEN)
                        )


def _explain(old):
    lookup = Ccache.lookup_of(Compile("ccache", "4.7", 0, 0, "/", (), True, *[""] * 6, {}, {}))
    shelved = [Shelved(old.entry, True, True, True, True, lambda _: old)]
    past = LedgerPast(Ledger(None), 0, {})
    assert all(Explanation([Looked(lookup, False, 1, _GIVEN, lambda: shelved)], past).reasons())


_GIVEN = Given(
    Entry("/cache", "k", "r", "/b", "/s/a.c", "/b/a.o", "1"),
    Toolchain("/cc", "c", 1, False, {"LANG": "C"}),
    "/s/a.c",
    ["-I/s/new", "-DKEY=1"],
    ["2 /s/new/a.h"],
    {},
    {},
)
_ASKER = Asker("r", "m", "", "/t", "/t", "/c", (), ("-I/t/old", "-O2"), _GIVEN.toolchain)
_REQUESTS = Requests((_ASKER,), (Request(0, 1, "j", "q", "a.c", "a.o", {"/p.gch": "3"}),))
_RECIPE = Recipe("f", "p", "/cc", "t", "", (), (), ("<0>",))
_PACK = Pack(
    {"<0>/a.c": "1"},
    ("a.h",),
    {"<0>": (0,)},
    {"<0>": (0,)},
    (_RECIPE,),
    (CompileReceipt("00", "<0>/a.c", 0, packed([0]), {"<1>/p.gch": "2"}, "k", 1.5, 2, "m"),),
    {"<0>/a.c": ("h", "41")},
    codec.dumps(_REQUESTS).decode(),
)


def _build_log(data):
    report = triage([data[:7], data[7:]])
    assert len(report.findings) <= len(data)


def _admin(data):
    assert len(owners.owners_in(data.decode(errors="replace"))) <= owners.MAX_LABEL


def _report(data):
    batch = codec.loads(wire.Batch, data, bounded=True)
    assert codec.loads(wire.Batch, codec.dumps(batch)) == batch


def _build_report(data):
    report = codec.loads(builds.BuildReport, data, bounded=True)
    assert codec.loads(builds.BuildReport, codec.dumps(report)) == report
    assert builds.web_address(report.build.url).partition(":")[0].lower() in ("", "http", "https")
    builds.fitted(report.build)


# name: the parser, and a valid input to start from
TARGETS = {
    "clang": (_clang, (Path(__file__).parents[1] / "data/clang-22-control-block.bin").read_bytes()),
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
    "build_log": (
        _build_log,
        b"FAILED: a.o\nfatal error: file '/a.inc' has been modified since the precompiled header "
        b"'/a.pch' was built: size changed (was 1, now 2)\na.c:1:1: error: oops\n",
    ),
    "build_report": (
        _build_report,
        b'{"schema":1,"sent_at":1.5,"build":{"id":"1","project":"p","builder":"b","url":"https://u:p@ci/1",'
        b'"losses":{"compiles":2,"causes":[{"id":"evicted","count":1,"seconds":1}]}}}',
    ),
    "report": (
        _report,
        b'{"schema":1,"sent_at":1.5,"stream":"9f","sequence":2,"reports":[{"stream":"9f",'
        b'"sequence":2,"at":1,"trees":[{"path":"/b","builder":"b","pchs":[{"path":"/b/p",'
        b'"differences":[{"input":"i","field":"size","recorded":1,"actual":null}]}]}]}]}',
    ),
    "ccache_log": (
        _ccache_log,
        b"".join(
            b"[2026-01-31T12:00:00.123456 47   ] %s\n" % line
            for line in (
                b"=== CCACHE 4.7.5 STARTED ===",
                b"Config: (environment) remote_storage = redis://a@b",
                b'Command line: ccache g++ "-DA=\\"a b\\"" -c a b.h -o a.gch',
                b"Working directory: /t",
                b"Source file: a b.h",
                b"Found __TIME__ in a b.h",
                b"Stored k in local storage (/c/k)",
                b"No k in redis://cache (0.14 ms)",
                b"Retrieved k from file:/store (1.00 ms)",
                b"Redis SET ccache:k [3 bytes]",
                b"Redis command failed: OOM command not allowed",
                b"Failed to get /k from http storage: Read (4)",
                b"Result: cache_miss",
            )
        ),
    ),
    "sccache_log": (
        _sccache_log,
        b"".join(
            b"[2026-01-31T12:00:00.123Z DEBUG sccache::server] %s\n" % line
            for line in (
                b"start_server\nstorage write check failed: OOM",
                b"server started",
                b'parse_arguments: CannotCache(-x, y): ["-c", "\\u{e9}\\xFF\\""]',
                b'[a.o]: get_cached_or_compile: ["-c", "a b.c"]',
                b"Preprocessor cache hit: 0",
                b"Added result key " + b"ab" * 32,
                b"[a.o]: generate_hash_key took 0.001 s",
                b"[a.o]: Hash key: " + b"ab" * 32,
                b"Got unexpected error: timed out",
                b"[a.o]: Cache miss in 0.001 s",
                b"[a.o]: Compiled in 1.000 s, storing in cache",
                b"Error executing cache write: response: Parts { status: 507 }",
                b"[a.o]: Cache hit in 0.001 s",
                b'["a.o"] fatal error: x',
            )
        ),
    ),
    "cl_command": (_cl_command, b"/Yca.h /Fp: a.pch -Xclang -x /clang:-MF /D A /Foa/ -c -- /a.cpp"),
    "compdb": (lambda data: list(compdb.entries(data)), b'[{"directory":"/","command":"cc a"}]'),
    "includes": (_includes, b'# 1 "a\\303.h" 1\n#if __has_include_next(<a>)\n#include "b"\n'),
    "elf": (_object, (Path(__file__).parents[1] / "data/small.elf").read_bytes()),
    "coff": (_object, (Path(__file__).parents[1] / "data/small.coff").read_bytes()),
    "ar": (
        lambda data: list(ar.members(io.BytesIO(data))),
        ar.MAGIC + b"%-48s%-10d`\nabc\n" % (b"a.o/", 3) + b"%-48s%-10d`\nb.o\0de" % (b"#1/4", 6),
    ),
    "small_files": (
        _small_files,
        b'$root .\na a.gcm\nA=1; exec cc $(cat "b") ${C:-d}\ngcc version 1 (x)\nGCC: (x) 1\0'
        b"#include <...> search starts here:\n /i\nEnd of search list.\n",
    ),
    "stamps": (
        stamps.split,
        b'#define BUILD_ID 4\nv = "1-gab12cd3", "/a", "Jan  1 2026 12:00:00"\n',
    ),
    "receipts": (_receipts, codec.dumps([_PACK])),
    "admin": (_admin, b'A <a@b.c> (x) and d [at] e dot f; g@h.i (G), "J" <mailto:j@k.l>\n'),
    "depfile": (depfile.parse, b"a.pch: b\\ c.h $$d \\\n e.h\ne.h:\n"),
    "makefile": (_makefile, b"A := a $(B)\nB += b\nx.gch: $(A) | d\n\tcc $(A) $$x\n-include x.d\n"),
    "command": (
        _command,
        b"cd 'a' && A=1 env ccache k=v c++ -Xclang -include -Xclang \"x\" `y` -o z",
    ),
}


def feed(name, data):
    with contextlib.suppress(PchwatchError):
        TARGETS[name][0](data)
