"""Run a server in several processes, which end together."""

import contextlib
import os
import signal
import threading
import traceback
from collections.abc import Callable

from pchwatch.system.signals import ToldToEnd, interrupt_when_told_to_end


def run_copies(count: int, serve: Callable[[], object]) -> int:
    """Until this process is told to end, or a copy has ended. Returns an exit status.

    Nothing is restarted: whoever runs this process restarts all of it. It must have no threads yet.
    """
    parent_is_gone, parent_lives = os.pipe()
    copies = set()
    for _ in range(count):
        if (pid := os.fork()) == 0:
            os.close(parent_lives)
            os._exit(_serve_until(parent_is_gone, serve))
        copies.add(pid)
    status = 0
    with contextlib.suppress(ToldToEnd):
        interrupt_when_told_to_end()
        pid, how = os.wait()
        copies.remove(pid)
        status = int(how != 0)
    os.close(parent_lives)
    for pid in copies:
        with contextlib.suppress(ToldToEnd, ChildProcessError):
            os.waitpid(pid, 0)
    return status


def _serve_until(parent_is_gone: int, serve: Callable[[], object]) -> int:
    def end_with_parent() -> None:
        os.read(parent_is_gone, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        serve()
    except (SystemExit, KeyboardInterrupt) as ending:
        return int(bool(getattr(ending, "code", 0)))
    except Exception:
        traceback.print_exc()
        return 1
    return 0
