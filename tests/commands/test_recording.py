"""`run` records what the build ran, and all the other commands go by that record."""

import json
import os
import shutil
import subprocess

import pytest

from pchwatch.builds.activity import directory_of
from pchwatch.caches.ccache.cache import Ccache
from pchwatch.ledger import builds
from pchwatch.ledger.statedir import open_ledger
from pchwatch.recording.logs import FollowedLog
from tests.support import ci
from tests.support.agent import status
from tests.support.checks import check
from tests.support.ci import Job
from tests.support.processes import PCHWATCH, free_port, pchwatch, pchwatch_json, wait_for
from tests.support.tools import long, tool
from tests.support.users import NOBODY


def is_cured(job, right):
    return job.configure().build().returncode == 0 and job.output() == right


def findings(job, **options):
    code, output = pchwatch_json("doctor", job.out, **options)
    return code, {each["id"]: each for each in output["findings"]}


def last_compiles():
    ledger = open_ledger(os.environ["PCHWATCH_STATE_DIR"], writable=False)
    last = ledger.database.rows("SELECT started_at FROM builds ORDER BY id DESC LIMIT 1")
    compiles = [call for (at,) in last for call in ledger.builds.compiles_of(at)]
    ledger.database.close()
    return compiles


@pytest.mark.parametrize(
    "how",
    [
        long({"system": "preset"}),
        long({"system": "cmake-make", "launcher": "linter", "cxx": "clang++"}),
        long({"system": "ninja", "launcher": "ctest", "ccache": "ccache-4.14"}),
        long({"system": "ninja", "launcher": "nice", "place": "command", "cxx": "clang++"}),
        {"system": "ninja", "launcher": "symlink", "locale": None},
        {"system": "meson", "launcher": "wrapper", "place": "file", "ccache": "ccache-4.9"},
        {"system": "make", "cxx": "clang++", "settings": {"CCACHE_NAMESPACE": "one"}},
        {"system": "order-only", "launcher": "wrapper"},
        {"system": "script", "place": "script", "locale": None, "cxx": "clang++"},
        {"system": "make", "flags": ('-DWORDS="a b -c"', "-DMORE=x y")},
    ],
    ids=str,
)
def test_run_heals_however_the_job_is_set_up(tmp_path, how):
    job = Job(tmp_path, **how)
    right = job.poison()
    done = job.configure().run("--deep", "--strict")
    assert (done.returncode, job.output()) == (0, right), done.stderr
    assert f"pchwatch: repaired {job.pch}" in done.stderr
    assert is_cured(job, right)


def test_a_locale_that_only_a_wrapper_script_sets_is_seen_in_its_build_tool(tmp_path):
    job = Job(tmp_path, place="script", locale="en_US.UTF-8")
    right = job.poison()
    job.configure()
    # Two hits are over sooner than any real build, and could be missed.
    slow = job.out / "build.ninja"
    slow.write_text(slow.read_text().replace("default all", "default all slow"))
    slow.write_text("rule slow\n  command = sleep 1\nbuild slow: slow\n" + slow.read_text())
    assert "pchwatch: repaired" in job.run().stderr
    assert is_cured(job, right)


@pytest.mark.parametrize("system", [long("ninja"), "make", "script"])
@pytest.mark.alike
def test_later_commands_need_none_of_the_steps_variables(tmp_path, system):
    job = Job(tmp_path, system, locale="en_US.UTF-8", settings={"CCACHE_NAMESPACE": "one"})
    right = job.poison()
    assert job.configure().run("--no-repair").returncode == 1
    assert check("--deep", job.out)["impact"] == "breaks"
    code, found = findings(job)
    assert (code, set(found)) == (1, {"stale", "no-depend-mode"})
    assert f"CCACHE_DIR={job.root}/cache" in found["no-depend-mode"]["fix"]
    assert pchwatch("invalidate", job.out).returncode == 0
    assert job.build().returncode == 0 and job.output() == right
    assert is_cured(job, right)


