"""Each way to a wrong object is found, named and cured."""

import os
import shlex
import subprocess

import pytest

from tests.support import objects
from tests.support.checks import fingerprint
from tests.support.gate import Gate
from tests.support.objects import PRINT_LIMIT, accused, audit
from tests.support.processes import PCHWATCH, pchwatch
from tests.support.tools import long, tool

CAUSES = {
    "shadow": "shadowed-header",
    "shadow_pch": "shadowed-header",
    "has_include": "new-header",
    "incbin": "untracked-input",
    "embed": "untracked-input",
    "wrapper": "toolchain-change",
    "module": "stale-module",
}
CLANG, GCC = ("clang++", "Ninja"), ("g++", "Unix Makefiles")
# CMake builds modules with Ninja alone, and ccache 4.14 sees those and #embed.
CASES = [
    *((name, *CLANG, "ccache") for name in ("module", "embed", "has_include", "shadow_pch")),
    *((name, *GCC, "ccache") for name in ("incbin", "shadow", "wrapper")),
    *(long(name, *CLANG, "ccache") for name in ("incbin", "shadow", "wrapper")),
    *(long(name, *GCC, "ccache") for name in ("embed", "has_include", "shadow_pch")),
    long("shadow", "g++", "Ninja", "ccache-4.14"),
    long("incbin", "clang++", "Unix Makefiles", "ccache-4.14"),
]


@pytest.mark.parametrize(("scenario", "cxx", "generator", "ccache"), CASES)
def test_just_the_wrong_artefact_is_named_and_cured(make_tree, scenario, cxx, generator, ccache):
    tree = make_tree(cxx, generator, ccache)
    culprit = getattr(objects, scenario)(tree)
    before = fingerprint(tree.root)
    status, report = audit(tree.out, "--all")
    assert fingerprint(tree.root) == before
    (wrong,) = report["wrong"]
    kind, name = ("pch", tree.pch.name) if scenario == "shadow_pch" else ("object", "main.cpp.o")
    assert (status, wrong["kind"], accused(report)) == (1, kind, [(name, CAUSES[scenario])])
    assert str(culprit) in wrong["inputs"] and report["unknown"] == []
    assert report["unverified"] == (objects.BYSTANDERS + 1 if kind == "pch" else 0)

    status, report = audit(tree.out, "--repair")
    assert (status, [each["outcome"] for each in report["repairs"]]) == (0, ["repaired"])
    assert not list(tree.out.rglob("*pchwatch*"))
    assert tree.build() and tree.output() == "20"
    assert tree.configure().build() and tree.output() == "20"
    status, report = audit(tree.out, "--all")
    assert (status, report["verified"]) == (0, report["artefacts"])


def test_the_text_names_the_file_and_a_fix_that_can_be_pasted(small):
    tree = small(name="it's a tree").shadowed()
    said = pchwatch("audit", tree.root).stdout
    assert f"{tree.root}/override/limit.h: now hides {tree.root}/stock/limit.h" in said
    assert "2 artefacts: 1 wrong, 0 verified, 1 unverified" in said
    fix = shlex.split(said.partition("fix: ")[2].splitlines()[0])
    assert pchwatch(*fix[1:]).returncode == 0
    assert tree.build() and tree.output() == "20" and "-c main.cpp" not in tree.log


PROBE = "#if __has_include({})\n#define LIMIT 20\n#else\n#define LIMIT 10\n#endif\n"
LIMIT_20 = "#define LIMIT 20\n"
SEARCHES = {
    "beside its source": ('#include "limit.h"\n', "", {}, "limit.h", "shadowed-header"),
    "only asked for": (PROBE.format('"a/b.h"'), "", {}, "stock/a/b.h", "new-header"),
    "asked for by a macro": (
        "#define HAS_INCLUDE(x) __has_include(x)\n"
        + PROBE.format("<b.h>").replace("__has_include", "HAS_INCLUDE"),
        "",
        {},
        "stock/b.h",
        "new-header",
    ),
    "behind include_next": (
        "#include <limit.h>\n",
        "-Ifirst -Ilate",
        {
            "override/limit.h": "#include_next <limit.h>\n",
            "stock/limit.h": None,
            "late/limit.h": "#define LIMIT 10\n",
        },
        "first/limit.h",
        "shadowed-header",
    ),
    "named by a macro": (
        "#define H <limit.h>\n#include H\n",
        "",
        {},
        "override/limit.h",
        "shadowed-header",
    ),
    "of the system": (
        "#include <cstddef>\n#include <assert.h>\n#ifndef LIMIT\n#define LIMIT 10\n#endif\n",
        "",
        {},
        "stock/assert.h",
        "shadowed-header",
    ),
    "among the compiler's own directories": (
        "#include <own.h>\n",
        "-idirafter first -idirafter late",
        {"first/other.h": "", "late/own.h": "#define LIMIT 10\n"},
        "first/own.h",
        "shadowed-header",
    ),
}


