"""A real sccache with its own directory and port."""

import os
import socket
import subprocess


class Sccache:
    def __init__(self, program, directory, port):
        self.program = program
        self.port = port
        self.variables = {"SCCACHE_DIR": str(directory), "SCCACHE_SERVER_PORT": str(port)}

    def use_in(self, tree):
        tree.ccache = self.program
        tree.settings = tuple(f"{name}={value}" for name, value in self.variables.items())
        return tree

    def ask(self, *args):
        env = {**os.environ, **self.variables}
        return subprocess.run([self.program, *args], env=env, capture_output=True, text=True).stdout

    @property
    def is_running(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
