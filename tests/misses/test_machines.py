"""Why one machine misses what another has stored, and paths that change in each job."""

import os
import shutil
import subprocess

import pytest

from pchwatch.receipts import shelf
from tests.support.misses import ALL, PARTS, counts, misses, only
from tests.support.processes import pchwatch
from tests.support.tools import long, tool


def ci_and_laptop(project, *args):
    tree = project(*args)
    tree.become("ci")
    return tree


@pytest.mark.parametrize("ccache", ["ccache", long("ccache-4.14")])
def test_one_round_of_changes_brings_the_hits(project, ccache):
    tree = ci_and_laptop(project, ccache)
    tree.flags("-O2")
    tree.environment |= {"CCACHE_BASEDIR": str(tree.root / "ci"), "LC_ALL": "C"}
    tree.environment["CI_JOB_NAME"] = "release"
    tree.build()
    tree.become("laptop")
    tree.flags("-O1")
    tree.environment["LC_ALL"] = "C.UTF-8"
    cause = only(tree.build(), "settings-changed", ALL, True)
    assert cause["compared_with"].startswith("the job release on ")
    for part in ("base_dir is not set", "LC_ALL is C.UTF-8, and was C", "-O1 was -O2", "checkout"):
        assert part in cause["detail"]
    assert "replace -O1 with -O2" in cause["fix"] and "LC_ALL as the other" in cause["fix"]
    tree.apply(cause)
    tree.flags("-O2")
    tree.environment["LC_ALL"] = "C"
    assert tree.build()["hits"] == ALL
    assert f"{ALL} hits (0 local, {ALL} remote)" in tree.said


def test_an_edit_that_the_other_machine_has_compiled_is_no_excuse(project):
    tree = project()
    store = {"CCACHE_REMOTE_STORAGE": f"file:{tree.root}/store"}
    laptop = {**tree.environment, **store}
    ci = {**store, "CCACHE_DIR": f"{tree.root}/ci", "PCHWATCH_STATE_DIR": f"{tree.root}/theirs"}
    tree.environment = laptop
    tree.build()
    tree.edit("include/common.h")
    tree.flags("-O2")
    tree.configure()
    assert pchwatch("run", "--", "ninja", "-C", tree.out, env=ci).returncode == 0
    tree.flags("")
    tree.edit("main.cpp")
    assert counts(tree.build()) == [("flags-changed", PARTS, True), ("source-changed", 1, False)]


def test_two_named_jobs_are_meant_to_differ(project):
    tree = project()
    tree.keeps_its_ledger = False
    for edit in (False, True):
        tree.edit("main.cpp") if edit else None
        for job, flag in (("debug", "-O0"), ("release", "-O2")):
            tree.environment["GITHUB_JOB"] = job
            tree.flags(flag)
            report = tree.build()
            assert not any(each["avoidable"] for each in report["causes"])
    assert "the job release" in only(report, "source-changed", 1, False)["compared_with"]


def test_a_system_header_is_named_though_no_depfile_lists_it(project):
    tree = project()
    tree.environment["CCACHE_REMOTE_STORAGE"], tree.keeps_its_ledger = f"file:{tree.root}/s", False
    (system := tree.root.parent / "system").mkdir()
    tree.write("main.cpp", "#include <site.h>\nint main() { return SITE; }\n")
    tree.flags(f"-MMD -isystem{system}")
    for number, machine in enumerate(("ci", "laptop")):
        (system / "site.h").write_text(f"#define SITE {number}\n")
        tree.environment["CCACHE_DIR"] = str(tree.root / machine)
        report = tree.build()
    cause = only(report, "header-changed", 1, True)
    assert cause["detail"].endswith("system/site.h differs") and "both machines" in cause["fix"]


def test_another_project_with_the_same_file_names_is_new(project):
    tree = ci_and_laptop(project)
    tree.build()
    tree.become("other")
    for each in tree.src.glob("*.cpp"):
        tree.edit(each.name)
    only(tree.build(), "first-seen", ALL, False)


def test_a_secret_flag_is_shared_only_as_a_digest(project):
    tree = project()
    tree.keeps_its_ledger = False
    tree.write("main.cpp", "int API_KEY;\nint main() {}\n")
    for flags in ("-DAPI_KEY=hunter2 -O1", "-DAPI_KEY=hunter2 -O2", "-DAPI_KEY=hunter3 -O2"):
        tree.flags(flags)
        report = tree.build()
        assert "-O2" not in flags or len(report["causes"][0]["detail"].split(";")) == 1
    assert only(report, "flags-changed", 1, False)["detail"] == "-DAPI_KEY changed"
    (path,) = (tree.cache / "pchwatch-receipts").iterdir()
    packs = [pack for each in shelf.read(path.read_bytes()) for pack in each.opened()]
    assert "-DAPI_KEY=" in str(packs) and "hunter" not in str(packs)


def test_a_package_with_a_made_up_name(project):
    tree = project()
    tree.keeps_its_ledger = False
    tree.write("main.cpp", "#include <limit.h>\nint main() { return LIMIT; }\n")

    def build(name, limit=0, link=None):
        (include := tree.root / "packages" / name / "include").mkdir(parents=True)
        (include / "limit.h").write_text(f"#define LIMIT {limit}\n")
        if link:
            link.unlink(missing_ok=True)
            link.symlink_to(include)
        tree.flags(f"-isystem{link or include}")
        return tree.build()

    build("lim5be01c77a9d32")
    assert "symbolic link" in only(build("lime4470fa1b86c9"), "path-changed", ALL, True)["fix"]
    found = counts(build("lim0123456789abc", limit=1))
    assert found == [("header-changed", 1, False), ("path-changed", PARTS, True)]
    build("lim1111111111111", link=tree.root / "limits")
    assert build("lim2222222222222", link=tree.root / "limits")["hits"] == ALL


def test_the_fix_for_a_tree_that_is_new_in_each_job_and_then_gone(tmp_path):
    (tmp_path / "part.c").write_text("int part(void) { return 1; }\n")
    compile_ = f"{tool('ccache')} gcc -g -c $d/part.c -o part.o"
    step = f"d=$(mktemp -d -p {tmp_path}); cp part.c $d; (cd $d; {compile_}); rm -r $d"

    def job():
        shutil.rmtree(os.environ["PCHWATCH_STATE_DIR"], ignore_errors=True)
        assert pchwatch("run", "--", "sh", "-c", step, cwd=tmp_path).returncode == 0
        return misses()

    job()
    subprocess.run(["bash", "-ec", only(job(), "path-changed", 1, True)["fix"]], check=True)
    job()
    assert job()["hits"] == 1


@pytest.mark.parametrize("ccache", ["ccache", long("ccache-4.14")])
def test_a_machine_that_only_reads_is_told_too(project, ccache):
    tree = ci_and_laptop(project, ccache)
    tree.build()
    tree.environment |= {"CCACHE_DIR": f"{tree.root}/laptop", "CCACHE_READONLY": "1"}
    tree.flags("-fno-rtti")
    cause = only(tree.build(), "flags-changed", ALL, True)
    assert "drop -fno-rtti" in cause["fix"]
    assert not (tree.root / "laptop/pchwatch-receipts").exists()
