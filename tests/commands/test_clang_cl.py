"""clang-cl, driven by CMake as on Windows. Its PCH is a side effect of compiling an object."""

import subprocess

import pytest

from tests.support import lab
from tests.support.checks import check, fingerprint, named, outcome
from tests.support.processes import pchwatch, pchwatch_json
from tests.support.tools import tool

A, TOP = lab.header(), lab.header(limit="TOP")


class WindowsTree(lab.Tree):
    """Nothing can be linked, so the output is what the object's code returns."""

    @property
    def pchs(self):
        return sorted(self.out.rglob("*.pch"))

    def output(self):
        dump = [tool("llvm-objdump-22"), "-d", next(self.out.rglob("main.cpp.obj"))]
        code = subprocess.check_output(dump, text=True)
        return next(right for mark, right in [("$0xa,", "10"), ("$0x14,", "20")] if mark in code)


@pytest.fixture(params=["Ninja", "Unix Makefiles"])
def tree(request, tmp_path):
    options = (
        *("-DCMAKE_SYSTEM_NAME=Windows", "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"),
        *(f"-DCMAKE_AR={tool('llvm-lib-22')}", f"-DCMAKE_RC_COMPILER={tool('llvm-rc-22')}"),
        "-DCMAKE_BUILD_TYPE=Release",
    )
    made = WindowsTree(
        tmp_path / "tree", tool("clang-cl-19"), tool("ccache-4.14"), request.param, options=options
    )
    library = lab.SMALL_PROJECT.replace("add_executable(app", "add_library(app OBJECT")
    made.write("CMakeLists.txt", library % lab.NO_TIMESTAMP)
    made.write("Calls.td", A)
    made.write("pch.h", '#define GET_ENUM\n#include "Calls.inc"\n')
    made.write("main.cpp", "int limit() { return LIMIT + OFFSET; }\n")
    assert made.configure().build(), made.log
    return made


# CMake 3.25's Makefiles do not ask clang-cl for its inputs, so no cure can last there.
only_ninja = pytest.mark.parametrize("tree", ["Ninja"], indirect=True)


@pytest.mark.alike
def test_a_silent_edit_is_found_by_looking_and_cured_for_good(tree):
    assert check("--deep", tree.out)["reason"] == "it matches a fresh compile"
    assert tree.commit(TOP) and tree.output() == "10", "the fault happened"
    before = fingerprint(tree.root)
    report = check("--deep", tree.out)
    assert fingerprint(tree.root) == before
    assert (outcome(report), named(report)) == (
        ("stale", "poisoned-cache", "breaks"),
        {str(tree.inc)},
    )
    done = pchwatch("run", "--deep", "--", "cmake", "--build", tree.out)
    assert (done.returncode, tree.output()) == (0, "20"), done.stderr
    is_cured = "pchwatch: repaired" in done.stderr
    assert is_cured or (tree.generator != "Ninja" and "no /showIncludes" in done.stderr)
    for text, right in [(A, "10"), (TOP, "20")] if is_cured else ():
        assert tree.commit(text) and tree.output() == right


@only_ninja
def test_an_edit_of_another_size_is_stale_in_a_plain_check(tree):
    assert not tree.commit(lab.header(table=12345)) and "has been modified" in tree.log
    assert outcome(check(tree.out)) == ("stale", "poisoned-cache", "breaks")
    assert pchwatch("invalidate", tree.out).returncode == 0
    assert tree.build() and not list(tree.out.rglob("*pchwatch*"))


@only_ninja
def test_the_doctors_advice_is_in_its_syntax_and_works(tree):
    findings = pchwatch_json("doctor", tree.out)[1]["findings"]
    assert [each["id"] for each in findings] == ["no-depend-mode", "no-validation"]
    for line in (line for each in findings for line in each["fix"].splitlines()):
        if not line.startswith("pchwatch"):
            subprocess.run(line, shell=True, check=True, capture_output=True)
    assert tree.build() and "unknown argument" not in tree.log
    assert check(tree.out)["evidence"] == "content"
    assert pchwatch_json("doctor", tree.out)[1]["findings"] == []


@pytest.mark.parametrize("outputs", ["p.obj", "p.pch p.obj"])
def test_the_pch_of_a_hand_written_edge_is_found_whether_listed_or_not(tmp_path, outputs):
    (tmp_path / "p.h").write_text("#define A 1\n")
    (tmp_path / "p.cpp").write_text('#include "p.h"\n')
    (tmp_path / "build.ninja").write_text(
        f"rule pch\n  command = {tool('clang-cl-19')} /Ycp.h /Fpp.pch /Fop.obj /c p.cpp\n"
        f"build {outputs}: pch p.cpp | p.h\n"
    )
    subprocess.run([tool("ninja")], cwd=tmp_path, check=True, capture_output=True)
    before = fingerprint(tmp_path)
    assert check("--deep", tmp_path)["reason"] == "it matches a fresh compile"
    assert fingerprint(tmp_path) == before


def test_msvcs_own_pch_is_found_and_is_unknown(tmp_path):
    (tmp_path / "build.ninja").write_text(
        "rule cl\n  command = cl.exe /nologo $flags /Fo$out /c $in\n"
        "build out/p.obj: cl p.cpp\n  flags = /Ycp.h /Fpout/\n"
    )
    (tmp_path / "out").mkdir()
    (tmp_path / "out/p.pch").write_bytes(b"VCPCH0" + bytes(100))
    report = check("--deep", tmp_path)
    assert (report["compiler"], report["verdict"]) == ("msvc", "unknown")
    assert "format is not public" in report["reason"]
