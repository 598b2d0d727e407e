"""ccache's logs as compiles: the one that all calls share, and the one that each call writes.

ccache fails a compile if it cannot write the shared log, so `run` only asks for the other kind.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from pchwatch.caches import credentials
from pchwatch.caches.ccache.asked import ASK_SECONDS, OLDEST, Asked, too_old_message
from pchwatch.formats import ccache_log, ccache_stores
from pchwatch.model.command import Variables
from pchwatch.model.record import Compile
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.util.errors import FormatError, PchwatchError
from pchwatch.util.masking import store_names

_KEEPS_THE_ORDER = (4, 14)
_OVERTAKEN = (
    r"\x00-(?:I|idirafter|iprefix|iwithprefix).*\x00--include-(?:directory|prefix|with-prefix)",
    r"\x00-[DU].*\x00--(?:un)?define-macro",
    r"\x00-(?:include|imacros)\x00.*\x00--(?:include|imacros)[=\x00]",
)
_VARIABLES = (
    "CCACHE_LOGFILE",
    "CCACHE_DEBUG",
    "CCACHE_NODEBUG",
    "CCACHE_DEBUGDIR",
    "CCACHE_DEBUGLEVEL",
    "CCACHE_STATSLOG",
)
_UNKNOWN_FORMAT = "this ccache's log has an unknown format"
_MIXED = (
    "calls from separate PID namespaces cannot be told apart in ccache's log, so are unverified"
)


class SharedLog:
    def __init__(self) -> None:
        self._reader = ccache_log.Reader()
        self._trouble: str | None = None
        self._bytes = self._calls = 0

    def feed(self, data: bytes) -> Iterator[Compile]:
        self._bytes += len(data)
        return self._compiles(self._reader.feed(data))

    def flush(self) -> Iterator[Compile]:
        return self._compiles(self._reader.flush())

    def trouble(self) -> str | None:
        return _UNKNOWN_FORMAT if self._bytes and not self._calls else self._trouble

    def _compiles(self, calls: Iterator[ccache_log.Call]) -> Iterator[Compile]:
        for call in calls:
            self._calls += 1
            if ccache_log.version_of(call.version) < OLDEST:
                self._trouble = too_old_message(call.version)
            elif call.is_mixed:
                self._trouble = _MIXED
            elif _is_placed(call):
                yield _compile_of(call)


class CcacheLogs:
    variables: Collection[str] = _VARIABLES
    suffix = ".ccache-log"

    def configured(self, directory: str, variables: Variables, root: str | None = None) -> str:
        asking = ["ccache", "--get-config", "log_file"]
        try:
            done = run_for_tree(root, asking, directory, variables, time_limit(ASK_SECONDS))
        except (PchwatchError, OSError):
            return ""
        path = "" if done.status else done.stdout.removesuffix("\n")
        return "" if path in ("", "syslog") else os.path.join(directory, path)

    def open_shared(self) -> SharedLog:
        return SharedLog()

    def variables_for_calls(self, directory: str) -> Mapping[str, str]:
        """Before 4.9 there is no level, and each call also writes out all that it has hashed."""
        if "$" in directory:  # ccache would expand it, and fail on a variable that is not set
            raise PchwatchError("the temporary directory has a $ in its name")
        return {"CCACHE_DEBUG": "1", "CCACHE_DEBUGDIR": directory, "CCACHE_DEBUGLEVEL": "1"}

    def call_in(self, log: bytes) -> Compile | None:
        if (call := ccache_log.sole_call(log)) is None:
            return None
        if ccache_log.version_of(call.version) < OLDEST:
            raise FormatError(too_old_message(call.version))
        if not _is_placed(call):
            raise FormatError(_UNKNOWN_FORMAT)
        found = _compile_of(call)
        if stores := found.settings.get("remote_storage"):
            return found._replace(
                stores=ccache_stores.uses_in(log, store_names(stores[1]), found.entry)
            )
        return found

    def variables_for_a_gate(self, path: str) -> Mapping[str, str]:
        return {"CCACHE_STATSLOG": path}

    def places_of_log(self, arguments: Sequence[str], cwd: str) -> Collection[str]:
        """Those of its output, whose path `base_dir` may have resolved."""
        output = next((word for flag, word in pairwise(arguments) if flag == "-o"), "")
        place = os.path.dirname(os.path.join(cwd, output))
        return {os.path.normpath(place), os.path.realpath(place)}


def directory_of(asked: Asked) -> str | None:
    """See `Cache.call_logs`."""
    if "CCACHE_NODEBUG" in os.environ or os.environ.get("CCACHE_LOGFILE") == "":
        raise PchwatchError("the step's variables turn it off")
    if too_old := asked.why_too_old():  # some would abort, or write into the tree
        raise PchwatchError(too_old)
    if asked.is_on("debug") or "CCACHE_DEBUG" in os.environ:
        return asked.value("debug_dir") or os.environ.get("CCACHE_DEBUGDIR", "")
    return None


def _compile_of(call: ccache_log.Call) -> Compile:
    """A store that only a Makefile or a wrapper names is seen whole nowhere but here."""
    found = ccache_log.compile_of(call)
    if ccache_log.version_of(call.version) < _KEEPS_THE_ORDER and _is_overtaken(found.words):
        found = found._replace(is_reordered=True)
    if "remote_storage" in found.settings:
        logged = ccache_log.settings_in(os.fsdecode(b"\n".join(call.setting_lines)))
        credentials.note("CCACHE_REMOTE_STORAGE", logged["remote_storage"][1])
    return found


def _is_overtaken(words: Sequence[str]) -> bool:
    """Older versions put a preprocessor's option that has a long name before all the short ones."""
    text = "\0".join(words)
    return "\0--" in text and any(re.search(each, text, re.S) for each in _OVERTAKEN)


def _is_placed(call: ccache_log.Call) -> bool:
    return bool(call.fact(b"Command line") and call.fact(b"Working directory"))


def compile_in(logged: bytes) -> Compile | None:
    """Of the log of one command that pchwatch ran. A wrapper may have made other calls too."""
    log = SharedLog()
    return max((*log.feed(logged), *log.flush()), key=lambda call: bool(call.key), default=None)
