"""What every compiler cache answers."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

from pchwatch.caches.lookup import Lookup
from pchwatch.model.command import CompileCommand, Kind, Listing, Variables
from pchwatch.model.evidence import Field
from pchwatch.model.findings import Change, Finding, Project
from pchwatch.model.misses import Counts, Reason
from pchwatch.model.record import Compile
from pchwatch.model.state import CacheStats
from pchwatch.system.descendants import Descendant
from pchwatch.util.errors import PchwatchError

Mode = Literal["bypass", "read-only", "overwrite"]
# What bears on an object, but may be no part of a cache's key for it.
Hole = Literal["new-header", "script-compiler", "embed", "assembler", "module"]
# What becomes of a call: it is on record when it ends, or it only moves its server's totals.
Work = Literal["followed", "counted"]
Launcher = tuple[Sequence[str], Variables]
Runner = Callable[[Sequence[str], Variables], object]  # runs these words, with these variables


class Usage(NamedTuple):
    """How a tree uses one PCH. Of an object or a module, only its compile is known."""

    pch: str
    consumers: Callable[[], Sequence[CompileCommand]]  # slow: it reads the whole build graph
    flags_to_list_pch: Sequence[str]  # any: the compiler finds the PCH on the include path
    listing: Listing = "all"  # of the PCH's own compile
    flags_to_list_inputs: Sequence[str] = ()
    recorded: Compile | None = None  # the compile that made it, if that was logged
    built_at: float | None = None
    kind: Kind = "pch"

    @property
    def noun(self) -> str:
        return "PCH" if self.kind == "pch" else self.kind


class Overwritten(NamedTuple):
    doubt: str | None = None  # why the build's cache may not be cured
    is_the_builds: bool = False  # it is proven that the build reaches this cache by this key
    caveat: str | None = None  # what even a cure leaves undone
    keeps_it: bool = True  # it caches such a compile at all
    shared_keys: tuple[str, ...] = ()  # under which a shared store now serves the new one


class Launch(NamedTuple):
    """How a cache's settings have it start the compiler. Empty: as the command says."""

    compiler: str = ""
    search: str = ""  # in place of PATH
    prefix: tuple[str, ...] = ()


class Wasted(NamedTuple):
    """What recorded builds have lost their hits to."""

    reinstalls: bool  # of the very same compiler
    has_script_compiler: bool
    evicted: int  # compiles
    used_bytes: int  # by the week's builds


class Workload(NamedTuple):
    """What some compiles give a cache. It decides which loose settings can do harm."""

    flags: Collection[str]
    inputs: Collection[str] | None  # absolute; None if they are not known
    listings: Collection[Listing]
    is_script: bool  # a compiler is
    file_with_the_time: Callable[[], str | None]  # one of the project's that uses it; slow
    pch_source: str | None = None  # if it is the compile of a PCH
    assembles_files: bool = False


class Log(Protocol):
    """Reads a cache's log, in pieces of any size."""

    def feed(self, data: bytes) -> Iterator[Compile]: ...

    def flush(self) -> Iterator[Compile]:
        """The calls that are over, though the log has not said so."""

    def trouble(self) -> str | None:
        """Why some of what was fed could not be read."""


class Logs(Protocol):
    """How a cache tells of its compiles."""

    variables: Collection[str]  # that say where it logs
    suffix: str  # of the file in which it logs one call

    def configured(self, directory: str, variables: Variables, root: str | None = None) -> str:
        """Any file that the user has it log to, for a compile there. `root`'s owner is asked."""

    def open_shared(self) -> Log: ...

    def variables_for_calls(self, directory: str) -> Mapping[str, str]:
        """They have each call write a log there, and never fail for want of one."""

    def variables_for_a_gate(self, path: str) -> Mapping[str, str]:
        """They have each call append to this file, once its outputs are written."""

    def places_of_log(self, arguments: Sequence[str], cwd: str) -> Collection[str]:
        """Where the log of such a call is likely to lie, below the directory for all."""

    def call_in(self, log: bytes) -> Compile | None:
        """Of one call's log. None if it is not whole. Raises FormatError if it is of no use."""


