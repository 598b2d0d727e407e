"""Lost hits: what a cache was given for a compile, and why a later compile did not hit."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from pchwatch.model.stores import StoreUse, by_store, report_on
from pchwatch.util.text import in_bytes, in_minutes, in_seconds, plural

CauseId = Literal[
    "source-changed",
    "header-changed",
    "first-seen",
    "flags-changed",
    "compiler-changed",
    "path-changed",
    "settings-changed",
    "time-macro",
    "pch-changed",
    "evicted",
    "remote-error",
    "uncacheable",
    "unexplained",
]
CAUSES: tuple[CauseId, ...] = get_args(CauseId)
RESULTS = ("hit", "miss", "uncacheable")
REPORTED_WAYS = ("compile", "receipt", "proof")  # of verifying a file
NOT_USED = "no compile went through"  # how the detail of that cause begins
_OTHERS = " (and others like it)"
HASH_DIGITS = 16  # of a hash: enough to tell that a file changed
UNKNOWN_HASH = "?"  # of a file that changed after the compile had read it


class Reason(NamedTuple):
    """Why one compile did not hit. The ledger stores it by position."""

    id: CauseId
    detail: str
    avoidable: bool = False
    fix: str | None = None  # shell lines; what a person has to edit is a comment
    subject: str = ""  # compiles with one id and one subject have one root cause
    header: str | None = None  # at the root of it
    compared_with: str | None = None  # whose compile, if a receipt has told of it
    option: str | None = None  # that the cache does not support


class Cause(NamedTuple):
    """Compiles with one root cause. The ledger stores it by position."""

    id: CauseId
    count: int  # type: ignore[assignment]
    seconds: float
    avoidable: bool
    detail: str
    fix: str | None
    header: str | None = None
    compared_with: str | None = None

    @property
    def cost_in_words(self) -> str:
        return f"{plural(self.count, 'compile')}, {in_seconds(self.seconds)}"


class Losses(NamedTuple):
    """One build's compiles. The ledger stores it by position."""

    hits: int = 0
    misses: int = 0
    uncacheable: int = 0
    causes: Sequence[Cause] = ()  # the costliest first
    against: int | None = None  # the build with which most were compared
    notes: Sequence[str] = ()  # what cannot be known, or is left out
    stores: Sequence[StoreUse] = ()

    @property
    def compiles(self) -> int:
        return self.hits + self.misses + self.uncacheable

    @property
    def costliest_avoidable(self) -> Cause | None:
        return next((each for each in self.causes if each.avoidable), None)


class Gains(NamedTuple):
    """What one run of a step has had from its cache."""

    verified: Mapping[str, int] = {}  # files, by the way
    seconds_saved: float = 0.0
    compile_seconds: float = 0.0  # that the compile of a hit takes on average. 0: it is not known
    unverified: int = 0


class Entry(NamedTuple):
    """A compile's result in a cache: enough to find the earlier one that it is compared with."""

    cache: str  # its directory
    key: str  # covers the command and the source
    result_key: str
    cwd: str
    source: str  # absolute, like the output
    output: str
    source_hash: str = UNKNOWN_HASH
    flags_hash: str = ""
    build: int = 0  # the last that used it


class Toolchain(NamedTuple):
    """What many compiles share. The ledger stores it by position."""

    compiler: str = ""  # as it was called
    content: str = ""  # its hash
    mtime: float = 0.0
    is_script: bool = False
    keyed: Mapping[str, str] = {}  # the settings and variables that the cache's key covers


class Whose(NamedTuple):
    """The compile of a receipt."""

    machine: str
    job: str
    at: float
    stores: Sequence[str]  # the remote ones that held its result
    is_elsewhere: bool  # what differs there is a matter of set-up, and no change over time

    @property
    def in_words(self) -> str:
        when = in_minutes(self.at)
        return f"{f'the job {self.job}' if self.job else 'a build'} on {self.machine} at {when}"


class Given(NamedTuple):
    """All that is known of what a compile depended on."""

    entry: Entry
    toolchain: Toolchain
    spelled: str  # the source, as the cache took it
    flags: Sequence[str]  # each with its value, and none that names an output
    inputs: Sequence[str] | None  # each a hash, a space and a path. None: they were not listed
    stamps: Mapping[str, Sequence[str]]  # by path: the hash of all but its stamps, then those
    bases: Mapping[str, str]  # the hash of each PCH and module that it used
    made: str = ""  # the hash of the PCH or module that it made
    why: Reason | None = None  # that one differs from the one before
    is_exact: bool = True  # if not, `inputs` may also hold files that it did not read
    whose: Whose | None = None  # None: a build that this ledger has recorded


