"""Recording fails no compile, and each compile that it misses is counted as unverified."""

import contextlib
import os
import shlex
import subprocess
import sys

import pytest

from pchwatch.recording import call_logs
from pchwatch.recording.step import RecordedStep
from tests.support.ci import Job
from tests.support.processes import PCHWATCH, pchwatch, wait_for
from tests.support.tools import long, tool
from tests.support.users import NOBODY, give_to_nobody

EACH_CCACHE = pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
MAKEFILE = """\
app: a.o b.o ; gcc $^ -o $@
%.o: %.c ; $(BOX) {cache} gcc -Iover -Istock -MD -c $< -o $@
{more}
"""


class Project:
    """Two objects under a hand-written Makefile. The program's status is its LIMIT."""

    def __init__(self, root, cache="ccache", more=""):
        self.root, self.temporary = root / "project", root / "tmp"
        for each in (self.root / "over", self.root / "stock", self.temporary, root / "bin"):
            each.mkdir(parents=True)
        (root / "bin" / os.path.basename(tool(cache))).symlink_to(tool(cache))
        self.env = {"TMPDIR": str(self.temporary), "PATH": f"{root}/bin:{os.environ['PATH']}"}
        self.env["CCACHE_SLOPPINESS"] = "include_file_mtime,include_file_ctime"
        self.write("stock/limit.h", "#define LIMIT 1\n")
        self.write("a.c", '#include <stdio.h>\n#include "limit.h"\nint main() { return LIMIT; }\n')
        self.write("b.c", '#include "limit.h"\nint b = LIMIT;\n')
        self.write("Makefile", MAKEFILE.format(cache=tool(cache), more=more))

    def write(self, name, text):
        (self.root / name).write_text(text)

    def warm(self):
        subprocess.run(["make"], cwd=self.root, env=os.environ | self.env, check=True)
        return self.clean()

    def clean(self):
        for name in ("a.o", "b.o", "app"):
            (self.root / name).unlink(missing_ok=True)
        return self

    def run(self, *flags, script="make", before=()):
        step = [*before, "sh", "-c", script] if before or script != "make" else ["make"]
        return pchwatch("run", *flags, "--", *step, cwd=self.root, env=self.env)

    def limit(self):
        return subprocess.run([self.root / "app"]).returncode


def unshare(*options):
    words = [tool("unshare"), "--user", "--map-root-user", *options]
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no user namespaces")
    return words


def files_in(directory):
    return [path for path in directory.rglob("*") if not path.is_dir()]


@EACH_CCACHE
def test_a_sandbox_with_its_own_temporary_directory_gets_no_file_of_ours(tmp_path, ccache):
    project, box = Project(tmp_path, ccache), unshare("--mount")
    script = 'mount -t tmpfs none "$TMPDIR" && make && test -z "$(find "$TMPDIR" -type f)"'
    assert (project.run(script=script, before=box).returncode, project.limit()) == (0, 1)
    done = project.clean().run("--strict", script=f"{script} && rm *.o", before=box)
    assert (done.returncode, "up to 2 hits of ccache: unverified" in done.stderr) == (3, True)


@EACH_CCACHE
def test_a_build_server_outlives_the_step_and_writes_nothing_for_us(tmp_path, ccache):
    project = Project(tmp_path, ccache)
    os.mkfifo(project.root / "go")
    server = "(read _ <go; make; echo $? >new; mv new status) >/dev/null 2>&1 &"
    assert project.run(script=server).returncode == 0
    (project.root / "go").write_text("\n")
    assert wait_for((project.root / "status").read_text, "the server's build") == "0\n"
    assert files_in(project.temporary) == []


@pytest.mark.parametrize("emptying", ['rm -rf "$TMPDIR"/*', 'find "$TMPDIR" -type f -delete'])
@pytest.mark.parametrize("script", ["{}; make", "make; {}"])
def test_a_step_that_empties_the_temporary_directory_runs_once(tmp_path, emptying, script):
    project = Project(tmp_path).warm()
    done = project.run("--strict", script=f"echo >>runs; {script.format(emptying)}")
    assert (done.returncode, "the step deleted ccache's log" in done.stderr) == (3, True)
    assert (project.limit(), (project.root / "runs").read_text()) == (1, "\n")


