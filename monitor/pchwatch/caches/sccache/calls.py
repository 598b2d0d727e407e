"""The calls of one step, each joined with what its server has logged of it.

The log has no directory, compiler or variables, so those come from the call's own process.
"""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pchwatch.caches.base import Work
from pchwatch.caches.sccache import server, settings
from pchwatch.caches.sccache.server_log import ServerLog
from pchwatch.formats import sccache_log, sccache_stores
from pchwatch.formats.sccache_log import Request
from pchwatch.model.record import Compile, Result
from pchwatch.system import descendants
from pchwatch.system.descendants import Descendant
from pchwatch.system.environment import laid_over
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.masking import masked_message, without_credentials

_NAME = "sccache"
_OF_RUST = r"rustc.*|clippy-driver|rustdoc"
_STARTS_A_SERVER = ("-z", "--zero-stats", "--dist-status")
_RESULTS: dict[str, Result] = {"hit": "hit", "miss": "miss", "refused": "uncacheable"}
# It hands these long options to the compiler after all the short ones.
_OVERTAKEN = (
    r"\x00--include-(?:directory|prefix|with-prefix).*\x00-(?:I|idirafter|iprefix|iwithprefix)",
    r"\x00--(?:un)?define-macro.*\x00-[DU]",
    r"\x00--(?:include|imacros)[=\x00].*\x00-(?:include|imacros)\x00",
)
_UNLOGGED = "no log of sccache's server at {} can be read, so its misses have no causes; {}"


@dataclass
class _Server:
    address: str
    settings: settings.Settings
    process: Descendant | None = None
    log: ServerLog | None = None
    failure: str = ""  # why it could not be started


@dataclass
class _Call:
    process: Descendant
    words: Sequence[str]  # as `Compile` has them
    arguments: tuple[str, ...]  # the compiler's
    server: _Server
    started_at: float
    log: ServerLog | None
    since: int  # the last record of that log before it began
    was_seen_compiling: bool = False


class _Ending(NamedTuple):
    result: Result
    notes: Sequence[str] = ()
    has_crashed: bool = False


class SccacheCalls:
    variable = settings.FILE_VARIABLE
    dropped_variables: Collection[str] = ("SOURCE_DATE_EPOCH",)

    def __init__(self) -> None:
        self.remarks: dict[str, None] = {}
        self._servers: dict[str, _Server] = {}
        self._calls: dict[int, _Call] = {}
        self._cleanup = contextlib.ExitStack()

    def settings_file(self, variables: Mapping[str, str]) -> str:
        return settings.file_of(variables)

    def arrive(self, process: Descendant) -> Work | None:
        program = os.path.basename(process.program)
        if program != _NAME or process.environment.get(server.IS_A_SERVER) == "1":
            return None
        is_posing = os.path.basename(process.called) != _NAME
        command = [process.called] * is_posing + process.arguments
        first = next(iter(command), "-")
        is_a_compile = not first.startswith("-")
        if not (is_a_compile or first in (*_STARTS_A_SERVER, "--start-server")):
            return None
        reached = self._reach(process, may_start=first != "--start-server")
        if first in _STARTS_A_SERVER:
            return None
        if re.fullmatch(_OF_RUST, os.path.basename(first)):
            return "counted"
        if log := reached.log:
            log.read()
        words = [without_credentials(each) for each in (process.called, *process.arguments)]
        since = log.reader.number if log else 0
        call = _Call(process, words, tuple(command[1:]), reached, time.time(), log, since)
        self._calls[process.pid] = call
        return "followed"

    def look(self) -> None:
        for each in self._servers.values():
            own = [call for call in self._calls.values() if call.server is each]
            if log := each.log:
                log.read()
                begun = (call.since for call in own if call.log is log)
                log.reader.forget_before(min(begun, default=log.reader.number))
            if each.process and (unlogged := [call for call in own if call.log is None]):
                _note_compilers(each.process, unlogged)

    def end(self, pid: int, status: int | None) -> Compile | None:
        call = self._calls.pop(pid)
        reader = call.log.reader if call.log else None
        if call.log:
            call.log.read()
        request = reader.take(call.arguments, call.since) if reader else None
        ending = self._ending_of(call, request, status)
        if ending is None:
            return None
        found = Compile(
            _NAME,
            "",
            call.started_at,
            max(0, (request.at if request and request.key else time.time()) - call.started_at),
            call.process.cwd,
            call.words,
            True,
            "",
            "",
            ending.result,
            (),
            "",
            "",
            _as_recorded(call.server),
            {},
            notes=ending.notes,
            is_reordered=_is_overtaken(call.words),
            has_crashed=ending.has_crashed,
        )
        if not (reader and request):
            return found
        is_in_doubt = ending.result == "miss" and reader.has_hit_since(request.name, call.since)
        found = _with_request(found, request, call.server.settings, reader.write_check)
        return found._replace(is_in_doubt=is_in_doubt)

    def close(self) -> None:
        """A server stays, as it would without us, so that it can be asked for its counters."""
        self._cleanup.close()

    def _ending_of(
        self, call: _Call, request: Request | None, status: int | None
    ) -> _Ending | None:
        if request and request.outcome == "no compile":
            return None
        if request and request.outcome in _RESULTS:
            return _Ending(_RESULTS[request.outcome], [request.why] if request.why else [])
        if request and request.outcome:
            is_the_caches = call.server.settings.directory in request.why
            return _Ending("failed", [masked_message(request.why)] * is_the_caches, is_the_caches)
        if not call.server.process and not server.is_running_at(call.server.address):
            why = call.server.failure or "it gave no reason"
            return _Ending("failed", [f"its server did not start: {why}"], has_crashed=True)
        if not call.arguments:
            return None
        if status:
            return _Ending("failed")
        if call.log is None:
            self.remarks[_UNLOGGED.format(call.server.address, _how_to_get_a_log(call))] = None
        return _Ending("miss" if call.was_seen_compiling else "unknown")

    def _reach(self, call: Descendant, may_start: bool) -> _Server:
        """Its server, which is started now if the call would start it."""
        address = server.address_of(call.environment)
        known, is_running = self._servers.get(address), server.is_running_at(address)
        if known and is_running and known.process and descendants.is_alive(known.process.pid):
            known.log = known.log or self._kept_open(ServerLog.of(known.process))
            return known
        if known and not is_running and known.failure:
            return known
        if settings.is_a_stand_in(address) and not known:
            self._cleanup.callback(_remove_stand_in, call.program, address)
        # A log that the user has asked for is theirs, so then the call starts the server itself.
        may_start = may_start and "SCCACHE_ERROR_LOG" not in call.environment
        if is_running:
            process = server.process_at(address)
            found = _Server(address, settings.settings_of((process or call).environment), process)
            found.log = self._kept_open(ServerLog.of(process)) if process else None
        elif may_start:
            found = self._started(call, address)
        else:
            found = _Server(address, settings.settings_of(call.environment))
        self._servers[address] = found
        return found

    def _started(self, call: Descendant, address: str) -> _Server:
        variables = call.environment
        if settings.is_a_stand_in(address):  # the command itself may name the store
            variables = laid_over(variables, settings.variables_of_a_stand_in(address, variables))
        found = _Server(address, settings.settings_of(variables))
        try:
            started, log = server.start(call.program, variables)
            found.process, found.log = descendants.described(started.pid), self._kept_open(log)
        except (PchwatchError, OSError) as error:
            found.failure = describe(error)
        return found

    def _kept_open(self, log: ServerLog | None) -> ServerLog | None:
        if log:
            self._cleanup.callback(log.stream.close)
        return log