@pytest.mark.parametrize("locale", [None, "C", long("en_US.UTF-8")])
@pytest.mark.alike
def test_a_warm_cache_gives_the_same_hits_and_the_step_the_same_environment(tmp_path, locale):
    job = Job(tmp_path, locale=locale).create().configure()
    assert job.build().returncode == 0
    assert "recorded 2 compiles (2 hits)" in job.configure().run().stderr
    job.step = ["env", "-0"]
    bare, wrapped = (set(each.stdout.split("\0")) for each in (job.build(), job.run()))
    added = sorted(each.partition("=")[0] for each in bare ^ wrapped)
    of_ccache = ["CCACHE_DEBUG", "CCACHE_DEBUGDIR", "CCACHE_DEBUGLEVEL", "CCACHE_STATSLOG"]
    assert added == [*of_ccache, "SCCACHE_CONF", "_PCHWATCH_REPLACED"]


@pytest.mark.parametrize("generator", ["qmake", "premake"])
def test_generated_makefiles_that_list_no_inputs(tmp_path, generator):
    job = Job(tmp_path).create()
    job.write("main.cpp", '#include "pch.h"\nint main() { printf("%d", LIMIT); }\n')
    job.write("pch/pch.h", f"#ifndef PCH_H\n#define PCH_H\n{ci.PCH_H}#endif\n")
    job.write(
        "a.pro",
        "TARGET = app\nCONFIG -= qt\nCONFIG += precompile_header\nINCLUDEPATH = stock pch\n"
        "PRECOMPILED_HEADER = pch/pch.h\nSOURCES = main.cpp\n",
    )
    job.write(
        "premake4.lua",
        'solution "s"\nconfigurations {"Release"}\nlocation "build"\nproject "app"\n'
        'kind "ConsoleApp"\nlanguage "C++"\nfiles {"main.cpp"}\ntargetdir "build"\n'
        'location "build"\nincludedirs {"stock", "pch"}\npchheader "pch/pch.h"\n',
    )
    job.step, said = ["make", "-C", "build", "CXX=ccache g++"], ""
    for limit, right in [("LOW", "10"), ("TOP", "20"), ("LOW", "10")]:
        job.commit(limit)
        shutil.rmtree(job.out, ignore_errors=True)
        job.out.mkdir()
        if generator == "qmake":
            subprocess.run([tool("qmake-qt5"), "../a.pro"], cwd=job.out, check=True)
        else:
            subprocess.run([tool("premake4"), "gmake"], cwd=job.src, check=True)
        done = job.run("--strict")
        assert (done.returncode, job.output()) == (0, right), done.stderr
        said += done.stderr
    assert "running the build again" in said, "the fault happened"


def test_a_pch_that_a_custom_command_makes(tmp_path):
    job = Job(tmp_path).create()
    job.write("pch.cmake", "execute_process(COMMAND ccache g++ -I${S}/stock -MD -x c++-header"
              " -c ${S}/pch/pch.h -o pch.h.gch)")  # fmt: skip
    job.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(sample CXX)\n"
        "add_custom_command(OUTPUT pch.h.gch DEPENDS pch/pch.h stock/limit.h\n"
        "  COMMAND ${CMAKE_COMMAND} -DS=${CMAKE_SOURCE_DIR} -P ${CMAKE_SOURCE_DIR}/pch.cmake)\n"
        "add_executable(app main.cpp)\ntarget_compile_options(app PRIVATE -include pch.h)\n"
        "set_property(SOURCE main.cpp PROPERTY OBJECT_DEPENDS ${CMAKE_BINARY_DIR}/pch.h.gch)\n",
    )
    assert job.configure().run().returncode == 0
    done = job.commit("TOP").configure().run("--strict")
    assert (done.returncode, job.output(), "repaired" in done.stderr) == (0, "20", True), (
        done.stderr
    )
    assert is_cured(job, "20")


