"""The table of wordings, against what real compilers and build tools print."""

import os
import subprocess
from itertools import pairwise

import pytest

from pchwatch.triage.reading import triage
from tests.support import lab
from tests.support.tools import tool
from tests.triage.samples import read

CLANGS = [f"clang++-{version}" for version in (13, 14, 15, 16, 19, 22, 23)]
GCCS = ["g++", "g++-16"]
STYLES = [(), ("-fdiagnostics-color=always",), ("-fmessage-length=50",)]


class Project:
    """The directory's name has a space and an apostrophe, which compilers do not escape."""

    def __init__(self, root, compiler):
        self.root = root / "o'neil's tree"
        self.root.mkdir()
        self.cxx, self.clang = tool(compiler), "clang" in compiler
        self.header, self.top = self.root / "in.h", self.root / "all.h"
        self.pch = self.root / ("all.h.pch" if self.clang else "all.h.gch")
        self.header.write_text("int a = X;\n")
        self.top.write_text('#include "in.h"\n')
        (self.root / "main.cpp").write_text("int f() { return a; }\n")

    def run(self, *words, cxx=None):
        return subprocess.run(
            [cxx or self.cxx, "-c", *words], cwd=self.root, capture_output=True, check=False
        )

    def precompile(self, *flags, cxx=None):
        done = self.run("-DX=1", *flags, "-x", "c++-header", self.top, "-o", self.pch, cxx=cxx)
        assert done.returncode == 0, done.stderr
        return self

    def use(self, *flags):
        how = ["-include-pch", self.pch] if self.clang else ["-include", self.top]
        return self.run(*how, *flags, "main.cpp")

    def failure(self, *flags):
        """The one report that the failure gives: plain, coloured or wrapped."""
        reports = []
        for style in STYLES if self.clang else STYLES[:2]:
            done = self.use(*style, "-Werror=invalid-pch", *flags)
            assert done.returncode != 0
            reports.append(read(done.stderr))
            assert reports[-1].findings and not reports[-1].other_errors, done.stderr
        assert reports[0] == reports[1]
        assert {f.kind for f in reports[0].findings} == {f.kind for f in reports[-1].findings}
        return reports[0]


@pytest.mark.parametrize("compiler", CLANGS)
def test_clang_stale_inputs(tmp_path, compiler):
    project = Project(tmp_path, compiler).precompile()
    gives_numbers = compiler != "clang++-13"
    built_at = int(project.header.stat().st_mtime)

    def stale():
        report = project.failure("-DX=1")
        (finding,) = report.findings
        assert (report.fault, finding.count) == ("worker", 1)
        assert (finding.pch, finding.input) == (str(project.pch), str(project.header))
        return finding.kind, finding.field, finding.recorded, finding.actual

    os.utime(project.header, (1_600_000_000, 1_600_000_000))
    times = (built_at, 1_600_000_000) if gives_numbers else (None, None)
    assert stale() == ("input-changed", "mtime", *times)
    project.header.write_text("int a = X + 1;\n")
    assert stale() == ("input-changed", "size", *((11, 15) if gives_numbers else (None, None)))
    project.header.unlink()
    assert stale() == ("input-missing", None, None, None)


@pytest.mark.parametrize("compiler", CLANGS)
def test_clang_changed_content(tmp_path, compiler):
    validate = "-fpch-validate-input-files-content"
    project = Project(tmp_path, compiler).precompile(validate)
    project.header.write_text("int b = X;\n")
    os.utime(project.header, (1_600_000_000, 1_600_000_000))
    (finding,) = project.failure("-DX=1", validate).findings
    assert (finding.kind, finding.field) == ("input-changed", "content")


@pytest.mark.parametrize("compiler", CLANGS + GCCS)
def test_flags_that_differ_may_be_the_changes_fault(tmp_path, compiler):
    project = Project(tmp_path, compiler).precompile()
    (macro,) = project.failure("-DX=2").findings
    assert (macro.field, macro.recorded, macro.actual) == ("X", "1", "2")
    differing = [["-DX=1", "-fno-exceptions"]]
    if project.clang:
        others = ["-O2", "-std=c++11", "-undef", "-UX", "--target=riscv64-linux-gnu"]
    else:
        others = ["-fno-pie", "-fPIC"]
    for flags in differing + [["-DX=1", flag] for flag in others]:
        report = project.failure(*flags)
        assert report.fault == "change", flags
        assert {finding.pch for finding in report.findings} <= {None, str(project.pch)}


@pytest.mark.parametrize("compiler", CLANGS + GCCS)
def test_a_damaged_pch_clears_nobody(tmp_path, compiler):
    project = Project(tmp_path, compiler).precompile()
    for content in (project.pch.read_bytes()[:3000], b"junk" * 10):
        project.pch.write_bytes(content)
        report = project.failure("-DX=1")
        assert report.fault == "unclear"
        assert [(each.kind, each.count) for each in report.findings] == [("corrupt", 1)]


@pytest.mark.parametrize("compiler", CLANGS)
def test_clang_missing_pch_is_counted_once(tmp_path, compiler):
    project = Project(tmp_path, compiler)
    (finding,) = project.failure().findings
    assert (finding.kind, finding.pch, finding.count) == ("pch-missing", str(project.pch), 1)


