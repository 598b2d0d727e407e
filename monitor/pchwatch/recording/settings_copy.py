"""A copy of a cache's settings file, which a step is given in place of that.

It lies in the state directory, since a sandbox that sees the user's own file mostly sees that too.
When the step has ended it becomes a link to the original, for any process that lives on.
"""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence

from pchwatch.caches.base import Calls
from pchwatch.ledger.statedir import folder_of_copies
from pchwatch.system.descendants import Descendant
from pchwatch.system.environment import replacing
from pchwatch.util.files import read_if_present

_MAX_BYTES = 1 << 20
_KEPT_SECONDS = 7 * 24 * 3600
_OUT_OF_REACH = {
    *("su", "sudo", "runuser", "setpriv", "gosu", "su-exec", "doas"),
    *("bwrap", "unshare", "firejail", "nsjail", "chroot", "systemd-run", "apptainer"),
}


class SettingsCopy:
    """Raises OSError if it has no place."""

    def __init__(self, calls: Calls, environment: Mapping[str, str], state_dir: str) -> None:
        self._calls = calls
        self._edited: dict[int, bytes] = {}  # by descriptor, what each last held
        self._original = self._served = os.path.abspath(calls.settings_file(environment))
        _remove_the_old(folder := folder_of_copies(state_dir))
        # The ending says in which language the file is written.
        self.path = f"{folder}/{os.urandom(8).hex()}{os.path.splitext(self._original)[1]}"
        self.variables = replacing(calls.variable, environment.get(calls.variable), self.path)

    def serve(self, process: Descendant) -> None:
        """The step may have changed the variables that lead to the file."""
        self._served = os.path.join(process.cwd, self._calls.settings_file(process.environment))

    def read(self) -> bytes:
        self._pass_edits_on()
        with contextlib.suppress(OSError):
            return (os.path.isfile(self._served) and read_if_present(self._served)) or b""
        return b""

    def follow(self, descriptor: int) -> None:
        """What the step writes to the copy is meant for the original."""
        self._edited[descriptor] = self.read()

    def _pass_edits_on(self) -> None:
        for descriptor, before in self._edited.items():
            with contextlib.suppress(OSError):
                if (content := os.pread(descriptor, _MAX_BYTES, 0)) != before:
                    self._edited[descriptor] = content
                    with open(self._original, "wb") as file:
                        file.write(content)

    def close(self) -> None:
        self._pass_edits_on()
        while self._edited:
            os.close(self._edited.popitem()[0])
        with contextlib.suppress(OSError):
            if os.path.isfile(self._original):
                os.symlink(self._original, f"{self.path}.link")
                os.replace(f"{self.path}.link", self.path)
            else:
                os.unlink(self.path)


def can_stand_in(calls: Calls, command: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Not where it may be out of reach, nor for a file that the step is to create."""
    named = environment.get(calls.variable)
    words = {os.path.basename(word) for each in command for word in each.split()}
    return words.isdisjoint(_OUT_OF_REACH) and (named is None or os.path.exists(named))


def _remove_the_old(folder: str) -> None:
    with os.scandir(folder) as listing:
        for each in listing:
            with contextlib.suppress(OSError):
                if time.time() - each.stat(follow_symlinks=False).st_mtime > _KEPT_SECONDS:
                    os.unlink(each.path)
