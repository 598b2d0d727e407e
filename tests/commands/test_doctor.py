"""For each finding: the fault happens, the doctor names it, and its advice makes it go."""

import os
import subprocess

import pytest

from pchwatch.builds.generators import cmake_setting
from pchwatch.util.masking import masked_text
from tests.support import lab
from tests.support.checks import check
from tests.support.plain import MakeTree, MesonTree
from tests.support.processes import PCHWATCH, pchwatch, pchwatch_json
from tests.support.tools import tool

A, LONGER, TOP = lab.header(), lab.header(table=12345), lab.header(limit="TOP")


def doctor(tree):
    status, output = pchwatch_json("doctor", tree.out)
    findings = {each["id"]: each for each in output["findings"]}
    assert status == any(each["severity"] == "error" for each in findings.values()), output
    return findings


def apply(finding):
    env = {**os.environ, "PATH": f"{os.path.dirname(PCHWATCH)}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", finding["fix"]], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def rebuild(tree, text):
    """As a clean build, but keeping what the advice has configured."""
    tree.write("Calls.td", text)
    tree.edit_source()
    assert tree.build("clean")
    return tree.build()


def append(tree, line):
    with (tree.src / "CMakeLists.txt").open("a") as project:
        project.write(line + "\n")


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_the_ordinary_set_up_is_exposed_until_the_advice_is_applied(make_tree, generator):
    tree = make_tree(generator=generator)
    lab.healthy(tree)
    findings = doctor(tree)
    assert list(findings) == ["no-depend-mode", "no-validation"]
    assert (
        "does not clean a cache that is already poisoned" in findings["no-depend-mode"]["message"]
    )
    for finding in findings.values():
        apply(finding)
    assert tree.build()
    assert doctor(tree) == {}
    assert "is not exposed" in pchwatch("doctor", tree.out).stdout.splitlines()[-1]


def test_no_depend_mode(make_tree):
    tree = make_tree()
    lab.revert(tree)
    findings = doctor(tree)
    assert "stale" in findings
    apply(findings["no-depend-mode"])
    for text in (LONGER, A, TOP, A, TOP):
        assert tree.commit(text) and tree.output() == ("20" if text == TOP else "10")
    assert list(doctor(tree)) == ["no-validation"]


def test_a_setting_in_the_command_is_changed_there(make_tree):
    tree = make_tree("g++", settings=("CCACHE_NODIRECT=1",))
    lab.silent_gcc(tree)
    assert "replace CCACHE_NODIRECT=1 with CCACHE_DIRECT=1" in doctor(tree)["no-depend-mode"]["fix"]
    done = pchwatch("invalidate", tree.out)
    assert (done.returncode, "direct_mode is off" in done.stdout) == (3, True)
    assert tree.commit(TOP) and tree.output() == "20"