def _how_to_get_a_log(call: _Call) -> str:
    variables = (call.server.process or call.process).environment
    if variables.get("SCCACHE_LOG") == sccache_log.FILTER:
        return "another `pchwatch run` is reading it, so give each job its own SCCACHE_SERVER_PORT"
    if "SCCACHE_ERROR_LOG" in variables:
        return "start it with `SCCACHE_LOG=debug sccache --start-server`"
    return "end it before the step with `sccache --stop-server`, and let the first compile start it"


def _note_compilers(of_server: Descendant, calls: Sequence[_Call]) -> None:
    """With no log, a miss still shows if its compiler runs for long enough to be seen."""
    if not (unseen := [each for each in calls if not each.was_seen_compiling]):
        return
    for child in filter(None, map(descendants.described, descendants.children(of_server.pid))):
        words = child.arguments
        if "-E" not in words and "-o" in words[:-1]:
            named = {words[words.index("-o") + 1], words[-1]}
            for call in unseen:
                is_its = call.process.cwd == child.cwd and named.issubset(call.arguments)
                call.was_seen_compiling |= is_its


def _with_request(
    call: Compile, request: Request, kept_in: settings.Settings, write_check: str
) -> Compile:
    is_preprocessed = request.has_line_markers or not request.may_be_direct
    events = {
        "preprocessed": is_preprocessed and not request.is_mixed,
        "line markers": request.has_line_markers and not request.is_mixed,
        "forced": request.is_forced,
        "stored": request.is_stored,
    }
    if kept_in.is_read_only:
        request.write_error = ""
    use = kept_in.store and sccache_stores.use_in(request, kept_in.store, write_check)
    if use and kept_in.remote_levels and not use.errors:
        use = None  # the log does not say which level of a chain has answered
    return call._replace(
        entry=request.key,
        events=[name for name, has_happened in events.items() if has_happened],
        stores=[use] if use else [],
    )


def _as_recorded(reached: _Server) -> dict[str, tuple[str, str]]:
    """Under the names that ccache has for them, where it has one."""
    found = reached.settings
    values = {
        "server": reached.address,
        "cache_dir": found.directory,
        "max_size": str(found.limit_bytes or ""),
        "remote_storage": found.store,
        "read_only": "true" if found.is_read_only else "",
        "base_dir": found.base_directories,
    }
    return {name: ("server", value) for name, value in values.items() if value}


def _is_overtaken(words: Sequence[str]) -> bool:
    text = "\0".join(words)
    return "\0--" in text and any(re.search(each, text, re.S) for each in _OVERTAKEN)


def _remove_stand_in(program: str, address: str) -> None:
    stand_in = server.Server(program, settings.variables_of_a_stand_in(address, os.environ))
    with contextlib.suppress(PchwatchError, OSError):
        if stand_in.is_running():
            stand_in.stop()
        os.unlink(address)
    shutil.rmtree(f"{address}.d", ignore_errors=True)
