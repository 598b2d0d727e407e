"""Stop a compile or a build at a known point, so that a test need not race it."""

import psutil

from tests.support.processes import wait_for
from tests.support.tools import tool

_SCRIPT = """\
#!/bin/sh
here=$(dirname "$0")
case $(cat "$here/mode") in
fail) echo "error: told to fail" >&2; exit 1 ;;
hang)
    for word; do [ "$previous" = -o ] && printf gpcWrite >"$word"; previous=$word; done
    echo $$ >"$here/caller"
    exec sleep 300 ;;
esac
exec "$@"
"""


class Gate:
    """A prefix for the compiler that passes, fails, or hangs with its output half written."""

    def __init__(self, directory):
        directory.mkdir()
        self._directory = directory
        self.script = directory / "gate"
        self.script.write_text(_SCRIPT)
        self.script.chmod(0o755)
        self.set("pass")

    def set(self, mode):
        (self._directory / "caller").unlink(missing_ok=True)
        (self._directory / "mode").write_text(mode)

    def wait_for_caller(self):
        return int(wait_for((self._directory / "caller").read_text, "the compiler to start"))

    @staticmethod
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


def hold_build(spawn, directory):
    """A real make that runs in the directory until it is killed."""
    build = spawn(tool("make"), "-f", "/dev/null", "--eval", "held: ; sleep 300", cwd=directory)
    wait_for(lambda: "sleep 300" in build.output, "make to start")
    return build
