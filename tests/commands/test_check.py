import os
import re
import shutil
import subprocess

import pytest

from tests.support import lab
from tests.support.checks import check, fingerprint, named, outcome
from tests.support.plain import MakeTree
from tests.support.processes import PCHWATCH, pchwatch, pchwatch_json
from tests.support.tools import long, tool
from tests.support.users import as_nobody

CLANGS = ("clang++-14", long("clang++-19"), "clang++-22")
GENERATORS = ("Ninja", "Unix Makefiles")
everywhere = pytest.mark.parametrize("generator", GENERATORS)


@everywhere
@pytest.mark.parametrize("cxx", [*CLANGS, "g++"])
@pytest.mark.alike
def test_a_healthy_tree_is_fresh_until_its_header_is_regenerated(make_tree, cxx, generator):
    tree = make_tree(cxx, generator)
    lab.healthy(tree)
    report = check(tree.out)
    assert (report["path"], report["verdict"]) == (str(tree.pch), "fresh")
    assert report["reason"] == ("contents match" if cxx == "g++" else "it matches a fresh compile")
    assert check("--quick", tree.out)["verdict"] == ("fresh" if cxx == "g++" else "unknown")
    assert check("--deep", tree.out)["reason"] == "it matches a fresh compile"
    tree.write("Calls.td", lab.header(table=100))
    assert tree.build("gen")
    assert check(tree.out)["verdict"] == check("--deep", tree.out)["verdict"] == "pending"


@everywhere
@pytest.mark.parametrize("cxx", CLANGS)
@pytest.mark.parametrize(
    ("scenario", "cause", "field"),
    [
        (lab.revert, "poisoned-cache", "size"),
        (lab.latent, "poisoned-cache", "size"),
        long(lab.old_mtime, "mtime", "mtime"),
    ],
    ids=["revert", "latent", "old-mtime"],
)
def test_a_stale_clang_pch_is_found_with_no_history(
    make_tree, cxx, generator, scenario, cause, field
):
    tree = make_tree(cxx, generator)
    scenario(tree)
    report = check(tree.out)
    assert outcome(report) == ("stale", cause, "breaks")
    (mismatch,) = report["mismatches"]
    assert (mismatch["input"], mismatch["generated"], mismatch["field"]) == (
        str(tree.inc),
        True,
        field,
    )
    assert mismatch["actual"] == (tree.inc.stat().st_size if field == "size" else 1_600_000_100)
    assert report["fix"] == f"pchwatch invalidate {tree.out} --pch {tree.pch}"


@everywhere
@pytest.mark.parametrize("cxx", ["g++", "g++-16"])
@pytest.mark.alike
def test_a_stale_gch_is_found_with_no_history(make_tree, cxx, generator):
    tree = make_tree(cxx, generator)
    lab.silent_gcc(tree)
    report = check(tree.pch)
    assert outcome(report) == ("stale", "poisoned-cache", "undetermined")
    assert (report["evidence"], named(report)) == ("content", {str(tree.inc)})
    assert check("--deep", tree.out)["impact"] == "breaks"


def test_check_writes_nothing_and_leaves_a_torn_deps_log_as_it_is(make_tree, tmp_path):
    tree = make_tree()
    lab.revert(tree)
    with (tree.out / ".ninja_deps").open("ab") as deps:
        deps.write(b"\x40\0\0\0half a rec")
    before = fingerprint(tmp_path)
    assert check(tree.out)["verdict"] == check("--deep", tree.out)["verdict"] == "stale"
    assert fingerprint(tmp_path) == before


@pytest.mark.parametrize("ninja", ["ninja", "ninja-1.13"])
@pytest.mark.alike
def test_a_stale_pch_that_ninja_will_rebuild_anyway_is_pending(make_tree, ninja, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(tool(ninja))}:{os.environ['PATH']}")
    tree = make_tree()
    lab.revert(tree)
    assert check(tree.out)["verdict"] == "stale"
    for name, reason in [(".ninja_deps", "record of its inputs"), (".ninja_log", "no record")]:
        (tree.out / name).rename(tree.out / "aside")
        assert reason in check(tree.out)["reason"]
        (tree.out / "aside").rename(tree.out / name)
    subprocess.run(["cmake", "-DCMAKE_CXX_FLAGS=-O1", tree.out], check=True, capture_output=True)
    assert check(tree.out)["reason"] == "the next build remakes it: its command changed"


@everywhere
def test_several_trees_and_a_reused_pch_are_each_listed_once(make_tree, tmp_path, generator):
    good, bad = make_tree(generator=generator, name="a/good"), make_tree("g++", name="b")
    good.create()
    with (good.src / "CMakeLists.txt").open("a") as project:
        project.write(
            "add_executable(twin main.cpp)\n"
            f"target_compile_options(twin PRIVATE {lab.NO_TIMESTAMP})\n"
            'target_include_directories(twin PRIVATE "${CMAKE_BINARY_DIR}/include")\n'
            "target_precompile_headers(twin REUSE_FROM app)\n"
        )
    assert good.configure().build(), good.log
    lab.silent_gcc(bad)
    (good.out / "test-output.pch").write_text("a test's leftover")
    (good.src / "fixture.pch").write_bytes(b"CPCH")
    status, output = pchwatch_json("check", tmp_path, good.out)
    assert status == 1
    assert {each["path"]: each["verdict"] for each in output["pchs"]} == {
        str(good.pch): "fresh",
        str(bad.pch): "stale",
    }


