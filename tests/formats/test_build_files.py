"""Ninja's and Make's files, against the real tools where they can speak."""

import io
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pchwatch.builds.shell import parse
from pchwatch.formats import depfile, ninja_deps, ninja_log, ninja_manifest
from pchwatch.formats.makefile import Makefile
from pchwatch.util.errors import FormatError
from tests.support.tools import tool

MANIFEST = b"""\
flags = -O2 $
    -Wall
name = top
rule cc
  command = cc $flags $extra $in -o $out # $$HOME
  # a comment among bindings
  depfile = $out.d
build a$ b.pch | side.txt: cc it's.h dir/../c$:d.h | more.h || first
  extra = -D${name}_$flags
build main.o: cc main.c | a$ b.pch
pch = by-variable.gch
build $pch: cc x.h
build $
    wrapped.h.gch/release: cc x.h
subninja sub.ninja
"""
SUBNINJA = b"flags = -O0\r\nbuild sub.pch: cc sub.h\r\n"


def read_manifest(files):
    return ninja_manifest.read("build.ninja", lambda name: io.BytesIO(files[name]))


def test_commands_are_those_that_ninja_prints(tmp_path):
    files = {"build.ninja": MANIFEST, "sub.ninja": SUBNINJA}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    edges = {edge.outputs[0]: edge for edge in read_manifest(files).edges}
    assert list(edges) == ["a b.pch", "by-variable.gch", "wrapped.h.gch/release", "sub.pch"]
    for target, edge in edges.items():
        command = [tool("ninja"), "-t", "commands", "-s", target]
        assert edge.value("command") + "\n" == subprocess.check_output(
            command, cwd=tmp_path, text=True
        )
    first = edges["a b.pch"]
    assert (first.implicit_inputs, first.order_only) == (["more.h"], ["first"])
    assert first.value("depfile", for_shell=False) == "a b.pch.d"
    edges = []
    ninja_manifest.outline("build.ninja", lambda name: io.BytesIO(files[name]), edges.append)
    assert len(edges) == 5
    for edge, parsed in ((each, each.parsed()) for each in edges):
        assert edge.outputs == parsed.outputs + parsed.implicit_outputs


def test_statements_are_whole_wherever_a_chunk_ends(monkeypatch):
    def commands():
        files, edges = {"build.ninja": MANIFEST, "sub.ninja": SUBNINJA}, []
        ninja_manifest.outline(
            "build.ninja", lambda name: io.BytesIO(files[name]), lambda e: edges.append(e.parsed())
        )
        return [(edge.outputs, edge.value("command")) for edge in edges]

    expected = commands()
    for size in range(1, 200):
        monkeypatch.setattr(ninja_manifest, "_CHUNK", size)
        assert commands() == expected


@pytest.mark.parametrize(
    "text",
    [
        b"include build.ninja\n",
        b"rule r\n  command = $command\nbuild a.pch: r\n",
        b"a = xxxxxxxx\n" + b"a = $a$a$a$a\n" * 40,
    ],
)
def test_a_manifest_that_feeds_on_itself_is_refused(text):
    with pytest.raises(FormatError):
        [edge.value("command") for edge in read_manifest({"build.ninja": text}).edges]