@pytest.mark.parametrize("cxx", ["g++", "clang++"])
@pytest.mark.parametrize("case", SEARCHES)
def test_the_screen_alone_follows_the_search(small, cxx, case):
    text, flags, files, new, cause = SEARCHES[case]
    tree = small(cxx, flags, depend="-MMD" if case == "of the system" and cxx == "g++" else "-MD")
    for name, content in files.items():
        tree.write(name, content) if content is not None else (tree.root / name).unlink()
    tree.write("main.cpp", text + PRINT_LIMIT)
    assert tree.warm().output() == "10"
    assert audit(tree.root)[1]["verified"] == 0  # nothing was flagged
    tree.write(new, LIMIT_20)
    assert tree.clean().build() and tree.output() == "10"
    status, report = audit(tree.root)
    assert (status, accused(report), report["unverified"]) == (1, [("main.o", cause)], 1)
    assert report["wrong"][0]["inputs"] == [str(tree.root / new)]


@pytest.mark.parametrize("system", ["ninja", "make"])
@pytest.mark.alike
def test_a_header_that_was_only_asked_for_is_gone(small, system):
    """Clang lists it, so each build compiles again, and gets the same object from the cache."""
    tree = small(cxx="clang++-19", system=system, depend="-MD -MP")
    tree.write("main.cpp", PROBE.format("<flag.h>") + PRINT_LIMIT)
    tree.write("override/flag.h", "")
    assert tree.build() and tree.output() == "20"
    (tree.root / "override/flag.h").unlink()
    assert audit(tree.root, "--all")[1]["wrong"] == []  # the next build may yet mend it
    assert tree.build() and tree.output() == "20"
    assert tree.run() and tree.output() == "10", tree.log
    assert "untracked-input" in tree.log and "override/flag.h: is gone" in tree.log
    assert tree.clean().build() and tree.output() == "10"


@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.9", "ccache-4.14"])
@pytest.mark.parametrize("mode", ["CCACHE_DEPEND=1", long("CCACHE_NODEPEND=1")])
def test_a_header_that_comes_and_goes_as_branches_are_switched(small, ccache, mode):
    """The cache knows the right result already, but tries a later entry first."""
    tree = small()
    tree.launcher = tree.ccache(ccache, mode)
    for number in (20, 20, 30):
        tree.write("override/limit.h", f"#define LIMIT {number}\n")
        assert tree.clean().run() and tree.output() == str(number), tree.log
        assert tree.clean().build() and tree.output() == str(number)
        (tree.root / "override/limit.h").unlink()
        assert tree.clean().build() and tree.output() == "10"


def test_c_and_assembler(small):
    tree = small("gcc", "-Wl,-z,noexecstack")
    for name in ("main.cpp", "part.cpp"):
        (tree.root / name).unlink()
    tree.write("limit.txt", "1")
    tree.write("stock/digit.h", "#define DIGIT 48\n")
    tree.write("one.S", '#include "digit.h"\n.data\n.globl one\none: .byte DIGIT, 0\n')
    tree.write("two.s", '.data\n.globl two\ntwo: .include "two.inc"\n')
    tree.write("two.inc", ".byte 49, 0\n")
    main = 'extern char one[], two[];\nint main(void) { printf("%s%s%d", one, two, LIMIT); }\n'
    tree.write("main.c", '#include <stdio.h>\n#include "limit.h"\n' + main)
    assert tree.warm().output() == "0110"
    assert audit(tree.root, "--all")[1]["verified"] == 3
    tree.write("override/digit.h", "#define DIGIT 55\n")
    tree.write("override/limit.h", LIMIT_20)
    tree.write("two.inc", ".byte 56, 0\n")
    assert tree.clean().build() and tree.output() == "0110"
    wanted = [
        ("main.o", "shadowed-header"),
        ("one.o", "shadowed-header"),
        ("two.o", "untracked-input"),
    ]
    status, report = audit(tree.root, "--repair")
    assert (status, accused(report)) == (0, wanted)
    assert tree.build() and tree.output() == "7820" == (tree.clean().build() and tree.output())