def test_only_the_trees_that_the_step_built_are_judged(tmp_path):
    job = Job(tmp_path)
    job.poison()
    job.step = ["true"]
    done = job.run()
    assert (done.returncode, check(job.out)["verdict"]) == (0, "stale")
    assert "examined nothing" in done.stderr and "left out 1 tree" in done.stderr
    assert job.run("--strict").returncode == 3
    assert job.run("--no-repair", "--tree", job.out).returncode == 1
    job.step = ["sh", "-c", "cd build && exec ninja"]  # nothing to do, and over at once
    assert (job.run().returncode, job.output()) == (0, "20")


def test_strict_fails_on_what_cannot_be_judged_but_keeps_a_failed_status(tmp_path):
    job = Job(tmp_path, "make").create().configure()
    assert job.run("--strict").returncode == 0
    job.pch.write_bytes(b"VCPCH0" + bytes(100))
    job.step.append(job.pch.name)
    assert [job.run(*flags).returncode for flags in ([], ["--strict"])] == [0, 3]
    job.step = ["sh", "-c", "exit 7"]
    assert job.run("--strict").returncode == 7


@pytest.mark.parametrize("place", ["variable", "file", "file of a cache that only the build names"])
def test_a_log_of_the_users_own_gets_all_its_lines(tmp_path, place):
    log = tmp_path / "own.log"
    job = Job(tmp_path, place="command" if "build" in place else "step").create()
    if place == "variable":
        job.settings = {"CCACHE_LOGFILE": str(log)}
    else:
        (tmp_path / "cache/ccache.conf").write_text(f"log_file = {log}\n")
    assert job.configure().build().returncode == 0
    assert "recorded 2 compiles (2 hits)" in job.configure().run().stderr
    assert log.read_text().count("Command line:") == 4


@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
def test_a_remote_store_is_cured_and_its_password_is_kept_nowhere(tmp_path, spawn, ccache):
    port, secret = free_port(), "hunter2secret"
    where = ("--bind", "127.0.0.1", "--port", port, "--dir", tmp_path, "--save", "")
    server = spawn(tool("redis-server"), *where, "--requirepass", secret)
    wait_for(lambda: "Ready to accept" in server.output, "Redis")
    remote = {"CCACHE_REMOTE_STORAGE": f"redis://{secret}@127.0.0.1:{port}"}
    job = Job(tmp_path, ccache=ccache, settings=remote | {"DEPLOY_KEY": secret})
    right = job.poison()
    said = job.configure().run("--no-repair").stderr
    done = pchwatch("invalidate", job.out)
    assert (done.returncode, "needs credentials" in done.stdout) == (3, True), done.stdout
    said += done.stdout + pchwatch("doctor", job.out).stdout
    done = pchwatch("invalidate", job.out, env=remote)
    assert (done.returncode, "other workers may still hold" in done.stdout) == (0, True), (
        done.stdout
    )
    shutil.rmtree(tmp_path / "cache")
    assert is_cured(job, right)
    kept = (tmp_path / "state/ledger.sqlite3").read_bytes().decode("latin-1")
    assert secret not in said + done.stdout + kept + json.dumps(last_compiles())


def test_the_record_holds_each_compile_and_the_ledger_levels_off(tmp_path, monkeypatch):
    job = Job(tmp_path).create().configure()
    job.run()
    compiles = last_compiles()
    assert [(os.path.basename(each.output), each.result) for each in compiles] == [
        ("cmake_pch.hxx.gch", "miss"),
        ("main.cpp.o", "miss"),
    ]
    assert all(each.key and each.settings["sloppiness"][0] == "environment" for each in compiles)
    monkeypatch.setattr(builds, "MAX_BYTES", 20_000)
    ledger, sizes = open_ledger(str(tmp_path / "other")), []
    for _ in range(100):
        many = builds.Compiles()
        for number in range(50):
            many.add(compiles[0]._replace(key=os.urandom(16).hex(), output=f"{number}.o"))
        ledger.builds.save("/t", {}, many)
        sizes.append((tmp_path / "other/ledger.sqlite3").stat().st_size)
    assert sizes[-1] == sizes[50] > sizes[0]


