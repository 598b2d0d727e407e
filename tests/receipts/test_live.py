"""Hits are judged while the step runs, since it may delete what it built the moment after."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.processes import PCHWATCH, pchwatch, wait_for
from tests.support.runner import blamed, ways
from tests.support.tools import long, tool

# As Conan and pip do: copy the sources, build, keep the product, and delete the rest.
THROW_AWAY = """\
mkdir ../work && cp -r *.[ch] Makefile first stock ../work && "$@" -C ../work {then}
status=$?
cp ../work/app . 2>/dev/null
rm -rf ../work
exit $status
"""
STEP = ("--", "sh", "step")


def throwing_away(ci, then=""):
    ci.write("step", THROW_AWAY.format(then=then))
    ci.write("pre.h", "#define PRE 1\n")
    return ci


def hide(ci):
    ci.write("first/limit.h", "#define LIMIT 20\n")


@pytest.mark.parametrize(
    ("cc", "ccache"), [("gcc", "ccache"), ("clang", "ccache-4.14"), long("gcc", "ccache-4.9")]
)
@pytest.mark.alike
def test_a_tree_that_is_deleted_has_its_hits_verified_and_cured(runner, cc, ccache):
    ci = throwing_away(runner(cc, ccache=ccache))
    assert ways(ci.job(*STEP)) == (3, 0, 0), ci.log
    assert ways(ci.job("--strict", *STEP)) == (0, 3, 0), ci.log
    assert "is gone: 0 compiled, 3 verified, 0 unverified" in ci.log
    hide(ci)
    assert ci.build(*STEP[1:]) == 0 and ci.output() == "10 2"
    report = ci.job("--audit", "0", *STEP)
    assert (ways(report), report["runs"], ci.output()) == ((0, 2, 1), 1, "20 2"), ci.log
    assert blamed(report) == [("shadowed-header", "limit.h")]
    assert ci.build(*STEP[1:]) == 0 and ci.output() == "20 2"
    assert ways(ci.job(*STEP)) == (0, 3, 0), ci.log


def test_the_receipts_of_a_deleted_tree_reach_the_remote_store(runner):
    ci = throwing_away(runner())
    ci.job(*STEP, CCACHE_REMOTE_STORAGE=f"file:{ci.top}/store")
    ci.lose_the_local_cache()
    assert ways(ci.job(*STEP, CCACHE_REMOTE_STORAGE=f"file:{ci.top}/store")) == (0, 3, 0), ci.log


def test_an_object_that_its_rule_strips_is_verified_by_its_receipt(runner):
    ci = runner(flags="-g")
    ci.write("step", '"$@" && strip -g one.o\n')
    ci.job(*STEP)
    assert ways(ci.job("--audit", "0", *STEP)) == (0, 3, 0), ci.log


def test_an_intermediate_of_make_from_a_cache_with_no_receipts_is_cured(runner):
    ci = runner()
    ci.write("GNUmakefile", "include Makefile\n.INTERMEDIATE: main.o one.o two.o\n")
    assert ci.build() == 0 and not (ci.root / "one.o").exists()
    hide(ci)
    report = ci.job()
    assert (ways(report), len(report["wrong"]), ci.output()) == ((0, 0, 3), 1, "20 2"), ci.log
    assert ways(ci.job()) == (0, 3, 0), ci.log


def test_with_no_repair_a_wrong_hit_that_is_gone_fails_the_step(runner):
    ci = throwing_away(runner())
    ci.job(*STEP)
    hide(ci)
    report = ci.job("--no-repair", *STEP)
    assert (report["status"], report["runs"], len(report["wrong"])) == (1, 1, 1), ci.log
    assert ci.build(*STEP[1:]) == 0 and ci.output() == "10 2"


def test_a_read_only_cache_still_gives_the_right_program(runner):
    ci = throwing_away(runner())
    ci.job(*STEP)
    hide(ci)
    assert ci.job(*STEP, CCACHE_READONLY="1")["status"] == 0 and ci.output() == "20 2", ci.log
    assert "the cache still serves the wrong object" in ci.log


def test_each_hit_is_held_against_the_files_of_its_own_moment(runner):
    """As a configure script does, the step compiles one name several times, with other texts."""
    ci = runner()
    compile_ = f"{ci.ccache} {ci.cc} -Ifirst -isystem stock -c one.c -o one.o"
    changes = ["true", "echo '#define LIMIT 11' >stock/limit.h", "echo 'int more;' >>one.c"]
    lines = [f"{each} && {compile_} && rm one.o" for each in changes]
    ci.write("step", "mkdir ../work && cp -r * ../work && cd ../work\n" + "\n".join(lines))
    ci.write("step", (ci.root / "step").read_text() + "\nrm -r ../work\n")
    assert ways(ci.job(*STEP)) == (3, 0, 0), ci.log
    assert ways(ci.job(*STEP)) == (0, 3, 0), ci.log


def test_a_header_that_the_step_itself_puts_in_the_way_is_seen(runner):
    ci = throwing_away(runner())
    ci.job(*STEP)
    again = "&& echo '#define LIMIT 20' >../work/first/limit.h && rm ../work/one.o"
    throwing_away(ci, f'{again} && "$@" -C ../work')
    report = ci.job("--audit", "0", *STEP)
    assert (ways(report), ci.output()) == ((0, 3, 1), "20 2"), ci.log


@pytest.mark.parametrize("works_again", [True, False])
def test_a_stale_pch_that_is_gone_never_passes(runner, works_again):
    ci = throwing_away(runner(flags="-fpch-preprocess"))
    rules = f"pre.h.gch: ; {ci.ccache} {ci.cc} -x c-header -c pre.h -o $@\ntwo.o: pre.h.gch\n"
    ci.write("stock/rules", f"include Makefile\n{rules}")
    ci.write("two.c", '#include "pre.h"\nint two(void) { return PRE; }\n')
    step = (ci.root / "step").read_text().replace("-C ../work", "-C ../work -f stock/rules")
    ci.write("step", step if works_again else f"[ -e app ] && exit\n{step}")
    assert ways(ci.job(*STEP)) == (4, 0, 0), ci.log
    assert ways(ci.job(*STEP)) == (0, 4, 0), ci.log
    ci.write("pre.h", "#define PRE 7\n")
    report = ci.job(*STEP)
    assert [each["kind"] for each in report["wrong"]] == ["pch"], ci.log
    if works_again:
        assert (report["status"], report["runs"], ci.output()) == (0, 2, "10 7"), ci.log
    else:
        assert report["status"] == 1 and "a clean build will be right" in ci.log, ci.log
    assert ci.build(*STEP[1:]) == 0 and ci.output() == "10 7"


def until_a_fault_is_in(ledger):
    found = f"import sqlite3; next(sqlite3.connect('{ledger}').execute('SELECT 1 FROM failures'))"
    return f'until [ -e {ledger} ] && {sys.executable} -c "{found}" 2>&-; do :; done'


def test_a_stats_log_of_the_users_is_kept_and_a_wrong_hit_still_never_passes(runner):
    """No call is held then, so the step itself waits until the fault is on record."""
    ci = throwing_away(runner())
    ci.variables["CCACHE_STATSLOG"] = str(ci.top / "stats")
    assert ci.build(*STEP[1:]) == 0
    hide(ci)
    throwing_away(ci, f"&& {until_a_fault_is_in(ci.top / 'state2/ledger.sqlite3')}")
    report = ci.job(*STEP)
    assert (report["status"], report["runs"], ci.output()) == (0, 2, "20 2"), ci.log
    assert (ci.top / "stats").read_text().count("# one.c") == 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_held_call_goes_on_when_run_is_ended_during_its_proof(runner, spawn, number):
    ci = runner()
    began, done = ci.top / "began", ci.top / "done"
    stall = f'case "$*" in *pchwatch-scratch*one.o*) touch {began}; sleep 600;; esac'
    ci.write("cc", f'#!/bin/sh\n{stall}\nexec {ci.cc} "$@"\n')
    (ci.root / "cc").chmod(0o755)
    ci.cc = ci.root / "cc"
    assert ci.build() == 0
    step = f"(make -B one.o; touch {done}) & wait"
    run = spawn(PCHWATCH, "run", "--", "sh", "-c", step, cwd=ci.root, env=ci.variables)
    wait_for(began.exists)
    assert not done.exists()
    run.popen.send_signal(number)  # to it alone
    wait_for(done.exists)


SETUP = """\
from setuptools import Extension, setup
setup(name="sample", version="1", ext_modules=[
    Extension("sample", ["one.c"], include_dirs=["first", "stock"], depends=["stock/limit.h"])
])
"""


def test_pip_installs_the_right_extension_from_a_tree_of_its_own(runner):
    ci = runner()
    ci.write("setup.py", SETUP)
    # With no debug information, the name of pip's directory is no part of the key.
    variables = {"CC": f"{ci.ccache} {ci.cc}", "CFLAGS": "-g0", "CCACHE_NOHASHDIR": "1"}
    limit = "import ctypes, glob; print(ctypes.CDLL(*glob.glob('site/sample*.so')).one())"

    def install(job):
        packed, report = ci.top / "sample-1.tar", ci.top / "report"
        subprocess.run([tool("tar"), "-cf", packed, "-C", ci.top, ci.root.name], check=True)
        pip = [sys.executable, "-m", "pip", "install", "-qU", "--no-index", "--no-cache-dir"]
        pip += ["--no-build-isolation", "--target", "site", packed]
        ours = [PCHWATCH, "run", "--state-dir", f"job{job}", "--report", report, "--"]
        env = {**os.environ, **ci.variables, **variables}
        subprocess.run([*ours, *pip], cwd=ci.top, env=env, check=True)
        printed = subprocess.check_output([sys.executable, "-c", limit], cwd=ci.top, text=True)
        return ways(json.loads(report.read_text())), int(printed)

    assert install(1) == ((1, 0, 0), 10)
    assert install(2) == ((0, 1, 0), 10)
    hide(ci)
    assert install(3) == ((0, 0, 1), 20)


def test_a_hand_written_ninja_rule_that_deletes_its_object_is_held(runner):
    ci = runner()
    compile_ = f"{ci.ccache} {ci.cc} -Ifirst -isystem stock -MD -c one.c -o one.o"
    rule = f"{compile_} && {ci.cc} one.o two.c main.c -Istock -o app && rm one.o"
    ci.write("build.ninja", f"rule all\n  command = {rule}\nbuild app: all\n")
    for limit in ("10", "20"):
        (ci.root / "app").unlink(missing_ok=True)
        done = pchwatch("run", "--", tool("ninja"), cwd=ci.root, env=ci.variables)
        assert (done.returncode, ci.output()) == (0, f"{limit} 2"), done.stderr
        hide(ci)


def test_another_build_inside_a_generated_tree_is_judged_as_its_logs_appear(runner):
    ci = throwing_away(runner())
    ci.job(*STEP)
    hide(ci)
    ledger = ci.top / "inner/ledger.sqlite3"
    throwing_away(ci, f"&& {until_a_fault_is_in(ledger)}")
    (out := ci.top / "out").mkdir()
    (out / "build.ninja").write_text(
        f"rule other\n  command = cd {ci.root} && sh step make\nbuild always: other\n"
    )
    step = ("--state-dir", ledger.parent, "--", tool("ninja"), "-C", out)
    done = pchwatch("run", *step, env=ci.variables)
    assert (done.returncode, ci.output()) == (0, "20 2"), done.stderr