@pytest.mark.parametrize("flags", ["", "/Z7"])
@pytest.mark.alike
def test_clang_cl(small, flags):
    tree = small("clang-cl-19", flags)
    tree.write("main.cpp", '#include "limit.h"\nint limit() { return LIMIT; }\n')
    command = f"{tree.ccache('ccache-4.14')} {tree.cxx} /nologo /O2 {flags} -Ioverride -Istock"
    rule = f"rule cc\n  command = {command} /showIncludes /Fo$out -c -- $in\n  deps = msvc\n"
    tree.write(
        "build.ninja", f"{rule}build obj/main.obj: cc main.cpp\nbuild obj/part.obj: cc part.cpp\n"
    )

    def is_right():
        dump = [tool("llvm-objdump-22"), "-d", tree.root / "obj/main.obj"]
        return "$0x14," in subprocess.check_output(dump, text=True)

    assert audit(tree.warm().root, "--all")[1]["verified"] == 2
    tree.write("override/limit.h", LIMIT_20)
    assert tree.clean().build() and not is_right()
    status, report = audit(tree.root, "--repair")
    assert (status, accused(report)) == (0, [("main.obj", "shadowed-header")])
    assert tree.build() and is_right() and tree.clean().build() and is_right()


def test_sccache(small, sccache):
    settings = " ".join(map("=".join, sccache.variables.items()))
    tree = small(launcher=f"env {settings} {sccache.program}")
    tree.write("limit.txt", "10")
    asm = (
        f'asm(".section .rodata\\ntext: .incbin \\"{tree.root}/limit.txt\\"\\n.byte 0\\n.text");\n'
    )
    tree.write("main.cpp", asm + 'extern "C" const char text[];\n' + objects.PRINT_TEXT)
    assert tree.build()
    tree.write("limit.txt", "20")
    assert tree.clean().build() and tree.output() == "10"
    sccache.ask("--stop-server")
    assert accused(audit(tree.root, "--all")[1]) == [("main.o", "untracked-input")]
    assert not sccache.is_running
    status, report = audit(tree.root, "--repair")
    # Its key leaves that file out, so the cure holds only until the file changes again.
    assert (status, report["repairs"][0]["outcome"], sccache.is_running) == (3, "unverified", False)
    assert tree.clean().build() and tree.output() == "20"


@pytest.mark.parametrize("cxx", ["clang++-19", "g++-16"])
@pytest.mark.alike
def test_a_wrong_module_is_named_and_not_what_imports_it(make_tree, cxx):
    tree = make_tree(cxx, ccache="ccache" if "clang" in cxx else None)
    objects.module_healthy(tree)
    status, report = audit(tree.out, "--all")
    assert (status, report["verified"]) == (0, 5)
    tree.write("override/limit.h", "#define TEN 20\n")
    assert tree.build() and tree.output() == "10"
    before = fingerprint(tree.root)
    status, report = audit(tree.out, "--all")
    assert fingerprint(tree.root) == before
    modules = [each for each in report["wrong"] if each["kind"] == "module"]
    assert [(os.path.basename(each["path"])[:5], each["cause"]) for each in modules] == [
        ("base.", "shadowed-header")
    ]
    assert all("base." in each["path"] for each in report["wrong"])
    assert (status, report["unverified"], report["unknown"]) == (1, 3, [])
    assert audit(tree.out, "--repair")[0] == 0
    assert tree.build() and tree.output() == "20"
    assert tree.configure().build() and tree.output() == "20"