def test_a_full_temporary_directory_fails_no_compile(tmp_path):
    project = Project(tmp_path).warm()
    filling = 'fallocate -l $(df -B1 --output=avail "$TMPDIR" | tail -1) "$TMPDIR/full"'
    step = shlex.join(["sh", "-c", f"{filling}; make a.o b.o && echo built"])
    script = f'mount -t tmpfs -o size=$(($(nproc) * 16 + 270))m none "$TMPDIR" && {PCHWATCH} run'
    done = subprocess.run(
        [*unshare("--mount"), "sh", "-c", f"{script} --strict -- {step}"],
        cwd=project.root,
        env=os.environ | project.env,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (3, "built"), done.stderr


def is_open(step):
    return os.path.isdir(step.environment["CCACHE_DEBUGDIR"])


def test_logs_are_deleted_as_they_are_read_and_end_when_room_is_short(tmp_path, monkeypatch):
    (tmp_path / "a.c").write_text("#include <stdio.h>\n")
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    with contextlib.closing(RecordedStep(["true"], os.environ)) as step:
        step.prepare()
        empty = files_in(temporary)
        for name in ("1.o", "2.o", "3.o"):
            command = [tool("ccache"), "gcc", "-c", "a.c", "-o", name]
            subprocess.run(command, cwd=tmp_path, env=step.environment, check=True)
            wait_for(
                lambda: (
                    all(step.observe(os.getpid()) for _ in range(100))
                    and files_in(temporary) == empty
                )
            )
            if name == "2.o":
                monkeypatch.setattr(call_logs, "_ROOM_BYTES", 1 << 60)
                wait_for(lambda: step.observe(os.getpid()) and not is_open(step))
        step.finish()
    assert step.tally.objects_in(str(tmp_path)) == [f"{tmp_path}/1.o", f"{tmp_path}/2.o"]
    assert "short of room" in step.troubles[0]


def test_calls_with_one_process_id_are_told_apart(tmp_path):
    project = Project(tmp_path).warm()
    project.write("over/limit.h", "#define LIMIT 2\n")
    box = shlex.join(unshare("--pid", "--fork"))
    done = project.run("--strict", script=f"make -j2 BOX='{box}'")
    assert (done.returncode, project.limit()) == (0, 2), done.stderr
    assert "recorded 2 compiles (2 hits)" in done.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_a_step_that_changes_user_is_recorded(open_tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(open_tmp_path))
    job = Job(open_tmp_path).create().configure()
    give_to_nobody(open_tmp_path)
    becoming = [tool("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    job.step = [*becoming, "ninja", "-C", "build"]
    assert "1 fresh; recorded 2 compiles" in job.run().stderr


@pytest.mark.parametrize("place", ["", "debug"])
def test_the_users_own_debug_files_stay_and_are_read(tmp_path, place):
    project = Project(tmp_path).warm()
    project.env |= {"CCACHE_DEBUG": "1", "CCACHE_DEBUGDIR": place and str(tmp_path / place)}
    assert "recorded 2 compiles (2 hits)" in project.run().stderr
    assert len(list((tmp_path / (place or "project")).rglob("*.ccache-log"))) == 2


@pytest.mark.parametrize(
    "variables", [{"CCACHE_LOGFILE": "syslog"}, {"TMPDIR": "${UNSET}"}, {"CCACHE_NOSTATS": "1"}]
)
@EACH_CCACHE
def test_other_settings_fail_nothing_and_leave_nothing(tmp_path, ccache, variables):
    project = Project(tmp_path, ccache).warm()
    (project.root / "${UNSET}").mkdir()
    project.env |= variables
    done = project.run()
    said = "has a $" if "TMPDIR" in variables else "recorded 2 compiles (2 hits)"
    assert (done.returncode, said in done.stderr) == (0, True), done.stderr
    assert not (project.root / "syslog").exists()


@pytest.mark.parametrize(
    ("ccache", "place"),
    [("ccache", "Makefile"), long("ccache", "script"), ("ccache-4.14", "script")],
)
@pytest.mark.alike
def test_a_repair_under_run_has_the_attributes_that_the_record_lacks(tmp_path, ccache, place):
    setting = f"export CCACHE_REMOTE_STORAGE=file:{tmp_path}/store|layout=flat"
    waiting = "_ := $(shell sleep 0.3)"  # two hits are over sooner than any real build
    project = Project(tmp_path, ccache, setting if place == "Makefile" else waiting)
    script = "make" if place == "Makefile" else setting.replace("|", "'|'") + "; make"
    project.run(script=script)
    project.write("over/limit.h", "#define LIMIT 2\n")
    done = project.clean().run(script=script)
    assert (project.limit(), done.stderr.count("pchwatch: repaired")) == (2, 2), done.stderr
    assert b"layout=flat" not in (tmp_path / "state/ledger.sqlite3").read_bytes()


def test_a_run_inside_a_run_and_the_outer_one_both_record(tmp_path):
    done = Project(tmp_path).warm().run("--strict", script=f"{PCHWATCH} run -- make")
    assert (done.returncode, done.stderr.count("recorded 2 compiles (2 hits)")) == (0, 2), (
        done.stderr
    )


# `run` is stopped meanwhile, so that it has no chance to look.
UNHELD = "trap 'kill -CONT $PPID' EXIT; kill -STOP $PPID; env -u CCACHE_STATSLOG make"


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (f"{UNHELD} && rm b.o", "the output of 1 compile is gone: 0 compiled, 1 unverified"),
        (f"{UNHELD} && rm -r $PWD", "the step has deleted"),
        ("env -u CCACHE_DEBUG make", "up to 2 hits of ccache: unverified"),
        ("make a.o && env -u CCACHE_DEBUG make", "up to 1 hit of ccache: unverified"),
    ],
)
def test_a_hit_that_cannot_be_examined_fails_strict(tmp_path, script, said):
    done = Project(tmp_path).warm().run("--strict", "--audit", "all", script=script)
    assert (done.returncode, said in done.stderr) == (3, True), done.stderr
    assert "no PCH" not in done.stderr


def test_an_object_in_nested_trees_counts_once(tmp_path):
    project = Project(tmp_path).warm()
    (tmp_path / "Makefile").write_text("all: ; $(MAKE) -C project\n")
    project.write("Makefile", MAKEFILE.format(cache="ccache", more="_ := $(shell sleep 0.3)"))
    step = ("run", "--", "make", "CC=ccache")
    done = pchwatch(*step, cwd=tmp_path, env=project.env | {"CCACHE_NODEBUG": "1"})
    assert "2 trees" in done.stderr and "up to 2 hits" in done.stderr


def test_a_compile_whose_object_is_gone_needs_no_proof(tmp_path):
    done = Project(tmp_path, more=".INTERMEDIATE: a.o b.o").run("--strict")
    assert (done.returncode, "gone: 2 compiled, 0 unverified" in done.stderr) == (0, True)


def test_another_builds_hits_are_not_the_steps(tmp_path, spawn):
    project, other = Project(tmp_path).warm(), Project(tmp_path / "other").warm()
    go, done = tmp_path / "go", tmp_path / "done"
    os.mkfifo(go)
    os.mkfifo(done)
    building = f"while read _ <{go}; do make -B -C {other.root}; echo >{done}; done"
    spawn("sh", "-c", building, env=other.env)
    project.write(
        "Makefile", MAKEFILE.format(cache="ccache", more=f"_ := $(shell echo >{go}; cat {done})")
    )
    for said in ("recorded 2 compiles", "screened 2 objects"):  # the second has nothing to do
        step = project.run("--strict")
        assert (step.returncode, said in step.stderr) == (0, True), step.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a directory away")
def test_the_cache_is_asked_as_the_step_would_whoever_owns_the_directory(tmp_path):
    project = Project(tmp_path).warm()
    os.chown(project.root, NOBODY, NOBODY)
    assert "recorded 2 compiles (2 hits)" in project.run().stderr


def test_a_tree_whose_pch_is_gone_is_not_said_to_have_none(tmp_path):
    job = Job(tmp_path, "make").create().configure()
    job.step = ["sh", "-c", f"{shlex.join(job.step)} && rm build/pch.h.gch"]
    said = job.run().stderr
    assert "the step made 1 PCH, now gone" in said and "no PCH" not in said
    done = pchwatch("doctor", job.out)
    assert (done.returncode, "which is gone" in done.stdout.replace("\n ", "")) == (3, True)
    assert "builds no precompiled" not in done.stdout


def test_what_a_manifest_lists_can_be_proven_with_no_log(tmp_path):
    job = Job(tmp_path, settings={"CCACHE_NODEBUG": "1"}).create().configure()
    assert job.build().returncode == 0
    done = job.configure().run("--strict", "--audit", "0")
    assert (done.returncode, "up to 1 hit of ccache" in done.stderr) == (3, True), done.stderr
    assert job.configure().run("--strict").returncode == 0


@pytest.mark.parametrize(
    "part",
    [
        long("recording.call_logs.CallLogs.keep_room"),
        "recording.step.RecordedStep.close",
        "misses.accounting.account",
        "workflows.after_build.summary",
        long("model.misses.in_one_line"),
    ],
)
def test_a_fault_of_ours_fails_only_a_strict_step(tmp_path, part):
    project = Project(tmp_path)
    program = (
        "import sys, unittest.mock, pchwatch.cli\n"
        f"unittest.mock.patch('pchwatch.{part}', side_effect=KeyError('ours')).start()\n"
        "sys.exit(pchwatch.cli.main())"
    )
    for flags, status in (([], 0), (["--strict"], 3)):
        command = [sys.executable, "-c", program, "run", *flags, "--", "make"]
        done = subprocess.run(command, cwd=project.clean().root, capture_output=True, text=True)
        assert (done.returncode, "'ours'" in done.stderr, project.limit()) == (status, True, 1)
