"""The log that a cache writes for each call of one step. No compile can fail for want of it."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from itertools import chain, islice

from pchwatch.caches.base import Cache, Logs
from pchwatch.model.record import Compile
from pchwatch.recording.logs import may_be_replayed
from pchwatch.system.descendants import Descendant
from pchwatch.system.drop import Drop, Dropped, files_below, files_in, is_a_drop
from pchwatch.system.gate import NAME as GATE_NAME
from pchwatch.system.gate import Gate, is_a_gate
from pchwatch.system.limits import largest_file, usable_cores
from pchwatch.system.process import removed_if_we_die
from pchwatch.system.scratch import scratch_directory
from pchwatch.util.errors import FormatError, PchwatchError, describe
from pchwatch.util.files import is_within_any

# The compilers need the temporary directory too, and an old cache writes out each source in full.
_ROOM_BYTES, _ROOM_FOR_A_CORE = 256 << 20, 16 << 20
_MAX_LOG_BYTES = 16 << 20
_FILES_PER_LOOK = 1000  # a signal waits while they are read
_SECONDS_FOR_A_DIRECTORY = 0.001  # between two rounds, so that a large tree is listed less often


class CallLogs:
    """They go to a directory of ours, and are deleted as they are read.

    Those that the user has asked for are read where they lie, when the step has ended.
    """

    def __init__(
        self, cache: Cache, logs: Logs, started_ns: int, cleanup: contextlib.ExitStack, holds: bool
    ) -> None:
        """`holds`: each call is to wait at a gate, where the cache and the kernel allow that."""
        self.gate: Gate | None = None
        self.variables: Mapping[str, str] = {}  # for the step
        self.troubles: dict[str, None] = {}  # why some calls may be missing
        self._name, self._logs, self._started_ns = cache.name, logs, started_ns
        self._drop: Drop | None = None
        self._round: Iterator[Compile | None] = iter(())
        self._next_round_at = 0.0
        self._theirs: str | None = None
        self._outer: str | None = None  # the directory of a `run` that this one runs under
        try:
            theirs = cache.call_logs()
            if theirs is None or is_a_drop(theirs):
                self._outer = theirs
                self._open(cleanup, holds and (not (own := cache.own_gate()) or is_a_gate(own)))
            else:
                self._theirs = theirs
        except (OSError, PchwatchError) as error:
            self._note(f"{cache.name}'s compiles were not logged: {describe(error)}")

    def note_process(self, process: Descendant) -> None:
        if self._drop and self._drop.is_intact:
            is_told = any(map(is_a_drop, process.environment.values()))
            if not is_told or not self._drop.is_reached_by(process.pid):
                where = "in a sandbox" if is_told else "with other variables"
                self._note(f"{process.name} ran {where}, out of reach of {self._name}'s log")

    def keep_room(self) -> None:
        if self._drop and self._drop.is_intact and not _has_room(self._drop.directory):
            self._stop("the temporary directory ran short of room")

    def read_some(self) -> list[Compile]:
        """While the step runs."""
        if self._drop is None:
            return []
        found = list(islice(self._round, _FILES_PER_LOOK))
        if len(found) < _FILES_PER_LOOK and time.monotonic() >= self._next_round_at:
            self._round = self._take_all(self._drop.directory, is_last=False)
            found += islice(self._round, _FILES_PER_LOOK - len(found))
        return list(filter(None, found))

    def read_beside(self, process: Descendant) -> list[Compile]:
        """Those that lie where the log of this call is likely to."""
        top, places = self._drop, self._logs.places_of_log(process.arguments, process.cwd)
        files = (e for place in places for e in files_in(top.real_path, place)) if top else ()
        return list(filter(None, (self._try_to_take(each, is_last=False) for each in files)))

    def read_all(self) -> list[Compile]:
        """While the step runs, however many there are."""
        top = self._drop
        return list(filter(None, self._take_all(top.directory, is_last=False))) if top else []

    def read_rest(self, places: list[str]) -> Iterator[Compile]:
        """The user's logs also tell of other builds, so only the calls in `places` count there."""
        if self._drop:
            if not self._drop.is_intact and not self.troubles:
                self._note(f"the step deleted {self._name}'s log of its compiles")
            self._drop.close()
            yield from filter(None, self._take_all(self._drop.directory, is_last=True))
        elif self._theirs is not None:
            tops = sorted(
                {os.path.realpath(self._theirs)} if self._theirs else set(places), key=len
            )
            outermost = (top for at, top in enumerate(tops) if not is_within_any(top, tops[:at]))
            calls = (call for top in outermost for call in self._new_calls_below(top))
            yield from (each for each in calls if is_within_any(each.cwd, places))

    def _open(self, cleanup: contextlib.ExitStack, holds: bool) -> None:
        scratch = cleanup.enter_context(scratch_directory())
        if not _has_room(scratch):
            raise PchwatchError(f"{os.path.dirname(scratch)} has too little room")
        cleanup.enter_context(removed_if_we_die(scratch))  # or what outlives us would fill it
        drop = Drop(scratch)
        self.variables, self._drop = self._logs.variables_for_calls(drop.path), drop
        if holds:
            with contextlib.suppress(OSError):
                gate = Gate(f"{drop.real_path}/{GATE_NAME}", f"{drop.path}/{GATE_NAME}")
                self.gate = cleanup.enter_context(contextlib.closing(gate))
                self.variables = {
                    **self.variables,
                    **self._logs.variables_for_a_gate(self.gate.path),
                }

    def _take_all(self, top: str, is_last: bool) -> Iterator[Compile | None]:
        """None for each other file and directory. One output's logs sort by their time."""
        self._next_round_at = time.monotonic()
        for files in files_below(top, self._cannot_read):
            self._next_round_at += _SECONDS_FOR_A_DIRECTORY
            yield None
            yield from (self._try_to_take(file, is_last) for file in files)

    def _try_to_take(self, file: Dropped, is_last: bool) -> Compile | None:
        try:
            return self._take(file, is_last)
        except OSError as error:
            self._cannot_read(error)
            return None

    def _take(self, file: Dropped, is_last: bool) -> Compile | None:
        """A log that is not whole stays, since its call may still be writing it."""
        if not file.name.endswith(self._logs.suffix):
            if not is_a_gate(file.name):
                file.remove()
            return None
        log, author = file.read(_MAX_LOG_BYTES)
        if (call := self._call_in(log)) is None:
            if is_last and not self.troubles:
                self._note(f"a log of {self._name}'s was cut short")
            return None
        file.remove()
        if self._outer:
            with contextlib.suppress(OSError), open(f"{self._outer}/{file.name}", "xb") as copy:
                copy.write(log)
        if may_be_replayed(author, call):
            return call
        self._note("a compile was logged by a user who does not own its tree")
        return None

    def _new_calls_below(self, top: str) -> Iterator[Compile]:
        for file in chain.from_iterable(files_below(top, lambda _: None)):
            with contextlib.suppress(OSError):
                is_log = file.name.endswith(self._logs.suffix)
                if is_log and file.modified_ns() >= self._started_ns:
                    log, author = file.read(_MAX_LOG_BYTES)
                    if (call := self._call_in(log)) and may_be_replayed(author, call):
                        yield call

    def _call_in(self, log: bytes) -> Compile | None:
        try:
            return self._logs.call_in(log)
        except FormatError as error:
            self._stop(str(error))
            return None

    def _cannot_read(self, error: OSError) -> None:
        """What cannot be taken away would pile up."""
        if not isinstance(error, FileNotFoundError):
            self._stop(f"its files are out of reach ({error.strerror})")

    def _stop(self, why: str) -> None:
        self._note(f"not all of {self._name}'s compiles were logged: {why}")
        if self._drop:
            self._drop.close()

    def _note(self, trouble: str) -> None:
        self.troubles[trouble] = None


def _has_room(directory: str) -> bool:
    needed = max(_ROOM_BYTES, _ROOM_FOR_A_CORE * usable_cores())
    return min(shutil.disk_usage(directory).free, largest_file()) >= needed
