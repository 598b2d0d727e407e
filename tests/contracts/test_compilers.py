"""What every compiler in the registry has to do. A new one adds a row to SAMPLES."""

import io
import subprocess
from typing import NamedTuple

import pytest

from pchwatch.builds.generators import Generator
from pchwatch.builds.shell import parse
from pchwatch.checks.scratch import open_sandbox
from pchwatch.compilers import pch, registry
from pchwatch.compilers.base import UnreadablePch
from pchwatch.util.files import Snapshot
from tests.support.checks import fingerprint
from tests.support.tools import tool


class Sample(NamedTuple):
    program: str
    precompile: str  # arguments that make `made.pch` of a.h, and write other files too
    misuse: str  # arguments of a compile for which that PCH is no good


GNU = "-MD -MF made.d -x c++-header -c a.h -o made.pch"
CL = "/showIncludes /TP /Yca.h /FIa.h /Fpmade.pch /Fomade.obj /Fdmade.pdb /c a.cpp"
SAMPLES = {
    "clang": Sample("clang++", f"-Xclang -fno-pch-timestamp {GNU}", "-std=c++20 -c a.cpp"),
    "gcc": Sample("g++", GNU, "-O2 -c a.cpp"),
    "clang_cl": Sample("clang-cl-19", f"-Xclang -fno-pch-timestamp {CL}", "/std:c++20 /c a.cpp"),
    "msvc": Sample("cl.exe", CL, "/c a.cpp"),
}
READABLE = [name for name in registry.COMPILERS if registry.load(name).is_readable]


class Built:
    def __init__(self, name, root):
        self.compiler, self.sample, self.root = registry.load(name), SAMPLES[name], root
        root.mkdir()
        (root / "a.h").write_text('#pragma once\n#include "b.inc"\nenum { LOW, TOP };\n')
        (root / "a.cpp").write_text('#include "a.h"\n')
        self.header, self.path = root / "b.inc", str(root / "made.pch")
        self.header.write_text("#define LIMIT LOW\n")
        self.command = self.parse(self.sample.precompile)
        subprocess.run(self.command.text, shell=True, cwd=root, check=True, capture_output=True)
        self.records = pch.read_file(self.path)
        self.inputs = self.compiler.inputs(self.records, self.command, str(root), (), Snapshot())

    def parse(self, arguments):
        return parse(f"{tool(self.sample.program)} {arguments}", str(self.root))

    def differing(self):
        found = self.compiler.compare(self.records, self.inputs, self.command, Snapshot())
        return {(self.root / each.input).resolve() for each in found.differences}

    def in_sandbox(self, method, *arguments):
        with open_sandbox(str(self.root), self.command) as sandbox:
            sandbox.inputs = self.inputs
            return getattr(self.compiler, method)(sandbox, *arguments)


@pytest.fixture(params=READABLE)
def built(request, tmp_path):
    return Built(request.param, tmp_path / "tree")


@pytest.mark.parametrize("name", registry.COMPILERS)
def test_its_command_is_recognised_and_its_outputs_are_named_and_moved(name):
    compiler, sample = registry.load(name), SAMPLES[name]
    command = parse(f"/nowhere/{sample.program} {sample.precompile}", "/t")
    assert registry.by_command(command) is compiler
    assert compiler.syntax.outputs(command)["pch"] == "/t/made.pch"
    assert compiler.syntax.language(command) == "c++"
    moved = " ".join(compiler.syntax.redirect(command, "/scratch/other.pch"))
    assert "/scratch/other.pch" in moved and "made." not in moved


@pytest.mark.parametrize("name", registry.COMPILERS)
def test_its_magic_number_with_nothing_behind_it_is_unreadable(name):
    for magic in registry.COMPILERS[name][0]:
        with pytest.raises(UnreadablePch) as refusal:
            pch.read(io.BytesIO(magic + bytes(100)))
        assert refusal.value.compiler.name == registry.load(name).name


def test_it_lists_its_inputs_and_finds_them_unchanged(built):
    assert built.header in {(built.root / each).resolve() for each in built.inputs}
    shown = built.compiler.recorded_inputs(built.records, lambda: built.inputs)
    assert any(each["path"].endswith("b.inc") and each["size"] == 18 for each in shown)
    assert built.differing() == set()


def test_it_names_an_input_that_changed_or_is_gone(built):
    built.header.write_text("#define LIMIT LONGER\n")
    assert built.differing() == {built.header}
    built.header.unlink()
    assert built.differing() == {built.header}


def test_a_fresh_compile_shows_an_edit_of_the_same_size(built):
    assert built.in_sandbox("compare_afresh", built.path, built.records).outcome == "same"
    built.header.write_text("#define LIMIT TOP\n")
    result = built.in_sandbox("compare_afresh", built.path, built.records)
    assert (result.outcome, result.macros_differ) == ("differs", True)
    assert [each.actual for each in result.differences] == ["#define LIMIT TOP"]


def test_it_knows_itself_and_the_flags_that_it_refuses(built):
    assert built.in_sandbox("identity", built.records) == built.records.identity
    misuse = built.parse(built.sample.misuse)
    shaping = built.compiler.syntax.shaping_options
    assert shaping(misuse) != shaping(built.command)
    assert built.in_sandbox("rejection", built.path, misuse)
    assert built.in_sandbox("rejection", built.path, built.command) is None


def test_looking_leaves_the_tree_unchanged(built):
    built.header.write_text("#define LIMIT TOP\n")
    before = fingerprint(built.root)
    built.differing()
    built.in_sandbox("identity", built.records)
    built.in_sandbox("compare_afresh", built.path, built.records)
    built.in_sandbox("rejection", built.path, built.parse(built.sample.misuse))
    list(built.compiler.advice(built.command, True, Generator(str(built.root), "c++")))
    assert fingerprint(built.root) == before
