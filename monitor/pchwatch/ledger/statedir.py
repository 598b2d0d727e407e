"""What lies in the state directory. The ledger is imported on use, as `check` may have none."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pchwatch.system.locks import is_locked, locked
from pchwatch.system.users import is_open_to_all, make_private
from pchwatch.util.errors import PchwatchError

if TYPE_CHECKING:
    from pchwatch.ledger.ledger import Ledger

_LEDGER = "ledger.sqlite3"
_AGENT_LOCK = "agent.lock"
_SPOOL = "spool"
_COPIES = "settings-copies"
# What each name there starts with.
_OURS = (_LEDGER, _AGENT_LOCK, _COPIES, _SPOOL, "shared-caches.json")


def existing_ledger(state_dir: str, needs_file: bool = False) -> "Ledger | None":
    """For reading only."""
    is_there = os.path.exists(f"{state_dir}/{_LEDGER}")
    return open_ledger(state_dir, False, needs_file) if is_there else None


def open_ledger(state_dir: str, writable: bool = True, needs_file: bool = False) -> "Ledger":
    from pchwatch.ledger.ledger import Ledger

    with contextlib.suppress(OSError):  # the ledger says what is wrong with the place
        _keep_private(state_dir, [_LEDGER] if writable else [])
    return Ledger(f"{state_dir}/{_LEDGER}", writable, needs_file)


@contextlib.contextmanager
def claimed_by_agent(state_dir: str) -> Iterator[None]:
    _keep_private(state_dir, [_AGENT_LOCK])
    with locked(f"{state_dir}/{_AGENT_LOCK}") as held:
        if not held:
            raise PchwatchError(
                f"another agent is using {state_dir}; give each its own --state-dir"
            )
        yield


def folder_of_copies(state_dir: str) -> str:
    """Of the caches' settings files. It is created, and raises OSError if it cannot be."""
    os.makedirs(state_dir, 0o700, exist_ok=True)
    os.makedirs(folder := os.path.abspath(f"{state_dir}/{_COPIES}"), 0o700, exist_ok=True)
    return folder


def agent_is_running(state_dir: str) -> bool:
    return is_locked(f"{state_dir}/{_AGENT_LOCK}")


def agent_reports_from(state_dir: str) -> bool:
    """Whether one with a hub has used it. It need not run now to report this ledger later."""
    return os.path.isdir(f"{state_dir}/{_SPOOL}")


def _keep_private(state_dir: str, to_create: list[str]) -> None:
    """A directory that also holds other things, such as /tmp, keeps its mode. Our files do not."""
    os.makedirs(state_dir, 0o700, exist_ok=True)
    names = set(os.listdir(state_dir)) - {"lost+found"}
    ours = {name for name in names if name.startswith(_OURS)}
    for name in ours:
        make_private(f"{state_dir}/{name}")
    if ours == names and not is_open_to_all(state_dir):
        make_private(state_dir)
    for name in set(to_create) - names:
        os.close(os.open(f"{state_dir}/{name}", os.O_CREAT | os.O_WRONLY, 0o600))