def test_pch_not_in_key(tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DEPEND", "1")
    tree = MesonTree(tmp_path / "tree", "g++", monkeypatch)
    assert tree.commit(A) and tree.commit(TOP)
    assert (tree.output(), check(tree.out)["verdict"]) == ("10", "fresh")
    apply(doctor(tree)["pch-not-in-key"])
    for text, right in [(A, "10"), (TOP, "20"), (A, "10")]:
        assert tree.commit(text) and tree.output() == right
    assert doctor(tree) == {}


def test_cached_timestamps(make_tree):
    tree = make_tree(flags="", settings=("CCACHE_DEPEND=1",)).create()

    def survives_checkouts_with_other_mtimes():
        for mtime in (1_600_000_000, 1_700_000_000, 1_600_000_000):
            os.utime(tree.src / "pch.h", (mtime, mtime))
            for pch in tree.pchs:
                pch.unlink()
            tree.edit_source()
            built = tree.build()
        return built

    tree.write("pch.h", (tree.src / "pch.h").read_text() + "#define ZERO 0\n")
    tree.write("main.cpp", "int main() { return ZERO; }\n")
    assert not survives_checkouts_with_other_mtimes() and "mtime changed" in tree.log
    apply(doctor(tree)["cached-timestamps"])
    assert survives_checkouts_with_other_mtimes()
    assert doctor(tree) == {}


def test_no_validation(make_tree):
    tree = make_tree(ccache=None)
    lab.healthy(tree)

    def verdict_after_a_backdated_edit():
        assert rebuild(tree, A)
        tree.inc.write_text(TOP)
        os.utime(tree.inc, (1, 1))
        return check("--quick", tree.out)["verdict"]

    assert verdict_after_a_backdated_edit() == "unknown"
    apply(doctor(tree)["no-validation"])
    assert verdict_after_a_backdated_edit() == "stale"


def test_pch_not_cached(tmp_path, monkeypatch):
    tree = MesonTree(tmp_path / "tree", "g++", monkeypatch)
    monkeypatch.delenv("CCACHE_SLOPPINESS")

    def hits_in_a_second_build():
        assert tree.commit(A)
        subprocess.run(["ccache", "-z"], check=True, capture_output=True)
        assert tree.commit(A)
        return "direct_cache_hit\t2\n" in subprocess.check_output(
            ["ccache", "--print-stats"], text=True
        )

    monkeypatch.setenv("CCACHE_SLOPPINESS", "include_file_mtime,include_file_ctime")
    assert not hits_in_a_second_build()
    monkeypatch.delenv("CCACHE_SLOPPINESS")
    subprocess.run(["ccache", "-o", "sloppiness=include_file_mtime,include_file_ctime"], check=True)
    apply(doctor(tree)["pch-not-cached"])
    assert hits_in_a_second_build()
    assert tree.commit(TOP) and tree.output() == "20", "the advice opens no new hole"
    assert doctor(tree) == {}


def test_sccache_pch(make_tree, sccache):
    tree = sccache.use_in(make_tree("g++"))
    lab.silent_gcc(tree)
    apply(doctor(tree)["sccache-pch"])
    tree.write("main.cpp", '#include "pch.h"\n' + (tree.src / "main.cpp").read_text())
    for text, right in [(A, "10"), (TOP, "20")]:
        assert rebuild(tree, text) and tree.output() == right
    assert doctor(tree) == {}


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_missing_edge_in_cmake(make_tree, generator):
    tree = make_tree("g++", generator, ccache=None).create()
    project = (tree.src / "CMakeLists.txt").read_text()
    tree.write("CMakeLists.txt", project.replace("add_dependencies(app gen)\n", ""))
    assert not tree.configure().build("app") and "Calls.inc" in tree.log
    assert tree.build("gen") and tree.build("app")
    finding = doctor(tree)["missing-edge"]
    assert str(tree.inc) in finding["message"]
    append(tree, finding["fix"].splitlines()[-1].lstrip("# ").replace("GENERATOR", "gen"))
    assert tree.configure().build("app")
    assert doctor(tree) == {}


def test_missing_edge_in_a_makefile(tmp_path):
    tree = MakeTree(tmp_path / "tree", launcher="", needs="", include="")
    assert tree.build("Calls.inc", "app")
    assert check(tree.out)["verdict"] == "fresh"
    tree.write("Calls.td", TOP)
    assert tree.build("Calls.inc", "app") and tree.output() == "10"
    assert check(tree.out)["cause"] == "missing-dependency"
    line = doctor(tree)["missing-edge"]["fix"].splitlines()[-1].lstrip("# ")
    tree.write("Makefile", (tree.src / "Makefile").read_text() + line + "\n")
    assert pchwatch("run", "--", "make", cwd=tree.out).returncode == 0 and tree.output() == "20"
    assert doctor(tree) == {}


@pytest.mark.parametrize(
    ("cxx", "generator", "flag", "fault"),
    [
        ("clang++", "Ninja", "-std=c++20", "error"),
        ("g++", "Unix Makefiles", "-O2", "not used"),
        ("clang++", "Ninja", "-DGET_TABLE", "undeclared"),
    ],
)
@pytest.mark.alike
def test_flag_mismatch(make_tree, cxx, generator, flag, fault):
    tree = make_tree(cxx, generator, ccache=None, flags="").create()
    if "TABLE" in flag:
        tree.write("main.cpp", "#ifdef GET_TABLE\nint copy = table;\n#endif\nint main() {}\n")
        tree.write("Calls.td", A.replace("int table", "const int table"))
    only_for_main = "set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS {})"
    append(tree, only_for_main.format("-DUNUSED_BY_THE_PCH"))
    assert tree.build() and doctor(tree) == {}
    append(tree, only_for_main.format(flag))
    tree.build()
    assert fault in tree.log
    assert f"same flags: {flag}" in doctor(tree)["flag-mismatch"]["fix"]
    append(tree, f"target_compile_options(app PRIVATE {flag})")
    assert tree.build() and fault not in tree.log
    assert doctor(tree) == {}


def test_what_it_cannot_see_through_is_not_called_safe(tmp_path):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text('#!/bin/sh\nexec "$@"\n')
    wrapper.chmod(0o755)
    tree = MakeTree(tmp_path / "tree", launcher=str(wrapper))
    assert tree.build()
    done = pchwatch("doctor", tree.out)
    assert (done.returncode, "may be exposed" in done.stdout) == (3, True)


@pytest.mark.parametrize(("others", "is_partial"), [("-O2", False), ("-O2 -DFILE={n}", True)])
def test_one_odd_user_among_many_is_found_and_untried_ones_are_owned_up_to(
    tmp_path, others, is_partial
):
    (tmp_path / "p.h").write_text("#ifdef ODD\n#endif\n")
    flags = ["-O2 -DODD" if n == 20 else others.format(n=n) for n in range(3000)]
    (tmp_path / "build.ninja").write_text(
        f"rule p\n  command = {tool('g++')} -O2 -MD -MF $out.d -x c++-header $in -o $out\n"
        "  depfile = $out.d\nrule c\n  command = g++ $F -MF $D -include p.h -c $in -o $out\n"
        "build p.h.gch: p p.h\ndefault p.h.gch\n"
        + "".join(
            f"build {n}/f.o: c f{n}.cpp | p.h.gch\n  F = {each}\n  D = {n}/f.o.d\n"
            for n, each in enumerate(flags)
        )
    )
    subprocess.run([tool("ninja")], cwd=tmp_path, check=True, capture_output=True)
    findings = {e["id"]: e for e in pchwatch_json("doctor", tmp_path)[1]["findings"]}
    assert findings["flag-mismatch"]["message"].startswith("20/f.o")
    assert ("flags-not-all-tried" in findings) == is_partial


def test_a_fix_keeps_a_secret_flag_without_showing_it(make_tree):
    flags = "-DAPI_KEY='made up&1' -O1"
    tree = make_tree(name="o'neil's tree", options=(f"-DCMAKE_CXX_FLAGS={flags}",), ccache=None)
    lab.healthy(tree)
    finding = doctor(tree)["no-validation"]
    assert "made up" not in finding["fix"] and masked_text(finding["fix"]) == finding["fix"]
    apply(finding)
    kept = cmake_setting(str(tree.out), "CMAKE_CXX_FLAGS")
    assert kept == f"{flags} -fpch-validate-input-files-content"
