"""What the log of one ccache call says of its remote stores.

    [...] Retrieved d600cvqleu976s26pvarn2ua3sgn2e9us from redis://cache (0.14 ms)
    [...] Failed to put /e4/4219952nikrlout3dtrjb7m0ti39iuo to http storage: status code: 507

Most failures name no store. ccache tries its stores in their order, so it is the next one. It takes
any status of an HTTP read for a miss, and only newer versions log that status.
"""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from pchwatch.model.stores import Ailment, StoreUse, by_store
from pchwatch.util.masking import store_names

_LINE = re.compile(rb"(?m)^\[(\d{4}-[^ \n]{21}) +\d{1,10} *\] (?!Config: )(.*)")
_DONE = re.compile(
    rb"(No|Retrieved|Stored|Did not have to store) (\w+) \w+ (\S+) \((\d{1,9}\.\d+) ms\)"
)
_OPERATIONS = {b"No": "read miss", b"Retrieved": "read hit"}
_PASSED_OVER = re.compile(rb"Not (?:getting from|putting in) (\S+)")
_OF_A_FILE = rb"Failed to (?:create directory|write|read) "
_FAILED = re.compile(
    rb"Redis .*failed|Failed to \w+ .* (?:http|remote) storage|Failed to construct backend|"
    + _OF_A_FILE
)
_WRITES = rb"Failed to (?:put|check|delete|remove|create|write) |Redis (?:SET|DEL|EXISTS) "
_FAILED_READ = re.compile(rb"GET .* -> (?:401|5\d\d)$")
_TIMED_OUT = rb"(?i)time(?:d )?out|temporarily unavailable|\(4\)$"
_FULL = rb"\bOOM |status code: 507|No space left|quota exceeded"
_DENIED = rb"NOAUTH|WRONGPASS|NOPERM|-> 401$|Permission denied"
_UNWELL = rb"status code: 5\d\d|[Cc]onnection"
_SHORTEST_TIME_OUT_SECONDS = 0.05


def uses_in(log: bytes, stores: Sequence[str], result_key: str = "") -> list[StoreUse]:
    """`stores` are the names of those that are set, in their order."""
    found = []
    for use in by_store(_operations_in(log, stores, os.fsencode(result_key))) if stores else ():
        has_answered = use.operations.get("read miss") or use.operations.get("read hit")
        misses = int(bool(has_answered and not use.hits))
        ailments = dict.fromkeys(use.ailments, 1)
        found.append(use._replace(hits=min(use.hits, 1), misses=misses, ailments=ailments))
    return found


def has_waited_in_vain(log: bytes, stores: Sequence[str]) -> bool:
    """Whether a store failed only after a wait. ccache mostly calls that an error."""
    return b"] Result: remote_storage_timeout\n" in log or any(
        use.ailments and use.seconds >= _SHORTEST_TIME_OUT_SECONDS
        for use in _operations_in(log, stores, b"")
    )


def _operations_in(log: bytes, stores: Sequence[str], result_key: bytes) -> Iterator[StoreUse]:
    last, (began, before) = "", (b"", b"")
    for at, text in _LINE.findall(log):
        if done := _DONE.match(text):
            last, seconds = _name_of(done[3]), float(done[4]) / 1000
            operation = _OPERATIONS.get(done[1], "write stored")
            if _FAILED_READ.match(before):
                yield _failure(last, before, False, seconds)
            else:
                hits = int(operation == "read hit" and done[2] == result_key)
                yield StoreUse(last, hits, 0, {operation: 1}, {operation.split()[0]: seconds})
        elif passed := _PASSED_OVER.match(text):
            last = _name_of(passed[1])
        elif _FAILED.match(text) and not re.match(rb"Redis .*failed", before):
            name = stores[(stores.index(last) + 1) % len(stores) if last in stores else 0]
            if _may_be_of(name, text):
                is_write = any(re.match(_WRITES, each) for each in (before, text))
                yield _failure(last := name, text, is_write, _seconds_between(began, at))
        began, before = at, text


def _failure(store: str, said: bytes, is_write: bool, seconds: float) -> StoreUse:
    kind, ailment = "write" if is_write else "read", _ailment_of(said, is_write, seconds)
    outcome = "timeout" if _has_timed_out(said, seconds) else "error"
    return StoreUse(store, 0, 0, {f"{kind} {outcome}": 1}, {kind: seconds}, {ailment: 1})


def _ailment_of(said: bytes, is_write: bool, seconds: float) -> Ailment:
    """One that takes no connection in time is as good as down."""
    if re.search(_FULL, said):
        return "full"
    if _has_timed_out(said, seconds) and not re.search(rb"connection error|Connection", said):
        return "slow"
    if is_write:
        return "down" if re.search(_UNWELL, said) else "refusing"
    return "denied" if re.search(_DENIED, said) else "down"


def _has_timed_out(said: bytes, seconds: float) -> bool:
    """A connection that is dropped at once gets the same words."""
    return seconds >= _SHORTEST_TIME_OUT_SECONDS and bool(re.search(_TIMED_OUT, said))


def _may_be_of(store: str, failure: bytes) -> bool:
    """A file that cannot be read or written may as well be one of the build's."""
    directory = os.fsencode("/" + store.removeprefix("file:").lstrip("/").partition("%")[0])
    return not re.match(_OF_A_FILE, failure) or (store.startswith("file:") and directory in failure)


def _name_of(logged: bytes) -> str:
    return next(iter(store_names(os.fsdecode(logged))), "")


def _seconds_between(first: bytes, second: bytes) -> float:
    try:
        began, ended = (datetime.fromisoformat(each.decode()) for each in (first, second))
        return max(0.0, (ended - began).total_seconds())
    except (ValueError, TypeError):
        return 0.0
