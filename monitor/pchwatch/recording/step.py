"""Run a build step, and observe it: its compiles, its build tools, and the manifests they open."""

import contextlib
import os
import shutil
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from pchwatch.builds import registry as build_systems
from pchwatch.builds.activity import directories_of, directory_of
from pchwatch.builds.discover import markers_of, root_around, survey
from pchwatch.builds.recorded import inherited_from, objects_since
from pchwatch.builds.shell import parse
from pchwatch.builds.traces import mark_of
from pchwatch.caches import registry as caches
from pchwatch.caches.base import Cache
from pchwatch.caches.lookup import Counts
from pchwatch.model.record import COMPILE_VARIABLES, Compile, Made, Origin
from pchwatch.recording.logs import FollowedLog, Tally, assignments_in, kept_of
from pchwatch.system import descendants
from pchwatch.system.endpoints import new_drop_file
from pchwatch.system.limits import largest_file
from pchwatch.system.opened import noting_opens
from pchwatch.system.scratch import remove_abandoned, scratch_directory
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import is_within, is_within_any, stamp_or_none
from pchwatch.util.text import without_credentials

# A cache that cannot write its log fails the compile. 50,000 compiles log about 400 MB.
_ROOM_FOR_A_LOG = 1 << 30
_FIRST_PAUSE, _LAST_PAUSE = 0.002, 0.1
_SHARE_OF_A_CORE = 0.02  # for looking at the step's processes
_LOG_BYTES_PER_LOOK = 1 << 20  # a signal waits while they are read
_CLOCK_TICK_NS = 20_000_000  # a file's times may lag the clock by this much