class Calls(Protocol):
    """The calls of one step, for a cache whose log is of use only together with their processes."""

    variable: str  # names its settings file, which each call reads before all else
    dropped_variables: Collection[str]  # that it hides from the compiler
    remarks: dict[str, None]  # what would give a better record

    def settings_file(self, variables: Mapping[str, str]) -> str: ...

    def arrive(self, process: Descendant) -> Work | None:
        """Of any process that reads that file, and waits meanwhile. None: it compiles nothing."""

    def look(self) -> None:
        """Every so often."""

    def end(self, pid: int, status: int | None) -> Compile | None:
        """Of one that is followed, with its status if that is known. It names no file yet."""

    def close(self) -> None: ...


class Carrier(Protocol):
    """Keeps files of ours wherever the cache keeps its own. It moves none of the counters."""

    directory: str
    is_writable: bool
    has_remote: bool

    def fetch(self, key: str, limit: int) -> bytes | None:
        """From the remote store. Empty if it has nothing, and None if it does not answer."""

    def store(self, key: str, data: bytes) -> None:
        """In the remote store, if that takes it."""


class Breakage(NamedTuple):
    why: str
    past_it: Variables  # under which a compile works all the same
    how: str = ""  # in words, where the names of those would not tell


class NotThere(Exception):
    """A cache that was only suspected behind a launcher did not show itself."""


class Replay(Protocol):
    """Runs an artefact's compile command again, during a repair."""

    scratch: str
    # The hash of a file that the build's cache is known to have served, or else what an earlier
    # attempt gave to `note_entry`: that attempt may have overwritten the file.
    known_entry: str
    may_be_from_cache: bool  # nothing else explains why that one is wrong
    has_new_compiler: bool  # so the build's next key is not the recorded one
    fields: Set[Field]  # in which the wrong file is known to differ from the right one
    is_a_retry: bool  # the file is right already, so what was wrong with it is not known

    def run(self, command: str) -> str:
        """Run this shell command as a clean build would. Returns the hash of the new file."""

    def note_entry(self, entry: str) -> None:
        """Name the entry that has shown itself to be the build's, before it is overwritten."""

    def keep(self, has_builds_key: bool = False) -> None:
        """Say that the last file was really compiled, and whether its key proves its command."""

    def is_right(self) -> bool:
        """Whether the last file is proven right, though this repair did not compile it."""


class Overwriter:
    """Replaces one entry of a cache. This one stands for a command that uses none."""

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Around a whole repair. It stops any server that the repair starts."""
        return contextlib.nullcontext()

    def steps(self, usage: Usage) -> list[str]:
        """What `overwrite` would do, in words."""
        return []

    def overwrite(self, replay: Replay, usage: Usage) -> Overwritten:
        """Store a new result under the key of this command."""
        return Overwritten()


class Advisor:
    """The doctor's advice on a cache. This one stands for a cache whose settings are not known."""

    def __init__(self, command: CompileCommand) -> None:
        self._command = command

    def on_pchs(self, usage: Usage, project: Project) -> Iterable[Finding]:
        """Raises PchwatchError if it cannot tell."""
        launcher = launcher_of(self._command)
        raise PchwatchError(f"its command runs through {launcher}, whose settings cannot be read")

    def closing(self, hole: Hole, files: Sequence[str]) -> str | None:
        """The lines of a fix, or None if this cache lacks the hole. `files` are what it misses."""
        return ""

    def on_settings(self, work: Workload) -> Iterable[Finding]:
        """Each setting that can give a stale hit. Raises PchwatchError if it cannot tell."""
        return ()

    def on_hits(self, wasted: Wasted) -> Iterable[Finding]:
        return ()

    def changes_in(self, fix: str | None) -> tuple[Change, ...]:
        """Those lines of a fix of this cache's that change its own settings file."""
        return ()


