"""On Windows and macOS, `run` only runs its command, `triage` works, and the rest refuse."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.demo import SAMPLE_LOG
from tests.support.processes import wait_for
from tests.support.tools import CONDA_TOOLS, tool

SOURCE = Path(__file__).parents[2] / "monitor"
# The standard library is loaded first, since it would believe the name of the system too.
AS_MACOS = """
import argparse, shutil, subprocess, sys
sys.platform = "darwin"
from pchwatch.cli import main
status = main()
assert not {"ctypes", "psutil", "watchdog"} & set(sys.modules)
sys.exit(status)
"""
MACOS = [sys.executable, "-c", AS_MACOS]


@pytest.fixture(params=["macOS", pytest.param("Windows", marks=pytest.mark.wine)])
def system(request, tmp_path):
    """Runs pchwatch there. `PYTHON` among its words is that system's."""
    program, python, env = MACOS, sys.executable, os.environ
    if request.param == "Windows":
        python = str(CONDA_TOOLS / "windows/python.exe")
        program = [tool("wine"), python, "-m", "pchwatch"]
        env = env | {"WINEPREFIX": str(CONDA_TOOLS / "wine"), "WINEDEBUG": "-all"}
        env |= {"PYTHONPATH": f"Z:{SOURCE}", "PYTHONDONTWRITEBYTECODE": "1"}
        python = f"Z:{python}"

    def pchwatch(*words, given=""):
        words = [python if each == "PYTHON" else each for each in words]
        options = {"cwd": tmp_path, "env": env, "capture_output": True, "text": True}
        return subprocess.run([*program, *words], input=given, **options)

    pchwatch.is_windows = request.param == "Windows"
    return pchwatch


def test_run_keeps_the_commands_words_streams_and_status(system, tmp_path):
    (tmp_path / "sub").mkdir()
    script = "import os, sys; print(input(), sys.argv[1:], os.getcwd()[-3:]); sys.exit(7)"
    flags = ("-C", "sub", "--strict", "--audit=", "--report", "r", "--summary", "s", "--hub", "x")
    done = system("run", *flags, "--", "PYTHON", "-c", script, 'a "b"', "", given="in\n")
    assert (done.returncode, done.stdout.strip()) == (7, """in ['a "b"', ''] sub""")
    (line,) = done.stderr.splitlines()
    assert "checks nothing on this system" in line
    report = json.loads((tmp_path / "r").read_text())
    assert (report["status"], report["verified"]) == (7, 0)
    assert "checks nothing" in (tmp_path / "s").read_text()
    good = ("--", "PYTHON", "-c", "")
    steps = (good, ("--strict", *good), ("--", "no-such-program"))
    assert [system("run", *each).returncode for each in steps] == [0, 3, 127]
    if system.is_windows:
        (tmp_path / "build.bat").write_text("@exit /b 5\r\n")
        assert system("run", "--", "build").returncode == 5
        crash = ("--", "PYTHON", "-c", "import os; os._exit(0xC0000005 - 2**32)")
        assert system("run", *crash).returncode == 5, "Wine keeps only the last byte"


def test_triage_works_and_the_other_commands_refuse(system, tmp_path):
    (tmp_path / "build.log").write_text(SAMPLE_LOG, "utf-16", newline="\r\n")
    for words, given in ((("build.log",), ""), (("--markdown", "-"), SAMPLE_LOG)):
        done = system("triage", *words, given=given)
        assert done.returncode == 1 and "stale PCH" in done.stdout, done.stderr
    for name in ("check", "watch", "status", "audit", "invalidate", "doctor", "misses", "inspect"):
        done = system(name, "--json", ".")
        assert (done.returncode, done.stderr) == (2, f"pchwatch: `{name}` works only on Linux\n")
    assert "triage" in system("--help").stdout


def test_a_step_that_is_told_to_end_does_so(tmp_path):
    step = ("sh", "-c", "touch began; exec sleep 100")
    with subprocess.Popen([*MACOS, "run", "--", *step], cwd=tmp_path) as running:
        wait_for((tmp_path / "began").exists, "the step")
        running.terminate()
        assert running.wait(20) == -signal.SIGTERM