@everywhere
@pytest.mark.parametrize("scenario", [lab.old_mtime, lab.silent_gcc])
@pytest.mark.alike
def test_paths_with_spaces_accents_and_symlinks(make_tree, tmp_path, generator, scenario):
    (tmp_path / "r\u00e9el dir").mkdir()
    (tmp_path / "li\u00f1k here").symlink_to("r\u00e9el dir")
    tree = make_tree(generator=generator, name="li\u00f1k here/t")
    scenario(tree)
    report = check("build", cwd=tree.root)
    assert (report["verdict"], named(report)) == ("stale", {str(tree.inc.resolve())})
    search = {**os.environ, "PATH": f"{os.path.dirname(PCHWATCH)}:{os.environ['PATH']}"}
    assert subprocess.run(report["fix"], shell=True, env=search).returncode == 0
    assert check("--deep", tree.out)["reason"] == "it matches a fresh compile"


@pytest.mark.parametrize("cxx", ["clang++", "g++"])
def test_a_damaged_pch_is_unknown_and_one_being_written_is_pending(make_tree, cxx):
    tree = make_tree(cxx)
    lab.healthy(tree)
    whole = tree.pch.read_bytes()
    damaged = {
        whole[: len(whole) // 2]: "truncated",
        b"": "empty",
        b"\x7fELF" + whole[4:]: "not a clang, GCC or MSVC PCH",
        b"gpcWrite" + whole[8:]: "did not finish",
        b"gpch+099" + whole[8:]: "unknown format",
        b"VCPCH0\0\0" + bytes(100): "MSVC",
    }
    for data, reason in damaged.items():
        tree.pch.write_bytes(data)
        report = check(tree.out)
        assert report["verdict"] == "unknown"
        assert reason in report["reason"]
        done = pchwatch("inspect", tree.pch)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    with tree.pch.open("wb"):
        assert check(tree.out)["verdict"] == "pending"


def test_a_format_is_told_by_its_magic_not_its_name(make_tree, tmp_path):
    tree = make_tree()
    lab.revert(tree)
    shutil.copy(tree.pch, tmp_path / "kept.bin")
    report = check(tmp_path / "kept.bin")
    assert (report["compiler"], report["verdict"]) == ("clang", "stale")


def test_an_unreadable_pch_or_input_is_unknown(make_tree, open_tmp_path):
    tree = make_tree("g++")
    tree.root = open_tmp_path / "tree"
    lab.healthy(tree)
    for path in (
        tree.inc,
        tree.pch,
        tree.out / ".ninja_deps",
        tree.out / "build.ninja",
        tree.pch.parent,
    ):
        mode = path.stat().st_mode
        path.chmod(0)
        status, output = as_nobody("check", tree.out)
        path.chmod(mode)
        assert status == 3, output
        assert "Permission denied" in output


def test_a_missing_path_is_bad_input_and_a_tree_without_a_pch_is_fine(make_tree, tmp_path):
    done = pchwatch("check", tmp_path / "no\nwhere")
    assert (done.returncode, done.stderr) == (
        2,
        f"pchwatch: {tmp_path}/no\\nwhere: no such file or directory\n",
    )
    tree = make_tree().create()
    done = pchwatch("check", tree.out)
    assert (done.returncode, done.stdout) == (
        0,
        f"no precompiled headers in {tree.out} (1 PCH not built yet)\n",
    )
    os.mkfifo(tmp_path / "pipe.pch")
    assert check(tmp_path / "pipe.pch")["reason"] == "not a regular file"


def test_check_imports_nothing_heavy(make_tree):
    tree = make_tree("g++")
    lab.healthy(tree)
    imported = pchwatch("check", tree.out, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "pchwatch.checks.pch_records" in imported
    heavy = {"dataclasses", "psutil", "sqlite3", "subprocess", "watchdog", "prometheus_client"}
    assert not heavy.intersection(imported)


@pytest.mark.long
@everywhere
def test_eleven_pchs_over_llvm_headers_are_fresh(make_tree, generator):
    tool("llvm-tblgen-22")
    tree = make_tree("clang++-22", generator)
    lab.llvm_healthy(tree)
    status, output = pchwatch_json("check", tree.out)
    assert (status, [each["verdict"] for each in output["pchs"]]) == (0, ["fresh"] * 11)
    assert check("--deep", tree.pchs[0])["reason"] == "it matches a fresh compile"


def test_a_manifest_that_anyone_could_have_left_is_not_trusted(tmp_path):
    tree = MakeTree(tmp_path / "shared", launcher="")
    assert tree.build()
    assert check(tree.pch)["tree"] == str(tree.root)
    tree.root.chmod(0o1777)
    assert check(tree.pch)["tree"] is None


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_printed_fix_can_be_pasted_whatever_the_path_holds(tmp_path, encoding):
    tree = MakeTree(tmp_path / "tree")
    assert tree.commit(lab.header()) and tree.commit(lab.header(limit="TOP"))
    odd = tmp_path / "a\u3000\xa0\udce9\t\n'$(x)! é\\7"
    tree.root.rename(odd)
    recorder = 'pchwatch() { printf "%s\\0" "$@"; }; '
    for command in ("check", "doctor"):
        printed = pchwatch(command, odd, env={"PYTHONIOENCODING": encoding}).stdout
        fix = re.search(r"pchwatch invalidate .*--pch.*", printed)[0]
        words = os.fsdecode(subprocess.check_output(["bash", "-c", recorder + fix])).split("\0")
        assert words[:4] == ["invalidate", str(odd), "--pch", f"{odd}/pch.h.gch"]
