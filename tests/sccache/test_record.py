"""The record of a step's compiles through sccache, and what `run` leaves as the user expects it."""

import os
import stat
import subprocess
from pathlib import Path

import pytest

from pchwatch.caches.sccache.server import process_at
from tests.support.processes import PCHWATCH, pchwatch
from tests.support.runner import blamed, ways
from tests.support.tools import long, tool

EACH_SCCACHE = pytest.mark.parametrize("version", ["sccache", "sccache-0.16"])
SHADOW = ("first/limit.h", "#define LIMIT 20\n")


def server_of(ci):
    return process_at(f"127.0.0.1:{ci.server.port}")


def counted(report):
    return report["losses"]["hits"], report["losses"]["misses"]


@EACH_SCCACHE
@pytest.mark.alike
def test_the_server_stays_for_its_counters_and_for_the_next_step(runner, version):
    ci = runner(sccache=version)
    ci.keeps_its_server = True
    assert ways(ci.job()) == (3, 0, 0)
    assert all(line.startswith("pchwatch: ") for line in ci.log.splitlines()), ci.log
    assert ci.server.counters() == (0, 3)
    pid = server_of(ci).pid
    # With no `run` to read it, its log neither grows nor makes it wait.
    assert stat.S_ISFIFO(os.stat(f"/proc/{pid}/fd/2").st_mode)
    assert (ci.build(), ci.log) == (0, "")
    ci.write("two.c", "int two(void) { return 3; }\n")
    report = ci.job()
    assert (ways(report), counted(report)) == ((1, 2, 0), (2, 1))
    assert report["losses"]["causes"][0]["id"] == "source-changed"
    assert (server_of(ci).pid, ci.server.counters()) == (pid, (5, 4))


def test_a_step_that_never_calls_it_starts_no_server(runner):
    ci = runner()
    env = {**ci.variables, "PATH": f"{os.path.dirname(ci.ccache)}:{os.defpath}"}
    done = pchwatch("run", "--", "sccache", "--show-stats", env=env, cwd=ci.root)
    assert (done.returncode, "Cache hits" in done.stdout, ci.server.is_running) == (0, True, False)
    assert not list(Path(os.environ["PCHWATCH_STATE_DIR"], "settings-copies").iterdir())


@pytest.mark.parametrize("started", ["before", "in the step"])
def test_a_server_with_no_log_is_left_alone_and_its_hits_are_still_judged(runner, started):
    ci = runner()
    ci.keeps_its_server = started == "before"
    step = ("--", "sh", "-ec", f'{ci.ccache} --start-server; "$@"', "sh")
    step = () if started == "before" else step
    if started == "before":
        ci.server.ask("--start-server")
    first = ci.job(*step)
    assert (sum(ways(first)), counted(first)) == (3, (0, 3))
    assert ci.log.count("`sccache --stop-server`") == 1 and "not checked" not in ci.log
    pid, second = server_of(ci).pid, ci.job(*step)
    assert (ways(second), counted(second)) == ((0, 3, 0), (3, 0))
    ci.write(*SHADOW)
    third = ci.job(*step)
    assert (blamed(third), counted(third)) == ([("shadowed-header", "limit.h")], (3, 0))
    assert (ci.output(), server_of(ci).pid == pid) == ("20 2", started == "before")


def test_a_slow_compile_is_seen_though_its_server_has_no_log(runner):
    ci = runner()
    ci.write("gcc", f'#!/bin/sh\ncase "$*" in *-c*one.o*) sleep 0.5; esac\nexec {ci.cc} "$@"\n')
    ci.cc, ci.keeps_its_server = ci.root / "gcc", True
    ci.cc.chmod(0o755)
    ci.server.ask("--start-server")
    assert ci.job("--audit", "0")["verified_by"]["compile"] >= 1


def test_a_log_that_the_user_asks_for_is_written_and_serves_too(runner):
    ci = runner()
    ci.keeps_its_server, log = True, ci.top / "own.log"
    ci.server.ask("--start-server", SCCACHE_ERROR_LOG=str(log), SCCACHE_LOG="sccache=debug")
    assert (ways(ci.job()), "Hash key" in log.read_text()) == ((3, 0, 0), True)
    ci.server.stop()
    log.unlink()
    assert ways(ci.job(SCCACHE_ERROR_LOG=str(log))) == (0, 3, 0) and log.exists()


@pytest.mark.parametrize("named", ["by a variable", "by its place", "by the step"])
def test_the_users_settings_file_still_holds(runner, named):
    ci = runner()
    del ci.variables["SCCACHE_DIR"]
    (file := ci.top / "home/sccache/config").parent.mkdir(parents=True)
    file.write_text(f'[cache.disk]\ndir = "{ci.cache}"\n')
    home = {"XDG_CONFIG_HOME": str(ci.top / "home")}
    given = {"by a variable": {"SCCACHE_CONF": str(file)}, "by its place": home}.get(named, {})
    step = ("--", "env", *map("=".join, home.items())) if named == "by the step" else ()
    ci.variables["XDG_CACHE_HOME"] = str(ci.top / "elsewhere")
    assert ways(ci.job(*step, **given)) == (3, 0, 0)
    assert ways(ci.job(*step, **given)) == (0, 3, 0)
    assert (ci.cache / "pchwatch-receipts").is_dir() and not (ci.top / "elsewhere").exists()


