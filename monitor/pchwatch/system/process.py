"""Run a tree's own commands: as the tree's owner, and so that they can be stopped whole."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from pchwatch.system.environment import HELPER_VARIABLE, given_environment, laid_over
from pchwatch.system.scratch import remove_left_by
from pchwatch.system.users import may_run_for, user_name
from pchwatch.util.errors import CannotRun, describe
from pchwatch.util.masking import masked_message

_POLL_SECONDS = 0.05
_LONGEST_COMPLAINT = 300
# A parent make's job server and options are not ours to pass on.
_NOT_INHERITED = ("MAKEFLAGS", "GNUMAKEFLAGS", "MFLAGS", "MAKELEVEL", "PCHWATCH_TOKEN")
_ANNOUNCE = 'echo $$ >&0; exec "$@" </dev/null'

Supervisor = Callable[[int], None]  # called with the child's session id while it runs; may raise


class Finished(NamedTuple):
    status: int
    stdout: str
    stderr: str
    cpu_seconds: float

    @property
    def complaint(self) -> str:
        """The line of its output that best says why it failed."""
        lines = [line for line in (self.stderr + "\n" + self.stdout).splitlines() if line.strip()]
        chosen = next((line for line in lines if "error" in line), lines[-1] if lines else "")
        return masked_message(chosen.strip())[:_LONGEST_COMPLAINT] or f"exit status {self.status}"


def in_shell(text: str) -> list[str]:
    return ["/bin/sh", "-c", text]


def time_limit(seconds: float) -> Supervisor:
    deadline = time.monotonic() + seconds

    def supervise(_: int) -> None:
        if time.monotonic() > deadline:
            raise CannotRun(f"no answer within {seconds:g} s")

    return supervise


def run_for_tree(
    root: str | None,
    command: Sequence[str],
    cwd: str,
    variables: Mapping[str, str | None] = {},
    supervisor: Supervisor | None = None,
    background: bool = False,
    is_long: bool = False,
) -> Finished:
    """Whoever can write to a tree chooses its commands, so they get that user's rights alone.

    With no `root`, the command is our own. One that `is_long` ends if we are killed.
    """
    owner = os.stat(root) if root else None
    if root and owner and not may_run_for(root):
        raise CannotRun(f"{root} belongs to {user_name(owner.st_uid)}: run pchwatch as that user")
    merged = laid_over(given_environment(), {**dict.fromkeys(_NOT_INHERITED), **variables})
    merged[HELPER_VARIABLE] = "1"
    identity: dict[str, Any] = {}
    if owner and owner.st_uid != os.geteuid():
        identity = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
        merged["HOME"] = os.path.expanduser(f"~{user_name(owner.st_uid)}")
    command = ["nice", "-n", "19", *command] if background else command
    with contextlib.ExitStack() as stack:
        stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
        try:
            child = subprocess.Popen(
                [*in_shell(_ANNOUNCE), "sh", *command] if is_long else command,
                cwd=cwd,
                env=merged,
                stdin=stack.enter_context(_ending_with_us()) if is_long else subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                **identity,
            )
        except OSError as error:
            raise CannotRun(f"cannot run {describe(error)}") from None
        if background:
            _lower_session_priority(child.pid)
        cpu_seconds = _wait(child, supervisor)
        stdout.seek(0)
        stderr.seek(0)
        return Finished(
            child.returncode, os.fsdecode(stdout.read()), os.fsdecode(stderr.read()), cpu_seconds
        )


def _ending_with_us() -> contextlib.AbstractContextManager[IO[bytes] | None]:
    """A pipe on which a shell waits for a child's id, and then for the kernel to close our end."""
    return _waiting_shell("read group && { read _ || kill -9 -$group; }")


def removed_if_we_die(directory: str) -> contextlib.AbstractContextManager[object]:
    return _waiting_shell(f"read _ || rm -rf -- {shlex.quote(directory)}")


@contextlib.contextmanager
def _waiting_shell(script: str) -> Iterator[IO[bytes] | None]:
    with subprocess.Popen(
        in_shell(script),
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        try:
            yield shell.stdin
        finally:
            shell.kill()


def _lower_session_priority(pid: int) -> None:
    """With Linux's autogroups, `nice` only counts within a session, and this one is new."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/autogroup", "w") as group:
        group.write("19")


def _wait(child: "subprocess.Popen[bytes]", supervisor: Supervisor | None) -> float:
    try:
        with _end_of(child.pid) as ending:
            pause = 0.002
            while not (ended := os.wait4(child.pid, os.WNOHANG if supervisor else 0))[0]:
                ending.poll(pause * 1000)
                pause = min(_POLL_SECONDS, pause * 1.5)
                if supervisor:
                    supervisor(child.pid)
    except BaseException:
        _end(child)
        raise
    child.returncode = os.waitstatus_to_exitcode(ended[1])
    return ended[2].ru_utime + ended[2].ru_stime


@contextlib.contextmanager
def _end_of(pid: int) -> Iterator["select.poll"]:
    """Polling it sleeps, but only until the process ends where the kernel can tell us that."""
    with contextlib.ExitStack() as stack:
        ending = select.poll()
        with contextlib.suppress(OSError, AttributeError):
            descriptor = os.pidfd_open(pid)
            stack.callback(os.close, descriptor)
            ending.register(descriptor, select.POLLIN)
        yield ending


def _end(child: "subprocess.Popen[bytes]") -> None:
    """Kill the whole session. Ninja gives each job its own process group.

    Not SIGTERM: ninja and make would delete their target, which a new build may now be writing.
    """
    import psutil

    found = True
    while found:
        found = False
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == child.pid and process.status() != "zombie":
                    process.send_signal(signal.SIGKILL)
                    found = True
    child.wait()
    remove_left_by(child.pid)