class Cache:
    """One cache, as one compile command reaches it. The defaults promise nothing."""

    name: str
    may_start_server = False
    logs: Logs | None = None

    @classmethod
    def kept_variables(cls, names: Collection[str]) -> Collection[str]:
        """Of these names, the cache's own settings. The build record keeps them."""
        return ()

    @classmethod
    def new_calls(cls) -> Calls | None:
        """None if its `logs` tell all."""
        return None

    @classmethod
    def lookup_of(cls, call: Compile) -> Lookup:
        raise NotImplementedError

    @classmethod
    def drop_copies(cls, name: str, keys: Sequence[str]) -> bool:
        """Remove these entries from the local cache of that name. False: it held none."""
        return False

    def __init__(self, root: str, command: CompileCommand, program: str | None) -> None:
        """It is asked as the owner of the tree at `root`, or as ourselves if that is empty."""
        self.root = root
        self.command = command
        self.program = program

    @cached_property
    def overwriter(self) -> Overwriter:
        raise NotImplementedError

    @cached_property
    def advisor(self) -> Advisor:
        return Advisor(self.command)

    def carrier(self) -> Carrier | None:
        """None if receipts cannot travel with this cache."""
        return None

    def statistics(self) -> CacheStats | None:
        return None

    def counts(self) -> Counts | None:
        """None if they cannot be read."""
        return None

    def call_logs(self) -> str | None:
        """Where its settings have each call write a log already. Empty: beside the output.

        Raises PchwatchError if it is not to be asked for such logs.
        """
        return None

    def breakage(self, crashed: Compile | None, environment: Mapping[str, str]) -> Breakage | None:
        """With no `crashed` call to go by, it is tried out. None: it works, or nothing helps."""
        return None

    def is_set_up(self) -> bool:
        """Whether someone has made it ready for use, beyond installing it."""
        return False

    def own_gate(self) -> str:
        """The file that its settings have each call append to already, if any."""
        return ""

    def silent_refusal(self) -> Reason | None:
        """Why it looks no compile up, and so logs none."""
        return None

    def variables(self, mode: Mode) -> Variables:
        """What puts a compile in that mode. Empty if the cache has no such mode."""
        return {}

    def command_in(self, mode: Mode) -> str:
        return self.command.with_environment(self.variables(mode))

    def command_past_it(self) -> str:
        """One whose output is what a build with no cache makes."""
        past_it = {**self.variables("bypass"), **self.variables("overwrite")}
        return self.command.with_environment(past_it)

    def holds_pchs(self) -> bool:
        return True

    def launch(self) -> Launch:
        return Launch()

    def serve(self, arguments: Sequence[str], scratch: str, run: Runner) -> str | None:
        """Have it serve a compile with these arguments, but store nothing and count nothing.

        Returns the key of the entry. None: it holds none, or cannot be asked in this way.
        """
        return None

    def entry_by_text(self, arguments: Sequence[str], scratch: str, run: Runner) -> str:
        """Its key for the present preprocessed text. It compiles nothing. Empty: it has none."""
        return ""

    def path_rewriter(self, scratch: str, seen_below: str = "") -> Launcher | None:
        """A launcher that changes a compile as this cache does, but serves and keeps nothing.

        `seen_below`: the build's paths were rewritten in this directory, whatever is set here.
        """
        return None

    def overlooks_modules(self) -> bool:
        """Whether it may serve an importer again after the module has changed."""
        return True

    def key_omits(self, usage: Usage) -> bool:
        """Whether it serves the objects of an old PCH after the PCH has changed."""
        return False

    def key_covers_output(self) -> bool:
        """Whether the same compile has another key if its output is in another directory."""
        return "-gsplit-dwarf" in self.command.flat_arguments


def launcher_of(command: CompileCommand) -> str:
    return command.cache or [*command.wrappers, command.compiler][0]


def given(variables: Variables) -> Mapping[str, str]:
    return {name: value for name, value in variables.items() if value is not None}