@pytest.mark.parametrize("ninja", ["ninja", "ninja-1.13"])
def test_command_hashes_are_those_in_the_log(tmp_path, ninja):
    commands = {
        f"out{size}": ":" + " x" * (size // 2) + "y" * (size % 2 and size > 1)
        for size in range(150)
    }
    edges = "".join(f"build {out}: r\n  c = {command}\n" for out, command in commands.items())
    (tmp_path / "build.ninja").write_text(f"rule r\n  command = $c\n{edges}")
    subprocess.run([tool(ninja)], cwd=tmp_path, check=True, capture_output=True)
    log = (tmp_path / ".ninja_log").read_bytes()
    hasher = ninja_log.command_hasher(log)
    for out, command in commands.items():
        assert ninja_log.find(log, out).command_hash == hasher(command.encode()), command


def test_a_torn_log_line_is_ignored():
    log = b"# ninja log v5\n1\t2\t30\ta.pch\tff\n1\t2\t40\ta.pch\tee\n"
    found = [ninja_log.find(log[:length], "a.pch") for length in range(len(log) + 1)]
    assert list(dict.fromkeys(found)) == [None, (30, 0xFF), (40, 0xEE)]


def test_a_single_log_line_shows_a_first_build_unless_the_log_was_compacted():
    def is_first(*entries):
        log = "".join(f"1\t2\t{seconds * 10**9}\t{name}\tff\n" for seconds, name in entries)
        return ninja_log.is_only_entry(log.encode(), "a.pch", 100 * 10**9)

    assert is_first((90, "a.inc"), (100, "a.pch"), (200, "a.o"))
    assert not is_first((90, "a.pch"), (100, "a.pch"))
    assert not is_first((200, "a.o"), (100, "a.pch"))


def test_deps_are_those_that_ninja_lists_and_a_torn_tail_gives_an_earlier_state(tmp_path):
    (tmp_path / "build.ninja").write_text(
        "rule r\n  command = touch $out && cp $in $out.d\n  deps = gcc\n  depfile = $out.d\n"
        "build a.pch: r list\nbuild other.o: r others\n"
    )
    (tmp_path / "others").write_text("other.o: one.h z.h\n")
    for listed in ("one.h sp\\ ace.h", "one.h caf\u00e9.h four"):
        (tmp_path / "list").write_text(f"a.pch: {listed}\n")
        subprocess.run([tool("ninja")], cwd=tmp_path, check=True, capture_output=True)
    data = (tmp_path / ".ninja_deps").read_bytes()
    printed = subprocess.check_output(
        [tool("ninja"), "-t", "deps", "a.pch"], cwd=tmp_path, text=True
    )
    whole = ninja_deps.read(io.BytesIO(data), ["a.pch"])["a.pch"]
    assert whole.inputs == [line.strip() for line in printed.splitlines()[1:] if line]
    assert whole.mtime_ns == (tmp_path / "a.pch").stat().st_mtime_ns
    states = (ninja_deps.read(io.BytesIO(data[:n]), ["a.pch"]) for n in range(len(data) + 1))
    seen = [tuple(each["a.pch"].inputs) if each else None for each in states]
    assert list(dict.fromkeys(seen)) == [None, ("one.h", "sp ace.h"), tuple(whole.inputs)]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_depfile_gives_back_the_names_that_the_compiler_read(tmp_path, compiler):
    names = ["sp ace.h", "ha#sh.h", "dol$lar.h", "caf\u00e9.h", "co:lon.h", "per%cent.h"]
    for name in names:
        (tmp_path / name).write_text(f"// {len(name)} {name}\n")
    (tmp_path / "a.c").write_text("".join(f'#include "{name}"\n' for name in names))
    command = [tool(compiler), "-w", "-MM", "-MP", "-MQ", "the target", "a.c"]
    data = subprocess.check_output(command, cwd=tmp_path)
    for saved in (data, b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")):
        assert depfile.parse(saved)["the target"] == ["a.c", *names]


@given(st.lists(st.text("ab #$:.é/", min_size=1).filter(lambda s: s[-1] != ":"), max_size=8))
def test_escaped_names_come_back_from_a_depfile(names):
    escaped = (n.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#") for n in names)
    assert depfile.parse(("out: " + " \\\n ".join(escaped)).encode()) == {"out": names}


def test_a_makefile_gives_its_plain_rules_and_admits_to_the_rest():
    text = b"H = a.h \\\n b.h # note\nH += c.h\nH ?= no\nx.gch: $(H) | dir\n\tcc $(H) $$PWD\n"
    makefile = Makefile(text)
    assert makefile.rules["x.gch"] == (["a.h", "b.h", "c.h"], ["cc $(H) $$PWD"], ["dir"])
    assert makefile.complete
    assert makefile.expand("$(wildcard *.h)") is None
    assert Makefile(b"A = $(A)$(A)\n").expand("$(A)") is None
    for more in (b"y.gch: $(wildcard *.h)\n", b"%.gch: %\n", b"ifdef X\nendif\n"):
        assert not Makefile(text + more).complete


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("g++ pch.h -o p.gch", ("/t", {}, None, {}, [], "g++", ["pch.h", "-o", "p.gch"])),
        (
            "cd 'a b' && A=1 env B=\"x y\" /bin/ccache depend_mode=true "
            "clang++-19 -c '-DQ=a;b' && :",
            (
                "/t/a b",
                {"A": "1", "B": "x y"},
                "/bin/ccache",
                {"depend_mode": "true"},
                [],
                "clang++-19",
                ["-c", "-DQ=a;b"],
            ),
        ),
        (
            "nice -n 10 taskset -c 0 env A=1 ccache g++ -c a.h",
            ("/t", {"A": "1"}, "ccache", {}, ["nice", "taskset"], "g++", ["-c", "a.h"]),
        ),
        (
            "ctest --launch --target-name gcc --output a.gch -- ccache g++ -c a.h",
            ("/t", {}, "ccache", {}, [], "g++", ["-c", "a.h"]),
        ),
        (
            "cmake -E __run_co_compile '--launcher=env;A=1;ccache' --tidy=clang-tidy -- c++ -c a.h",
            ("/t", {"A": "1"}, "ccache", {}, [], "c++", ["-c", "a.h"]),
        ),
        (
            "echo g++ a.h && clang-cl-19 /c -- /a.cpp",
            ("/t", {}, None, {}, [], "clang-cl-19", ["/c", "--", "/a.cpp"]),
        ),
        (
            "mkdir -p x; cmake -E env A=1 wrap.sh sccache x86_64-linux-gnu-gcc-12 @rsp",
            ("/t", {"A": "1"}, "sccache", {}, ["wrap.sh"], "x86_64-linux-gnu-gcc-12", ["@rsp"]),
        ),
    ],
)
def test_a_compile_command_is_taken_apart(text, expected):
    assert parse(text, "/t")[1:8] == expected
