"""What a logged compile asked its cache for: all that its key may cover, but for its inputs."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pchwatch.builds import toolchain
from pchwatch.builds.base import Tree
from pchwatch.builds.recorded import as_recorded, inherited_from, output_of, pch_made_by, source_of
from pchwatch.caches import registry as caches
from pchwatch.caches.lookup import Lookup
from pchwatch.compilers import registry as compilers
from pchwatch.formats import stamps
from pchwatch.model.command import CompileCommand, Modules
from pchwatch.model.misses import HASH_DIGITS, UNKNOWN_HASH, Entry, Given, Toolchain
from pchwatch.model.record import Compile, Origin
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import Stamp, hash_words, read_at_most

BASES = (".gch", ".pch", ".pcm", ".gcm")
_MAX_STAMPED_BYTES = 16 << 10  # a larger header is a table, in which anything may look like one
_MAY_BE_STAMPED = r"(?i)(?:version|build|stamp|revision|git|config)[^/]*$"
_SOURCE, _OUTPUT = "<source>", "<output>"


class Logged(NamedTuple):
    call: Compile
    lookup: Lookup
    entry: Entry
    spelled_output: str

    @property
    def may_be_a_base(self) -> bool:
        """Whether it may make a PCH or a module, whose users will ask why that changed."""
        words = "\0".join(self.call.words)
        has_modules = "-fmodule" in words or ".modmap" in words
        return has_modules or self.entry.output.endswith(BASES) or bool(pch_made_by(self.call))


def logged_of(call: Compile) -> Logged | None:
    """None unless it compiled one source to a file."""
    output = output_of(call) if call.result != "failed" else None
    if not output or output == os.devnull or not (source := source_of(call)):
        return None
    lookup = caches.lookup_of(call)
    source, made = (os.path.normpath(os.path.join(call.cwd, each)) for each in (source, output))
    entry = Entry(lookup.place, call.key, call.entry, call.cwd, source, made)
    return Logged(call, lookup, entry, output)


class _Shared(NamedTuple):
    """Of the compiles whose commands differ only in their source and output."""

    flags: Sequence[str] = ()
    toolchain: Toolchain = Toolchain()
    modules: Modules = Modules()
    flags_hash: str = ""


class Asking:
    """It lasts for as long as the compilers stay the same."""

    def __init__(
        self, stamp: Callable[[str], Stamp | None], hash_of: Callable[[str, Stamp], str]
    ) -> None:
        """`hash_of` remembers, which pays for a compiler or a PCH."""
        self._stamp, self._hash_of = stamp, hash_of
        self._shared: dict[object, _Shared] = {}
        self._toolchains: dict[object, Toolchain] = {}

    def given(self, logged: Logged, origin: Origin | None, read_by_ns: float) -> Given:
        """With no inputs. A compiler that has changed since `read_by_ns` is not known."""
        call, shared = logged.call, self._shared_by(logged, origin, read_by_ns)
        used = filter(None, (call.pch, *shared.modules.imported))
        bases = [os.path.normpath(os.path.join(call.cwd, each)) for each in used]
        made = pch_made_by(call) or shared.modules.made
        return Given(
            logged.entry._replace(flags_hash=shared.flags_hash),
            shared.toolchain,
            call.source,
            shared.flags,
            None,
            {},
            {each: self._large_hash(each) for each in bases if each != made},
            self._large_hash(made) if made else "",
        )

    def _large_hash(self, path: str) -> str:
        with contextlib.suppress(OSError):
            if found := self._stamp(path):
                return self._hash_of(path, found)[:HASH_DIGITS]
        return UNKNOWN_HASH

    def _shared_by(self, logged: Logged, origin: Origin | None, read_by_ns: float) -> _Shared:
        call = logged.call
        names = {logged.entry.source: _SOURCE, call.source: _SOURCE, logged.spelled_output: _OUTPUT}
        words, settings = "\0".join(call.words), repr(call.settings)
        is_its_own = "\0@" in words or "-fmodule" in words
        key = (call.cwd, settings, words if is_its_own else _without(words, names))
        if key in self._shared:
            return self._shared[key]
        if (command := as_recorded(call, None)) is None:
            return _Shared()
        command = command._replace(inherited=inherited_from(origin))
        if (tools := (command.compiler, command.cwd, settings)) not in self._toolchains:
            keyed = logged.lookup.keyed(origin and origin.variables)
            self._toolchains[tools] = self._toolchain(command, read_by_ns)._replace(keyed=keyed)
        syntax, modules = compilers.by_command(command).syntax, Modules()
        with contextlib.suppress(PchwatchError, OSError):
            modules = syntax.modules(command)
        flags = [_without(" ".join(each), names) for each in syntax.keyed_options(command)]
        self._shared[key] = _Shared(flags, self._toolchains[tools], modules, hash_of_flags(flags))
        return self._shared[key]

    def _toolchain(self, command: CompileCommand, read_by_ns: float) -> Toolchain:
        program = toolchain.identify(command).compiler
        found = self._stamp(program) if program else None
        if not program or not found or found.ctime_ns > read_by_ns:
            return Toolchain(command.compiler)
        content = self._large_hash(os.path.realpath(program))
        return Toolchain(program, content, found.mtime_ns / 1e9, toolchain.is_script(program))


def hash_of_flags(flags: Sequence[str]) -> str:
    return hash_words(map(ascii, flags))[:HASH_DIGITS]


def stamps_in(tree: Tree, header: str) -> tuple[str, ...]:
    """As `Given` has them. None for a header that holds none, or is not likely to."""
    if tree.is_generated(os.path.normpath(header)) or re.search(_MAY_BE_STAMPED, header):
        with contextlib.suppress(PchwatchError, OSError):
            rest, taken = stamps.split(read_at_most(header, _MAX_STAMPED_BYTES))
            return (hash_words([rest.hex()]), *taken) if taken else ()
    return ()


def _without(text: str, names: Mapping[str, str]) -> str:
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = text.replace(name, names[name])
    return text
