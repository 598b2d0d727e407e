"""Ways to be stale in which all that the PCH recorded still matches."""

import os
import subprocess

import pytest

from pchwatch.system.paths import is_system
from tests.support.checks import check, fingerprint
from tests.support.ci import Job
from tests.support.tools import long, tool

both = pytest.mark.parametrize("cxx", ["g++", "clang++"])
PRINT = 'extern "C" int printf(const char *, ...);\n'


def built(tmp_path, header, system="ninja", files=(), **how):
    job = Job(tmp_path, system, place="command", **how).create()
    job.write("pch/pch.h", f"{PRINT}enum {{ LOW = 10, TOP = 20 }};\n{header}\n")
    for name, text in dict(files).items():
        job.write(name, text)
    assert job.configure().build().returncode == 0 and job.output() == "10"
    assert check(job.out)["verdict"] == "fresh"
    return job


PROBE = '#if __has_include("site.h")\n%s\n#else\n#include <limit.h>\n#endif'


@both
@pytest.mark.parametrize(
    ("header", "new", "cause"),
    [
        long("#include <limit.h>", "override/limit.h", "shadowed-header"),
        long('#include "limit.h"', "pch/limit.h", "shadowed-header"),
        ("#define NAME <limit.h>\n#include NAME", "override/limit.h", "shadowed-header"),
        (PROBE % '#include "site.h"', "stock/site.h", "new-header"),
        long(PROBE % "#define LIMIT TOP", "stock/site.h", "new-header"),
        ("#include <limit.h>\n#include <cerrno>", "override/errno.h", "shadowed-header"),
    ],
    ids=[
        "search path",
        "beside the includer",
        "named by a macro",
        "probe",
        "probe alone",
        "of a system header",
    ],
)
def test_a_header_that_would_be_found_now(tmp_path, cxx, header, new, cause):
    job = built(tmp_path, header, cxx=cxx)
    job.write(new, "#undef LIMIT\n#define LIMIT TOP\n")
    assert job.configure().build().returncode == 0 and job.output() == "10", "the fault happened"
    before = fingerprint(job.root)
    report = check(job.out)
    assert fingerprint(job.root) == before
    assert (report["verdict"], report["cause"]) == ("stale", cause)
    assert [each["input"] for each in report["mismatches"]] == [str(job.src / new)]
    assert (job.run().returncode, job.output()) == (0, "20")
    assert job.configure().build().returncode == 0 and job.output() == "20"


@both
@pytest.mark.parametrize(
    ("header", "files"),
    [
        ("#include <limit.h>", {"pch/limit.h": ""}),
        ("#include <limit.h>", {"override/limit.h": "#include_next <limit.h>\n"}),
        long("#include <limit.h>", {"override/limit.h": "#define LIMIT LOW\n"}),
        (
            '#include "../stock/limit.h"\n#if 0\n#include <limit.h>\n#endif',
            {"override/limit.h": ""},
        ),
        (
            '#include <limit.h>\n#if __has_include("site.h")\n#define SITE\n#endif',
            {"stock/site.h": ""},
        ),
        long(
            '#include <limit.h>\n#if 0 && __has_include("site.h")\n#include "site.h"\n#endif',
            {"stock/site.h": ""},
        ),
    ],
    ids=[
        "not searched",
        "include_next",
        "hidden before",
        "inactive",
        "probed before",
        "inactive probe",
    ],
)
def test_a_namesake_that_changes_nothing_is_not_accused(tmp_path, cxx, header, files):
    job = built(tmp_path, header, files=files, cxx=cxx)
    assert job.configure().build().returncode == 0
    assert check("--deep", job.out)["reason"] == "it matches a fresh compile"


def test_watch_notices_a_new_header_with_no_build(tmp_path, watch):
    job = built(tmp_path, "#include <limit.h>", "cmake-make")
    agent = watch(job.out, "--rescan", 0.2)
    agent.wait_for_verdict("fresh")
    job.write("override/limit.h", "#define LIMIT TOP\n")
    agent.wait_for_verdict("stale")
    (job.src / "override/limit.h").unlink()
    agent.wait_for_metric("incidents_open", 0)


def test_a_pch_of_another_checkout(tmp_path):
    first, second = (
        Job(tmp_path, "meson", cxx="clang++", checkout=name, settings={"CCACHE_DEPEND": "1"})
        for name in "ab"
    )
    assert first.create().configure().build().returncode == 0
    assert second.create().configure().build().returncode == 0
    report = check(second.out)
    assert (report["cause"], report["impact"]) == ("other-checkout", "harmless")
    assert report["mismatches"][0]["recorded"] == str(first.src / "pch/pch.h")
    first.commit("TOP")
    assert check(second.out)["impact"] == "undetermined"
    assert (second.run().returncode, second.output()) == (0, "10")
    assert check(second.out)["verdict"] == "fresh"


@both
@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
@pytest.mark.parametrize("mode", [{}, {"CCACHE_DEPEND": "1"}], ids=str)
@pytest.mark.alike
def test_base_dir_makes_nothing_stale(tmp_path, cxx, ccache, mode):
    settings = {"CCACHE_BASEDIR": str(tmp_path), **mode}
    job = built(tmp_path, "#include <limit.h>", cxx=cxx, ccache=ccache, settings=settings)
    for _ in ("compiled", "served"):
        assert check("--deep", job.out)["reason"] == "it matches a fresh compile"
        assert job.configure().build().returncode == 0


def precompile(directory, cxx, *flags):
    (directory / "p.h").write_text("#define A 1\n")
    os.utime(directory / "p.h", (1, 1))
    words = [tool(cxx), *flags, "-x", "c++-header", "-c", "p.h", "-o", "p.pch"]
    subprocess.run(words, cwd=directory, check=True)
    return directory / "p.pch"


@pytest.mark.parametrize("version", [13, 16, 19, 23])
def test_a_recorded_hash_counts_though_every_input_changed(tmp_path, version):
    flags = ("-Xclang", "-fno-pch-timestamp", "-fpch-validate-input-files-content")
    pch = precompile(tmp_path, f"clang++-{version}", *flags)
    assert check(pch)["evidence"] == "content"
    (tmp_path / "p.h").write_text("#define A 2\n")
    os.utime(tmp_path / "p.h", (1, 1))
    assert [each["field"] for each in check(pch)["mismatches"]] == ["hash"]


def test_a_pch_with_no_known_build_is_not_pending_once_its_input_is_gone(tmp_path):
    pch = precompile(tmp_path, "clang++")
    (tmp_path / "p.h").unlink()
    assert (check(pch)["verdict"], check(pch)["cause"]) == ("stale", "moved-tree")


def test_not_all_of_usr_is_the_systems():
    projects = ["/usr/src/app/a.h", "/usr/local/src/app/a.h", "/usr/home/zoe/a.h"]
    systems = ["/usr/include/a.h", "/usr/local/include/a.h", "/usr/aarch64-linux-gnu/include/a.h"]
    assert list(filter(is_system, projects + systems)) == systems
