"""What one request of sccache's server shows of its remote store."""

import re

from pchwatch.formats.sccache_log import Request
from pchwatch.model.stores import Ailment, StoreUse, by_store

_FULL = r"\bOOM\b|status: 507|No space left|(?i:quota ?exceeded)"
_DENIED = r"PermissionDenied|NOAUTH|WRONGPASS|NOPERM|status: 40[13]"
_DOWN = r"(?i)connect|status: 5\d\d|broken pipe|send http request"
_TIMED_OUT = r"(?i)time(?:d )?out"


def use_in(request: Request, store: str, write_check: str) -> StoreUse | None:
    """`write_check` is why the server took the store for read-only, which it then stays."""
    uses = []
    if request.has_timed_out or request.read_error:
        said = request.read_error or "timed out"
        uses.append(_failure(store, "read", said, request.read_seconds))
    elif request.key and not request.is_forced:
        is_hit = request.outcome == "hit"
        operation, waits = "read hit" if is_hit else "read miss", {"read": request.read_seconds}
        uses.append(StoreUse(store, int(is_hit), int(not is_hit), {operation: 1}, waits))
    if request.is_stored:
        uses.append(StoreUse(store, 0, 0, {"write stored": 1}, {"write": request.write_seconds}))
    elif request.write_error:
        said = write_check or request.write_error
        uses.append(_failure(store, "write", said, max(0, request.write_seconds)))
    added = next(iter(by_store(uses)), None)
    return added and added._replace(ailments=dict.fromkeys(added.ailments, 1))


def _failure(store: str, kind: str, said: str, seconds: float) -> StoreUse:
    outcome = "timeout" if re.search(_TIMED_OUT, said) else "error"
    ailments: dict[str, int] = {_ailment_of(kind, said): 1}
    return StoreUse(store, 0, 0, {f"{kind} {outcome}": 1}, {kind: seconds}, ailments)


def _ailment_of(kind: str, said: str) -> Ailment:
    said = re.sub(r"(?i)response: Parts \{ (status: \d+).*?\}", r"\1", said)  # drops its headers
    if re.search(_FULL, said):
        return "full"
    if re.search(_DENIED, said):
        return "denied" if kind == "read" else "refusing"
    if re.search(_TIMED_OUT, said) and not re.search(r"(?i)connect", said):
        return "slow"
    return "down" if kind == "read" or re.search(_DOWN, said) else "refusing"