def test_a_ccache_that_is_too_old_is_named_and_its_tree_still_mended(tmp_path):
    job = Job(tmp_path, ccache="ccache-4.3")
    right = job.poison()
    done = job.configure().run()
    assert (done.returncode, job.output()) == (0, right), done.stderr
    assert "ccache 4.3 is not supported: pchwatch needs 4.7 or newer" in done.stderr
    assert "pchwatch: unverified" in done.stderr
    code, found = findings(job)
    assert (code, "needs 4.7" in found["not-examined"]["message"]) == (3, True)


def test_watch_takes_the_record_from_a_log_that_ccache_keeps(tmp_path, watch):
    job = Job(tmp_path, "make", locale=None, settings={"CCACHE_NAMESPACE": "one"})
    (default := tmp_path / "default-ccache").mkdir()
    job.settings["CCACHE_DIR"] = str(default)
    (default / "ccache.conf").write_text(f"log_file = {tmp_path}/ccache.log\n")
    right = job.poison()
    no_locale = ("env", "-u", "LANG", "-u", "LC_ALL", "-u", "LC_CTYPE")
    agent = watch(job.src, "--repair", launcher=no_locale)
    agent.wait_for_metric("repairs_total", 1, outcome="repaired")
    agent.wait_for_metric("incidents_open", 0)
    agent.process.stop()
    assert is_cured(job, right) and last_compiles()


def test_an_unverified_repair_leaves_the_incident_open_until_the_cache_is_cured(tmp_path, watch):
    job = Job(tmp_path, locale=None)
    right = job.poison()
    agent = watch(job.out, "--repair")
    agent.wait_for_metric("repairs_total", 1, outcome="unverified")
    agent.wait_for_verdict("fresh")
    assert [each["event"] for each in status()["history"]].count("incident-closed") == 0
    assert pchwatch("invalidate", job.out).returncode == 3, "the same cache again proves nothing"
    assert agent.metric("incidents_open") == 1
    job.step = [PCHWATCH, "invalidate", job.out]
    assert job.build().returncode == 0
    agent.wait_for_metric("incidents_open", 0)
    agent.process.stop()
    assert is_cured(job, right)


@pytest.mark.parametrize(
    "how",
    [
        {},  # its sloppiness is set only in the step
        long({"launcher": "symlink"}),
        {"launcher": "wrapper", "place": "command"},
        {"system": "make"},
    ],
    ids=str,
)
def test_the_doctor_gives_no_all_clear_for_what_only_a_record_shows(tmp_path, how):
    job = Job(tmp_path, **how).create().configure()
    assert job.build().returncode == 0
    code, found = findings(job)
    assert (code, "pchwatch run" in found["not-examined"]["fix"]) == (3, True)
    job.configure().run()
    assert (findings(job)[0], list(findings(job)[1])) == (1, ["no-depend-mode"])


def test_the_doctor_doubts_a_depend_mode_in_which_nothing_ran(tmp_path):
    job = Job(tmp_path, place="file", settings={"CCACHE_NODEPEND": "1"}).create()
    with (tmp_path / "cache/ccache.conf").open("a") as settings:
        settings.write("depend_mode = true\n")
    assert job.configure().build().returncode == 0
    assert findings(job, env={"CCACHE_DIR": str(tmp_path / "cache")})[0] == 3
    job.configure().run()
    fix = findings(job)[1]["no-depend-mode"]["fix"]
    assert "in the build's environment, replace CCACHE_NODEPEND=1 with CCACHE_DEPEND=1" in fix


