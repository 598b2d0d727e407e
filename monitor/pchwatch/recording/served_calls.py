"""Observe each call of a cache whose server does the work, and whose log says too little.

Every call first reads the cache's settings file. The step is given a copy of that as a gate, so a
call waits there until we have seen its process, and again when it ends.
"""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence

from pchwatch.builds.recorded import as_recorded
from pchwatch.caches import registry as caches
from pchwatch.caches.base import Cache, Calls
from pchwatch.compilers import registry as compilers
from pchwatch.model.misses import Counts
from pchwatch.model.record import Compile, Origin
from pchwatch.recording.holding import Ended
from pchwatch.recording.logs import kept_of
from pchwatch.recording.settings_copy import SettingsCopy
from pchwatch.system import descendants
from pchwatch.system.descendants import Descendant
from pchwatch.system.environment import HELPER_VARIABLE
from pchwatch.system.gate import Gate
from pchwatch.util import harmless
from pchwatch.util.files import stamp_or_none

_CLOCK_TICK_SECONDS = 0.02  # a file's times may lag the clock by this much
_ROUNDING_SECONDS = 1e-4


class ServedCalls:
    """Raises OSError if there can be no gate."""

    def __init__(
        self,
        cache: Cache,
        calls: Calls,
        copy: SettingsCopy,
        record: Callable[[Sequence[Compile]], Sequence[Compile]],
        on_ended: Callable[[Sequence[Ended]], None] | None,
    ) -> None:
        """`record` is given every call, and returns those of which `on_ended` is to hear."""
        self._gate = Gate(copy.path, copy.path, copy)
        self.remarks = calls.remarks
        self._calls = calls
        self.withheld: set[str] = set()  # see `harmless.note_variables`
        self.troubles: dict[str, None] = {}
        # By server: the cache as its first compile reached it, and its totals before that.
        self.counted: dict[str, tuple[Cache, Counts]] = {}
        self._cache, self._copy = cache, copy
        self._record, self._on_ended = record, on_ended
        self._running: dict[int, Origin] = {}
        self._seen: set[int] = set()
        self._origins: dict[str, Origin] = {}

    def look(self, top: int, is_due: bool) -> None:
        """`top` is the step's process. Those that are not held are noticed only when `is_due`."""
        self._gate.take_arrivals(top, self._arrive, self._cache.name)
        held = [each.pid for each in self._gate.exiting()]
        free = self._running.keys() - self._gate.held.keys() if is_due else ()
        ended = [self._end(pid, is_held=True) for pid in held]
        ended += [self._end(pid, is_held=False) for pid in free if not descendants.is_alive(pid)]
        self._hand_on(ended)
        for pid in held:
            self._gate.release(pid)
        if is_due:
            self._seen = set(filter(descendants.is_alive, self._seen))
        if is_due or held:
            self._calls.look()

    def finish(self) -> None:
        self._gate.close()
        over = [pid for pid in self._running if not descendants.is_alive(pid)]
        self._record([each.call for pid in over if (each := self._end(pid, is_held=False))])

    def close(self) -> None:
        self._gate.close()
        self._calls.close()

    def _arrive(self, process: Descendant) -> bool:
        """Says whether to hold it as it ends."""
        self._copy.serve(process)
        if process.pid in self._seen:
            return False
        self._seen.add(process.pid)
        if not descendants.shares_our(process.pid, "mnt", "net", "user"):
            self.troubles[f"{process.name} ran in a sandbox, so its compiles are not logged"] = None
            return False
        if HELPER_VARIABLE in process.environment or not (work := self._calls.arrive(process)):
            return False
        origin = self._origin_of(process)
        if work == "followed":
            self._running[process.pid] = origin
        return work == "followed"

    def _origin_of(self, process: Descendant) -> Origin:
        kept = kept_of(process.environment)
        kept = {name: kept[name] for name in kept if name not in self._calls.dropped_variables}
        if (key := repr(kept)) not in self._origins:
            self._origins[key] = Origin("", kept)
            self.withheld |= harmless.note_variables(process.environment)
            self._count_from_now(process.program, kept)
        return self._origins[key]

    def _count_from_now(self, program: str, kept: Mapping[str, str]) -> None:
        absent = dict.fromkeys(caches.kept_variables(os.environ))
        command = self._cache.command._replace(inherited={**absent, **kept})
        cache = type(self._cache)("", command, program)
        if counts := cache.counts():
            self.counted.setdefault(counts.name, (cache, counts))

    def _end(self, pid: int, is_held: bool) -> Ended | None:
        origin = self._running.pop(pid)
        if (call := self._calls.end(pid, self._gate.status_of(pid) if is_held else None)) is None:
            return None
        kept = origin.variables or {}
        own = {name: kept[name] for name in caches.kept_variables(kept, call.cache)}
        completed = _with_its_files(call._replace(variables=own), is_held)
        return completed and Ended(completed, origin, is_held)

    def _hand_on(self, ended: Sequence[Ended | None]) -> None:
        by_call = {id(each.call): each for each in ended if each}
        if (wanted := self._record([each.call for each in by_call.values()])) and self._on_ended:
            self._on_ended([by_call[id(each)] for each in wanted])


def _with_its_files(call: Compile, is_held: bool) -> Compile | None:
    """None for a call of which nothing is known, and that compiles no source to a file."""
    made, sources, depfile = {}, [], None
    if command := as_recorded(call, None):
        syntax = compilers.by_command(command).syntax
        with contextlib.suppress(OSError):
            made, sources = dict(syntax.outputs(command)), syntax.sources(command.flat_arguments)
            depfile = syntax.depfile(command)
    if not made or len(sources) != 1:
        return None if call.result == "unknown" else call._replace(source="".join(sources[:1]))
    path = next(iter(made.values()))
    relative = path.removeprefix(f"{call.cwd}/")
    output = path if path in call.words else relative
    call = call._replace(source=sources[0], output=output, depfile=depfile or "")
    return _as_its_output_shows(call, path) if is_held else call


def _as_its_output_shows(call: Compile, path: str) -> Compile:
    """We may have been slow to notice its end, and nothing else has touched that file yet."""
    built = stamp_or_none(path)
    seconds = built.mtime_ns / 1e9 - call.started_at if built else -1
    if not -_CLOCK_TICK_SECONDS < seconds <= time.time() - call.started_at:
        return call
    return call._replace(
        seconds=max(seconds + _ROUNDING_SECONDS, 0 if call.result == "unknown" else call.seconds)
    )
