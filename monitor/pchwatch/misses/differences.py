"""How a compile differs from the one that a cache was given earlier. There is no I/O here."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import chain

from pchwatch.caches.lookup import Lookup, Moved
from pchwatch.misses import wording
from pchwatch.misses.moves import Moves
from pchwatch.model.misses import UNKNOWN_HASH, Entry, Given, Reason
from pchwatch.system.paths import is_system
from pchwatch.util.files import is_within
from pchwatch.util.masking import masked_flag, masked_value
from pchwatch.util.text import printable

_ORDER = "# have the build system give its flags in the same order each time"
_SAME_COMPILER = "# use the same build of the compiler on both machines"
_ON_BOTH = "# on both machines:"


class Differences:
    def __init__(self, old: Given, new: Given, lookup: Lookup, moves: Moves) -> None:
        self.old, self.new, self._lookup, self._moved = old, new, lookup, moves
        # The key covers the command, so under the same key no change to that can matter.
        self._has_other_key = not new.entry.key or old.entry.key != new.entry.key
        # Two machines can be made alike, whereas a change over time is paid for once.
        self._is_elsewhere = bool(old.whose and old.whose.is_elsewhere)

    @property
    def is_edited(self) -> bool:
        return any(self.of_the_source()) or not all(map(self.can_be_helped, self.changed_headers))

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

    def can_be_helped(self, header: str) -> bool:
        return self._is_the_machines(header) or self._stamp_change(header) is not None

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
            fix = _SAME_COMPILER if self._is_elsewhere else None
            fix = fix and f"{fix}\n{self._fix_for_its_time()}".strip()
            yield Reason("compiler-changed", detail, bool(fix), fix, detail)
        elif _is_another_time(old.mtime, new.mtime) and self._lookup.keys_by_compiler_time():
            now, then = wording.when(new.mtime), wording.when(old.mtime)
            times = f"its time {now} was {'another in that second' if now == then else then}"
            detail = f"the same compiler {new.compiler} was installed again: {times}"
            yield Reason("compiler-changed", detail, True, self._fix_for_its_time(), new.compiler)

    def of_a_header(self, header: str) -> Reason:
        name = self.name(header)
        if self._is_the_machines(header):
            fix = printable(f"# install the same version of what provides {name} on both machines")
            return Reason("header-changed", f"{name} differs", True, fix, name, name)
        if (change := self._stamp_change(header)) is None:
            return Reason("header-changed", f"{name} changed", subject=name, header=name)
        fix = printable(f"# move the stamp from {name} {wording.MOVE_IT}")
        return Reason(
            "header-changed", f"a stamp in {name} changed: {change}", True, fix, name, name
        )

    def of_the_settings(self) -> Iterator[Reason]:
        return (each for each in self._of_all_settings() if not self._is_lesser(each))

    def of_lesser_settings(self) -> Iterator[Reason]:
        """Two machines may well differ in these and still share their results."""
        return filter(self._is_lesser, self._of_all_settings())

    def _is_lesser(self, setting: Reason) -> bool:
        return self._is_elsewhere and self._lookup.is_seldom_keyed(setting.subject)

    def _of_all_settings(self) -> Iterator[Reason]:
        old = {"cache_dir": self.old.entry.cache, **self.old.toolchain.keyed}
        new = {"cache_dir": self.new.entry.cache, **self.new.toolchain.keyed}
        for name in new if self._has_other_key else ["cache_dir"]:
            before = old.get(name, new[name])
            if before != new[name] and (name == "cache_dir" or self._moved[before] != new[name]):
                was, now = (masked_value(name, each) or "not set" for each in (before, new[name]))
                detail = f"{name} is {now}, and was {was}"
                detail = f"{name} changed" if was == now else detail
                fix = self._lookup.fix_for_a_setting(name, was)
                if self._is_elsewhere:
                    fix = self._lookup.fix_to_match(name, masked_value(name, self._moved[before]))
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
        before = {wording.name_of(each): each for each in gone}
        pairs = [(before.pop(wording.name_of(each), None), each) for each in come]
        dropped = [each for each in gone if each not in dict(pairs)]
        words = [wording.flag_change(*pair) for pair in pairs]
        words += [f"{masked_flag(each)} is gone" for each in dropped]
        names = " ".join(
            dict.fromkeys(wording.name_of(masked_flag(each)) for each in come + dropped)
        )
        is_stamp = not dropped and all(was and wording.is_stamp(was, now) for was, now in pairs)
        fix = printable(f"# move {names} {wording.MOVE_IT}") if is_stamp else None
        if self._is_elsewhere and not is_stamp:
            steps = [
                wording.flag_fix(*pair) for pair in (*pairs, *((each, None) for each in dropped))
            ]
            fix = "\n".join(printable(f"# in the compile flags here, {each}") for each in steps)
        yield Reason("flags-changed", wording.some_of(words), bool(fix), fix, names)

    def of_the_paths(self, has_pchs: bool) -> Iterator[Reason]:
        old, new, lookup = self.old, self.new, self._lookup
        if not self._has_other_key or not self._moved.of_the_checkout:
            return
        kept, (before, after) = set(new.flags), next(iter(self._moved.of_the_checkout.items()))
        packages = self._moved.of_packages
        own = (each for each in old.flags if not any(place in each for place in packages))
        moved = [self._moved[each] for each in own if each not in kept]
        unrewritten = [each for each in moved if each in kept and not lookup.rewrites(after, each)]
        is_keyed = old.entry.cwd != new.entry.cwd and lookup.keys_by_directory(new.flags)
        if not (unrewritten or is_keyed or old.spelled != new.spelled):
            return
        what = "checkout" if old.entry.source != new.entry.source else "build directory"
        detail = f"the {what} {after} was {before}"
        lines = [self._fix_for_the_move(before, after, has_pchs)]
        if stubborn := [each for each in unrewritten if each.startswith(("-D", "/D"))]:
            detail += f", and {masked_flag(stubborn[0])} holds that path"
            lines.append(printable(f"# and move {wording.name_of(stubborn[0])} {wording.MOVE_IT}"))
        yield Reason("path-changed", detail, True, "\n".join(lines), after)

    def of_the_packages(self) -> Iterator[Reason]:
        for before, after in (
            list(self._moved.of_packages.items())[:1] if self._has_other_key else ()
        ):
            detail = f"the directory of headers {after} was {before}"
            yield Reason("path-changed", detail, True, wording.fix_for_a_package(after), "packages")

    def of_the_time(self, is_last_resort: bool = False) -> Iterator[Reason]:
        """As a last resort, any mention of such a macro in the project's own files counts."""
        read = (each.partition(" ")[2] for each in self.new.inputs or ())
        own = chain([self.new.entry.source], (each for each in read if not is_system(each)))
        if found := self._lookup.time_macro(own if is_last_resort else ()):
            name = self.name(os.path.join(self.new.entry.cwd, found[1]))
            fix = self._lookup.fix_for_the_time(found[0], name)
            header = name if found[1] not in (self.new.spelled, self.new.entry.source) else None
            yield Reason("time-macro", f"{name} uses {found[0]}", True, fix, name, header)

    def of_the_search(self) -> Iterator[Reason]:
        """Another set of headers is a cause only where no flag or edit has brought it about."""
        old, new = self._inputs
        are_alike = self.old.is_exact == self.new.is_exact
        gone = sorted(old.keys() - new.keys()) if self.old.is_exact or are_alike else []
        come = sorted(new.keys() - old.keys()) if self.new.is_exact or are_alike else []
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

    def _is_the_machines(self, header: str) -> bool:
        """Whether it is no part of the checkout, and may differ from one machine to the next."""
        top = os.path.commonpath([self.new.entry.source, self.new.entry.cwd])
        return self._is_elsewhere and (is_system(header) or not is_within(header, top))

    def _fix_for_its_time(self) -> str:
        if not self._lookup.keys_by_compiler_time():
            return ""
        fix = self._lookup.fix_for_a_reinstall(self.new.toolchain.is_script)
        return f"{_ON_BOTH}\n{fix}" if self._is_elsewhere else fix

    def _fix_for_the_move(self, before: str, after: str, has_pchs: bool) -> str:
        old, new = self.old.entry, self.new.entry
        theirs, ours = (os.path.commonpath([at, e.cwd]) for at, e in ((before, old), (after, new)))
        move = Moved(os.path.commonpath([theirs, ours]), ours, has_pchs, self.new.flags)
        if self._is_elsewhere:
            is_set = self.old.toolchain.keyed.get("base_dir")
            move = move._replace(top=ours, their_top=None if is_set else theirs)
        lines = [self._lookup.fix_for_a_move(move)]
        if os.path.relpath(old.source, old.cwd) != os.path.relpath(new.source, new.cwd):
            place = os.path.normpath(os.path.join(after, os.path.relpath(old.cwd, before)))
            if self._is_elsewhere and old.source != new.source and not has_pchs:
                lines.append(printable(f"# and build in {place}, to have the same relative paths"))
        return "\n".join(lines)

    @cached_property
    def _inputs(self) -> tuple[Mapping[str, str], Mapping[str, str]]:
        """The hashes, by path, that only the earlier compile has, and that only the later has."""
        if self.old.inputs is None or self.new.inputs is None:
            return {}, {}
        moved = map(self._moved.__getitem__, self.old.inputs) if self._moved.has_any else None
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
        return (
            wording.some_of([wording.stamp_change(was, now) for was, now in pairs if was != now])
            or None
        )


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


def _is_another_time(one: float, other: float) -> bool:
    """ccache's key holds fractions of a second, but what ledger 4 recorded does not."""
    return min(one, other) not in (max(one, other), int(max(one, other)))
