"""What `make fleet` runs."""

import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import Request, urlopen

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
    assert "6 workers: 3 stale, 1 silent, 1 ok" in pchwatch(*status, env=env).stdout
    assert pchwatch(*invalidate, env=env).returncode == 0
    assert "6 workers: 1 stale, 1 silent, 3 ok" in pchwatch(*status, env=env).stdout

    def get(path):
        headers = {"Authorization": f"Bearer {env['PCHWATCH_TOKEN']}"}
        with urlopen(Request(status[-1] + path, headers=headers)) as answer:
            return answer.read()

    def worker(name):
        return json.loads(get(f"/api/v1/workers/{name}"))

    assert [each["incident"]["kind"] for each in worker("linux-3")["incidents"]] == ["object"]
    nightly = wait_for(lambda: (found := worker("linux-4"))["diagnoses"] and found, "the doctor")
    assert [each["hits"] for each in nightly["builds"]] == [4, 4, 6, 6, 0]
    assert nightly["builds"][0]["causes"][0]["cause"] == "flags-changed"
    assert "no-depend-mode" in [each["id"] for each in nightly["diagnoses"][0]["findings"]]
    assert "-DBUILD_NUMBER=3 was 2" in nightly["builds"][0]["causes"][0]["detail"]
    pipelines = get("/pipelines").decode()
    assert "The last 4 weeks" in pipelines and "made up" in pipelines and "rate fell" in pipelines

    started = psutil.Process(fleet.popen.pid).children(recursive=True)
    fleet.signal(signal.SIGINT)
    assert fleet.popen.wait(120) == 0
    assert len(started) >= 6
    assert [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    assert list(scratch.iterdir()) == []


def test_it_needs_nothing_of_the_tests():
    asking = "import sys, scripts.fleet; sys.exit(any(n.startswith('tests') for n in sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", asking], cwd=Path(__file__).parents[2]).returncode
        == 0
    )
