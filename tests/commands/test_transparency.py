"""`run` against `env`: the same command has to end, print and be signalled alike under both."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.processes import PCHWATCH, wait_for

_COUNTER = """\
import os, signal, sys
number = int(sys.argv[1])
signal.pthread_sigmask(signal.SIG_BLOCK, [number, signal.SIGRTMAX])
print("ready", flush=True)
while signal.sigwait([number, signal.SIGRTMAX]) == number:
    print("got", flush=True)
"""


@pytest.mark.parametrize(
    "line",
    [
        "$RUN true >&-",
        "$RUN sh -c 'echo out; exit 5' 2>&-",
        "$RUN ls /proc/self/fd <&- 2>&- 7</dev/null",
        "$RUN true 2>/dev/full",
        "$RUN echo lost >/dev/full",
        "{ sleep 0.05; $RUN true; echo $? >&3; } 3>&1 2>&1 >/dev/null | true",
        "printf 'echo $# no first line' >script; chmod +x script; $RUN ./script a 'b c'",
        "touch script; $RUN ./script",
        "$RUN .",
        "$RUN ''",
        "$RUN printf %s. --help -- '' \"$(printf '\\377')\"",
        "trap '' HUP CHLD USR1; $RUN grep -E 'Sig(Blk|Ign)' /proc/self/status",
        "mkdir gone; cd gone; rmdir ../gone; $RUN true",
        "$RUN sh -c 'kill -PIPE $$'",
        "$RUN sh -c 'kill -KILL $$'",
        "ulimit -f 1; $RUN sh -c 'echo ${CCACHE_DEBUG-none}'",
    ],
)
def test_status_and_output_are_those_of_env(tmp_path, line):
    results = []
    for name, prefix in (("env", "env"), ("run", f"{PCHWATCH} run --")):
        (tmp_path / name).mkdir()
        env = {**os.environ, "RUN": prefix}
        done = subprocess.run(
            ["bash", "-c", f"{line}; echo $?"], cwd=tmp_path / name, env=env, capture_output=True
        )
        assert b"Traceback" not in done.stderr
        results.append(done.stdout)
    assert results[0] == results[1]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGRTMIN, signal.SIGALRM, signal.SIGINT])
def test_a_signal_arrives_once_whether_sent_to_run_or_its_group(spawn, tmp_path, send, number):
    step = spawn(PCHWATCH, "run", "--", sys.executable, "-c", _COUNTER, int(number), cwd=tmp_path)
    children = psutil.Process(step.popen.pid).children
    wait_for(lambda: "ready" in step.output and "cat" in [each.name() for each in children()])
    send(step.popen.pid, number)
    wait_for(lambda: "got" in step.output)
    os.kill(step.popen.pid, signal.SIGRTMAX)
    assert (step.popen.wait(60), step.output.count("got")) == (0, 1)


def test_a_job_stops_and_goes_on(tmp_path):
    command = [PCHWATCH, "run", "--", "sh", "-c", "echo ready; read _"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, process_group=0, **pipes) as step:
        assert step.stdout.readline() == b"ready\n"
        step.send_signal(signal.SIGTSTP)
        assert os.WSTOPSIG(os.waitpid(step.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        step.send_signal(signal.SIGCONT)
        step.communicate(b"\n", timeout=60)
    assert step.returncode == 0
