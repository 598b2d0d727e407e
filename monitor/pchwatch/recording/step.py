"""Run a build step, and observe it: its compiles, its build tools, and the manifests they open."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from pchwatch.builds import registry as build_systems
from pchwatch.builds.activity import directories_of, directory_of, keeps_its_outputs
from pchwatch.builds.discover import markers_of, root_around, survey
from pchwatch.builds.recorded import objects_since
from pchwatch.builds.shell import parse
from pchwatch.caches import registry as caches
from pchwatch.caches.base import Cache, Calls, Logs
from pchwatch.model.misses import Counts
from pchwatch.model.record import COMPILE_VARIABLES, Compile, Made, Origin
from pchwatch.recording.call_logs import CallLogs
from pchwatch.recording.holding import Ended, Holding
from pchwatch.recording.logs import Tally, assignments_in, kept_of
from pchwatch.recording.served_calls import ServedCalls
from pchwatch.recording.settings_copy import SettingsCopy, can_stand_in
from pchwatch.system import descendants
from pchwatch.system.environment import HELPER_VARIABLE
from pchwatch.system.opened import noting_opens
from pchwatch.system.scratch import remove_abandoned
from pchwatch.system.traces import mark_of
from pchwatch.util import harmless
from pchwatch.util.files import is_within, stamp_or_none
from pchwatch.util.masking import without_credentials
from pchwatch.util.memo import Memo

_FIRST_PAUSE, _LAST_PAUSE = 0.002, 0.1
_SHARE_OF_A_CORE = 0.02  # for looking at the step's processes
_CLOCK_TICK_NS = 20_000_000  # a file's times may lag the clock by this much


class Counted(NamedTuple):
    """The totals of a cache that the step may reach, which other builds may use too."""

    cache: Cache
    before: Counts
    after: Counts | None = None
    is_seen: bool = False  # the step's calls were seen to reach it


class RecordedStep:
    """Call `prepare` just before the step starts, `finish` when it has ended, and `close` last."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        expected: Collection[str] = (),
        on_ended: Callable[[Sequence[Ended]], None] | None = None,
        state_dir: str = "",
    ) -> None:
        """`expected` are trees in which it should be at work.

        While it runs, `on_ended` hears of the compiles whose outputs it may delete.
        """
        self.environment = dict(environment)  # what the step is to get
        self.tally = Tally()
        self.troubles: list[str] = []  # why some of its compiles may not be on record
        self.remarks: list[str] = []  # what would give a better one
        self.roots: set[str] = set()  # of the trees in which it was seen at work
        self.directory = os.getcwd()  # which the step may delete
        self.named = directories_of(command)
        self.started_ns = time.time_ns() - _CLOCK_TICK_NS
        self.ended_ns = 0
        self.caches: dict[str, Cache] = {}  # by name, as the step's variables set each up
        self.caches_seen: set[str] = set()  # among its processes, of which many are too brief
        self.gated: set[str] = set()  # the caches whose calls it is given a gate for
        self.counted: list[Counted] = []
        self.withheld: set[str] = set()  # see `harmless.note_variables`
        self.command = command
        self.given = environment  # without what recording adds
        self._expected = expected
        self._logs: list[CallLogs] = []
        self._on_ended = on_ended
        self._may_delete = bool(on_ended) and not keeps_its_outputs(command)
        self._is_generated = Memo(_is_in_a_generated_tree)
        self._holdings: list[Holding] = []
        self._state_dir = state_dir
        self._served: list[ServedCalls] = []
        self._look_at = 0.0  # by time.monotonic
        self._fault: Exception | None = None  # of our own, while the step ran
        self._tools: dict[str, descendants.Descendant] = {}  # the last one seen in each directory
        self._markers: dict[str, str] = {}
        self._opened: set[str] = set()
        self._pause = _FIRST_PAUSE
        self._watching = contextlib.ExitStack()
        self._cleanup = contextlib.ExitStack()

    def prepare(self) -> None:
        remove_abandoned()
        for kind in caches.kinds():
            command, program = parse(f"{kind.name} cc", self.directory), shutil.which(kind.name)
            assert command
            self.caches[kind.name] = cache = kind("", command, program)
            if counts := program and cache.counts():
                self.counted.append(Counted(cache, counts))
            if kind.logs:
                self._prepare_logs(cache, kind.logs)
            if self._state_dir and (calls := kind.new_calls()):
                self._prepare_calls(cache, calls)
        # A build that has nothing to do is over too soon to be seen, but it opens its manifest.
        unsure = [top for top in self.named if not build_systems.is_generated(top)]
        for top in {*(unsure if self.named else [self.directory]), *self._expected}:
            for location in survey(top).locations:
                self._markers |= dict.fromkeys(markers_of(location), location.root)
        self._opened = self._watching.enter_context(noting_opens(self._markers))

    def close(self) -> None:
        self._watching.close()
        self._cleanup.close()

    def observe(self, pid: int) -> float:
        """Look at the step's processes. Returns the seconds until the next look."""
        try:
            return self._look(pid)
        except Exception as error:
            self._fault = error
            self._cleanup.close()  # or logs would pile up that nobody reads
            raise

    def finish(self) -> None:
        """Read what the step left. Only then do the other attributes tell all."""
        if self._fault:
            raise self._fault
        self.ended_ns = time.time_ns()
        for logs in self._logs:
            if logs.gate:
                logs.gate.close()
        for served in self._served:
            self._finish_calls(served)
        self.withheld.update(*(each.withheld for each in self._holdings))
        self._watching.close()
        self.counted = [each._replace(after=each.cache.counts()) for each in self.counted]
        self.roots = {self._markers[path] for path in self._opened}
        self.roots.update(filter(None, map(root_around, [*self.named, *self._tools])))
        for logs in self._logs:
            self._take(logs.read_rest([*self.roots, *self.named] or [self.directory]))
            self.troubles += logs.troubles
        self.roots.update(filter(None, map(root_around, self.tally.directories)))
        for words in (self.command, *(each.arguments for each in self._tools.values())):
            given = dict(each.split("=", 1) for each in assignments_in(words))
            self.withheld |= harmless.note_variables(given)
        for variables in (self.given, *(each.environment for each in self._tools.values())):
            self.withheld |= harmless.note_variables(variables)

    @property
    def is_due(self) -> bool:
        """Whether it is time for the next look at the step's processes."""
        return time.monotonic() >= self._look_at

    @property
    def tool_directories(self) -> Collection[str]:
        return self._tools.keys()

    def origin_in(self, directory: str, call: Compile | None = None) -> Origin:
        """That of a PCH that this step made there, or would have, with all of make's variables."""
        around = [each for each in self._tools if is_within(directory, each)]
        if not around:
            is_tool = directory in self.named
            arguments = assignments_in(self.command[1:]) if is_tool else []
            return Origin("", kept_of(self.given), call, None, arguments)
        tool = self._tools[max(around, key=len)]
        # A make that another has started gets its variables through MAKEFLAGS.
        passed = tool.environment.get("MAKEFLAGS", "").partition("-- ")[2]
        inherited = [word.replace("\0", " ") for word in passed.replace("\\ ", "\0").split()]
        arguments = assignments_in([*inherited, *tool.arguments])
        return Origin("", kept_of(tool.environment), call, tool.program, arguments)

    def origin_of(self, pch: str, root: str, with_users: bool) -> Origin | None:
        """For the ledger. None unless this step made the PCH."""
        built, call = stamp_or_none(pch), self.tally.pchs.get(pch)
        if built is None or not self.has_made(pch):
            return None
        origin = self._listed_only(self.origin_in(call.cwd if call else root, call))
        origin = origin._replace(version=built.version)
        if with_users and not call:
            return origin._replace(users=objects_since(root, built.mtime_ns))
        return self.tally.with_users(origin) if with_users else origin

    def work_by_tree(self, roots: Collection[str]) -> dict[str, Made]:
        """For the ledger: in these trees, and in any other in which it left a logged object."""
        logged = {
            root: {path: each.standing for path, each in objects.items()}
            for root, objects in self.tally.objects_by_tree().items()
            if any(map(os.path.exists, objects))
        }
        span, build = (self.started_ns, self.ended_ns), self.tally.compiles.started_at
        return {
            root: Made(*span, build, self._listed_only(self.origin_in(root)), logged.get(root, {}))
            for root in sorted({*roots, *logged})
        }

    def has_made(self, path: str) -> bool:
        found = stamp_or_none(path)
        return bool(found and found.mtime_ns >= self.started_ns and not mark_of(found))

    def worked_in(self, root: str) -> bool:
        seen = (*self.roots, *self.named, *self.tally.directories)
        # A generated tree's own tool shows itself. The build around it may pass it over.
        is_generated = build_systems.is_generated(root)
        is_around = not is_generated and any(is_within(root, each) for each in seen)
        is_seen = is_around or any(is_within(each, root) for each in seen)
        return is_seen or bool(objects_since(root, self.started_ns + _CLOCK_TICK_NS))

    def objects_in(self, root: str) -> list[str]:
        """What this step compiled there, and so may have compiled with a PCH that it found."""
        return self.tally.objects_in(root) or objects_since(root, self.started_ns)

    @staticmethod
    def _listed_only(origin: Origin) -> Origin:
        words = (w for w in origin.tool_arguments if w.partition("=")[0] in COMPILE_VARIABLES)
        return origin._replace(tool_arguments=list(map(without_credentials, words)))

    def _prepare_logs(self, cache: Cache, kind: Logs) -> None:
        logs = CallLogs(cache, kind, self.started_ns, self._cleanup, self._may_delete)
        self._logs.append(logs)
        self.environment |= logs.variables
        if self._on_ended:
            self._holdings.append(Holding(logs, self._recorded, self.origin_in, self._on_ended))

    def _prepare_calls(self, cache: Cache, calls: Calls) -> None:
        """Where that cannot be done, its compiles are known by the build files and its totals."""
        if can_stand_in(calls, self.command, self.given):
            with contextlib.suppress(OSError):
                copy = SettingsCopy(calls, self.given, self._state_dir)
                self._cleanup.callback(copy.close)
                served = ServedCalls(cache, calls, copy, self._recorded, self._on_ended)
                self._cleanup.callback(served.close)
                self._served.append(served)
                self.gated.add(cache.name)
                self.environment |= copy.variables

    def _finish_calls(self, served: ServedCalls) -> None:
        served.finish()
        self.withheld |= served.withheld
        self.troubles += served.troubles
        self.remarks += served.remarks
        # A step may set a server's totals to zero before its first compile.
        self.counted = [each for each in self.counted if each.before.name not in served.counted]
        self.counted += (Counted(*each, is_seen=True) for each in served.counted.values())

    def _look(self, pid: int) -> float:
        """A call at a gate wakes us early."""
        is_under_way = self._pause == _LAST_PAUSE  # what is read now need not delay the step's end
        if is_due := self.is_due:
            self._look_at = time.monotonic() + self._look_at_processes(pid)
            for logs in self._logs:
                logs.keep_room()
                if is_under_way and not self._holdings:
                    self._take(logs.read_some())
        for each in self._holdings:
            each.look(pid, reads_all=is_due and (self._may_delete or is_under_way))
        for served in self._served:
            served.look(pid, is_due)
        return max(0, self._look_at - time.monotonic())

    def _look_at_processes(self, pid: int) -> float:
        began = time.thread_time()
        for process in descendants.named(pid, {*build_systems.PROGRAMS, *caches.CACHES}):
            if HELPER_VARIABLE in process.environment:
                continue  # a pchwatch inside the step is asking a question
            if process.name in caches.CACHES:
                self.caches_seen.add(process.name)
            else:
                self._tools[directory_of(process.cwd, process.arguments)] = process
            for logs in self._logs:
                logs.note_process(process)
        self._pause = min(self._pause * 1.05, _LAST_PAUSE)
        return max(self._pause, (time.thread_time() - began) / _SHARE_OF_A_CORE - _LAST_PAUSE)

    def _recorded(self, calls: Sequence[Compile]) -> Sequence[Compile]:
        """Returns those that may not last. A generated tree's rule may run pip, for example."""
        self._take(calls)
        return calls if self._may_delete else [e for e in calls if not self._is_generated[e.cwd]]

    def _take(self, calls: Iterable[Compile]) -> None:
        for call in calls:
            self.tally.add(call)


def _is_in_a_generated_tree(directory: str) -> bool:
    return build_systems.is_generated(root_around(directory) or directory)
