"""What lies in the state directory. Importing the ledger is put off until there is one."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pchwatch.util.errors import PchwatchError

if TYPE_CHECKING:
    from pchwatch.ledger.ledger import Ledger

_LEDGER = "ledger.sqlite3"
_AGENT_LOCK = "agent.lock"


def existing_ledger(state_dir: str, needs_file: bool = False) -> "Ledger | None":
    """For reading only."""
    is_there = os.path.exists(f"{state_dir}/{_LEDGER}")
    return open_ledger(state_dir, False, needs_file) if is_there else None


def open_ledger(state_dir: str, writable: bool = True, needs_file: bool = False) -> "Ledger":
    from pchwatch.ledger.ledger import Ledger

    return Ledger(f"{state_dir}/{_LEDGER}", writable, needs_file)


@contextlib.contextmanager
def claimed_by_agent(state_dir: str) -> Iterator[None]:
    from pchwatch.system.locks import locked

    os.makedirs(state_dir, exist_ok=True)
    with open(f"{state_dir}/{_AGENT_LOCK}", "a"), locked(f"{state_dir}/{_AGENT_LOCK}") as held:
        if not held:
            raise PchwatchError(
                f"another agent is using {state_dir}; give each its own --state-dir"
            )
        yield


def agent_is_running(state_dir: str) -> bool:
    from pchwatch.system.locks import is_locked

    return is_locked(f"{state_dir}/{_AGENT_LOCK}")
