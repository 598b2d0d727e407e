"""A real Buildbot master and worker on loopback, with the REST API on.

    from tests.support.buildbot import buildbot  # noqa: F401

    def test_it(buildbot):
        build = buildbot.build("cmake --build /some/tree")   # one shell command per step
        buildbot.url, buildbot.page(build), buildbot.messages("wrapped")

Each build is started by a change, so it has a blame list. Three reporters record the failures that
they would send: "unfiltered", "wrapped" (BlameFilter) and "function" (is_message_needed).
"""

import http.client
import json
import sys
import urllib.parse
import urllib.request
import uuid
from pathlib import Path

import pytest

from tests.support.processes import Process, free_port, wait_for

BUILDERS = ("clang-x86", "clang-arm")
WORKER = "bot-1"
ADMIN = "Bot Owner <owner@example.org>"
AUTHOR = "Change Author <author@example.org>"
MAX_STEPS = 3

MASTER_CFG = """
import json
from buildbot.plugins import reporters, schedulers, steps, util, worker
from buildbot.reporters.base import ReporterBase
from pchwatch.buildbot import BlameFilter
from pchwatch.buildbot import is_message_needed

class Recorder(ReporterBase):
    def sendMessage(self, reports):
        with open(f"{self.name}.messages", "a") as file:
            print(reports[0]["builds"][0]["buildid"], file=file)

class WithFunction(reporters.BuildStatusGenerator):
    def is_message_needed_by_results(self, build):
        return super().is_message_needed_by_results(build) and is_message_needed(build)

def step(n):
    name = f"command{n}"
    return steps.Compile(
        name=f"step{n}", command=util.Property(name, "true"), haltOnFailure=False,
        doStepIf=lambda step: step.hasProperty(name),
    )

def failing(kind=reporters.BuildStatusGenerator, **options):
    return kind(mode=["failing"], **options)

with_logs = reporters.MessageFormatter(want_logs_content=True)
BuildmasterConfig = {
    "buildbotNetUsageData": None,
    "buildbotURL": URL,
    "db": {"db_url": "sqlite:///state.sqlite"},
    "protocols": {"pb": {"port": f"tcp:{WORKER_PORT}:interface=127.0.0.1"}},
    "www": {
        "port": f"tcp:{WEB_PORT}:interface=127.0.0.1",
        "change_hook_dialects": {"base": True},
        "avatar_methods": [],
    },
    "workers": [worker.Worker(WORKER, "password")],
    "collapseRequests": False,
    "builders": [
        util.BuilderConfig(
            name=name, workernames=[WORKER],
            factory=util.BuildFactory([step(n) for n in range(MAX_STEPS)]),
        )
        for name in BUILDERS
    ],
    "schedulers": [
        schedulers.AnyBranchScheduler(
            name=name, builderNames=[name], change_filter=util.ChangeFilter(category=name)
        )
        for name in BUILDERS
    ],
    "services": [
        Recorder(name="unfiltered", generators=[failing()]),
        Recorder(name="wrapped", generators=[BlameFilter(failing())]),
        Recorder(name="function", generators=[failing(WithFunction, message_formatter=with_logs)]),
    ],
}
"""


class Buildbot:
    def __init__(self, root):
        self.root = Path(root)
        self.master_dir, self.worker_dir = self.root / "master", self.root / "worker"
        self._web_port, self._worker_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self._web_port}/"
        self._processes = []

    def start(self):
        self.master_dir.mkdir(parents=True)
        constants = {
            "URL": self.url,
            "WEB_PORT": self._web_port,
            "WORKER_PORT": self._worker_port,
            "WORKER": WORKER,
            "BUILDERS": BUILDERS,
            "MAX_STEPS": MAX_STEPS,
        }
        head = "".join(f"{name} = {value!r}\n" for name, value in constants.items())
        (self.master_dir / "master.cfg").write_text(head + MASTER_CFG)
        address = f"127.0.0.1:{self._worker_port}"
        for creating in (
            self._run("buildbot", "create-master", self.master_dir),
            self._run(
                "buildbot-worker", "create-worker", self.worker_dir, address, WORKER, "password"
            ),
        ):
            assert creating.popen.wait() == 0, creating.output
        (self.worker_dir / "info/admin").write_text(ADMIN + "\n")
        self._run("buildbot", "start", "--nodaemon", self.master_dir)
        wait_for(lambda: "BuildMaster is running" in self.master_log, "the master", 120)
        self._run("buildbot-worker", "start", "--nodaemon", self.worker_dir)
        wait_for(lambda: self.get("workers")[0]["connected_to"], "the worker", 120)

    def stop(self):
        for process in reversed(self._processes):
            process.kill()

    @property
    def master_log(self):
        return (self.master_dir / "twistd.log").read_text(errors="replace")

    def get(self, path):
        def whole_answer():
            try:
                with urllib.request.urlopen(f"{self.url}api/v2/{path}", timeout=30) as response:
                    return json.load(response)
            except http.client.HTTPException:  # a busy Buildbot 4.3 loses a part of some answers
                return None

        answer = wait_for(whole_answer, f"Buildbot's answer for {path}")
        return next(value for name, value in answer.items() if name != "meta")

    def submit(self, *commands, builder=BUILDERS[0], comments="An innocent change"):
        """Push a change whose build runs these shell commands. Returns the build, once begun."""
        assert len(commands) <= MAX_STEPS
        known = {build["buildid"] for build in self.get("builds")}
        change = {
            "author": AUTHOR,
            "comments": comments,
            "revision": uuid.uuid4().hex,
            "branch": "main",
            "repository": "repository",
            "project": "project",
            "category": builder,
            "properties": json.dumps({f"command{n}": text for n, text in enumerate(commands)}),
        }
        form = urllib.parse.urlencode(change).encode()
        urllib.request.urlopen(f"{self.url}change_hook/base", form, timeout=30).close()
        (build,) = wait_for(
            lambda: [each for each in self.get("builds") if each["buildid"] not in known], "a build"
        )
        return build

    def build(self, *commands, **options):
        """As submit, but returns the finished build as the REST API gives it."""
        path = f"builds/{self.submit(*commands, **options)['buildid']}"
        wait_for(lambda: self.get(path)[0]["complete"], "the build to finish", 180)
        return self.get(path)[0]

    def page(self, build):
        return f"{self.url}#/builders/{build['builderid']}/builds/{build['number']}"

    def messages(self, reporter):
        """The ids of the builds that this reporter has sent a message about."""
        path = self.master_dir / f"{reporter}.messages"
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def _run(self, program, *arguments):
        command = [Path(sys.executable).with_name(program), *arguments]
        log = self.root / f"{len(self._processes)}-{program}.log"
        self._processes.append(Process(command, log))
        return self._processes[-1]


@pytest.fixture(scope="module")
def buildbot(tmp_path_factory):
    """Shared by a module's tests, since a master takes seconds to start."""
    farm = Buildbot(tmp_path_factory.mktemp("buildbot"))
    try:
        farm.start()
        yield farm
    finally:
        farm.stop()
