"""A real sccache with its own directory and port, and the sample projects built through one."""

import json
import os
import shutil
import socket
import subprocess

from tests.support.misses import Project
from tests.support.processes import free_port, wait_for
from tests.support.runner import Runner
from tests.support.tools import tool


class Sccache:
    def __init__(self, program, directory, port):
        self.program = program
        self.port = port
        self.variables = {"SCCACHE_DIR": str(directory), "SCCACHE_SERVER_PORT": str(port)}

    def use_in(self, tree):
        tree.ccache = self.program
        tree.settings = tuple(f"{name}={value}" for name, value in self.variables.items())
        return tree

    def ask(self, *args, **variables):
        env = {**os.environ, **self.variables, **variables}
        return subprocess.run([self.program, *args], env=env, capture_output=True, text=True).stdout

    def stop(self):
        if self.is_running:
            self.ask("--stop-server", SCCACHE_CONF=os.devnull)
            wait_for(lambda: not self.is_running)

    def counters(self):
        """Its hits and its misses."""
        if not self.is_running:
            return 0, 0
        stats = json.loads(self.ask("--show-stats", "--stats-format=json"))["stats"]
        return tuple(sum(stats[e]["counts"].values()) for e in ("cache_hits", "cache_misses"))

    @property
    def is_running(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class SccacheRunner(Runner):
    """Each job has a new server, unless `keeps_its_server`."""

    def __init__(self, top, cc="gcc", flags="", sccache="sccache", depend="-MD"):
        super().__init__(top, cc, flags, sccache, depend)
        self.cache, self.keeps_its_server = top / "sccache", False
        self.server = Sccache(self.ccache, self.cache, free_port())
        self.variables = self.server.variables
        self.variables["no_proxy"] = "127.0.0.1"

    def build(self, *prefix, **variables):
        if not self.keeps_its_server:
            self.server.stop()
        return super().build(*prefix, **variables)

    def close(self):
        self.server.stop()

    def lose_the_local_cache(self):
        self.server.stop()
        shutil.rmtree(self.cache, ignore_errors=True)


class SccacheProject(Project):
    def __init__(self, root, sccache="sccache", generator="Ninja"):
        super().__init__(root, sccache, generator)
        self.cache = root / "sccache"
        self.server = Sccache(tool(sccache), self.cache, free_port())
        self.environment = self.server.variables

    def build(self, *flags, **options):
        self.server.stop()
        return super().build(*flags, **options)

    def counters(self):
        return self.server.counters()
