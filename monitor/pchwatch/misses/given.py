"""Note what each logged compile depended on, while its files are still there."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from pchwatch.builds import toolchain
from pchwatch.builds.base import Step, Tree, Unit
from pchwatch.builds.recorded import as_recorded, inherited_from, pch_made_by
from pchwatch.caches.lookup import Lookup
from pchwatch.compilers import registry as compilers
from pchwatch.formats import stamps
from pchwatch.model.command import CompileCommand, Modules
from pchwatch.model.misses import UNKNOWN_HASH, Entry, Given, Toolchain
from pchwatch.model.receipt import Held
from pchwatch.model.record import Compile, Origin
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import Stamp, hash_file, hash_words, read_at_most, stamp_or_none

_DIGITS = 16  # of a hash: enough to tell that a file changed
_MAX_STAMPED_BYTES = 16 << 10  # a larger header is a table, in which anything may look like one
_MAY_BE_STAMPED = r"(?i)(?:version|build|stamp|revision|git|config)[^/]*$"
_BASES = (".gch", ".pch", ".pcm", ".gcm")
_MAX_HITS_INSPECTED = 200  # each takes a process, which costs as much as the hit
_SOURCE, _OUTPUT = "<source>", "<output>"


class Logged(NamedTuple):
    call: Compile
    lookup: Lookup
    entry: Entry
    spelled_output: str

    @property
    def settings_key(self) -> str:
        return repr(self.call.settings)

    @property
    def may_be_a_base(self) -> bool:
        """Whether it may make a PCH or a module, whose users will ask why that changed."""
        words = "\0".join(self.call.words)
        has_modules = "-fmodule" in words or ".modmap" in words
        return has_modules or self.entry.output.endswith(_BASES) or bool(pch_made_by(self.call))


class _Shared(NamedTuple):
    """Of the compiles whose commands differ only in their source and output."""

    flags: Sequence[str] = ()
    toolchain: Toolchain = Toolchain()
    modules: Modules = Modules()
    flags_hash: str = ""


class Gathering:
    """Lives for one build."""

    def __init__(
        self,
        started_ns: int,
        origin_in: Callable[[str], Origin],
        hash_of: Callable[[str, Stamp], str],
    ) -> None:
        """`hash_of` remembers, which pays for a compiler or a PCH."""
        self._started_ns = started_ns
        self._origin_in = cache(origin_in)
        self._hash_of = hash_of
        self._stamp = cache(stamp_or_none)
        self._shared: dict[object, _Shared] = {}
        self._toolchains: dict[object, Toolchain] = {}
        self._items: dict[str, _Items] = {}  # by directory
        self._recorded: dict[str, str] = {}  # the items of the receipts' inputs, by path
        self._stamps: dict[str, Sequence[str]] = {}
        self._recent: dict[str, int] = {}  # the items that changed during the build, and when
        self._inspected = 0

    def givens(self, tree: Tree, compiles: Sequence[Logged]) -> Iterator[tuple[Logged, Given]]:
        """In any order."""
        last = {each.entry.output: each for each in compiles}
        for unit, names in tree.listed([_unit_of(each) for each in last.values()]):
            each = last[unit.output]
            yield each, self._given(tree, each, names or self._ask_the_cache(tree, each))
        for each in compiles:  # one that the same step has done again
            if last[each.entry.output] is not each:
                yield each, self._given(tree, each, [], is_superseded=True)

    def by_receipt(self, tree: Tree, logged: Logged, held: Held) -> Given:
        """For a hit that this receipt has verified. Hardly any file is looked at."""
        inputs = dict(held.inputs())
        source = inputs.pop(held.source, UNKNOWN_HASH)[:_DIGITS]
        for path in inputs.keys() - self._recorded.keys():
            self._recorded[path] = f"{inputs[path][:_DIGITS]} {os.path.normpath(path)}"
            self._note_stamps(tree, os.path.normpath(path), path)
        items = list(map(self._recorded.__getitem__, inputs))
        items += [self._item(tree, logged.call.cwd, each) for each in logged.lookup.extra_inputs]
        return self._with(logged, source, items)._replace(is_exact=held.receipt.is_exact)

    def _given(
        self, tree: Tree, logged: Logged, names: Sequence[str], is_superseded: bool = False
    ) -> Given:
        call, entry = logged.call, logged.entry
        read_by = self._started_ns if is_superseded else self._read_by(logged)
        if call.cwd not in self._items:
            self._items[call.cwd] = _Items(partial(self._item, tree, call.cwd))
        items = self._items[call.cwd]
        source = items[entry.source]
        inputs = set(map(items.__getitem__, (*names, *logged.lookup.extra_inputs))) - {source, ""}
        late = {each for each in self._recent.keys() & inputs if self._recent[each] > read_by}
        inputs = inputs - late | {f"{UNKNOWN_HASH} {each.partition(' ')[2]}" for each in late}
        is_known = source and self._recent.get(source, 0) <= read_by
        source_hash = source.partition(" ")[0] if is_known else UNKNOWN_HASH
        given = self._with(logged, source_hash, list(inputs) if names else None)
        return given._replace(made="") if is_superseded else given

    def _with(self, logged: Logged, source_hash: str, inputs: Sequence[str] | None) -> Given:
        call, shared = logged.call, self._shared_by(logged)
        used = filter(None, (call.pch, *shared.modules.imported))
        bases = [os.path.normpath(os.path.join(call.cwd, each)) for each in used]
        made = pch_made_by(call) or shared.modules.made
        return Given(
            logged.entry._replace(source_hash=source_hash, flags_hash=shared.flags_hash),
            shared.toolchain,
            call.source,
            shared.flags,
            inputs,
            self._stamps,
            {each: self._large_hash(each) for each in bases if each != made},
            self._large_hash(made) if made else "",
        )

    def _read_by(self, logged: Logged) -> int:
        """A file that has not changed since then is as the compile read it."""
        built = self._stamp(logged.entry.output)
        return built.mtime_ns if built else self._started_ns

    def _item(self, tree: Tree, cwd: str, name: str) -> str:
        """A file's hash, a space and its path. Empty for a PCH or a module."""
        path = os.path.normpath(os.path.join(cwd, name))
        if path.endswith(_BASES):
            return ""
        real = os.path.join(cwd, name)  # `..` behind a symbolic link leads elsewhere
        found = self._stamp(real)
        if found is None or not os.path.isfile(real):
            return f"{UNKNOWN_HASH} {path}"
        try:
            item = f"{hash_file(real)[:_DIGITS]} {path}"
        except OSError:
            return f"{UNKNOWN_HASH} {path}"
        self._note_stamps(tree, path, real)
        if found.ctime_ns >= self._started_ns:
            self._recent[item] = found.ctime_ns
        return item

    def _note_stamps(self, tree: Tree, path: str, real: str) -> None:
        if tree.is_generated(path) or re.search(_MAY_BE_STAMPED, path):
            with contextlib.suppress(PchwatchError, OSError):
                rest, taken = stamps.split(read_at_most(real, _MAX_STAMPED_BYTES))
                self._stamps |= {path: [hash_words([rest.hex()]), *taken]} if taken else {}

    def _large_hash(self, path: str) -> str:
        with contextlib.suppress(OSError):
            if found := self._stamp(path):
                return self._hash_of(path, found)[:_DIGITS]
        return UNKNOWN_HASH

    def _ask_the_cache(self, tree: Tree, logged: Logged) -> list[str]:
        """For a compile that writes no depfile."""
        self._inspected += logged.call.result == "hit"
        if logged.call.result != "hit" or self._inspected <= _MAX_HITS_INSPECTED:
            with contextlib.suppress(PchwatchError, OSError):
                return logged.lookup.listed_inputs(tree.root)
        return []

    def _shared_by(self, logged: Logged) -> _Shared:
        call = logged.call
        names = {logged.entry.source: _SOURCE, call.source: _SOURCE, logged.spelled_output: _OUTPUT}
        words = "\0".join(call.words)
        is_its_own = "\0@" in words or "-fmodule" in words
        key = (call.cwd, logged.settings_key, words if is_its_own else _without(words, names))
        if key not in self._shared:
            command = as_recorded(call, None)
            self._shared[key] = self._read(command, logged, names) if command else _Shared()
        return self._shared[key]

    def _read(self, command: CompileCommand, logged: Logged, names: Mapping[str, str]) -> _Shared:
        origin = self._origin_in(logged.call.cwd)
        command = command._replace(inherited=inherited_from(origin))
        key = (command.compiler, command.cwd, logged.settings_key)
        if key not in self._toolchains:
            keyed = logged.lookup.keyed(origin.variables)
            self._toolchains[key] = self._toolchain(command, logged)._replace(keyed=keyed)
        syntax, modules = compilers.by_command(command).syntax, Modules()
        with contextlib.suppress(PchwatchError, OSError):
            modules = syntax.modules(command)
        flags = [_without(" ".join(each), names) for each in syntax.keyed_options(command)]
        flags_hash = hash_words(map(ascii, flags))[:_DIGITS]
        return _Shared(flags, self._toolchains[key], modules, flags_hash)

    def _toolchain(self, command: CompileCommand, logged: Logged) -> Toolchain:
        program = toolchain.identify(command).compiler
        found = self._stamp(program) if program else None
        if not program or not found or found.ctime_ns > self._read_by(logged):
            return Toolchain(command.compiler)
        content = self._large_hash(os.path.realpath(program))
        return Toolchain(program, content, found.mtime_ns // 10**9, toolchain.is_script(program))


class _Items(dict[str, str]):
    """By a file's name as a compiler spelled it."""

    def __init__(self, item_of: Callable[[str], str]) -> None:
        self._item_of = item_of

    def __missing__(self, name: str) -> str:
        self[name] = item = self._item_of(name)
        return item


def _unit_of(logged: Logged) -> Unit:
    call, output = logged.call, logged.entry.output
    depfile = os.path.join(call.cwd, call.depfile or f"{logged.spelled_output}.d")
    target = logged.spelled_output.removeprefix(f"{call.cwd}/")
    step = Step(output, target, "", None, (), depfile)
    return Unit(output, target, logged.entry.source, None, lambda: step)


def _without(text: str, names: Mapping[str, str]) -> str:
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = text.replace(name, names[name])
    return text