@pytest.mark.parametrize(
    ("writer", "reader"),
    # clang 13 and 14 share a format, so 14 reports only that its default options differ.
    [*pairwise(CLANGS[1:]), ("clang++-16", "clang++-13"), GCCS, GCCS[::-1]],
)
def test_a_pch_from_another_compiler_is_the_workers(tmp_path, writer, reader):
    report = Project(tmp_path, reader).precompile(cxx=tool(writer)).failure("-DX=1")
    assert (report.fault, report.findings[0].kind) == ("worker", "compiler-changed")


@pytest.mark.parametrize("compiler", CLANGS)
def test_clang_stale_module(tmp_path, compiler):
    project = Project(tmp_path, compiler)
    (project.root / "module.modulemap").write_text('module M { header "in.h" }\n')
    flags = ["-DX=1", "-fmodules", f"-fmodules-cache-path={tmp_path}", "-x", "c++"]
    emit = ["-fmodule-name=M", "-Xclang", "-emit-module", "module.modulemap", "-o", "M.pcm"]
    assert project.run(*flags, *emit).returncode == 0
    project.header.write_text("int a = X + 1;\n")
    (finding,) = read(project.run(*flags, "-fmodule-file=M.pcm", "all.h").stderr).findings
    assert (finding.kind, finding.pch, finding.field) == ("input-changed", "M.pcm", "size")


@pytest.mark.parametrize("compiler", ["clang++-16", "g++-16"])
def test_a_named_module_that_is_older_than_one_that_it_imports(tmp_path, compiler):
    def compiled(name, text):
        (tmp_path / f"{name}.cppm").write_text(text)
        flags = ["-fprebuilt-module-path=.", "--precompile", "-o", f"{name}.pcm"]
        flags = flags if "clang" in compiler else ["-fmodules-ts", "-c", "-x", "c++"]
        command = [tool(compiler), "-std=c++20", *flags, f"{name}.cppm"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    assert not compiled("a", "export module a;\nexport int one();\n")
    assert not compiled("b", "export module b;\nexport import a;\n")
    assert not compiled("a", "export module a;\nexport int one();\nexport int two();\n")
    report = read(compiled("c", "export module c;\nimport b;\n"))
    (finding,) = report.findings
    assert (report.fault, finding.kind, finding.advice.title) == (
        "worker",
        "out-of-date",
        "stale module",
    )


@pytest.mark.parametrize("compiler", GCCS)
def test_gccs_warning_is_no_failure(tmp_path, compiler):
    project = Project(tmp_path, compiler).precompile()
    done = project.use("-DX=2", "-Winvalid-pch")
    report = read(done.stderr)
    assert (done.returncode, report.pch_failure, report.other_errors) == (0, False, 0)
    assert [(each.kind, each.pch) for each in report.warnings] == [
        ("flags-mismatch", str(project.pch))
    ]


@pytest.mark.parametrize("compiler", ["clang++-13", "clang++-23", *GCCS])
def test_source_that_quotes_the_error_is_no_pch_failure(tmp_path, compiler):
    project = Project(tmp_path, compiler)
    text = "fatal error: file 'a.h' has been modified since the precompiled header 'a' was built"
    (project.root / "main.cpp").write_text(f'int a = oops; // {text}\nint b = "{text}";\n')
    report = read(project.run("main.cpp").stderr)
    assert (report.pch_failure, report.other_errors) == (False, 2)


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_command_that_fails_in_silence_stands_beside_a_stale_pch(make_tree, generator):
    tree = make_tree(generator=generator)
    lab.old_mtime(tree)
    assert read(tree.log).fault == "worker"
    with (tree.src / "CMakeLists.txt").open("a") as file:
        file.write("add_custom_target(broken ALL COMMAND false)\n")
    keep_going = ["-k", "0"] if generator == "Ninja" else ["-k"]
    log = subprocess.run(
        ["cmake", "--build", tree.out, "--", *keep_going],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ).stdout
    report = read(log)
    assert (report.fault, report.other_errors) == ("mixed", 1), log


@pytest.mark.parametrize("cxx", ["g++", "g++-16"])
@pytest.mark.alike
def test_gccs_header_that_clashes_with_itself_behind_a_stale_pch(make_tree, cxx):
    tree = make_tree(cxx).create()
    tree.write("main.cpp", '#include "Calls.inc"\nint main() {}\n')
    assert tree.commit("#pragma once\n// one\nstruct S {};\nenum E { A };\n")
    assert not tree.commit("#pragma once\n// other\nstruct S {};\nenum E { A };\n")
    for text in (
        tree.log,
        "".join(f"2026-01-31T12:00:00Z {line}" for line in tree.log.splitlines(True)),
    ):
        report = triage([text.encode()])
        (finding,) = report.findings
        assert (finding.kind, finding.input, finding.count) == ("included-twice", str(tree.inc), 2)
        assert (report.fault, report.other_errors) == ("unclear", 0)

    tree.write("main.cpp", "struct S {};\n")
    assert not tree.commit("struct S {};\nint changed;\n") and "redefinition" in tree.log
    assert not triage([tree.log.encode()]).pch_failure, "two places"
    tree.write("twice.h", "struct T {};\n")
    tree.write("main.cpp", '#include "twice.h"\n#include "twice.h"\n')
    assert not tree.build() and "redefinition" in tree.log
    assert not triage([tree.log.encode()]).pch_failure, "one place, but no PCH leads there"
