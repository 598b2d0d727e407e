"""Run the product and its servers as real processes, on loopback."""

import contextlib
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

PCHWATCH = str(Path(sys.executable).with_name("pchwatch"))
PCHWATCH_HUB = str(Path(sys.executable).with_name("pchwatch-hub"))


def pchwatch(*args, env=None, **options):
    """Run one command to its end. `env` is added to the test's environment."""
    done = subprocess.run(
        [PCHWATCH, *map(str, args)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def pchwatch_json(command, *args, **options):
    """The exit status and the object that --json printed."""
    done = pchwatch(command, "--json", *args, **options)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def wait_for(condition, what="the condition", timeout=60):
    """Poll until `condition()` is true, and return it. A server that is not up yet is false."""
    deadline = time.monotonic() + timeout
    last = None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except OSError as error:
            last = error
        time.sleep(0.05)
    raise AssertionError(f"timed out waiting for {what}; last saw {last!r}")


def _own_ports():
    """Below the kernel's range for outgoing connections, and apart from other test workers'."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 8
    ports = list(range(12_000 + 2_500 * worker, 14_500 + 2_500 * worker))
    random.Random().shuffle(ports)
    return itertools.cycle(ports)


_PORTS = _own_ports()


def free_port():
    """Never the same twice in a row, which asking the kernel for port 0 does not promise."""
    for port in itertools.islice(_PORTS, 2_500):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no free port")


def metric(url, name, **labels):
    """The sum of the matching samples at a /metrics URL, or None if there are none."""
    with urllib.request.urlopen(url, timeout=10) as response:
        text = response.read().decode()
    values = [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


class Process:
    """A background program in its own process group, with its output in a file."""

    def __init__(self, command, log, env=None, **options):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        with self.log.open("ab") as output:
            self.popen = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(env or {})},
                start_new_session=True,
                **options,
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def kill(self):
        if self.popen.returncode is None:
            self.signal(signal.SIGKILL)
        self.popen.wait()

    def stop(self):
        """Ask it to end, and return its exit status."""
        if self.popen.poll() is None:
            self.signal(signal.SIGCONT)
            self.popen.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(15)
            self.signal(signal.SIGKILL)
        return self.popen.wait()
