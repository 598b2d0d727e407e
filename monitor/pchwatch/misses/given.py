"""What each logged compile depended on: by its receipt, or else by its files as they are now."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from pchwatch.builds.base import Step, Tree, Unit
from pchwatch.model.misses import HASH_DIGITS, UNKNOWN_HASH, Given
from pchwatch.model.receipt import Held
from pchwatch.model.record import Origin
from pchwatch.receipts.asking import BASES, Asking, Logged, stamps_in
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import Stamp, hash_file, stamp_or_none
from pchwatch.util.memo import Memo

_MAX_HITS_INSPECTED = 200  # each takes a process, which costs as much as the hit


class Gathering:
    """Lives for one build."""

    def __init__(
        self,
        started_ns: int,
        origin_in: Callable[[str], Origin],
        hash_of: Callable[[str, Stamp], str],
    ) -> None:
        self._started_ns = started_ns
        self._origin_in = cache(origin_in)
        self._stamp = cache(stamp_or_none)
        self._asking = Asking(self._stamp, hash_of)
        self._items: dict[str, Memo[str, str]] = {}  # by directory, and as a compiler spelled them
        self._stamps: dict[str, Sequence[str]] = {}
        self._recent: dict[str, int] = {}  # the items that changed during the build, and when
        self._inspected = 0

    def by_receipt(self, tree: Tree, logged: Logged, held: Held) -> Given:
        """A cache may also be told to hash files that no compile reads."""
        given = held.with_inputs(self._asked(logged, float("inf")))
        extra = [self._item(tree, logged.call.cwd, each) for each in logged.lookup.extra_inputs]
        return given._replace(inputs=[*(given.inputs or ()), *extra]) if extra else given

    def by_files(self, tree: Tree, compiles: Sequence[Logged]) -> Iterator[tuple[Logged, Given]]:
        """In any order."""
        last = {each.entry.output: each for each in compiles}
        for unit, names in tree.listed([_unit_of(each) for each in last.values()]):
            each = last[unit.output]
            names = names or self._ask_the_cache(tree, each)
            yield each, self._given(tree, each, names, self._read_by(each))
        for each in compiles:  # one that the same step has done again
            if last[each.entry.output] is not each:
                yield each, self._given(tree, each, [], self._started_ns)._replace(made="")

    def _asked(self, logged: Logged, read_by: float) -> Given:
        return self._asking.given(logged, self._origin_in(logged.call.cwd), read_by)

    def _given(self, tree: Tree, logged: Logged, names: Sequence[str], read_by: int) -> Given:
        cwd, given = logged.call.cwd, self._asked(logged, read_by)
        if cwd not in self._items:
            self._items[cwd] = Memo(partial(self._item, tree, cwd))
        items = self._items[cwd]
        source = items[logged.entry.source]
        inputs = set(map(items.__getitem__, (*names, *logged.lookup.extra_inputs))) - {source, ""}
        late = {each for each in self._recent.keys() & inputs if self._recent[each] > read_by}
        inputs = inputs - late | {f"{UNKNOWN_HASH} {each.partition(' ')[2]}" for each in late}
        is_known = source and self._recent.get(source, 0) <= read_by
        source_hash = source.partition(" ")[0] if is_known else UNKNOWN_HASH
        return given._replace(
            entry=given.entry._replace(source_hash=source_hash),
            inputs=list(inputs) if names else None,
            stamps=self._stamps,
        )

    def _read_by(self, logged: Logged) -> int:
        """A file that has not changed since then is as the compile read it."""
        built = self._stamp(logged.entry.output)
        return built.mtime_ns if built else self._started_ns

    def _item(self, tree: Tree, cwd: str, name: str) -> str:
        """A file's hash, a space and its path. Empty for a PCH or a module."""
        path = os.path.normpath(os.path.join(cwd, name))
        if path.endswith(BASES):
            return ""
        real = os.path.join(cwd, name)  # `..` behind a symbolic link leads elsewhere
        found = self._stamp(real)
        if found is None or not os.path.isfile(real):
            return f"{UNKNOWN_HASH} {path}"
        try:
            item = f"{hash_file(real)[:HASH_DIGITS]} {path}"
        except OSError:
            return f"{UNKNOWN_HASH} {path}"
        if stamps := stamps_in(tree, real):
            self._stamps[path] = stamps
        if found.ctime_ns >= self._started_ns:
            self._recent[item] = found.ctime_ns
        return item

    def _ask_the_cache(self, tree: Tree, logged: Logged) -> list[str]:
        """For a compile that writes no depfile."""
        self._inspected += logged.call.result == "hit"
        if logged.call.result != "hit" or self._inspected <= _MAX_HITS_INSPECTED:
            with contextlib.suppress(PchwatchError, OSError):
                return logged.lookup.listed_inputs(tree.root)
        return []


def _unit_of(logged: Logged) -> Unit:
    call, output = logged.call, logged.entry.output
    depfile = os.path.join(call.cwd, call.depfile or f"{logged.spelled_output}.d")
    target = logged.spelled_output.removeprefix(f"{call.cwd}/")
    step = Step(output, target, "", None, (), depfile)
    return Unit(output, target, logged.entry.source, None, lambda: step)