def test_the_doctors_fix_goes_to_the_file_that_wins(tmp_path):
    job = Job(tmp_path, place="file", ccache="ccache-4.14").create().configure()
    (job.out / "ccache.conf").write_text("depend_mode = false\n")
    job.run()
    line = findings(job)[1]["no-depend-mode"]["fix"].splitlines()[0]
    subprocess.run(line, shell=True, check=True)
    assert findings(job) == (0, {})


def test_blind_depend_mode(tmp_path):
    job = Job(tmp_path, "make", settings={"CCACHE_DEPEND": "1"}).create()

    def after_an_edit(flag):
        for limit in ("LOW", "TOP"):
            text = (job.commit(limit).configure().out / "Makefile").read_text()
            text = text.replace("-I../stock", "-isystem ../stock").replace("-MD", flag)
            (job.out / "Makefile").write_text(text)
            job.run()
        return job.output(), set(findings(job)[1])

    assert after_an_edit("-MMD") == ("20", {"blind-depend-mode"})
    assert after_an_edit("-MD") == ("20", set())


def test_the_users_of_a_pch_are_rebuilt_though_neither_make_nor_a_log_knows_them(tmp_path, sccache):
    job = Job(tmp_path, "order-only", ccache="sccache", settings=sccache.variables)
    right = job.poison()
    assert (job.configure().run().returncode, job.output()) == (0, right)


def test_an_empty_variable_means_no_log(tmp_path):
    job = Job(tmp_path, settings={"CCACHE_LOGFILE": ""}).create().configure()
    assert ": 1 fresh; screened" in job.run().stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize(
    ("owner", "mode", "counts"), [(0, 0o644, True), (NOBODY, 0o644, False), (0, 0o666, False)]
)
def test_a_log_that_a_stranger_can_write_gives_no_commands(open_tmp_path, owner, mode, counts):
    (log := open_tmp_path / "log").touch()
    log.chmod(mode)
    os.chown(log, owner, owner)
    followed = FollowedLog(Ccache.logs, str(log))
    Job(open_tmp_path, settings={"CCACHE_LOGFILE": str(log)}).create().configure().build()
    assert len(list(followed.read())) == 2 * counts


def test_a_build_tool_that_has_yet_to_change_directory_is_not_building_here(tmp_path):
    (tmp_path / "build/build").mkdir(parents=True)
    for cwd in (tmp_path, tmp_path / "build"):
        for words in (["-C", "build"], [f"--directory={tmp_path}/build", "all"]):
            assert directory_of(str(cwd), words) == str(tmp_path / "build")
    assert directory_of(str(tmp_path), ["all"]) == str(tmp_path)


def test_what_a_step_compiled_with_an_earlier_steps_pch_is_rebuilt(tmp_path):
    job = Job(tmp_path, "order-only", cxx="clang++").create().configure()
    job.build()
    done = job.commit("TOP", "override/limit.h").run()
    assert (done.returncode, job.output()) == (0, "20"), done.stderr


@pytest.mark.parametrize("default", ["g++", "clang++"])
@pytest.mark.alike
def test_another_checkouts_pch_is_not_rebuilt_by_a_guess_at_makes_variables(tmp_path, default):
    first = Job(tmp_path, "make", cxx="clang++", ccache="ccache-4.14").create().configure()
    first.build()
    job = Job(tmp_path, "make", cxx="clang++", checkout="b").create().configure()
    makefile = job.out / "Makefile"
    makefile.write_text(f"CXX = {tool(default)}\n{makefile.read_text()}")
    job.build()
    shutil.copyfile(first.pch, job.pch)
    assert check(job.out)["cause"] == "other-checkout"
    _, answer = pchwatch_json("invalidate", job.out)
    assert answer["repairs"][0]["message"].startswith("refused")
    assert job.pch.read_bytes() == first.pch.read_bytes()