def test_what_the_step_writes_to_its_settings_file_arrives_there(runner):
    ci, file = runner(), Path(os.environ["PCHWATCH_STATE_DIR"]).with_name("settings")
    del ci.variables["SCCACHE_DIR"]
    file.write_text("[cache.disk]\n")
    ci.variables["SCCACHE_CONF"] = str(file)
    append, edit = "echo 'dir = \"/x\"' >>", f"sed -i 's|/x|{ci.cache}|'"
    script = f'{append} "$SCCACHE_CONF"; {edit} "$SCCACHE_CONF"; "$@"; echo "#" >>"$SCCACHE_CONF"'
    assert sum(ways(ci.job("--", "sh", "-ec", script, "sh"))) == 3
    assert file.read_text() == f'[cache.disk]\ndir = "{ci.cache}"\n#\n' and ci.cache.is_dir()


def test_what_outlives_the_step_or_hides_in_a_sandbox_builds_as_it_would(runner):
    ci = runner()
    del ci.variables["SCCACHE_DIR"]
    ci.variables["SCCACHE_CONF"] = str(ci.top / "settings.toml")
    (ci.top / "settings.toml").write_text(f'[cache.disk]\ndir = "{ci.cache}"\n')
    ci.job("--", "sh", "-c", "export -p >../variables", "sh")
    assert ci.build("sh", "-c", '. ../variables; exec "$@"', "sh") == 0, ci.log
    assert list(ci.cache.glob("?/?/*"))
    sandbox = (tool("unshare"), "--user", "--map-root-user", "--mount")
    ci.write("sandbox", f'exec {" ".join(sandbox)} "$@"\n')
    report = ci.job("--", "sh", "sandbox")
    assert (report["status"], ci.server.counters(), "in a sandbox" in ci.log) == (0, (3, 0), True)
    hiding = f'mount -t tmpfs none {ci.top}/state{ci.jobs + 1} && "$@"'
    (ci.top / f"state{ci.jobs + 1}").mkdir()
    report = ci.job("--", *sandbox, "sh", "-c", hiding, "sh")
    assert (report["status"], ci.server.counters()) == (0, (3, 0))


@pytest.mark.parametrize("version", ["sccache", long("sccache-0.16")])
def test_namesakes_in_many_directories_at_once_are_never_taken_for_each_other(runner, version):
    """The log has the same lines for each of these compiles, of which every other one is wrong."""
    ci, numbers = runner(sccache=version), range(8)
    rules = [f"all: {' '.join(f'{n}/app' for n in numbers)}"]
    compile_ = f"{ci.ccache} {ci.cc} -Ifirst -Istock -c main.c -o main.o"
    rules.append(f"%/app: ; cd $* && {compile_} && {ci.cc} main.o -o app && rm main.o")
    ci.makefile = lambda _: ci.write("Makefile", "\n".join([*rules, ""]))
    for n in numbers:
        ci.write(f"{n}/main.c", "#include <limit.h>\nint main(void) { return LIMIT; }\n")
        ci.write(f"{n}/stock/limit.h", f"#define LIMIT {n}\n")
    assert counted(ci.job(MAKEFLAGS="-j8")) == (0, 8)
    for n in numbers:
        ci.write(f"{n}/{'first' if n % 2 else 'stock'}/limit.h", f"#define LIMIT {n + 10}\n")
    report = ci.job(MAKEFLAGS="-j8 -B")
    assert (counted(report), len(report["wrong"]), report["unverified"]) == ((4, 4), 4, 0)
    assert [subprocess.call([ci.root / f"{n}/app"]) - n for n in numbers] == [10] * 8


def test_odd_arguments_and_a_link_that_poses_as_the_compiler(runner):
    ci = runner(flags=r"""-DNAME='"é \"q\" 	'\''x"'""")
    (links := ci.top / "links").mkdir()
    (links / "gcc").symlink_to(ci.ccache)
    ci.cc, ci.ccache, ci.variables["PATH"] = "gcc", "", f"{links}:{os.defpath}"
    assert ways(ci.job()) == (3, 0, 0)
    ci.write(*SHADOW)
    assert (blamed(ci.job()), ci.output()) == ([("shadowed-header", "limit.h")], "20 2")


def test_two_steps_that_share_a_server_both_get_the_right_program(runner):
    one, other = runner(name="one"), runner(name="other")
    other.variables |= one.variables
    for ci in (one, other):
        ci.keeps_its_server = True
        assert ci.job()["status"] == 0
        ci.write(*SHADOW)
        for each in ci.root.glob("*.o"):
            each.unlink()
    env = {**os.environ, **one.variables}
    steps = [
        subprocess.Popen([PCHWATCH, "run", "--", "make"], cwd=e.root, env=env) for e in (one, other)
    ]
    assert [each.wait() for each in steps] == [0, 0]
    assert (one.output(), other.output()) == ("20 2", "20 2")


def test_rust_is_counted_apart_and_never_judged(runner):
    ci = runner()
    ci.write("part.rs", "pub fn part() {}\n")
    flags = "--crate-name part --crate-type lib --emit=link --out-dir ."
    rust = f"{ci.ccache} {tool('rustc')} {flags} part.rs"
    step = ("--strict", "--", "sh", "-ec", f'{rust}; "$@"', "sh")
    assert counted(ci.job(*step)) == (0, 3)
    report = ci.job(*step)
    assert (counted(report), ways(report), ci.server.counters()) == ((3, 0), (0, 3, 0), (4, 0))
    note = "sccache's compiles of Rust are counted apart, and not judged (hits: 1)"
    assert report["losses"]["notes"] == [note]


def test_with_no_gate_its_hits_are_unverified(runner):
    ci = runner()
    assert ci.build() == 0
    report = ci.job("--strict", "--", "env", f"SCCACHE_CONF={os.devnull}")
    assert (report["status"], "up to 3 hits of sccache: unverified" in ci.log) == (3, True)
