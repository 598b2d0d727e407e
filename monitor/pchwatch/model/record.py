"""The build record: what a build step really ran."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from pchwatch.model.evidence import DeepResult, Evidence
from pchwatch.model.stores import StoreUse

# unknown: the call was seen, but no log says whether it hit.
Result = Literal["hit", "miss", "uncacheable", "failed", "unknown"]
# A log has local times, and all time zones differ by a multiple of this.
ZONE_STEP_SECONDS = 900
_WRITTEN_AFTER_SECONDS = (
    0.02  # the end of a call's log, by which another program has changed a file
)

# What bears on a compile or on its key, apart from a cache's own settings. No others are kept.
COMPILE_VARIABLES = (
    *("LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "GCC_COLORS", "SOURCE_DATE_EPOCH"),
    *("PATH", "LD_LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "OBJC_INCLUDE_PATH"),
    *("OBJCPLUS_INCLUDE_PATH", "SDKROOT", "MACOSX_DEPLOYMENT_TARGET", "INCLUDE", "CL", "_CL_"),
    *("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"),
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS"),
)


class Compile(NamedTuple):
    """One call of a compiler cache, as its log tells it. The ledger stores it by position."""

    cache: str
    version: str
    started_at: float  # by a clock in the build's own time zone
    seconds: float
    cwd: str
    words: Sequence[str]  # from the cache's own name on
    is_exact: bool  # if not, a word that held a space has been split
    source: str
    output: str  # as the command names it
    result: Result
    events: Sequence[str]  # the cache's own words for what it did
    key: str  # under which the cache looks for this command's results
    entry: str  # the key of the result
    settings: Mapping[str, Sequence[str]]  # those that were set: name -> origin, value
    variables: Mapping[str, str]  # that give a compile the same settings and directory
    depfile: str = ""
    pch: str = ""  # that the cache saw it use
    notes: Sequence[str] = ()  # the cache's remarks on why it did not serve or keep a result
    files: Sequence[str] = ()  # in the local store, for `key` and `entry`
    stores: Sequence[StoreUse] = ()
    is_reordered: bool = False  # the cache may hand the compiler its options in another order
    has_crashed: bool = False  # it has failed by an error of the cache's own
    is_in_doubt: bool = False  # its log may be that of another call, and it a hit

    @property
    def own_seconds(self) -> float:
        """Without its waits for remote stores."""
        return max(0, self.seconds - sum(each.seconds for each in self.stores))

    @property
    def counted_by(self) -> str:
        """The server or the directory whose totals it has moved."""
        return (self.settings.get("server") or self.settings.get("cache_dir") or ("", ""))[1]

    @property
    def may_be_a_hit(self) -> bool:
        return self.result in ("hit", "unknown") or self.is_in_doubt

    @property
    def standing(self) -> Result:
        """What the cache may have compiled otherwise is trusted no more than a hit."""
        is_otherwise = self.is_reordered and self.result == "miss"
        return "hit" if is_otherwise or self.may_be_a_hit else self.result

    def start_by_clock_of(self, output_mtime_ns: int) -> float:
        """In nanoseconds. Its output shows by how much the build's time zone is off ours."""
        zone = (output_mtime_ns / 1e9 - self.started_at - self.seconds) / ZONE_STEP_SECONDS
        return (self.started_at + round(zone) * ZONE_STEP_SECONDS) * 1e9

    def has_written(self, output_mtime_ns: int) -> bool:
        """Whether an output of this time is still as the call left it."""
        since_start = (output_mtime_ns - self.start_by_clock_of(output_mtime_ns)) / 1e9
        return since_start <= self.seconds + _WRITTEN_AFTER_SECONDS


class Origin(NamedTuple):
    """How one PCH came to be. The ledger stores it by position."""

    version: str  # of the file that was made. Empty: this step found the PCH there already
    variables: Mapping[str, str] | None  # the kept ones of the build; None if they are not known
    compile: Compile | None = None
    tool: str | None = None  # the program of the build system
    tool_arguments: Sequence[str] = ()  # that bear on its commands, such as make's variables
    # Only where the build system does not say who uses the PCH:
    users: Sequence[str] = ()  # the objects that the same build compiled after it
    user_commands: Sequence[Sequence[str]] = ()  # a few of their commands: directory, then words


class Made(NamedTuple):
    """One step's work in one tree. An object whose mtime lies between the two times is its own."""

    first_ns: int
    last_ns: int
    build: float  # names the step's compiles in the ledger
    origin: Origin  # with no compile
    results: Mapping[str, str]  # of the logged compiles, by the path of the output

    @property
    def is_a_repair(self) -> bool:
        """A repaired object is on record as the work of a step of no length."""
        return self.first_ns == self.last_ns


class Proof(NamedTuple):
    """The last word on an object or a module.

    compiled: the build's own compiler made it. mended: it is right, but the cache may not be.
    vouched: a receipt matches it, and `hash` is the digest by which that knows it.
    """

    outcome: Literal["compiled", "vouched", "right", "mended", "wrong", "unknown"]
    at: float
    version: str  # of the file
    hash: str
    surroundings: str  # a hash of what bears on it, but is in no list of its inputs
    unlisted: Sequence[str] = ()  # files that the proof saw it read. They are among those
    why: str = ""  # it is unknown


class Doubt(NamedTuple):
    """What is left of a repair that was not proven a cure."""

    why: str  # empty: no repair made this file, but one has found the build's entry
    known_entry: str  # by which a repair knows the build's cache


class Sighting(NamedTuple):
    """A PCH as it goes on record."""

    evidence: Evidence
    hashes: Sequence[str]  # of its inputs


class Recalled(NamedTuple):
    """What is on record of a PCH's very bytes."""

    proof: DeepResult | None = None  # with the same inputs
    other_hashes: Sequence[str] | None = None  # how those of other inputs began, if it had others