class RecordedStep:
    """Call `prepare` just before the step starts, `finish` when it has ended, and `close` last."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        may_log: bool,
        expected: Collection[str] = (),
    ) -> None:
        """`expected` are trees in which it should be at work."""
        self.environment = dict(environment)  # what the step is to get
        self.tally = Tally()
        self.troubles: list[str] = []
        self.roots: set[str] = set()  # of the trees in which it was seen at work
        self.named = directories_of(command)
        self.started_ns = time.time_ns() - _CLOCK_TICK_NS
        self.ended_ns = 0
        self.lost_its_log = False
        self.counted: list[tuple[Cache, Counts]] = []  # caches that keep no log, before it ran
        self._command = command
        self._given = environment
        self._may_log = may_log
        self._expected = expected
        self._logs: list[FollowedLog] = []
        self._own_logs: list[FollowedLog] = []
        self._unplaced: list[Compile] = []  # logged without their directory
        self._is_tally_whole = True
        self._tools: dict[str, descendants.Descendant] = {}  # the last one seen in each directory
        self._markers: dict[str, str] = {}
        self._opened: set[str] = set()
        self._pause = _FIRST_PAUSE
        self._watching = contextlib.ExitStack()
        self._cleanup = contextlib.ExitStack()

    def prepare(self) -> None:
        remove_abandoned()
        for kind in caches.kinds():
            try:
                if kind.log_variable:
                    self._follow_log(kind, kind.log_variable)
                elif program := shutil.which(kind.name):
                    self._count(kind, program)
            except (OSError, PchwatchError) as error:
                self.troubles.append(f"no log of {kind.name}'s: {describe(error)}")
        # A build that has nothing to do is over too soon to be seen, but it opens its manifest.
        markers = build_systems.GENERATED_MARKERS
        unsure = [
            top for top in self.named if not any(os.path.exists(f"{top}/{m}") for m in markers)
        ]
        for top in {*(unsure if self.named else [os.getcwd()]), *self._expected}:
            for location in survey(top).locations:
                self._markers |= dict.fromkeys(markers_of(location), location.root)
        self._opened = self._watching.enter_context(noting_opens(self._markers))

    def close(self) -> None:
        self._watching.close()
        self._cleanup.close()

    def observe(self, pid: int) -> float:
        """Look at the step's processes. Returns the seconds until the next look."""
        began = time.thread_time()
        for tool in descendants.named(pid, build_systems.PROGRAMS):
            self._tools[directory_of(tool.cwd, tool.arguments)] = tool
        self._pause = min(self._pause * 1.05, _LAST_PAUSE)
        pause = max(self._pause, (time.thread_time() - began) / _SHARE_OF_A_CORE - _LAST_PAUSE)
        if self._pause == _LAST_PAUSE:  # what is read now need not delay the step's end
            self._is_tally_whole = False
            for log in self._own_logs:
                self._take(log.read_some(_LOG_BYTES_PER_LOOK))
            self._is_tally_whole = True
        return pause

    def finish(self) -> None:
        """Read what the step left. Only then do the other attributes tell all."""
        self.ended_ns = time.time_ns()
        self._watching.close()
        self.roots = {self._markers[path] for path in self._opened}
        self.roots.update(filter(None, map(root_around, [*self.named, *self._tools])))
        own_places = [*self.roots, *self.named] or [os.getcwd()]
        self.lost_its_log = not all(os.path.exists(log.path) for log in self._own_logs)
        if self.lost_its_log or not self._is_tally_whole:  # a part would pass for the whole
            self._forget_what_was_read()
        for log in self._logs:
            is_ours = log in self._own_logs
            # A log of the user's also holds what other builds did meanwhile.
            self._take(
                call for call in log.read() if is_ours or is_within_any(call.cwd, own_places)
            )
            self.troubles += filter(None, [log.trouble])
        for call in self._unplaced:  # they can only be counted
            self.tally.compiles.add(call._replace(cwd=min(own_places)))
        self.troubles += ["the step deleted the log of its compiles"] * self.lost_its_log
        self.roots.update(filter(None, map(root_around, self.tally.directories)))
        for log in self._own_logs:
            self._hand_over(log)

    def origin_in(self, directory: str, call: Compile | None = None) -> Origin:
        """That of a PCH that this step made there, or would have, with all of make's variables."""
        around = [each for each in self._tools if is_within(directory, each)]
        if not around:
            is_tool = directory in self.named
            arguments = assignments_in(self._command[1:]) if is_tool else []
            return Origin("", kept_of(self._given), call, None, arguments)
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
            root: {path: each.result for path, each in objects.items()}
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
        is_seen = any(is_within(each, root) or is_within(root, each) for each in seen)
        return is_seen or bool(objects_since(root, self.started_ns))

    def objects_in(self, root: str) -> list[str]:
        """What this step compiled there, and so may have compiled with a PCH that it found."""
        return self.tally.objects_in(root) or objects_since(root, self.started_ns)

    @staticmethod
    def _listed_only(origin: Origin) -> Origin:
        words = (w for w in origin.tool_arguments if w.partition("=")[0] in COMPILE_VARIABLES)
        return origin._replace(tool_arguments=list(map(without_credentials, words)))

    def _take(self, calls: Iterable[Compile]) -> None:
        for call in calls:
            if call.cwd:
                self.tally.add(call)
            else:
                self._unplaced.append(call)

    def _forget_what_was_read(self) -> None:
        started_at, self.tally, self._unplaced = self.tally.compiles.started_at, Tally(), []
        self.tally.compiles.started_at = started_at
        for log in self._own_logs:
            log.rewind()

    def _count(self, kind: type[Cache], program: str) -> None:
        """The build may use the server that this environment names."""
        command = parse(f"{kind.name} cc", os.getcwd())
        if command and (counts := (found := kind(command.cwd, command, program)).counts()):
            self.counted.append((found, counts))

    def _follow_log(self, kind: type[Cache], variable: str) -> None:
        if (theirs := self._given.get(variable)) == "":
            return  # the user wants no log
        if theirs := theirs or kind.configured_log(os.getcwd(), {}):
            self._logs.append(FollowedLog(kind, os.path.abspath(theirs)))
        elif self._may_log:
            directory = self._cleanup.enter_context(scratch_directory())
            if min(shutil.disk_usage(directory).free, largest_file()) < _ROOM_FOR_A_LOG:
                self.troubles.append(
                    f"{os.path.dirname(directory)} has no room for a log of {kind.name}'s"
                )
                return
            self.environment[variable] = new_drop_file(directory)
            self._own_logs.append(FollowedLog(kind, self.environment[variable]))
            self._logs.append(self._own_logs[-1])

    def _hand_over(self, log: FollowedLog) -> None:
        """A cache that only the build names may have a log of the user's, which ours displaced."""
        wanted = set()
        for call in self.tally.examples.values():
            if call.cache == log.kind.name and os.path.isdir(call.cwd):
                variables = inherited_from(self.origin_in(call.cwd, call)) or {}
                if theirs := log.kind.configured_log(call.cwd, variables, call.cwd):
                    wanted.add(theirs)
        for path in wanted:
            with (
                contextlib.suppress(OSError),
                open(log.path, "rb") as ours,
                open(path, "ab") as file,
            ):
                shutil.copyfileobj(ours, file)
