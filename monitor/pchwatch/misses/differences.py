"""How a compile differs from the one that a cache was given earlier. There is no I/O here."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

from pchwatch.caches.lookup import Lookup
from pchwatch.formats import stamps
from pchwatch.misses.earlier import Moves
from pchwatch.model.misses import UNKNOWN_HASH, Entry, Given, Reason
from pchwatch.system.paths import is_system
from pchwatch.util.masking import MASK, masked_flag, masked_value
from pchwatch.util.text import printable

_SHOWN = 3  # flags or stamps in one detail
_ORDER = "# have the build system give its flags in the same order each time"
_MOVE_IT = "into one small source of its own, or give it the same value in every build"


class Relocator(dict[str, str]):
    """From an earlier input to the same one now. Compiles that moved alike share it."""

    def __init__(self, moves: Moves) -> None:
        self._moves = moves

    def __missing__(self, item: str) -> str:
        self[item] = moved = self._moves.applied(item)
        return moved


class Differences:
    def __init__(
        self, old: Given, new: Given, lookup: Lookup, relocators: dict[object, Relocator]
    ) -> None:
        self.old, self.new, self._lookup = old, new, lookup
        self._moves = moves = Moves(old.entry, new.entry)
        key = (*moves.found.items(), old.entry.cwd, new.entry.cwd)
        self._moved = relocators.setdefault(key, Relocator(moves))
        # The key covers the command, so under the same key no change to that can matter.
        self._has_other_key = not new.entry.key or old.entry.key != new.entry.key

    @cached_property
    def changed_headers(self) -> list[str]:
        """Those that both compiles read, with other contents."""
        return sorted(self._inputs[0].keys() & self._inputs[1].keys() - self._unknown)

    @cached_property
    def changed_bases(self) -> list[str]:
        before = {self._moved[path]: value for path, value in self.old.bases.items()}
        return [
            path
            for path, value in self.new.bases.items()
            if before.get(path, value) != value and UNKNOWN_HASH not in (before[path], value)
        ]

    def is_stamped(self, header: str) -> bool:
        return self._stamp_change(header) is not None

    def of_the_source(self) -> Iterator[Reason]:
        hashes = (self.old.entry.source_hash, self.new.entry.source_hash)
        if hashes[0] != hashes[1] and UNKNOWN_HASH not in hashes:
            yield Reason("source-changed", f"{self.name(self.new.entry.source)} changed")

    def of_the_compiler(self) -> Iterator[Reason]:
        old, new = self.old.toolchain, self.new.toolchain
        if not self._has_other_key or not old.content or not new.content:
            return
        is_renamed = os.path.basename(old.compiler) != os.path.basename(new.compiler)
        if is_renamed or old.content != new.content:
            was = "another program" if old.compiler == new.compiler else old.compiler
            detail = f"the compiler {new.compiler} was {was}"
            yield Reason("compiler-changed", detail, subject=detail)
        elif old.mtime != new.mtime and self._lookup.keys_by_compiler_time():
            times = f"its time {_when(new.mtime)} was {_when(old.mtime)}"
            detail = f"the same compiler {new.compiler} was installed again: {times}"
            fix = self._lookup.fix_for_a_reinstall(new.is_script)
            yield Reason("compiler-changed", detail, True, fix, new.compiler)

    def of_a_header(self, header: str) -> Reason:
        name = self.name(header)
        if (change := self._stamp_change(header)) is None:
            return Reason("header-changed", f"{name} changed", subject=name, header=name)
        fix = printable(f"# move the stamp from {name} {_MOVE_IT}")
        return Reason(
            "header-changed", f"a stamp in {name} changed: {change}", True, fix, name, name
        )

    def of_the_settings(self) -> Iterator[Reason]:
        old = {"cache_dir": self.old.entry.cache, **self.old.toolchain.keyed}
        new = {"cache_dir": self.new.entry.cache, **self.new.toolchain.keyed}
        for name in new if self._has_other_key else ["cache_dir"]:
            before = old.get(name, new[name])
            if before != new[name] and (name == "cache_dir" or self._moved[before] != new[name]):
                was, now = (masked_value(name, each) or "not set" for each in (before, new[name]))
                detail = f"{name} is {now}, and was {was}"
                detail = f"{name} changed" if was == now else detail
                fix = self._lookup.fix_for_a_setting(name, was)
                yield Reason("settings-changed", detail, bool(fix), fix, name)

    def of_the_flags(self) -> Iterator[Reason]:
        if not self._has_other_key or self.old.flags == self.new.flags:
            return
        new, kept = self.new.flags, set(self.new.flags)
        old = [each if each in kept else self._moved[each] for each in self.old.flags]
        if old == list(new):
            return
        gone, come = list(Counter(old) - Counter(new)), list(Counter(new) - Counter(old))
        if not gone and not come:
            swapped = next(pair for pair in zip(old, new, strict=True) if pair[0] != pair[1])
            was, now = map(masked_flag, swapped)
            yield Reason("flags-changed", f"{now} stands where {was} was", True, _ORDER, "order")
            return
        before = {_name_of(each): each for each in gone}
        pairs = [(before.pop(_name_of(each), None), each) for each in come]
        dropped = [each for each in gone if each not in dict(pairs)]
        words = [_flag_change(*pair) for pair in pairs]
        words += [f"{masked_flag(each)} is gone" for each in dropped]
        names = " ".join(dict.fromkeys(_name_of(masked_flag(each)) for each in come + dropped))
        is_stamp = not dropped and all(was and _is_stamp(was, now) for was, now in pairs)
        fix = printable(f"# move {names} {_MOVE_IT}") if is_stamp else None
        yield Reason("flags-changed", _some_of(words), is_stamp, fix, names)

    def of_the_paths(self, has_pchs: bool) -> Iterator[Reason]:
        old, new, lookup = self.old, self.new, self._lookup
        if not self._has_other_key or not self._moves.found:
            return
        kept, (before, after) = set(new.flags), next(iter(self._moves.found.items()))
        moved = [self._moved[each] for each in old.flags if each not in kept]
        unrewritten = [each for each in moved if each in kept and not lookup.rewrites(after, each)]
        is_keyed = old.entry.cwd != new.entry.cwd and lookup.keys_by_directory(new.flags)
        if not (unrewritten or is_keyed or old.spelled != new.spelled):
            return
        what = "checkout" if old.entry.source != new.entry.source else "build directory"
        detail = f"the {what} {after} was {before}"
        places = [old.entry.source, new.entry.source, old.entry.cwd, new.entry.cwd]
        lines = [lookup.fix_for_a_move(os.path.commonpath(places), new.flags, has_pchs)]
        if stubborn := [each for each in unrewritten if each.startswith(("-D", "/D"))]:
            detail += f", and {masked_flag(stubborn[0])} holds that path"
            lines.append(printable(f"# and move {_name_of(stubborn[0])} {_MOVE_IT}"))
        yield Reason("path-changed", detail, True, "\n".join(lines), after)

    def of_the_time(self) -> Iterator[Reason]:
        if found := self._lookup.time_macro():
            name = self.name(os.path.join(self.new.entry.cwd, found[1]))
            fix = printable(f"# take {found[0]} out of {name}, or set SOURCE_DATE_EPOCH")
            header = name if found[1] != self.new.spelled else None
            yield Reason("time-macro", f"{name} uses {found[0]}", True, fix, name, header)

    def of_the_search(self) -> Iterator[Reason]:
        """Another set of headers is a cause only where no flag or edit has brought it about."""
        old, new = self._inputs
        gone = sorted(old.keys() - new.keys()) if self.old.is_exact else []
        come = sorted(new.keys() - old.keys()) if self.new.is_exact else []
        for path, how in [*((e, "now") for e in come), *((e, "no longer") for e in gone)][:1]:
            name = self.name(path)
            yield Reason("header-changed", f"{name} is {how} read", subject=name, header=name)

    def unexplained(self) -> Reason:
        if self._unknown or UNKNOWN_HASH in (
            self.old.entry.source_hash,
            self.new.entry.source_hash,
        ):
            detail = "an input changed while one of the two builds ran"
        elif self.old.inputs is None or self.new.inputs is None:
            detail = "the headers that it reads are not known"
        else:
            detail = "nothing that is recorded of it has changed"
        return Reason("unexplained", detail, subject=detail)

    def name(self, path: str) -> str:
        return short_name(path, self.new.entry)

    @cached_property
    def _inputs(self) -> tuple[Mapping[str, str], Mapping[str, str]]:
        """The hashes, by path, that only the earlier compile has, and that only the later has."""
        if self.old.inputs is None or self.new.inputs is None:
            return {}, {}
        moved = map(self._moved.__getitem__, self.old.inputs) if self._moves.found else None
        old, new = set(moved or self.old.inputs), set(self.new.inputs)
        return _by_path(old - new), _by_path(new - old)

    @cached_property
    def _unknown(self) -> set[str]:
        return {p for side in self._inputs for p, value in side.items() if value == UNKNOWN_HASH}

    def _stamp_change(self, header: str) -> str | None:
        if not (new := self.new.stamps.get(header)):
            return None
        old = next((each for p, each in self.old.stamps.items() if self._moved[p] == header), [""])
        if old[0] != new[0]:
            return None
        pairs = zip(old[1:], new[1:], strict=False)
        return _some_of([_stamp_change(was, now) for was, now in pairs if was != now]) or None


def short_name(path: str, entry: Entry) -> str:
    """From the directory above the sources and the build, so that a move does not change it."""
    return _short_name(path, entry.source.rpartition("/")[0] or "/", entry.cwd)


@lru_cache(maxsize=1024)
def _short_name(path: str, sources: str, cwd: str) -> str:
    path = os.path.normpath(path)
    top = os.path.commonpath([path, sources, cwd])
    return path if top == "/" or is_system(path) else os.path.relpath(path, top)


def _by_path(inputs: set[str]) -> dict[str, str]:
    return {path: value for value, _, path in (each.partition(" ") for each in inputs)}


def _name_of(flag: str) -> str:
    return found[0] if (found := re.match(r"-O|[^=]*", flag)) else flag


def _flag_change(was: str | None, now: str) -> str:
    now = masked_flag(now)
    if was is None:
        return f"{now} is new"
    was = masked_flag(was)
    if was == now:
        return f"{_name_of(now)} changed"
    return f"{now} was {was.partition('=')[2] or was}"


def _stamp_change(was: str, now: str) -> str:
    """Their names were weighed when they were recorded, but for those of a ledger of version 4."""
    shown = [masked_value("revision", each) for each in (now, was)]
    return "its value is not shown" if MASK in shown else " was ".join(shown)


def _is_stamp(was: str, now: str) -> bool:
    return stamps.split(os.fsencode(was))[0] == stamps.split(os.fsencode(now))[0]


def _some_of(changes: Sequence[str]) -> str:
    more = len(changes) - _SHOWN
    return "; ".join(changes[:_SHOWN]) + f"; and {more} more" * (more > 0)


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
