"""What `make fleet` runs."""

import re
import shlex
import signal
import sys
from pathlib import Path

import psutil

from scripts.fleet import PROGRAMS
from tests.support.processes import free_port, pchwatch, wait_for
from tests.support.tools import tool


def test_its_printed_commands_work_and_ctrl_c_leaves_nothing(spawn, tmp_path):
    for program in PROGRAMS:
        tool(program)
    (scratch := tmp_path / "scratch").mkdir()
    command = (sys.executable, "-m", "scripts.fleet", "--port", free_port())
    fleet = spawn(*command, cwd=Path(__file__).parents[2], env={"TMPDIR": str(scratch)})
    wait_for(lambda: "Ctrl-C" in fleet.output or fleet.popen.poll(), "the fleet", timeout=300)
    env = {"PCHWATCH_TOKEN": re.search(r"PCHWATCH_TOKEN=(\S+)", fleet.output)[1]}
    status, invalidate = (shlex.split(s)[1:] for s in fleet.output.splitlines() if "--hub" in s)
    wait_for(lambda: "2 stale, 1 ok" in pchwatch(*status, env=env).stdout, "two stale workers")
    assert pchwatch(*invalidate, env=env).returncode == 0
    assert "1 stale, 2 ok" in pchwatch(*status, env=env).stdout

    started = psutil.Process(fleet.popen.pid).children(recursive=True)
    fleet.signal(signal.SIGINT)
    assert fleet.popen.wait(120) == 0
    assert len(started) >= 6
    assert [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    assert list(scratch.iterdir()) == []
