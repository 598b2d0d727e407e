"""What the log of one ccache call says of its remote stores.

    [...] Retrieved d600cvqleu976s26pvarn2ua3sgn2e9us from redis://cache (0.14 ms)
    [...] Failed to put /e4/4219952nikrlout3dtrjb7m0ti39iuo to http storage: status code: 507

Most failures name no store. ccache tries its stores in their order, so it is the next one.
"""

import os
import re
from collections.abc import Sequence
from datetime import datetime

from pchwatch.model.record import StoreUse
from pchwatch.util.masking import store_names

_LINE = re.compile(rb"(?m)^\[(\d{4}-[^ \n]{21}) +\d{1,10} *\] (?!Config: )(.*)")
_DONE = re.compile(
    rb"(No|Retrieved|Stored|Did not have to store) \w+ \w+ (\S+) \((\d{1,9}\.\d+) ms\)"
)
_PASSED_OVER = re.compile(rb"Not (?:getting from|putting in) (\S+)")
_FAILED = re.compile(
    rb"Redis .*failed|Failed to \w+ .* (?:http|remote) storage|Failed to construct backend"
    rb"|Failed to (?:create directory|write|read) "
)


def uses_in(log: bytes, stores: Sequence[str]) -> list[StoreUse]:
    """`stores` are the names of those that are set, in their order."""
    uses: dict[str, StoreUse] = {}
    last, before = "", (b"", b"")
    for line in _LINE.findall(log) if stores else ():
        at, text = line
        use = None
        if done := _DONE.match(text):
            counts = (int(done[1] == b"Retrieved"), int(done[1] == b"No"), 0)
            use = StoreUse(_name_of(done[2]), *counts, float(done[3]) / 1000)
        elif passed := _PASSED_OVER.match(text):
            last = _name_of(passed[1])
        elif _FAILED.match(text) and not re.match(rb"Redis .*failed", before[1]):
            name = stores[(stores.index(last) + 1) % len(stores) if last in stores else 0]
            if _may_be_of(name, text):
                use = StoreUse(name, errors=1, seconds=_seconds_between(before[0], at))
        if use:
            last = use.store
            uses[last] = uses.get(last, StoreUse(last)).plus(use)
        before = line
    return list(uses.values())


def _may_be_of(store: str, failure: bytes) -> bool:
    """A file that cannot be read or written may as well be one of the build's."""
    is_of_a_file = re.match(rb"Failed to (?:create directory|write|read) ", failure)
    directory = os.fsencode("/" + store.removeprefix("file:").lstrip("/").partition("%")[0])
    return not is_of_a_file or (store.startswith("file:") and directory in failure)


def _name_of(logged: bytes) -> str:
    return next(iter(store_names(os.fsdecode(logged))), "")


def _seconds_between(first: bytes, second: bytes) -> float:
    try:
        began, ended = (datetime.fromisoformat(each.decode()) for each in (first, second))
        return max(0.0, (ended - began).total_seconds())
    except (ValueError, TypeError):
        return 0.0
