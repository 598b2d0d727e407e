"""The Dockerfile's steps outside a container, and the systemd unit outside systemd."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.servers import request
from tests.support import lab
from tests.support.processes import free_port, metric, pchwatch, wait_for
from tests.support.tools import tool

ROOT = Path(__file__).parents[2]
UNIT = (ROOT / "deploy/pchwatch@.service").read_text()
REPAIR = (ROOT / "deploy/repair.conf").read_text()
LAST_TASK = "pchwatch_hub_last_task_timestamp_seconds"
PREFIX = str(Path(sys.executable).parents[1])


@pytest.mark.long
def test_the_dockerfiles_steps_install_a_hub_that_serves(tmp_path, hub, spawn):
    prefix, source = str(tmp_path / "prefix"), tmp_path / "src"
    source.mkdir()
    sent = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"}
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = []
    for line in (ROOT / "Dockerfile").read_text().replace("/opt/pchwatch", prefix).splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "COPY" and not rest.startswith("--from"):
            *names, target = rest.split()
            assert set(names) <= sent
            for name in names:
                copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
                copy(ROOT / name, source / target)
        elif instruction == "RUN":
            subprocess.run(rest, shell=True, check=True, cwd=source, env=os.environ | environment)
        elif instruction == "ENV":
            name, _, value = rest.partition("=")
            environment[name] = value.replace("$PATH", os.defpath)
        elif instruction == "CMD":
            command = json.loads(rest)
    shutil.rmtree(source)  # the last stage has only the environment

    assert environment["PCHWATCH_LISTEN"] == "0.0.0.0:9418"
    address = f"127.0.0.1:{free_port()}"
    environment |= {"PCHWATCH_LISTEN": address, "PCHWATCH_REDIS": hub.redis_url}
    assert shutil.which(command[0], path=environment["PATH"]).startswith(prefix)
    hub.processes["worker"].kill()
    spawn(*command, env=environment, cwd=tmp_path)
    spawn("pchwatch-hub", "worker", env=environment, cwd=tmp_path)
    began = wait_for(lambda: metric(f"http://{address}/metrics", LAST_TASK), "the API")
    wait_for(lambda: metric(f"http://{address}/metrics", LAST_TASK) > began, "the Celery worker")
    assert request(f"http://{address}/readyz") == b"ok\n"
    page = hub.request("GET", "/", hub.admin, port=int(address.partition(":")[2]))
    assert page.status == 200 and b"<html" in page.body
    subprocess.run(["pchwatch", "watch", "--help"], env=environment, check=True)


def test_systemd_accepts_the_unit_and_rates_it_as_hardened(tmp_path):
    unit = tmp_path / "pchwatch@buildbot.service"
    unit.write_text(UNIT.replace("/opt/pchwatch", PREFIX))
    (tmp_path / f"{unit.name}.d").mkdir()
    (tmp_path / f"{unit.name}.d/repair.conf").write_text(REPAIR)
    analyze = tool("systemd-analyze")
    verified = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and "pchwatch" not in verified.stdout + verified.stderr
    rated = subprocess.run(
        [analyze, "security", "--offline=true", "--threshold=25", unit],
        capture_output=True,
        text=True,
    )
    assert rated.returncode == 0, rated.stdout + rated.stderr


def test_the_units_command_and_settings_repair_a_tree(make_tree, spawn, tmp_path):
    tree = make_tree(name="worker/x86")
    lab.revert(tree)
    address = f"127.0.0.1:{free_port()}"

    def local(text):
        for there, here in {
            "/opt/pchwatch": PREFIX,
            "/etc/pchwatch": tmp_path,
            "/var/lib/pchwatch": tmp_path / "service-state",
            "/home/buildbot": tmp_path,
            "127.0.0.1:9417": address,
        }.items():
            text = text.replace(there, str(here))
        return text

    (tmp_path / "config.toml").write_text(local((ROOT / "deploy/config.toml").read_text()))
    settings = [line.partition("=")[::2] for line in local(UNIT + REPAIR).splitlines()]
    environment = dict(value.split("=", 1) for name, value in settings if name == "Environment")
    agent = spawn(*shlex.split(dict(settings)["ExecStart"]), env=environment, cwd="/")

    repairs = (f"http://{address}/metrics", "pchwatch_repairs_total")
    wait_for(lambda: metric(*repairs, outcome="repaired") == 1, "the repair", 180)
    by_hand = {"PCHWATCH_CONFIG": environment["PCHWATCH_CONFIG"], "PCHWATCH_STATE_DIR": ""}
    assert "x86" in pchwatch("status", env=by_hand).stdout
    assert agent.stop() == 0
    assert tree.configure().build()