def test_another_compiler_behind_the_same_name(small, tmp_path):
    link = tmp_path / "c++"
    link.symlink_to(tool("g++"))
    tree = small()
    tree.cxx, tree.launcher = link, tree.ccache("ccache", "CCACHE_COMPILERCHECK=none")
    tree.write("stock/limit.h", "#define LIMIT __GNUC__\n")
    assert tree.run(), tree.log
    old = tree.output()
    link.unlink()
    link.symlink_to(tool("clang++"))
    assert tree.clean().build() and tree.output() == old
    assert ("main.o", "toolchain-change") in accused(audit(tree.root)[1])


def test_an_object_of_another_checkout(small):
    first, second = (small(name=name, flags="") for name in ("first", "second"))
    for tree in (first, second):
        (tree.root / "stock/limit.h").rename(tree.root / "limit.txt")
        tree.write("inc/limit.h", "#define LIMIT 10\n" if tree is first else LIMIT_20)
        tree.flags, tree.launcher = (
            f"-I{tree.root}/inc",
            tree.ccache("ccache", "'CCACHE_IGNOREOPTIONS=-I*'"),
        )
        assert tree.run("--no-repair") == (tree is first) and tree.output() == "10", tree.log
    (wrong,) = audit(second.root, "--all")[1]["wrong"]
    assert (wrong["cause"], wrong["inputs"]) == (
        "other-checkout",
        [str(second.root / "inc/limit.h")],
    )


def test_a_damaged_object_is_unexplained(small):
    tree = small().warm()
    target = tree.root / "obj/main.o"
    times = target.stat()
    target.write_bytes(target.read_bytes().replace(b"%d", b"%x"))
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
    status, report = audit(tree.root, "--all")
    assert (status, accused(report)) == (1, [("main.o", "unexplained")])


def test_a_cache_that_only_the_build_names_is_not_called_cured(small, tmp_path):
    tree, cache = small(launcher=tool("ccache")), {"CCACHE_DIR": str(tmp_path / "the builds")}
    for name in ("main.cpp", "stock/limit.h"):
        os.utime(tree.root / name, (1, 1))
    cache["CCACHE_SLOPPINESS"] = "include_file_ctime"
    assert tree.build(env=cache)
    tree.write("override/limit.h", LIMIT_20)
    assert tree.clean().build(env=cache) and tree.output() == "10"
    status, report = audit(tree.root, "--repair")
    assert (status, report["repairs"][0]["outcome"]) == (3, "unverified")
    assert "incident 1" in pchwatch("status").stdout
    assert tree.clean().run(env=cache) and tree.output() == "20", tree.log
    assert pchwatch("status").returncode == 0
    assert tree.clean().build(env=cache) and tree.output() == "20"


@pytest.mark.parametrize("flags", ["--coverage", "-g -gsplit-dwarf", "-flto"])
@pytest.mark.parametrize("cxx", ["g++", "clang++-19"])
def test_where_bytes_cannot_repeat_a_wrong_object_is_still_found_and_cured(small, cxx, flags):
    tree = small(cxx, flags).generate()
    targets = {"more": ["obj/main.o", "obj/part.o"]}  # clang's run-time libraries may be absent
    assert tree.build(**targets), tree.log
    tree.write("override/limit.h", LIMIT_20)
    assert tree.clean().build(**targets)
    status, report = audit(tree.root, "--all", "--repair")
    assert (status, accused(report), report["verified"]) == (0, [("main.o", "shadowed-header")], 1)
    assert b"pchwatch" not in (tree.root / "obj/main.o").read_bytes()
    assert tree.clean().build(**targets) and audit(tree.root, "--all")[1]["verified"] == 2


def test_a_killed_repair_leaves_a_whole_object_and_the_next_one_cures(small, spawn, tmp_path):
    gate, tree = Gate(tmp_path / "gate"), small()
    tree.launcher = tree.ccache("ccache", f"CCACHE_PREFIX={gate.script}")
    before = fingerprint(tree.shadowed().root)
    gate.set("hang")
    repair = spawn(PCHWATCH, "audit", tree.root, "--repair")
    gate.wait_for_caller()
    repair.kill()
    assert fingerprint(tree.root) == before
    gate.set("pass")
    assert audit(tree.root, "--repair", "--wait")[0] == 0
    assert tree.clean().build() and tree.output() == "20"