class CacheSize(NamedTuple):
    cache: str
    used_bytes: int  # by the distinct results of the builds in question
    limit_bytes: int | None
    evicted: int  # compiles that missed a result which it had held

    @property
    def in_words(self) -> str:
        dropped = plural(self.evicted, "wanted result")
        return (
            f"This week's builds use {in_bytes(self.used_bytes)} of a cache that may hold "
            f"{in_bytes(self.limit_bytes or 0)}. It has dropped {dropped}."
        )

    @property
    def is_large_enough(self) -> bool | None:
        """None: it dropped results although they fit, or they do not fit and it dropped none."""
        # A cache that is full cleans itself down to about this share.
        fits = not self.limit_bytes or self.used_bytes <= 0.8 * self.limit_bytes
        return fits if fits != bool(self.evicted) else None


def grouped(lost: Iterable[tuple[Reason, float]]) -> list[Cause]:
    """By root cause, from each compile's reason and seconds."""
    times: dict[Reason, list[float]] = {}
    for reason, seconds in lost:
        times.setdefault(reason, []).append(seconds)
    subjects = {
        Cause(
            e.id, len(each), sum(each), e.avoidable, e.detail, e.fix, e.header, e.compared_with
        ): e.subject
        for e, each in times.items()
    }
    return merged(subjects, lambda each: (each.id, each.avoidable, subjects[each]))


def costliest_first(causes: Iterable[Cause]) -> list[Cause]:
    return sorted(causes, key=lambda each: (-each.seconds, -each.count, each.detail))


def merged(causes: Iterable[Cause], key: Callable[[Cause], Hashable]) -> list[Cause]:
    """A group takes the words of its costliest part."""
    groups: dict[Hashable, list[Cause]] = {}
    for each in costliest_first(causes):
        groups.setdefault(key(each), []).append(each)
    return costliest_first(
        first._replace(
            count=first.count + sum(each.count for each in others),
            seconds=round(first.seconds + sum(each.seconds for each in others), 3),
            detail=first.detail.removesuffix(_OTHERS) + _OTHERS if differ else first.detail,
        )
        for first, *others in groups.values()
        for differ in [any(each.detail != first.detail for each in others)]
    )


def totals_in_words(losses: Losses) -> str:
    misses = f"{losses.misses} {'miss' if losses.misses == 1 else 'misses'}"
    refused = f", {losses.uncacheable} uncacheable" * bool(losses.uncacheable)
    remote = sum(each.hits for each in losses.stores)
    where = f" ({losses.hits - remote} local, {remote} remote)" if remote else ""
    return f"{plural(losses.hits, 'hit')}{where}, {misses}{refused}"


def in_one_line(losses: Losses) -> str:
    if not losses.compiles:
        return "; ".join(losses.notes)
    worst = losses.costliest_avoidable
    cause = f"; costliest avoidable cause: {worst.detail} ({worst.cost_in_words})" if worst else ""
    return f"cache: {totals_in_words(losses)}{cause}"


def added(parts: Sequence[Losses]) -> Losses:
    """Of several builds, or of several caches in one build."""
    causes = (each for part in parts for each in part.causes)
    against = Counter(each.against for each in parts if each.against)
    return Losses(
        sum(each.hits for each in parts),
        sum(each.misses for each in parts),
        sum(each.uncacheable for each in parts),
        merged(causes, lambda each: (each.id, each.detail)),
        max(against, key=against.__getitem__, default=None),
        list(dict.fromkeys(note for each in parts for note in each.notes)),
        by_store(use for each in parts for use in each.stores),
    )


class Counts(NamedTuple):
    """A cache's running totals. The ledger stores it by position."""

    name: str  # of its server or its directory
    hits: int = 0
    misses: int = 0
    miss_seconds: float = 0.0
    errors: int = 0
    refusals: Mapping[str, int] = {}  # compiles that it did not look up, by its own word for why
    apart: Mapping[str, int] = {}  # those of Rust, by their result. The others leave them out

    def since(self, before: "Counts") -> "Counts":
        if self.hits < before.hits or self.misses < before.misses:
            return self  # they have started again from zero
        return Counts(
            self.name,
            self.hits - before.hits,
            self.misses - before.misses,
            round(max(0, self.miss_seconds - before.miss_seconds), 3),
            max(0, self.errors - before.errors),
            Counter(self.refusals) - Counter(before.refusals),
            Counter(self.apart) - Counter(before.apart),
        )


def as_report(losses: Losses) -> dict[str, Any]:
    return {
        "compiles": losses.compiles,
        "hits": losses.hits,
        "misses": losses.misses,
        "uncacheable": losses.uncacheable,
        "causes": [each._asdict() for each in losses.causes],
        "notes": losses.notes,
        "stores": list(map(report_on, losses.stores)),
    }
